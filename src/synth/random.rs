//! Random numbers from a hash, so that they depend on neither order nor thread.

/// A hash of `value` under `key`.
#[inline(always)]
pub(super) fn hash(key: u32, value: u32) -> u32 {
    let mut bits = value.wrapping_mul(0x9e37_79b1).wrapping_add(key);
    bits = (bits ^ (bits >> 16)).wrapping_mul(0x85eb_ca6b) ^ key.rotate_left(13);
    bits = (bits ^ (bits >> 13)).wrapping_mul(0xc2b2_ae35);
    bits ^ (bits >> 16)
}

/// Converts a hash to a uniform number in 0..1.
#[inline(always)]
pub(super) fn uniform(bits: u32) -> f32 {
    (bits >> 8) as i32 as f32 / 16_777_216.0
}

/// Converts a hash to a nearly normal number of unit variance, by summing its bytes.
#[inline(always)]
pub(super) fn normal(bits: u32) -> f32 {
    let pairs = (bits & 0x00ff_00ff) + ((bits >> 8) & 0x00ff_00ff);
    (((pairs & 0xffff) + (pairs >> 16)) as i32 - 510) as f32 * (1.0 / 147.8)
}

/// A counter-based generator: the hashes of 1, 2, 3... under one key.
pub(super) struct HashRng {
    key: u32,
    count: u32,
}

impl HashRng {
    pub fn new(seed: u32) -> Self {
        Self { key: hash(0x5eed, seed), count: 0 }
    }

    pub fn bits(&mut self) -> u32 {
        self.count += 1;
        hash(self.key, self.count)
    }

    pub fn between(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * uniform(self.bits())
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.bits() as usize % choices.len()]
    }
}

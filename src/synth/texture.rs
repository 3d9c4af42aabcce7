//! Mip-mapped textures, filtered in integer arithmetic.

use crate::image::Image;

/// A colour with a channel in each 16 bits, so that one multiplication weights all three.
#[derive(Clone, Copy, Default)]
pub(super) struct Wide(u64);

impl Wide {
    const LANES: u64 = 0x00ff_00ff_00ff_00ff;

    #[inline(always)]
    pub fn new(colour: [u8; 4]) -> Self {
        let bits = u64::from(u32::from_le_bytes(colour));
        Self((bits | (bits << 24)) & Self::LANES)
    }

    #[inline(always)]
    pub fn narrow(self) -> [u8; 4] {
        ((self.0 | (self.0 >> 24)) as u32).to_le_bytes()
    }

    /// Goes `weight` 256ths of the way to `other`.
    #[inline(always)]
    pub fn towards(self, other: Self, weight: u32) -> Self {
        let weight = u64::from(weight);
        let sum = self.0 * (256 - weight) + other.0 * weight + 0x0080_0080_0080_0080;
        Self((sum >> 8) & Self::LANES)
    }

    #[inline(always)]
    pub fn mean([a, b, c, d]: [Self; 4]) -> Self {
        Self(((a.0 + b.0 + c.0 + d.0 + 0x0002_0002_0002_0002) >> 2) & Self::LANES)
    }
}

const LEVELS: usize = 8;

pub(super) struct Texture {
    /// Texel (x, y) of a level covers texels 2x, 2x + 1 by 2y, 2y + 1 of the one before.
    levels: [Image<[u8; 4]>; LEVELS],
}

impl Texture {
    /// `finest` must be at least 2x2.
    pub fn new(finest: Image<[u8; 4]>) -> Self {
        let mut next = finest;
        let levels = std::array::from_fn(|_| {
            let coarser = halve(&next);
            std::mem::replace(&mut next, coarser)
        });
        Self { levels }
    }

    /// The colour at `at` from the texture's corner, in 256ths of a finest texel, averaged over
    /// 2^(`level` / 256) texels.
    #[inline(always)]
    pub fn sample(&self, at: [i32; 2], level: i32) -> Wide {
        let level = level.clamp(0, (LEVELS as i32 - 1) * 256 - 1) as u32;
        let (whole, fraction) = (level as usize >> 8, level & 255);
        let fine = self.bilinear(at, whole);
        if fraction == 0 { fine } else { fine.towards(self.bilinear(at, whole + 1), fraction) }
    }

    #[inline(always)]
    fn bilinear(&self, at: [i32; 2], level: usize) -> Wide {
        let (size, texels) = (self.levels[level].size(), self.levels[level].pixels());
        let inside = |at: i32, count: usize| {
            ((at >> level) - 128).min((count as i32 - 1) * 256 - 1).max(0) as u32
        };
        let (x, y) = (inside(at[0], size.width), inside(at[1], size.height));
        let first = (y >> 8) as usize * size.width + (x >> 8) as usize;
        let row = |start: usize| {
            let pair = &texels[start..start + 2];
            Wide::new(pair[0]).towards(Wide::new(pair[1]), x & 255)
        };
        row(first).towards(row(first + size.width), y & 255)
    }
}

fn halve(fine: &Image<[u8; 4]>) -> Image<[u8; 4]> {
    let (mut size, last) = (fine.size().halved(), [fine.size().width - 1, fine.size().height - 1]);
    (size.width, size.height) = (size.width.max(2), size.height.max(2));
    Image::from_fn(size, |x, y| {
        let texel = |[dx, dy]: [usize; 2]| {
            Wide::new(fine[[(2 * x + dx).min(last[0]), (2 * y + dy).min(last[1])]])
        };
        Wide::mean([texel([0, 0]), texel([1, 0]), texel([0, 1]), texel([1, 1])]).narrow()
    })
}

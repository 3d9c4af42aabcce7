//! Mip-mapped textures, filtered in integer arithmetic.

use crate::image::Image;

/// Red, green and blue, from the lowest byte up.
pub(super) type Rgb = u32;

/// The number of pixels that are shaded together, as one vector.
pub(super) const LANES: usize = 8;

/// Interpolates between two colours by `weight` / 256. Red and blue share one multiplication.
#[inline(always)]
pub(super) fn mix(from: Rgb, to: Rgb, weight: u32) -> Rgb {
    let channels = |mask: u32| {
        let (from, to) = (from & mask, to & mask);
        let change = to.wrapping_sub(from).wrapping_mul(weight);
        ((from << 8).wrapping_add(change).wrapping_add(mask & 0x80_8080) >> 8) & mask
    };
    channels(0xff_00ff) | channels(0xff00)
}

const LEVELS: usize = 8;

pub(super) struct Texture {
    /// Texel (x, y) of a level covers texels 2x, 2x + 1 by 2y, 2y + 1 of the one before.
    levels: [Image<Rgb>; LEVELS],
}

impl Texture {
    /// `finest` must be at least 2x2.
    pub fn new(finest: Image<Rgb>) -> Self {
        let mut next = finest;
        let levels = std::array::from_fn(|_| {
            let coarser = halve(&next);
            std::mem::replace(&mut next, coarser)
        });
        Self { levels }
    }

    /// The colours at `(u, v)` from the texture's corner, in 256ths of a finest texel, averaged
    /// over 2^(`level` / 256) texels.
    #[inline(always)]
    pub fn sample(&self, u: &[i32; LANES], v: &[i32; LANES], level: i32) -> [Rgb; LANES] {
        let level = level.clamp(0, (LEVELS as i32 - 1) * 256) as u32;
        // Blending only over the middle third between two levels saves a third of the reads.
        let level = level + 86;
        let (whole, fraction) = (level as usize >> 8, ((level & 255) * 3).saturating_sub(512));
        let mut colours = self.bilinear(u, v, whole);
        if fraction > 0 {
            let coarse = self.bilinear(u, v, whole + 1);
            for i in 0..LANES {
                colours[i] = mix(colours[i], coarse[i], fraction);
            }
        }
        colours
    }

    /// This has three loops, because the one that fetches would keep the others from vectorising.
    #[inline(always)]
    fn bilinear(&self, u: &[i32; LANES], v: &[i32; LANES], level: usize) -> [Rgb; LANES] {
        let size = self.levels[level].size();
        let texels = self.levels[level].pixels();
        let inside = |at: i32, count: usize| {
            (at >> level).wrapping_sub(128).min((count as i32 - 1) * 256 - 1).max(0) as u32
        };
        let [mut x, mut y, mut first, mut colours] = [[0; LANES]; 4];
        for i in 0..LANES {
            (x[i], y[i]) = (inside(u[i], size.width), inside(v[i], size.height));
            first[i] = (y[i] >> 8) * size.width as u32 + (x[i] >> 8);
        }
        let [mut above, mut below] = [[[0; 2]; LANES]; 2];
        for i in 0..LANES {
            let patch = &texels[first[i] as usize..first[i] as usize + size.width + 2];
            above[i].copy_from_slice(&patch[..2]);
            below[i].copy_from_slice(&patch[size.width..]);
        }
        for i in 0..LANES {
            let across = |[left, right]: [Rgb; 2]| mix(left, right, x[i] & 255);
            colours[i] = mix(across(above[i]), across(below[i]), y[i] & 255);
        }
        colours
    }
}

fn halve(fine: &Image<Rgb>) -> Image<Rgb> {
    let mut size = fine.size().halved();
    let last = [fine.size().width - 1, fine.size().height - 1];
    (size.width, size.height) = (size.width.max(2), size.height.max(2));
    Image::from_fn(size, |x, y| {
        let texel =
            |dx: usize, dy: usize| fine[[(2 * x + dx).min(last[0]), (2 * y + dy).min(last[1])]];
        let block = [texel(0, 0), texel(1, 0), texel(0, 1), texel(1, 1)];
        let mean = |mask: u32| {
            let sum: u32 = block.iter().map(|texel| texel & mask).sum();
            ((sum + (mask & 0x02_0202)) >> 2) & mask
        };
        mean(0xff_00ff) | mean(0xff00)
    })
}

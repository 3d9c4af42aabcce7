//! The pyramid on the CPU.

use super::{DEPTH_GATE_M, Level, Pyramid, TAPS};
use crate::geometry::Size;
use crate::util::parallel;
use crate::vision::device::Cpu;
use crate::vision::simd::*;

/// The output rows in one thread's band.
const BAND_ROWS: usize = 20;
/// Fewer are done before another thread has woken.
const MIN_SHARED_PIXELS: usize = 3200;

/// Computes every level from the finest.
pub(crate) fn fill(levels: &[Level], pyramid: &mut Pyramid<Cpu>) {
    for pair in levels.windows(2) {
        let (fine, coarse) = (pair[0], pair[1]);
        let (size, half) = (fine.camera.size(), coarse.camera.size());
        let (fine_intensity, intensity) = pyramid.intensity.split_at_mut(coarse.offset);
        let (fine_depth, depth) = pyramid.depth_m.split_at_mut(coarse.offset);
        let fine_images = [&fine_intensity[fine.range()], &fine_depth[fine.range()]];
        let band = BAND_ROWS * half.width;
        let bands =
            intensity[..half.area()].chunks_mut(band).zip(depth[..half.area()].chunks_mut(band));
        parallel::for_each(
            bands.enumerate(),
            MIN_SHARED_PIXELS.div_ceil(band),
            |(index, (intensity, depth))| {
                halve_band(fine_images, size, index * BAND_ROWS, [intensity, depth])
            },
        );
    }
}

/// Fills the rows of the coarser level from `top` on.
fn halve_band(fine: [&[f32]; 2], size: Size, top: usize, [intensity, depth]: [&mut [f32]; 2]) {
    let width = size.halved().width;
    let mut rows: [_; 5] = std::array::from_fn(|_| [(); 2].map(|()| SplitRow::new(width)));
    for (y, (intensity, depth)) in
        (top..).zip(intensity.chunks_mut(width).zip(depth.chunks_mut(width)))
    {
        rows.rotate_left(2);
        for (tap, split) in rows.iter_mut().enumerate().skip(if y == top { 0 } else { 3 }) {
            let row = (2 * y + tap).saturating_sub(2).min(size.height - 1);
            (0..2).for_each(|image| {
                split[image].fill(&fine[image][row * size.width..][..size.width])
            });
        }
        halve_row(&rows, intensity, depth);
    }
}

/// The even and the odd pixels of a row, each with a block on either side that repeats the row's end.
/// Every tap is then a plain load.
struct SplitRow([Vec<f32>; 2]);

impl SplitRow {
    fn new(half_width: usize) -> Self {
        Self([(); 2].map(|()| vec![0.0; half_width.next_multiple_of(LANES) + 2 * LANES]))
    }

    fn fill(&mut self, row: &[f32]) {
        let ([evens, odds], last) = (&mut self.0, row[row.len() - 1]);
        (evens[LANES - 1], odds[LANES - 1]) = (row[0], row[0]);
        on_simd!(simd => for x in (0..evens.len() - LANES).step_by(LANES) {
            let first = simd.load_or(row.get(2 * x..).unwrap_or_default(), last);
            let (even, odd) = first.deinterleave(simd.load_or(row.get(2 * x + LANES..).unwrap_or_default(), last));
            even.store_slice(&mut evens[LANES + x..][..LANES]);
            odd.store_slice(&mut odds[LANES + x..][..LANES]);
        })
    }

    /// The values under tap `i` of the sixteen output pixels from column `x`.
    #[inline(always)]
    fn tap<S: Simd>(&self, simd: S, x: usize, i: usize) -> Floats<S> {
        simd.load(&self.0[i % 2], LANES - 1 + x + i / 2)
    }
}

fn halve_row(rows: &[[SplitRow; 2]; 5], intensity: &mut [f32], depth: &mut [f32]) {
    on_simd!(simd => for x in (0..intensity.len()).step_by(LANES) {
        let centre = rows[2][1].tap(simd, x, 2);
        let [mut grey, mut sum, mut total] = [simd.floats(0.0); 3];
        for (j, [greys, depths]) in rows.iter().enumerate() {
            for (i, column_tap) in TAPS.iter().enumerate() {
                let (tap, other) = (TAPS[j] * column_tap, depths.tap(simd, x, i));
                let near = greater(DEPTH_GATE_M - (other - centre).abs(), simd.floats(0.0));
                let weight = zero_unless(other.simd_gt(0.0), near * tap);
                grey += greys.tap(simd, x, i) * tap;
                sum += weight * other;
                total += weight;
            }
        }
        store(grey.to_array(), &mut intensity[x..]);
        store(zero_unless(centre.simd_gt(0.0), sum / total).to_array(), &mut depth[x..]);
    })
}

#[cfg(test)]
mod tests {
    use crate::geometry::{Intrinsics, Pinhole, Size};
    use crate::vision::pyramid::{Pyramid, levels};

    #[test]
    fn halving_keeps_ramps_edges_and_holes() {
        let size = Size::new(333, 21);
        let levels = levels(Pinhole::new(&Intrinsics::pinhole(300.0, 300.0, 166.0, 10.0), size));
        let columns = || (0..size.area()).map(|i| i % size.width);
        let intensity: Vec<f32> = columns().map(|x| x as f32 * 0.5).collect();
        let scene = |x| {
            if x < 100 {
                1.0
            } else if x < 200 {
                2.0
            } else {
                0.0
            }
        };
        let depth: Vec<f32> = columns().map(scene).collect();
        let pyramid = Pyramid::from_finest(&levels, &intensity, &depth);
        assert_eq!(levels[1].camera.size(), Size::new(167, 11));
        for x in 1..166 {
            let at = levels[1].offset + 5 * 167 + x;
            assert_eq!(pyramid.intensity[at], x as f32);
            assert!((pyramid.depth_m[at] - scene(2 * x)).abs() < 1e-6, "column {x}");
        }
    }
}

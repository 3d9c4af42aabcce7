//! The pyramid on the CPU.

use super::{DEPTH_GATE_M, Level, Pyramid, TAPS};
use crate::geometry::Size;
use crate::vision::device::Cpu;
use crate::vision::simd::*;
use rayon::prelude::*;

/// Computes every level from the finest.
pub(crate) fn fill(levels: &[Level], pyramid: &mut Pyramid<Cpu>) {
    for pair in levels.windows(2) {
        let (fine, coarse) = (pair[0], pair[1]);
        let (size, half) = (fine.camera.size(), coarse.camera.size());
        let (fine_intensity, intensity) = pyramid.intensity.split_at_mut(coarse.offset);
        let (fine_depth, depth) = pyramid.depth_m.split_at_mut(coarse.offset);
        let fine_images = [&fine_intensity[fine.range()], &fine_depth[fine.range()]];
        intensity[..half.area()]
            .par_chunks_mut(half.width)
            .zip(depth[..half.area()].par_chunks_mut(half.width))
            .enumerate()
            .with_min_len(32)
            .for_each(|(y, (intensity, depth))| halve_row(fine_images, size, y, intensity, depth));
    }
}

/// The five horizontal taps in `row` for the sixteen output pixels from column `x`.
#[inline(always)]
fn taps<S: Simd>(simd: S, row: &[f32], x: usize) -> [Floats<S>; 5] {
    let last = row[row.len() - 1];
    let from = 2 * x;
    let second = row.get(from + LANES..).unwrap_or_default();
    let (even, odd) = simd.load_or(&row[from..], last).deinterleave(simd.load_or(second, last));
    [
        even.shift_elements_right::<1>(row[from.saturating_sub(2)]),
        odd.shift_elements_right::<1>(row[from.saturating_sub(1)]),
        even,
        odd,
        even.shift_elements_left::<1>(row.get(from + 2 * LANES).copied().unwrap_or(last)),
    ]
}

fn halve_row(fine: [&[f32]; 2], size: Size, y: usize, intensity: &mut [f32], depth: &mut [f32]) {
    let rows: [_; 5] = std::array::from_fn(|tap| {
        let row = (2 * y + tap).saturating_sub(2).min(size.height - 1);
        fine.map(|image| &image[row * size.width..][..size.width])
    });
    on_simd!(simd => for x in (0..intensity.len()).step_by(LANES) {
        let centre = taps(simd, rows[2][1], x)[2];
        let [mut grey, mut sum, mut total] = [simd.floats(0.0); 3];
        for ([greys, depths], row_tap) in rows.iter().zip(&TAPS) {
            let (greys, depths) = (taps(simd, greys, x), taps(simd, depths, x));
            for i in 0..TAPS.len() {
                let tap = row_tap * TAPS[i];
                let near = (DEPTH_GATE_M - (depths[i] - centre).abs()).max(0.0);
                let weight = zero_unless(depths[i].simd_gt(0.0), near * tap);
                grey += greys[i] * tap;
                sum += weight * depths[i];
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

//! The pyramid on the CPU.

use super::{DEPTH_GATE_M, Level, Pyramid, TAPS};
use crate::geometry::Size;
use crate::vision::device::{Cpu, vectorised};
use rayon::prelude::*;

/// Output pixels worked on at once, so that scratch fits on the stack.
const RUN: usize = 80;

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

/// The even and odd columns of `row` under the run that starts at output column `start`, such
/// that tap `t` of the run's pixel `x` is `[t % 2][x + t / 2]`.
#[inline(always)]
fn split_columns(row: &[f32], start: usize) -> [[f32; RUN + 2]; 2] {
    let mut window = [row[row.len() - 1]; 2 * RUN + 4];
    let (before, from) = if start == 0 { (2, 0) } else { (0, 2 * start - 2) };
    let len = (row.len() - from).min(window.len() - before);
    window[..before].fill(row[0]);
    window[before..before + len].copy_from_slice(&row[from..from + len]);
    let mut split = [[0.0; RUN + 2]; 2];
    for x in 0..RUN + 2 {
        (split[0][x], split[1][x]) = (window[2 * x], window[2 * x + 1]);
    }
    split
}

vectorised! {
    fn halve_row(fine: [&[f32]; 2], size: Size, y: usize, intensity: &mut [f32], depth: &mut [f32]) {
        let runs = intensity.chunks_mut(RUN).zip(depth.chunks_mut(RUN));
        for (run, (intensity, depth)) in runs.enumerate() {
            let columns = |image: &[f32], tap: usize| {
                let row = (2 * y + tap).saturating_sub(2).min(size.height - 1);
                split_columns(&image[row * size.width..][..size.width], run * RUN)
            };
            let centre = columns(fine[1], 2)[0];
            let [mut grey, mut sum, mut total] = [[0.0; RUN]; 3];
            for (j, row_tap) in TAPS.into_iter().enumerate() {
                let (greys, depths) = (columns(fine[0], j), columns(fine[1], j));
                for (i, column_tap) in TAPS.into_iter().enumerate() {
                    let (greys, depths) = (&greys[i % 2][i / 2..], &depths[i % 2][i / 2..]);
                    let tap = row_tap * column_tap;
                    for x in 0..RUN {
                        let near = DEPTH_GATE_M - (depths[x] - centre[x + 1]).abs();
                        let weight = if near > 0.0 && depths[x] > 0.0 { tap * near } else { 0.0 };
                        grey[x] += tap * greys[x];
                        sum[x] += weight * depths[x];
                        total[x] += weight;
                    }
                }
            }
            intensity.copy_from_slice(&grey[..intensity.len()]);
            for (x, depth) in depth.iter_mut().enumerate().take(RUN) {
                *depth = if centre[x + 1] > 0.0 { sum[x] / total[x] } else { 0.0 };
            }
        }
    }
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

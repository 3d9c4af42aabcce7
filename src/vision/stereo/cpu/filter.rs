//! Post-processing: the median filter, speckle removal and hole filling.

use super::layout::BAND;
use crate::geometry::Size;
use crate::util::parallel;
use crate::vision::simd::*;
use crate::vision::stereo::{HOLE, SgmParams};
use fearless_simd::u16x16;

/// The median of the valid disparities among 3x3 pixels. A hole stays unless most of them are
/// valid.
pub(super) fn median(size: Size, input: &[u16], out: &mut [u16]) {
    let Size { width, height } = size;
    parallel::for_each_with(
        out.chunks_mut(width).enumerate(),
        BAND,
        || [(); 3].map(|()| vec![HOLE; width + LANES + 2]),
        |window, (y, out)| {
            for (j, padded) in window.iter_mut().enumerate() {
                let row = &input[(y + j).saturating_sub(1).min(height - 1) * width..][..width];
                padded[1..][..width].copy_from_slice(row);
                (padded[0], padded[width + 1]) = (row[0], row[width - 1]);
            }
            median_row(window, out);
        },
    );
}

fn median_row(window: &[Vec<u16>; 3], out: &mut [u16]) {
    on_simd!(simd => for (x, out) in (0..).step_by(LANES).zip(out.chunks_mut(LANES)) {
        let hole = u16x16::splat(simd, HOLE);
        // The median of up to nine values is among the lowest five.
        let mut lowest = [hole; 5];
        let mut count = u16x16::splat(simd, 0);
        for k in 0..9 {
            let mut value = u16x16::from_slice(simd, &window[k / 3][x + k % 3..][..LANES]);
            count = value.simd_eq(hole).select(count, count + 1);
            for kept in &mut lowest {
                (*kept, value) = (value.min(*kept), value.max(*kept));
            }
        }
        let mut median = lowest[0];
        for (rank, &value) in (0u16..).zip(&lowest) {
            median = count.simd_gt(2 * rank).select(value, median);
        }
        let centre = u16x16::from_slice(simd, &window[1][x + 1..][..LANES]);
        store((centre.simd_eq(hole) & count.simd_lt(5)).select(hole, median).to_array(), out);
    })
}

/// Connected components of similar disparity, as a union-find forest over the runs of each row.
#[derive(Default)]
pub(super) struct Regions {
    runs: Vec<Run>,
}

struct Run {
    pixels: std::ops::Range<usize>,
    parent: usize,
    /// The area of the whole region, if this run is its root.
    area: usize,
}

impl Regions {
    /// Turns the regions that are too small into holes.
    pub fn remove_speckles(&mut self, params: &SgmParams, disparities: &mut [u16]) {
        if params.speckle_area_px == 0 {
            return;
        }
        let width = params.size().width;
        let joined = |a: &u16, b: &u16| {
            (*a.max(b) != HOLE) & (u32::from(a.abs_diff(*b)) <= params.speckle_step)
        };
        self.runs.clear();
        let mut start = 0;
        let mut above = 0;
        for run in disparities.chunks(width).flat_map(|row| row.chunk_by(joined)) {
            let pixels = start..start + run.len();
            let own = self.runs.len();
            start = pixels.end;
            if run[0] == HOLE {
                continue;
            }
            self.runs.push(Run { pixels: pixels.clone(), parent: own, area: run.len() });
            while self.runs[above].pixels.end + width <= pixels.start {
                above += 1;
            }
            for other in above..own {
                let upper = &self.runs[other].pixels;
                let mut shared =
                    (upper.start + width).max(pixels.start)..(upper.end + width).min(pixels.end);
                if shared.is_empty() {
                    break;
                }
                if shared.any(|at| joined(&disparities[at], &disparities[at - width])) {
                    self.unite(other, own);
                }
            }
        }
        for run in 0..self.runs.len() {
            let root = self.root(run);
            if self.runs[root].area < params.speckle_area_px as usize {
                disparities[self.runs[run].pixels.clone()].fill(HOLE);
            }
        }
    }

    fn root(&mut self, mut run: usize) -> usize {
        while self.runs[run].parent != run {
            self.runs[run].parent = self.runs[self.runs[run].parent].parent;
            run = self.runs[run].parent;
        }
        run
    }

    fn unite(&mut self, a: usize, b: usize) {
        let (a, b) = (self.root(a), self.root(b));
        if a != b {
            self.runs[a.max(b)].parent = a.min(b);
            self.runs[a.min(b)].area += self.runs[a.max(b)].area;
        }
    }
}

/// Gives each hole the smaller of the disparities on either side in its row, since most holes are
/// occluded background. Rows without any disparity are then filled along the columns.
pub(super) fn fill(size: Size, disparities: &mut [u16]) {
    parallel::for_each(disparities.chunks_mut(size.width), BAND, fill_line);
    if disparities.chunks(size.width).any(|row| row[0] == HOLE) {
        for x in 0..size.width {
            let mut column: Vec<u16> =
                disparities[x..].iter().step_by(size.width).copied().collect();
            fill_line(&mut column);
            disparities[x..].iter_mut().step_by(size.width).zip(column).for_each(|(a, b)| *a = b);
        }
    }
}

fn fill_line(line: &mut [u16]) {
    let mut before = HOLE;
    let mut start = 0;
    for at in 0..line.len() {
        let after = line[at];
        if after != HOLE {
            line[start..at].fill(before.min(after));
            before = after;
            start = at + 1;
        }
    }
    line[start..].fill(before);
}

//! The median, the speckle filter, and filling.

use super::{BAND, lanes};
use crate::geometry::Size;
use crate::vision::device::vectorised;
use crate::vision::stereo::{HOLE, LANES, Plan};
use rayon::prelude::*;

/// The median of those of 3x3 pixels that have a disparity. A hole stays unless most of them do.
pub(super) fn median(size: Size, input: &[u16], out: &mut [u16]) {
    let Size { width, height } = size;
    out.par_chunks_mut(width).enumerate().with_min_len(BAND).for_each_init(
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

vectorised! {
    fn median_row(window: &[Vec<u16>; 3], out: &mut [u16]) {
        for (run, out) in out.chunks_mut(LANES).enumerate() {
            // The five least in order, among which is the median of any number up to nine.
            let (mut sorted, mut count) = ([[HOLE; LANES]; 5], [0u16; LANES]);
            for k in 0..9 {
                let mut new: [u16; LANES] = *window[k / 3][run * LANES + k % 3..].first_chunk().expect("rows are padded");
                count = lanes(|i| count[i] + u16::from(new[i] != HOLE));
                for kept in &mut sorted {
                    (*kept, new) = (lanes(|i| kept[i].min(new[i])), lanes(|i| kept[i].max(new[i])));
                }
            }
            let mut median = sorted[0];
            for (rank, values) in (0..).zip(sorted) {
                median = lanes(|i| if count[i] > 2 * rank { values[i] } else { median[i] });
            }
            for (i, (out, &centre)) in out.iter_mut().zip(&window[1][run * LANES + 1..]).enumerate() {
                *out = if centre != HOLE || count[i] >= 5 { median[i] } else { HOLE };
            }
        }
    }
}

/// Connected regions, as a forest over the runs of each row.
#[derive(Default)]
pub(super) struct Regions {
    runs: Vec<Run>,
}

struct Run {
    pixels: std::ops::Range<usize>,
    parent: usize,
    /// Of the whole region, if this is its root.
    area: usize,
}

impl Regions {
    /// Makes holes of the regions that are too small.
    pub fn remove_speckles(&mut self, plan: &Plan, disparities: &mut [u16]) {
        if plan.speckle_area_px == 0 {
            return;
        }
        let width = plan.size().width;
        let joined = |a: &u16, b: &u16| {
            (*a.max(b) != HOLE) & (u32::from(a.abs_diff(*b)) <= plan.speckle_step)
        };
        self.runs.clear();
        let (mut start, mut above) = (0, 0);
        for run in disparities.chunks(width).flat_map(|row| row.chunk_by(joined)) {
            let (pixels, own) = (start..start + run.len(), self.runs.len());
            start = pixels.end;
            if run[0] == HOLE {
                continue;
            }
            self.runs.push(Run { pixels: pixels.clone(), parent: own, area: run.len() });
            while self.runs[above].pixels.end + width <= pixels.start {
                above += 1;
            }
            for other in above..own {
                let under = &self.runs[other].pixels;
                let mut shared =
                    (under.start + width).max(pixels.start)..(under.end + width).min(pixels.end);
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
            if self.runs[root].area < plan.speckle_area_px as usize {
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

/// Gives each hole the further of the disparities on either side in its row, since most holes are
/// background that something hides. Rows that have none are then filled along the columns.
pub(super) fn fill(size: Size, disparities: &mut [u16]) {
    disparities.par_chunks_mut(size.width).with_min_len(BAND).for_each(fill_line);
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
    let (mut before, mut start) = (HOLE, 0);
    for at in 0..line.len() {
        let after = line[at];
        if after != HOLE {
            line[start..at].fill(before.min(after));
            (before, start) = (after, at + 1);
        }
    }
    line[start..].fill(before);
}

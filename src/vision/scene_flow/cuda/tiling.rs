//! How a level is cut into the overlapping tiles of `iterate`. It affects only the speed.
//!
//! An iteration takes a multiprocessor a time in proportion to its tile, so small tiles are quick
//! while there is a multiprocessor for each. A wide halo saves launches, and takes larger tiles.

use crate::geometry::Size;

/// The kernels' launch bounds, with one and with two pixels for each thread.
const MAX_THREADS: [usize; 2] = [992, 608];
const MAX_HALO: usize = 10;

// This cost model is in nanoseconds on an H100, but only the ratios matter.
const LAUNCH_NS: usize = 1500;
/// The time to load and store 128 pixels of a tile.
const TRAFFIC_NS: usize = 400;
/// The time of one iteration on 128 pixels, in each of the two kernels.
const ITERATION_NS: [usize; 2] = [115, 98];

#[derive(Debug, Clone, Copy)]
pub(super) struct Tiling {
    pub counts: [usize; 2],
    pub threads: [usize; 2],
    pub pixels_per_thread: usize,
    pub halo: usize,
    /// The most iterations that one launch may run.
    pub iterations: usize,
}

impl Tiling {
    pub fn fastest(size: Size, iterations: usize, multiprocessors: usize) -> Self {
        let time_ns = |tiling: &Self| {
            let warps = (tiling.threads[0] * tiling.threads[1]).div_ceil(128);
            let load = (warps * tiling.pixels_per_thread).max(2);
            let waves = (tiling.counts[0] * tiling.counts[1]).div_ceil(multiprocessors);
            let launches = iterations.div_ceil(tiling.iterations);
            let work_ns = load
                * (launches * TRAFFIC_NS + iterations * ITERATION_NS[tiling.pixels_per_thread - 1]);
            (launches * LAUNCH_NS + waves * work_ns, tiling.counts[0] * tiling.counts[1])
        };
        Self::all(size, iterations).min_by_key(time_ns).expect("a small tile fits any image")
    }

    /// For each halo, each kernel and each number of tiles, the smallest tiles that cover the
    /// image.
    pub fn all(size: Size, iterations: usize) -> impl Iterator<Item = Self> {
        let kinds = (1..=MAX_HALO).flat_map(|halo| [(halo, 1), (halo, 2)]);
        kinds.flat_map(move |(halo, pixels_per_thread)| {
            let heights = cuts(size.height, halo, pixels_per_thread);
            let both = cuts(size.width, halo, 1)
                .flat_map(move |across| heights.clone().map(move |down| (across, down)));
            let tilings = both.map(move |((across, width), (down, height))| Self {
                counts: [across, down],
                threads: [width, height / pixels_per_thread],
                pixels_per_thread,
                halo,
                iterations: if across * down == 1 { iterations } else { halo },
            });
            tilings.filter(move |tiling| {
                tiling.threads[0] * tiling.threads[1] <= MAX_THREADS[pixels_per_thread - 1]
            })
        })
    }
}

/// Counts and lengths of tiles that cover a side, with lengths in steps of `step`.
fn cuts(side: usize, halo: usize, step: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
    const LONGEST: usize = 64;
    let count = move |length: usize| {
        if length >= side {
            return Some(1);
        }
        (length > 2 * halo).then(|| (side - 2 * halo).div_ceil(length - 2 * halo))
    };
    (step..=LONGEST).step_by(step).filter_map(move |length| {
        count(length).filter(|&own| count(length - step) != Some(own)).map(|own| (own, length))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_cover_a_side_with_none_to_spare() {
        for (side, halo, step) in (1..200).map(|side| (side, 1 + side % MAX_HALO, 1 + side % 3 / 2))
        {
            assert!(cuts(side, halo, step).count() > 0);
            for (count, length) in cuts(side, halo, step) {
                let reach = |tiles: usize| tiles * length - (tiles - 1) * 2 * halo;
                assert!(reach(count) >= side && (count == 1 || reach(count - 1) < side));
            }
        }
    }
}

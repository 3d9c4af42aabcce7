//! A keypoint's orientation and descriptor.
//!
//! The patch is resampled on a grid that rotates with the keypoint, so each gradient's weight in
//! each cell is a constant and pooling needs no scatter.

use crate::vision::frame::{DESCRIPTOR_NORM, Descriptor, Keypoint};
use crate::vision::sift::{ORIENTATION_BINS, ORIENTATION_SIDE, PATCH_SIDE, SiftParams};
use crate::vision::simd::*;
use std::f32::consts::TAU;

/// The grid's spacing in units of the keypoint's scale. A cell is three scales, or four samples.
const SPACING: f32 = 0.75;
/// The samples of the larger patch with its border, rounded up to whole vectors.
const MAX_SAMPLES: usize = ((PATCH_SIDE + 2) * (PATCH_SIDE + 2)).next_multiple_of(LANES);

/// `plane` is the blur of `octave` in which the keypoint was found.
pub(super) fn describe(
    params: &SiftParams,
    plane: &Plane<'_>,
    octave: usize,
    keypoint: &Keypoint,
) -> Descriptor {
    let downscale = 1.0 / (1 << octave) as f32;
    let centre = [keypoint.x * downscale, keypoint.y * downscale];
    let spacing = keypoint.scale_px * downscale * SPACING;
    // Rows are far apart in memory, so the hardware prefetcher misses them.
    let reach = 0.6 * PATCH_SIDE as f32 * spacing;
    plane.prefetch(centre.map(|middle| middle - reach), centre.map(|middle| middle + reach));
    on_simd!(simd => {
        let [x, y] = orientation(params, &gradients(simd, plane, centre, [spacing, 0.0]));
        pool(params, &gradients(simd, plane, centre, [x * spacing, y * spacing]))
    })
}

/// The angle of (x, y) in turns, from 0 to 1, within 0.04 degrees.
#[inline(always)]
fn atan2_turns<S: Simd>(x: Floats<S>, y: Floats<S>) -> Floats<S> {
    let slope = x.abs().min(y.abs()) / (x.abs().max(y.abs()) + 1e-12);
    let square = slope * slope;
    let angle = slope * (square * (square * 0.012_627 - 0.045_946) + 0.158_416);
    let angle = y.abs().simd_gt(x.abs()).select(0.25 - angle, angle);
    let angle = x.simd_lt(0.0).select(0.5 - angle, angle);
    y.simd_lt(0.0).select(1.0 - angle, angle)
}

/// One row of a patch's gradients.
#[derive(Clone, Copy)]
struct Gradients<S: Simd> {
    magnitudes: Floats<S>,
    angles: Floats<S>,
}

/// The x offsets and the y offsets from the middle to each sample of a square of `side`.
const fn grid(side: usize) -> [[f32; MAX_SAMPLES]; 2] {
    let middle = 0.5 * (side - 1) as f32;
    let mut steps = [[0.0; MAX_SAMPLES]; 2];
    let mut index = 0;
    while index < side * side {
        steps[0][index] = (index % side) as f32 - middle;
        steps[1][index] = (index / side) as f32 - middle;
        index += 1;
    }
    steps
}

/// `SIDE` x `SIDE` gradients on a grid whose x axis is `step`. Lanes from `SIDE` on are unused.
#[inline(always)]
fn gradients<S: Simd, const SIDE: usize>(
    simd: S,
    plane: &Plane<'_>,
    centre: [f32; 2],
    step: [f32; 2],
) -> [Gradients<S>; SIDE] {
    let stride = SIDE + 2;
    let [across, down] = const { &grid(SIDE + 2) };
    let mut patch = [0.0; MAX_SAMPLES];
    for first in (0..stride * stride).step_by(LANES) {
        let (u, v) = (simd.load(across, first), simd.load(down, first));
        let x = u * step[0] + centre[0] - v * step[1];
        let y = u * step[1] + centre[1] + v * step[0];
        plane.bilinear(x, y).store_slice(&mut patch[first..first + LANES]);
    }
    let mut rows = [Gradients { magnitudes: simd.floats(0.0), angles: simd.floats(0.0) }; SIDE];
    for (j, row) in rows.iter_mut().enumerate() {
        let at = (j + 1) * stride + 1;
        let x = simd.load(&patch, at + 1) - simd.load(&patch, at - 1);
        let y = simd.load(&patch, at + stride) - simd.load(&patch, at - stride);
        *row = Gradients { magnitudes: (x * x + y * y).sqrt(), angles: atan2_turns(x, y) };
    }
    rows
}

/// The unit vector of the dominant orientation: the interpolated peak of a smoothed histogram.
#[inline(always)]
fn orientation<S: Simd>(params: &SiftParams, rows: &[Gradients<S>; ORIENTATION_SIDE]) -> [f32; 2] {
    let simd = rows[0].angles.simd;
    let window = simd.load_or(&params.orientation_window, 0.0);
    // Votes are integers, so that the order of summation cannot matter. A gradient's votes for its
    // bin and for the next are packed into one `u64`.
    let (mut bins, mut shares) =
        ([[0; LANES]; ORIENTATION_SIDE], [[0u64; LANES]; ORIENTATION_SIDE]);
    for (j, row) in rows.iter().enumerate() {
        let weight = row.magnitudes * (window * params.orientation_window[j]) * 256.0;
        let place = row.angles * ORIENTATION_BINS as f32;
        let upper = weight * (place - to_float(truncate(place)));
        let (low, high) = truncate(weight - upper).interleave(truncate(upper));
        bins[j] = (truncate(place) & (ORIENTATION_BINS as i32 - 1)).to_array();
        shares[j] = bytemuck::cast([low.to_array(), high.to_array()]);
    }
    // Neighbours mostly hit the same bin, so they alternate between two histograms to avoid stalls.
    let mut histograms = [[0u64; ORIENTATION_BINS]; 2];
    for (bins, shares) in std::hint::black_box(&bins).iter().zip(std::hint::black_box(&shares)) {
        for i in 0..ORIENTATION_SIDE {
            histograms[i % 2][bins[i] as usize % ORIENTATION_BINS] += shares[i];
        }
    }
    let mut halves = [[simd.ints(0); 2]; 2];
    for (index, half) in halves.iter_mut().enumerate() {
        let mut pairs = [simd.ints(0); 2];
        for histogram in &histograms {
            let histogram = &bytemuck::cast_slice::<u64, i32>(histogram)[2 * LANES * index..];
            pairs[0] += Ints::from_slice(simd, &histogram[..LANES]);
            pairs[1] += Ints::from_slice(simd, &histogram[LANES..2 * LANES]);
        }
        *half = pairs[0].deinterleave(pairs[1]).into();
    }
    let [[own_low, next_low], [own_high, next_high]] = halves;
    let low = own_low + next_high.slide::<15>(next_low);
    let high = own_high + next_low.slide::<15>(next_high);
    let (low, high) = (smoothed(low, high), smoothed(high, low));
    let most = low.max(high).reduce_max();
    let peaks = low.simd_eq(most).to_bitmask() | high.simd_eq(most).to_bitmask() << LANES;
    let peak = peaks.trailing_zeros() as usize % ORIENTATION_BINS;

    let smooth: [i32; ORIENTATION_BINS] = bytemuck::cast([low.to_array(), high.to_array()]);
    let (before, after) = (
        smooth[(peak + ORIENTATION_BINS - 1) % ORIENTATION_BINS],
        smooth[(peak + 1) % ORIENTATION_BINS],
    );
    let offset = (after - before) as f32 / (2 * most - before - after).max(1) as f32;
    let [x, y] = params.directions[peak];
    let angle_rad = offset * (0.5 * TAU / ORIENTATION_BINS as f32);
    let length = (1.0 + angle_rad * angle_rad).sqrt();
    [(x - angle_rad * y) / length, (y + angle_rad * x) / length]
}

/// Smooths one half of the circular histogram with (1 4 6 4 1), given the other half.
#[inline(always)]
fn smoothed<S: Simd>(own: Ints<S>, other: Ints<S>) -> Ints<S> {
    let near = other.slide::<15>(own) + own.slide::<1>(other);
    own * 6 + (near << 2) + other.slide::<14>(own) + own.slide::<2>(other)
}

/// Adds `value`, from line `line` of the patch, to the cells in which that line has weight.
#[inline(always)]
fn add_to_cells<S: Simd>(
    params: &SiftParams,
    line: usize,
    value: Floats<S>,
    cells: &mut [Floats<S>; 4],
) {
    for (index, cell) in cells.iter_mut().enumerate() {
        if line + 2 >= 4 * index && line < 4 * index + 6 {
            *cell += value * params.cell_weights[index][line];
        }
    }
}

/// Pools the gradients into 4x4 cells of 8 bins, vertically and then horizontally, as RootSIFT.
#[inline(always)]
fn pool<S: Simd>(params: &SiftParams, rows: &[Gradients<S>; PATCH_SIDE]) -> Descriptor {
    let zero = rows[0].angles.simd.floats(0.0);
    // A macro unrolls the lines, so that each line's cells are known at compile time.
    macro_rules! lines {
        ($line:ident => $work:expr) => { lines!($line => $work; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15) };
        ($line:ident => $work:expr; $($number:literal)*) => { $({ let $line = $number; $work })* };
    }
    // This is indexed by the pair of cell rows, then by the row and the bin.
    let mut pooled = [[zero; LANES]; 2];
    for bin in 0..8 {
        let mut cells = [zero; 4];
        lines!(j => {
            let apart = (rows[j].angles * 8.0 - bin as f32).abs();
            let near = (1.0 - apart.min(8.0 - apart)).max(zero);
            add_to_cells(params, j, rows[j].magnitudes * near, &mut cells);
        });
        for (row, &cell) in cells.iter().enumerate() {
            pooled[row / 2][row % 2 * 8 + bin] = cell;
        }
    }
    // The values become integers, so that their total does not depend on the order of summation.
    let mut values = [[truncate(zero); 4]; 2];
    let mut total = truncate(zero);
    for (values, &pooled) in values.iter_mut().zip(&pooled) {
        let by_column = columns(pooled);
        let mut cells = [zero; 4];
        lines!(i => add_to_cells(params, i, by_column[i], &mut cells));
        for (value, &cell) in values.iter_mut().zip(&cells) {
            *value = truncate(cell * 256.0);
            total += *value;
        }
    }
    let total = total.reduce_sum().max(1) as f32;
    let mut descriptor = [[[0; 8]; 4]; 4];
    for (pair, values) in values.iter().enumerate() {
        for (column, &value) in values.iter().enumerate() {
            let scaled =
                truncate((to_float(value) / total).sqrt() * DESCRIPTOR_NORM + 0.5).min(127);
            [descriptor[2 * pair][column], descriptor[2 * pair + 1][column]] =
                bytemuck::cast::<_, [[u8; 8]; 2]>(narrowed(scaled));
        }
    }
    bytemuck::cast(descriptor)
}

#[cfg(test)]
mod tests {
    use crate::vision::simd::*;

    #[test]
    fn atan2_turns_is_close_to_the_arctangent() {
        for step in 0..720 {
            let angle = step as f32 / 720.0;
            let (y, x) = (angle * super::TAU).sin_cos();
            let found =
                on_simd!(simd => super::atan2_turns(simd.floats(3.0 * x), simd.floats(3.0 * y))[0]);
            assert!((found - angle).abs() < 0.04 / 360.0, "{angle}");
        }
    }
}

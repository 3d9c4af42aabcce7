//! A keypoint's orientation and descriptor, on the CPU.
//!
//! The patch is resampled on a grid that turns with the keypoint, so each gradient's share in each
//! cell is a constant and pooling needs no scatter.

use super::detect::{ScaleSpace, Site};
use super::{BLURS, DIRECTIONS, PATCH_SIDE, Plan, TURN_SIDE};
use crate::vision::device::vectorised;
use crate::vision::frame::{DESCRIPTOR_NORM, Descriptor, Keypoint};
use crate::vision::sample::{Plane, whole};
use std::f32::consts::TAU;

/// The grid's spacing over the keypoint's scale: four samples to a cell of three scales.
const SPACING: f32 = 0.75;

/// The angle of (x, y) in turns, from 0 to 1, within 0.04 degrees.
#[inline(always)]
fn turns(x: f32, y: f32) -> f32 {
    let steep = y.abs() > x.abs();
    let (small, large) = if steep { (x.abs(), y.abs()) } else { (y.abs(), x.abs()) };
    let slope = small / (large + 1e-12);
    let square = slope * slope;
    let angle = slope * (0.158_416 + square * (-0.045_946 + square * 0.012_627));
    let angle = if steep { 0.25 - angle } else { angle };
    let angle = if x < 0.0 { 0.5 - angle } else { angle };
    if y < 0.0 { 1.0 - angle } else { angle }
}

/// The samples across the larger patch: its gradients and a border.
const MOST_SAMPLES: usize = (PATCH_SIDE + 2) * (PATCH_SIDE + 2);

/// A square of gradients. Rows are two longer than its side, so that one flat loop fills them.
struct Gradients {
    lengths: [f32; MOST_SAMPLES],
    angles: [f32; MOST_SAMPLES],
}

/// `SIDE` x `SIDE` gradients on a grid whose x axis is `step`.
#[inline(always)]
fn gradients<const SIDE: usize>(plane: &Plane<'_>, centre: [f32; 2], step: [f32; 2]) -> Gradients {
    let (stride, middle) = (SIDE + 2, 0.5 * (SIDE + 1) as f32);
    // Counts are rounded up to whole vectors. What lies past the patch is not used.
    let mut patch = [0.0; MOST_SAMPLES.next_multiple_of(16)];
    for (index, sample) in (0..(stride * stride).next_multiple_of(16) as i32).zip(&mut patch) {
        let (u, v) =
            ((index % stride as i32) as f32 - middle, (index / stride as i32) as f32 - middle);
        *sample = plane
            .bilinear(centre[0] + u * step[0] - v * step[1], centre[1] + u * step[1] + v * step[0]);
    }
    let mut found = Gradients { lengths: [0.0; _], angles: [0.0; _] };
    for k in 0..(SIDE * stride).next_multiple_of(16) {
        let at = k + stride + 1;
        let (x, y) = (patch[at + 1] - patch[at - 1], patch[at + stride] - patch[at - stride]);
        (found.lengths[k], found.angles[k]) = ((x * x + y * y).sqrt(), turns(x, y));
    }
    found
}

/// The unit vector along which most gradients point.
#[inline(always)]
fn orientation(plan: &Plan, Gradients { lengths, angles }: &Gradients) -> [f32; 2] {
    // Whole numbers, so that the order of adding cannot matter.
    let mut votes = [0i32; DIRECTIONS];
    for j in 0..TURN_SIDE {
        for i in 0..TURN_SIDE {
            let at = j * (TURN_SIDE + 2) + i;
            let weight = lengths[at] * (plan.turn_window[j] * plan.turn_window[i]) * 256.0;
            let place = angles[at] * DIRECTIONS as f32;
            let bin = whole(place);
            let upper = weight * (place - bin as f32);
            votes[bin as usize % DIRECTIONS] += whole(weight - upper);
            votes[(bin as usize + 1) % DIRECTIONS] += whole(upper);
        }
    }
    let smooth: [i32; DIRECTIONS] = std::array::from_fn(|bin| {
        let near = |step: usize| {
            votes[(bin + step) % DIRECTIONS] + votes[(bin + DIRECTIONS - step) % DIRECTIONS]
        };
        6 * votes[bin] + 4 * near(1) + near(2)
    });
    let peak =
        (0..DIRECTIONS).fold(0, |peak, bin| if smooth[bin] > smooth[peak] { bin } else { peak });
    let (before, after) =
        (smooth[(peak + DIRECTIONS - 1) % DIRECTIONS], smooth[(peak + 1) % DIRECTIONS]);
    let offset = (after - before) as f32 / (2 * smooth[peak] - before - after).max(1) as f32;
    let ([x, y], turn) = (plan.directions[peak], offset * (0.5 * TAU / DIRECTIONS as f32));
    let length = (1.0 + turn * turn).sqrt();
    [(x - turn * y) / length, (y + turn * x) / length]
}

vectorised! {
    pub(super) fn describe(space: &ScaleSpace<'_>, site: Site, keypoint: &Keypoint) -> Descriptor {
        let (plan, octave) = (space.plan, space.plan.octaves[site.octave]);
        let size = octave.size();
        let plane = Plane::new(&space.blurs[octave.blurs()][site.layer * size.width..], size, BLURS * size.width);
        let shrink = 1.0 / (1 << site.octave) as f32;
        let (centre, spacing) = ([keypoint.x * shrink, keypoint.y * shrink], keypoint.scale_px * shrink * SPACING);
        let [x, y] = orientation(plan, &gradients::<TURN_SIDE>(&plane, centre, [spacing, 0.0]));
        let patch = gradients::<PATCH_SIDE>(&plane, centre, [x * spacing, y * spacing]);

        // Down the columns first, for each bin and column; then along them.
        let mut columns = [[0.0; 8 * PATCH_SIDE]; 4];
        for j in 0..PATCH_SIDE {
            let repeated = |values: &[f32]| {
                let mut row = [0.0; PATCH_SIDE];
                row.copy_from_slice(&values[j * (PATCH_SIDE + 2)..][..PATCH_SIDE]);
                [row; 8]
            };
            let (mut shares, angles) = (repeated(&patch.lengths), repeated(&patch.angles));
            for (k, (share, angle)) in (0i32..).zip(shares.as_flattened_mut().iter_mut().zip(angles.as_flattened())) {
                let apart = (angle * 8.0 - (k / PATCH_SIDE as i32) as f32).abs();
                let near = 1.0 - if apart > 4.0 { 8.0 - apart } else { apart };
                *share *= if near > 0.0 { near } else { 0.0 };
            }
            for (cell, weights) in columns.iter_mut().zip(&plan.cell_weights) {
                add_scaled(cell, weights[j], shares.as_flattened());
            }
        }
        let mut cells = [[0.0; 32]; 4];
        for i in 0..PATCH_SIDE {
            let column: [f32; 32] = std::array::from_fn(|k| columns.as_flattened()[k * PATCH_SIDE + i]);
            for (cell, weights) in cells.iter_mut().zip(&plan.cell_weights) {
                add_scaled(cell, weights[i], &column);
            }
        }
        // Whole numbers again, for the total. `cells` is by column of cells, then row and bin.
        let mut values = [0; 128];
        for (index, bins) in values.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            *bins = std::array::from_fn(|bin| whole(cells[index % 4][index / 4 * 8 + bin] * 256.0));
        }
        let total = values.iter().sum::<i32>().max(1) as f32;
        let mut descriptor = [0; 128];
        for (byte, value) in descriptor.iter_mut().zip(values) {
            *byte = whole((value as f32 / total).sqrt() * DESCRIPTOR_NORM + 0.5).min(127) as u8;
        }
        descriptor
    }
}

#[inline(always)]
fn add_scaled(sums: &mut [f32], weight: f32, values: &[f32]) {
    if weight > 0.0 {
        sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn turns_is_close_to_the_arctangent() {
        for step in 0..720 {
            let angle = step as f32 / 720.0;
            let (y, x) = (angle * super::TAU).sin_cos();
            assert!((super::turns(3.0 * x, 3.0 * y) - angle).abs() < 0.04 / 360.0, "{angle}");
        }
    }
}

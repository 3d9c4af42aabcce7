//! A keypoint's orientation and descriptor, on the CPU.
//!
//! The patch is resampled on a grid that turns with the keypoint, so each gradient's share in each
//! cell is a constant and pooling needs no scatter.

use super::detect::{ScaleSpace, Site};
use super::{BLURS, DIRECTIONS, PATCH_SIDE, Plan, TURN_SIDE};
use crate::vision::device::vectorised;
use crate::vision::frame::{DESCRIPTOR_NORM, Descriptor, Keypoint};
use crate::vision::sample::Plane;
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

/// The lengths and the angles of `SIDE` x `SIDE` gradients on a grid whose x axis is `step`.
#[inline(always)]
fn gradients<const SIDE: usize>(
    plane: &Plane<'_>,
    centre: [f32; 2],
    step: [f32; 2],
) -> [[[f32; SIDE]; SIDE]; 2] {
    let (stride, middle) = (SIDE as i32 + 2, 0.5 * (SIDE + 1) as f32);
    let mut patch = [0.0; (PATCH_SIDE + 2) * (PATCH_SIDE + 2)];
    for (index, sample) in (0..stride * stride).zip(&mut patch) {
        let (u, v) = ((index % stride) as f32 - middle, (index / stride) as f32 - middle);
        *sample = plane
            .bilinear(centre[0] + u * step[0] - v * step[1], centre[1] + u * step[1] + v * step[0]);
    }
    let [mut lengths, mut angles] = [[[0.0; SIDE]; SIDE]; 2];
    for j in 0..SIDE {
        for i in 0..SIDE {
            let at = (j + 1) * (SIDE + 2) + i + 1;
            let (x, y) =
                (patch[at + 1] - patch[at - 1], patch[at + SIDE + 2] - patch[at - SIDE - 2]);
            (lengths[j][i], angles[j][i]) = ((x * x + y * y).sqrt(), turns(x, y));
        }
    }
    [lengths, angles]
}

/// The unit vector along which most gradients point.
#[inline(always)]
fn orientation(plan: &Plan, [lengths, angles]: &[[[f32; TURN_SIDE]; TURN_SIDE]; 2]) -> [f32; 2] {
    // Whole numbers, so that the order of adding cannot matter.
    let mut votes = [0i32; DIRECTIONS];
    for j in 0..TURN_SIDE {
        for i in 0..TURN_SIDE {
            let weight = lengths[j][i] * (plan.turn_window[j] * plan.turn_window[i]) * 256.0;
            let place = angles[j][i] * DIRECTIONS as f32;
            let bin = place as i32;
            let upper = weight * (place - bin as f32);
            votes[bin as usize % DIRECTIONS] += (weight - upper) as i32;
            votes[(bin as usize + 1) % DIRECTIONS] += upper as i32;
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
        let [x, y] = orientation(plan, &gradients(&plane, centre, [spacing, 0.0]));
        let [lengths, angles] = gradients::<PATCH_SIDE>(&plane, centre, [x * spacing, y * spacing]);

        // Down the columns first, which are the vector lanes; then along them.
        let mut columns = [[[0.0; PATCH_SIDE]; 8]; 4];
        for j in 0..PATCH_SIDE {
            for bin in 0..8 {
                let shares: [f32; PATCH_SIDE] = std::array::from_fn(|i| {
                    let apart = (angles[j][i] * 8.0 - bin as f32).abs();
                    let share = 1.0 - if apart > 4.0 { 8.0 - apart } else { apart };
                    if share > 0.0 { share * lengths[j][i] } else { 0.0 }
                });
                for (cell, weights) in columns.iter_mut().zip(&plan.cell_weights) {
                    for i in 0..PATCH_SIDE {
                        cell[bin][i] += weights[j] * shares[i];
                    }
                }
            }
        }
        // Whole numbers again, for the total.
        let mut values = [0i32; 128];
        for (row, cells) in columns.iter().zip(values.chunks_mut(32)) {
            for (weights, cell) in plan.cell_weights.iter().zip(cells.chunks_mut(8)) {
                let mut sums = [0.0; 8];
                for i in 0..PATCH_SIDE {
                    for bin in 0..8 {
                        sums[bin] += weights[i] * row[bin][i];
                    }
                }
                cell.copy_from_slice(&sums.map(|sum: f32| (sum * 256.0) as i32));
            }
        }
        let total = values.iter().sum::<i32>().max(1) as f32;
        values.map(|value| ((value as f32 / total).sqrt() * DESCRIPTOR_NORM + 0.5).min(127.0) as u8)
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

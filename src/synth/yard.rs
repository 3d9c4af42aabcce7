//! An endless yard of boxes, over which a map can grow to any size.
//!
//! Each cell of the ground has a box, chosen by a hash from a fixed pool, and only those near the
//! camera are placed. So the same boxes recur far apart, as the furniture of a building does. They
//! count as movable, which makes the scene's ground-truth masks and flow meaningless.

use super::material::PALETTE;
use super::random::{HashRng, hash};
use super::{Material, Scene, Thing, facing, sway};
use crate::geometry::Pose;
use nalgebra::Vector3;
use std::f64::consts::{FRAC_PI_2, PI, TAU};

const CELL_M: f64 = 0.35;
/// The side, in cells, of the window in which boxes are placed. It is wider than the view.
const WINDOW: i64 = 9;
/// The boxes that each cell of the window can choose from.
const CHOICES: u32 = 24;
const STEP_M: f64 = 0.033;
const FIRST_RADIUS_M: f64 = 2.0;
/// The distance between the turns of the spiral. Their views overlap by a third.
const PITCH_M: f64 = 1.1;

impl Scene {
    /// The camera looks down from 1.6 m, and follows a widening spiral at 1 m/s.
    pub(crate) fn yard(frames: usize) -> Self {
        let ground = Thing::floor([6.0, 6.0], Material::Plain([120, 118, 112])).moving(|frame| {
            let ([x, y], _) = spiral(frame);
            Pose::translation(x, y, 0.0)
        });
        let slots = (0..WINDOW * WINDOW).map(|slot| [slot % WINDOW, slot / WINDOW]);
        let boxes = slots.flat_map(|slot| (0..CHOICES).map(move |choice| pooled_box(slot, choice)));
        Self::new(ground.and(boxes.collect()), frames, |frame| {
            let ([x, y], angle) = spiral(frame);
            facing([x, y, 1.6], angle + FRAC_PI_2, -FRAC_PI_2) * sway(frame)
        })
    }
}

/// The point under the camera, and its angle about the origin.
fn spiral(frame: usize) -> ([f64; 2], f64) {
    let radius_m = (FIRST_RADIUS_M.powi(2) + STEP_M * frame as f64 * PITCH_M / PI).sqrt();
    let angle = TAU * (radius_m - FIRST_RADIUS_M) / PITCH_M;
    ([radius_m * angle.cos(), radius_m * angle.sin()], angle)
}

/// A box for the cells whose numbers are `slot`, modulo the window.
fn pooled_box(slot: [i64; 2], choice: u32) -> Thing {
    let colour = PALETTE[1 + choice as usize % 7];
    let lid = Thing::floor([0.28, 0.28], Material::Textured(colour)).at([0.0, 0.0, 0.151]);
    Thing::cuboid([0.28, 0.28, 0.3], Material::Plain(colour)).and(lid).moving(move |frame| {
        let (under, _) = spiral(frame);
        let cell = [0, 1].map(|axis| {
            let first = (under[axis] / CELL_M).round() as i64 - WINDOW / 2;
            first + (slot[axis] - first).rem_euclid(WINDOW)
        });
        let mut rng = HashRng::new(hash(cell[0] as u32, cell[1] as u32));
        if rng.bits() % CHOICES != choice {
            // An unused box is parked behind the camera.
            return Pose::translation(0.0, 0.0, 100.0);
        }
        let [x, y] = cell.map(|number| number as f64 * CELL_M);
        let [z, angle_rad] = [rng.between(-0.13, 0.15), rng.between(-3.1, 3.1)].map(f64::from);
        Pose::new(Vector3::new(x, y, z), Vector3::z() * angle_rad)
    })
}

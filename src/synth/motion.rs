//! Building blocks of trajectories.

use crate::geometry::{Pose, exp, log};
use nalgebra::Vector3;
use std::f64::consts::{FRAC_PI_2, TAU};
use std::ops::Range;

pub(super) const FRAMES_PER_S: f64 = 30.0;

/// The polynomial through the `N` poses of `path` around the fractional frame `around`. It is formed
/// relative to the pose of a `frame` near there.
pub(super) fn between_frames<const N: usize>(
    path: &dyn Fn(usize) -> Pose,
    frame: usize,
    around: f64,
) -> impl Fn(f64) -> Pose {
    let (origin, first) = (path(frame), (around as usize).saturating_sub(N / 2 - 1));
    let twists: [_; N] = std::array::from_fn(|node| log(&origin.inv_mul(&path(first + node))));
    move |time| {
        let term = |node: usize| {
            let others = (0..N).filter(|&other| other != node).map(|other| other as f64);
            let weights = others.map(|other| (time - first as f64 - other) / (node as f64 - other));
            twists[node] * weights.product::<f64>()
        };
        origin * exp(&(0..N).map(term).sum())
    }
}

/// The pose of an upright camera at `eye_m`, yawed anticlockwise from +x and pitched upwards.
pub fn facing([x, y, z]: [f64; 3], heading_rad: f64, pitch_rad: f64) -> Pose {
    Pose::translation(x, y, z)
        * Pose::rotation(Vector3::z() * (heading_rad - FRAC_PI_2))
        * Pose::rotation(Vector3::x() * (pitch_rad - FRAC_PI_2))
}

/// Hand-held shake, to multiply onto a camera's pose from the right: about a centimetre and a
/// degree. It is zero at frame 0 and repeats every 300 frames.
pub fn sway(frame: usize) -> Pose {
    let phase = TAU * (frame % 300) as f64 / 300.0;
    let wave = |slow: f64, fast: f64| (slow * phase).sin() + 0.25 * (fast * phase).sin();
    let translation = Vector3::new(wave(5.0, 13.0), wave(7.0, -17.0), wave(-4.0, 11.0));
    let rotation = Vector3::new(wave(-6.0, 19.0), wave(8.0, -23.0), wave(3.0, 14.0));
    Pose::new(translation * 0.008, rotation.component_mul(&Vector3::new(0.009, 0.006, 0.018)))
}

/// Rises smoothly from exactly 0 at the start of `frames` to exactly 1 at their end.
pub fn ease(frame: usize, frames: Range<usize>) -> f64 {
    let share = (frame.saturating_sub(frames.start) as f64 / frames.len().max(1) as f64).min(1.0);
    share * share * (3.0 - 2.0 * share)
}

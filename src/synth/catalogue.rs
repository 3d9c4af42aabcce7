//! The ready-made scenes.

use super::{Scene, Thing, facing, sway};
use crate::geometry::Pose;
use nalgebra::Vector3;
use std::f64::consts::{FRAC_PI_2, TAU};

impl Scene {
    /// The living room in 300 frames: the camera circles once, looking across it, and ends where it
    /// began. A figure crosses the view at about 1.2 m, standing still from frame 112 to 135.
    pub fn demo() -> Self {
        let middle = [0.0, 0.6];
        let stops = [(62, [-1.6, 1.1]), (112, middle), (135, middle), (190, [1.8, 1.1])];
        Self::room().with_thing(Thing::walker(&stops))
    }

    /// [`demo`](Self::demo) without the figure. The path repeats every 300 frames.
    pub fn room() -> Self {
        Self::new(Thing::living_room(), 300, |frame| {
            // Slowest at frame 120, which faces the sofa.
            let phase = TAU * ((frame % 300) as f64 - 120.0) / 300.0;
            let heading = FRAC_PI_2 + phase - 0.5 * phase.sin();
            let eye =
                [-0.7 * heading.cos(), -0.55 * heading.sin(), 1.42 + 0.06 * (2.0 * phase).sin()];
            facing(eye, heading, -0.19 + 0.04 * phase.cos()) * sway(frame)
        })
    }

    /// 12 frames of a stiff figure, 1.5 m away, that shifts by `step_m` a frame along the first
    /// camera's axes (x right, y down, z forward). The camera moves about 1 cm and 0.4° a frame.
    pub fn rigid_figure(step_m: [f64; 3]) -> Self {
        let start = facing([0.0, -0.8, 1.35], FRAC_PI_2, -0.12);
        let step = start.rotation * Vector3::from(step_m);
        let figure = Thing::figure().at([0.0, 0.7, 0.0]).moving(move |i| (step * i as f64).into());
        Self::new(Thing::living_room().and(figure), 12, move |frame| {
            let (shift, turn) =
                (Vector3::new(-0.008, 0.003, 0.005), Vector3::new(0.002, 0.006, 0.002));
            start * Pose::new(shift * frame as f64, turn * frame as f64)
        })
    }
}

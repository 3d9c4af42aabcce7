//! A jointed figure, 1.7 m tall, in patterned clothes.

use super::Material::{Mottled, Plain, Textured};
use super::{Thing, ease};
use crate::geometry::Pose;
use nalgebra::{Vector2, Vector3};
use std::f64::consts::PI;

impl Thing {
    /// A rigid figure, standing upright.
    pub fn figure() -> Self {
        jointed(|limb, _| limb)
    }

    /// A figure that walks through `stops`, each a frame and a position on the floor, in rising
    /// order of frame. It starts and halts smoothly at each; two stops at one position make a
    /// pause.
    pub fn walker(stops: &[(usize, [f64; 2])]) -> Self {
        let (for_limbs, stops) = (stops.to_vec(), stops.to_vec());
        let figure = jointed(|limb, gain| {
            let stops = for_limbs.clone();
            limb.moving(move |frame| Pose::rotation(Vector3::x() * gain * walk(&stops, frame).1))
        });
        figure.moving(move |frame| walk(&stops, frame).0)
    }
}

/// The body's pose, and the swing of its limbs from -1 to 1.
fn walk(stops: &[(usize, [f64; 2])], frame: usize) -> (Pose, f64) {
    let mut position = Vector2::from(stops.first().map_or([0.0; 2], |stop| stop.1));
    let mut heading = None;
    let mut steps = 0.0;
    for leg in stops.windows(2).filter(|leg| leg[0].1 != leg[1].1) {
        let (start, end) = (leg[0].0, leg[1].0);
        let displacement = Vector2::from(leg[1].1) - Vector2::from(leg[0].1);
        position += displacement * ease(frame, start..end);
        // The number of steps is whole, so that it halts with its feet together.
        steps += (displacement.norm() / 0.6).ceil() * ease(frame, start..end);
        let wanted = displacement.x.atan2(-displacement.y);
        let heading: &mut f64 = heading.get_or_insert(wanted);
        let angle_rad = (wanted - *heading + PI).rem_euclid(2.0 * PI) - PI;
        *heading += angle_rad * ease(frame, start..end.min(start + 20));
    }
    let pose = Pose::new(position.push(0.0), Vector3::z() * heading.unwrap_or(0.0));
    (pose, (PI * steps).sin())
}

/// `swing` is given each limb, hanging from the origin, with its greatest angle.
fn jointed(swing: impl Fn(Thing, f64) -> Thing) -> Thing {
    let (jumper, trousers) = (Textured([196, 84, 48]), Textured([52, 72, 112]));
    let (skin, hair) = (Mottled([214, 164, 132]), Mottled([74, 52, 38]));
    let ball = |size_m, material, at| Thing::ellipsoid(size_m, material).at(at);
    let mut body = Thing::cylinder([0.38, 0.28, 0.48], 1.14, jumper)
        .at([0.0, 0.0, 1.12])
        .and(ball([0.45, 0.325, 0.22], jumper, [0.0, 0.0, 1.36]))
        .and(ball([0.38, 0.28, 0.3], trousers, [0.0, 0.0, 0.88]))
        .and(Thing::cylinder([0.1, 0.1, 0.1], 0.9, skin).at([0.0, 0.0, 1.49]))
        .and(ball([0.17, 0.2, 0.23], skin, [0.0, -0.01, 1.59]))
        .and(ball([0.03, 0.05, 0.05], skin, [0.0, -0.105, 1.58]))
        .and(ball([0.185, 0.2, 0.19], hair, [0.0, 0.015, 1.625]))
        .and(ball([0.32, 0.26, 0.46], Textured([58, 116, 96]), [0.0, 0.19, 1.18]));
    for side in [-1.0, 1.0] {
        let arm = ball([0.135; 3], jumper, [0.0; 3])
            .and(Thing::cylinder([0.085, 0.085, 0.54], 1.5, jumper).at([0.0, 0.0, -0.27]))
            .and(ball([0.055, 0.085, 0.15], skin, [0.0, 0.0, -0.59]));
        let leg = Thing::cylinder([0.115, 0.125, 0.8], 1.7, trousers)
            .at([0.0, 0.0, -0.4])
            .and(ball([0.115, 0.28, 0.11], Plain([44, 38, 36]), [0.0, -0.05, -0.825]));
        body = body
            .and(ball([0.022; 3], Plain([30, 28, 30]), [side * 0.034, -0.094, 1.61]))
            .and(swing(arm, side * 0.35).at([side * 0.26, 0.0, 1.36]))
            .and(swing(leg, side * -0.36).at([side * 0.092, 0.0, 0.88]));
    }
    body
}

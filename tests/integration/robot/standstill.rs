//! A robot that has driven up to a door, and waits.

use super::{Rigged, robot};
use crate::common::assert_says;
use crate::common::tracked::{Tracked, small};
use bundleflow::geometry::{OdometrySample, Pose};
use bundleflow::nalgebra::Vector3;
use bundleflow::pipeline::Options;
use bundleflow::synth::{Imu, Material, Scene, Thing, ease, facing};
use std::f64::consts::FRAC_PI_2;

const FRAMES: usize = 170;
/// The robot has stood for half a second by this frame.
const WAITED: usize = 45;

fn base_from_camera() -> Pose {
    facing([0.0, 0.0, 1.2], FRAC_PI_2, -0.1)
}

/// It drives on for the last second.
fn driven(frame: usize) -> Pose {
    Pose::translation(0.0, 0.4 * (ease(frame, 0..30) + ease(frame, 140..FRAMES) - 1.0), 0.0)
}

/// The door fills the view, and slides by up to `open_m`.
fn door(m_per_frame: f64, open_m: f64) -> Scene {
    let opened = move |frame: usize| {
        Pose::translation(-open_m.min(m_per_frame * frame.saturating_sub(WAITED) as f64), 0.0, 0.0)
    };
    let door = Thing::panel([2.4, 2.4], Material::Poster(5)).at([-0.2, 1.1, 1.2]).moving(opened);
    scene(Thing::living_room().and(door), |_| Pose::identity())
}

/// Beside being driven, the robot is `moved` by what its wheels do not see.
fn scene(things: Thing, moved: fn(usize) -> Pose) -> Scene {
    small(Scene::new(things, FRAMES, move |frame| {
        moved(frame) * driven(frame) * base_from_camera()
    }))
}

fn track(scene: Scene, wheels: fn(usize) -> Pose) -> Tracked {
    let sample = |frame| OdometrySample::new(scene.stamp(frame), wheels(frame));
    let source =
        &mut Rigged { odometry: (0..=FRAMES).map(sample).collect(), ..Rigged::new(&scene) };
    let mut options = Options::default();
    options.base_from_camera = Some(base_from_camera());
    Tracked::with_options(source, scene, &[], options)
}

#[test]
fn a_door_that_fills_the_view_does_not_take_a_standing_robot_along() {
    let with_imu = door(0.02, 2.0).with_imu(Imu::default());
    for scene in [door(0.02, 2.0), door(0.008, 2.0), door(0.002, 0.17), door(0.01, 0.3), with_imu] {
        let run = track(scene, driven);
        assert_says(&run.reports[60].tracking.reason().unwrap(), &["fills the view"]);
        let odometry = |frame: usize| robot(&run.reports[frame]).odometry_from_base;
        let crept_cm = 100.0 * odometry(WAITED).inv_mul(&odometry(139)).translation.vector.norm();
        let worst_cm = run.drift(&run.live(), 0, 0..FRAMES).cm;
        assert!(worst_cm < 5.0 && crept_cm < 3.0, "{worst_cm}, {crept_cm}: {run}");
        assert_eq!((run.outcome.segments.len(), run.measured(160..FRAMES)), (1, 10));
    }
}

#[test]
fn vision_follows_a_robot_that_is_carried_a_mast_that_rises_and_wheels_that_never_turn() {
    let carried = |frame| {
        let turn = Vector3::new(0.1, 0.0, 0.2) * (ease(frame, 55..75) - ease(frame, 85..105));
        Pose::new(Vector3::x() * 0.5 * ease(frame, WAITED..105), turn)
    };
    let raised = |frame| Pose::translation(0.0, 0.0, 0.3 * ease(frame, WAITED..105));
    let slid = |frame| Pose::translation(0.3 * ease(frame, WAITED..105), 0.0, 0.0);
    let cases: [[fn(usize) -> Pose; 2]; 3] =
        [[carried, driven], [raised, driven], [slid, |_| Pose::identity()]];
    for [moved, wheels] in cases {
        let run = track(scene(Thing::living_room(), moved), wheels);
        let worst_cm = run.drift(&run.live(), 0, 0..FRAMES).cm;
        assert!(worst_cm < 3.0 && run.measured(75..FRAMES) == FRAMES - 75, "{worst_cm}: {run}");
    }
}

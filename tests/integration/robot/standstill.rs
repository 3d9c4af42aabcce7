//! A robot that has driven up to a door, and waits.

use super::{Rigged, robot};
use crate::common::assert_says;
use crate::common::tracked::{Tracked, small};
use bundleflow::geometry::{OdometrySample, Pose};
use bundleflow::nalgebra::Vector3;
use bundleflow::pipeline::Options;
use bundleflow::synth::{Imu, Material, Scene, Thing, ease, facing};
use std::f64::consts::FRAC_PI_2;

type Motion = fn(usize) -> Pose;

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

fn wall() -> Thing {
    Thing::panel([9.0, 4.0], Material::Textured([150, 150, 130])).at([2.0, 1.1, 1.4])
}

/// Beside being driven, the robot is `moved` by what its wheels do not see.
fn scene(things: Thing, moved: Motion) -> Scene {
    small(Scene::new(things, FRAMES, move |frame| {
        moved(frame) * driven(frame) * base_from_camera()
    }))
}

fn track(scene: Scene, wheels: Motion) -> Tracked {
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
        let state = |frame: usize| robot(&run.reports[frame]);
        let world = |frame: usize| state(frame).world_from_base.unwrap();
        for frame in WAITED..140 {
            let in_world = world(WAITED).inv_mul(&world(frame));
            let by_odometry =
                state(WAITED).odometry_from_base.inv_mul(&state(frame).odometry_from_base);
            let crept_m = [in_world, by_odometry].map(|own| own.translation.vector.norm());
            assert!(crept_m.iter().all(|&own| own < 0.03), "{frame}: {crept_m:?}");
        }
        assert!(run.drift(&run.live(), 0, 0..FRAMES).cm < 4.0);
        assert_eq!((run.outcome.segments.len(), run.measured(160..FRAMES)), (1, 10));
    }
}

#[test]
fn vision_follows_a_robot_that_moves_on_standing_wheels_unless_that_looks_like_a_door() {
    fn shifted(shift_m: [f64; 3], frame: usize) -> Pose {
        Pose::from(Vector3::from(shift_m) * ease(frame, WAITED..75))
    }
    let sideways: Motion = |frame| shifted([0.3, 0.0, 0.0], frame);
    let carried: Motion = |frame| {
        shifted([0.3, 0.0, 0.0], frame) * Pose::rotation(Vector3::z() * 0.1 * ease(frame, 52..75))
    };
    let cases: [(&str, Thing, Motion, Motion); 6] = [
        ("bumped in a room", Thing::living_room(), sideways, driven),
        ("pushed", wall(), |frame| shifted([0.0, 0.3, 0.0], frame), driven),
        ("raised", wall(), |frame| shifted([0.0, 0.0, 0.3], frame), driven),
        ("carried", wall(), carried, driven),
        (
            "skidding",
            wall(),
            |frame| Pose::translation(0.3 * ease(frame, 22..70), 0.0, 0.0),
            driven,
        ),
        ("its driver is off", wall(), sideways, |_| Pose::identity()),
    ];
    for (name, things, moved, wheels) in cases {
        let run = track(scene(things, moved), wheels);
        let worst_cm = run.drift(&run.live(), 0, 0..FRAMES).cm;
        assert!(worst_cm < 3.0 && run.measured(75..FRAMES) == FRAMES - 75, "{name}: {worst_cm}");
    }
}

#[test]
fn odometry_that_has_frozen_beside_a_wall_begins_a_new_segment() {
    let along = |frame: usize| {
        Pose::translation(0.04 * (frame.clamp(WAITED, 125) - WAITED) as f64, 0.0, 0.0)
    };
    let run = track(scene(wall(), along), driven);
    assert_eq!(run.reports[FRAMES - 1].tracking.estimate().map(|own| own.segment), Some(1));
}

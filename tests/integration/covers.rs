//! Something that moves, and comes to fill the whole view.

use crate::common::assert_says;
use crate::common::edited::edited;
use crate::common::tracked::{Tracked, small};
use bundleflow::geometry::Pose;
use bundleflow::pipeline::Options;
use bundleflow::source::Generated;
use bundleflow::synth::{Imu, Material, Scene, Thing, ease, facing, sway};
use nalgebra::Vector3;
use std::f64::consts::FRAC_PI_2;

/// A lorry of `length_m` begins just left of the view, 0.75 m away, and has come as far as `come_m` says.
fn passing(room: Thing, length_m: f64, frames: usize, come_m: fn(usize) -> f64) -> Scene {
    let lorry = Thing::cuboid([length_m, 0.3, 2.0], Material::Poster(5));
    let lorry = lorry.at([-0.9 - length_m / 2.0, 0.9, 1.0]);
    let things = room.and(lorry.moving(move |frame| Pose::translation(come_m(frame), 0.0, 0.0)));
    small(Scene::new(things, frames, |frame| camera(0.0, frame)))
}

fn camera(turned_rad: f64, frame: usize) -> Pose {
    facing([0.0, 0.0, 1.2], FRAC_PI_2 + turned_rad, -0.1) * sway(frame)
}

fn frames_in(run: &Tracked, state: &str) -> Vec<usize> {
    let chosen = run.reports.iter().filter(|own| own.tracking.state() == state);
    chosen.map(|own| own.position).collect()
}

#[test]
fn behind_a_passing_lorry_the_camera_is_lost_and_then_found_again() {
    let pale = Thing::panel([9.0, 4.0], Material::Mottled([200, 195, 185])).at([0.0, 3.2, 2.0]);
    let pale = pale.and(Thing::floor([9.0, 9.0], Material::Mottled([120; 3])));
    for room in [Thing::living_room(), pale] {
        let run = Tracked::new(passing(room, 2.0, 130, |frame| 0.025 * frame as f64));
        assert_says(&run.reports[80].tracking.reason().unwrap(), &["fills the view"]);
        assert!(run.worst_in("tracked").cm < 5.0);
        assert_eq!(run.measured(118..130), 12);
        assert_eq!(run.outcome.warnings, [""; 0]);
    }
}

#[test]
fn a_lorry_that_takes_longer_than_the_settling_time_is_not_followed() {
    let run = Tracked::new(passing(Thing::living_room(), 6.0, 200, |frame| 0.04 * frame as f64));
    assert!(frames_in(&run, "lost").len() > 110 && frames_in(&run, "origin").is_empty());
    assert!(run.worst_in("tracked").cm < 5.0 && run.measured(195..200) == 5);
}

#[test]
fn a_board_that_enters_where_the_camera_has_not_looked_is_not_followed() {
    let turned = |frame: usize| camera(0.03 * frame.min(60) as f64, frame);
    let board = Thing::panel([2.4, 1.0], Material::Poster(5))
        .placed(Pose::rotation(Vector3::x() * FRAC_PI_2));
    let held = move |frame: usize| {
        turned(frame) * Pose::translation(0.022 * frame as f64 - 1.78, 0.0, 0.4)
    };
    let run =
        Tracked::new(small(Scene::new(Thing::living_room().and(board.moving(held)), 80, turned)));
    assert!(frames_in(&run, "lost").len() > 10 && run.worst_in("tracked").cm < 5.0);
}

#[test]
fn a_stall_does_not_count_as_a_lorry_s_rest() {
    let scene = passing(Thing::living_room(), 9.0, 200, |frame| 0.04 * frame as f64);
    let run = edited(scene, (0..60).chain(170..200), Options::default(), Scene::render);
    assert!(frames_in(&run, "lost").len() > 40 && frames_in(&run, "origin").is_empty());
}

#[test]
fn a_lorry_is_not_followed_at_five_frames_a_second() {
    let scene = passing(Thing::living_room(), 3.0, 200, |frame| 0.025 * frame as f64);
    let run = edited(scene, (0..200).step_by(6), Options::default(), Scene::render);
    assert!(frames_in(&run, "origin").is_empty() && run.worst_in("tracked").cm < 5.0);
    assert_eq!(run.reports.last().unwrap().tracking.state(), "tracked");
}

#[test]
fn behind_a_lorry_the_imu_carries_the_pose() {
    let scene = passing(Thing::living_room(), 2.0, 170, |frame| 0.025 * frame as f64 - 1.0);
    let scene = scene.with_camera(|frame| camera(0.2 * (0.09 * frame as f64).sin(), frame));
    let run = Tracked::new(scene.with_imu(Imu::default()));
    assert!(frames_in(&run, "predicted").len() > 30 && run.measured(160..170) == 10);
    assert!(run.worst_in("tracked").cm < 5.0);
}

#[test]
fn a_segment_begins_on_a_lorry_that_has_settled_though_the_camera_pans() {
    let scene = passing(Thing::living_room(), 2.4, 180, |frame| 2.1 * ease(frame, 0..60));
    let run =
        Tracked::new(scene.with_camera(|frame| camera(0.15 * (0.08 * frame as f64).sin(), frame)));
    let [origin] = frames_in(&run, "origin")[..] else { panic!("{run}") };
    assert!((130..160).contains(&origin) && run.measured(origin..180) == 180 - origin);
    assert_says(&run.reports[179].tracking.reason().unwrap(), &["may move again"]);
}

#[test]
fn a_camera_that_never_rests_is_not_lost_for_ever() {
    let scene = passing(Thing::living_room(), 9.0, 170, |frame| 0.04 * frame as f64);
    let run =
        Tracked::with_settings(&mut Generated::new(scene.clone()), scene, &["motion.settle_s=0.4"]);
    let [origin] = frames_in(&run, "origin")[..] else { panic!("{run}") };
    assert!((140..165).contains(&origin), "{origin}");
}

#[test]
fn a_camera_that_turns_away_from_a_lorry_begins_a_segment_on_the_room() {
    let scene = passing(Thing::living_room(), 3.0, 150, |frame| 0.025 * frame as f64);
    let run = Tracked::new(scene.with_camera(|frame| camera(-2.2 * ease(frame, 60..130), frame)));
    let [origin] = frames_in(&run, "origin")[..] else { panic!("{run}") };
    assert!(origin < 110 && run.drift(&run.live(), origin, origin..150).cm < 5.0);
}

//! Near things that have most of the keypoints and move, and far things that move behind what is still.

use crate::common::edited::edited;
use crate::common::tracked::{Tracked, small};
use bundleflow::geometry::Pose;
use bundleflow::pipeline::Options;
use bundleflow::synth::{Material, Scene, Thing, facing, sway};
use nalgebra::Vector3;
use std::f64::consts::FRAC_PI_2;

const FRAMES: usize = 70;

/// A hand-held camera at 1.2 m looks along y at the `things`.
fn looking_at(things: Thing) -> Scene {
    small(Scene::new(things, FRAMES, |frame| {
        facing([0.0, 0.0, 1.2], FRAC_PI_2, -0.1) * sway(frame)
    }))
}

/// A door 0.9 m from the camera, which hides the left two thirds of the living room. Its left edge has
/// the pose that `path` gives.
fn behind_a_door(path: impl Fn(usize) -> Pose + Send + Sync + 'static) -> Scene {
    let door = Thing::panel([0.9, 2.0], Material::Poster(5)).at([0.45, 0.0, 1.0]);
    looking_at(Thing::living_room().and(door.moving(path).at([-0.7, 0.9, 0.0])))
}

/// Most frames are `tracked`, and none of those is `limit_cm` off.
#[track_caller]
fn assert_tracked_within(run: &Tracked, limit_cm: f64) {
    let tracked = run.reports.iter().filter(|own| own.tracking.state() == "tracked").count();
    let worst = run.worst_in("tracked");
    println!("{tracked} of {} frames are tracked, and the worst is {worst} off", run.reports.len());
    assert!(worst.cm < limit_cm && 4 * tracked > 3 * run.reports.len());
}

#[test]
fn a_door_that_slides_is_not_followed() {
    for step_m in [0.002, -0.004] {
        let slide = move |frame: usize| Pose::translation(step_m * frame as f64, 0.0, 0.0);
        assert_tracked_within(&Tracked::new(behind_a_door(slide)), 5.0);
    }
}

#[test]
fn a_door_that_swings_open_after_a_while_is_not_followed() {
    let swing =
        |frame: usize| Pose::rotation(Vector3::z() * 0.006 * frame.saturating_sub(35) as f64);
    assert_tracked_within(&Tracked::new(behind_a_door(swing)), 5.0);
}

#[test]
fn a_door_that_was_shifted_unseen_does_not_shift_the_camera() {
    let shift = |frame: usize| Pose::translation(if frame < 30 { 0.0 } else { -0.08 }, 0.0, 0.0);
    let run =
        edited(behind_a_door(shift), (0..20).chain(40..FRAMES), Options::default(), Scene::render);
    assert_tracked_within(&run, 3.0);
}

/// `far` is in front of a blank wall, and behind a desk that has most of the keypoints.
fn behind_a_desk(far: Thing) -> Scene {
    let wall = Thing::panel([6.0, 4.0], Material::Plain([200; 3])).at([0.0, 3.0, 1.5]);
    let desk = Thing::cuboid([1.8, 0.3, 1.05], Material::Poster(5)).at([0.0, 1.0, 0.525]);
    looking_at(wall.and(desk).and(far))
}

fn creeping(thing: Thing) -> Thing {
    thing.moving(|frame| Pose::translation(0.005 * frame as f64, 0.0, 0.0))
}

#[test]
fn two_people_who_creep_behind_a_desk_are_not_the_room() {
    let person = |x| Thing::panel([0.35, 2.2], Material::Plain([110; 3])).at([x, 2.3, 1.1]);
    let people = person(-0.9).and(person(0.6));
    assert_tracked_within(&Tracked::new(behind_a_desk(creeping(people))), 3.0);
}

#[test]
fn a_picture_that_slides_on_the_wall_behind_a_desk_is_not_the_room() {
    let picture = Thing::panel([1.1, 0.6], Material::Poster(2)).at([0.0, 2.99, 1.5]);
    assert_tracked_within(&Tracked::new(behind_a_desk(creeping(picture))), 3.0);
}

#[test]
fn what_passes_behind_a_window_is_not_the_room() {
    let pier = |x, number| Thing::panel([1.0, 2.6], Material::Poster(number)).at([x, 1.0, 1.3]);
    let train = Thing::panel([5.0, 4.0], Material::Textured([120; 3])).at([0.0, 2.5, 1.3]);
    let scene = looking_at(pier(-0.72, 5).and(pier(0.72, 6)).and(creeping(train)));
    assert_tracked_within(&Tracked::new(scene), 4.0);
}

//! Near things that have most of the keypoints and move, and far things that move behind what is still.

use crate::common::assert_says;
use crate::common::edited::edited;
use crate::common::tracked::{Tracked, small};
use bundleflow::Caveat;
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

/// A leaf 1.2 m wide and 1.1 m away, with its middle at `x`, that slides by `step_m` in each frame after the twentieth.
fn leaf(x: f64, step_m: [f64; 3], number: u32) -> Thing {
    let slide =
        move |frame: usize| Pose::from(Vector3::from(step_m) * frame.saturating_sub(20) as f64);
    Thing::panel([1.2, 2.0], Material::Poster(number)).at([x, 1.1, 1.0]).moving(slide)
}

fn parting(gap_m: f64, step_m: f64) -> Thing {
    let x = 0.6 + gap_m / 2.0;
    leaf(-x, [-step_m, 0.0, 0.0], 5).and(leaf(x, [step_m, 0.0, 0.0], 6))
}

fn contested_frames(run: &Tracked) -> usize {
    let estimates = run.reports.iter().filter_map(|own| own.tracking.estimate());
    estimates.filter(|own| own.caveat == Some(Caveat::Contested)).count()
}

#[test]
fn neither_of_two_leaves_that_part_is_followed() {
    let pale = Thing::panel([9.0, 4.0], Material::Mottled([200; 3])).at([0.0, 3.2, 1.0]);
    let run = Tracked::new(looking_at(pale.and(parting(0.3, 0.003))).with_frames(100));
    assert!(run.drift(&run.live(), 0, 0..100).cm < 5.0);
    assert_eq!(run.reports[99].tracking.state(), "tracked");
}

#[test]
fn two_leaves_that_fill_the_view_make_the_pose_weak_until_the_room_shows() {
    let run =
        Tracked::new(looking_at(Thing::living_room().and(parting(0.0, 0.008))).with_frames(100));
    assert_says(&run.reports[30].tracking.reason().unwrap(), &["either may be the room"]);
    assert_tracked_at_the_end_within(&run, 15.0);
}

#[track_caller]
fn assert_tracked_at_the_end_within(run: &Tracked, limit_cm: f64) {
    let worst = run.worst_in("tracked");
    assert!(worst.cm < limit_cm, "{worst}");
    assert_eq!(run.reports.last().unwrap().tracking.state(), "tracked");
}

#[test]
fn a_shutter_that_rises_above_furniture_makes_the_pose_weak() {
    let rising = [0.0, 0.0, 0.004];
    let shutter = leaf(-0.6, rising, 5).and(leaf(0.6, rising, 6)).at([0.0, 0.0, 0.85]);
    let run = Tracked::new(looking_at(Thing::living_room().and(shutter)).with_frames(90));
    assert!(run.worst_in("tracked").cm < 5.0 && contested_frames(&run) > 30);
}

#[test]
fn a_door_that_fills_the_view_is_let_go_soon_after_the_room_shows() {
    let aside = [-0.008, 0.0, 0.0];
    let door = leaf(-1.0, aside, 5).and(leaf(0.2, aside, 6));
    let run = Tracked::new(looking_at(Thing::living_room().and(door)).with_frames(110));
    // The room fills a tenth of the view once the door has slid by 26 cm.
    assert!(run.drift(&run.live(), 0, 0..110).cm < 40.0);
}

#[test]
fn a_board_that_is_carried_between_a_desk_and_the_room_does_not_make_the_pose_weak() {
    let desk = Thing::cuboid([1.8, 0.3, 1.0], Material::Poster(5)).at([0.0, 1.0, 0.5]);
    let board = Thing::panel([0.9, 2.0], Material::Poster(2)).at([-1.2, 1.3, 1.0]);
    let carried = board.moving(|frame| Pose::translation(0.025 * frame as f64, 0.0, 0.0));
    let run = Tracked::new(looking_at(Thing::living_room().and(desk).and(carried)));
    assert_tracked_within(&run, 2.0);
    assert_eq!(contested_frames(&run), 0);
    assert!(run.outcome.segments[0].keyframes.len() <= 4);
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

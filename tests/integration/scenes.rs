//! The whole pipeline on generated scenes, against their ground truth. `--nocapture` shows the figures.

use crate::common::tracked::{PoseError, Tracked, small};
use bundleflow::geometry::Pose;
use bundleflow::pipeline::{FrameReport, Loss, Tracking};
use bundleflow::source::{Generated, PendingFrame, Source, SourceInfo};
use bundleflow::synth::{Fault, Scene, ease, facing, sway};
use nalgebra::Vector6;
use std::f64::consts::{FRAC_PI_2, PI};
use std::ops::Range;
use std::sync::LazyLock;

static DEMO: LazyLock<Tracked> = LazyLock::new(|| Tracked::new(Scene::demo()));
static ROOM: LazyLock<Tracked> = LazyLock::new(|| Tracked::new(small(Scene::room())));
static LOOP: LazyLock<Tracked> = LazyLock::new(|| Tracked::new(small(Scene::long_loop())));
static TWO_ROOMS: LazyLock<Tracked> = LazyLock::new(|| Tracked::new(small(Scene::two_rooms())));

fn with_fault(scene: Scene, frames: Range<usize>, fault: Fault) -> Tracked {
    Tracked::new(scene.with_faults(move |frame| frames.contains(&frame).then_some(fault)))
}

/// Why a frame has no measured pose.
fn loss(tracking: &Tracking) -> Option<&Loss> {
    match tracking {
        Tracking::Predicted { loss, .. } | Tracking::Lost(loss) => Some(loss),
        _ => None,
    }
}

#[test]
fn a_loop_of_20_m_closes_to_under_1_cm() {
    let run = &*LOOP;
    let error = run.drift(run.trajectory(), 0, 600..601);
    println!("the loop's ends are {error} apart; ATE {:.3} cm", run.ate_cm(run.trajectory()));
    assert_eq!(run.trajectory().poses().len(), 601);
    assert!(error.cm < 1.0);
    assert!(run.outcome.loops >= 1);
    assert!(run.reports[500..].iter().any(|report| report.closed_loop));
    assert!(run.edges().any(|([target, source], _)| target.abs_diff(source) > 450));
}

#[test]
fn the_solver_spreads_a_loop_s_drift_over_the_whole_trajectory() {
    // The loop's ends meet even without the solver, since both are tracked against one keyframe.
    let [live_cm, final_cm] = [&LOOP.live(), LOOP.trajectory()].map(|poses| LOOP.ate_cm(poses));
    println!("loop: ATE {live_cm:.3} cm live and {final_cm:.3} cm final");
    assert!(final_cm < 0.45 && final_cm < 0.75 * live_cm);
}

#[test]
fn live_poses_are_accurate_before_the_solver_has_revised_them() {
    for (name, run, limit_cm) in [("demo", &DEMO, 0.4), ("room", &ROOM, 0.4), ("loop", &LOOP, 0.8)]
    {
        let live_cm = run.ate_cm(&run.live());
        println!("{name}: ATE {live_cm:.3} cm live");
        assert!(live_cm < limit_cm, "{name}");
    }
}

#[test]
fn the_demo_is_tracked_past_its_figure() {
    let ate_cm = DEMO.ate_cm(DEMO.trajectory());
    println!("demo: ATE {ate_cm:.3} cm");
    assert_eq!(DEMO.trajectory().poses().len(), 300);
    assert!(ate_cm < 1.0);
}

#[test]
fn the_mask_covers_the_figure_even_while_it_pauses() {
    let all = DEMO.mask_counts(0..300);
    let paused = DEMO.mask_counts(113..136);
    println!(
        "IoU {:.3} ({:.3} in the pause); {:.1}% of the figure and {:.2}% of the room are marked",
        all.iou(),
        paused.iou(),
        100.0 * all.movable_share(),
        100.0 * all.still_share()
    );
    assert!(all.iou() >= 0.8 && paused.iou() >= 0.8);
    assert!(all.still_share() < 0.01);
}

#[test]
fn under_one_percent_of_a_still_room_is_marked() {
    let share = ROOM.mask_counts(0..300).still_share();
    println!("{:.3}% of the still room is marked", 100.0 * share);
    assert!(share < 0.01);
}

#[test]
fn a_moved_chair_is_marked_and_later_becomes_still_again() {
    let run = Tracked::new(small(Scene::moved_chair()).with_frames(240));
    let [before, moving, after] =
        [0..30, 45..70, 220..240].map(|frames| run.mask_counts(frames).movable_share());
    let drift = run.drift(run.trajectory(), 0, 0..240);
    println!("chair marked: {before:.3} before, {moving:.3} moving, {after:.3} after; {drift}");
    assert!(before < 0.05 && moving > 0.5 && after < 0.05);
    assert_eq!(run.measured(0..240), 240);
    assert!(drift.cm < 1.0);
}

#[test]
fn a_slab_across_a_fixed_view_is_marked_and_does_not_drag_the_pose() {
    let run = Tracked::new(small(Scene::crossing_slab()));
    let [live, optimised] =
        [&run.live(), run.trajectory()].map(|poses| run.drift(poses, 0, 0..130));
    let counts = run.mask_counts(0..130);
    println!("drift {live} live, {optimised} final; the slab's IoU is {:.3}", counts.iou());
    assert_eq!(run.measured(0..130), 130);
    assert!(live.cm < 1.0 && optimised.cm < 1.0);
    assert!(counts.iou() >= 0.8);
}

#[test]
fn after_a_bad_start_the_origin_is_the_first_good_frame() {
    let run = Tracked::new(small(Scene::room()).with_frames(70).with_faults(|frame| match frame {
        ..30 => Some(Fault::Covered),
        30..40 => Some(Fault::NoDepth),
        _ => None,
    }));
    for report in &run.reports[..40] {
        let tracking = &report.tracking;
        let says_why = *tracking == Tracking::Lost(Loss::NoDepth)
            || report.position < 30 && *tracking == Tracking::Lost(Loss::TooDark);
        assert!(says_why, "frame {}: {tracking:?}", report.position);
    }
    let poses = run.trajectory().poses();
    assert_eq!((poses.len(), poses[0].0), (30, run.scene.stamp(40)));
    let origin = PoseError::between(&poses[0].1, &Pose::identity());
    let drift = run.drift(run.trajectory(), 40, 40..70);
    println!("the first pose is {origin} from the origin; drift {drift}");
    assert!(origin.cm < 1e-6 && origin.deg < 1e-6);
    assert!(drift.cm < 1.0);
}

#[test]
fn the_pose_stops_when_the_camera_does() {
    let run = Tracked::new(small(Scene::turn_then_hold()));
    let [live, optimised] =
        [&run.live(), run.trajectory()].map(|poses| run.drift(poses, 60, 60..360));
    println!("in 300 frames at rest the pose strays by {live} live, {optimised} final");
    assert_eq!(run.measured(0..360), 360);
    assert!(live.cm < 0.2 && live.deg < 0.1);
    assert!(optimised.cm < 0.2 && optimised.deg < 0.1);
}

#[test]
fn a_covered_lens_is_never_reported_as_measured() {
    let run = with_fault(small(Scene::room()).with_frames(70), 30..70, Fault::Covered);
    assert_eq!((run.measured(0..30), run.measured(30..70)), (30, 0));
    assert_eq!((run.trajectory().poses().len(), run.outcome.segments.len()), (30, 1));
    for tracking in run.reports[30..].iter().map(|report| &report.tracking) {
        assert!(matches!(loss(tracking), Some(Loss::NoDepth | Loss::TooDark)), "{tracking:?}");
    }
    assert_eq!(run.reports[30].tracking.state(), "predicted");
    assert!(run.reports[45..].iter().all(|report| report.tracking.state() == "lost"));
}

#[test]
fn tracking_recovers_from_ten_blurred_frames_within_five() {
    let run = with_fault(small(Scene::room()).with_frames(80), 40..50, Fault::Blur);
    let [live, optimised] =
        [&run.live(), run.trajectory()].map(|poses| run.drift(poses, 39, 54..80));
    let during = run.drift(run.trajectory(), 39, 39..50);
    println!("after the blur the error is {live} live, {optimised} final; during it {during}");
    assert_eq!((run.measured(54..80), run.outcome.segments.len()), (26, 1));
    assert!(live.cm < 2.0 && optimised.cm < 1.0);
    assert!(during.cm < 3.0);
}

/// The two posters are 7 m apart, so that joining them is an error of metres.
fn assert_rooms_are_not_confused(run: &Tracked) {
    for ([target, source], edge) in run.edges() {
        let error = PoseError::between(&run.true_motion(target, source), &edge.target_from_source);
        assert!(error.cm < 10.0, "the edge from frame {source} to {target} errs by {error}");
        assert!(target.min(source) > 60 || target.max(source) < 290, "{target} and {source}");
    }
    for segment in &run.outcome.segments {
        let first = run.frame_at(segment.trajectory.poses()[0].0);
        let drift = run.drift(&segment.trajectory, first, 0..360);
        println!("the segment from frame {first} errs by at most {drift}");
        assert!(drift.cm < 30.0);
    }
    assert_eq!((run.measured(0..30), run.measured(340..360)), (30, 20));
}

#[test]
fn one_poster_in_two_rooms_gives_no_edge() {
    assert_rooms_are_not_confused(&TWO_ROOMS);
    assert_eq!((TWO_ROOMS.measured(0..360), TWO_ROOMS.outcome.segments.len()), (360, 1));
}

#[test]
fn one_poster_in_two_rooms_does_not_relocalise() {
    // The lens is uncovered facing the second poster, which is the worst case.
    let run = with_fault(small(Scene::two_rooms()), 110..320, Fault::Covered);
    assert_rooms_are_not_confused(&run);
    assert_eq!(run.outcome.segments.len(), 2);
}

#[test]
fn the_95_percent_confidence_region_of_an_edge_holds_90_to_99_percent_of_errors() {
    const CHI_SQUARED_6_AT_95: f64 = 12.592;
    let mut all = Vec::new();
    let share_inside = |errors: &[f64]| {
        errors.iter().filter(|&&error| error <= CHI_SQUARED_6_AT_95).count() as f64
            / errors.len() as f64
    };
    for (name, run) in
        [("room", &ROOM), ("two rooms", &TWO_ROOMS), ("loop", &LOOP), ("demo", &DEMO)]
    {
        let squared = run.edges().map(|([target, source], edge)| {
            let error = edge.target_from_source.inv_mul(&run.true_motion(target, source));
            let rotation = error.rotation.scaled_axis();
            let twist =
                Vector6::from_iterator(error.translation.vector.iter().chain(&rotation).copied());
            twist.dot(&(edge.information * twist))
        });
        let mut errors: Vec<f64> = squared.collect();
        errors.sort_by(f64::total_cmp);
        println!(
            "{name}: {:.3} of {} edges are inside; median chi squared {:.2}, ideally 5.35",
            share_inside(&errors),
            errors.len(),
            errors[errors.len() / 2]
        );
        all.extend(errors);
    }
    println!("in all, {:.3} of {} edges are inside", share_inside(&all), all.len());
    assert!(all.len() >= 100, "too few edges to tell");
    assert!((0.90..=0.99).contains(&share_inside(&all)));
}

#[test]
fn a_blank_wall_reports_its_three_unconstrained_directions() {
    let run = Tracked::new(small(Scene::blank_wall()));
    for report in &run.reports[1..] {
        let frame = report.position;
        let tracking = &report.tracking;
        let estimate = tracking.estimate().unwrap_or_else(|| panic!("{frame}: {tracking:?}"));
        assert!(estimate.covariance.iter().all(|value| value.is_finite()));
        assert_eq!(estimate.weak_directions.len(), 3, "{frame}: {:?}", tracking.reason());
        // They span the translations along the wall and the rotation about its normal.
        for [_, _, z, pitch, yaw, _] in &estimate.weak_directions {
            assert!(z.hypot(*pitch).hypot(*yaw) < 0.1, "{frame}: {:?}", estimate.weak_directions);
        }
    }
    let off_wall_m = run.trajectory().poses().iter().map(|(_, pose)| pose.translation.z.abs());
    let worst_cm = 100.0 * off_wall_m.max_by(f64::total_cmp).unwrap();
    println!("{:?}; the distance errs by {worst_cm:.3} cm", run.reports[89].tracking.reason());
    assert!(worst_cm < 1.0);
}

/// Each frame's error from the keyframe before it, and its stated standard deviation, both live.
fn errors_and_sigmas_m(run: &Tracked) -> Vec<(f64, f64)> {
    let live = |report: &FrameReport| report.tracking.estimate().unwrap().world_from_camera;
    let since_keyframe = |(at, report): (usize, &FrameReport)| {
        let keyframe = run.reports[..at].iter().rfind(|earlier| earlier.is_keyframe)?;
        let truth = run.true_motion(keyframe.position, report.position);
        let error = PoseError::between(&truth, &live(keyframe).inv_mul(&live(report)));
        Some((0.01 * error.cm, report.tracking.estimate()?.sigma_m()))
    };
    run.reports.iter().enumerate().filter_map(since_keyframe).collect()
}

#[test]
fn a_live_pose_errs_by_about_its_stated_sigma() {
    for (name, run) in [("room", &ROOM), ("loop", &LOOP), ("demo", &DEMO)] {
        let mut ratios: Vec<f64> =
            errors_and_sigmas_m(run).iter().map(|(error, sigma)| error / sigma).collect();
        ratios.sort_by(f64::total_cmp);
        let [median, most] = [50, 90].map(|percent| ratios[ratios.len() * percent / 100]);
        println!("{name}: the median error is {median:.2} sigmas, and 90% are under {most:.2}");
        assert!(median > 1.0 / 3.0 && most < 3.0);
    }
}

#[test]
fn along_a_blank_wall_the_sigma_grows_with_the_error() {
    let scene = small(Scene::blank_wall());
    for scene in [scene.clone().with_frames(240), scene.without_noise()] {
        let all = errors_and_sigmas_m(&Tracked::new(scene));
        let (error_m, sigma_m) = all[all.len() - 1];
        println!("in the end the error is {error_m:.2} m, and sigma {sigma_m:.2} m");
        assert!(error_m > 0.5 && all.iter().all(|(error, sigma)| *error < 3.0 * sigma));
    }
}

#[test]
fn sliding_along_a_textured_wall_is_tracked() {
    let scene = small(Scene::textured_wall());
    for scene in [scene.clone(), scene.without_noise()] {
        let run = Tracked::new(scene);
        let drift = run.drift(run.trajectory(), 0, 0..90);
        println!("in 89 cm the drift is {drift}");
        assert!(run.reports.iter().all(|report| report.tracking.state() == "tracked"));
        assert!(drift.cm < 1.0);
    }
}

#[test]
fn empty_depth_is_a_reported_state() {
    let run = with_fault(small(Scene::room()).with_frames(20), 0..20, Fault::NoDepth);
    let states: Vec<_> = run.reports.iter().map(|report| report.tracking.clone()).collect();
    assert_eq!(states, vec![Tracking::Lost(Loss::NoDepth); 20]);
    assert!(run.outcome.segments.is_empty());
}

/// Gives only the frames that are `kept`.
struct DropsFrames {
    source: Generated,
    kept: Vec<usize>,
}

impl Source for DropsFrames {
    fn info(&self) -> &SourceInfo {
        self.source.info()
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        std::iter::from_fn(|| self.source.next_frame()).find(|at| self.kept.contains(&at.position))
    }
}

#[test]
fn dropping_30_percent_of_frames_at_most_doubles_the_error() {
    let mut kept: Vec<usize> = (0..300).collect();
    // A hash, so that the gaps have every length.
    kept.sort_by_key(|&frame| {
        let mix = |bits: u32| (bits ^ bits >> 16).wrapping_mul(0x045d_9f3b);
        mix(mix(mix(frame as u32)))
    });
    kept.truncate(210);
    kept.sort_unstable();
    let scene = small(Scene::room());
    let mut source = DropsFrames { source: Generated::new(scene.clone()), kept };
    let run = Tracked::from_source(&mut source, scene);
    let ate_cm = run.ate_cm(run.trajectory());
    let baseline_cm = ROOM.ate_cm(ROOM.trajectory());
    let longest = source.kept.windows(2).map(|pair| pair[1] - pair[0] - 1).max().unwrap();
    println!("ATE {ate_cm:.3} cm with gaps of up to {longest}; {baseline_cm:.3} cm with none");
    assert_eq!(run.reports.iter().map(|report| report.position).collect::<Vec<_>>(), source.kept);
    assert_eq!(run.trajectory().poses().len(), 210);
    assert!(ate_cm <= 2.0 * baseline_cm);
}

/// The kidnapped camera: from frame 40 to 55 it is covered and rotated by 180 degrees. From frame 90
/// to 190 it rotates back, uncovered.
fn kidnapped(frames: usize) -> Tracked {
    let scene = small(Scene::room()).with_frames(frames).with_camera(|frame| {
        let away = ease(frame, 40..55) - ease(frame, 90..190);
        facing([0.3 * away, 0.4 * away - 0.3, 1.4], FRAC_PI_2 + PI * away, -0.2) * sway(frame)
    });
    with_fault(scene, 40..55, Fault::Covered)
}

fn live_segment(run: &Tracked, frame: usize) -> usize {
    run.reports[frame].tracking.estimate().expect("the frame was not tracked").segment
}

#[test]
fn a_second_segment_stays_apart_while_the_first_is_unseen() {
    let run = kidnapped(90);
    assert_ne!(live_segment(&run, 39), live_segment(&run, 70));
    let [first, second] = &run.outcome.segments[..] else { panic!("not two segments") };
    assert_eq!(first.trajectory.poses().len(), 40);
    let (stamp, origin) = second.trajectory.poses()[0];
    let drift = run.drift(&second.trajectory, run.frame_at(stamp), 55..90);
    println!("the second segment begins at frame {} and errs by {drift}", run.frame_at(stamp));
    assert!((55..=70).contains(&run.frame_at(stamp)));
    assert!(PoseError::between(&origin, &Pose::identity()).cm < 1e-6 && drift.cm < 1.0);
}

#[test]
fn a_second_segment_merges_when_the_first_is_seen_again() {
    let run = kidnapped(200);
    assert_ne!(live_segment(&run, 39), live_segment(&run, 70));
    assert_eq!(live_segment(&run, 39), live_segment(&run, 199));
    assert_eq!(run.outcome.segments.len(), 1);
    let optimised = run.drift(run.trajectory(), 0, 0..200);
    let live = run.drift(&run.live(), 0, 190..200);
    println!("merged, the worst error is {optimised}; live at the end {live}");
    assert!(run.trajectory().poses().len() >= 170);
    assert!(optimised.cm < 2.0 && live.cm < 2.0);
}

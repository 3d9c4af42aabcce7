//! Conditions in which a tracker is tempted to be sure and wrong. `--nocapture` shows the figures.
//!
//! Errors are from the first pose, since aligning a whole trajectory would hide one that has frozen.

use crate::common::assert_says;
use crate::common::edited::edited;
use crate::common::tracked::{PoseError, Tracked, small};
use bundleflow::geometry::{Pose, Size};
use bundleflow::image::{Image, RgbdImage};
use bundleflow::pipeline::{self, Caveat, Options, PipelineError, SavedMap, Settings, Stop};
use bundleflow::source::Generated;
use bundleflow::synth::{Fault, Flaws, Hardship, Material, Scene, Thing, ease, facing, sway};
use bundleflow::vision::Filter;
use std::f64::consts::{FRAC_PI_2, PI};
use std::ops::Range;

const ALWAYS: Range<usize> = 0..usize::MAX;

fn room(frames: usize) -> Scene {
    small(Scene::room()).with_frames(frames)
}

/// Each frame has the colour of the first frame that `of` gives, and the depth of the second.
fn mixed(scene: Scene, of: impl Fn(usize) -> [usize; 2] + Send + Sync + 'static) -> Tracked {
    let frames = 0..scene.frames();
    edited(scene, frames, Options::default(), move |scene, frame| {
        let [colour, depth] = of(frame).map(|frame| scene.render(frame));
        RgbdImage::unregistered(colour.colour().clone(), depth.depth().clone())
    })
}

/// Every frame has a pose in one segment, and both the live and the final ones are within `limit_cm`.
#[track_caller]
fn assert_right(run: &Tracked, limit_cm: f64) {
    let first = run.reports[0].position;
    let [live, optimised] =
        [&run.live(), run.trajectory()].map(|poses| run.drift(poses, first, ALWAYS));
    println!("the worst error is {live} live, {optimised} final");
    assert_eq!(run.trajectory().poses().len(), run.reports.len());
    assert!(live.cm.max(optimised.cm) < limit_cm && live.deg < limit_cm);
}

/// The run has one warning, which came with a frame and has these words.
#[track_caller]
fn assert_warned_once(run: &Tracked, words: &[&str]) {
    let live = Vec::from_iter(run.reports.iter().flat_map(|report| report.warnings.clone()));
    assert_eq!((live.len(), &live), (1, &run.outcome.warnings));
    assert_says(&live[0], words);
}

fn mean_moving_share(run: &Tracked) -> f32 {
    let share = run.reports.iter().map(|report| report.moving_share).sum::<f32>()
        / run.reports.len() as f32;
    println!("{:.2}% of the view is marked as moving", 100.0 * share);
    share
}

/// The share of these rows that the mask of `frame` leaves out, as shares of the height.
fn masked_share(run: &Tracked, frame: usize, rows: Range<f64>) -> f64 {
    let mask = run.reports[frame].mask.as_ref().unwrap();
    let Size { width, height } = mask.size();
    let [top, bottom] = [rows.start, rows.end].map(|share| (share * height as f64) as usize);
    let pixels = &mask.pixels()[top * width..bottom * width];
    pixels.iter().filter(|&&probability| probability > 128).count() as f64 / pixels.len() as f64
}

#[test]
fn a_deck_is_found_and_left_out() {
    let run = Tracked::new(room(60).with_hardship(Hardship::Deck, ALWAYS));
    assert_right(&run, 3.0);
    assert_warned_once(&run, &["travels with the camera", "`Options::ignore`"]);
    assert!(masked_share(&run, 20, 0.7..1.0) > 0.95 && masked_share(&run, 20, 0.0..0.6) < 0.02);
}

#[test]
fn a_deck_is_found_when_the_robot_drives_off_after_a_long_rest() {
    let path = Scene::room();
    let scene =
        room(160).with_camera(move |frame| path.world_from_camera(frame.saturating_sub(110)));
    assert_right(&Tracked::new(scene.with_hardship(Hardship::Deck, ALWAYS)), 3.0);
}

#[test]
fn a_part_that_goes_away_is_let_go() {
    let run = Tracked::new(room(90).with_hardship(Hardship::Deck, 0..30));
    assert_right(&run, 3.0);
    assert!(masked_share(&run, 29, 0.7..1.0) > 0.95 && masked_share(&run, 89, 0.7..1.0) < 0.05);
}

#[test]
fn the_floor_under_a_wheeled_robot_is_no_part_of_it() {
    let driving = |frame| facing([0.0, 0.012 * frame as f64 - 1.2, 0.5], FRAC_PI_2, -0.6);
    let run = Tracked::new(room(60).with_camera(driving));
    assert_right(&run, 1.0);
    assert!(run.outcome.warnings.iter().all(|warning| !warning.contains("travels with")));
    assert!(masked_share(&run, 59, 0.5..1.0) < 0.02);
}

#[test]
fn dirt_on_the_lens_is_left_out() {
    let run = edited(room(60), 0..60, Options::default(), |scene, frame| {
        let image = scene.render(frame);
        let is_dirty = |x: usize, y: usize| {
            let cell = (x / 16 * 31 + y / 16 * 17).pow(2);
            let inside = |at: usize, size: usize| (6..7 + size).contains(&(at % 16));
            inside(x, 1 + cell % 7)
                && inside(y, 1 + cell % 5)
                && !(x + 2 * y + cell).is_multiple_of(11)
        };
        let colour = Image::from_fn(image.size(), |x, y| {
            if is_dirty(x, y) { [10; 3] } else { image.colour()[[x, y]] }
        });
        RgbdImage::unregistered(colour, image.depth().clone())
    });
    assert_right(&run, 3.5);
    assert!(masked_share(&run, 59, 0.0..1.0) > 0.005);
}

#[test]
fn ignored_pixels_are_never_used() {
    let ignoring = |scene: Scene| {
        let mut options = Options::default();
        options.ignore =
            Some(Image::from_fn(scene.size(), |_, y| 3 * y >= 2 * scene.size().height));
        Tracked::with_options(&mut Generated::new(scene.clone()), scene, &[], options)
    };
    let [without, with] = [room(30), room(30).with_hardship(Hardship::Deck, ALWAYS)].map(ignoring);
    assert_right(&with, 1.0);
    assert_eq!(with.trajectory().poses(), without.trajectory().poses());
    assert!(with.outcome.warnings.is_empty() && masked_share(&with, 0, 0.7..1.0) == 1.0);
}

#[test]
fn a_mask_of_another_size_or_of_everything_is_refused() {
    let refusal = |mask| {
        let mut options = Options::default();
        options.ignore = Some(mask);
        let (backend, settings) = (crate::common::backend(), Settings::default());
        pipeline::run(
            &mut Generated::new(room(2)),
            &backend,
            &settings,
            options,
            &Stop::default(),
            drop,
        )
        .unwrap_err()
    };
    assert_says(
        &refusal(Image::filled(Size::new(64, 48), false)).to_string(),
        &["64x48", "320x240"],
    );
    assert!(matches!(refusal(Image::filled(Size::new(320, 240), true)), PipelineError::AllIgnored));
}

#[test]
fn something_large_that_moves_from_the_first_frame_is_not_the_room() {
    for step_m in [0.01, 0.02, 0.04] {
        let slab = Thing::cuboid([0.5, 0.02, 2.0], Material::Poster(3))
            .moving(move |frame| Pose::translation(step_m * (frame as f64 - 15.0), 0.7, 1.0));
        let camera = |frame| facing([0.0, -0.3, 1.1], FRAC_PI_2, 0.0) * sway(frame);
        let run = Tracked::new(small(Scene::new(Thing::living_room().and(slab), 30, camera)));
        assert_right(&run, 2.0);
        let counts = run.mask_counts(10..30);
        println!("{counts:?}");
        assert!(counts.movable_share() > 0.9 && counts.still_share() < 0.35);
    }
}

#[test]
fn a_picture_that_scrolls_across_most_of_a_wall_is_not_the_room() {
    let piece = |size_m, [x_m, z_m]: [f64; 2]| {
        Thing::panel(size_m, Material::Textured([150, 120, 90])).at([x_m, 1.6, 1.2 + z_m])
    };
    let sides = piece([1.0, 1.1], [-1.25, 0.0]).and(piece([1.0, 1.1], [1.25, 0.0]));
    let wall = sides.and(piece([3.5, 0.8], [0.0, -0.95])).and(piece([3.5, 0.8], [0.0, 0.95]));
    for (from_frame, step_m) in [(0, 0.01), (35, 0.004)] {
        let picture = Thing::panel([2.6, 1.3], Material::Poster(3)).moving(move |frame| {
            Pose::translation(step_m * frame.saturating_sub(from_frame) as f64 - 0.35, 1.61, 1.2)
        });
        let camera = |frame| facing([0.0, 0.0, 1.2], FRAC_PI_2, 0.0) * sway(frame);
        assert_right(&Tracked::new(Scene::new(wall.clone().and(picture), 70, camera)), 6.0);
    }
}

/// Two panels hide most of the room from the first frame on. The farther one moves by `step_m` a frame.
fn behind_two_panels(step_m: f64) -> Tracked {
    let panel = |width_m, poster, [x_m, y_m]: [f64; 2], step_m: f64| {
        Thing::cuboid([width_m, 0.02, 2.0], Material::Poster(poster))
            .moving(move |frame| Pose::translation(x_m + step_m * frame as f64, y_m, 1.0))
    };
    let (near, far) = (panel(0.4, 3, [-0.05, 0.6], -0.02), panel(0.6, 5, [0.5, 1.3], step_m));
    let camera = |frame| facing([0.0, -0.3, 1.1], FRAC_PI_2, 0.0) * sway(frame);
    Tracked::new(Scene::new(Thing::living_room().and(near).and(far), 20, camera))
}

#[test]
fn panels_whose_slide_depth_alone_misses_stay_masked() {
    for step_m in [0.008, 0.017] {
        let run = behind_two_panels(step_m);
        assert_right(&run, 2.0);
        assert!(run.reports[2..].iter().all(|report| report.moving_share > 0.5));
    }
}

#[test]
fn a_path_that_followed_a_panel_at_first_is_mended_and_teaches_no_false_calibration() {
    for step_m in [0.014, 0.02] {
        let run = behind_two_panels(step_m);
        let [at_first, later] = [0..6, 6..20].map(|frames| run.drift(&run.live(), 0, frames));
        println!("{at_first} at first, and then {later}");
        assert!(later.cm < 1.5 && run.outcome.warnings.is_empty());
    }
}

#[test]
fn depth_alone_is_not_sure_of_a_pose_while_something_moves() {
    let [with_figure, without] = [Scene::demo(), Scene::room()].map(|scene| {
        let run = edited(small(scene), 100..130, Options::default(), |scene, frame| {
            let depth = scene.render(frame).depth().clone();
            RgbdImage::unregistered(Image::filled(depth.size(), [0; 3]), depth)
        });
        let estimates = run.reports.iter().filter_map(|report| report.tracking.estimate());
        estimates.filter(|own| own.caveat == Some(Caveat::Ambiguous)).count()
    });
    assert!(with_figure >= 15 && without == 0, "{with_figure}, {without}");
}

#[test]
fn the_demo_is_tracked_from_the_middle_of_its_figure() {
    // With half the pixels, the figure has to creep further before it shows.
    for (scene, limit_cm) in [(Scene::demo(), 2.0), (small(Scene::demo()), 5.0)] {
        assert_right(&edited(scene, 108..170, Options::default(), Scene::render), limit_cm);
    }
}

#[test]
fn a_projector_s_dots_are_taken_out() {
    let run = Tracked::new(
        Scene::textured_wall().with_frames(40).with_hardship(Hardship::ProjectorDots, ALWAYS),
    );
    assert_right(&run, 1.0);
    assert_warned_once(&run, &["dots", "switch the projector off"]);
}

#[test]
fn a_repeating_texture_does_not_throw_the_pose_back() {
    for period_m in [0.12, 0.3, 0.5, 1.0] {
        let run = Tracked::new(small(Scene::papered_corridor(period_m)));
        assert_right(&run, 3.0);
        assert!(mean_moving_share(&run) < 0.02);
    }
}

#[test]
fn a_stall_in_a_repeating_corridor_does_not_throw_the_pose_back() {
    for missing in [10, 20] {
        let scene = Scene::papered_corridor(0.5).with_frames(150);
        let kept = (60..80).chain(80 + missing..90 + missing);
        let run = edited(scene, kept, Options::default(), Scene::render);
        assert_right(&run, 3.0);
        assert!(mean_moving_share(&run) < 0.02);
    }
}

#[test]
fn a_long_stall_in_a_repeating_corridor_loses_the_camera_rather_than_misplace_it() {
    let scene = Scene::papered_corridor(0.5).with_frames(135);
    let run = edited(scene, (40..60).chain(120..135), Options::default(), Scene::render);
    assert_eq!(run.outcome.segments.len(), 2);
    let mut later = run.reports[20..].iter().filter_map(|report| report.tracking.estimate());
    assert!(later.all(|estimate| estimate.segment != 0));
}

#[test]
fn colour_alone_does_not_slip_in_a_repeating_corridor() {
    let scene = Scene::papered_corridor(0.5).with_frames(115);
    let scene = scene.with_faults(|frame| (75..105).contains(&frame).then_some(Fault::NoDepth));
    assert_right(&edited(scene, 40..115, Options::default(), Scene::render), 3.0);
}

const CHANGING_LIGHT: [Hardship; 3] = [Hardship::Flicker, Hardship::Headlamp, Hardship::Shadows];

#[test]
fn changing_light_and_wavy_depth_are_no_motion() {
    for hardship in CHANGING_LIGHT.into_iter().chain([Hardship::WavyDepth]) {
        println!("{hardship:?}");
        // A room whose light changes wholly from one frame to the next is not recognised.
        let first = if matches!(hardship, Hardship::Headlamp | Hardship::Shadows) { 0 } else { 10 };
        let run = Tracked::new(room(60).with_hardship(hardship, first..60));
        assert_right(&run, 3.0);
        assert!(mean_moving_share(&run) < 0.02, "{hardship:?}");
    }
}

#[test]
fn far_matches_are_kept_once_depth_has_proved_noisy() {
    let mut flaws = Flaws::default();
    flaws.smooth_noise_per_m = 0.02;
    let run = Tracked::new(room(30).with_flaws(flaws));
    let [at_first, later] = [1..4, 4..30].map(|frames| {
        let steps = run.reports[frames].iter().map(|report| report.pairs[0]);
        let (rigid, sorted) =
            steps.fold((0, 0), |sum, own| (sum.0 + own.rigid, sum.1 + own.sorted));
        rigid as f64 / sorted as f64
    });
    println!("{at_first:.2} of the matches are inliers at first, and then {later:.2}");
    assert!(at_first < 0.7 && later > 0.85);
    assert!(mean_moving_share(&run) < 0.02);
}

#[test]
fn a_figure_is_still_found_in_changing_light() {
    for hardship in CHANGING_LIGHT {
        let scene = small(Scene::rigid_figure([0.02, 0.0, 0.0]));
        let counts = Tracked::new(scene.with_hardship(hardship, ALWAYS)).mask_counts(2..12);
        println!("{hardship:?}: {counts:?}");
        assert!(counts.movable_share() > 0.8 && counts.still_share() < 0.03, "{hardship:?}");
    }
}

#[test]
fn after_a_stall_the_room_is_still_and_the_camera_is_found() {
    let run = edited(room(90), (0..40).chain(60..90), Options::default(), Scene::render);
    assert_right(&run, 1.0);
    assert!(mean_moving_share(&run) < 0.01);
}

#[test]
fn depth_alone_tracks_through_darkness() {
    assert_right(&Tracked::new(room(90).with_hardship(Hardship::Darkness, 30..60)), 3.0);
}

/// The camera slides along a wall by `step_m` a frame, but only in the dark, where nothing shows it.
fn slid_in_the_dark(step_m: f64) -> (Tracked, Vec<usize>) {
    let start = Scene::textured_wall().world_from_camera(0);
    let slid = move |frame: usize| step_m * (frame.clamp(12, 28) - 12) as f64;
    let scene = small(Scene::textured_wall())
        .with_frames(80)
        .with_camera(move |frame| start * Pose::translation(slid(frame), 0.0, 0.0));
    let run = Tracked::new(scene.with_hardship(Hardship::Darkness, 10..30));
    let caveat = |frame: usize| run.reports[frame].tracking.estimate()?.caveat;
    let unconfirmed = Vec::from_iter((0..80).filter(|&at| caveat(at) == Some(Caveat::Unconfirmed)));
    (run, unconfirmed)
}

#[test]
fn after_straying_in_the_dark_no_pose_is_tracked_until_a_loop_has_mended_the_path() {
    let (run, unconfirmed) = slid_in_the_dark(0.025);
    assert!(!unconfirmed.is_empty() && run.worst_in("weak").cm > 20.0);
    assert!(run.worst_in("tracked").cm < 5.0);
    assert_eq!(run.reports[50].tracking.state(), "tracked");
}

#[test]
fn after_straying_in_the_dark_onto_new_ground_poses_are_unconfirmed_for_a_second() {
    let (run, unconfirmed) = slid_in_the_dark(0.1);
    assert!((29..=31).contains(&unconfirmed.len()), "{unconfirmed:?}");
    assert_eq!(run.reports[70].tracking.state(), "tracked");
}

#[test]
fn depth_alone_makes_a_map_and_is_found_in_one_made_in_light_or_dark() {
    let folder = tempfile::tempdir().unwrap();
    let dark = room(150).with_hardship(Hardship::Darkness, ALWAYS);
    for (name, scene) in [("dark", dark.clone()), ("light", room(150))] {
        let mut options = Options::default();
        options.save_map = Some(folder.path().join(name));
        let mapping = edited(scene, 30..110, options, Scene::render);
        assert_right(&mapping, 3.0);
        assert!(mapping.outcome.segments[0].keyframes.len() > 1);

        let mut options = Options::default();
        options.map = Some(SavedMap::open(folder.path().join(name)).unwrap());
        options.localize_only = true;
        let run = edited(dark.clone().with_seed(1), 70..90, options, Scene::render);
        assert_eq!(run.measured(5..20), 15, "{name}");
        for (stamp, pose) in run.live().poses() {
            let error = PoseError::between(&run.true_motion(30, run.frame_at(*stamp)), pose);
            assert!(error.cm < 3.0, "{name}: {error}");
        }
    }
}

#[test]
fn a_bare_corner_is_not_taken_for_another() {
    let wall = |quarter: usize| {
        Thing::panel([4.0, 3.0], Material::Plain([200; 3]))
            .at([0.0, 2.0, 1.5])
            .turned(quarter as f64 * FRAC_PI_2)
    };
    let cell = (0..4).map(wall).fold(Thing::floor([4.0; 2], Material::Plain([90; 3])), Thing::and);
    let camera =
        |frame| facing([0.0, 0.0, 1.2], 0.8 + PI * ease(frame, 10..30), -0.3) * sway(frame);
    let scene = small(Scene::new(cell, 60, camera)).with_hardship(Hardship::Darkness, ALWAYS);
    let run = Tracked::new(
        scene.with_faults(|frame| (10..30).contains(&frame).then_some(Fault::NoDepth)),
    );
    assert_eq!((run.outcome.segments.len(), run.measured(45..60)), (2, 15));
}

#[test]
fn colour_alone_tracks_on_landmarks() {
    let run = Tracked::new(
        room(140).with_faults(|frame| (105..125).contains(&frame).then_some(Fault::NoDepth)),
    );
    assert_right(&run, 2.0);
    assert!(
        run.reports[105..125]
            .iter()
            .all(|own| own.tracking.state() == "tracked" && !own.is_keyframe)
    );
}

#[test]
fn a_frozen_stream_leaves_the_other_to_track_alone() {
    let held = |frame: usize| if (30..40).contains(&frame) { 30 } else { frame };
    assert_right(&mixed(room(60), move |frame| [held(frame), frame]), 2.0);
    assert_right(&mixed(room(60), move |frame| [frame, held(frame)]), 2.0);
}

#[test]
fn a_camera_that_freezes_is_suspect_and_a_rendered_one_at_rest_is_not() {
    let run = mixed(room(60), |frame| [if (30..40).contains(&frame) { 30 } else { frame }; 2]);
    let is_frozen = |frame: &usize| {
        run.reports[*frame]
            .tracking
            .estimate()
            .is_some_and(|own| own.caveat == Some(Caveat::Frozen))
    };
    assert!((0..60).filter(is_frozen).eq(31..40));
    assert!(run.worst_in("tracked").cm < 1.0);
    let path = Scene::room();
    let parked = room(45).with_camera(move |_| path.world_from_camera(0));
    let parked = mixed(parked, |frame| [frame.min(40); 2]);
    assert!(
        (0..45).filter(|&frame| parked.reports[frame].tracking.state() == "suspect").eq(41..45)
    );
    let rendered = Tracked::new(small(Scene::turn_then_hold()).with_frames(70).without_noise());
    assert!(rendered.reports.iter().all(|report| report.tracking.state() == "tracked"));
}

#[test]
fn late_depth_is_named_and_its_wrong_poses_are_not_tracked() {
    let run = edited(Scene::room(), 15..60, Options::default(), |scene, frame| {
        RgbdImage::unregistered(
            scene.render(frame).colour().clone(),
            scene.render(frame - 15).depth().clone(),
        )
    });
    let [tracked, suspect] = ["tracked", "suspect"].map(|state| run.worst_in(state));
    println!("the worst error is {tracked} if tracked, and {suspect} if suspect");
    assert!(tracked.cm < 3.0 && suspect.cm > 3.0);
    assert_warned_once(&run, &["depth does not show what colour shows", "stamp"]);
}

#[test]
fn a_later_segment_begins_with_an_origin_and_an_empty_mask() {
    let run =
        edited(small(Scene::demo()), (100..130).chain(270..280), Options::default(), Scene::render);
    let states = Vec::from_iter(run.reports[29..33].iter().map(|report| report.tracking.state()));
    assert_eq!(states, ["tracked", "lost", "origin", "tracked"]);
    assert!(run.reports[29].moving_share > 0.05);
    assert!(run.reports[31..].iter().all(|report| report.moving_share < 0.01));
}

#[test]
fn a_loss_behind_something_that_moves_is_blamed_on_the_mask() {
    let slab = Thing::cuboid([2.0, 0.02, 2.0], Material::Poster(3))
        .moving(|frame| Pose::translation(0.025 * frame as f64 - 1.9, 0.5, 1.0));
    let camera = facing([0.0, -0.3, 1.1], FRAC_PI_2, 0.0);
    let scene = small(Scene::new(Thing::living_room().and(slab), 62, move |_| camera));
    let mut options = Options::default();
    options.inspect = true;
    let run = Tracked::with_options(&mut Generated::new(scene.clone()), scene, &[], options);
    let lost = run.reports.iter().find(|report| report.tracking.estimate().is_none()).unwrap();
    assert_says(&lost.tracking.reason().unwrap(), &["the mask of what moves took"]);
    let pair = &lost.inspection.as_ref().unwrap().matching.as_ref().unwrap().pairs[0];
    let filter = pair.report.rejection.unwrap().filter;
    assert!(filter == Filter::Mask && filter.setting().starts_with("motion."));
    let moving = pair.matches.iter().filter(|line| line.fate == pipeline::inspect::Fate::Moving);
    assert!(moving.count() > 100);
    assert!(run.worst_in("tracked").cm < 2.0);
}

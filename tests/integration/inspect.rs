//! Pausing, stepping and inspecting a run, which must change no pose, and changing settings in one.

use crate::common;
use crate::common::waiting::HANG_TIMEOUT;
use bundleflow::output::viewing::{Backlog, Lens, Paths};
use bundleflow::pipeline::inspect::{Agreement, Fate, Quantity};
use bundleflow::pipeline::{self, Control, FrameReport, Options, Outcome, Pace, Settings};
use bundleflow::source::Generated;
use bundleflow::synth::Scene;
use bundleflow::vision::Filter;
use crossbeam::channel::unbounded;
use std::time::{Duration, Instant};

/// The runs last from before the figure enters until it is well in view.
const FRAMES: usize = 45;

fn scene() -> Scene {
    common::tracked::small(Scene::demo())
}

fn settings(changes: &[&str]) -> Settings {
    let mut settings = Settings::default();
    settings.set(changes).unwrap();
    settings.capture.first_frame = 60;
    settings.capture.end_frame = 60 + FRAMES;
    settings
}

fn track(
    settings: &Settings,
    inspect: bool,
    control: &Control,
    mut on_frame: impl FnMut(&FrameReport),
) -> (Vec<FrameReport>, Outcome) {
    let mut options = Options::default();
    let mut reports = Vec::new();
    options.inspect = inspect;
    let source = &mut Generated::new(scene());
    let backend = common::backend();
    let outcome = pipeline::run(source, &backend, settings, options, control.clone(), |report| {
        on_frame(&report);
        reports.push(report);
    });
    let outcome = outcome.unwrap();
    assert!(outcome.failure.is_none(), "{:?}", outcome.failure);
    (reports, outcome)
}

fn plain(settings: &Settings) -> (Vec<FrameReport>, Outcome) {
    track(settings, false, &Control::default(), |_| {})
}

/// Steps one frame at a time, so that every frame has its debug images.
fn stepped() -> (Vec<FrameReport>, Outcome) {
    let control = Control::default();
    control.set_pace(Pace::Paused);
    control.step();
    track(&settings(&[]), true, &control, |_| control.step())
}

fn poses(outcome: &Outcome) -> String {
    assert_eq!(outcome.segments[0].trajectory.poses().len(), FRAMES);
    outcome.segments[0].trajectory.to_tum()
}

#[test]
fn inspecting_stepping_and_a_sink_that_never_drains_change_no_pose() {
    let (reports, expected) = plain(&settings(&[]));
    assert!(reports.iter().all(|report| report.inspection.is_none()));
    assert_eq!(poses(&stepped().1), poses(&expected));

    let backlog = Backlog::default();
    let (_, outcome) = track(&settings(&[]), true, &Control::default(), |r| backlog.offer(r));
    assert_eq!(poses(&outcome), poses(&expected));
    assert!(backlog.shed().pictures > FRAMES / 3, "{:?}", backlog.shed());
}

#[test]
fn a_paused_run_lets_through_only_what_it_is_told_to() {
    let control = Control::default();
    let (to_test, positions) = unbounded();
    control.set_pace(Pace::Paused);
    std::thread::scope(|scope| {
        let tell = |report: &FrameReport| to_test.send(report.position).unwrap();
        let control = &control;
        let run = scope.spawn(move || track(&settings(&[]), false, control, tell));
        // The arrivals are checked after the stop, so that a failure does not leave the run paused.
        let arrivals = |count: usize| {
            let mut seen: Vec<usize> =
                (0..count).map_while(|_| positions.recv_timeout(HANG_TIMEOUT).ok()).collect();
            seen.extend(positions.recv_timeout(Duration::from_millis(400)));
            seen
        };
        let at_first = arrivals(0);
        control.step();
        let after_step = arrivals(1);
        control.hurry_to(64);
        let after_hurry = arrivals(4);
        control.stop().request();
        assert!(run.join().unwrap().1.stopped);
        assert_eq!([at_first, after_step, after_hurry], [vec![], vec![60], vec![61, 62, 63, 64]]);
    });
}

#[test]
fn a_paced_run_takes_its_time_and_drops_nothing() {
    let control = Control::default();
    let mut short = settings(&[]);
    short.capture.end_frame = 67;
    control.set_pace(Pace::Times(0.1));
    let began = Instant::now();
    let (reports, _) = track(&short, false, &control, |_| {});
    assert!(began.elapsed() >= Duration::from_millis(1990), "{:?}", began.elapsed());
    assert_eq!(reports.iter().filter(|report| report.tracking.estimate().is_some()).count(), 7);
}

#[test]
fn a_change_holds_from_its_frame_and_each_stage_keeps_its_state() {
    let (before, expected) = plain(&settings(&[]));
    let changing = |to: &[&str]| plain(&settings(&[]).changing_to(&settings(to), 95).unwrap());
    assert_eq!(poses(&changing(&[]).1), poses(&expected));

    let (after, _) = changing(&["matching.max_matches=40", "sift.min_contrast=4"]);
    for (before, after) in before.iter().zip(&after) {
        let most = after.pairs.iter().map(|pair| pair.sorted).max();
        if after.position < 95 {
            assert_eq!(after.tracking, before.tracking);
        } else {
            assert_eq!((most, after.tracking.state()), (Some(40), "tracked"));
            assert!(after.keypoints < before.keypoints);
        }
    }
}

#[test]
fn the_debug_images_show_the_scene_and_add_up_to_what_the_filters_measured() {
    let scene = scene();
    let (reports, outcome) = stepped();
    let mut paths = Paths::new(Some(&scene.trajectory()));
    reports.iter().for_each(|report| paths.add(report));
    let report = &reports[FRAMES - 1];
    let inspection = report.inspection.as_ref().unwrap();
    let pictures = inspection.pictures.as_ref().unwrap();
    let matching = inspection.matching.as_ref().unwrap();

    assert_eq!(matching.keypoints.len(), report.keypoints);
    assert!(matching.pairs.len() > 2 && matching.pairs.iter().any(|pair| pair.is_keyframe));
    for (pair, maps) in matching.pairs.iter().zip(&pictures.agreement) {
        let kept = pair.matches.iter().filter(|line| line.fate == Fate::Kept);
        let masked = pair.report.raw - pair.report.unmasked;
        assert_eq!(pair.matches.len(), pair.report.sorted + masked);
        assert_eq!(kept.count(), pair.report.still);
        assert!(pair.residual_px.unwrap() < 2.0, "{:?}", pair.residual_px);
        let count = |counts: fn(Agreement) -> bool| {
            let pixels = maps.iter().flatten().flat_map(|map| {
                let width = map.size().width;
                (0..map.size().area()).filter_map(move |i| map.at(i % width, i / width))
            });
            pixels.filter(|value| counts(Agreement::from_value(value[0]))).count() as f32
        };
        let overlap = pair.checks.iter().find(|check| check.filter == Filter::Overlap).unwrap();
        let agreeing = count(|pixel| matches!(pixel, Agreement::Agrees(_)));
        assert_eq!(agreeing / count(|pixel| pixel != Agreement::LeftOut), overlap.value);
    }

    // Each field is compared with the truth by its median over the still pixels or the figure's.
    let image = scene.render(report.position);
    let figure = scene.movable_mask(report.position);
    let calibration = scene.calibration();
    let size = scene.size();
    let lens = Lens::new(&calibration.colour, size);
    let [now, before] = [0, 1].map(|back| scene.world_from_camera(report.position - back));
    let median = |quantity, on_figure: bool, error: &dyn Fn([f32; 3], [f32; 3]) -> f32| {
        let pixels = (0..size.area()).map(|i| [i % size.width, i / size.width]);
        let errors = pixels.filter(|&at| figure[at] == on_figure).filter_map(|at| {
            let depth_m = f64::from(image.depth()[at]) / calibration.depth_units_per_metre;
            let pixel = at.map(|at| at as f32);
            let value = pictures.field(quantity).unwrap().under(pixel)?;
            Some(error(value, lens.unproject(pixel, depth_m as f32)))
        });
        let mut errors: Vec<f32> = errors.collect();
        errors.sort_by(f32::total_cmp);
        errors[errors.len() / 2]
    };
    let length = |vector: [f32; 3], _| nalgebra::Vector3::from(vector).norm();
    assert!(median(Quantity::Depth, false, &|depth, point| (depth[0] - point[2]).abs()) < 0.02);
    assert!((median(Quantity::Normal, false, &length) - 1.0).abs() < 0.03);
    assert!(median(Quantity::Moving, false, &|odds, _| odds[0]) < 0.5);
    assert!(median(Quantity::Moving, true, &|odds, _| odds[0]) > 0.5);
    let residual_m = [false, true].map(|on| median(Quantity::ResidualFlow, on, &length));
    assert!(residual_m[0] < 0.005 && residual_m[1] > 0.01, "{residual_m:?}");
    let missed_share = median(Quantity::SceneFlow, false, &|flow, point| {
        let point = nalgebra::Point3::from(point).cast::<f64>();
        let truth = (point - before.inv_mul(&now) * point).cast::<f32>();
        (nalgebra::Vector3::from(flow) - truth).norm() / truth.norm()
    });
    assert!(missed_share < 0.4, "{missed_share}");

    let last = paths.frames()[FRAMES - 1];
    assert!(paths.error_m(last.stamp, paths.optimised(&last)).unwrap() < 0.02);
    paths.finish(&outcome);
    let solved = paths.frames().iter().map(|frame| (frame.stamp, paths.optimised(frame).1));
    assert!(solved.eq(outcome.segments[0].trajectory.poses().iter().copied()));
}

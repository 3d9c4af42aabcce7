//! Optical flow in the pipeline: matches where keypoints fail, and a seed for scene flow.

use crate::common::program::Run;
use crate::common::tracked::{Tracked, small};
use crate::common::{assert_near_figure, backend, real_data};
use bundleflow::pipeline::inspect::{Fate, Quantity};
use bundleflow::pipeline::{self, Control, FrameReport, Options, Pace, Settings};
use bundleflow::source::Generated;
use bundleflow::synth::{Fault, Scene, facing};
use std::ops::Range;

const JERKS: Range<usize> = 3..15;

/// Steps one frame at a time, since a run that is short of time leaves out the debug images.
fn track(scene: &Scene, changes: &[&str], inspect: bool) -> Tracked {
    let mut settings = Settings::default();
    settings.set(changes).unwrap();
    let mut options = Options::default();
    options.masks = true;
    options.inspect = inspect;
    let control = Control::default();
    control.set_pace(Pace::Paused);
    control.step();
    let mut reports = Vec::new();
    let keep = |report| {
        reports.push(report);
        control.step();
    };
    let source = &mut Generated::new(scene.clone());
    let outcome = pipeline::run(source, &backend(), &settings, options, control.clone(), keep);
    let run = Tracked { scene: scene.clone(), reports, outcome: outcome.unwrap() };
    assert!(run.outcome.failure.is_none(), "{:?}", run.outcome.failure);
    println!("{changes:?}: {run}");
    run
}

/// The camera jerks left by 8 to 20 degrees a frame, and nods. Two frames in three are blurred.
fn whip_pan() -> Scene {
    let camera = |frame: usize| {
        let jerks = (0..=frame).filter(|frame| JERKS.contains(frame));
        let yaw_deg: f64 = jerks.map(|frame| [20.0, 8.0, 16.0][frame % 3]).sum();
        let pitch_rad = if JERKS.contains(&frame) { [0.08, -0.08][frame % 2] } else { 0.0 };
        facing([0.01 * frame as f64, -0.3, 1.4], 0.6 + yaw_deg.to_radians(), -0.2 + pitch_rad)
    };
    let fault = |frame| (JERKS.contains(&frame) && frame % 3 != 1).then_some(Fault::Blur);
    small(Scene::room()).with_frames(19).with_camera(camera).with_faults(fault)
}

fn frames_where(run: &Tracked, holds: impl Fn(&FrameReport) -> bool) -> Vec<usize> {
    run.reports.iter().filter(|report| holds(report)).map(|report| report.position).collect()
}

fn by_flow(report: &FrameReport) -> bool {
    report.optical_flow.is_some_and(|uses| uses.matches == Some(true))
}

#[test]
fn a_blurred_whip_pan_needs_optical_flow_for_every_frame_to_be_measured() {
    let off = track(&whip_pan(), &["tracking.flow_matches=false"], false);
    let drift = off.drift(off.trajectory(), 0, 0..19);
    println!("it errs by at most {drift}");
    assert!(off.measured(0..19) < 19 && drift.cm < 10.0 && drift.deg < 2.0);
    assert!(
        off.reports.iter().all(|report| report.optical_flow.is_none_or(|it| it.matches.is_none()))
    );

    let on = track(&whip_pan(), &[], false);
    let drift = on.drift(on.trajectory(), 0, 0..19);
    let followed = frames_where(&on, by_flow);
    println!("it errs by at most {drift}, with optical flow's matches on {followed:?}");
    assert_eq!((on.measured(0..19), on.outcome.segments.len()), (19, 1));
    assert!(drift.cm < 10.0 && drift.deg < 2.0);
    assert!(followed.iter().all(|frame| (JERKS.start..=JERKS.end).contains(frame)));
    assert_eq!(followed, frames_where(&on, |report| report.pairs.iter().any(|pair| pair.by_flow)));

    let again = track(&whip_pan(), &[], true);
    assert!(again.trajectory().poses() == on.trajectory().poses());
    assert_flow_is_shown(&again);
}

/// The debug images have the optical flow exactly when it ran, and it agrees with the matches.
fn assert_flow_is_shown(run: &Tracked) {
    let mut shown = 0;
    for report in &run.reports {
        let inspection = report.inspection.as_ref().unwrap();
        let pictures = inspection.pictures.as_ref().unwrap();
        let field = pictures.field(Quantity::OpticalFlow);
        assert_eq!(field.is_some(), report.optical_flow.is_some());
        let Some(field) = field.filter(|_| by_flow(report)) else { continue };
        let matching = inspection.matching.as_ref().unwrap();
        for line in matching.pairs[0].matches.iter().filter(|line| line.fate == Fate::Kept) {
            let [x, y] = matching.keypoints[usize::from(line.keypoint)].pixel;
            let [u, v, _] = field.under([x, y]).unwrap();
            let [from_x, from_y] = line.target_pixel;
            assert!((from_x + u - x).hypot(from_y + v - y) < 0.1);
            shown += 1;
        }
    }
    assert!(shown > 100, "{shown}");
}

#[test]
fn scene_flow_starts_from_optical_flow_when_a_figure_outruns_it() {
    let scene = small(Scene::rigid_figure([0.35, 0.0, 0.0])).with_frames(2);
    let errors_cm = [false, true].map(|is_on| {
        let run = track(&scene, &[&format!("tracking.flow_seed={is_on}")], true);
        assert_eq!(run.reports[1].optical_flow.is_some_and(|uses| uses.is_seed), is_on);
        let pictures = run.reports[1].inspection.as_ref().unwrap().pictures.as_ref().unwrap();
        let field = pictures.field(Quantity::SceneFlow).unwrap();
        let truth = scene.flow(1, 0);
        let movable = scene.movable_mask(1);
        let error_cm = |index: usize| {
            let at = [index % 320, index / 320];
            let found =
                field.under(at.map(|at| at as f32)).filter(|_| movable[at] && truth[at].visible)?;
            Some(
                100.0
                    * (0..3)
                        .map(|i| (found[i] + truth[at].motion_m[i]).powi(2))
                        .sum::<f32>()
                        .sqrt(),
            )
        };
        let mut errors_cm: Vec<f32> = (0..320 * 240).filter_map(error_cm).collect();
        errors_cm.sort_by(f32::total_cmp);
        errors_cm[errors_cm.len() / 2]
    });
    println!("the figure's 35 cm are missed by {errors_cm:?} cm, without the seed and with it");
    assert!(errors_cm[0] > 15.0 && errors_cm[1] < 2.0);
}

#[test]
fn optical_flow_does_not_run_on_ordinary_frames_or_on_a_blank_wall() {
    for scene in [Scene::rigid_figure([0.03, 0.0, 0.0]), Scene::blank_wall()] {
        let run = track(&small(scene).with_frames(10), &[], false);
        assert_eq!(frames_where(&run, |report| report.optical_flow.is_some()), [0; 0]);
    }
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_fast_rotation_from_every_fourth_frame_uses_optical_flow_and_repeats_on_any_threads() {
    let recording = real_data("sequences/rgbd_dataset_freiburg1_rpy");
    let [one, many] = [1, 5].map(|n| Run::of(&recording, &format!("--stride 4 --threads {n}")));
    assert!(["trajectory.txt", "frames.csv"].iter().all(|it| one.text(it) == many.text(it)));
    let used = one.rows().iter().filter(|row| row["optical_flow"] == "matches").count();
    let ate_cm = one.report()["ate_cm"].as_f64().unwrap();
    println!("ATE {ate_cm:.2} cm, with optical flow's matches on {used} frames");
    assert!(one.measured().len() == 75 && (1..10).contains(&used));
    assert_near_figure(ate_cm, 0.74);
}

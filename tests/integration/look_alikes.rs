//! An aisle whose bays look alike, in which a camera that has lost its path must not guess.

use crate::common::edited::edited;
use crate::common::tracked::{PoseError, Tracked, small};
use crate::common::{assert_says, backend};
use bundleflow::geometry::Pose;
use bundleflow::pipeline::{self, Options, SavedMap, Settings};
use bundleflow::source::Generated;
use bundleflow::synth::{Fault, Material, Scene, Thing, facing, sway};
use std::f64::consts::FRAC_PI_2;
use std::ops::Range;
use std::path::Path;

const BAY_M: f64 = 1.5;
const STEP_M: f64 = 0.03;
/// From when the aisle's far end, which occurs once, comes into view, until a second after the last bay has left it.
const NEARING_THE_END: Range<usize> = 143..238;

fn camera(frame: usize) -> Pose {
    facing([STEP_M * frame as f64, 0.0, 1.2], FRAC_PI_2, 0.0) * sway(frame)
}

/// Five bays along x, and an end that is like none of them.
pub fn bays() -> Thing {
    let bay = |index: i32| {
        let parcel = Thing::cuboid([0.5, 0.3, 0.4], Material::Poster(2)).at([0.2, 1.45, 1.0]);
        let wall = Thing::panel([BAY_M, 2.4], Material::Poster(1)).at([0.0, 1.6, 1.2]);
        wall.and(parcel).at([BAY_M * f64::from(index), 0.0, 0.0])
    };
    let end = Thing::panel([4.0, 2.4], Material::Poster(3)).at([3.5 * BAY_M + 2.0, 1.6, 1.2]);
    (-1..4).map(bay).fold(end, Thing::and)
}

/// These frames of a walk along the aisle, sideways.
fn aisle(frames: Range<usize>) -> Scene {
    small(Scene::new(bays(), frames.len(), move |frame| camera(frames.start + frame)))
}

fn track(scene: Scene, options: Options) -> Tracked {
    Tracked::with_options(&mut Generated::new(scene.clone()), scene, &[], options)
}

fn saved(frames: Range<usize>, path: &Path) -> SavedMap {
    let mut options = Options::default();
    options.save_map = Some(path.to_owned());
    track(aisle(frames), options);
    SavedMap::open(path).unwrap()
}

fn in_map(map: &SavedMap, localize_only: bool) -> Options {
    let mut options = Options::default();
    (options.map, options.localize_only) = (Some(map.clone()), localize_only);
    options
}

/// The frames that have a pose in the first segment, which begins at frame 0 of the aisle. Each is right.
#[track_caller]
fn placed(run: &Tracked) -> Vec<usize> {
    let in_first = run.reports.iter().filter_map(|report| {
        let estimate = report.tracking.estimate().filter(|own| own.segment == 0)?;
        let truth = camera(0).inv_mul(&run.scene.world_from_camera(report.position));
        Some((report.position, PoseError::between(&truth, &estimate.world_from_camera)))
    });
    let (frames, errors): (Vec<_>, Vec<_>) = in_first.unzip();
    assert!(errors.iter().all(|error| error.cm < 3.0), "{}", PoseError::worst(errors));
    frames
}

fn covered(frames: Range<usize>) -> Tracked {
    let scene = aisle(0..frames.end + 20);
    Tracked::new(scene.with_faults(move |frame| frames.contains(&frame).then_some(Fault::Covered)))
}

#[test]
fn after_a_short_loss_the_camera_is_found_in_its_own_bay() {
    for frames in [40..48, 70..85, 100..112] {
        let later = Vec::from_iter(frames.end + 2..frames.end + 20);
        assert!(placed(&covered(frames)).ends_with(&later));
    }
}

#[test]
fn after_a_long_loss_the_camera_is_not_put_in_another_bay() {
    for frames in [40..75, 70..110] {
        let run = covered(frames.clone());
        assert_eq!((placed(&run).len(), run.outcome.segments.len()), (frames.start, 2));
    }
}

/// The aisle without the `missing` frames.
fn stalled(missing: Range<usize>) -> Tracked {
    let kept = (0..missing.start).chain(missing.end..missing.end + 12);
    edited(aisle(0..missing.end + 12), kept, Options::default(), Scene::render)
}

#[test]
fn a_new_segment_stays_apart_while_it_passes_further_bays() {
    let scene =
        aisle(0..150).with_faults(|frame| (36..62).contains(&frame).then_some(Fault::Covered));
    assert!(placed(&Tracked::new(scene)).len() >= 36);
}

#[test]
fn after_a_stall_the_step_does_not_slip_by_a_bay() {
    assert_eq!(placed(&stalled(40..50)).len(), 52);
    for missing in [20..50, 40..70, 70..105] {
        let run = stalled(missing.clone());
        assert_eq!((placed(&run).len(), run.outcome.segments.len()), (missing.start, 2));
    }
}

#[test]
fn in_a_saved_map_the_camera_is_found_by_a_hint_or_by_what_occurs_once() {
    let folder = tempfile::tempdir().unwrap();
    let map = saved(0..220, &folder.path().join("map"));

    let run = track(aisle(75..85).with_seed(1), in_map(&map, true));
    assert_eq!(run.measured(0..10), 0);
    assert_says(&run.reports[9].tracking.reason().unwrap(), &["fits several places"]);

    for first in [20, 70, 95] {
        let mut options = in_map(&map, true);
        let truth = camera(0).inv_mul(&camera(first));
        options.start_near = Some(Pose::translation(0.3, 0.0, 0.2) * truth);
        assert_eq!(placed(&track(aisle(first..first + 5).with_seed(1), options)).len(), 5);
    }

    let run = track(aisle(60..240).with_seed(1), in_map(&map, false));
    let found = 60 + placed(&run)[0];
    assert!(NEARING_THE_END.contains(&found), "{found}");
    assert_eq!(run.outcome.segments.len(), 1);
    assert!(run.drift(run.trajectory(), 179, 0..180).cm < 3.0);
}

#[test]
fn two_maps_are_joined_by_what_occurs_once_or_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let first = saved(0..220, &path("first"));
    let merge = |frames| {
        let second = saved(frames, &path("second"));
        pipeline::merge(&first, &second, &path("both"), &backend(), &Settings::default())
    };
    assert!(merge(60..120).is_err());

    merge(60..220).unwrap();
    let both = SavedMap::open(path("both")).unwrap();
    let start = &both.keyframes()[first.keyframes().len()].world_from_camera;
    assert!(PoseError::between(start, &camera(0).inv_mul(&camera(60))).cm < 3.0);
}

//! The library's entry points: `Tracker`, and feature extraction and matching on their own.

use crate::common::backend;
use crate::common::tracked::{PoseError, Tracked, small};
use bundleflow::geometry::Size;
use bundleflow::image::{Image, RgbdImage};
use bundleflow::pipeline::{
    Options, PipelineError, PushError, SavedMap, Settings, Tracker, features, pair_match,
};
use bundleflow::synth::Scene;
use bundleflow::vision::Filter;

fn start(scene: &Scene, options: Options) -> Result<Tracker, PipelineError> {
    let mut settings = Settings::default();
    settings.capture.stride = 7;
    Tracker::start(scene.calibration(), scene.size(), &backend(), &settings, options)
}

#[test]
fn pushed_frames_give_the_poses_of_a_replay_whether_waited_for_or_not() {
    let replay = Tracked::new(small(Scene::demo()).with_frames(45));
    for waits in [true, false] {
        let mut tracker = start(&replay.scene, Options::default()).unwrap();
        let mut reports = vec![];
        assert!(tracker.wait().is_none());
        for frame in 0..45 {
            tracker.push(replay.scene.stamp(frame), replay.scene.render(frame)).unwrap();
            reports.extend(if waits { tracker.wait() } else { tracker.poll() });
        }
        assert!(!waits || reports.len() == 45);
        reports.extend(std::iter::from_fn(|| tracker.wait()));
        let [ours, theirs] = [&reports, &replay.reports]
            .map(|all| all.iter().map(|report| (report.position, &report.tracking)));
        assert!(ours.eq(theirs));
        let outcome = tracker.finish();
        assert!(outcome.failure.is_none() && !outcome.stopped);
        assert_eq!(&outcome.segments[0].trajectory, replay.trajectory());
    }
}

#[test]
fn in_realtime_mode_every_frame_is_reported_and_the_last_is_tracked() {
    let scene = Scene::room();
    let mut options = Options::default();
    options.realtime = true;
    let mut tracker = start(&scene, options).unwrap();
    let images = [0, 1].map(|at| scene.render(at));
    // The stamps are an hour apart, and must not pace the frames.
    (0..60).for_each(|at| tracker.push(scene.stamp(108_000 * at), images[at % 2].clone()).unwrap());
    let reports: Vec<_> = std::iter::from_fn(|| tracker.wait()).collect();
    assert!(reports.iter().map(|report| report.position).eq(0..60));
    assert!(reports[59].tracking.estimate().is_some());
    assert!(tracker.finish().camera.is_none());
}

#[test]
fn a_bad_frame_is_refused_and_the_next_is_accepted() {
    let scene = small(Scene::room());
    let mut tracker = start(&scene, Options::default()).unwrap();
    tracker.push(scene.stamp(1), scene.render(1)).unwrap();
    let refused = tracker.push(scene.stamp(1), scene.render(2));
    assert_eq!(refused, Err(PushError::Stamp(scene.stamp(1), scene.stamp(1))));
    let refused = tracker.push(scene.stamp(2), Scene::room().render(2)).unwrap_err();
    assert!(refused.to_string().contains("640x480 where 320x240"), "{refused}");
    tracker.push(scene.stamp(2), scene.render(2)).unwrap();
    assert_eq!(tracker.finish().segments[0].trajectory.poses().len(), 2);
}

#[test]
fn borrowed_pixels_give_the_same_poses_and_may_be_overwritten_at_once() {
    let scene = small(Scene::room());
    let [mut owning, mut copying] = [(); 2].map(|()| start(&scene, Options::default()).unwrap());
    let (mut colour, mut depth) = (Vec::new(), Vec::new());
    for frame in 0..8 {
        let (stamp, image) = (scene.stamp(frame), scene.render(frame));
        image.colour().pixels().clone_into(&mut colour);
        image.depth().pixels().clone_into(&mut depth);
        let short = copying.track_copy(stamp, &colour, &depth[1..], 0.0).unwrap_err();
        assert!(short.to_string().contains("depth has 76799 pixels"), "{short}");
        let report = copying.track_copy(stamp, &colour, &depth, image.depth_delay_s()).unwrap();
        assert_eq!(report.tracking, owning.track(stamp, image).unwrap().tracking);
    }
}

#[test]
fn a_tracker_that_cannot_start_is_an_error_and_a_dropped_tracker_saves_its_map() {
    let tiny = Scene::room().with_size(Size::new(16, 16));
    assert!(matches!(start(&tiny, Options::default()), Err(PipelineError::ImageSize(_))));

    let scene = small(Scene::room());
    let folder = tempfile::tempdir().unwrap();
    let mut options = Options::default();
    options.save_map = Some(folder.path().join("own.bfmap"));
    start(&scene, options).unwrap().push(scene.stamp(0), scene.render(0)).unwrap();
    assert_eq!(SavedMap::open(folder.path().join("own.bfmap")).unwrap().keyframes().len(), 1);

    let path = folder.path().join("own.bfmap");
    let mut options = Options::default();
    options.map = SavedMap::open(&path).ok();
    options.save_map = Some(path);
    assert!(start(&scene, options).unwrap_err().to_string().contains("save to another file"));
}

#[test]
fn two_frames_alone_give_their_features_matches_and_motion() {
    let scene = small(Scene::room());
    let backend = backend();
    let settings = Settings::default();
    let [first, second] = [0, 6].map(|at| scene.render(at));
    let calibration = scene.calibration();
    let pair = pair_match([&first, &second], &calibration, &backend, &settings).unwrap();
    assert_eq!(pair.features[1], features(&second, &calibration, &backend, &settings).unwrap());
    let truth = scene.world_from_camera(6).inv_mul(&scene.world_from_camera(0));
    assert!(PoseError::between(&truth, &pair.second_from_first.unwrap()).cm < 0.3);
    let inliers = pair.matches.iter().filter(|found| found.is_inlier);
    let apart_m = inliers.map(|found| {
        let points = [&pair.features[0][found.first], &pair.features[1][found.second]];
        let [from, to] = points.map(|feature| nalgebra::Point3::from(feature.point_m).cast());
        (truth * from - to).norm()
    });
    assert!(apart_m.filter(|&apart_m| apart_m < 0.05).count() > 200);

    let size = scene.size();
    let dark = RgbdImage::new(Image::filled(size, [0; 3]), Image::filled(size, 0)).unwrap();
    let pair = pair_match([&first, &dark], &calibration, &backend, &settings).unwrap();
    assert_eq!(pair.second_from_first.unwrap_err().filter, Filter::Matches);
    let other = pair_match([&first, &Scene::room().render(0)], &calibration, &backend, &settings);
    assert!(matches!(other, Err(PipelineError::PairSize(_))));
}

#[test]
fn a_stereo_frame_has_features_too() {
    let scene = small(Scene::room());
    let found =
        features(&scene.render_stereo(0), &scene.calibration(), &backend(), &Settings::default());
    assert!(found.unwrap().len() > 200);
}

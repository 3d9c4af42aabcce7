//! Seeded mutations of images, trajectories, settings and lists.
//!
//! The other layouts, the bags and the map are mutated beside their own tests.

use crate::common;
use crate::common::mutate::{fuzz_file, fuzz_recording, rounds};
use crate::common::program::{Ended, bundleflow};
use bundleflow::eval::{MAX_DIFF_S, Trajectory, evaluate};
use bundleflow::geometry::{Calibration, Intrinsics, Pose, Size, Stamp};
use bundleflow::image::{self, Image, RgbdImage};
use bundleflow::pipeline::{Options, Settings, Tracker};
use bundleflow::synth::Scene;
use std::fs;

/// Tracks three small frames, and returns whether the run could start.
fn track(calibration: Calibration, settings: &Settings, images: &[RgbdImage]) -> bool {
    let size = images[0].size();
    let backend = common::backend();
    let Ok(mut tracker) = Tracker::start(calibration, size, &backend, settings, Options::default())
    else {
        return false;
    };
    for (frame, image) in (0..).zip(images) {
        _ = tracker.push(Stamp::from_nanos(33_000_000 * frame), image.clone());
    }
    let failure = tracker.finish().failure;
    assert!(failure.is_none(), "{failure:?}");
    true
}

#[test]
fn no_mutation_of_an_image_panics() {
    let folder = tempfile::tempdir().unwrap();
    let size = Size::new(19, 11);
    let file = |name: &str| folder.path().join(name);
    let colour = Image::from_fn(size, |x, y| [x * 9, y * 20, x * y].map(|level| level as u8));
    let flow = Image::from_fn(size, |x, y| [x as f32, -(y as f32)]);
    image::write_colour(file("colour.png"), &colour).unwrap();
    image::write_colour(file("colour.jpg"), &colour).unwrap();
    image::write_depth(file("depth.png"), &colour.map(|rgb| 200 * u16::from(rgb[0]))).unwrap();
    image::write_flo(file("flow.flo"), &flow).unwrap();
    image::write_kitti_flow(file("flow.png"), &flow).unwrap();
    fs::write(file("depth.pgm"), [&b"P5\n# depth\n19 11\n65535\n"[..], &[7; 418]].concat())
        .unwrap();
    for entry in fs::read_dir(folder.path()).unwrap() {
        let path = &entry.unwrap().path();
        fuzz_file(path, 1500, || {
            image::read_colour(path).is_ok()
                | image::read_depth(path).is_ok()
                | image::read_flow(path).is_ok()
        });
    }
}

#[test]
fn no_mutation_of_a_trajectory_panics_its_reader_or_its_score() {
    let folder = tempfile::tempdir().unwrap();
    let truth = Scene::room().with_frames(20).trajectory();
    let path = &folder.path().join("poses.txt");
    truth.write(path).unwrap();
    fuzz_file(path, 3000, || {
        let Ok(read) = Trajectory::read(path) else { return false };
        [(&read, &truth), (&truth, &read)].map(|(a, b)| evaluate(a, b, MAX_DIFF_S).is_ok())[0]
    });
}

#[test]
fn no_mutation_of_a_generated_recording_panics() {
    for flags in ["", "--stereo"] {
        let folder = tempfile::tempdir().unwrap();
        let mut command = bundleflow();
        command.arg("synth").arg(folder.path()).args(["--frames", "3", "--size", "48x32"]);
        Ended::of(command.args(flags.split_whitespace())).assert(0, &[]);
        fuzz_recording(folder.path(), 500);
    }
}

#[test]
fn no_accepted_settings_or_calibration_make_tracking_fail() {
    let folder = tempfile::tempdir().unwrap();
    let scene = Scene::demo().with_size(Size::new(96, 72));
    let path = &folder.path().join("config.toml");
    let images = [0, 1, 2].map(|at| scene.render(at));
    let mut valid = Settings::default();
    let mut calibration = scene.calibration();
    calibration.colour = calibration.colour.with_distortion([0.01, 0.01, 0.001, 0.001, 0.001]);
    let colour_from_depth = Pose::new([0.01; 3].into(), [0.001; 3].into());
    calibration.depth =
        Some(bundleflow::geometry::DepthCamera::new(calibration.colour, &colour_from_depth));
    valid.calibration = Some(calibration);
    let complete = valid.to_toml();
    for text in [&complete, &complete[complete.find("[calibration]").unwrap()..]] {
        fs::write(path, text).unwrap();
        fuzz_file(path, 400, || {
            let mut settings = Settings::default();
            settings.merge_file(path).is_ok()
                && track(settings.calibration.unwrap_or(calibration), &settings, &images)
        });
    }
}

#[test]
fn no_random_images_make_tracking_fail() {
    rounds("pixels", 25, |random| {
        let size = Size::new(32 + random.below(100), 32 + random.below(100));
        let lens = Intrinsics::pinhole(80.0, 80.0, 16.0, 16.0);
        let mut noise = |_| {
            let grain = 1 + random.below(9);
            let max_depth = 1 << (1 + random.below(16));
            let cells = Image::from_fn(size, |_, _| random.number());
            let cell = |x: usize, y: usize| cells[[x / grain, y / grain]];
            let colour = Image::from_fn(size, |x, y| [cell(x, y) as u8; 3]);
            RgbdImage::new(
                colour,
                Image::from_fn(size, |x, y| ((cell(x, y) >> 8) % max_depth) as u16),
            )
            .unwrap()
            .with_depth_delay_s(random.signed_unit().powi(-9))
        };
        let [first, second] = [0, 1].map(&mut noise);
        track(
            Calibration::registered(lens, 5000.0),
            &Settings::default(),
            &[first.clone(), first, second],
        )
    });
}

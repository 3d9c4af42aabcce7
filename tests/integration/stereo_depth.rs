//! Tracking with depth from a stereo pair: generated, in a folder, in a bag and from a camera.

use crate::common;
use crate::common::capture::{capture_all, request_without_watchdog};
use crate::common::program::{Ended, Run, bundleflow, subcommand};
use crate::common::scripted::{Scripted, Step, Take, Tick};
use crate::common::tracked::{Tracked, small};
use bundleflow::geometry::{Calibration, DepthCamera, Pose, Size, Stamp};
use bundleflow::image::{Image, write_colour};
use bundleflow::output::McapWriter;
use bundleflow::pipeline::inspect::Quantity;
use bundleflow::pipeline::{self, Options, Settings, Stop};
use bundleflow::source::{self, Generated, Raw, RawCalibration, Source, Topics};
use bundleflow::synth::Scene;
use bundleflow::vision::{StereoDepth, StereoSettings};
use std::fs;
use std::path::{Path, PathBuf};

#[test]
fn the_room_tracks_from_stereo_alone() {
    let scene = small(Scene::room());
    let run = Tracked::from_source(&mut Generated::stereo(scene.clone()), scene);
    assert_eq!(run.measured(0..300), 300);
    assert!(run.ate_cm(run.trajectory()) < 2.0);
}

#[test]
fn viewers_are_shown_the_stereo_depth() {
    let scene = small(Scene::room()).with_frames(1);
    let mut options = Options::default();
    let mut shown = None;
    options.inspect = true;
    let mut source = Generated::stereo(scene.clone());
    let settings = Settings::default();
    let keep = |report: pipeline::FrameReport| shown = report.inspection;
    pipeline::run(&mut source, &common::backend(), &settings, options, &Stop::default(), keep)
        .unwrap();
    let shown = shown.unwrap();
    let mut depth = StereoDepth::new(&common::backend(), &settings.stereo, &scene.calibration());
    assert!(**shown.image.as_ref().unwrap() == depth.complete(scene.render_stereo(0)).unwrap());
    let field = shown.pictures.as_ref().unwrap().field(Quantity::Depth).unwrap();
    let truth_m = scene.depth_m(0);
    let step = field.step();
    let near = Image::from_fn(field.size(), |x, y| {
        field.at(x, y).is_some_and(|[z, ..]| (z / truth_m[[x * step, y * step]] - 1.0).abs() < 0.05)
    });
    assert!(near.pixels().iter().filter(|&&near| near).count() > field.size().area() * 2 / 3);
}

/// Frames 20 to 31 of the room, as `synth` writes them.
fn folder(parent: &Path) -> PathBuf {
    let path = parent.join("sequences/07");
    let flags = "--stereo --scene room --size 320x240 --start 20 --frames 12".split(' ');
    Ended::of(bundleflow().arg("synth").arg(&path).args(flags)).assert(0, &[]);
    path
}

#[test]
fn a_folder_of_pairs_is_tracked_scored_and_converted() {
    let parent = tempfile::tempdir().unwrap();
    let path = folder(parent.path());
    let first = Run::of(&path, "");
    assert_eq!(first.count("tracked"), 12);
    assert!(first.report()["ate_cm"].as_f64().unwrap() < 0.5);
    assert_eq!(first.trajectory("trajectory.txt").poses()[0].0, Scene::room().stamp(20));

    let converted = parent.path().join("tum");
    Ended::of(bundleflow().arg("convert").arg(&path).arg(&converted)).assert(0, &[]);
    assert_eq!(Run::of(&converted, "").text("trajectory.txt"), first.text("trajectory.txt"));

    // KITTI's download has the grey cameras' folders, and the poses in a folder of their own.
    fs::create_dir(parent.path().join("poses")).unwrap();
    for (from, to) in
        [("image_2", "image_0"), ("image_3", "image_1"), ("poses.txt", "../../poses/07.txt")]
    {
        fs::rename(path.join(from), path.join(to)).unwrap();
    }
    assert_eq!(Run::of(&path, "--depth stereo").report()["ate_cm"], first.report()["ate_cm"]);

    fs::remove_file(path.join("image_1/000003.png")).unwrap();
    write_colour(path.join("image_1/000005.png"), &Image::filled(Size::new(64, 48), [0; 3]))
        .unwrap();
    assert_eq!(Run::of(&path, "").frames_in(&["skipped"]), [3, 5]);
}

#[test]
fn a_faulty_folder_or_the_wrong_kind_of_depth_is_explained() {
    let parent = tempfile::tempdir().unwrap();
    let path = folder(parent.path());
    Run::new().replay(&path, "--depth sensor").assert(2, &["no sensor's depth"]);
    Run::new().replay(&common::sample(), "--depth stereo").assert(1, &["has no stereo pair"]);
    let row = |name: &str, cx: u32, x: i32| format!("{name}: 260 0 {cx} {x} 0 260 120 0 0 0 1 0\n");
    for (name, text, words) in [
        ("calib.txt", row("P2", 160, 0), "lacks a row `P3:"),
        ("calib.txt", row("P2", 160, 0) + "P3: 1 2 3", "is not a row `P3:"),
        ("calib.txt", row("P2", 160, 0) + &row("P3", 160, 25), "to the right"),
        ("calib.txt", row("P2", 160, 0) + &row("P3", 170, -25), "unequal lenses"),
        ("times.txt", "0.0\n1.0e-01\n".into(), "has 2 rows, but there is a frame 2"),
        ("times.txt", "0.2\n0.1\n".into(), "times must rise"),
    ] {
        let whole = fs::read(path.join(name)).unwrap();
        fs::write(path.join(name), text).unwrap();
        Run::new().replay(&path, "").assert(1, &[name, words]);
        fs::write(path.join(name), whole).unwrap();
    }
    fs::remove_file(path.join("calib.txt")).unwrap();
    Run::new().replay(&path, "").assert(1, &["calib.txt", "is missing"]);
}

#[test]
fn the_demo_takes_the_flag_and_its_config_repeats_it() {
    let [stereo, again, sensor] = [(); 3].map(|()| Run::new());
    let config = format!("--config {}", stereo.path.join("config.toml").display());
    for (run, flags) in [(&stereo, "--depth stereo"), (&again, &config), (&sensor, "")] {
        let mut demo = subcommand("demo", &format!("--headless --frames ..3 {flags}"));
        Ended::of(demo.arg("--out").arg(&run.path)).assert(0, &[]);
    }
    assert_eq!(stereo.text("trajectory.txt"), again.text("trajectory.txt"));
    assert_ne!(stereo.text("trajectory.txt"), sensor.text("trajectory.txt"));
}

/// A RealSense whose colour camera is 3 cm beside its left infrared one, and whose depth is blank.
struct Rig {
    colour: Scene,
    infrared: Scene,
    calibration: Calibration,
}

impl Rig {
    const FRAMES: usize = 12;

    fn new() -> Self {
        let colour = small(Scene::room());
        let colour_from_depth = Pose::translation(0.03, 0.0, 0.0);
        let mut calibration = colour.calibration();
        let path = colour.clone();
        calibration.depth = Some(DepthCamera::new(calibration.colour, &colour_from_depth));
        let infrared =
            colour.clone().with_camera(move |i| path.world_from_camera(i) * colour_from_depth);
        Self { colour, infrared, calibration }
    }

    fn pair(&self) -> RawCalibration {
        RawCalibration::new(self.calibration.colour, Scene::BASELINE_M)
    }

    /// The right image comes first, and that of frame 4 is lost.
    fn streams(&self, frame: usize) -> Vec<Raw> {
        let stamp = Stamp::from_nanos(1000 * Tick::steady(frame).1);
        let [left, right] = self.infrared.render_pair(frame).map(|image| image.to_grey().into());
        let streams = [
            Raw::Infrared { index: 2, stamp, image: right },
            Raw::Colour { stamp, image: self.colour.render(frame).colour().clone().into() },
            Raw::Depth { stamp, image: Image::filled(self.colour.size(), 0).into() },
            Raw::Infrared { index: 1, stamp, image: left },
        ];
        streams.into_iter().skip(usize::from(frame == 4)).collect()
    }

    fn record(&self, path: &Path, pair: Option<RawCalibration>, keep: impl Fn(&Raw) -> bool) {
        let mut info = Generated::new(self.colour.clone()).info().clone();
        info.calibration = self.calibration;
        let mut file = McapWriter::create(path, true, &info, pair).unwrap();
        let streams = (0..Self::FRAMES).flat_map(|frame| self.streams(frame));
        streams.filter(keep).for_each(|raw| file.write(&raw).unwrap());
        file.finish().unwrap();
    }
}

#[test]
fn a_recorded_infrared_pair_gives_depth() {
    let rig = Rig::new();
    let parent = tempfile::tempdir().unwrap();
    let path = parent.path().join("camera.mcap");
    let assert_tracks = |flags: &str, scene: &Scene| {
        let run = Run::new();
        run.replay(&path, flags).assert(0, &["1 infrared image(s) lack", "95.0 mm"]);
        let poses = run.trajectory("trajectory.txt").poses().to_vec();
        assert_eq!(poses.len(), Rig::FRAMES - 1);
        let truth = scene.world_from_camera(0).inv_mul(&scene.world_from_camera(Rig::FRAMES - 1));
        let error_m =
            truth.inv_mul(&poses[0].1.inv_mul(&poses[poses.len() - 1].1)).translation.vector.norm();
        assert!(error_m < 0.1 * truth.translation.vector.norm(), "{error_m} m");
    };
    rig.record(&path, Some(rig.pair()), |_| true);
    assert_tracks("--depth stereo", &rig.colour);
    Run::new().replay(&path, "").assert(1, &["no frame was tracked"]);
    rig.record(&path, Some(rig.pair()), |raw| matches!(raw, Raw::Infrared { .. }));
    assert_tracks("", &rig.infrared);

    rig.record(&path, Some(rig.pair()), |raw| !matches!(raw, Raw::Infrared { index: 2, .. }));
    Run::new().replay(&path, "--depth stereo").assert(1, &["has no infrared pair", "--infrared"]);
    rig.record(&path, None, |_| true);
    Run::new().replay(&path, "--depth stereo").assert(1, &["baseline is not stated"]);
}

#[test]
fn a_camera_delivers_its_pair_with_the_colour_of_the_same_moment() {
    let rig = Rig::new();
    let samples = (0..Rig::FRAMES).flat_map(|frame| {
        rig.streams(frame).into_iter().map(move |raw| Tick::steady(frame).sample(|_| raw))
    });
    let take = Take { calibration: rig.calibration, steps: vec![Step::Deliver(samples.collect())] };
    let mut request = request_without_watchdog();
    request.stereo = true;
    let idle = Scripted::playback(Take { calibration: rig.calibration, steps: Vec::new() });
    let opened = source::camera::open(idle, &request).unwrap();
    assert_eq!(opened.info().baseline_m, Some(Scene::BASELINE_M));
    let frames = capture_all(Scripted::playback(take), &request).frames;
    assert_eq!(frames.len(), Rig::FRAMES - 1);
    for image in frames.into_iter().map(|frame| frame.decode().unwrap()) {
        let frame = (0..Rig::FRAMES).find(|&i| rig.colour.render(i).colour() == image.colour());
        assert!(image.pair() == rig.infrared.render_stereo(frame.unwrap()).pair());
    }
}

/// In these files the right image is the left one, warped by the recorded depth.
#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_sdk_recordings_give_their_own_depth_from_their_pair() {
    for name in
        ["sdk2.56.5_rgb8_lz4.bag", "sdk2.58.4_rgb8_compressed.db3", "sdk2.59.2_yuyv_compressed.db3"]
    {
        let [sensor, stereo] = [false, true].map(|stereo| {
            let path = common::real_data(&format!("recordings/{name}"));
            let topics = Topics::default().with_stereo(stereo);
            let mut source = source::open_topics(path, &Default::default(), &topics).unwrap();
            let calibration = source.info().calibration;
            let mut depth =
                StereoDepth::new(&common::backend(), &StereoSettings::default(), &calibration);
            let image = depth.complete(source.next_frame().unwrap().decode().unwrap()).unwrap();
            image.depth().map(|&raw| f64::from(raw) / calibration.depth_units_per_metre)
        });
        let both = sensor.pixels().iter().zip(stereo.pixels()).filter(|(a, b)| **a * **b > 0.0);
        let mut ratios: Vec<f64> = both.map(|(sensor, stereo)| stereo / sensor).collect();
        ratios.sort_by(f64::total_cmp);
        let median = ratios[ratios.len() / 2];
        assert!(ratios.len() > 30_000 && (median - 1.0).abs() < 0.03, "{name}: {median}");
    }
    let without = common::real_data("recordings/d435_2018.bag");
    Run::new().replay(&without, "--depth stereo").assert(1, &["has no infrared pair"]);
}

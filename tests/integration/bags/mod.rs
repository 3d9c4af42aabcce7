//! RealSense and ROS recordings: generated ones in every container, and the SDK's own.

mod clip;
mod clocks;
mod damage;
mod drivers;
mod encodings;
mod real;
mod tracking;
mod write;

use crate::common::assert_says;
use crate::common::program::{Ended, Run, bundleflow};
use bundleflow::geometry::{Calibration, Intrinsics, LensModel, Size};
use bundleflow::image::RgbdImage;
use bundleflow::source::{self, CalibrationOverride, SourceInfo, StreamKind, Topics};
use clip::{CAMERA_INFO, COLOUR, Clip, DEPTH, LENS, SIZE, stamp_ns};
use mcap::{Compression, WriteOptions};
use std::fs;
use std::path::{Path, PathBuf};
use write::{Body, Message};

type Frames = Vec<(i64, RgbdImage)>;

/// A folder whose name would break a careless URI.
fn scratch() -> tempfile::TempDir {
    tempfile::Builder::new().prefix("é 100% #bags").tempdir().unwrap()
}

/// Every frame that decodes. The others are added to the warnings.
fn read_with(
    path: &Path,
    given: &CalibrationOverride,
    topics: &Topics,
) -> Result<(SourceInfo, Frames), String> {
    let mut source = source::open_topics(path, given, topics).map_err(|e| e.to_string())?;
    let mut info = source.info().clone();
    let mut frames = Vec::new();
    while let Some(frame) = source.next_frame() {
        let nanos = frame.stamp.nanos;
        match frame.decode() {
            Ok(image) => frames.push((nanos, image)),
            Err(error) => info.warnings.push(error.to_string()),
        }
    }
    assert!(frames.is_sorted_by(|a, b| a.0 < b.0));
    Ok((info, frames))
}

fn read(path: &Path) -> Result<(SourceInfo, Frames), String> {
    read_with(path, &CalibrationOverride::default(), &Topics::default())
}

fn save(folder: &Path, name: &str, bytes: &[u8]) -> PathBuf {
    fs::write(folder.join(name), bytes).unwrap();
    folder.join(name)
}

fn read_bytes(bytes: &[u8]) -> Result<(SourceInfo, Frames), String> {
    read(&save(scratch().path(), "a.bag", bytes))
}

fn as_mcap(chunks: &[Vec<Message>]) -> Vec<u8> {
    write::mcap(chunks, WriteOptions::new(), &[]).bytes
}

fn without(mut chunks: Vec<Vec<Message>>, word: &str) -> Vec<Vec<Message>> {
    chunks.iter_mut().for_each(|chunk| chunk.retain(|message| !message.topic.contains(word)));
    chunks
}

#[track_caller]
fn assert_calibration(found: &Calibration, expected: &Calibration) {
    assert_eq!(found.depth_units_per_metre, expected.depth_units_per_metre);
    assert_eq!(found.colour, expected.colour);
    assert_eq!(found.depth_size(SIZE), expected.depth_size(SIZE));
    let [found, expected] = [found, expected].map(|calibration| calibration.depth.unwrap());
    assert_eq!(found.intrinsics, expected.intrinsics);
    let error = found.colour_from_depth().inverse() * expected.colour_from_depth();
    assert!(error.translation.vector.norm() + error.rotation.angle() < 1e-7, "{found:?}");
}

/// The clip in every container, with the name of its format. No name has a telling extension.
fn every_container(clip: &Clip, folder: &Path) -> Vec<(PathBuf, &'static str)> {
    let mut files = Vec::new();
    let mut add = |format, bytes: Vec<u8>| {
        files.push((save(folder, &files.len().to_string(), &bytes), format));
    };
    for compression in ["none", "lz4", "bz2"] {
        add("ROS 1 bag", write::ros1(&clip.ros(false), compression, true).bytes);
    }
    add("RealSense .bag", write::ros1(&clip.sdk(false), "lz4", true).bytes);
    for compression in [None, Some(Compression::Lz4), Some(Compression::Zstd)] {
        let options = WriteOptions::new();
        let one_chunk = [clip.ros(true).concat()];
        add("MCAP", write::mcap(&one_chunk, options.compression(compression), &[]).bytes);
    }
    add("MCAP", write::mcap(&clip.ros(true), WriteOptions::new().use_chunks(false), &[]).bytes);
    for (format, chunks) in
        [("ROS 2 SQLite bag", clip.ros(true)), ("RealSense .db3", clip.sdk(true))]
    {
        let path = folder.join(files.len().to_string());
        write::sqlite(&path, &chunks);
        files.push((path, format));
    }
    files
}

#[test]
fn every_container_gives_back_frames_and_calibration_and_is_not_modified() {
    let clip = Clip::patterned(8);
    let folder = scratch();
    let files = every_container(&clip, folder.path());
    for (path, format) in &files {
        let before = fs::read(path).unwrap();
        let (info, frames) = read(path).unwrap();
        assert_eq!((&*info.format, info.frames, info.size), (*format, Some(8), SIZE));
        assert!(frames == clip.frames && info.warnings.is_empty(), "{info:?}");
        assert_calibration(&info.calibration, &clip.calibration);
        assert_says(&info.calibration_origin, &["camera_info", "extrinsics from", "scale from"]);
        let name = format.starts_with("RealSense").then_some("Intel RealSense D435");
        assert_eq!(info.camera.as_deref(), name);
        let depth = info.streams.iter().find(|stream| stream.kind == StreamKind::Depth).unwrap();
        assert_eq!((depth.count, depth.size), (Some(8), Some(Size::new(20, 16))));
        assert!((depth.rate_hz.unwrap() - 30.0).abs() < 0.01);
        assert_eq!(source::frame_stamps(path).unwrap().len(), 8);
        assert!(source::reference(path).unwrap().is_none());
        assert!(fs::read(path).unwrap() == before);
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), files.len());
}

#[test]
fn a_slow_reader_gets_every_frame_once_and_seeking_equals_reading() {
    let clip = Clip::patterned(5);
    let folder = scratch();
    std::thread::scope(|threads| {
        for (path, _) in every_container(&clip, folder.path()) {
            let clip = &clip;
            threads.spawn(move || {
                let open = || source::open(&path, &CalibrationOverride::default()).unwrap();
                let mut source = open();
                for (position, (nanos, image)) in clip.frames.iter().enumerate() {
                    std::thread::sleep(std::time::Duration::from_millis(200));
                    let frame = source.next_frame().unwrap();
                    assert_eq!((frame.position, frame.stamp.nanos), (position, *nanos));
                    assert!(frame.decode().unwrap() == *image);
                }
                assert!(source.next_frame().is_none() && source.next_frame().is_none());

                let mut source = open();
                let pending: Vec<_> = std::iter::from_fn(|| source.next_frame()).collect();
                drop(source);
                for frame in pending.into_iter().rev().step_by(2) {
                    assert!(clip.frames[frame.position].1 == frame.decode().unwrap());
                }
            });
        }
    });
}

#[test]
fn a_split_recording_is_read_in_the_order_of_its_numbers() {
    let clip = Clip::patterned(11);
    let folder = scratch();
    for (i, chunk) in clip.ros(true).into_iter().enumerate() {
        save(folder.path(), &format!("run_{i}.mcap"), &as_mcap(&[chunk]));
    }
    let (info, frames) = read(folder.path()).unwrap();
    assert!(frames == clip.frames && info.warnings.is_empty(), "{info:?}");

    save(folder.path(), "run_12.mcap", b"");
    save(folder.path(), "metadata.yaml", b"  relative_file_paths:\n    - run_3.mcap\n");
    fs::remove_file(folder.path().join("run_3.mcap")).unwrap();
    let (info, frames) = read(folder.path()).unwrap();
    assert_eq!(frames.len(), 10);
    assert_says(&info.warnings.concat(), &["run_3.mcap, which is absent", "run_12.mcap: is empty"]);

    // Recordings that merely share a folder are not one.
    fs::remove_file(folder.path().join("metadata.yaml")).unwrap();
    save(folder.path(), "other_0.mcap", &as_mcap(&clip.ros(true)));
    assert!(read(folder.path()).is_err());
}

#[test]
fn topics_are_chosen_by_content_or_by_flag() {
    let clip = Clip::patterned(3);
    let folder = scratch();
    let mut chunks = clip.ros(true);
    for (i, chunk) in chunks.iter_mut().skip(1).enumerate() {
        let image = |topic, encoding, data: &[u8]| {
            let body = Body::new(true).header(stamp_ns(i), "color");
            body.image(SIZE, encoding, false, data).on(topic, clip::IMAGE, stamp_ns(i))
        };
        let flat = [7; 2 * SIZE.area()];
        chunk.push(image("/camera/aligned_depth_to_color/image_raw", "16UC1", &flat));
        chunk.push(image("/camera/infra1/image_rect_raw", "16UC1", &flat));
        chunk.push(image("/back/color/image_raw", "rgb8", &[9; 3 * SIZE.area()]));
    }
    let path = save(folder.path(), "a.mcap", &as_mcap(&chunks));
    let (info, frames) = read(&path).unwrap();
    assert_eq!(info.calibration, Calibration::registered(LENS, 1000.0));
    assert_eq!(frames[0].1.colour(), clip.frames[0].1.colour());
    assert_eq!(frames[0].1.depth()[[0, 0]], 0x0707);
    assert_says(&info.warnings.concat(), &["`Topics::colour` can choose /back", DEPTH]);
    assert!(!info.warnings.concat().contains("infra1"));

    let topics =
        Topics::default().with_colour(Some(COLOUR[1..].into())).with_depth(Some(DEPTH.into()));
    let (info, frames) = read_with(&path, &CalibrationOverride::default(), &topics).unwrap();
    assert!(frames == clip.frames && info.warnings.is_empty());
    Run::new().replay(&path, "--depth-topic /deep").assert(1, &["no images on /deep", DEPTH]);
    let flags = "--colour-topic /back/color/image_raw --depth-topic /camera/depth/image_rect_raw";
    Run::new().replay(&path, flags).assert(1, &["/back/color/camera_info", "--intrinsics"]);
}

#[test]
fn extrinsics_come_from_their_own_topic_too() {
    let clip = Clip::patterned(2);
    let colour_from_depth = clip.calibration.depth.unwrap().colour_from_depth();
    for cdr in [false, true] {
        let mut chunks = without(clip.ros(cdr), "tf_static");
        let body = if cdr { Body::new(cdr) } else { Body::new(cdr).header(0, "extrinsics") };
        let body = body.floats(colour_from_depth.rotation.to_rotation_matrix().matrix().as_slice());
        let body = body.floats(colour_from_depth.translation.vector.as_slice());
        chunks[0].push(body.on("/camera/extrinsics/depth_to_color", "camera/Extrinsics", 1));
        let bytes = if cdr { as_mcap(&chunks) } else { write::ros1(&chunks, "none", true).bytes };
        assert_calibration(&read_bytes(&bytes).unwrap().0.calibration, &clip.calibration);
    }
}

#[test]
fn what_a_recording_does_not_state_is_asked_for() {
    let clip = Clip::patterned(2);
    let refusal = |word| read_bytes(&as_mcap(&without(clip.ros(true), word))).unwrap_err();
    assert_says(
        &refusal("color/camera_info"),
        &["color/camera_info", "`CalibrationOverride::intrinsics`"],
    );
    assert_says(&refusal("tf_static"), &["/tf_static", "`CalibrationOverride::calibration`"]);
    assert_says(&refusal("depth"), &["no depth images", "`Topics::depth`", COLOUR]);

    let mut unitless = clip.clone();
    unitless.calibration.depth_units_per_metre = f64::INFINITY;
    let folder = scratch();
    let path = save(folder.path(), "a", &write::ros1(&unitless.sdk(false), "none", true).bytes);
    assert_says(
        &read(&path).unwrap_err(),
        &["does not state the unit", "`CalibrationOverride::depth_units_per_metre`"],
    );
    let given = CalibrationOverride::NONE.with_depth_units_per_metre(Some(4000.0));
    let (info, frames) = read_with(&path, &given, &Topics::default()).unwrap();
    assert!(info.calibration.depth_units_per_metre == 4000.0 && frames == clip.frames);
}

#[test]
fn info_describes_a_recording_whose_calibration_is_incomplete() {
    let mut clip = Clip::patterned(2);
    let folder = scratch();
    let describe = |chunks: Vec<Vec<Message>>, words: &[&str]| {
        let path = save(folder.path(), "a.bag", &write::ros1(&chunks, "none", true).bytes);
        let text = Ended::of(bundleflow().arg("info").arg(&path)).assert(0, words).stdout;
        assert_says(&text, &["2 of 32x24", "20x16", "unknown"]);
        let json = Ended::of(bundleflow().args(["info", "--json"]).arg(&path)).stdout;
        serde_json::from_str::<serde_json::Value>(&json).unwrap()
    };
    for (word, remedy) in [("color/camera_info", "--intrinsics"), ("tf_static", "/tf_static")] {
        let json = describe(without(clip.ros(false), word), &[remedy]);
        assert!(json["calibration"].is_null() && json["depth_units_per_metre"] == 1000.0, "{json}");
    }
    clip.calibration.depth_units_per_metre = f64::INFINITY;
    let json = describe(clip.sdk(false), &["--depth-scale"]);
    assert!(json["depth_units_per_metre"].is_null() && json["calibration"]["colour"]["fx"] == 30.0);
    describe(without(clip.sdk(false), "camera_info"), &["--depth-scale", "--intrinsics"]);
}

#[test]
fn a_configured_calibration_that_contradicts_the_recording_is_pointed_out() {
    let clip = Clip::patterned(2);
    let folder = scratch();
    let path = save(folder.path(), "a.mcap", &as_mcap(&clip.ros(true)));
    let warnings = |change: fn(&mut Calibration)| {
        let mut calibration = clip.calibration;
        change(&mut calibration);
        let given = CalibrationOverride::NONE.with_calibration(Some(calibration));
        read_with(&path, &given, &Topics::default()).unwrap().0.warnings.concat()
    };
    assert_eq!(warnings(|_| {}), "");
    assert_says(&warnings(|stale| stale.colour.fx *= 1.1), &["differs", "color/camera_info"]);
    assert_says(&warnings(|stale| stale.depth_units_per_metre = 500.0), &["500", "(1000, from"]);
    let moved = warnings(|stale| stale.depth.as_mut().unwrap().translation_m[0] = 0.059);
    assert_says(&moved, &["differs"]);
}

#[test]
fn a_channel_may_state_its_unit_and_camera() {
    let facts = [("depth_units_per_metre", "10000"), ("camera", "Intel RealSense D405")];
    let file = write::mcap(&Clip::patterned(2).ros(true), WriteOptions::new(), &facts);
    let (info, _) = read_bytes(&file.bytes).unwrap();
    assert_eq!(info.calibration.depth_units_per_metre, 10000.0);
    assert_eq!(info.camera.as_deref(), Some(facts[1].1));
}

#[test]
fn a_unit_that_changes_is_followed_and_never_wraps() {
    let mut clip = Clip::patterned(3);
    let mut chunks = clip.sdk(false);
    for (frame, units) in [(1, 250.0), (2, 10.0)] {
        clip.calibration.depth_units_per_metre = units;
        chunks[frame + 1] = clip.sdk(false).remove(frame + 1);
    }
    let (_, frames) = read_bytes(&write::ros1(&chunks, "none", true).bytes).unwrap();
    assert_eq!(*frames[1].1.depth(), clip.frames[1].1.depth().map(|steps| steps * 4));
    let expected = clip.frames[2].1.depth().map(|steps| steps.checked_mul(100).unwrap_or(0));
    assert!(*frames[2].1.depth() == expected && expected.pixels().contains(&0));
}

#[test]
fn lens_models_are_told_apart() {
    let mut clip = Clip::patterned(1);
    let distorted = LENS.with_distortion([-0.05, 0.06, 0.001, -0.002, -0.02]);
    clip.calibration.colour = distorted.with_model(LensModel::InverseBrownConrady);
    let (info, _) = read_bytes(&write::ros1(&clip.sdk(false), "none", true).bytes).unwrap();
    assert_eq!(info.calibration.colour, clip.calibration.colour);

    let lens = |size, lens: &Intrinsics, model, distortion: &[f64]| {
        let mut chunks = without(clip.ros(true), "color/camera_info");
        let info = Body::new(true).header(0, "color").lens(size, lens, model, distortion);
        chunks[0].push(info.on("/camera/color/camera_info", CAMERA_INFO, 1));
        read_bytes(&as_mcap(&chunks)).map(|(info, _)| info.calibration.colour)
    };
    assert_eq!(lens(SIZE, &LENS, "plumb_bob", &distorted.distortion), Ok(distorted));
    assert_eq!(
        lens(SIZE, &LENS, "equidistant", &[0.0; 4]).unwrap().model,
        LensModel::KannalaBrandt4
    );
    assert_says(&lens(SIZE, &LENS, "omni", &[0.1]).unwrap_err(), &["`omni`"]);
    let doubled = Intrinsics::pinhole(60.0, 62.0, 31.5, 23.5);
    assert_eq!(lens(Size::new(64, 48), &doubled, "", &[]), Ok(LENS));
    assert_says(&lens(Size::new(64, 36), &doubled, "", &[]).unwrap_err(), &["64x36", "32x24"]);

    // These are like an Azure Kinect's, of which the first five alone would be far off.
    let rational = [0.5, -2.7, 0.0, 0.0, 1.6, 0.4, -2.5, 1.5];
    let fitted = lens(SIZE, &LENS, "rational_polynomial", &rational).unwrap();
    for x in [0.2f64, 0.4, 0.6] {
        let series = |a, b, c| 1.0 + a * x.powi(2) + b * x.powi(4) + c * x.powi(6);
        let expected = LENS.cx + LENS.fx * x * series(0.5, -2.7, 1.6) / series(0.4, -2.5, 1.5);
        assert!((fitted.project([x, 0.0])[0] - expected).abs() < 0.02, "{fitted:?}");
    }
}

use super::sections::{self, EDGE, HEAD, KEYFRAME, LAST, Tag, VIEW};
use super::*;
use crate::estimator::Pass;
use crate::geometry::{
    Calibration, Intrinsics, PARAMETERS, Pinhole, Pose, SensorModel, Size, Stamp,
};
use crate::image::{Image, RgbdImage};
use crate::map::{EdgeKind, Map, MapSettings};
use crate::pipeline::{Settings, Setup};
use crate::tracking::Mapper;
use crate::vision::correction::Correction;
use crate::vision::device::Cpu;
use crate::vision::frame::{Keypoint, Layout};
use crate::vision::host_keyframe::HostKeyframe;
use nalgebra::Matrix6;
use std::fs;

const SIZE: Size = Size::new(32, 32);
const LENS: Intrinsics = Intrinsics::pinhole(30.0, 30.0, 15.5, 15.5);
const SHUTTER_MOTION: ShutterMotion = ShutterMotion([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.02, -0.01]);

fn correction() -> Correction {
    Correction { colour_zoom: 1.02, bias_per_m: [0.003; 35], ..Correction::none() }
}

fn sensor() -> SavedSensor {
    SavedSensor { stated: calibration(), model: SensorModel([0.01; PARAMETERS].into()) }
}

fn head() -> Head {
    let camera = Pinhole::new(&LENS, SIZE);
    Head { camera, grid: camera.halved().halved(), keyframes: 3, edges: 2 }
}

fn keyframe(key: usize) -> SavedKeyframe {
    let world_from_camera = Pose::translation(0.5 * key as f64, 0.0, 0.0);
    SavedKeyframe {
        stamp: Stamp::from_nanos(key as i64 - 1),
        segment: 4,
        world_from_camera,
        gravity: None,
    }
}

fn image() -> RgbdImage {
    let depth = Image::from_fn(SIZE, |x, y| (2000 * x + y) as u16);
    RgbdImage::unregistered(Image::filled(SIZE, [200, 100, 50]), depth).with_depth_delay_s(0.004)
}

fn information() -> Matrix6<f64> {
    (Matrix6::identity() * 1e4).add_scalar(7.0)
}

fn calibration() -> Calibration {
    Calibration::registered(LENS.with_distortion([0.1, -0.2, 0.0, 0.001, 1.0 / 3.0]), 5000.0)
}

/// Three keyframes in a row, the middle one evicted.
fn write_small(path: &Path) {
    let size = head().grid.size();
    let view = HostKeyframe {
        keypoints: vec![Keypoint { x: 3.5, y: 20.25, depth_m: 1.5, scale_px: 2.0 }; 2],
        descriptors: vec![[28; 128], std::array::from_fn(|index| index as u8)],
        keypoint_odds: vec![-5, 40],
        depth_m: Image::from_fn(size, |x, _| 1.0 + 0.01 * x as f32),
        intensity: Image::from_fn(size, |_, y| 30.25 * y as f32),
        odds: Image::from_fn(size, |x, y| x as i8 - y as i8),
    };
    let mut file = MapWriter::create(path, &head()).unwrap();
    file.sensor(&sensor()).unwrap();
    for key in 0..3 {
        file.keyframe(&keyframe(key)).unwrap();
        if key != 1 {
            file.view(&view).unwrap();
            let shutter_motion = (key == 2).then_some(SHUTTER_MOTION);
            file.photo(&encode_photo(&image(), &calibration(), shutter_motion).unwrap()).unwrap();
        }
        if key == 0 {
            file.correction(&correction()).unwrap();
        }
    }
    for source in 1..3 {
        let edge = SavedEdge {
            source,
            target: source - 1,
            kind: EdgeKind::Loop,
            overlap: 0.5,
            target_from_source: keyframe(1).world_from_camera,
            information: information(),
        };
        file.edge(&edge).unwrap();
    }
    file.finish().unwrap();
}

type Sections = Vec<(Tag, Vec<u8>)>;

struct Sample {
    path: PathBuf,
    bytes: Vec<u8>,
    folder: tempfile::TempDir,
}

impl Sample {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(SavedMap::FILE_NAME);
        write_small(&path);
        Self { bytes: fs::read(&path).unwrap(), path, folder }
    }

    fn open(&self, bytes: &[u8]) -> Result<SavedMap> {
        fs::write(&self.path, bytes).unwrap();
        SavedMap::open(&self.path).map_err(|error| error.fault)
    }

    /// Opens the sample after `change` has edited its sections, with all checksums recomputed.
    fn open_changed(&self, change: impl FnOnce(&mut Sections)) -> Result<SavedMap> {
        let mut rest = &self.bytes[12..];
        let mut all = Sections::new();
        while rest.len() > 24 {
            let mut payload = Vec::new();
            all.push((sections::read(&mut rest, u64::MAX, &mut payload).unwrap().0, payload));
        }
        change(&mut all);
        let mut bytes = self.bytes[..12].to_vec();
        let mut sums = Vec::new();
        for (tag, payload) in all {
            sums.extend(sections::write(&mut bytes, tag, &payload).unwrap().to_le_bytes());
        }
        let length = bytes.len() as u64 + 24;
        let sum = crc32fast::hash(&sums);
        let last = [&length.to_le_bytes()[..], &sum.to_le_bytes()].concat();
        sections::write(&mut bytes, LAST, &last).unwrap();
        self.open(&bytes)
    }
}

#[test]
fn what_is_written_is_read() {
    let sample = Sample::new();
    let map = SavedMap::open(sample.folder.path()).unwrap();
    assert_eq!((map.keyframes(), map.kept_keyframes()), (&[0, 1, 2].map(keyframe)[..], 2));
    let edge = map.edges()[1];
    assert_eq!((edge.source, edge.target, edge.kind, edge.overlap), (2, 1, EdgeKind::Loop, 0.5));
    assert_eq!(edge.information, information());
    let view = map.view(2).unwrap().unwrap();
    assert_eq!(
        (view.keypoints[1].y, view.descriptors[1][127], view.keypoint_odds[0]),
        (20.25, 127, -5)
    );
    assert_eq!((view.depth_m[[2, 5]], view.intensity[[2, 5]]), (1.02, 151.25));

    // Replacing the file does not disturb the open map.
    MapWriter::create(&sample.path, &Head { keyframes: 0, edges: 0, ..head() })
        .unwrap()
        .finish()
        .unwrap();
    let photo = map.photo(2).unwrap().unwrap();
    assert_eq!((photo.image.depth(), photo.image.depth_delay_s()), (image().depth(), 0.004));
    assert!(photo.image.colour()[[9, 9]][0].abs_diff(200) <= 2);
    assert_eq!((photo.calibration, photo.odds[[2, 5]]), (calibration(), -3));
    assert_eq!(map.sensor(), Some(sensor()));
    let Correction { angular_velocity_rad_per_s, readout_s, .. } = photo.correction;
    assert_eq!((angular_velocity_rad_per_s, readout_s), ([0.4, 0.5, 0.6], 0.02));
    assert_eq!(map.photo(0).unwrap().unwrap().correction, correction());
    assert!(map.photo(1).unwrap().is_none() && map.photo(3).unwrap().is_none());
}

#[test]
fn an_unfinished_write_leaves_the_earlier_file() {
    let sample = Sample::new();
    MapWriter::create(&sample.path, &head()).unwrap().keyframe(&keyframe(0)).unwrap();
    assert_eq!(fs::read(&sample.path).unwrap(), sample.bytes);
    assert_eq!(fs::read_dir(sample.folder.path()).unwrap().count(), 1);
}

#[test]
fn every_flipped_bit_and_every_cut_is_refused() {
    let sample = Sample::new();
    for at in 0..sample.bytes.len() {
        let mut flipped = sample.bytes.clone();
        flipped[at] ^= 1 << (at % 8);
        assert!(sample.open(&flipped).is_err(), "byte {at} was flipped");
        assert!(sample.open(&sample.bytes[..at]).is_err(), "it was cut at {at}");
    }
    assert!(sample.open(&sample.bytes.repeat(2)).is_err());
    assert!(sample.open(&sample.bytes).is_ok());
}

#[test]
fn each_refusal_says_why() {
    let sample = Sample::new();
    let refusal = |opened: Result<SavedMap>, words: &str| {
        let text = opened.unwrap_err().to_string();
        assert!(text.contains(words), "`{words}` is not in: {text}");
    };
    let with_number = |tag: Tag, at: usize, number: u32| {
        sample.open_changed(|all| {
            let (_, payload) = all.iter_mut().find(|section| section.0 == tag).unwrap();
            payload[at..at + 4].copy_from_slice(&number.to_le_bytes());
        })
    };
    refusal(sample.open(b"# timestamp tx ty tz"), "is not a map");
    refusal(sample.open(&sample.bytes[..900]), "cut short");
    refusal(sample.open(&[&MAGIC[..], &[2, 0, 0, 0], &sample.bytes[12..]].concat()), "version 2");
    refusal(
        sample.open(&[&sample.bytes[..16], &[255; 4], &sample.bytes[20..]].concat()),
        "512 MiB",
    );
    refusal(with_number(HEAD, 0, u32::MAX), "10 million keyframes");
    refusal(with_number(HEAD, 4, 3), "edges are missing");
    refusal(with_number(HEAD, 8, 2), "descriptors of kind 2");
    refusal(with_number(HEAD, 36, 8193), "from 2 to 8192");
    refusal(with_number(VIEW, 0, 65_536), "65,535 keypoints");
    refusal(with_number(VIEW, 4, f32::NAN.to_bits()), "impossible keypoint");
    refusal(with_number(KEYFRAME, 8, 5), "of its segment");
    refusal(with_number(EDGE, 0, 3), "earlier keyframe");
    refusal(sample.open_changed(|all| all.swap(2, 3)), "out of place");
    refusal(sample.open_changed(|all| all.insert(1, (*b"IMUS", vec![1]))), "`IMUS`");
    assert!(sample.open_changed(|all| all.insert(1, (*b"note", vec![1]))).is_ok());
}

/// The checksums are recomputed, so that the mutations reach the decoders.
#[test]
fn no_mutation_panics_a_reader_or_the_solver() {
    let sample = Sample::new();
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut below = move |limit: usize| {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % limit
    };
    let layout = Layout::new(Pinhole::new(&LENS, SIZE), 16);
    let camera = Setup::new(&Cpu, &Settings::default(), &calibration(), SIZE).unwrap().camera(None);
    let extremes =
        [0, 1, u32::MAX, i32::MAX as u32, 0x7f80_0000, 0x7fe0_0000, 0x4400_0000, 0xc3f0_0000];
    let rounds = 4000;
    let mut opened = 0;
    for _ in 0..rounds {
        let mutant = sample.open_changed(|all| {
            for _ in 0..1 + below(3) {
                let (index, other) = (below(all.len()), below(all.len()));
                let payload = &mut all[index].1;
                let at = below(payload.len() + 1);
                let word = extremes[below(extremes.len())];
                match below(12) {
                    0 => payload.truncate(at),
                    1 => payload.insert(at, 0),
                    2 => all.swap(index, other),
                    3 => all.insert(index, all[other].clone()),
                    4 => drop(all.remove(index)),
                    5..9 => {
                        payload.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << below(8))
                    }
                    _ => payload
                        .iter_mut()
                        .skip(at / 4 * 4)
                        .zip(word.to_le_bytes())
                        .for_each(|(old, new)| *old = new),
                }
            }
        });
        let Ok(saved) = mutant else { continue };
        opened += 1;
        let settings = MapSettings::default();
        _ = saved.check(&settings, &calibration(), SIZE);
        for key in 0..3 {
            _ = saved.photo(key);
            if let Some(view) = saved.view(key).unwrap() {
                let view = view.resampled([saved.head().camera, saved.head().grid], &layout.grids);
                view.upload(&Cpu, &layout).unwrap();
            }
        }
        let mut mapper = Mapper::new(Map::load(&[saved], false), settings, camera.clone());
        let solution = mapper.global_problem(Pass::First).unwrap().solve();
        mapper.adopt_keyframes(solution);
    }
    assert!(opened > rounds / 10 && opened < rounds * 9 / 10, "{opened} opened");
}

//! `.sens` files, intact and damaged.

use super::Recording;
use super::layouts::{LARGE, LARGE_LENS, LENS, SMALL, colour_from_depth};
use super::room::{self, assert_fits, lens_matrix, pose};
use crate::common::program::{Ended, bundleflow};
use bundleflow::geometry::{Intrinsics, Pose, Size, Stamp};
use bundleflow::image::{Image, RgbdImage, write_colour};
use bundleflow::source::{self, SourceError};
use std::io::Write;

const FRAMES: usize = 4;
const NAME: &str = "Kinect";
const CODECS_AT: usize = 12 + NAME.len() + 4 * 64;
const LENGTHS_AT: usize = 80;

struct File {
    bytes: Vec<u8>,
    /// Where each frame begins, and where the last ends.
    starts: Vec<usize>,
    folder: Recording,
}

/// The stamps and images of the frames that decode, and every warning and error.
type Replay = (Vec<(Stamp, RgbdImage)>, String);

impl File {
    fn new(cameras: [(Intrinsics, Size); 2], codecs: [u32; 2], step_us: u64) -> Self {
        let folder = Recording::named("scans");
        let floats =
            |values: &[f64]| Vec::from_iter(values.iter().flat_map(|&v| (v as f32).to_le_bytes()));
        let rows = |pose: Pose| floats(pose.to_matrix().transpose().as_slice());
        let [(colour_lens, colour_size), (lens, size)] = cameras;
        let mut bytes =
            [&4u32.to_le_bytes()[..], &(NAME.len() as u64).to_le_bytes(), NAME.as_bytes()].concat();
        bytes.extend([floats(&lens_matrix(&colour_lens)), rows(Pose::identity())].concat());
        bytes.extend([floats(&lens_matrix(&lens)), rows(colour_from_depth())].concat());
        let sides = [colour_size.width, colour_size.height, size.width, size.height];
        bytes.extend(
            codecs.into_iter().chain(sides.map(|side| side as u32)).flat_map(u32::to_le_bytes),
        );
        bytes.extend([&floats(&[2000.0])[..], &(FRAMES as u64).to_le_bytes()].concat());

        let mut starts = vec![bytes.len()];
        for n in 0..FRAMES {
            let picture = Image::filled(colour_size, [n as u8 * 50; 3]);
            let path = folder.file(if codecs[0] == 1 { "colour.png" } else { "colour.jpg" });
            write_colour(&path, &picture).unwrap();
            let colour = match codecs[0] {
                0 => picture.pixels().as_flattened().to_vec(),
                _ => std::fs::read(path).unwrap(),
            };
            let depth = room::depth(&lens, size, &pose(n), 2000.0).map(|raw| raw.to_le_bytes());
            let mut depth = depth.pixels().as_flattened().to_vec();
            if codecs[1] == 1 {
                let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
                encoder.write_all(&depth).unwrap();
                depth = encoder.finish().unwrap();
            }
            bytes.extend(if n == 1 { floats(&[f64::NEG_INFINITY; 16]) } else { rows(pose(n)) });
            let time = (n as u64 + 1) * step_us;
            bytes.extend(
                [time, time, colour.len() as u64, depth.len() as u64]
                    .map(u64::to_le_bytes)
                    .concat(),
            );
            bytes.extend([colour, depth].concat());
            starts.push(bytes.len());
        }
        bytes.extend([&2u64.to_le_bytes()[..], &[0; 256]].concat());
        Self { bytes, starts, folder }
    }

    fn tiny() -> Self {
        Self::new([(super::LENS, super::SIZE); 2], [1, 1], 0)
    }

    fn replay(&self, bytes: &[u8]) -> Result<Replay, SourceError> {
        self.folder.text("scan.SENS", bytes);
        let mut source = source::open(self.folder.file("scan.SENS"), &Default::default())?;
        let mut frames = Vec::new();
        let mut said = source.info().warnings.concat();
        while let Some(frame) = source.next_frame() {
            match (frame.stamp, frame.decode()) {
                (stamp, Ok(image)) => frames.push((stamp, image)),
                (_, Err(error)) => said += &error.to_string(),
            }
        }
        Ok((frames, said))
    }

    fn with(&self, at: usize, bytes: &[u8]) -> Vec<u8> {
        [&self.bytes[..at], bytes, &self.bytes[at + bytes.len()..]].concat()
    }
}

#[test]
fn sens_files_fit_their_poses_in_every_codec() {
    for (codecs, step_us, last_ns) in
        [([2, 1], 0, 100_000_000), ([0, 0], 7, 28_000), ([1, 1], 9, 36_000)]
    {
        let file = File::new([(LARGE_LENS, LARGE), (LENS, SMALL)], codecs, step_us);
        let (frames, said) = file.replay(&file.bytes).unwrap();
        let (stamp, image) = &frames[3];
        assert_eq!((stamp.nanos, image.size(), image.colour()[[5, 5]]), (last_ns, LARGE, [150; 3]));
        assert_eq!((image.depth(), &*said), (&room::depth(&LENS, SMALL, &pose(3), 2000.0), ""));
        let info = assert_fits(&file.folder.file("scan.SENS"), ".sens file");
        assert_eq!((info.calibration.colour, info.streams[2].count), (LARGE_LENS, Some(2)));
    }
}

#[test]
fn a_sens_file_cut_at_any_byte_yields_its_intact_frames() {
    let file = File::tiny();
    let (whole, _) = file.replay(&file.bytes).unwrap();
    for cut in 0..file.bytes.len() {
        let intact = file.starts[1..].iter().filter(|&&end| end <= cut).count();
        match file.replay(&file.bytes[..cut]) {
            Ok((frames, said)) => {
                assert_eq!(frames, whole[..intact], "{cut}");
                assert_eq!(said.contains(&format!("{intact} of its 4 frames")), intact < FRAMES);
            }
            Err(error) => {
                assert!(intact == 0 && error.to_string().contains("scan.SENS"), "{error}")
            }
        }
    }
}

#[test]
fn damage_to_a_sens_frame_costs_that_frame() {
    let file = File::tiny();
    let (whole, _) = file.replay(&file.bytes).unwrap();
    for bad in 0..FRAMES {
        let start = file.starts[bad];
        let end = file.starts[bad + 1];
        for bytes in [
            file.with(start + LENGTHS_AT, &(40u64 << 30).to_le_bytes()),
            file.with(start + LENGTHS_AT + 8, &u64::MAX.to_le_bytes()),
            file.with(start + LENGTHS_AT, &9u64.to_le_bytes()),
            file.with(start, &vec![0; end - start]),
            file.with(end - 20, &[0x55; 4]),
        ] {
            let (frames, said) = file.replay(&bytes).unwrap();
            assert!(frames == [&whole[..bad], &whole[bad + 1..]].concat(), "{bad}: {said}");
            assert!(said.contains("scan.SENS: ") && said.contains("damaged"), "{said}");
        }
    }
    let (frames, said) = file.replay(&file.with(file.starts[0] - 8, &[0; 8])).unwrap();
    assert!(frames == whole && said.contains("was never closed"), "{said}");
}

#[test]
fn pixels_that_look_like_a_frame_do_not_lead_the_search_round_in_a_circle() {
    let file = File::new([(super::LENS, super::SIZE); 2], [0, 0], 0);
    let mut lure = file.bytes[file.starts[0]..][..96].to_vec();
    lure[LENGTHS_AT..].copy_from_slice(&[1000u64; 2].map(u64::to_le_bytes).concat());
    let mut bytes = file.with(file.starts[2] + 96, &lure);
    bytes[file.starts[0] - 8..][..8].fill(0);
    let (frames, said) = file.replay(&bytes[..file.starts[FRAMES] - 1]).unwrap();
    assert!(frames.len() == 3 && said.contains("was never closed"), "{said}");
}

#[test]
fn eval_takes_its_reference_from_a_sens_file() {
    let file = File::tiny();
    file.folder.text("scan.SENS", &file.bytes);
    let [scan, poses] = ["scan.SENS", "poses.txt"].map(|name| file.folder.file(name));
    source::reference(&scan).unwrap().unwrap().write(&poses).unwrap();
    let ended = Ended::of(bundleflow().arg("eval").args([poses, scan])).assert(0, &[]);
    assert!(ended.stdout.contains("3 of 4 frames have a pose"), "{}", ended.stdout);
}

#[test]
fn an_unusable_sens_header_is_refused_with_its_cause() {
    let file = File::tiny();
    for (at, bytes, words) in [
        (0, &[3u8][..], "its version is 3"),
        (8, &[9], "the sensor's name claims 38654705670 bytes"),
        (CODECS_AT + 4, &[2], "OCCI"),
        (CODECS_AT + 8, &[0xFF; 8], "its images claim 4294967295x4294967295 pixels"),
        (CODECS_AT + 24, &[0; 4], "the depth scale 0 is unusable"),
        (
            12 + NAME.len(),
            &[0; 64],
            "its intrinsics are unusable; pass `CalibrationOverride::intrinsics`",
        ),
    ] {
        let message = file.replay(&file.with(at, bytes)).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    // No changed byte may cause a panic.
    for at in 0..file.bytes.len() {
        let _ = file.replay(&file.with(at, &[file.bytes[at] ^ 0xC1]));
        let _ = source::reference(file.folder.file("scan.SENS"));
    }
}

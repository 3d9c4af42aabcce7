//! A seeded mutation fuzzer. A reader must accept or refuse each input, without a panic or a hang.

use bundleflow::source::{self, Topics};
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// A round that takes this long counts as a hang. A valid input takes milliseconds.
const ROUND_TIMEOUT: Duration = Duration::from_secs(30);

const EXTREME_NUMBERS: [&str; 24] = [
    "0",
    "-0",
    "1",
    "-1",
    "0.5",
    "1e-320",
    "1e-30",
    "1e30",
    "1e308",
    "-1e308",
    "1e999",
    "nan",
    "inf",
    "65536",
    "4294967295",
    "4294967296",
    "9223372036",
    "-9223372036",
    "9223372036854775807",
    "18446744073709551616",
    "",
    "é",
    "[]",
    "\"\"",
];
const EXTREME_FLOATS: [f64; 8] =
    [f64::NAN, f64::INFINITY, 0.0, -1.0, 1e-38, 1e-300, 3e38, f64::MAX];

/// SplitMix64.
pub struct Random(u64);

impl Random {
    pub fn number(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    /// A number in `0..end`, or 0 if that range is empty.
    pub fn below(&mut self, end: usize) -> usize {
        self.number() as usize % end.max(1)
    }

    /// A number from -1 to 1.
    pub fn signed_unit(&mut self) -> f64 {
        self.number() as i64 as f64 / i64::MAX as f64
    }

    /// Makes a few changes, more of them near the start, where headers are.
    pub fn mutate(&mut self, bytes: &mut Vec<u8>) {
        let is_text = str::from_utf8(bytes).is_ok_and(|text| !text.contains('\0'));
        for _ in 0..1 + self.below(2) * self.below(4) {
            let span = [bytes.len(), bytes.len().min(128)][self.below(2)];
            let at = self.below(span);
            let length = 1 << self.below(7);
            let end = bytes.len().min(at + length);
            match self.below(10) {
                0 => bytes.truncate(at),
                1 => drop(bytes.drain(at..end)),
                2 => {
                    let copy = bytes[at..end].to_vec();
                    let to = self.below(bytes.len());
                    bytes.splice(to..to, copy);
                }
                3 => bytes[at..end.min(at + 1)].fill(self.number() as u8),
                4 => bytes[at..end.min(at + 1)].iter_mut().for_each(|b| *b ^= 1 << (length % 7)),
                kind if is_text || kind == 5 => self.replace_a_number(bytes, at),
                _ => self.overwrite_a_field(bytes, at),
            }
        }
    }

    fn replace_a_number(&mut self, bytes: &mut Vec<u8>, from: usize) {
        let Some(skipped) = bytes[from..].iter().position(u8::is_ascii_digit) else { return };
        let is_part = |byte: &&u8| byte.is_ascii_digit() || b".-".contains(byte);
        let at = from + skipped;
        let start = at - bytes[..at].iter().rev().take_while(is_part).count();
        let end = at + bytes[at..].iter().take_while(is_part).count();
        bytes.splice(start..end, EXTREME_NUMBERS[self.below(EXTREME_NUMBERS.len())].bytes());
    }

    fn overwrite_a_field(&mut self, bytes: &mut [u8], at: usize) {
        let integer = (1u64 << self.below(64)).wrapping_sub(self.below(3) as u64)
            ^ [0, u64::MAX][self.below(2)];
        let float = EXTREME_FLOATS[self.below(EXTREME_FLOATS.len())];
        let field = match self.below(5) {
            0 => integer.to_le_bytes().to_vec(),
            1 => (integer as u32).to_le_bytes().to_vec(),
            2 => (integer as u32).to_be_bytes().to_vec(),
            3 => float.to_le_bytes().to_vec(),
            _ => (float as f32).to_le_bytes().to_vec(),
        };
        let at = [at, at / 4 * 4][self.below(2)];
        bytes[at..].iter_mut().zip(field).for_each(|(byte, new)| *byte = new);
    }
}

/// Calls `try_one` with a seed for each round. It returns whether its input was accepted.
/// Some must be, or the mutations reach no deeper than the reader's first check.
#[track_caller]
pub fn rounds(what: &str, count: u64, mut try_one: impl FnMut(&mut Random) -> bool) {
    let times = std::env::var("BUNDLEFLOW_FUZZ").map_or(1, |times| times.parse().unwrap());
    let mut accepted = 0;
    let mut failed = Vec::new();
    for seed in 0..count * times {
        let began = Instant::now();
        match catch_unwind(AssertUnwindSafe(|| try_one(&mut Random(seed)))) {
            Ok(is_accepted) if began.elapsed() < ROUND_TIMEOUT => {
                accepted += u64::from(is_accepted)
            }
            _ => failed.push(seed),
        }
    }
    println!("{what}: {accepted} of {} mutations were accepted", count * times);
    assert!(failed.is_empty(), "{what} panics or hangs with the seeds {failed:?}");
    assert!(accepted > 0, "{what}: every mutation was refused");
}

/// Mutates a file in place for each call of `read`, and then restores it.
#[track_caller]
pub fn fuzz_file(path: &Path, count: u64, mut read: impl FnMut() -> bool) {
    let original = fs::read(path).unwrap();
    rounds(&path.display().to_string(), count, |random| {
        let mut bytes = original.clone();
        random.mutate(&mut bytes);
        fs::write(path, bytes).unwrap();
        read()
    });
    fs::write(path, original).unwrap();
}

/// Fuzzes a recording's file, or each file of its folder but the images.
#[track_caller]
pub fn fuzz_recording(path: &Path, count: u64) {
    fn files(path: &Path) -> Vec<PathBuf> {
        let Ok(entries) = fs::read_dir(path) else { return vec![path.into()] };
        entries.flat_map(|entry| files(&entry.unwrap().path())).collect()
    }
    let is_image = |file: &PathBuf| file.extension().is_some_and(|e| e == "png" || e == "jpg");
    for file in files(path).into_iter().filter(|file| !is_image(file)) {
        fuzz_file(&file, count, || read_recording(path));
    }
}

/// Reads all that the commands would, and returns whether the recording opened.
pub fn read_recording(path: &Path) -> bool {
    let poses = source::reference(path).ok().flatten().unwrap_or_default();
    poses.frames_with_pose(&source::frame_stamps(path).unwrap_or_default());
    let open = |stereo| {
        let topics = Topics::default().with_stereo(stereo);
        let (mut source, _) = source::survey(path, &Default::default(), &topics).ok()?;
        let frames = std::iter::from_fn(|| source.next_frame()).take(4);
        let stamps: Vec<_> = frames.map(|frame| (frame.stamp, frame.decode().is_ok()).0).collect();
        assert!(stamps.is_sorted_by(|a, b| a < b), "{stamps:?}");
        Some(())
    };
    open(false).is_some() | open(true).is_some()
}

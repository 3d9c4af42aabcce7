//! Stray Scanner: `rgb.mp4`, `depth/N.png`, `confidence/N.png`, `odometry.csv` and `imu.csv`.

mod video;

use super::common::dataset::Dataset;
use super::common::folder::Folder;
use super::common::lidar_phone::{PhoneFrame, PhoneRecording, ReadColour};
use super::common::matrix::read_intrinsics;
use super::common::numbered::{DEPTH_SUFFIXES, NumberedFiles};
use crate::eval::{TimeUnit, Trajectory};
use crate::geometry::{GRAVITY_M_PER_S2, ImuCalibration, ImuSample, Intrinsics, Pose, Stamp};
use crate::source::recorded::Recorded;
use crate::source::{CalibrationOverride, SourceError, Unknown};
use crate::util::columns::Columns;
use crate::util::text::{Row, TextError, TextFile};
use nalgebra::Vector3;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use video::Video;

pub(super) fn find(path: &Path) -> Option<Box<dyn Dataset>> {
    let folder = Folder::open(path).ok()?;
    let has = |name| folder.find(name).is_some();
    let is_scan =
        has("odometry.csv") && has("depth") && (has("camera_matrix.csv") || has("rgb.mp4"));
    // Some people unpack the video into a folder, which then reads as a plain one.
    let is_unpacked = !has("rgb.mp4") && ["rgb", "color", "images"].into_iter().any(has);
    (is_scan && !is_unpacked).then(|| Box::new(StrayScanner(folder)) as _)
}

struct StrayScanner(Folder);

/// A table with a heading, and its columns.
struct Table {
    file: TextFile,
    columns: Columns,
}

impl Table {
    fn read(path: &Path) -> Result<Self, TextError> {
        let file = TextFile::read_table(path)?;
        let columns =
            Columns::of(&file).ok_or_else(|| file.error("has no heading with rows below it"))?;
        Ok(Self { file, columns })
    }

    fn column(&self, name: &str) -> Result<usize, TextError> {
        let found = self.columns.find(|words| words.join("_") == name);
        found.ok_or_else(|| self.file.error(format!("has no column `{name}`")))
    }

    /// The numbers in the columns with these names, row by row. A last row that is cut is left out.
    fn numbers<const N: usize>(
        &self,
        names: [&str; N],
    ) -> Result<Vec<(Row<'_>, [f64; N])>, TextError> {
        let mut wanted = [0; N];
        for (column, name) in wanted.iter_mut().zip(names) {
            *column = self.column(name)?;
        }
        let parsed = self.columns.select(&self.file, wanted).map(|row| {
            let (row, cells) = row?;
            let mut numbers = [0.0; N];
            for (number, cell) in numbers.iter_mut().zip(cells) {
                *number = row.number(cell)?;
            }
            Ok((row, numbers))
        });
        let mut rows: Vec<_> = parsed.collect();
        rows.pop_if(|last| last.is_err() && !self.file.text.ends_with('\n'));
        rows.into_iter().collect()
    }
}

/// Rounds to microseconds, since the clock's further digits are noise.
fn stamp(row: Row<'_>, seconds: f64) -> Result<Stamp, TextError> {
    TimeUnit::SECONDS.parse_field(row, &format!("{seconds:.6}"))
}

impl StrayScanner {
    /// Each frame, with its position in the video.
    fn frames(&self) -> Result<Vec<(usize, PhoneFrame)>, SourceError> {
        let odometry = Table::read(&self.0.path_of("odometry.csv"))?;
        let rows = odometry.numbers(["timestamp", "frame"])?;
        let lenses = match odometry.column("fx") {
            Ok(_) => (odometry.numbers(["fx", "fy", "cx", "cy"])?.into_iter())
                .map(|(_, [fx, fy, cx, cy])| Intrinsics::pinhole(fx, fy, cx, cy))
                .collect(),
            Err(_) => vec![read_intrinsics(&self.0.path_of("camera_matrix.csv"))?; rows.len()],
        };
        let numbered = |folder: &Folder| -> BTreeMap<u32, PathBuf> {
            let files = NumberedFiles { folder, prefix: "", suffixes: DEPTH_SUFFIXES }.files();
            files.map(|(number, path)| (number, path.into())).collect()
        };
        let mut depths = numbered(&self.0.child("depth")?);
        let mut confidences = self.0.child("confidence").as_ref().map(numbered).unwrap_or_default();
        let mut frames = Vec::<(usize, PhoneFrame)>::new();
        for ((row, [seconds, number]), lens) in rows.into_iter().zip(lenses) {
            let stamp = stamp(row, seconds)?;
            if frames.last().is_some_and(|(_, last)| last.stamp >= stamp) {
                return Err(row.error("is not later than the row before; times must rise").into());
            }
            let number = number as u32;
            let expected = || self.0.path_of("depth").join(format!("{number:06}.png"));
            let depth = depths.remove(&number).unwrap_or_else(expected);
            let confidence = confidences.remove(&number);
            frames.push((number as usize, PhoneFrame { stamp, lens, depth, confidence }));
        }
        // The app may be stopped between writing a row and its images.
        while frames.pop_if(|(_, frame)| !frame.depth.exists()).is_some() {}
        if frames.is_empty() {
            let cause = "no row of odometry.csv has an image in depth/".into();
            return Err(SourceError::NoFrames { path: self.0.path.clone(), cause });
        }
        Ok(frames)
    }

    fn imu(&self, path: &Path) -> Result<(ImuCalibration, Vec<ImuSample>), SourceError> {
        let table = Table::read(path)?;
        let rows =
            table.numbers(["timestamp", "a_x", "a_y", "a_z", "alpha_x", "alpha_y", "alpha_z"])?;
        // Some versions of the app write g, and others m/s². All have it point down at rest.
        let in_g = rows.iter().filter(|(_, v)| Vector3::new(v[1], v[2], v[3]).norm() < 3.0).count();
        let gain = if in_g * 2 > rows.len() { -GRAVITY_M_PER_S2 } else { -1.0 };
        let samples = rows.into_iter().map(|(row, [seconds, ax, ay, az, wx, wy, wz])| {
            let accel = [ax, ay, az].map(|value| gain * value);
            Ok(ImuSample::new(stamp(row, seconds)?, Some([wx, wy, wz]), Some(accel)))
        });
        // The camera's x, y and z are the IMU's -y, -x and -z. The app states no lever arm.
        let half_turn = Vector3::new(1.0, -1.0, 0.0).normalize() * std::f64::consts::PI;
        let calibration = ImuCalibration::new(Some(Pose::rotation(half_turn)));
        Ok((calibration, samples.collect::<Result<_, TextError>>()?))
    }
}

impl Dataset for StrayScanner {
    fn open(
        &self,
        overrides: &CalibrationOverride,
        unknown: &mut Unknown,
    ) -> Result<Recorded, SourceError> {
        let (numbers, frames): (Vec<_>, Vec<_>) = self.frames()?.into_iter().unzip();
        let video = self.0.find("rgb.mp4").map(Video::open);
        let video = video.and_then(|video| video.map_err(|why| unknown.colour = Some(why)).ok());
        let colour = video.map(|video| {
            let read: ReadColour = Box::new(move |at| video.frame(numbers[at]));
            ("mp4", read)
        });
        let absent = frames.iter().filter(|frame| !frame.depth.exists()).count();
        let warning = (absent > 0).then(|| format!("{absent} frame(s) lack their depth image"));
        let has_own_lenses = frames.iter().any(|frame| frame.lens != frames[0].lens)
            || self.0.find("camera_matrix.csv").is_none();
        let recording = PhoneRecording {
            format: "Stray Scanner folder",
            frames,
            colour,
            lens_origin: self.0.path_of(if has_own_lenses {
                "odometry.csv"
            } else {
                "camera_matrix.csv"
            }),
            unpaired: [absent, 0],
            warnings: warning.into_iter().collect(),
        };
        let mut recorded = recording.open(overrides, unknown)?;
        if let Some(path) = self.0.find("imu.csv") {
            recorded.add_imu_stream(self.imu(path));
        }
        Ok(recorded)
    }

    fn frame_stamps(&self) -> Result<Vec<Stamp>, SourceError> {
        Ok(self.frames()?.iter().map(|(_, frame)| frame.stamp).collect())
    }

    /// ARKit's own estimate.
    fn reference(&self) -> Result<Option<Trajectory>, SourceError> {
        let poses = Trajectory::read(self.0.path_of("odometry.csv"))?;
        let to_micros =
            |stamp: Stamp| Stamp::from_nanos(stamp.nanos.saturating_add(500) / 1000 * 1000);
        Ok(Some(poses.poses().iter().map(|&(stamp, pose)| (to_micros(stamp), pose)).collect()))
    }
}

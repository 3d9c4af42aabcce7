//! The `.sens` files of ScanNet and BundleFusion, version 4.

mod decode;
mod header;
mod index;

use super::common::dataset::{Dataset, rgbd_streams};
use super::common::matrix::{extrinsics_from, intrinsics_from, pose_from};
use super::common::numbered;
use crate::eval::Trajectory;
use crate::geometry::{Pose, Stamp};
use crate::image::RgbdImage;
use crate::source::calibration::{self, Lenses, OwnCalibration, Sizes, StatedLenses, Units};
use crate::source::recorded::{Recorded, first_readable};
use crate::source::{CalibrationOverride, SourceError, SourceInfo};
use crate::source::{StreamInfo, StreamKind, Unknown};
use header::FrameHeader;
use index::Index;
use std::fs::File;
use std::path::{Path, PathBuf};

const ORIGIN: &str = "the file's header";

/// The format has no signature, so it is recognised by its extension.
pub(super) fn find(path: &Path) -> Option<Box<dyn Dataset>> {
    let is_sens = path.extension()?.eq_ignore_ascii_case("sens") && !path.is_dir();
    is_sens.then(|| Box::new(Sens { path: path.into() }) as _)
}

struct Sens {
    path: PathBuf,
}

impl Dataset for Sens {
    fn open(
        &self,
        overrides: &CalibrationOverride,
        unknown: &mut Unknown,
    ) -> Result<Recorded, SourceError> {
        let file = IndexedFile::open(&self.path)?;
        let Index { header, frames, imu_readings, .. } = &file.index;
        first_readable(frames.len(), |at| file.decode(at))?;
        let mut warnings = file.warnings.clone();
        let sizes = header.sizes;
        let (calibration, calibration_origin) =
            calibration::select(&file, &self.path, sizes, overrides, unknown, &mut warnings)?;

        let encodings = [header.colour_codec, header.depth_codec].map(|codec| codec.name().into());
        let mut streams = rgbd_streams(sizes, encodings, &file.stamps);
        if *imu_readings > 0 {
            let imu = StreamInfo::new("imu", StreamKind::Imu);
            streams.push(StreamInfo { count: Some(*imu_readings), ..imu });
        }
        let info = SourceInfo {
            camera: Some(header.sensor.clone()).filter(|name| !name.is_empty()),
            calibration_origin,
            streams,
            warnings,
            ..SourceInfo::new(".sens file", sizes.colour, calibration)
        };
        Ok(Recorded::new(info, file.stamps.clone(), move |position| file.decode(position)))
    }

    fn frame_stamps(&self) -> Result<Vec<Stamp>, SourceError> {
        Ok(IndexedFile::open(&self.path)?.stamps)
    }

    /// The file holds the poses of the depth camera.
    fn reference(&self) -> Result<Option<Trajectory>, SourceError> {
        let file = IndexedFile::open(&self.path)?;
        // Scanners that do not track leave poses that are zero, infinite or all the identity.
        let pose = |frame: &FrameHeader| pose_from(&frame.world_from_depth.map(f64::from)).ok()?;
        let frames = file.stamps.iter().zip(&file.index.frames);
        let poses: Trajectory =
            frames.filter_map(|(&stamp, frame)| Some((stamp, pose(frame)?))).collect();
        if poses.poses().iter().all(|(_, pose)| *pose == Pose::identity()) {
            return Ok(None);
        }
        Ok(Some(poses.of_attached(&file.colour_from_depth()?.inverse())))
    }
}

/// A `.sens` file with at least one frame.
struct IndexedFile {
    path: PathBuf,
    index: Index,
    /// The stamp of each frame, strictly increasing.
    stamps: Vec<Stamp>,
    warnings: Vec<String>,
}

impl IndexedFile {
    fn open(path: &Path) -> Result<Self, SourceError> {
        let mut file =
            File::open(path).map_err(|cause| SourceError::Open { path: path.into(), cause })?;
        let index = Index::read(&mut file).map_err(|cause| sens_error(path, cause))?;
        if index.frames.is_empty() {
            let cause = format!("it {}", index.damage.join(", and "));
            return Err(SourceError::NoFrames { path: path.into(), cause });
        }
        let mut warnings = index.damage.clone();
        let stamps = frame_stamps(&index.frames, &mut warnings);
        let warnings = warnings.iter().map(|text| format!("{}: {text}", path.display())).collect();
        Ok(Self { path: path.into(), index, stamps, warnings })
    }

    fn colour_from_depth(&self) -> Result<Pose, SourceError> {
        extrinsics_from(&self.index.header.colour_from_depth)
            .map_err(|cause| sens_error(&self.path, format!("its depth extrinsic {cause}")))
    }

    fn decode(&self, position: usize) -> Result<RgbdImage, SourceError> {
        let file = File::open(&self.path).map_err(Into::into);
        let Index { header, frames, .. } = &self.index;
        file.and_then(|mut file| decode::images(&mut file, header, &frames[position]))
            .map_err(|cause| sens_error(&self.path, format!("frame {position}: {cause}")))
    }
}

impl OwnCalibration for IndexedFile {
    fn units(&self, _warnings: &mut Vec<String>) -> Result<Units, SourceError> {
        Ok((self.index.header.depth_units_per_metre, ORIGIN.into()))
    }

    fn lenses(
        &self,
        sizes: Sizes,
        depth_units_per_metre: f64,
        warnings: &mut Vec<String>,
    ) -> Result<Lenses, SourceError> {
        let header = &self.index.header;
        let intrinsics = |matrix: &[f64]| {
            let cause = "its intrinsics are unusable; pass `CalibrationOverride::intrinsics`";
            intrinsics_from(matrix).map_err(|_| sens_error(&self.path, cause))
        };
        let stated = StatedLenses {
            depth: Some((intrinsics(&header.depth_intrinsics)?, self.colour_from_depth()?)),
            ..StatedLenses::colour_only(intrinsics(&header.colour_intrinsics)?, ORIGIN.as_ref())
        };
        stated.into_lenses(sizes, depth_units_per_metre, warnings)
    }
}

/// The colour times if they increase, or else the depth times, or else 30 frames a second.
fn frame_stamps(frames: &[FrameHeader], warnings: &mut Vec<String>) -> Vec<Stamp> {
    let increasing = |time_us: fn(&FrameHeader) -> u64| {
        let nanos = |frame| i64::try_from(time_us(frame)).ok()?.checked_mul(1000);
        let stamps = frames.iter().map(|frame| nanos(frame).map(Stamp::from_nanos));
        stamps.collect::<Option<Vec<_>>>().filter(|stamps| stamps.is_sorted_by(|a, b| a < b))
    };
    let by_colour = increasing(|frame| frame.colour_time_us);
    if let Some(stamps) = by_colour.or_else(|| increasing(|frame| frame.depth_time_us)) {
        return stamps;
    }
    if frames.iter().any(|frame| frame.colour_time_us != 0 || frame.depth_time_us != 0) {
        warnings.push("has times that do not rise; frame N is put at N / 30 s".into());
    }
    frames.iter().map(|frame| numbered::stamp(frame.number)).collect()
}

fn sens_error(path: &Path, cause: impl ToString) -> SourceError {
    SourceError::Sens { path: path.into(), cause: cause.to_string() }
}

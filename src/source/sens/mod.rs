//! The `.sens` files of ScanNet and BundleFusion, version 4.

mod index;
mod pixels;

use super::calibration::Sizes;
use super::calibration::{self, Described, Stated};
use super::calibration::{CalibrationOverride, Unknown};
use super::matrix::{extrinsics_from, lens_from, of_colour_camera, pose_from};
use super::units::implausible_depth;
use super::{PendingFrame, Source, SourceError, SourceInfo, StreamInfo, StreamKind, numbered};
use crate::eval::Trajectory;
use crate::geometry::{Calibration, Pose, Stamp};
use crate::image::RgbdImage;
use index::{Codec, Entry, Index};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The format has no signature, so the name must tell.
pub(super) fn recognises(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sens"))
        && !path.is_dir()
}

/// An indexed file with at least one frame.
pub(super) struct Sens {
    path: PathBuf,
    index: Index,
    /// One for each frame, rising strictly.
    pub stamps: Vec<Stamp>,
    warnings: Vec<String>,
}

impl Sens {
    pub fn open(path: &Path) -> Result<Self, SourceError> {
        let mut file =
            File::open(path).map_err(|cause| SourceError::Open { path: path.into(), cause })?;
        let index = Index::read(&mut file).map_err(|cause| fault(path, cause))?;
        if index.entries.is_empty() {
            let cause = format!("it {}", index.losses.join(", and "));
            return Err(SourceError::NoFrames { path: path.into(), cause });
        }
        let mut warnings = index.losses.clone();
        let clock = |stream: usize| {
            let nanos = |entry: &Entry| i64::try_from(entry.micros[stream]).ok()?.checked_mul(1000);
            let stamps = index.entries.iter().map(|entry| nanos(entry).map(Stamp::from_nanos));
            stamps.collect::<Option<Vec<_>>>().filter(|stamps| stamps.is_sorted_by(|a, b| a < b))
        };
        let stamps = clock(0).or_else(|| clock(1)).unwrap_or_else(|| {
            if index.entries.iter().any(|entry| entry.micros != [0; 2]) {
                warnings.push("has times that do not rise; frame N is put at N / 30 s".into());
            }
            index.entries.iter().map(|entry| numbered::stamp(entry.number)).collect()
        });
        let warnings = warnings.iter().map(|text| format!("{}: {text}", path.display())).collect();
        Ok(Self { path: path.into(), index, stamps, warnings })
    }

    /// The stored poses, moved from the depth camera to the colour camera.
    pub fn reference(&self) -> Result<Option<Trajectory>, SourceError> {
        // Scanners that do not track leave poses that are zero, infinite or all the identity.
        let pose = |entry: &Entry| pose_from(&entry.world_from_depth.map(f64::from)).ok().flatten();
        let frames = self.stamps.iter().zip(&self.index.entries);
        let poses: Trajectory =
            frames.filter_map(|(&at, entry)| Some((at, pose(entry)?))).collect();
        let tracked = poses.poses().iter().any(|(_, pose)| *pose != Pose::identity());
        tracked.then(|| Ok(of_colour_camera(&poses, &self.colour_from_depth()?))).transpose()
    }

    pub fn into_source(
        self,
        given: &CalibrationOverride,
        unknown: &mut Unknown,
    ) -> Result<SensSource, SourceError> {
        let Index { header, entries, imu_readings, .. } = &self.index;
        let later = |error| (1..entries.len()).find_map(|at| self.decode(at).ok()).ok_or(error);
        let first = self.decode(0).or_else(later);
        let first = first.map_err(|error| SourceError::NoReadableFrame(Box::new(error)))?;
        let mut warnings = self.warnings.clone();
        let (calibration, calibration_origin) =
            calibration::choose(&self, &self.path, header.sizes, given, unknown, &mut warnings)?;
        warnings.extend(implausible_depth(first.depth(), calibration.depth_units_per_metre));

        let paired =
            StreamInfo::new("", StreamKind::Other).with_stamps(self.stamps.iter().copied());
        let encodings = header.codecs.map(|codec| match codec {
            Codec::Raw => "raw".into(),
            Codec::Png => "png".into(),
            Codec::Jpeg => "jpeg".into(),
            Codec::Zlib => "zlib".into(),
        });
        let mut streams = header.sizes.streams(&paired, encodings);
        if *imu_readings > 0 {
            let imu = StreamInfo::new("imu", StreamKind::Imu);
            streams.push(StreamInfo { count: Some(*imu_readings), ..imu });
        }
        let info = SourceInfo {
            format: ".sens file".into(),
            camera: Some(header.sensor.clone()).filter(|name| !name.is_empty()),
            size: header.sizes.colour,
            calibration,
            calibration_origin,
            frames: Some(entries.len()),
            baseline_m: None,
            unpaired: [0; 2],
            streams,
            warnings,
        };
        Ok(SensSource { file: Arc::new(self), info, next: 0 })
    }

    fn colour_from_depth(&self) -> Result<Pose, SourceError> {
        extrinsics_from(&self.index.header.colour_from_depth)
            .map_err(|cause| fault(&self.path, format!("its depth extrinsic {cause}")))
    }

    fn decode(&self, position: usize) -> Result<RgbdImage, SourceError> {
        let file = File::open(&self.path).map_err(Into::into);
        let Index { header, entries, .. } = &self.index;
        file.and_then(|mut file| pixels::read(&mut file, header, &entries[position]))
            .map_err(|cause| fault(&self.path, format!("frame {position}: {cause}")))
    }
}

fn fault(path: &Path, cause: impl ToString) -> SourceError {
    SourceError::Sens { path: path.into(), cause: cause.to_string() }
}

const ORIGIN: &str = "the file's header";

impl Described for Sens {
    fn units(&self, _warnings: &mut Vec<String>) -> Result<(f64, String), SourceError> {
        Ok((self.index.header.depth_units_per_metre, ORIGIN.into()))
    }

    fn lenses(
        &self,
        sizes: Sizes,
        units: f64,
        warnings: &mut Vec<String>,
    ) -> Result<(Calibration, String), SourceError> {
        let header = &self.index.header;
        let unusable = || {
            fault(&self.path, "its intrinsics are unusable; pass `CalibrationOverride::intrinsics`")
        };
        let lens = |matrix: &[f64]| lens_from(matrix).map_err(|_| unusable());
        let depth = Some((lens(&header.depth_lens)?, self.colour_from_depth()?));
        let stated = Stated { depth, ..Stated::lens(lens(&header.colour_lens)?, ORIGIN.as_ref()) };
        stated.into_calibration(sizes, units, warnings)
    }
}

pub(super) struct SensSource {
    file: Arc<Sens>,
    pub info: SourceInfo,
    next: usize,
}

impl Source for SensSource {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        let (position, file) = (self.next, self.file.clone());
        let stamp = *file.stamps.get(position)?;
        self.next += 1;
        Some(PendingFrame::stored(position, stamp, move || file.decode(position)))
    }
}

//! EuRoC's ASL folders: `cam0/` and `cam1/` with unrectified images, and `imu0/`.
//!
//! The pair is rectified as it is read, and depth is found from it. Poses are those of `cam0`.

use super::common::dataset::{Dataset, rgbd_streams};
use super::common::folder::Folder;
use super::common::image_list::ListReader;
use super::common::imu_folder;
use super::common::layout::{FrameFiles, Listing};
use crate::eval::{MAX_DIFF_S, Trajectory};
use crate::formats::yaml::{self, Yaml};
use crate::geometry::{Calibration, DepthCamera, Intrinsics, Pose, Rectification, Size, Stamp};
use crate::image::{DroppedBits, Image, RgbdImage, StereoPair, read_deep_colour, resample};
use crate::source::calibration::{self, Lenses, OwnCalibration, Sizes, Units, described_cameras};
use crate::source::recorded::{Recorded, first_readable};
use crate::source::units::STEREO_UNITS_PER_METRE;
use crate::source::{CalibrationOverride, SourceError, SourceInfo, StreamKind, Unknown};
use crate::util::text::TextError;
use std::path::{Path, PathBuf};

const CAMERAS: [&str; 2] = ["cam0", "cam1"];

pub(super) fn find(path: &Path) -> Option<Box<dyn Dataset>> {
    let root = Folder::open(path).ok()?;
    let sensors = root.child("mav0").unwrap_or_else(|_| root.clone());
    let has_images = |camera| sensors.child(camera).is_ok_and(|own| own.find("data").is_some());
    // Under `mav0` the layout is certain, so a missing camera is named when it is opened.
    let is_euroc =
        has_images(CAMERAS[0]) && (has_images(CAMERAS[1]) || root.find("mav0").is_some());
    is_euroc.then(|| Box::new(Euroc { root, sensors }) as _)
}

struct Euroc {
    root: Folder,
    /// The folder that holds a folder for each sensor.
    sensors: Folder,
}

/// A sensor's `sensor.yaml`.
struct SensorFile {
    path: PathBuf,
    document: Yaml,
}

impl SensorFile {
    fn body_from_sensor(&self) -> Result<Pose, TextError> {
        imu_folder::body_from_sensor(&self.document, &self.path)
    }

    fn lens(&self, size: Size, warnings: &mut Vec<String>) -> Result<Intrinsics, SourceError> {
        let origin = self.path.display().to_string();
        let camera = described_cameras(&self.document, "it").into_iter().next();
        let lens = camera.map_or(Err("has no `intrinsics`".into()), |camera| camera.lens);
        let lens = lens.and_then(|lens| lens.intrinsics(size, warnings));
        let lens = lens.map_err(|cause| TextError::new(&self.path, cause))?;
        let checked = Calibration::registered(lens, STEREO_UNITS_PER_METRE).validate(size);
        checked.map(|()| lens).map_err(|cause| SourceError::Calibration { origin, cause })
    }
}

impl Euroc {
    fn sensor_file(&self, sensor: &str) -> Result<SensorFile, SourceError> {
        let path = self.sensors.child(sensor)?.path_of("sensor.yaml");
        Ok(SensorFile { document: yaml::read(&path)?, path })
    }

    fn cam0_from(&self, sensor: &SensorFile) -> Result<Pose, SourceError> {
        Ok(self.sensor_file("cam0")?.body_from_sensor()?.inv_mul(&sensor.body_from_sensor()?))
    }

    fn listing(&self, warnings: &mut Vec<String>) -> Result<Listing, SourceError> {
        let mut images = |camera| -> Result<_, SourceError> {
            let folder = self.sensors.child(camera)?;
            let data = folder.path_of("data");
            Ok(ListReader::new(&data, warnings).stream(&folder.path_of("data.csv"))?)
        };
        let [left, right] = [images(CAMERAS[0])?, images(CAMERAS[1])?];
        Listing::by_time([&left, &right], warnings).ok_or_else(|| SourceError::NoFrames {
            path: self.root.path.clone(),
            cause: format!("no image of cam0 is within {MAX_DIFF_S} s of one of cam1"),
        })
    }

    fn rig(&self, size: Size, warnings: &mut Vec<String>) -> Result<Rig, SourceError> {
        let [left, right] = [self.sensor_file(CAMERAS[0])?, self.sensor_file(CAMERAS[1])?];
        let lenses = [left.lens(size, warnings)?, right.lens(size, warnings)?];
        let rectification = Rectification::new(lenses, &self.cam0_from(&right)?, size);
        let rectification = rectification.ok_or_else(|| {
            let cause = "`T_BS` does not put cam1 to the right of cam0, looking the same way";
            TextError::new(&right.path, cause)
        })?;
        Ok(Rig { left_lens: lenses[0], rectification, origin: left.path.display().to_string() })
    }
}

struct Rig {
    left_lens: Intrinsics,
    rectification: Rectification,
    origin: String,
}

impl OwnCalibration for Rig {
    fn units(&self, _: &mut Vec<String>) -> Result<Units, SourceError> {
        Ok((STEREO_UNITS_PER_METRE, "stereo".into()))
    }

    fn lenses(&self, _: Sizes, units: f64, _: &mut Vec<String>) -> Result<Lenses, SourceError> {
        let rectification = &self.rectification;
        let depth = DepthCamera::new(rectification.lens, &rectification.left_from_rectified());
        let calibration = Calibration::registered(self.left_lens, units);
        Ok((Calibration { depth: Some(depth), ..calibration }, self.origin.clone()))
    }
}

struct Decoder {
    dropped: DroppedBits,
    /// For each camera, where each rectified pixel lies in its image.
    maps: [Image<[f32; 2]>; 2],
    baseline_m: f64,
}

impl Decoder {
    fn decode(&self, files: &FrameFiles) -> Result<RgbdImage, SourceError> {
        let read = |path: &Path, map: &Image<[f32; 2]>| {
            let image = read_deep_colour(path, self.dropped)?;
            let (expected, found) = (map.size(), image.size());
            if found != expected {
                return Err(SourceError::SizeChanged { path: path.into(), expected, found });
            }
            let rectified = resample(&image.to_grey().map(|&grey| [grey]), |x, y| map[[x, y]]);
            Ok((image, rectified.map(|&[grey]| grey)))
        };
        let (colour, left) = read(&files.colour, &self.maps[0])?;
        let (_, right) = read(&files.depth, &self.maps[1])?;
        Ok(RgbdImage::stereo(colour, StereoPair::new([left, right], self.baseline_m)))
    }
}

impl Dataset for Euroc {
    fn open(
        &self,
        overrides: &CalibrationOverride,
        unknown: &mut Unknown,
    ) -> Result<Recorded, SourceError> {
        let mut warnings = Vec::new();
        let listing = self.listing(&mut warnings)?;
        let left = |at: usize, dropped| read_deep_colour(&listing.frames[at].colour, dropped);
        let (position, first) =
            first_readable(listing.frames.len(), |at| Ok(left(at, DroppedBits::LOW_BYTE)?))?;
        let dropped = DroppedBits::fitting(|dropped| left(position, dropped).ok());
        let size = first.size();
        let sizes = Sizes { colour: size, depth: size };
        let rig = self.rig(size, &mut warnings)?;
        if overrides.intrinsics.is_some() || overrides.camera.is_some() {
            warnings.push("the pair is rectified by its sensor.yaml files, so correct those; other lenses are ignored".into());
        }
        let overrides = overrides.with_intrinsics(None).with_camera(None);
        let (calibration, calibration_origin) =
            calibration::select(&rig, &self.root.path, sizes, &overrides, unknown, &mut warnings)?;

        let rectification = &rig.rectification;
        let map = |side| {
            Image::from_fn(size, |x, y| {
                rectification.source_pixel(side, [x as f64, y as f64]).map(|at| at as f32)
            })
        };
        let decoder = Decoder {
            dropped: dropped.unwrap_or(DroppedBits::LOW_BYTE),
            maps: [0, 1].map(map),
            baseline_m: rectification.baseline_m,
        };
        let stamps = listing.stamps();
        let extension = listing.frames[0].colour.extension().unwrap_or_default().to_string_lossy();
        let mut streams =
            rgbd_streams(sizes, [extension.to_lowercase(), extension.to_lowercase()], &stamps);
        for (stream, name) in streams.iter_mut().zip(CAMERAS) {
            stream.name = name.into();
            stream.kind = StreamKind::Colour;
        }
        let info = SourceInfo {
            calibration_origin,
            baseline_m: Some(decoder.baseline_m),
            unpaired: listing.unpaired,
            streams,
            warnings,
            ..SourceInfo::new("EuRoC folder", size, calibration)
        };
        let mut recorded =
            Recorded::new(info, stamps, move |at| decoder.decode(&listing.frames[at]));
        if self.sensors.find(imu_folder::NAME).is_some() {
            let cam0_from_body = || Ok(self.sensor_file("cam0")?.body_from_sensor()?.inverse());
            recorded.add_imu_stream(imu_folder::read(&self.sensors, cam0_from_body));
        }
        Ok(recorded)
    }

    fn frame_stamps(&self) -> Result<Vec<Stamp>, SourceError> {
        Ok(self.listing(&mut Vec::new())?.stamps())
    }

    /// `groundtruth.txt` holds the poses of `cam0`. The data set's own file holds the body's.
    fn reference(&self) -> Result<Option<Trajectory>, SourceError> {
        if let Some(path) = self.root.find("groundtruth.txt") {
            return Ok(Some(Trajectory::read(path)?));
        }
        let mut folders = ["state_groundtruth_estimate0", "mocap0"].into_iter();
        let Some(folder) = folders.find_map(|name| self.sensors.child(name).ok()) else {
            return Ok(None);
        };
        let body_from_cam0 = self.sensor_file("cam0")?.body_from_sensor()?;
        Ok(Some(Trajectory::read(folder.path_of("data.csv"))?.of_attached(&body_from_cam0)))
    }
}

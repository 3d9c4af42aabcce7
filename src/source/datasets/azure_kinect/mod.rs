//! The Matroska files of `k4arecorder`: the tracks `COLOR`, `DEPTH`, `IR` and `IMU`, with the factory
//! calibration attached. Without colour, the depth camera's own infrared image takes its place.

mod factory;

use super::common::dataset::Dataset;
use crate::eval::{MAX_DIFF_S, Trajectory, associate};
use crate::formats::Parsed;
use crate::formats::matroska::{self, BlockEntry, Matroska, Track};
use crate::geometry::{Calibration, DepthCamera, ImuCalibration, ImuSample, Pose, Stamp};
use crate::image::{DroppedBits, Image, RgbdImage};
use crate::source::calibration::{self, Lenses, OwnCalibration, Sizes, Units};
use crate::source::pixels::{self, PixelLayout, Pixels};
use crate::source::recorded::{Recorded, first_readable};
use crate::source::{CalibrationOverride, SourceError, SourceInfo, StreamInfo, StreamKind};
use crate::source::{Unknown, unpaired};
use factory::Factory;
use nalgebra::Vector3;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// A sample is the accelerometer's stamp and three floats, and then the gyroscope's.
const IMU_SAMPLE_BYTES: usize = 40;

pub(super) fn find(path: &Path) -> Option<Box<dyn Dataset>> {
    let mut magic = [0; 4];
    let mut file = path.is_file().then(|| File::open(path).ok())??;
    let is_matroska = file.read_exact(&mut magic).is_ok() && magic == matroska::MAGIC;
    is_matroska.then(|| Box::new(AzureKinect(path.into())) as _)
}

struct AzureKinect(PathBuf);

/// A file with at least one frame.
struct IndexedFile {
    path: PathBuf,
    index: Matroska,
    /// The name of the track that serves as colour, if any does.
    colour_track: Option<&'static str>,
    /// Each frame's stamp, and its blocks of colour and depth. Without colour both are depth's.
    frames: Vec<(Stamp, [BlockEntry; 2])>,
    dropped: DroppedBits,
    unpaired: [usize; 2],
    warnings: Vec<String>,
}

fn failure(path: &Path, cause: impl Into<String>) -> SourceError {
    SourceError::Video { path: path.into(), cause: cause.into() }
}

impl IndexedFile {
    fn open(path: &Path) -> Result<Self, SourceError> {
        let index = Matroska::index(path)
            .map_err(|cause| SourceError::Open { path: path.into(), cause })?;
        let damage = index.damage_at.map(|at| format!("is cut short or damaged at byte {at}"));
        let Some(depth) = index.track("DEPTH") else {
            let cause = "is a video with no DEPTH track; give a file of k4arecorder, with depth on";
            return Err(failure(path, damage.unwrap_or(cause.into())));
        };
        let lost =
            damage.map(|damage| format!("{}: {damage}; what follows is lost", path.display()));
        let mut warnings = Vec::from_iter(lost);
        let colour_track = ["COLOR", "IR"].into_iter().find(|name| index.track(name).is_some());
        let colour = colour_track.and_then(|name| index.track(name)).unwrap_or(depth);
        let [colour, depth] = [colour, depth].map(|track| stamped_blocks(&index, track));
        let pairs = associate(colour.iter().map(|c| c.0), depth.iter().map(|d| d.0), MAX_DIFF_S);
        if pairs.is_empty() {
            let cause = format!("no colour image is within {MAX_DIFF_S} s of a depth image");
            return Err(SourceError::NoFrames { path: path.into(), cause });
        }
        Ok(Self {
            path: path.into(),
            colour_track,
            frames: pairs.iter().map(|&(c, d)| (colour[c].0, [colour[c].1, depth[d].1])).collect(),
            dropped: DroppedBits::LOW_BYTE,
            unpaired: unpaired::count(
                [colour.len(), depth.len()],
                pairs.len(),
                MAX_DIFF_S,
                &mut warnings,
            ),
            warnings,
            index,
        })
    }

    fn file(&self) -> Result<File, SourceError> {
        File::open(&self.path).map_err(|cause| SourceError::Open { path: self.path.clone(), cause })
    }

    fn decode(&self, position: usize, dropped: DroppedBits) -> Result<RgbdImage, SourceError> {
        let (_, [colour_block, depth_block]) = self.frames[position];
        let mut file = self.file()?;
        let mut read = |name, block: BlockEntry| {
            track_pixels(self.index.track(name).ok_or("its track is gone")?, block.read(&mut file)?)
        };
        let mut decode = || -> Parsed<RgbdImage> {
            let depth = pixels::depth::decode(&read("DEPTH", depth_block)?)?.quantised(1.0);
            let colour = match self.colour_track {
                Some(name) => pixels::colour::decode(&read(name, colour_block)?, dropped)?,
                None => Image::filled(depth.size(), [0; 3]),
            };
            let delay_s = depth_block.time_ns.saturating_sub(colour_block.time_ns) as f64 * 1e-9;
            Ok(RgbdImage::unregistered(colour, depth).with_depth_delay_s(delay_s))
        };
        decode().map_err(|cause| failure(&self.path, format!("frame {position}: {cause}")))
    }

    fn factory(&self) -> Parsed<Factory> {
        let name =
            self.index.tags.get("K4A_CALIBRATION_FILE").map_or("calibration.json", |name| name);
        Factory::parse(self.index.attachments.get(name).ok_or("has no calibration attached")?)
    }

    /// The accelerometer is turned into the gyroscope's axes, and gives the IMU its position.
    fn imu(&self, track: &Track) -> Parsed<(ImuCalibration, Vec<ImuSample>)> {
        let factory = self.factory()?;
        let [gyro_from_depth, accel_from_depth] = factory.imu_from_depth()?;
        let gyro_from_accel = gyro_from_depth.rotation * accel_from_depth.rotation.inverse();
        let depth_from_imu = Pose::from_parts(
            accel_from_depth.inverse().translation,
            gyro_from_depth.rotation.inverse(),
        );
        let colour_from_imu = match self.colour_track {
            Some("COLOR") => factory.colour_from_depth()? * depth_from_imu,
            _ => depth_from_imu,
        };
        let mut file = self.file().map_err(|error| error.to_string())?;
        let mut samples = Vec::new();
        for block in &track.blocks {
            for bytes in block.read(&mut file)?.chunks_exact(IMU_SAMPLE_BYTES) {
                let (accel, gyro) = bytes.split_at(IMU_SAMPLE_BYTES / 2);
                let [(accel_stamp, accel), (gyro_stamp, gyro)] = [accel, gyro].map(imu_reading);
                let accel = Some((gyro_from_accel * accel).into());
                if accel_stamp == gyro_stamp {
                    samples.push(ImuSample::new(gyro_stamp, Some(gyro.into()), accel));
                } else {
                    samples.push(ImuSample::new(gyro_stamp, Some(gyro.into()), None));
                    samples.push(ImuSample::new(accel_stamp, None, accel));
                }
            }
        }
        Ok((ImuCalibration::new(Some(colour_from_imu)), samples))
    }

    fn streams(&self) -> Vec<StreamInfo> {
        use StreamKind::{Colour, Depth, Infrared};
        let stream = |(name, kind)| {
            let track = self.index.track(name)?;
            let stamps = stamped_blocks(&self.index, track).into_iter().map(|(stamp, _)| stamp);
            let stream = StreamInfo::new(name, kind).with_stamps(stamps);
            Some(StreamInfo {
                size: Some(track.size),
                encoding: Some(track.fourcc.clone()),
                ..stream
            })
        };
        [("COLOR", Colour), ("DEPTH", Depth), ("IR", Infrared)]
            .into_iter()
            .filter_map(stream)
            .collect()
    }
}

/// A track's blocks in order of time, on the device's clock, which the IMU's samples have too.
fn stamped_blocks(index: &Matroska, track: &Track) -> Vec<(Stamp, BlockEntry)> {
    let start_ns = index.tags.get("K4A_START_OFFSET_NS").and_then(|text| text.parse().ok());
    let stamp =
        |block: &BlockEntry| Stamp::from_nanos(block.time_ns.saturating_add(start_ns.unwrap_or(0)));
    let mut blocks: Vec<_> = track.blocks.iter().map(|block| (stamp(block), *block)).collect();
    blocks.sort_by_cached_key(|&(stamp, _)| stamp);
    blocks.dedup_by_key(|&mut (stamp, _)| stamp);
    blocks
}

fn track_pixels(track: &Track, data: Vec<u8>) -> Parsed<Pixels<'static>> {
    let (format, pixel_bytes) = match track.fourcc.as_str() {
        "MJPG" => ("mjpeg", 0),
        "NV12" => ("nv12", 1),
        "YUY2" => ("yuy2", 2),
        "BGRA" => ("bgra8", 4),
        "b16g" => ("mono16", 2),
        other => return Err(format!("the format `{}` is unknown", other.escape_debug())),
    };
    let size = pixels::checked_size(track.size.width as u32, track.size.height as u32)?;
    let layout = PixelLayout { size, stride_bytes: size.width * pixel_bytes, is_big_endian: true };
    Ok(Pixels::new(format, Some(layout), data.into()))
}

fn imu_reading(bytes: &[u8]) -> (Stamp, Vector3<f64>) {
    let (stamp_ns, floats) = bytes.split_at(8);
    let stamp = Stamp::from_nanos(stamp_ns.try_into().map_or(0, i64::from_le_bytes));
    let values = floats.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into());
    (stamp, Vector3::from_iterator(values))
}

impl OwnCalibration for IndexedFile {
    fn units(&self, _: &mut Vec<String>) -> Result<Units, SourceError> {
        Ok((1000.0, "the format".into()))
    }

    fn lenses(&self, sizes: Sizes, units: f64, _: &mut Vec<String>) -> Result<Lenses, SourceError> {
        let calibration = self.factory().and_then(|factory| {
            let depth = factory.depth_lens(sizes.depth)?;
            if self.colour_track != Some("COLOR") {
                return Ok(Calibration::registered(depth, units));
            }
            let depth = Some(DepthCamera::new(depth, &factory.colour_from_depth()?));
            Ok(Calibration {
                depth,
                ..Calibration::registered(factory.colour_lens(sizes.colour)?, units)
            })
        });
        let calibration = calibration.map_err(|cause| {
            failure(&self.path, format!("{cause}; pass `CalibrationOverride::calibration`"))
        })?;
        Ok((calibration, "the file's calibration.json".into()))
    }
}

impl Dataset for AzureKinect {
    fn open(
        &self,
        overrides: &CalibrationOverride,
        unknown: &mut Unknown,
    ) -> Result<Recorded, SourceError> {
        let mut file = IndexedFile::open(&self.0)?;
        let (position, first) =
            first_readable(file.frames.len(), |at| file.decode(at, file.dropped))?;
        let colour_with = |dropped| Some(file.decode(position, dropped).ok()?.colour().clone());
        file.dropped = DroppedBits::fitting(colour_with).unwrap_or(file.dropped);
        let sizes = Sizes::of(&first);
        let mut warnings = file.warnings.clone();
        let (calibration, calibration_origin) =
            calibration::select(&file, &self.0, sizes, overrides, unknown, &mut warnings)?;
        let info = SourceInfo {
            camera: Some("Azure Kinect".into()),
            calibration_origin,
            unpaired: file.unpaired,
            streams: file.streams(),
            warnings,
            has_colour: file.colour_track.is_some(),
            ..SourceInfo::new("Azure Kinect .mkv", sizes.colour, calibration)
        };
        let imu = file.index.track("IMU").map(|track| file.imu(track));
        let stamps = file.frames.iter().map(|&(stamp, _)| stamp).collect();
        let mut recorded = Recorded::new(info, stamps, move |at| file.decode(at, file.dropped));
        recorded.is_calibrated_by_device = true;
        if let Some(imu) = imu {
            recorded.add_imu_stream(imu.map_err(|cause| failure(&self.0, cause)));
        }
        Ok(recorded)
    }

    fn frame_stamps(&self) -> Result<Vec<Stamp>, SourceError> {
        Ok(IndexedFile::open(&self.0)?.frames.iter().map(|&(stamp, _)| stamp).collect())
    }

    fn reference(&self) -> Result<Option<Trajectory>, SourceError> {
        Ok(None)
    }
}

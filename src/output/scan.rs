//! The frames of a finished run at their final poses, and their fusion into a TSDF.

use super::file_names::{FOUND_CALIBRATION, mask_path};
use crate::dense::{BlockAllocator, DepthFrame, DepthFrameBuilder, PosedFrame};
use crate::eval::Trajectory;
use crate::geometry::{Calibration, CameraMotion, Pose, SensorModel, Size, Stamp, log};
use crate::image::{RgbdImage, read_colour};
use crate::pipeline::{self, MapError, Photo, PipelineError, SavedMap, Settings};
use crate::source::{Source, SourceError, SourceInfo, read_calibration};
use crate::vision::correction::{Correction, MAX_VELOCITY_GAP_S};
use crate::vision::{Backend, StereoDepth, Timing, Volume};
use nalgebra::Vector6;
use std::collections::BTreeMap;
use std::path::Path;

/// Why no surface can be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ScanError {
    /// The settings or the camera cannot be used.
    #[error(transparent)]
    Pipeline(#[from] PipelineError),
    /// The map cannot be read.
    #[error(transparent)]
    Map(#[from] MapError),
    /// The map has keyframes only in these segments.
    #[error("the map has no keyframe to fuse there; its segments are {0:?}")]
    NoKeyframes(Vec<usize>),
    /// The calibration that the run found cannot be read.
    #[error("{0}; delete the file to fuse with the stated calibration")]
    Calibration(SourceError),
    /// No frame of the recording has a pose.
    #[error("none of the recording's stamps has a pose; give the recording that was tracked")]
    OtherRecording,
    /// A frame's images cannot be read.
    #[error("the frame at {stamp} s cannot be read: {cause}")]
    #[non_exhaustive]
    Frame {
        /// When it was taken.
        stamp: Stamp,
        /// What is wrong.
        cause: String,
    },
    /// The TSDF would take more than this many megabytes.
    #[error(
        "the voxels would take over {0} MB; choose a larger `fusion.voxel_m`, or raise \
         `fusion.max_memory_mb`"
    )]
    TooLarge(usize),
}

/// Reads a frame, and returns it with its calibration.
type FrameLoader = Box<dyn Fn() -> Result<(Calibration, PosedFrame), ScanError> + Send>;

/// Posed frames to fuse into a surface. Their images are read only while fusing.
pub struct Scan {
    settings: Settings,
    loaders: Vec<FrameLoader>,
}

impl Scan {
    /// The keyframes of one segment of a map, by default of the one that has the most.
    pub fn of_map(
        map: &SavedMap,
        segment: Option<usize>,
        settings: &Settings,
    ) -> Result<Self, ScanError> {
        let mut segments = BTreeMap::<usize, Vec<usize>>::new();
        for &key in map.stored_photos().keys() {
            segments.entry(map.keyframes()[key].segment).or_default().push(key);
        }
        let keys = match segment {
            Some(segment) => segments.get(&segment),
            None => segments.values().rev().max_by_key(|keys| keys.len()),
        };
        let keys =
            keys.ok_or_else(|| ScanError::NoKeyframes(segments.keys().copied().collect()))?;
        let loader = |&key: &usize| -> FrameLoader {
            let map = map.clone();
            Box::new(move || {
                let Photo { image, calibration, correction, odds, .. } =
                    map.photo(key)?.expect("only keyframes with images were chosen");
                let mask = Some(odds.map(|&odds| if odds > 0 { u8::MAX } else { 0 }));
                let world_from_camera = map.keyframes()[key].world_from_camera;
                Ok((calibration, PosedFrame { image, world_from_camera, correction, mask }))
            })
        };
        Ok(Self { settings: settings.clone(), loaders: keys.iter().map(loader).collect() })
    }

    /// Every frame of a recording that has a pose in `trajectory`. `timing` is the run's estimate,
    /// used for deskewing. The calibration that it found, and its masks if it saved them, are read
    /// from the folder `run`.
    pub fn of_recording(
        source: &mut dyn Source,
        trajectory: &Trajectory,
        timing: Timing,
        run: Option<&Path>,
        settings: &Settings,
    ) -> Result<Self, ScanError> {
        let &SourceInfo { calibration, size, .. } = source.info();
        let calibration = run.map(found_calibration).transpose()?.flatten().unwrap_or(calibration);
        let poses = trajectory.poses();
        let model = SensorModel::stated(&calibration, timing);
        let mut loaders = Vec::<FrameLoader>::new();
        while let Some(frame) = source.next_frame() {
            let Ok(index) = poses.binary_search_by_key(&frame.stamp, |pose| pose.0) else {
                continue;
            };
            let (stamp, world_from_camera) = poses[index];
            let velocity =
                twist(poses, index).filter(|_| settings.shutter.correct).unwrap_or_default();
            let mask = run.map(|run| mask_path(run, frame.position)).filter(|path| path.exists());
            let read = move || {
                let image = frame.try_clone().ok_or("its source gives it only once")?.decode();
                let image: RgbdImage = image.map_err(|error| error.to_string())?;
                image.check_sizes(size, &calibration)?;
                let mask = mask.as_ref().map(read_colour).transpose();
                let stamped_delay_s = image.depth_delay_s();
                let motion = CameraMotion { velocity, stamped_delay_s };
                Ok(PosedFrame {
                    correction: Correction::new(&model, &motion),
                    mask: mask.map_err(|error| error.to_string())?.map(|m| m.map(|grey| grey[0])),
                    image,
                    world_from_camera,
                })
            };
            loaders.push(Box::new(move || {
                Ok((calibration, read().map_err(|cause| ScanError::Frame { stamp, cause })?))
            }));
        }
        if loaders.is_empty() {
            return Err(ScanError::OtherRecording);
        }
        Ok(Self { settings: settings.clone(), loaders })
    }

    /// How many frames there are.
    pub fn frames(&self) -> usize {
        self.loaders.len()
    }

    /// Fuses the frames, and tells `progress` the share that is done. Each frame is read twice: to
    /// allocate the voxel blocks, and to integrate it.
    pub fn fuse(&self, mut progress: impl FnMut(f64)) -> Result<Volume, ScanError> {
        let settings = self.settings.fusion;
        let mut done = 0.0;
        let mut advance = |share: f64| {
            done += share / self.frames() as f64;
            progress(done);
        };
        let mut blocks = BlockAllocator::new(settings);
        for frame in self.depth_frames() {
            blocks.allocate(&frame?);
            if blocks.memory_mb() > settings.max_memory_mb {
                return Err(ScanError::TooLarge(settings.max_memory_mb));
            }
            advance(0.3);
        }
        let mut volume = Volume::from(blocks);
        for frame in self.depth_frames() {
            volume.integrate(&frame?);
            advance(0.7);
        }
        Ok(volume)
    }

    fn depth_frames(&self) -> impl Iterator<Item = Result<DepthFrame, ScanError>> {
        let mut cached: Option<(DepthFrameBuilder, StereoDepth)> = None;
        self.loaders.iter().map(move |load| {
            let (calibration, frame) = load()?;
            let camera = (calibration, frame.image.size());
            let (builder, stereo) = match &mut cached {
                Some(cached) if cached.0.camera() == camera => cached,
                other => other.insert(self.preprocessors(camera)?),
            };
            let image = stereo.complete(frame.image).map_err(PipelineError::from)?;
            let image = image.with_confident_depth(self.settings.depth.min_confidence);
            Ok(builder.build(&PosedFrame { image, ..frame }).map_err(PipelineError::from)?)
        })
    }

    fn preprocessors(
        &self,
        camera: (Calibration, Size),
    ) -> Result<(DepthFrameBuilder, StereoDepth), PipelineError> {
        let Settings { fusion, depth, noise, motion, stereo, .. } = &self.settings;
        pipeline::check(&self.settings, &camera.0, camera.1)?;
        let builder = DepthFrameBuilder::new(camera, *fusion, depth, *noise, *motion)?;
        Ok((builder, StereoDepth::new(&Backend::cpu(), stereo, &camera.0)))
    }
}

impl std::fmt::Debug for Scan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scan").field("frames", &self.frames()).finish_non_exhaustive()
    }
}

fn found_calibration(run: &Path) -> Result<Option<Calibration>, ScanError> {
    let path = run.join(FOUND_CALIBRATION);
    path.exists().then(|| read_calibration(&path)).transpose().map_err(ScanError::Calibration)
}

/// The camera's twist per second at one pose, by differences with its neighbours if they are near.
fn twist(poses: &[(Stamp, Pose)], index: usize) -> Option<Vector6<f64>> {
    let (stamp, here) = poses[index];
    let [before, after] = [index.wrapping_sub(1), index + 1].map(|other| {
        let near =
            poses.get(other).filter(|near| near.0.seconds_since(stamp).abs() <= MAX_VELOCITY_GAP_S);
        near.unwrap_or(&poses[index])
    });
    let span_s = after.0.seconds_since(before.0);
    (span_s > 0.0).then(|| (log(&here.inv_mul(&after.1)) - log(&here.inv_mul(&before.1))) / span_s)
}

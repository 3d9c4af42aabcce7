//! The frames of a finished run, at their final poses.

use super::error::ScanError;
use crate::dense::PosedFrame;
use crate::eval::Trajectory;
use crate::geometry::{Calibration, CameraMotion, Pose, SensorModel, Stamp, log};
use crate::image::{RgbdImage, read_colour};
use crate::map::file::KeptFrame;
use crate::output::file_names::{FOUND_CALIBRATION, VIEWS, mask_path};
use crate::pipeline::{Photo, SavedMap, Settings};
use crate::source::{Source, SourceInfo, read_calibration};
use crate::vision::correction::{Correction, MAX_VELOCITY_GAP_S};
use crate::vision::{Backend, Timing};
use nalgebra::{Vector3, Vector6};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

type FrameLoader = Box<dyn Fn() -> Result<PosedFrame, ScanError> + Send>;

/// Posed frames to fuse into a surface. Their images are read only while they are used.
pub struct Scan {
    pub(super) settings: Settings,
    pub(super) backend: Backend,
    pub(super) segment: usize,
    pub(super) down: Option<Vector3<f64>>,
    loaders: Vec<Mutex<FrameLoader>>,
}

impl Scan {
    /// The name of the file in which a run keeps frames beside its keyframes.
    pub const VIEWS_FILE_NAME: &str = VIEWS;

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
                let world_from_camera = map.keyframes()[key].world_from_camera;
                Ok(PosedFrame {
                    image,
                    calibration,
                    world_from_camera,
                    correction,
                    odds: Some(odds),
                })
            })
        };
        let segment = map.keyframes()[keys[0]].segment;
        let inside = map.keyframes().iter().filter(|own| own.segment == segment);
        let known =
            inside.filter_map(|own| Some(own.gravity?.rotated(&own.world_from_camera.rotation)));
        let down = crate::map::Gravity::mean(known).map(|own| own.down);
        Ok(Self { segment, down, ..Self::new(settings, keys.iter().map(loader).collect()) })
    }

    /// Adds the frames that the `run` in that folder kept, where they have a pose in `trajectory`.
    /// `timing` is the run's estimate, used for deskewing.
    pub fn with_views(
        mut self,
        run: &Path,
        trajectory: &Trajectory,
        timing: Timing,
    ) -> Result<Self, ScanError> {
        let (path, found) = (Arc::new(run.join(VIEWS)), found_calibration(run)?);
        for (stamp, stored) in
            KeptFrame::list(&path).map_err(|fault| ScanError::Views(fault.of(&path)))?
        {
            let Some(posed) = Posed::at(trajectory, stamp, timing, &self.settings) else {
                continue;
            };
            let path = path.clone();
            self.loaders.push(Mutex::new(Box::new(move || {
                let (kept, stated) = KeptFrame::decode(&stored)
                    .map_err(|fault| ScanError::Views(fault.of(&path)))?;
                let (image, calibration) =
                    (Arc::unwrap_or_clone(kept.image), found.unwrap_or(stated));
                image
                    .check_sizes(image.size(), &calibration)
                    .map_err(|cause| ScanError::Frame { stamp, cause })?;
                Ok(PosedFrame { odds: Some(kept.odds), ..posed.frame(image, calibration) })
            })));
        }
        Ok(self)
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
        let mut loaders = Vec::<FrameLoader>::new();
        while let Some(frame) = source.next_frame() {
            let stamp = frame.stamp;
            let Some(posed) = Posed::at(trajectory, stamp, timing, settings) else { continue };
            let mask = run.map(|run| mask_path(run, frame.position)).filter(|path| path.exists());
            let read = move || {
                let image = frame.try_clone().ok_or("its source gives it only once")?.decode();
                let image: RgbdImage = image.map_err(|error| error.to_string())?;
                image.check_sizes(size, &calibration)?;
                let mask = mask
                    .as_ref()
                    .map(read_colour)
                    .transpose()
                    .map_err(|error| error.to_string())?;
                let odds = mask.map(|mask| mask.map(|grey| i8::from(grey[0] > 128)));
                Ok(PosedFrame { odds, ..posed.frame(image, calibration) })
            };
            loaders
                .push(Box::new(move || read().map_err(|cause| ScanError::Frame { stamp, cause })));
        }
        if loaders.is_empty() {
            return Err(ScanError::OtherRecording);
        }
        Ok(Self::new(settings, loaders))
    }

    /// Where the frames are fused. By default that is the CPU, and both give the same bytes.
    #[must_use]
    pub fn with_backend(self, backend: &Backend) -> Self {
        Self { backend: backend.clone(), ..self }
    }

    /// The unit vector down in the world. A map brings its own.
    #[must_use]
    pub fn with_gravity(self, down: Option<Vector3<f64>>) -> Self {
        Self { down: down.and_then(|own| own.try_normalize(0.0)), ..self }
    }

    /// How many frames there are.
    pub fn frames(&self) -> usize {
        self.loaders.len()
    }

    pub(super) fn load(&self, index: usize) -> Result<PosedFrame, ScanError> {
        self.loaders[index].lock()()
    }

    fn new(settings: &Settings, loaders: Vec<FrameLoader>) -> Self {
        let loaders = loaders.into_iter().map(Mutex::new).collect();
        Self {
            settings: settings.clone(),
            backend: Backend::cpu(),
            segment: 0,
            down: None,
            loaders,
        }
    }
}

/// What a trajectory says of one frame.
#[derive(Clone, Copy)]
struct Posed {
    world_from_camera: Pose,
    velocity: Vector6<f64>,
    timing: Timing,
}

impl Posed {
    fn at(
        trajectory: &Trajectory,
        stamp: Stamp,
        timing: Timing,
        settings: &Settings,
    ) -> Option<Self> {
        let poses = trajectory.poses();
        let index = poses.binary_search_by_key(&stamp, |pose| pose.0).ok()?;
        let velocity = twist(poses, index).filter(|_| settings.shutter.correct).unwrap_or_default();
        Some(Self { world_from_camera: poses[index].1, velocity, timing })
    }

    fn frame(&self, image: RgbdImage, calibration: Calibration) -> PosedFrame {
        let motion =
            CameraMotion { velocity: self.velocity, stamped_delay_s: image.depth_delay_s() };
        let correction = Correction::new(&SensorModel::stated(&calibration, self.timing), &motion);
        PosedFrame {
            image,
            calibration,
            world_from_camera: self.world_from_camera,
            correction,
            odds: None,
        }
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

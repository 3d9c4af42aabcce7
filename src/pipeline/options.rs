//! What a caller chooses about a run, apart from its settings.

use super::error::{MAX_MOUNT_M, PipelineError};
use super::live_volume::LiveVolume;
use crate::geometry::{ImuCalibration, OdometryCalibration, Pose, Size};
use crate::image::Image;
use crate::map::file::SavedMap;
use crate::source::SourceInfo;
use crate::tracking::Rig;
use std::path::PathBuf;

/// The frame of reference that poses are in. A saved map keeps its own, unless it is to be levelled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum World {
    /// The first camera's: x right, y down and z forward.
    #[default]
    Camera,
    /// It has z up, its origin on the first pose, and x along that pose's heading (REP 103). The
    /// vertical comes from the IMU, or else from the floor and the walls.
    Level,
}

/// How a run goes, and how its camera is mounted.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// Drop the frames that there is no time for; `run` also plays a recording at its own speed.
    /// No stage then waits for feedback, so the run does not repeat. A live camera implies it.
    pub realtime: bool,
    /// Put each frame's mask of what moves in its report.
    pub masks: bool,
    /// Put each frame's debug data in its report.
    pub inspect: bool,
    /// Begin anywhere in this map. Its file is only read.
    pub map: Option<SavedMap>,
    /// Leave that map as it is, and report no pose until the camera has been found in it.
    pub localize_only: bool,
    /// Write the map to this file, now and then and at the end, unless `localize_only` is set. It
    /// replaces any file that is there, but may not be that of `map`.
    pub save_map: Option<PathBuf>,
    /// The pixels of the colour images, as captured, that are never to be used: a part of the robot,
    /// say. It has their size.
    pub ignore: Option<Image<bool>>,
    /// The frame of reference of the map and of all poses.
    pub world: World,
    /// The colour camera's pose on the robot, whose base has x forward, y left and z up. With it,
    /// [`RobotState`](super::RobotState) is of the base, and so are the poses in a run's files.
    pub base_from_camera: Option<Pose>,
    /// The IMU's extrinsics and noise, in place of what the source states. If neither has a rotation,
    /// that is found from the motion.
    pub imu: Option<ImuCalibration>,
    /// Fuse every tracked frame into this volume, as `[dense]` of the settings says. The poses are the same.
    pub dense: Option<LiveVolume>,
    /// Put a few frames of each keyframe in their reports, for `RunFolder` to keep for exports.
    pub views: bool,
    /// The camera's place on the base that the odometry is of, in place of what the source states.
    /// If neither has one, it is `base_from_camera`.
    pub odometry: Option<OdometryCalibration>,
    /// About where the base is in `map` at the start, which decides between places that look alike. For
    /// 150 frames the camera is looked for only within 2 m of that, and after them everywhere.
    pub start_near: Option<Pose>,
}

impl Options {
    /// Refuses what a run over colour images of this `size` would refuse.
    pub fn check(&self, size: Size) -> Result<(), PipelineError> {
        let of_imu = self.imu.and_then(|own| own.colour_from_imu);
        let of_wheels = self.odometry.and_then(|own| own.base_from_colour);
        for pose in [self.base_from_camera, of_imu, of_wheels].into_iter().flatten() {
            let is_rotation = (pose.rotation.coords.norm() - 1.0).abs() < 1e-3;
            if !(is_rotation && pose.translation.vector.norm() < MAX_MOUNT_M) {
                return Err(PipelineError::Mount);
            }
        }
        match &self.ignore {
            Some(mask) if mask.size() != size => Err(PipelineError::IgnoreSize(mask.size(), size)),
            Some(mask) if !mask.pixels().contains(&false) => Err(PipelineError::AllIgnored),
            _ => Ok(()),
        }
    }

    /// The camera's pose that `start_near` implies, if there is a map for it to be in.
    pub(super) fn camera_near(&self) -> Option<Pose> {
        let world_from_base = self.start_near.filter(|_| self.map.is_some())?;
        Some(world_from_base * self.base_from_camera.unwrap_or_default())
    }

    pub(super) fn rig(&self, source: &SourceInfo) -> Rig {
        let stated = self.odometry.or(source.odometry).and_then(|own| own.base_from_colour);
        Rig {
            imu: self.imu.or(source.imu),
            wheels_from_camera: stated.or(self.base_from_camera),
            base_from_camera: self.base_from_camera,
            is_level: self.world == World::Level,
        }
    }
}

//! Checks the settings and the camera, and turns them into what tracking is built from.

use super::error::{PipelineError, SIDES};
use super::settings::Settings;
use crate::geometry::{Calibration, Pinhole, Size};
use crate::tracking::{AlgorithmSettings, Rig, Setup};
use crate::vision::backend::Methods;
use crate::vision::frame::Layout;

/// Refuses what a run would refuse, without starting one.
pub fn check(
    settings: &Settings,
    calibration: &Calibration,
    size: Size,
) -> Result<(), PipelineError> {
    settings.validate()?;
    let is_unfit = |size: &Size| !SIDES.contains(&size.width) || !SIDES.contains(&size.height);
    if let Some(size) = [size, calibration.depth_size(size)].into_iter().find(is_unfit) {
        return Err(PipelineError::ImageSize(size));
    }
    Ok(calibration.validate(size)?)
}

impl<M: Methods> Setup<M> {
    pub fn new(
        device: &M,
        settings: &Settings,
        calibration: &Calibration,
        size: Size,
    ) -> Result<Self, PipelineError> {
        check(settings, calibration, size)?;
        let camera = Pinhole::new(&calibration.colour, size);
        Ok(Self {
            device: device.clone(),
            settings: AlgorithmSettings {
                noise: settings.noise,
                stereo: settings.stereo,
                depth: settings.depth,
                sift: settings.sift,
                matching: settings.matching,
                verify: settings.verify,
                shutter: settings.shutter,
                self_calibration: settings.self_calibration,
                align: settings.align,
                flow: settings.flow,
                scene_flow: settings.scene_flow,
                motion: settings.motion,
                tracking: settings.tracking,
                map: settings.map,
                imu: settings.imu,
            },
            layout: Layout::new(camera, settings.sift.max_keypoints),
            calibration: *calibration,
            rig: Rig::default(),
            spare_buffers: 0,
            keeps_colour: false,
            ignored: None,
        })
    }
}

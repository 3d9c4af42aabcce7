//! Reads a camera's modes and calibration from the SDK's stream profiles.

use super::pipeline::Pipeline;
use super::sdk::{Result, sdk_error};
use super::streams::stream;
use crate::geometry::{
    Calibration, DepthCamera, ImuCalibration, Intrinsics, LensModel, Pose, Size,
};
use crate::source::camera::{Mode, Started, Stream};
use crate::source::{RawCalibration, sdk};
use realsense_rust::kind::Rs2Option;
use realsense_rust::stream_profile::StreamProfile;
use realsense_sys as sys;

/// Returns `None` for a profile whose stream or format is not read, or that has no intrinsics.
pub(super) fn mode(profile: &StreamProfile) -> Option<Mode> {
    let stream = stream(profile)?;
    let size = if stream.is_imu() { Size::new(0, 0) } else { intrinsics(profile).ok()?.1 };
    let rate_hz = u32::try_from(profile.framerate()).ok().filter(|&rate| rate > 0)?;
    Some(Mode { stream, size, rate_hz })
}

fn intrinsics(profile: &StreamProfile) -> Result<(Intrinsics, Size)> {
    let given = profile.intrinsics().map_err(sdk_error)?;
    let [fx, fy, cx, cy] = [given.fx(), given.fy(), given.ppx(), given.ppy()].map(f64::from);
    let pinhole = Intrinsics::pinhole(fx, fy, cx, cy);
    let distorted =
        |model| pinhole.with_distortion(given.0.coeffs.map(f64::from)).with_model(model);
    let lens = match given.0.model {
        sys::rs2_distortion_RS2_DISTORTION_NONE => pinhole,
        sys::rs2_distortion_RS2_DISTORTION_BROWN_CONRADY => distorted(LensModel::BrownConrady),
        sys::rs2_distortion_RS2_DISTORTION_MODIFIED_BROWN_CONRADY => {
            distorted(LensModel::ModifiedBrownConrady)
        }
        sys::rs2_distortion_RS2_DISTORTION_INVERSE_BROWN_CONRADY => {
            distorted(LensModel::InverseBrownConrady)
        }
        sys::rs2_distortion_RS2_DISTORTION_FTHETA => distorted(LensModel::FTheta),
        sys::rs2_distortion_RS2_DISTORTION_KANNALA_BRANDT4 => distorted(LensModel::KannalaBrandt4),
        other => return Err(sdk_error(format!("the distortion model {other} is unknown"))),
    };
    Ok((lens, Size::new(given.width(), given.height())))
}

fn target_from_source(target: &StreamProfile, source: &StreamProfile) -> Result<Pose> {
    let given = source.extrinsics(target).map_err(sdk_error)?;
    sdk::extrinsics(given.rotation().map(f64::from), given.translation().map(f64::from))
        .ok_or_else(|| sdk_error("the camera's extrinsics hold no rotation; calibrate it again"))
}

pub(super) fn calibration(running: &Pipeline) -> Result<Started> {
    let streams = running.streams()?;
    let find = |wanted| streams.iter().find(|profile| stream(profile) == Some(wanted));
    let (colour, depth) = find(Stream::Colour)
        .zip(find(Stream::Depth))
        .ok_or_else(|| sdk_error("colour or depth did not start"))?;
    let sensors = running.device()?.sensors()?;
    let units = sensors
        .iter()
        .find_map(|sensor| sdk::units_per_metre(sensor.options.get_option(Rs2Option::DepthUnits)?))
        .ok_or_else(|| sdk_error("the camera does not tell its depth unit"))?;
    let (depth_lens, depth_size) = intrinsics(depth)?;
    let depth_camera = DepthCamera::new(depth_lens, &target_from_source(colour, depth)?);
    let mut started = Started::new(Calibration {
        depth: Some(depth_camera.with_size(depth_size)),
        ..Calibration::registered(intrinsics(colour)?.0, units)
    });
    if let Some((left, right)) = find(Stream::InfraredLeft).zip(find(Stream::InfraredRight)) {
        let baseline_m = target_from_source(left, right)?.translation.vector.norm();
        started.infrared = Some(RawCalibration { intrinsics: intrinsics(left)?.0, baseline_m });
    }
    if let Some(imu) = find(Stream::Gyro).or(find(Stream::Accel)) {
        started.imu = Some(ImuCalibration::new(target_from_source(colour, imu).ok()));
    }
    Ok(started)
}

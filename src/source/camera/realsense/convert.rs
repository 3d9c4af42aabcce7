//! Converts the SDK's stream profiles and frames to this crate's types.

use super::error::sdk_error;
use crate::geometry::{Calibration, DepthCamera, Intrinsics, LensModel, Pose, Size, Stamp};
use crate::image::Image;
use crate::source::camera::{CameraError, Domain, Mode, Sample, Started, Stream};
use crate::source::sdk::{self, rgb_from_yuv};
use crate::source::{Raw, RawCalibration};
use realsense_rust::frame::{AccelFrame, ColorFrame, DepthFrame, GyroFrame, InfraredFrame};
use realsense_rust::frame::{CompositeFrame, FrameEx, ImageFrame};
use realsense_rust::kind::{
    Rs2DistortionModel, Rs2Format, Rs2Option, Rs2StreamKind, Rs2TimestampDomain,
};
use realsense_rust::pipeline::PipelineProfile;
use realsense_rust::stream_profile::StreamProfile;
use std::sync::Arc;

/// A stream's kind and index, and the formats that can be read, in order of preference.
pub(super) fn in_sdk_terms(stream: Stream) -> (Rs2StreamKind, Option<usize>, &'static [Rs2Format]) {
    use Rs2Format::{Bgr8, Bgra8, MotionXyz32F, Rgb8, Rgba8, Y8, Yuyv, Z16};
    match stream {
        Stream::Colour => (Rs2StreamKind::Color, None, &[Rgb8, Bgr8, Rgba8, Bgra8, Yuyv]),
        Stream::Depth => (Rs2StreamKind::Depth, None, &[Z16]),
        Stream::InfraredLeft => (Rs2StreamKind::Infrared, Some(1), &[Y8]),
        Stream::InfraredRight => (Rs2StreamKind::Infrared, Some(2), &[Y8]),
        Stream::Gyro => (Rs2StreamKind::Gyro, None, &[MotionXyz32F]),
        Stream::Accel => (Rs2StreamKind::Accel, None, &[MotionXyz32F]),
    }
}

fn stream(profile: &StreamProfile) -> Option<Stream> {
    use Stream::{Accel, Colour, Depth, Gyro, InfraredLeft, InfraredRight};
    [Colour, Depth, InfraredLeft, InfraredRight, Gyro, Accel].into_iter().find(|&stream| {
        let (kind, index, formats) = in_sdk_terms(stream);
        profile.kind() == kind
            && index.is_none_or(|index| index == profile.index())
            && formats.contains(&profile.format())
    })
}

/// Returns `None` for a profile whose stream or format is not read, or that has no intrinsics.
pub(super) fn mode(profile: &StreamProfile) -> Option<Mode> {
    let stream = stream(profile)?;
    let size = if stream.is_imu() { Size::new(0, 0) } else { intrinsics(profile).ok()?.1 };
    let rate_hz = u32::try_from(profile.framerate()).ok().filter(|&rate| rate > 0)?;
    Some(Mode { stream, size, rate_hz })
}

fn intrinsics(profile: &StreamProfile) -> Result<(Intrinsics, Size), CameraError> {
    let given = profile.intrinsics().map_err(sdk_error)?;
    let [fx, fy, cx, cy] = [given.fx(), given.fy(), given.ppx(), given.ppy()].map(f64::from);
    let pinhole = Intrinsics::pinhole(fx, fy, cx, cy);
    let distortion = given.distortion();
    let distorted =
        |model| pinhole.with_distortion(distortion.coeffs.map(f64::from)).with_model(model);
    let lens = match distortion.model {
        Rs2DistortionModel::None => pinhole,
        Rs2DistortionModel::BrownConrady => distorted(LensModel::BrownConrady),
        Rs2DistortionModel::BrownConradyModified => distorted(LensModel::ModifiedBrownConrady),
        Rs2DistortionModel::BrownConradyInverse => distorted(LensModel::InverseBrownConrady),
        Rs2DistortionModel::FThetaFisheye => distorted(LensModel::FTheta),
        Rs2DistortionModel::KannalaBrandt => distorted(LensModel::KannalaBrandt4),
    };
    Ok((lens, Size::new(given.width(), given.height())))
}

fn target_from_source(target: &StreamProfile, source: &StreamProfile) -> Result<Pose, CameraError> {
    let given = source.extrinsics(target).map_err(sdk_error)?;
    sdk::extrinsics(given.rotation().map(f64::from), given.translation().map(f64::from))
        .ok_or_else(|| sdk_error("the camera's extrinsics hold no rotation; calibrate it again"))
}

pub(super) fn calibration(running: &PipelineProfile) -> Result<Started, CameraError> {
    let find = |wanted| running.streams().iter().find(|profile| stream(profile) == Some(wanted));
    let (colour, depth) = find(Stream::Colour)
        .zip(find(Stream::Depth))
        .ok_or_else(|| sdk_error("colour or depth did not start"))?;
    let sensors = running.device().sensors();
    let units = sensors
        .iter()
        .find_map(|sensor| sdk::units_per_metre(sensor.get_option(Rs2Option::DepthUnits)?))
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
    Ok(started)
}

/// Copies everything out of a frameset, since holding its frames would exhaust the SDK's pool.
pub(super) fn samples(set: &CompositeFrame) -> Vec<Sample> {
    let mut samples = Vec::new();
    for frame in set.frames_of_type::<DepthFrame>() {
        let image = pixels(&frame, |[low, high]| [u16::from_le_bytes([low, high])]);
        samples.extend(image.map(|image| sample(&frame, |stamp| Raw::Depth { stamp, image })));
    }
    for frame in set.frames_of_type::<ColorFrame>() {
        let image = match frame.stream_profile().format() {
            Rs2Format::Rgb8 => pixels(&frame, |rgb: [u8; 3]| [rgb]),
            Rs2Format::Bgr8 => pixels(&frame, |[b, g, r]| [[r, g, b]]),
            Rs2Format::Rgba8 => pixels(&frame, |[r, g, b, _]| [[r, g, b]]),
            Rs2Format::Bgra8 => pixels(&frame, |[b, g, r, _]| [[r, g, b]]),
            Rs2Format::Yuyv => {
                pixels(&frame, |[y0, u, y1, v]| [y0, y1].map(|y| rgb_from_yuv(y, u, v)))
            }
            _ => None,
        };
        samples.extend(image.map(|image| sample(&frame, |stamp| Raw::Colour { stamp, image })));
    }
    for frame in set.frames_of_type::<InfraredFrame>() {
        let index = frame.stream_profile().index() as u8;
        let image = pixels(&frame, |y: [u8; 1]| y);
        let infrared = |image| sample(&frame, |stamp| Raw::Infrared { index, stamp, image });
        samples.extend(image.map(infrared));
    }
    for frame in set.frames_of_type::<GyroFrame>() {
        let rad_per_s = frame.rotational_velocity().map(f64::from);
        samples.push(sample(&frame, |stamp| Raw::Gyro { stamp, rad_per_s }));
    }
    for frame in set.frames_of_type::<AccelFrame>() {
        let m_per_s2 = frame.acceleration().map(f64::from);
        samples.push(sample(&frame, |stamp| Raw::Accel { stamp, m_per_s2 }));
    }
    samples
}

fn sample(frame: &impl FrameEx, raw: impl FnOnce(Stamp) -> Raw) -> Sample {
    let domain = match frame.timestamp_domain() {
        Rs2TimestampDomain::HardwareClock => Domain::Hardware,
        Rs2TimestampDomain::GlobalTime => Domain::Global,
        Rs2TimestampDomain::SystemTime => Domain::System,
    };
    Sample::new(
        raw(Stamp::from_nanos(sdk::stamp_ns(frame.timestamp()))),
        frame.frame_number(),
        domain,
    )
}

/// Converts each group of `BYTES` bytes to `PIXELS` pixels. Returns `None` for a truncated frame.
fn pixels<Kind, P, const BYTES: usize, const PIXELS: usize>(
    frame: &ImageFrame<Kind>,
    convert: impl Fn([u8; BYTES]) -> [P; PIXELS],
) -> Option<Arc<Image<P>>> {
    // SAFETY: the SDK keeps this many bytes there until `frame`, which we borrow, is released.
    let bytes = unsafe {
        std::slice::from_raw_parts(
            std::ptr::from_ref(frame.get_data()).cast::<u8>(),
            frame.get_data_size(),
        )
    };
    let size = Size::new(frame.width(), frame.height());
    let mut pixels = Vec::with_capacity(size.area().min(bytes.len()));
    for row in bytes.chunks(frame.stride().max(1)).take(size.height) {
        let (groups, _) = row.get(..size.width / PIXELS * BYTES)?.as_chunks();
        pixels.extend(groups.iter().flat_map(|&group| convert(group)));
    }
    Image::from_pixels(size, pixels).map(Arc::new)
}

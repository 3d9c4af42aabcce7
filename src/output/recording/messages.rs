//! Builds ROS 2 messages from a camera's measurements and calibration.

use crate::formats::ros::messages::{
    CameraInfo, CameraInfoPrefix, Header, Image, ImagePrefix, Imu, Quaternion, RegionOfInterest,
    TfMessage, Time, Transform, TransformStamped,
};
use crate::geometry::{Intrinsics, LensModel, Pose, Size};

/// `pixels` are in this machine's byte order, and their rows have no padding.
pub(super) fn image<'a>(
    header: Header<'a>,
    size: Size,
    encoding: &'a str,
    pixels: &'a [u8],
) -> Image<'a> {
    let prefix = ImagePrefix {
        header,
        height: size.height as u32,
        width: size.width as u32,
        encoding,
        is_bigendian: cfg!(target_endian = "big").into(),
        step: (pixels.len() / size.height.max(1)) as u32,
    };
    Image { prefix, data: pixels }
}

/// `baseline_m` is the camera's distance from the left one of a stereo pair.
pub(super) fn camera_info<'a>(
    header: Header<'a>,
    size: Size,
    lens: &Intrinsics,
    baseline_m: f64,
) -> CameraInfo<'a> {
    let Intrinsics { fx, fy, cx, cy, distortion, denominator, .. } = *lens;
    let rational = [&distortion[..], &denominator].concat();
    // ROS has one name for the three Brown-Conrady models, and none for F-theta.
    let (distortion_model, distortion) = match lens.model {
        LensModel::KannalaBrandt4 => ("equidistant", &distortion[..4]),
        LensModel::FTheta => ("ftheta", &distortion[..]),
        _ if denominator != [0.0; 3] => ("rational_polynomial", &rational[..]),
        _ => ("plumb_bob", &distortion[..]),
    };
    let prefix = CameraInfoPrefix {
        header,
        height: size.height as u32,
        width: size.width as u32,
        distortion_model,
        d: distortion.to_vec(),
        k: [fx, 0.0, cx, 0.0, fy, cy, 0.0, 0.0, 1.0],
        r: [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0],
        // Subtracting from zero avoids a negative zero where there is no baseline.
        p: [fx, 0.0, cx, 0.0 - fx * baseline_m, 0.0, fy, cy, 0.0, 0.0, 0.0, 1.0, 0.0],
    };
    CameraInfo { prefix, binning_x: 0, binning_y: 0, roi: RegionOfInterest::default() }
}

/// The orientation, and any quantity that is `None`, is marked as not measured.
pub(super) fn imu(
    header: Header<'_>,
    rad_per_s: Option<[f64; 3]>,
    m_per_s2: Option<[f64; 3]>,
) -> Imu<'_> {
    let covariance = |is_measured: bool| {
        let mut covariance = [0.0; 9];
        if !is_measured {
            covariance[0] = -1.0;
        }
        covariance
    };
    Imu {
        header,
        orientation: Quaternion { x: 0.0, y: 0.0, z: 0.0, w: 1.0 },
        orientation_covariance: covariance(false),
        angular_velocity: rad_per_s.unwrap_or_default().into(),
        angular_velocity_covariance: covariance(rad_per_s.is_some()),
        linear_acceleration: m_per_s2.unwrap_or_default().into(),
        linear_acceleration_covariance: covariance(m_per_s2.is_some()),
    }
}

/// Each link is a parent frame, a child frame and `parent_from_child`.
pub(super) fn transforms<'a>(stamp: Time, links: &[(&'a str, &'a str, Pose)]) -> TfMessage<'a> {
    let transforms = links.iter().map(|&(parent, child, parent_from_child)| TransformStamped {
        header: Header { stamp, frame_id: parent },
        child_frame_id: child,
        transform: Transform::from_pose(&parent_from_child),
    });
    TfMessage { transforms: transforms.collect() }
}

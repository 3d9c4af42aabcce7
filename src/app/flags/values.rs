//! Parsers for the values that several flags take.

use bundleflow::geometry::{Intrinsics, Pose, Size};
use bundleflow::nalgebra::{Quaternion, UnitQuaternion};
use std::ops::RangeInclusive;
use std::time::Duration;

pub fn parse_depth_scale(text: &str) -> Result<f64, &'static str> {
    let units = text.parse().ok().filter(|units| (1.0..=1e7).contains(units));
    units.ok_or("give units per metre, such as 1000 for millimetres")
}

pub fn parse_intrinsics(text: &str) -> Result<Intrinsics, String> {
    let values: Result<Vec<f64>, _> = text.split(',').map(|value| value.trim().parse()).collect();
    match values.as_deref() {
        Ok(&[fx, fy, cx, cy]) if fx > 0.0 && fy > 0.0 => Ok(Intrinsics::pinhole(fx, fy, cx, cy)),
        _ => Err("give four numbers with fx and fy above 0, such as 525,525,319.5,239.5".into()),
    }
}

/// A quaternion that was typed with few digits is normalised.
pub fn parse_pose(text: &str) -> Result<Pose, &'static str> {
    let values: Result<Vec<f64>, _> = text.split(',').map(|value| value.trim().parse()).collect();
    let Ok(&[x, y, z, qx, qy, qz, qw]) = values.as_deref() else {
        return Err(
            "give seven numbers, in metres and as a quaternion, such as 0.2,0,0.5,-0.5,0.5,-0.5,0.5",
        );
    };
    let rotation = Quaternion::new(qw, qx, qy, qz);
    if !(0.95..1.05).contains(&rotation.norm()) {
        return Err("the last four numbers must be a quaternion of length 1");
    }
    Ok(Pose::from_parts([x, y, z].into(), UnitQuaternion::new_normalize(rotation)))
}

/// Parses a number above zero, in units of `unit_s` seconds.
pub fn parse_duration(text: &str, unit_s: f64) -> Result<Duration, &'static str> {
    let given = text.parse::<f64>().ok().and_then(|n| Duration::try_from_secs_f64(n * unit_s).ok());
    given.filter(|time| !time.is_zero()).ok_or("give a number above 0")
}

pub fn parse_camera_size(text: &str) -> Result<Size, &'static str> {
    parse_size(text, 1..=u16::MAX.into()).ok_or("give width and height, such as 848x480")
}

/// Parses the image size of a generated scene.
pub fn parse_render_size(text: &str) -> Result<Size, String> {
    const MIN_SIDE: usize = 16;
    const MAX_SIDE: usize = 4096;
    parse_size(text, MIN_SIDE..=MAX_SIDE).ok_or_else(|| {
        format!("give a size such as 640x480, with sides from {MIN_SIDE} to {MAX_SIDE}")
    })
}

fn parse_size(text: &str, sides: RangeInclusive<usize>) -> Option<Size> {
    let side = |text: &str| text.trim().parse().ok().filter(|side| sides.contains(side));
    let (width, height) = text.split_once(['x', 'X'])?;
    Some(Size::new(side(width)?, side(height)?))
}

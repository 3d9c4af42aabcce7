//! Reads a `sensor_msgs/CameraInfo` as the lens of the raw images, or of the rectified ones.

use crate::formats::Parsed;
use crate::formats::ros::Payload;
use crate::formats::ros::messages::{CameraInfo, CameraInfoPrefix};
use crate::geometry::{Intrinsics, Size};
use crate::source::calibration::StatedLens;
use crate::source::ros::topic::{LensChange, Topic};
use nalgebra::{Matrix3, Rotation3, UnitQuaternion};

/// A lens, with what else its `camera_info` topic tells.
pub struct TopicLens {
    pub stated: StatedLens,
    /// The rotation from the frame that the images name to that of their pixels. Rectifying a
    /// stereo pair turns each camera.
    pub image_from_frame: UnitQuaternion<f64>,
    pub history: LensHistory,
}

/// The pinholes that a topic states, each with the stamp from which it holds. There are none
/// unless it states several, as with a camera that focuses.
#[derive(Clone, Default)]
pub struct LensHistory(Vec<(i64, [f64; 4])>);

impl From<StatedLens> for TopicLens {
    fn from(stated: StatedLens) -> Self {
        Self {
            stated,
            image_from_frame: UnitQuaternion::identity(),
            history: LensHistory::default(),
        }
    }
}

pub(super) fn read(topic: &Topic, is_rectified: bool) -> Parsed<TopicLens> {
    let origin = &topic.name;
    let payload = topic.first_payload().ok_or_else(|| format!("{origin} has no message"))?;
    let at_stamp = |own: &LensChange| (own.stamp_ns, pinhole(&own.k, &own.p, is_rectified));
    let history = match topic.lens_changes.len() {
        0 | 1 => Vec::new(),
        _ => topic.lens_changes.iter().map(at_stamp).collect(),
    };
    Ok(TopicLens { history: LensHistory(history), ..read_message(origin, payload, is_rectified)? })
}

fn pinhole(k: &[f64], p: &[f64], is_rectified: bool) -> [f64; 4] {
    StatedLens::pinhole_in(if is_rectified && p[0] > 0.0 { p } else { k }).unwrap_or_default()
}

pub fn read_message(origin: &str, payload: Payload<'_>, is_rectified: bool) -> Parsed<TopicLens> {
    let info: CameraInfoPrefix<'_> =
        payload.decode().map_err(|cause| format!("{origin}: {cause}"))?;
    let mut stated = StatedLens {
        origin: origin.into(),
        size: Size::new(info.width as usize, info.height as usize),
        pinhole: pinhole(&info.k, &info.p, is_rectified),
        baseline_m: if info.p[0] > 0.0 { -info.p[3] / info.p[0] } else { 0.0 },
        ..StatedLens::default()
    };
    if let Ok(CameraInfo { binning_x, binning_y, roi, .. }) = payload.decode() {
        let corner = [roi.x_offset, roi.y_offset].map(f64::from);
        let size = Size::new(roi.width as usize, roi.height as usize);
        stated.region = (roi.width > 0 && roi.height > 0).then_some((corner, size));
        stated.binning = [binning_x as usize, binning_y as usize];
    }
    let mut image_from_frame = UnitQuaternion::identity();
    let rectified_from_raw = Matrix3::from_row_slice(&info.r);
    if !is_rectified {
        stated.distortion_model = info.distortion_model.into();
        stated.distortion = info.d;
    } else if rectified_from_raw.is_special_orthogonal(1e-3) {
        let turned = UnitQuaternion::from(Rotation3::from_matrix_unchecked(rectified_from_raw));
        image_from_frame = UnitQuaternion::new_normalize(*turned);
    }
    Ok(TopicLens { stated, image_from_frame, history: LensHistory::default() })
}

impl LensHistory {
    /// The lens at `stamp_ns`, of a camera whose images had the lens `first` at the start.
    pub fn lens_at(&self, stamp_ns: i64, first: &Intrinsics) -> Intrinsics {
        let Some(&(_, [fx0, fy0, cx0, cy0])) = self.0.first() else { return *first };
        let current = self.0.partition_point(|&(from_ns, _)| from_ns <= stamp_ns);
        let (_, [fx, fy, cx, cy]) = self.0[current.saturating_sub(1)];
        // The images may be binned or scaled against what is stated.
        let [x, y] = [first.fx / fx0, first.fy / fy0];
        let [cx, cy] = [first.cx + x * (cx - cx0), first.cy + y * (cy - cy0)];
        Intrinsics { fx: x * fx, fy: y * fy, cx, cy, ..*first }
    }
}

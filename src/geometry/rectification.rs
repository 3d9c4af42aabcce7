//! Stereo rectification: two virtual pinhole cameras whose rows are the epipolar lines.
//!
//! Both are rotated so that x runs along the baseline and z stays near the mean optical axis. They
//! share one lens, which is zoomed until every pixel of it is seen by both real cameras.

use super::{Intrinsics, Pose, Size};
use nalgebra::{Matrix3, Rotation3, UnitQuaternion, Vector3};

/// The baseline must lie within 45 degrees of the left camera's x axis.
const MIN_BASELINE_COSINE: f64 = std::f64::consts::FRAC_1_SQRT_2;

pub(crate) struct Rectification {
    /// The lens of both rectified images.
    pub lens: Intrinsics,
    pub baseline_m: f64,
    /// Of the left and of the right camera: its lens, and `camera_from_rectified`.
    cameras: [(Intrinsics, UnitQuaternion<f64>); 2],
}

impl Rectification {
    /// Returns `None` unless the right camera is to the right, and the two views overlap.
    pub fn new([left, right]: [Intrinsics; 2], left_from_right: &Pose, size: Size) -> Option<Self> {
        let baseline = left_from_right.translation.vector;
        let x = baseline.try_normalize(1e-6).filter(|x| x.x > MIN_BASELINE_COSINE)?;
        let mean_axis = Vector3::z() + left_from_right.rotation * Vector3::z();
        let y = mean_axis.cross(&x).try_normalize(1e-6)?;
        let axes = Rotation3::from_matrix_unchecked(Matrix3::from_columns(&[x, y, x.cross(&y)]));
        let left_from_rectified = UnitQuaternion::from_rotation_matrix(&axes);
        let right_from_rectified = left_from_right.rotation.inverse() * left_from_rectified;
        let cameras = [(left, left_from_rectified), (right, right_from_rectified)];
        let lens = widest_common_lens(&cameras, size)?;
        Some(Self { lens, baseline_m: baseline.norm(), cameras })
    }

    /// The pose of the rectified left camera in the real one's frame.
    pub fn left_from_rectified(&self) -> Pose {
        Pose::from_parts([0.0; 3].into(), self.cameras[0].1)
    }

    /// Where a rectified pixel lies in the real image of one `side`: 0 is left, and 1 right.
    pub fn source_pixel(&self, side: usize, pixel: [f64; 2]) -> [f64; 2] {
        let (lens, camera_from_rectified) = &self.cameras[side];
        let [x, y] = self.lens.unproject(pixel);
        let ray = camera_from_rectified * Vector3::new(x, y, 1.0);
        lens.project([ray.x / ray.z, ray.y / ray.z])
    }
}

/// The pinhole whose image fills the largest rectangle inside the borders of both cameras.
fn widest_common_lens(
    cameras: &[(Intrinsics, UnitQuaternion<f64>); 2],
    size: Size,
) -> Option<Intrinsics> {
    const SAMPLES: u32 = 32;
    // A fisheye's border lies near 90 degrees, where a pinhole has no pixels left for the middle.
    const MAX_TANGENT: f64 = 1.5;
    let last = [size.width, size.height].map(|side| side as f64 - 1.0);
    let mut low = [-MAX_TANGENT; 2];
    let mut high = [MAX_TANGENT; 2];
    for (lens, camera_from_rectified) in cameras {
        let rectified = |pixel| {
            let [x, y] = lens.unproject(pixel);
            let ray = camera_from_rectified.inverse() * Vector3::new(x, y, 1.0);
            [ray.x / ray.z, ray.y / ray.z]
        };
        for along in (0..=SAMPLES).map(|step| f64::from(step) / f64::from(SAMPLES)) {
            let [column, row] = last.map(|last| along * last);
            low[0] = low[0].max(rectified([0.0, row])[0]);
            high[0] = high[0].min(rectified([last[0], row])[0]);
            low[1] = low[1].max(rectified([column, 0.0])[1]);
            high[1] = high[1].min(rectified([column, last[1]])[1]);
        }
    }
    let focal_px = f64::max(last[0] / (high[0] - low[0]), last[1] / (high[1] - low[1]));
    let [cx, cy] = [0, 1].map(|axis| (last[axis] - focal_px * (low[axis] + high[axis])) / 2.0);
    (low[0] < high[0] && low[1] < high[1]).then(|| Intrinsics::pinhole(focal_px, focal_px, cx, cy))
}

#[cfg(test)]
mod tests {
    use super::*;
    use nalgebra::Point3;

    #[test]
    fn a_point_lies_on_one_row_at_the_disparity_of_its_depth() {
        let size = Size::new(752, 480);
        let lenses = [370.0, 381.0].map(|cx| {
            Intrinsics::pinhole(458.0, 457.0, cx, 248.0).with_distortion([-0.28, 0.07, 0., 0., 0.])
        });
        let left_from_right = Pose::new([0.11, 0.002, -0.003].into(), [0.014, -0.01, 0.02].into());
        let rig = Rectification::new(lenses, &left_from_right, size).unwrap();
        for pixel in [[30.0, 0.0], [751.0, 479.0], [400.0, 200.0]] {
            let [x, y] = rig.lens.unproject(pixel);
            let in_left = rig.left_from_rectified() * (Point3::new(x, y, 1.0) * 2.5);
            let in_right = left_from_right.inverse() * in_left;
            let seen = lenses[1].project([in_right.x / in_right.z, in_right.y / in_right.z]);
            let disparity_px = rig.lens.fx * rig.baseline_m / 2.5;
            let [u, v] = rig.source_pixel(1, [pixel[0] - disparity_px, pixel[1]]);
            assert!((u - seen[0]).hypot(v - seen[1]) < 1e-6, "{pixel:?}");
            assert!((-0.1..751.1).contains(&u) && (-0.1..479.1).contains(&v), "{u} {v}");
        }
        assert!(Rectification::new(lenses, &left_from_right.inverse(), size).is_none());
    }
}

//! Whether two bodies are one still room, seen through a rolling shutter that is not calibrated yet.
//!
//! Where the camera's turn reverses, the two frames are skewed in opposite ways, by tens of pixels. The top
//! of the view then fits one rigid motion and the bottom another. A single motion whose rotation grows
//! with the row fits both, and better than either fits itself. It does not if one of them has moved.

use crate::geometry::{Pinhole, Rigid};
use crate::optim::cauchy_weight;
use crate::util::quantile;
use crate::vision::correction::row_offset;
use crate::vision::frame::Keypoint;
use nalgebra::{SMatrix, SVector, Vector2};

const ITERATIONS: usize = 4;
/// A match that misses by this has half the weight.
const OUTLIER_PX: f64 = 2.0;

/// A translation, a rotation, and the further rotation from the top row to the bottom one.
type Change = SVector<f64, 9>;

/// How a match misses in pixels, as a linear function of the [`Change`].
struct Miss {
    at_start_px: Vector2<f64>,
    by_change: SMatrix<f64, 2, 9>,
}

impl Miss {
    fn new(camera: &Pinhole, start: &Rigid, [source, target]: [&Keypoint; 2]) -> Self {
        let point = start.apply(source.point(camera));
        let [column, row] = camera.project(point);
        let (x, y, inverse_depth) = (point.x / point.z, point.y / point.z, point.z.recip());
        let readout_share = row_offset(camera, target.y);
        let by_translation =
            [[1.0, 0.0], [0.0, 1.0], [-x, -y]].map(|own| own.map(|value| inverse_depth * value));
        let by_rotation = [[-x * y, -1.0 - y * y], [1.0 + x * x, x * y], [-y, x]];
        let by_skew = by_rotation.map(|own| own.map(|value| readout_share * value));
        let columns = [by_translation, by_rotation, by_skew];
        Self {
            at_start_px: Vector2::new(column - target.x, row - target.y).cast(),
            by_change: SMatrix::from_fn(|axis, at| {
                f64::from(camera.fx * columns[at / 3][at % 3][axis])
            }),
        }
    }

    fn after_px(&self, change: &Change) -> f64 {
        (self.at_start_px + self.by_change * change).norm()
    }
}

/// The median misses of both `bodies`, summed, under the skewed motion near `start` that fits them best.
/// Each body is the ends of its matches.
pub(super) fn joint_miss_rad(
    camera: &Pinhole,
    start: &Rigid,
    bodies: [Vec<[&Keypoint; 2]>; 2],
) -> Option<f32> {
    let bodies = bodies
        .map(|ends| Vec::from_iter(ends.into_iter().map(|own| Miss::new(camera, start, own))));
    let mut change = None;
    for _ in 0..ITERATIONS {
        let (mut hessian, mut gradient) = (SMatrix::<f64, 9, 9>::zeros(), Change::zeros());
        for body in &bodies {
            for miss in body {
                let miss_px = change.map_or(0.0, |change| miss.after_px(&change));
                let weight = cauchy_weight(miss_px.powi(2), OUTLIER_PX.powi(2)) / body.len() as f64;
                let weighted = miss.by_change.transpose() * weight;
                hessian += weighted * miss.by_change;
                gradient += weighted * miss.at_start_px;
            }
        }
        change = Some(-hessian.cholesky()?.solve(&gradient));
    }
    let change = change?;
    let median_px =
        |body: &Vec<Miss>| quantile(body.iter().map(|own| own.after_px(&change) as f32), 0.5);
    Some(bodies.iter().map(median_px).sum::<Option<f32>>()? / camera.fx)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::Pose;
    use nalgebra::{UnitQuaternion, Vector3};

    const CAMERA: Pinhole =
        Pinhole { fx: 525.0, fy: 525.0, cx: 319.5, cy: 239.5, width: 640, height: 480 };

    /// The matches of a body at `depth_m` in the left or the right half of the view. The bottom row has
    /// rotated by `skew_rad` more than the top one, and the body has moved down by `moved_m`.
    fn body(left: f32, depth_m: f32, skew_rad: Vector3<f32>, moved_m: f32) -> Vec<[Keypoint; 2]> {
        let ends = |at: usize| {
            let spread = |step: f32| (at as f32 * step).fract();
            let (x, y) = (left + 300.0 * spread(0.618), 480.0 * spread(0.414));
            let own = Keypoint { x, y, depth_m: depth_m * (1.0 + spread(0.732)), scale_px: 2.0 };
            let rotation = UnitQuaternion::new(skew_rad * row_offset(&CAMERA, y));
            let [x, y] = CAMERA.project(rotation * own.point(&CAMERA) + Vector3::y() * moved_m);
            [own, Keypoint { x, y, ..own }]
        };
        (0..80).map(ends).collect()
    }

    fn joint_miss_px(skew_rad: Vector3<f32>, moved_m: f32) -> f32 {
        let bodies = [body(0.0, 0.8, skew_rad, moved_m), body(340.0, 2.0, skew_rad, 0.0)];
        let ends = bodies.each_ref().map(|own| own.iter().map(<[_; 2]>::each_ref).collect());
        CAMERA.fx * joint_miss_rad(&CAMERA, &Pose::identity().into(), ends).unwrap()
    }

    #[test]
    fn one_motion_fits_a_skewed_room_and_not_one_in_which_a_body_has_moved() {
        for skew_rad in (0..3).map(|axis| Vector3::ith(axis, 0.05)) {
            let [still_px, moved_px] = [0.0, 0.15].map(|moved_m| joint_miss_px(skew_rad, moved_m));
            assert!(still_px < 0.5 && moved_px > 2.0, "{still_px}, {moved_px}");
        }
    }
}

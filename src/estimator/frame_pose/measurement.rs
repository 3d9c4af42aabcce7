//! An observation with its bias and its noise, and the landmark that follows from it alone.

use crate::estimator::camera::Camera;
use crate::estimator::projection::{LaneProjector, Projector};
use crate::map::Landmark;
use crate::vision::correction::Observation;
use crate::vision::simd::*;
use bytemuck::{Pod, Zeroable};
use nalgebra::{Matrix3, Vector3};

/// It is read as a record of eight numbers, and one of four.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Measurement {
    observation: Observation,
    /// The bias of inverse depth there.
    bias: f32,
    /// The variances of its pixel and of its inverse depth.
    variances: [f32; 2],
    padding: f32,
}

impl Measurement {
    /// `projector` is that of the observation's view.
    pub fn new(camera: &Camera, projector: &Projector, observation: &Observation) -> Self {
        let variances =
            camera.sensor.noise.row_variances(observation, projector.speed_px_per_s(observation));
        Self {
            observation: *observation,
            bias: projector.bias(&camera.pinhole, observation) as f32,
            variances: variances.map(|own| own as f32),
            padding: 0.0,
        }
    }
}

/// What [`Camera::landmark`] makes of each of a view's `measurements`, sixteen at a time.
pub(super) fn landmarks(
    projector: &LaneProjector,
    measurements: &[Measurement],
) -> Vec<Option<Landmark>> {
    let mut landmarks = Vec::with_capacity(measurements.len());
    on_simd!(simd => for chunk in measurements.chunks(LANES) {
        let values: &[f32] = bytemuck::cast_slice(chunk);
        let starts = simd.iota(0) * (size_of::<Measurement>() / size_of::<f32>()) as i32;
        let [bias, pixel_variance, depth_variance, _] = gather(values, starts + 8);
        let (point, [across, down, along], is_found) = projector.triangulate(gather(values, starts), bias);
        let (pixel, depth) = (pixel_variance.sqrt(), depth_variance.sqrt());
        let stored = [point.stored(), (across * pixel).stored(), (down * pixel).stored(), (along * depth).stored()];
        let found_bits = is_found.to_bitmask();
        landmarks.extend((0..chunk.len()).map(|lane| (found_bits >> lane & 1 == 1).then(|| landmark(&stored, lane))));
    });
    landmarks
}

/// From the point, and the columns of a root of its covariance.
#[inline(always)]
fn landmark([point, a, b, c]: &[[AlignedFloats; 3]; 4], lane: usize) -> Landmark {
    let entry = |row: usize, column: usize| {
        let term = |root: &[AlignedFloats; 3]| root[row].0[lane] * root[column].0[lane];
        term(a) + term(b) + term(c)
    };
    let [xx, xy, xz, yy, yz, zz] =
        [entry(0, 0), entry(0, 1), entry(0, 2), entry(1, 1), entry(1, 2), entry(2, 2)];
    Landmark {
        point: Vector3::new(point[0].0[lane], point[1].0[lane], point[2].0[lane]),
        covariance: Matrix3::new(xx, xy, xz, xy, yy, yz, xz, yz, zz),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::estimator::tests::{camera, estimate, faulty_model, observe, scatter, view};
    use crate::map::{Landmarks, View};

    #[test]
    fn the_landmarks_equal_those_that_a_window_begins_with() {
        let mut camera = Camera { pinhole: camera(), sensor: estimate() };
        camera.sensor.model = faulty_model();
        let moving = view(scatter(1, 0));
        let projector = camera.projector(&moving);
        let point = |index| scatter(2, index) * 0.6 + Vector3::z() * 2.0;
        let normal = |index| scatter(3, index) * 0.5 + Vector3::z();
        let mut all =
            Vec::from_iter((0..21).map(|index| observe(&projector, &point(index), &normal(index))));
        all[1].gradient = [f32::NAN; 2];
        all[2].scale_px = 0.0;
        all[3].inverse_depth = 0.0;
        all[4].inverse_depth = -0.5;
        let measurements =
            Vec::from_iter(all.iter().map(|own| Measurement::new(&camera, &projector, own)));
        let view = View { observations: all.into(), ..moving };
        let found = landmarks(&LaneProjector::new(&camera.pinhole, &projector), &measurements);
        assert_eq!(found.iter().flatten().count(), 19);
        for (own, keypoint) in found.iter().zip(0..) {
            let expected = camera.landmark(&projector, &view, &Landmarks::default(), keypoint);
            assert_eq!(own.is_some(), expected.is_some(), "{keypoint}");
            if let Some((own, expected)) = own.zip(expected) {
                assert!((own.point - expected.point).norm() < 1e-5);
                assert!(
                    (own.covariance - expected.covariance).norm()
                        < 1e-4 * expected.covariance.norm()
                );
            }
        }
    }
}

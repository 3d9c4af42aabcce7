//! The whitened residuals of a frame's keypoints, as linear functions of the twist from one pose.
//!
//! They are on every frame's path to its pose, and so are worked out sixteen at a time.

use super::sightings::{Sighting, Sightings};
use crate::estimator::noise::SensorNoise;
use crate::geometry::{Pose, Rigid};
use crate::vision::align::{LaneSums, Residuals};
use crate::vision::simd::*;
use nalgebra::{Matrix6, Vector3, Vector6};

/// Sixteen keypoints. A lane without one is zero throughout, and so adds nothing.
struct Block {
    /// The landmarks, in the camera's frame.
    point: [AlignedFloats; 3],
    residual: [AlignedFloats; 3],
    /// Each row's derivative by the camera's position.
    by_position: [[AlignedFloats; 3]; 3],
}

#[derive(Default)]
pub(super) struct Reprojections(Vec<Block>);

impl Reprojections {
    /// Linearises those `sightings` that are in front of the camera.
    pub fn new(sightings: &Sightings, world_from_camera: &Pose) -> Self {
        let targets = sightings.world_from_targets.iter();
        let from_targets =
            Vec::from_iter(targets.map(|own| Rigid::from(world_from_camera.inv_mul(own))));
        let mut blocks = Vec::with_capacity(sightings.all.len().div_ceil(LANES));
        on_simd!(simd => for chunk in sightings.all.chunks(LANES) {
            blocks.push(Block::new(simd, sightings, &from_targets, chunk));
        });
        Self(blocks)
    }

    pub fn loss(&self, noise: &SensorNoise, twist: &Vector6<f64>) -> f64 {
        let mut whitened = Vec::with_capacity(self.0.len());
        on_simd!(simd => for block in &self.0 {
            whitened.push(block.after(simd, twist).stored());
        });
        let lanes = |[x, y, z]: [AlignedFloats; 3]| {
            (0..LANES).map(move |lane| Vector3::new(x.0[lane], y.0[lane], z.0[lane]).cast())
        };
        noise.loss(whitened.into_iter().flat_map(lanes))
    }

    /// The Hessian and the gradient of [`Self::loss`], with the weights that it has at `twist`.
    pub fn normal_equations(
        &self,
        noise: &SensorNoise,
        twist: &Vector6<f64>,
    ) -> (Matrix6<f64>, Vector6<f64>) {
        let sums = on_simd!(simd => {
            let mut sums = LaneSums::new(simd);
            for block in &self.0 {
                let (point, whitened) = (Points::load(simd, &block.point), block.after(simd, twist));
                let [pixel, depth] = noise.lane_weights(whitened);
                let [across, down, along] = &block.by_position;
                sums.add([
                    Residuals::new(point, Points::load(simd, across), whitened.x, pixel),
                    Residuals::new(point, Points::load(simd, down), whitened.y, pixel),
                    Residuals::new(point, Points::load(simd, along), whitened.z, depth),
                ]);
            }
            sums.total()
        });
        let cost = sums.quadratic(Pose::identity());
        (cost.hessian, cost.gradient)
    }
}

impl Block {
    #[inline(always)]
    fn new<S: Simd>(
        simd: S,
        sightings: &Sightings,
        from_targets: &[Rigid],
        chunk: &[Sighting],
    ) -> Self {
        let values: &[f32] = bytemuck::cast_slice(chunk);
        let starts = simd.iota(0) * (size_of::<Sighting>() / size_of::<f32>()) as i32;
        let [bias, pixel_variance, depth_variance, _] = gather(values, starts + 8);
        let [x, y, z, target] = gather(values, starts + 12);
        let [c11, c21, c22, c31, c32, c33, _, _] = gather(values, starts + 16);
        let covariance = [
            Points { x: c11, y: c21, z: c31 },
            Points { x: c21, y: c22, z: c32 },
            Points { x: c31, y: c32, z: c33 },
        ];
        let (mut rotation, mut translation) = (covariance, [x; 3]);
        for row in 0..3 {
            let start = (target.bitcast::<Ints<S>>() * 3 + row as i32) * 4;
            let [x, y, z, offset] = gather(bytemuck::cast_slice(from_targets), start);
            (rotation[row], translation[row]) = (Points { x, y, z }, offset);
        }
        let [x, y, z] = {
            let turned = Points { x, y, z }.times_rows(&rotation);
            [turned.x + translation[0], turned.y + translation[1], turned.z + translation[2]]
        };
        let point = Points { x, y, z };
        let (residual, rows, is_seen) =
            sightings.projector.project(gather(values, starts), bias, point);

        // The residual's covariance is the observation's, plus the landmark's as each row sees it.
        let mut by_landmark = rows;
        for row in 0..3 {
            by_landmark[row] = rows[row].times_columns(&rotation);
        }
        let [across, down, along] = by_landmark;
        let (with_across, with_down) =
            (across.times_rows(&covariance), down.times_rows(&covariance));
        // Its Cholesky factor, with the diagonal inverted.
        let first = 1.0 / (across.dot(with_across) + pixel_variance).sqrt();
        let (l21, l31) = (down.dot(with_across) * first, along.dot(with_across) * first);
        let second = 1.0 / (down.dot(with_down) + pixel_variance - l21 * l21).sqrt();
        let l32 = (along.dot(with_down) - l31 * l21) * second;
        let rest =
            along.dot(along.times_rows(&covariance)) + depth_variance - l31 * l31 - l32 * l32;
        let third = 1.0 / rest.sqrt();

        let is_used =
            is_seen & simd.iota(0).simd_lt(chunk.len() as i32) & third.simd_lt(f32::INFINITY);
        let across = rows[0] * first;
        let down = (rows[1] - across * l21) * second;
        let along = (rows[2] - across * l31 - down * l32) * third;
        let x = residual.x * first;
        let y = (residual.y - x * l21) * second;
        let z = (residual.z - x * l31 - y * l32) * third;
        let back = simd.floats(-1.0);
        Self {
            point: point.zero_unless(is_used).stored(),
            residual: Points { x, y, z }.zero_unless(is_used).stored(),
            by_position: [
                (across * back).zero_unless(is_used).stored(),
                (down * back).zero_unless(is_used).stored(),
                (along * back).zero_unless(is_used).stored(),
            ],
        }
    }

    /// The residuals at the pose `world_from_camera * exp(twist)`.
    #[inline(always)]
    fn after<S: Simd>(&self, simd: S, twist: &Vector6<f64>) -> Points<S> {
        let [shift, turn] = [0, 3].map(|first| twist.fixed_rows::<3>(first).into_owned().cast());
        let point = Points::load(simd, &self.point);
        let moved = Points::splat(simd, shift) + Points::splat(simd, turn).cross(point);
        let [across, down, along] = &self.by_position;
        let rows =
            [Points::load(simd, across), Points::load(simd, down), Points::load(simd, along)];
        Points::load(simd, &self.residual) + moved.times_rows(&rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::estimator::camera::Camera;
    use crate::estimator::frame_pose::measurement::Measurement;
    use crate::estimator::projection::{LaneProjector, PreparedObservation, by_twist};
    use crate::estimator::tests::{camera, estimate, faulty_model, observe, scatter, view};
    use crate::geometry::exp;
    use crate::map::Landmark;
    use nalgebra::Matrix3;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::util::properties::seeded(32))]

        #[test]
        fn they_equal_the_residuals_that_a_window_uses(seed: u32, count in 1..40_usize) {
            let mut camera = Camera { pinhole: camera(), sensor: estimate() };
            camera.sensor.model = faulty_model();
            let (projector, noise) = (camera.projector(&view(scatter(seed, 0))), &camera.sensor.noise);
            let world_from_camera = exp(&scatter(seed, 1));
            let world_from_targets = Vec::from_iter((2..5).map(|at| exp(&scatter(seed, at))));
            let twist = scatter(seed, 5) * 0.003;
            let (mut all, mut whitened) = (Vec::new(), Vec::new());
            let (mut hessian, mut gradient) = (Matrix6::zeros(), Vector6::zeros());
            for index in 0..count {
                let random = |kind: usize| scatter::<3>(seed, 10 * (index + 1) + kind);
                let seen = random(0) * 0.6 + Vector3::z() * 2.0;
                let mut observation = observe(&projector, &seen, &(random(1) * 0.5 + Vector3::z()));
                match index % 7 {
                    1 => observation.gradient = [f32::NAN; 2],
                    2 => observation.scale_px = 0.0,
                    3 => (observation.inverse_depth, observation.gradient) = (0.0, [f32::NAN; 2]),
                    _ => {}
                }
                let point = if index % 7 == 4 { -seen } else { seen + random(2) * 0.01 };
                let from_target = world_from_camera.inv_mul(&world_from_targets[index % 3]);
                let root = Matrix3::from_columns(&[random(3), random(4), random(5)]) * 0.004;
                let landmark = Landmark {
                    point: from_target.inverse_transform_point(&point.into()).coords.cast(),
                    covariance: (root * root.transpose()).cast(),
                };
                all.push(Sighting::new(Measurement::new(&camera, &projector, &observation), &landmark, index as u8 % 3));

                let prepared = PreparedObservation::new(&camera.pinhole, &observation);
                let Some(projection) = projector.project(&prepared, &point) else { continue };
                let spread = projection.by_point * from_target.rotation.to_rotation_matrix() * root;
                let sigmas = noise.sigmas(&observation, projector.speed_px_per_s(&observation));
                let covariance = spread * spread.transpose() + Matrix3::from_diagonal(&sigmas).pow(2);
                let whitening = covariance.cholesky().unwrap().l().try_inverse().unwrap();
                let jacobian = by_twist(&(whitening * projection.by_point), &point);
                let residual = whitening * projection.residual + jacobian * twist;
                let weighted = jacobian.transpose() * Matrix3::from_diagonal(&noise.weights(&residual));
                hessian += weighted * jacobian;
                gradient += weighted * residual;
                whitened.push(residual);
            }
            let projector = LaneProjector::new(&camera.pinhole, &projector);
            let found = Reprojections::new(&Sightings { projector, all, world_from_targets }, &world_from_camera);
            let loss = noise.loss(whitened.into_iter());
            prop_assert!((found.loss(noise, &twist) - loss).abs() < 1e-3 * loss);
            let equations = found.normal_equations(noise, &twist);
            prop_assert!((equations.0 - hessian).norm() < 1e-3 * hessian.norm());
            prop_assert!((equations.1 - gradient).norm() < 1e-3 * gradient.norm());
        }
    }
}

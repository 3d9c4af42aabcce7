//! The IMU's cost over the poses of a window.
//!
//! Each two poses that follow one another are linked by the preintegrated readings between them. The
//! other unknowns are a velocity for each pose, both biases, gravity, the time offset, and the gyro's
//! rotation and scale. The residuals are linear in those, so they are eliminated exactly at every
//! step, as landmarks are. The filter's estimates are their priors.

use super::filter::{Filter, matrix, set};
use super::navigation::Navigation;
use super::preintegration::Preintegrated;
use super::stream::{ImuStream, MAX_OFFSET_S, STAMP_JITTER_S};
use crate::geometry::{ImuNoise, Pose, Stamp, adjoint};
use nalgebra::{DMatrix, DVector, Matrix3, Vector3};

/// Poses that are further apart than this are not linked.
const MAX_LINK_S: f64 = 2.5;
/// A chain has at most this many poses, which bounds its dense block and the drift of its biases.
const MAX_POSES: usize = 12;

// The columns of the unknowns that all links share. The velocities follow, and then the poses.
const BIASES: usize = 0;
const GRAVITY: usize = 6;
const OFFSET: usize = 9;
const GYRO_ROTATION: usize = 10;
const GYRO_SCALE: usize = 13;
const VELOCITIES: usize = 14;

/// The filter has seen the same frames, so its standard deviations count this many times.
const PRIOR_MARGIN: f64 = 3.0;
const OFFSET_SIGMA_S: f64 = 0.002;
const GYRO_ROTATION_SIGMA_RAD: f64 = 0.005;
const GYRO_SCALE_SIGMA: f64 = 0.01;
const SPEED_SIGMA_M_PER_S: f64 = 100.0;
/// A link whose poses miss it by more than this, as an RMS in standard deviations, is not believed.
const MAX_MISFIT_SIGMAS: f64 = 30.0;

/// The readings of some time, with what the filter knew at its end.
pub(crate) struct InertialRecord {
    stream: ImuStream,
    mean: Navigation,
    noise: ImuNoise,
    /// Of gravity, and of the two biases.
    sigmas: [f64; 3],
    from: Stamp,
}

impl InertialRecord {
    pub(super) fn new(
        stream: &ImuStream,
        filter: &Filter,
        noise: ImuNoise,
        from: Stamp,
        to: Stamp,
    ) -> Self {
        let stream = stream.excerpt(from.after(-MAX_OFFSET_S), to.after(MAX_OFFSET_S));
        Self { stream, mean: filter.mean, noise, sigmas: filter.sigmas(), from }
    }

    /// Links nodes, which are in order of time. `stamps` is `None` for one that is in another world.
    pub fn chains(&self, stamps: &[Option<Stamp>], poses: &[Pose]) -> Vec<InertialChain> {
        let stamped = stamps.iter().enumerate().filter_map(|(node, stamp)| Some((node, (*stamp)?)));
        let stamped: Vec<_> = stamped.filter(|own| own.1 >= self.from).collect();
        let runs = stamped.chunk_by(|a, b| b.1.seconds_since(a.1) <= MAX_LINK_S);
        let pieces = runs.flat_map(|run| {
            let starts = (0..run.len() - 1).step_by(MAX_POSES - 1);
            starts.map(move |start| &run[start..run.len().min(start + MAX_POSES)])
        });
        let is_met = |chain: &InertialChain| {
            let limit = 0.5 * MAX_MISFIT_SIGMAS.powi(2) * chain.links.len() as f64;
            chain.cost(poses) < limit
        };
        pieces.filter_map(|piece| self.chain(piece)).filter(is_met).collect()
    }

    fn chain(&self, stamped: &[(usize, Stamp)]) -> Option<InertialChain> {
        let readings = self.mean.corrected(&self.stream);
        let link = |ends: &[(usize, Stamp)]| {
            let [from, to] = [0, 1].map(|end| ends[end].1.after(self.mean.mounting.offset_s));
            let sum = readings.preintegrate(from, to, &self.noise);
            let rates = [from, to].map(|stamp| readings.rate_at(stamp));
            let mut covariance = DMatrix::from_column_slice(9, 9, sum.covariance.as_slice());
            for rate in rates {
                let mut of_rotation = covariance.fixed_view_mut::<3, 3>(3, 3);
                of_rotation += rate * rate.transpose() * STAMP_JITTER_S.powi(2);
            }
            let whitening =
                covariance.cholesky()?.l().solve_lower_triangular(&DMatrix::identity(9, 9))?;
            Some(Link { sum, whitening, rates })
        };
        let age_s = self.mean.stamp.seconds_since(stamped[0].1).max(0.0);
        let [gravity, gyro_bias, accel_bias] = self.sigmas.map(|sigma| PRIOR_MARGIN * sigma);
        let sigma = |unknown: usize| match unknown {
            BIASES..3 => gyro_bias + self.noise.gyroscope_random_walk * age_s.sqrt(),
            3..GRAVITY => accel_bias + self.noise.accelerometer_random_walk * age_s.sqrt(),
            GRAVITY..OFFSET => gravity,
            OFFSET => OFFSET_SIGMA_S,
            GYRO_ROTATION..GYRO_SCALE => GYRO_ROTATION_SIGMA_RAD,
            GYRO_SCALE => GYRO_SCALE_SIGMA,
            _ => SPEED_SIGMA_M_PER_S,
        };
        Some(InertialChain {
            nodes: stamped.iter().map(|own| own.0).collect(),
            links: stamped.windows(2).map(link).collect::<Option<_>>()?,
            camera_from_imu: self.mean.imu_from_camera.inverse(),
            gravity: self.mean.gravity,
            prior: DVector::from_fn(VELOCITIES + 3 * stamped.len(), |at, _| sigma(at).powi(-2)),
        })
    }
}

struct Link {
    sum: Preintegrated,
    whitening: DMatrix<f64>,
    /// The angular velocity at each end.
    rates: [Vector3<f64>; 2],
}

pub(crate) struct InertialChain {
    pub nodes: Vec<usize>,
    links: Vec<Link>,
    camera_from_imu: Pose,
    gravity: Vector3<f64>,
    /// The information of each unknown that is no pose. Its mean is zero.
    prior: DVector<f64>,
}

/// A chain's cost near some poses, over a twist on the right of each.
pub(crate) struct Linearised {
    pub cost: f64,
    pub gradient: DVector<f64>,
    pub hessian: DMatrix<f64>,
}

impl InertialChain {
    /// `poses` has the `world_from_camera` of every node of the window.
    pub fn cost(&self, poses: &[Pose]) -> f64 {
        self.linearise(poses).map_or(f64::INFINITY, |own| own.cost)
    }

    pub fn linearise(&self, poses: &[Pose]) -> Option<Linearised> {
        // The last column is the residual, so one product has the Hessian, the gradient and the cost.
        let (others, twists) = (self.prior.len(), 6 * self.nodes.len());
        let mut rows = DMatrix::zeros(9 * self.links.len(), others + twists + 1);
        for index in 0..self.links.len() {
            rows.rows_mut(9 * index, 9).copy_from(&self.rows(index, poses));
        }
        let normal = rows.transpose() * &rows;
        let of_others = normal.view((0, 0), (others, others)) + DMatrix::from_diagonal(&self.prior);
        let cross = normal.view((0, others), (others, twists + 1)).into_owned();
        let reduced = normal.view((others, others), (twists + 1, twists + 1))
            - cross.transpose() * of_others.cholesky()?.solve(&cross);
        Some(Linearised {
            cost: 0.5 * reduced[(twists, twists)],
            gradient: reduced.view((0, twists), (twists, 1)).column(0).into_owned(),
            hessian: reduced.view((0, 0), (twists, twists)).into_owned(),
        })
    }

    /// One link's whitened Jacobian, and its residual as the last column.
    fn rows(&self, index: usize, poses: &[Pose]) -> DMatrix<f64> {
        let Link { sum: Preintegrated { delta, by_biases, .. }, whitening, rates } =
            &self.links[index];
        let [start, end] =
            [index, index + 1].map(|at| poses[self.nodes[at]] * self.camera_from_imu);
        let (time_s, back) = (delta.duration_s, matrix(&start.rotation.inverse()));
        let relative = start.inv_mul(&end);
        let turn = matrix(&relative.rotation);
        // Velocities are unknown as changes from the link's own mean, so that the residual is small.
        let [first, second] = [index, index + 1].map(|at| self.rough_velocity(at, poses));
        let moved =
            relative.translation.vector - back * (first + 0.5 * time_s * self.gravity) * time_s;
        let sped = back * (second - first - time_s * self.gravity);

        let first_pose = self.prior.len() + 6 * index;
        let last = self.prior.len() + 6 * self.nodes.len();
        let mut rows = DMatrix::zeros(9, last + 1);
        let residuals = [
            moved - delta.position,
            (delta.rotation.inverse() * relative.rotation).scaled_axis(),
            sped - delta.velocity,
        ];
        rows.column_mut(last).copy_from_slice(residuals.map(<[f64; 3]>::from).as_flattened());
        rows.columns_mut(BIASES, 6).copy_from(&-by_biases);
        rows.fixed_view_mut::<3, 1>(3, OFFSET).copy_from(&(turn.transpose() * rates[0] - rates[1]));
        rows.fixed_view_mut::<3, 1>(3, GYRO_SCALE).copy_from(&delta.rotation.scaled_axis());
        let velocity = VELOCITIES + 3 * index;
        for (row, column, block) in [
            (0, GRAVITY, back * (-0.5 * time_s * time_s)),
            (6, GRAVITY, back * -time_s),
            (3, GYRO_ROTATION, Matrix3::identity() - turn.transpose()),
            (0, velocity, back * -time_s),
            (6, velocity, -back),
            (6, velocity + 3, back),
            (0, first_pose, -Matrix3::identity()),
            (0, first_pose + 3, moved.cross_matrix()),
            (3, first_pose + 3, -turn.transpose()),
            (6, first_pose + 3, sped.cross_matrix()),
            (0, first_pose + 6, turn),
            (3, first_pose + 9, Matrix3::identity()),
        ] {
            set(&mut rows, row, column, &block);
        }
        let imu_from_camera = adjoint(&self.camera_from_imu.inverse());
        for column in [first_pose, first_pose + 6] {
            let by_camera = rows.fixed_view::<9, 6>(0, column) * imu_from_camera;
            rows.columns_mut(column, 6).copy_from(&by_camera);
        }
        whitening * rows
    }

    /// The mean velocity over the link after a pose, or else before it.
    fn rough_velocity(&self, at: usize, poses: &[Pose]) -> Vector3<f64> {
        let link = at.min(self.links.len() - 1);
        let [start, end] = [link, link + 1].map(|at| poses[self.nodes[at]].translation.vector);
        (end - start) / self.links[link].sum.delta.duration_s
    }
}

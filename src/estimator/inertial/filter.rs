//! An error-state Kalman filter over the IMU's pose, velocity and biases, gravity, the time offset
//! and the extrinsics. The last two enter only the measurement, as in Li and Mourikis (2014).
//!
//! It measures the camera's pose in the map. That is relative to the keyframes in view, so at each
//! new keyframe the world is redefined as that in which the keyframe is exact. The pose's error then
//! passes to the velocity and to gravity, which is why gravity is a free vector here.

use super::mounting::Mounting;
use super::navigation::Navigation;
use super::preintegration::Biases;
use super::stream::{ImuStream, MAX_OFFSET_S};
use crate::estimator::belief::Belief;
use crate::geometry::{GRAVITY_M_PER_S2, ImuNoise, Pose, Stamp, adjoint, exp};
use crate::optim::in_quadrature;
use nalgebra::{DMatrix, DVector, Matrix3, Matrix6, UnitQuaternion, Vector3, Vector6};

// Where each error begins. Rotations are on the right, and the extrinsics are a twist of `imu_from_camera`.
const POSITION: usize = 0;
const ROTATION: usize = 3;
const VELOCITY: usize = 6;
const GYRO_BIAS: usize = 9;
const ACCEL_BIAS: usize = 12;
const GRAVITY: usize = 15;
const OFFSET: usize = 18;
const EXTRINSICS: usize = 19;
const STATES: usize = 25;

/// The standard deviations at the start, which may be in motion.
const SPEED_SIGMA_M_PER_S: f64 = 1.0;
const GYRO_BIAS_SIGMA: f64 = 0.05;
const ACCEL_BIAS_SIGMA: f64 = 0.1;
const GRAVITY_SIGMA: f64 = 2.0;
const OFFSET_SIGMA_S: f64 = 0.03;
const EXTRINSIC_SIGMA_RAD: f64 = 0.02;
/// Of a lever arm that is stated, and of one that is not.
const LEVER_SIGMAS_M: [f64; 2] = [0.01, 0.06];
/// Gravity's magnitude is imposed once its direction is known well enough for that to be linear.
const LINEAR_GRAVITY_SIGMA: f64 = 0.3;
const GRAVITY_MAGNITUDE_SIGMA: f64 = 0.02;
/// A velocity that nothing measures is renewed in about this time.
const VELOCITY_MEMORY_S: f64 = 1.0;

#[derive(Clone)]
pub(super) struct Filter {
    pub mean: Navigation,
    covariance: DMatrix<f64>,
    /// The camera's twist in a second.
    pub velocity: Vector6<f64>,
    has_gravity_magnitude: bool,
}

impl Filter {
    /// Begins at an exact pose of the camera, unless the gyro is blind then.
    pub fn start(
        stream: &ImuStream,
        mounting: Mounting,
        stamp: Stamp,
        pose: &Pose,
    ) -> Option<Self> {
        let stamp = stamp.after(mounting.offset_s);
        stream.gyro.at(stamp).filter(|own| own.blind_s == 0.0)?;
        let force = stream.accel.at(stamp).zip(mounting.accel);
        let force = force.map_or(Vector3::zeros(), |(own, mapping)| mapping.apply(&own.value));
        let camera_from_imu = Pose::from(mounting.lever_m);
        let mean = Navigation {
            stamp,
            world_from_imu: pose * camera_from_imu,
            velocity: Vector3::zeros(),
            gravity: pose.rotation
                * force.try_normalize(0.0).unwrap_or_default()
                * -GRAVITY_M_PER_S2,
            biases: Biases::default(),
            imu_from_camera: camera_from_imu.inverse(),
            mounting,
        };
        let sigma = |state: usize| match state {
            ..VELOCITY => 0.0,
            VELOCITY..GYRO_BIAS => SPEED_SIGMA_M_PER_S,
            GYRO_BIAS..ACCEL_BIAS => GYRO_BIAS_SIGMA,
            ACCEL_BIAS..GRAVITY => ACCEL_BIAS_SIGMA,
            GRAVITY..OFFSET => GRAVITY_SIGMA,
            OFFSET => OFFSET_SIGMA_S,
            _ if state < EXTRINSICS + 3 => {
                LEVER_SIGMAS_M[usize::from(mounting.lever_m.norm() == 0.0)]
            }
            _ => EXTRINSIC_SIGMA_RAD,
        };
        let variances = DVector::from_fn(STATES, |state, _| sigma(state).powi(2));
        let mut filter = Self {
            mean,
            covariance: DMatrix::from_diagonal(&variances),
            velocity: mean.camera_velocity(stream),
            has_gravity_magnitude: false,
        };
        filter.anchor();
        Some(filter)
    }

    /// Moves on to the image at `stamp`. Returns `None`, and stays, if that is too far.
    pub fn advance(&mut self, stream: &ImuStream, stamp: Stamp, noise: &ImuNoise) -> Option<()> {
        let end = self.mean.on_imu_clock(stamp)?;
        let sum = self.mean.corrected(stream).preintegrate(self.mean.stamp, end, noise);
        let (delta, time_s) = (sum.delta, sum.delta.duration_s);
        let rotation = matrix(&self.mean.world_from_imu.rotation);
        let mut to_world = DMatrix::identity(9, 9);
        set(&mut to_world, POSITION, POSITION, &rotation);
        set(&mut to_world, VELOCITY, VELOCITY, &rotation);

        // Only the first nine states move, so these are those rows of the transition.
        let mut rows = DMatrix::identity(9, STATES);
        set(&mut rows, POSITION, ROTATION, &(-rotation * delta.position.cross_matrix()));
        set(&mut rows, POSITION, VELOCITY, &(Matrix3::identity() * time_s));
        set(&mut rows, POSITION, GRAVITY, &(Matrix3::identity() * (0.5 * time_s * time_s)));
        set(&mut rows, ROTATION, ROTATION, &matrix(&delta.rotation.inverse()));
        set(&mut rows, VELOCITY, ROTATION, &(-rotation * delta.velocity.cross_matrix()));
        set(&mut rows, VELOCITY, GRAVITY, &(Matrix3::identity() * time_s));
        let by_biases = &to_world * DMatrix::from_column_slice(9, 6, sum.by_biases.as_slice());
        rows.columns_mut(GYRO_BIAS, 6).copy_from(&by_biases);

        let own_noise = DMatrix::from_column_slice(9, 9, sum.covariance.as_slice());
        let moved = &rows * &self.covariance;
        let corner = &moved * rows.transpose() + &to_world * own_noise * to_world.transpose();
        self.covariance.rows_mut(0, 9).copy_from(&moved);
        self.covariance.columns_mut(0, 9).copy_from(&moved.transpose());
        self.covariance.view_mut((0, 0), (9, 9)).copy_from(&corner);
        self.widen(GYRO_BIAS, noise.gyroscope_random_walk.powi(2) * time_s);
        self.widen(ACCEL_BIAS, noise.accelerometer_random_walk.powi(2) * time_s);
        self.mean = self.mean.after(&delta, end);
        self.velocity = self.mean.camera_velocity(stream);
        Some(())
    }

    /// The camera's pose, relative to the newest keyframe.
    pub fn camera(&self) -> Belief {
        let jacobian = self.camera_jacobian();
        let covariance = &jacobian * &self.covariance * jacobian.transpose();
        let covariance = Matrix6::from_column_slice(covariance.as_slice()).symmetric_part();
        Belief { pose: self.mean.world_from_camera(), covariance }
    }

    /// Takes in a measurement of the camera's pose, and returns the pose that results.
    pub fn measure(&mut self, stream: &ImuStream, measured: &Belief) -> Option<Pose> {
        let (jacobian, predicted) = (self.camera_jacobian(), self.mean.world_from_camera());
        let residual = Belief::exact(predicted).twist_to(measured);
        let noise = DMatrix::from_column_slice(6, 6, measured.covariance.as_slice());
        let change = self.update(&jacobian, residual.as_slice(), noise)?;
        self.impose_gravity_magnitude();
        self.velocity = self.mean.camera_velocity(stream);
        Some(predicted * exp(&Vector6::from_column_slice((jacobian * change).as_slice())))
    }

    /// Says that a camera is not very fast, which is all that is known of a velocity that nothing has
    /// measured for `gap_s`. Otherwise an error in gravity would run away with the pose.
    pub fn bound_speed(&mut self, gap_s: f64) {
        if self.sigma(VELOCITY) > 0.5 * SPEED_SIGMA_M_PER_S {
            let mut jacobian = DMatrix::zeros(3, STATES);
            set(&mut jacobian, 0, VELOCITY, &Matrix3::identity());
            let variance = SPEED_SIGMA_M_PER_S.powi(2) * (VELOCITY_MEMORY_S / gap_s).max(1.0);
            let residual = -self.mean.velocity;
            self.update(&jacobian, residual.as_slice(), DMatrix::identity(3, 3) * variance);
        }
    }

    /// Lets the world slide by a twist of the camera with this covariance, as a map drifts.
    pub fn drift(&mut self, covariance: &Matrix6<f64>) {
        let jacobian = self.gauge_jacobian();
        let covariance = DMatrix::from_column_slice(6, 6, covariance.as_slice());
        self.covariance += &jacobian * covariance * jacobian.transpose();
    }

    /// Allows for readings that were wrong by enough to miss the camera by the twist `miss`.
    pub fn doubt(&mut self, miss: &Vector6<f64>, within_s: f64) {
        self.drift(&(miss * miss.transpose()));
        self.widen(ROTATION, miss.fixed_rows::<3>(3).norm_squared());
        let speed = (miss.fixed_rows::<3>(0).norm() / within_s).min(SPEED_SIGMA_M_PER_S);
        self.widen(VELOCITY, speed * speed);
    }

    /// Redefines the world as that in which the camera's present pose is exact.
    pub fn anchor(&mut self) {
        let (gauge, camera) = (self.gauge_jacobian(), self.camera_jacobian());
        self.covariance -= &gauge * (&camera * &self.covariance);
        self.covariance -= (&self.covariance * camera.transpose()) * gauge.transpose();
    }

    pub fn move_world(&mut self, new_from_old: &Pose) {
        self.mean.world_from_imu = new_from_old * self.mean.world_from_imu;
        self.mean.velocity = new_from_old.rotation * self.mean.velocity;
        self.mean.gravity = new_from_old.rotation * self.mean.gravity;
        let mut jacobian = DMatrix::identity(STATES, STATES);
        for at in [POSITION, VELOCITY, GRAVITY] {
            set(&mut jacobian, at, at, &matrix(&new_from_old.rotation));
        }
        self.covariance = &jacobian * &self.covariance * jacobian.transpose();
    }

    /// The standard deviation of gravity's direction in the camera's frame, if gravity is felt at all.
    pub fn gravity_sigma_rad(&self) -> Option<f64> {
        let is_felt = (self.mean.gravity.norm() / GRAVITY_M_PER_S2 - 1.0).abs() < 0.25;
        let sigma_rad = in_quadrature(self.sigma(GRAVITY) / GRAVITY_M_PER_S2, self.sigma(ROTATION));
        (is_felt && self.mean.mounting.accel.is_some()).then_some(sigma_rad)
    }

    pub fn offset_sigma_s(&self) -> f64 {
        self.covariance[(OFFSET, OFFSET)].sqrt()
    }

    /// The standard deviations of gravity and of the two biases, each as a length.
    pub fn sigmas(&self) -> [f64; 3] {
        [GRAVITY, GYRO_BIAS, ACCEL_BIAS].map(|at| self.sigma(at))
    }

    /// The covariance of [`Self::velocity`], but for the gyro's white noise.
    pub fn velocity_covariance(&self) -> Matrix6<f64> {
        let rotation = matrix(&self.mean.world_from_camera().rotation);
        let block = |at: usize| self.covariance.fixed_view::<3, 3>(at, at).into_owned();
        let mut covariance = Matrix6::zeros();
        let linear = rotation.transpose() * block(VELOCITY) * rotation;
        covariance.fixed_view_mut::<3, 3>(0, 0).copy_from(&linear);
        covariance.fixed_view_mut::<3, 3>(3, 3).copy_from(&block(GYRO_BIAS));
        covariance
    }

    pub fn is_finite(&self) -> bool {
        self.covariance.trace().is_finite() && self.mean.velocity.norm().is_finite()
    }

    /// The derivative of the camera's twist by the errors.
    fn camera_jacobian(&self) -> DMatrix<f64> {
        let camera_from_imu = adjoint(&self.mean.imu_from_camera.inverse());
        let mut jacobian = DMatrix::zeros(6, STATES);
        set(&mut jacobian, 0, POSITION, &matrix(&self.mean.world_from_camera().rotation.inverse()));
        jacobian.columns_mut(ROTATION, 3).copy_from(&camera_from_imu.columns(3, 3));
        jacobian.column_mut(OFFSET).copy_from(&self.velocity);
        jacobian.columns_mut(EXTRINSICS, 6).fill_with_identity();
        jacobian
    }

    /// The errors that come of moving everything rigidly by a twist of the camera.
    fn gauge_jacobian(&self) -> DMatrix<f64> {
        let Navigation { world_from_imu, velocity, gravity, imu_from_camera, .. } = self.mean;
        let camera = self.mean.world_from_camera();
        let rotation = matrix(&camera.rotation);
        let lever = world_from_imu.translation.vector - camera.translation.vector;
        let mut jacobian = DMatrix::zeros(STATES, 6);
        set(&mut jacobian, POSITION, 0, &rotation);
        set(&mut jacobian, ROTATION, 3, &matrix(&imu_from_camera.rotation));
        for (at, vector) in [(POSITION, lever), (VELOCITY, velocity), (GRAVITY, gravity)] {
            set(&mut jacobian, at, 3, &(-vector.cross_matrix() * rotation));
        }
        jacobian
    }

    /// Returns the change of the state.
    fn update(
        &mut self,
        jacobian: &DMatrix<f64>,
        residual: &[f64],
        noise: DMatrix<f64>,
    ) -> Option<DVector<f64>> {
        let cross = &self.covariance * jacobian.transpose();
        let gain = &cross * (jacobian * &cross + noise).cholesky()?.inverse();
        self.covariance -= &gain * cross.transpose();
        self.covariance = (&self.covariance + self.covariance.transpose()) * 0.5;
        let change = gain * DVector::from_column_slice(residual);
        let part = |at: usize| Vector3::new(change[at], change[at + 1], change[at + 2]);
        let mean = &mut self.mean;
        mean.world_from_imu.translation.vector += part(POSITION);
        mean.world_from_imu.rotation *= UnitQuaternion::new(part(ROTATION));
        mean.velocity += part(VELOCITY);
        mean.biases.gyro += part(GYRO_BIAS);
        mean.biases.accel += part(ACCEL_BIAS);
        mean.gravity += part(GRAVITY);
        mean.mounting.offset_s =
            (mean.mounting.offset_s + change[OFFSET]).clamp(-MAX_OFFSET_S, MAX_OFFSET_S);
        mean.imu_from_camera *= Pose::new(part(EXTRINSICS), part(EXTRINSICS + 3));
        Some(change)
    }

    fn impose_gravity_magnitude(&mut self) {
        let is_due =
            self.sigma(GRAVITY) < LINEAR_GRAVITY_SIGMA && self.gravity_sigma_rad().is_some();
        if is_due && !std::mem::replace(&mut self.has_gravity_magnitude, true) {
            let mut jacobian = DMatrix::zeros(1, STATES);
            jacobian.columns_mut(GRAVITY, 3).copy_from(&self.mean.gravity.normalize().transpose());
            let noise = DMatrix::from_element(1, 1, GRAVITY_MAGNITUDE_SIGMA.powi(2));
            self.update(&jacobian, &[GRAVITY_M_PER_S2 - self.mean.gravity.norm()], noise);
        }
    }

    fn widen(&mut self, at: usize, variance: f64) {
        (at..at + 3).for_each(|state| self.covariance[(state, state)] += variance);
    }

    fn sigma(&self, at: usize) -> f64 {
        (at..at + 3).map(|state| self.covariance[(state, state)]).sum::<f64>().max(0.0).sqrt()
    }
}

pub(super) fn matrix(rotation: &UnitQuaternion<f64>) -> Matrix3<f64> {
    rotation.to_rotation_matrix().into_inner()
}

pub(super) fn set(matrix: &mut DMatrix<f64>, row: usize, column: usize, block: &Matrix3<f64>) {
    matrix.fixed_view_mut::<3, 3>(row, column).copy_from(block);
}

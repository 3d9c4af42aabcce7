//! Online calibration of the readout time and the depth delay, from the matches between frames that
//! were taken at different velocities.
//!
//! A wrong timing distorts a frame in proportion to the velocity, which no rigid motion explains.
//! Each pair gives a linear least-squares problem in its pose and the timing. The pose is
//! marginalised by the Schur complement, and the rest accumulates in an information filter.

use super::{MAX_TIME_S, ShutterMotion, ShutterSettings, Timing, row_offset};
use crate::geometry::{NoiseSettings, Pinhole, Pose, Rigid, Vec3};
use crate::vision::align::Correspondence;
use crate::vision::frame::Keypoint;
use nalgebra::{Matrix2, SMatrix, Vector2};

/// Scales down a pair's information, since its errors are strongly correlated: among its matches,
/// and with the pairs before it.
const PAIR_WEIGHT: f64 = 0.08;
/// A match with a residual of this many standard deviations has half the weight.
const CAUCHY_SIGMAS: f32 = 2.0;

/// The motion and the timing with which one frame of a pair was deskewed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TimingObservation {
    pub motion: ShutterMotion,
    pub timing: Timing,
}

impl TimingObservation {
    /// The derivatives of a deskewed keypoint's column, row and depth: by the readout, and by the
    /// delay.
    fn timing_jacobian(
        &self,
        camera: &Pinhole,
        keypoint: &Keypoint,
        depth_gradient: [f32; 2],
    ) -> [Vec3; 2] {
        let [across, down, away] = self.motion.motion_field(camera, keypoint);
        let motion_field = Vec3::new(across, down, away * keypoint.depth_m);
        let by_delay = depth_gradient[0] * across + depth_gradient[1] * down - motion_field.z;
        [motion_field * -row_offset(camera, keypoint.y), Vec3::new(0.0, 0.0, by_delay)]
    }

    /// How far deskewing moved a keypoint with these derivatives.
    fn applied_correction(&self, [by_readout, by_delay]: [Vec3; 2]) -> Vec3 {
        by_readout * self.timing.readout_s as f32 + by_delay * self.timing.depth_delay_s as f32
    }
}

pub(crate) struct TimingEstimator {
    camera: Pinhole,
    /// The normal equations of all pairs so far, in the readout and the delay.
    information: Matrix2<f64>,
    information_vector: Vector2<f64>,
}

impl TimingEstimator {
    pub fn new(camera: Pinhole) -> Self {
        Self { camera, information: Matrix2::zeros(), information_vector: Vector2::zeros() }
    }

    /// The estimate, under a Gaussian prior at the timing of the settings.
    pub fn timing(&self, settings: &ShutterSettings) -> Timing {
        let prior_mean = Vector2::new(settings.readout_s, settings.depth_delay_s);
        let variance = settings.sigma_s.powi(2);
        let found = (self.information * variance + Matrix2::identity())
            .try_inverse()
            .map_or(prior_mean, |inverse| {
                inverse * (self.information_vector * variance + prior_mean)
            });
        let [readout_s, depth_delay_s] =
            found.map(|time_s| time_s.clamp(-MAX_TIME_S, MAX_TIME_S)).into();
        Timing { readout_s, depth_delay_s }
    }

    /// Adds a pair's matches, each with the depth gradient at its source keypoint.
    pub fn add(
        &mut self,
        settings: &ShutterSettings,
        noise: &NoiseSettings,
        sides: [&TimingObservation; 2],
        target_from_source: &Pose,
        matches: impl Iterator<Item = (Correspondence, [f32; 2])>,
    ) {
        let rigid = Rigid::from(*target_from_source);
        // The Hessian in the twist and the timing, with the gradient as its last column.
        let mut sums = SMatrix::<f32, 8, 9>::zeros();
        for (pair, depth_gradient) in matches {
            let whitened_rows = self.whitened_rows(noise, sides, &rigid, &pair, depth_gradient);
            if whitened_rows.iter().all(|value| value.is_finite()) {
                sums += whitened_rows.fixed_rows::<8>(0) * whitened_rows.transpose();
            }
        }
        let sums = sums.cast::<f64>();
        let Some(pose_factor) = sums.fixed_view::<6, 6>(0, 0).into_owned().cholesky() else {
            return;
        };
        let schur = sums.fixed_view::<2, 3>(6, 6)
            - sums.fixed_view::<2, 6>(6, 0) * pose_factor.solve(&sums.fixed_view::<6, 3>(0, 6));
        let forgetting_factor = 1.0 - 1.0 / settings.memory_frames as f64;
        self.information =
            self.information * forgetting_factor + schur.fixed_columns::<2>(0) * PAIR_WEIGHT;
        self.information_vector =
            self.information_vector * forgetting_factor - schur.column(2) * PAIR_WEIGHT;
    }

    /// One match's residuals in the target's column, row and depth, one in each column. The rows
    /// are the Jacobian by the twist (6) and by the timing (2), and the residual at a timing of
    /// zero.
    fn whitened_rows(
        &self,
        noise: &NoiseSettings,
        [from, to]: [&TimingObservation; 2],
        target_from_source: &Rigid,
        Correspondence { source, target }: &Correspondence,
        depth_gradient: [f32; 2],
    ) -> SMatrix<f32, 9, 3> {
        let camera = &self.camera;
        let ray = camera.unproject(source.x, source.y, 1.0);
        let point = target_from_source.apply(ray * source.depth_m);
        // These map a small displacement, of the point or of the source's keypoint, to the change
        // of column, row and depth in the target.
        let project_displacement = |by: Vec3| {
            let across = (by.xy() - point.xy() * (by.z / point.z)) / point.z;
            Vec3::new(camera.fx * across.x, camera.fy * across.y, by.z)
        };
        let transfer_displacement = |by: Vec3| {
            let across = Vec3::new(by.x / camera.fx, by.y / camera.fy, 0.0);
            project_displacement(target_from_source.rotate(across * source.depth_m + ray * by.z))
        };
        let normal = transfer_displacement(Vec3::new(1.0, 0.0, depth_gradient[0]))
            .cross(&transfer_displacement(Vec3::new(0.0, 1.0, depth_gradient[1])));
        let own = from.timing_jacobian(camera, source, depth_gradient).map(transfer_displacement);
        let other =
            to.timing_jacobian(camera, target, [-normal.x / normal.z, -normal.y / normal.z]);

        let [x, y] = camera.project(point);
        let error = Vec3::new(x - target.x, y - target.y, point.z - target.depth_m);
        let sigma_px =
            noise.keypoint_px * (2.0 + source.scale_px * target.scale_px * (2.0 / 9.0)).sqrt();
        let inverse_sigmas =
            Vec3::new(sigma_px, sigma_px, 1.5 * noise.depth_sigma_m(point.z)).map(f32::recip);
        let scaled_error =
            error.component_mul(&inverse_sigmas).norm_squared() / CAUCHY_SIGMAS.powi(2);
        let weights = inverse_sigmas / (1.0 + scaled_error).sqrt();
        let [x, y, z] = [Vec3::x(), Vec3::y(), Vec3::z()];
        let columns = [
            project_displacement(x),
            project_displacement(y),
            project_displacement(z),
            project_displacement(x.cross(&point)),
            project_displacement(y.cross(&point)),
            project_displacement(z.cross(&point)),
            own[0] - other[0],
            own[1] - other[1],
            error - from.applied_correction(own) + to.applied_correction(other),
        ];
        SMatrix::from_fn(|row, axis| columns[row][axis] * weights[axis])
    }
}

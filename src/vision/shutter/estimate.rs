//! Finding a camera's timing from the matches between frames that it took at different speeds.
//!
//! A wrong timing bends a frame in proportion to the speed, which no rigid motion explains. Each
//! pair is a linear problem in its pose and the timing; the pose is eliminated, and the rest adds up.

use super::{MOST_S, ShutterMotion, ShutterSettings, Timing, row_share};
use crate::geometry::{NoiseSettings, Pinhole, Pose, Rigid, Vec3};
use crate::vision::align::Correspondence;
use crate::vision::frame::Keypoint;
use nalgebra::{Matrix2, SMatrix, Vector2};

/// A pair's errors are mostly shared, by its matches and with the pairs before it, so it counts for
/// this share of what independent errors would make it.
const PAIR_WORTH: f64 = 0.08;
/// A match that misses by this many standard deviations has half the weight.
const CAUCHY_SIGMAS: f32 = 2.0;

/// What one side of a pair was straightened with.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TimingObservation {
    pub sweep: ShutterMotion,
    pub timing: Timing,
}

impl TimingObservation {
    /// How a straightened keypoint's column, row and depth change with the readout and the delay.
    fn sensitivity(&self, camera: &Pinhole, keypoint: &Keypoint, slope: [f32; 2]) -> [Vec3; 2] {
        let [across, down, away] = self.sweep.drift(camera, keypoint);
        let drift = Vec3::new(across, down, away * keypoint.depth_m);
        let by_delay = slope[0] * across + slope[1] * down - drift.z;
        [drift * -row_share(camera, keypoint.y), Vec3::new(0.0, 0.0, by_delay)]
    }

    fn times(&self, [by_readout, by_delay]: [Vec3; 2]) -> Vec3 {
        by_readout * self.timing.readout_s as f32 + by_delay * self.timing.depth_delay_s as f32
    }
}

pub(crate) struct TimingEstimator {
    camera: Pinhole,
    /// The normal equations of all pairs so far, in the readout and the delay.
    information: Matrix2<f64>,
    pull: Vector2<f64>,
}

impl TimingEstimator {
    pub fn new(camera: Pinhole) -> Self {
        Self { camera, information: Matrix2::zeros(), pull: Vector2::zeros() }
    }

    pub fn timing(&self, settings: &ShutterSettings) -> Timing {
        let (start, variance) =
            (Vector2::new(settings.readout_s, settings.depth_delay_s), settings.sigma_s.powi(2));
        let found = (self.information * variance + Matrix2::identity())
            .try_inverse()
            .map_or(start, |inverse| inverse * (self.pull * variance + start));
        let [readout_s, depth_delay_s] = found.map(|time_s| time_s.clamp(-MOST_S, MOST_S)).into();
        Timing { readout_s, depth_delay_s }
    }

    /// Learns from a pair's matches, each with the slope of depth at its source.
    pub fn add(
        &mut self,
        settings: &ShutterSettings,
        noise: &NoiseSettings,
        sides: [&TimingObservation; 2],
        target_from_source: &Pose,
        matches: impl Iterator<Item = (Correspondence, [f32; 2])>,
    ) {
        let (rigid, mut sums) = (Rigid::from(*target_from_source), SMatrix::<f32, 8, 9>::zeros());
        for (pair, slope) in matches {
            let rows = self.rows(noise, sides, &rigid, &pair, slope);
            if rows.iter().all(|value| value.is_finite()) {
                sums += rows.fixed_rows::<8>(0) * rows.transpose();
            }
        }
        let sums = sums.cast::<f64>();
        let Some(pose) = sums.fixed_view::<6, 6>(0, 0).into_owned().cholesky() else { return };
        let rest = sums.fixed_view::<2, 3>(6, 6)
            - sums.fixed_view::<2, 6>(6, 0) * pose.solve(&sums.fixed_view::<6, 3>(0, 6));
        let kept = 1.0 - 1.0 / settings.memory_frames as f64;
        self.information = self.information * kept + rest.fixed_columns::<2>(0) * PAIR_WORTH;
        self.pull = self.pull * kept - rest.column(2) * PAIR_WORTH;
    }

    /// For the errors of column, row and depth in the target: their derivatives by the pose's twist
    /// and by the timing, and their values at a timing of zero, all over their deviations.
    fn rows(
        &self,
        noise: &NoiseSettings,
        [from, to]: [&TimingObservation; 2],
        target_from_source: &Rigid,
        Correspondence { source, target }: &Correspondence,
        slope: [f32; 2],
    ) -> SMatrix<f32, 9, 3> {
        let camera = &self.camera;
        let ray = camera.unproject(source.x, source.y, 1.0);
        let point = target_from_source.apply(ray * source.depth_m);
        // A small move of the point, and one of the source's keypoint, as the target sees them.
        let seen = |by: Vec3| {
            let across = (by.xy() - point.xy() * (by.z / point.z)) / point.z;
            Vec3::new(camera.fx * across.x, camera.fy * across.y, by.z)
        };
        let carried = |by: Vec3| {
            let across = Vec3::new(by.x / camera.fx, by.y / camera.fy, 0.0);
            seen(target_from_source.rotate(across * source.depth_m + ray * by.z))
        };
        let normal =
            carried(Vec3::new(1.0, 0.0, slope[0])).cross(&carried(Vec3::new(0.0, 1.0, slope[1])));
        let own = from.sensitivity(camera, source, slope).map(carried);
        let other = to.sensitivity(camera, target, [-normal.x / normal.z, -normal.y / normal.z]);

        let [x, y] = camera.project(point);
        let error = Vec3::new(x - target.x, y - target.y, point.z - target.depth_m);
        let sigma_px =
            noise.keypoint_px * (2.0 + source.scale_px * target.scale_px * (2.0 / 9.0)).sqrt();
        let sureness =
            Vec3::new(sigma_px, sigma_px, 1.5 * noise.depth_sigma_m(point.z)).map(f32::recip);
        let misfit = error.component_mul(&sureness).norm_squared() / CAUCHY_SIGMAS.powi(2);
        let weights = sureness / (1.0 + misfit).sqrt();
        let [x, y, z] = [Vec3::x(), Vec3::y(), Vec3::z()];
        let columns = [
            seen(x),
            seen(y),
            seen(z),
            seen(x.cross(&point)),
            seen(y.cross(&point)),
            seen(z.cross(&point)),
            own[0] - other[0],
            own[1] - other[1],
            error - from.times(own) + to.times(other),
        ];
        SMatrix::from_fn(|row, axis| columns[row][axis] * weights[axis])
    }
}

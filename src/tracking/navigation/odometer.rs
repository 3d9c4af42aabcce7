//! The odometry frame of REP 105: a pose that is continuous and smooth, and may drift.
//!
//! It adds up steps. A step is the one in the map, unless a sense that knows nothing of the map
//! contradicts that, as at a loop or a recovery. Without an IMU, a constant-velocity Kalman filter then
//! takes the jitter out of the position, as far as there is any.

use crate::estimator::{Belief, drift_sigma_m, unmeasured_sigma_m};
use crate::geometry::{Pose, exp, log, twist};
use crate::optim::{displacement_m, isotropic_covariance};
use nalgebra::{Matrix2, Matrix6, Translation3, UnitQuaternion, Vector2, Vector3, Vector6};

/// A step in the map that is further than this from the other one, plus its own drift, has a jump in it.
const MAX_JUMP_M: f64 = 0.02;
/// The density of the acceleration that the position's filter expects, in m/s²/√Hz.
const ACCELERATION_DENSITY: f64 = 0.025;
/// The position's jitter is averaged over this many frames. Up to the second figure it is not worth any lag.
const JITTER_FRAMES: f64 = 30.0;
const HARMLESS_JITTER_M: f64 = 0.001;
/// Such a position still gives a noisy velocity, which is averaged over this long.
const VELOCITY_MEMORY_S: f64 = 0.06;
/// A position that is less certain than this is so along a weak direction.
const WEAK_M: f64 = 0.03;
/// While nothing measures it, the velocity fades in this time, and a longer gap is taken to be this long.
const COASTING_S: f64 = 0.3;
/// A tilt against gravity fades in this time, at no more than this rate.
const TILT_MEMORY_S: f64 = 1.0;
const MAX_TILT_RAD_PER_S: f64 = 0.2;
/// The drift over a path is that of independent stretches of this length.
const STRETCH_M: f64 = 1.0;

/// What is known of the camera's motion since the frame before.
#[derive(Clone, Copy)]
pub(in crate::tracking) struct Steps {
    pub gap_s: f64,
    /// The step between the poses in the map, with the covariance of the later one.
    pub in_map: Option<Belief>,
    /// The step by the IMU or the wheels.
    pub reckoned: Option<Belief>,
    /// The step between the two images.
    pub seen: Option<Pose>,
    /// The camera's twist in a second by the IMU, and its covariance.
    pub inertial: Option<(Vector6<f64>, Matrix6<f64>)>,
}

pub(super) struct Odometer {
    /// The sum of the steps.
    sum: Belief,
    position: PositionFilter,
    /// The camera's twist in a second.
    velocity: Vector6<f64>,
    velocity_covariance: Matrix6<f64>,
    /// For how long no step has been measured.
    coasted_s: f64,
}

impl Odometer {
    pub fn new(odometry_from_camera: Pose) -> Self {
        Self {
            sum: Belief::exact(odometry_from_camera),
            position: PositionFilter::at(odometry_from_camera.translation.vector),
            velocity: Vector6::zeros(),
            velocity_covariance: isotropic_covariance(unmeasured_sigma_m(1.0)),
            coasted_s: 0.0,
        }
    }

    pub fn advance(&mut self, steps: &Steps) {
        let gap_s = steps.gap_s;
        let others = [steps.seen, steps.reckoned.map(|own| own.pose)].into_iter().flatten();
        let is_continuous = |step: &Belief| {
            let limit_m = MAX_JUMP_M + drift_sigma_m(&step.pose);
            others.clone().any(|other| displacement_m(&other.inv_mul(&step.pose)) <= limit_m)
        };
        let in_map = steps.in_map.filter(is_continuous);
        let measured = in_map.map(|own| own.pose).or(others.clone().next());
        self.coasted_s = if measured.is_some() { 0.0 } else { self.coasted_s + gap_s };
        let pose = measured.unwrap_or_else(|| {
            exp(&(self.velocity * (gap_s.min(COASTING_S) * (-gap_s / COASTING_S).exp())))
        });
        self.sum = self.sum.then(&Belief { pose, covariance: self.drift(steps, &pose) });

        let is_smooth = steps.inertial.is_some() || steps.in_map.is_none();
        self.position.update(gap_s, self.sum.pose.translation.vector, is_smooth);
        (self.velocity, self.velocity_covariance) =
            steps.inertial.unwrap_or_else(|| self.velocity_by_steps(steps, &pose));
    }

    /// Turns the frame a little towards that in which the camera's vector `down` is -z.
    pub fn level(&mut self, down: &Vector3<f64>, gap_s: f64) {
        let down = self.sum.pose.rotation * down;
        let turn = UnitQuaternion::rotation_between(&down, &-Vector3::z());
        let tilt = turn.map_or(Vector3::x() * std::f64::consts::PI, |own| own.scaled_axis());
        let rate = (tilt / TILT_MEMORY_S).cap_magnitude(MAX_TILT_RAD_PER_S);
        self.sum.pose.rotation =
            UnitQuaternion::new(rate * gap_s.min(COASTING_S)) * self.sum.pose.rotation;
    }

    /// The camera's pose, with its drift since the start.
    pub fn camera(&self) -> Belief {
        let pose =
            Pose::from_parts(Translation3::from(self.position.position), self.sum.pose.rotation);
        Belief { pose, ..self.sum }
    }

    /// The camera's twist in a second along its own axes, and its covariance.
    pub fn velocity(&self) -> (Vector6<f64>, Matrix6<f64>) {
        (self.velocity, self.velocity_covariance)
    }

    /// What a step adds to the covariance.
    fn drift(&self, steps: &Steps, step: &Pose) -> Matrix6<f64> {
        let of_stretch =
            isotropic_covariance(drift_sigma_m(&Pose::translation(STRETCH_M, 0.0, 0.0)));
        let drift = of_stretch * (displacement_m(step) / STRETCH_M);
        // An unknown velocity stays for about a second, so its error is not that of one step.
        let is_whole = steps.in_map.is_some_and(|own| own.sigma_m() <= WEAK_M);
        let lasting_s = 1.0 + 2.0 * self.coasted_s;
        if is_whole { drift } else { drift + self.velocity_covariance * (lasting_s * steps.gap_s) }
    }

    fn velocity_by_steps(&self, steps: &Steps, step: &Pose) -> (Vector6<f64>, Matrix6<f64>) {
        let gap_s = steps.gap_s.max(1e-3);
        let linear = self.sum.pose.rotation.inverse() * self.position.velocity;
        let velocity = twist(&linear, &(log(step).fixed_rows::<3>(3) / gap_s));
        let unknown = Belief {
            pose: *step,
            covariance: isotropic_covariance(unmeasured_sigma_m(1.0) * gap_s),
        };
        let seen = steps.in_map.map(|own| Belief { covariance: own.covariance * 2.0, ..own });
        let known = [seen, steps.reckoned].into_iter().flatten();
        let step = known.fold(unknown, |so_far, own| so_far.fused(&own).unwrap_or(so_far));
        (velocity, step.covariance / (gap_s * gap_s))
    }
}

/// A Kalman filter over position and velocity, with one covariance for all three axes.
struct PositionFilter {
    position: Vector3<f64>,
    velocity: Vector3<f64>,
    covariance: Matrix2<f64>,
    /// The measured position that it has yet to catch up with.
    measured: Vector3<f64>,
    /// The last two steps of that, newest first.
    steps: [Vector3<f64>; 2],
    frames: f64,
    /// The variance of the measured position's white noise, along one axis.
    jitter: f64,
}

impl PositionFilter {
    fn at(position: Vector3<f64>) -> Self {
        Self {
            position,
            velocity: Vector3::zeros(),
            covariance: Matrix2::new(0.0, 0.0, 0.0, 1.0),
            measured: position,
            steps: [Vector3::zeros(); 2],
            frames: 0.0,
            jitter: 0.0,
        }
    }

    /// Without jitter, the position follows the measured step, and catches up smoothly.
    fn update(&mut self, gap_s: f64, measured: Vector3<f64>, is_smooth: bool) {
        let step = measured - std::mem::replace(&mut self.measured, measured);
        self.note_jitter(step);
        let variance = self.jitter - HARMLESS_JITTER_M.powi(2);
        if is_smooth || variance <= 0.0 || gap_s > COASTING_S {
            let behind = measured - step - self.position;
            self.position = measured - behind * (-gap_s / COASTING_S).exp();
            let change = step / gap_s.max(1e-3) - self.velocity;
            self.velocity += change * (gap_s / VELOCITY_MEMORY_S).min(1.0);
            return;
        }
        let transition = Matrix2::new(1.0, gap_s, 0.0, 1.0);
        let noise = Matrix2::new(gap_s * gap_s / 3.0, gap_s / 2.0, gap_s / 2.0, 1.0) * gap_s;
        self.covariance = transition * self.covariance * transition.transpose()
            + noise * ACCELERATION_DENSITY.powi(2);
        let gain: Vector2<f64> = self.covariance.column(0) / (self.covariance.m11 + variance);
        self.covariance -= gain * self.covariance.row(0);
        let miss = measured - self.position - self.velocity * gap_s;
        self.position += self.velocity * gap_s + miss * gain.x;
        self.velocity += miss * gain.y;
    }

    /// A third difference has little of the motion, and twenty times the noise along each of three axes.
    fn note_jitter(&mut self, step: Vector3<f64>) {
        let [last, first] = std::mem::replace(&mut self.steps, [step; 2]);
        self.steps[1] = last;
        self.frames += 1.0;
        if self.frames > 2.0 {
            let variance = (step - 2.0 * last + first).norm_squared() / 60.0;
            self.jitter += (variance - self.jitter) / (self.frames - 2.0).min(JITTER_FRAMES);
        }
    }
}

//! Runs the filter beside vision, and decides when to believe it.
//!
//! A stated mounting is believed from the first frame, but only fills in what vision cannot measure until
//! the camera's motion has proved it. Wherever the two disagree vision wins, and the
//! IMU is silent until it has been right for a while. Meanwhile `alignment` looks for the cause. If it
//! finds a better mounting, the filter is run again over the last few seconds.

use super::alignment::{OFFSET_STEP_S, PATIENCE_S, Verdict, Visit, test_accel, test_gyro};
use super::chain::InertialRecord;
use super::fault::{Fault, Sensor};
use super::filter::Filter;
use super::mounting::{Mapping, Mounting, accel_unit};
use super::navigation::Navigation;
use super::settings::ImuSettings;
use super::stream::{ImuStream, KEPT_S, NOTABLE_BLIND_S, STAMP_JITTER_S};
use crate::estimator::belief::Belief;
use crate::geometry::{ImuCalibration, ImuNoise, ImuSample, Pose, Stamp};
use crate::optim::{LEVER_ARM_M, in_quadrature, isotropic_covariance};
use nalgebra::{Matrix6, Rotation3, UnitQuaternion, Vector3, Vector6};
use std::collections::VecDeque;

/// Vision's poses are kept for this long.
const KEPT_VISITS_S: f64 = 4.0;
/// The mounting is tested this often while it is new or in doubt, and otherwise.
const TEST_INTERVALS_S: [f64; 2] = [0.25, 2.0];
/// A pose that is further than this from the prediction, in squared standard deviations, is a surprise.
const SURPRISE: f64 = 40.0;
/// The IMU is silent for this long after a surprise.
const SILENT_S: f64 = 0.4;
/// Silence is named in a warning once it has outweighed agreement by this.
const RESTLESS_S: f64 = 3.0;
/// The errors of vision's poses stay about the same for this long, so they do not average out sooner.
const VISION_CORRELATION_S: f64 = 0.1;
/// In a second, the map drifts by this share of the camera's motion.
const DRIFT_SHARE: f64 = 0.005;
/// A window uses the IMU once it has agreed with vision for this long.
const MIN_AGREED_S: f64 = 1.0;
/// An IMU that has given nothing for this long is reported as not fused.
const STOPPED_S: f64 = 1.0;
/// A direction of gravity that is less certain than this is not known.
const MAX_GRAVITY_SIGMA_RAD: f64 = 0.4;
/// A time offset beyond this is more than an exposure's, and is named in a warning.
const NOTABLE_OFFSET_S: f64 = 0.04;

/// What is known of the IMU. Vectors are along its own axes, in SI units.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct ImuEstimate {
    /// The gyro's reading.
    pub gyro_rad_per_s: [f64; 3],
    /// The accelerometer's reading. It is zero while that sensor is left out.
    pub accel_m_per_s2: [f64; 3],
    /// What the gyro reads at rest.
    pub gyro_bias_rad_per_s: [f64; 3],
    /// What the accelerometer reads in free fall.
    pub accel_bias_m_per_s2: [f64; 3],
    /// The IMU's stamp of a moment, minus the images'.
    pub time_offset_s: f64,
    /// The extrinsics, as they were refined or found.
    pub colour_from_imu: Pose,
    /// Whether it is being fused. It is not while it contradicts the images.
    pub is_fused: bool,
}

impl ImuEstimate {
    /// The gyro's reading, the accelerometer's, and their biases, for a viewer's plots.
    #[doc(hidden)]
    pub fn vectors(&self) -> [[f64; 3]; 4] {
        [
            self.gyro_rad_per_s,
            self.accel_m_per_s2,
            self.gyro_bias_rad_per_s,
            self.accel_bias_m_per_s2,
        ]
    }
}

/// Where the IMU expects the camera.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Forecast {
    /// Its covariance is relative to the newest keyframe.
    pub camera: Belief,
    pub previous_from_frame: Pose,
    /// The camera's twist in a second.
    pub velocity: Vector6<f64>,
    pub velocity_covariance: Matrix6<f64>,
}

impl Forecast {
    pub fn step(&self, gap_s: f64) -> Belief {
        let covariance = self.velocity_covariance * gap_s.powi(2);
        Belief { pose: self.previous_from_frame, covariance }
    }
}

pub(crate) struct Inertial {
    stream: ImuStream,
    noise: ImuNoise,
    /// Whether the source or the caller has said that there is one.
    is_expected: bool,
    stated: Option<Mounting>,
    /// It is `None` until a rotation that is not stated has been found.
    mounting: Option<Mounting>,
    filter: Option<Filter>,
    visits: VecDeque<Visit>,
    now: Option<Stamp>,
    gap_s: f64,
    /// Whether the frame before was measured in every direction.
    was_measured: bool,
    is_unfit: bool,
    /// Whether the mounting has passed its tests, in a motion that a wrong one would have failed.
    is_proven: bool,
    silent_s: f64,
    restless_s: f64,
    untested_s: f64,
    /// How long the filter has run since it began, or since the last surprise.
    agreed_s: f64,
    faults: Vec<Fault>,
}

impl Inertial {
    pub fn new(settings: &ImuSettings, calibration: Option<ImuCalibration>) -> Self {
        let is_expected = calibration.is_some() && settings.fuse;
        let calibration = calibration.unwrap_or_default();
        let stated = calibration.colour_from_imu.as_ref().map(Mounting::stated);
        Self {
            stream: ImuStream::default(),
            noise: settings.noise(calibration.noise),
            is_expected,
            stated,
            mounting: stated,
            filter: None,
            visits: VecDeque::new(),
            now: None,
            gap_s: 0.0,
            was_measured: true,
            is_unfit: false,
            is_proven: false,
            silent_s: 0.0,
            restless_s: 0.0,
            untested_s: 0.0,
            agreed_s: 0.0,
            faults: Vec::new(),
        }
    }

    /// Moves on to the frame at `stamp`, with the `samples` that came since the frame before.
    pub fn advance(&mut self, stamp: Stamp, samples: &[ImuSample]) -> Option<Forecast> {
        self.stream.extend(samples);
        self.gap_s = self.now.replace(stamp).map_or(0.0, |before| stamp.seconds_since(before));
        self.silent_s -= self.gap_s;
        self.agreed_s += self.gap_s;
        let mut filter = self.filter.take()?;
        if !std::mem::take(&mut self.was_measured) {
            filter.bound_speed(self.gap_s);
        }
        let before = filter.mean.world_from_camera();
        filter.advance(&self.stream, stamp, &self.noise).filter(|()| filter.is_finite())?;
        self.filter = Some(filter);
        let filter = self.awake()?;
        let camera = filter.camera();
        Some(Forecast {
            camera,
            previous_from_frame: before.inv_mul(&camera.pose),
            velocity: filter.velocity,
            velocity_covariance: filter.velocity_covariance(),
        })
    }

    /// Takes in the pose of this frame, and returns the fused one unless the IMU is not believed.
    /// `is_whole` if vision has measured every direction of it.
    pub fn measure(&mut self, camera: &Belief, is_whole: bool) -> Option<Belief> {
        self.was_measured = is_whole;
        let (fused, is_surprise) = update(self.filter.as_mut()?, &self.stream, camera, self.gap_s)?;
        if is_surprise {
            tracing::debug!(stamp = %self.now?, "the IMU and the images disagree");
            (self.silent_s, self.agreed_s) = (SILENT_S, 0.0);
        }
        let change_s = if self.silent_s > 0.0 { self.gap_s } else { -self.gap_s };
        self.restless_s = (self.restless_s + change_s).max(0.0);
        self.fusing().map(|_| fused)
    }

    /// Notes what vision alone found of this frame, and begins the filter there if it is not running.
    pub fn visit(&mut self, camera: Belief, is_keyframe: bool) {
        let Some(stamp) = self.now else { return };
        self.visits.push_back(Visit { stamp, camera, is_keyframe });
        while self.visits.front().is_some_and(|own| stamp.seconds_since(own.stamp) > KEPT_VISITS_S)
        {
            self.visits.pop_front();
        }
        if self.filter.is_none() {
            self.filter = self.started(stamp, &camera.pose);
            self.agreed_s = 0.0;
        }
    }

    /// Takes the present pose as exact, since later ones will be measured from it.
    pub fn anchor(&mut self) {
        self.filter.iter_mut().for_each(Filter::anchor);
    }

    /// Follows a correction of the map.
    pub fn move_world(&mut self, new_from_old: &Pose) {
        self.filter.iter_mut().for_each(|filter| filter.move_world(new_from_old));
        self.visits.iter_mut().for_each(|own| own.camera.pose = new_from_old * own.camera.pose);
    }

    /// Goes on in a world that is unrelated to the one before, and has the camera at this pose.
    pub fn enter_world(&mut self, world_from_camera: &Pose) {
        self.visits.clear();
        if let Some(filter) = &mut self.filter {
            filter.move_world(&(world_from_camera * filter.mean.world_from_camera().inverse()));
            filter.anchor();
        }
    }

    /// Does the work that no pose waits for. Returns whether what was said of gravity so far is void.
    pub fn review(&mut self) -> bool {
        let Some(now) = self.now.filter(|_| !self.stream.is_empty()) else { return false };
        self.stream.forget_old(now);
        let mounting = self.present_mounting();
        let offset_s = mounting.map_or(0.0, |own| own.offset_s);
        // A live IMU's newest samples may be yet to come, so this looks a little way back.
        let mut faults = Vec::from_iter(self.stream.faults_at(now.after(offset_s - 0.1)));
        faults.extend((self.restless_s > RESTLESS_S).then_some(Fault::Restless));
        if let Some(filter) = self.believed() {
            faults.extend(filter.mean.mounting.faults(self.stated.as_ref()));
            let is_notable = offset_s.abs() > NOTABLE_OFFSET_S && filter.offset_sigma_s() < 0.003;
            faults.extend((is_notable && self.is_proven).then_some(Fault::Clock { offset_s }));
        }
        faults.into_iter().for_each(|fault| self.note(fault));

        self.untested_s += self.gap_s;
        if self.untested_s < TEST_INTERVALS_S[usize::from(self.is_settled())] {
            return false;
        }
        self.untested_s = 0.0;
        self.test_mounting()
    }

    /// Whether the IMU has agreed with vision for long enough to have been tested.
    pub fn is_settled(&self) -> bool {
        self.believed().is_some() && self.agreed_s > KEPT_VISITS_S
    }

    pub fn is_proven(&self) -> bool {
        self.is_proven && self.believed().is_some()
    }

    /// The filter's mean, if it is believed.
    pub fn navigation(&self) -> Option<Navigation> {
        Some(self.awake()?.mean)
    }

    pub fn stream(&self) -> &ImuStream {
        &self.stream
    }

    /// The camera's twist in a second and its covariance, if the IMU has a say in this frame.
    pub fn velocity(&self) -> Option<(Vector6<f64>, Matrix6<f64>)> {
        let filter = self.fusing()?;
        Some((filter.velocity, filter.velocity_covariance()))
    }

    /// The unit vector down in the camera's frame, and the standard deviation of its direction.
    pub fn gravity(&self) -> Option<(Vector3<f64>, f64)> {
        let filter = self.awake()?;
        let down = filter.mean.world_from_camera().rotation.inverse() * filter.mean.gravity;
        let sigma_rad = filter.gravity_sigma_rad().filter(|own| *own < MAX_GRAVITY_SIGMA_RAD);
        sigma_rad.map(|sigma_rad| (down.normalize(), sigma_rad))
    }

    /// What a window needs of the time since `from`, if the IMU is believed and has been tested.
    /// The window's world has moved by `new_from_old` from the filter's.
    pub fn record(&self, from: Stamp, new_from_old: &Pose) -> Option<InertialRecord> {
        let (mut filter, now) = (self.believed()?.clone(), self.now?);
        filter.move_world(new_from_old);
        let from = from.max(now.after(-(self.agreed_s + self.gap_s).min(KEPT_S)));
        (self.agreed_s > MIN_AGREED_S)
            .then(|| InertialRecord::new(&self.stream, &filter, self.noise, from, now))
    }

    pub fn estimate(&self) -> Option<ImuEstimate> {
        let Navigation { stamp, biases, imu_from_camera, mounting, .. } =
            self.filter.as_ref()?.mean;
        let along_own = |mapping: Option<Mapping>, vector: Vector3<f64>| {
            mapping.map_or([0.0; 3], |own| (own.axes.transpose() * vector).into())
        };
        let reading = |mapping: Option<Mapping>, value: Option<Vector3<f64>>| {
            mapping.zip(value).map_or([0.0; 3], |(own, value)| (value * own.unit).into())
        };
        let axes = mounting.gyro.axes * mounting.gyro.axes.determinant().signum();
        let rotation =
            UnitQuaternion::from_rotation_matrix(&Rotation3::from_matrix_unchecked(axes));
        let [gyro, accel] = [&self.stream.gyro, &self.stream.accel].map(|own| own.at(stamp));
        Some(ImuEstimate {
            gyro_rad_per_s: reading(Some(mounting.gyro), gyro.map(|own| own.value)),
            accel_m_per_s2: reading(mounting.accel, accel.map(|own| own.value)),
            gyro_bias_rad_per_s: along_own(Some(mounting.gyro), biases.gyro),
            accel_bias_m_per_s2: along_own(mounting.accel, biases.accel),
            time_offset_s: mounting.offset_s,
            colour_from_imu: imu_from_camera.inverse() * rotation,
            is_fused: self.believed().is_some() && self.blind_s() < STOPPED_S,
        })
    }

    /// What has been found wrong so far, in order.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.faults.iter().map(Fault::to_string)
    }

    /// Why an IMU has never been of use, if nothing has said so yet.
    pub fn last_warning(&self) -> Option<String> {
        let fault = match self.mounting {
            _ if self.stream.is_empty() && self.is_expected => Fault::Gap(Sensor::Gyro),
            _ if self.stream.is_empty() => return None,
            None => Fault::Unaligned,
            Some(_) if self.is_unfit => Fault::Unfit(Sensor::Gyro),
            Some(_) if self.filter.is_none() && !self.visits.is_empty() => Fault::Gap(Sensor::Gyro),
            Some(Mounting { accel: None, .. }) => Fault::Unfit(Sensor::Accel),
            Some(_) => return None,
        };
        self.is_new(&fault).then(|| fault.to_string())
    }

    fn believed(&self) -> Option<&Filter> {
        self.filter.as_ref().filter(|_| !self.is_unfit && self.silent_s <= 0.0)
    }

    /// The filter, if it is believed and its gyro is being read.
    fn awake(&self) -> Option<&Filter> {
        self.believed().filter(|_| self.blind_s() < NOTABLE_BLIND_S)
    }

    fn blind_s(&self) -> f64 {
        let reading = self.filter.as_ref().and_then(|own| self.stream.gyro.at(own.mean.stamp));
        reading.map_or(f64::INFINITY, |own| own.blind_s)
    }

    /// The filter, if it has a say in the pose of this frame.
    fn fusing(&self) -> Option<&Filter> {
        self.awake().filter(|_| self.is_proven || !self.was_measured)
    }

    /// The mounting with the filter's time offset, if that is believed.
    fn present_mounting(&self) -> Option<Mounting> {
        self.believed().map(|filter| filter.mean.mounting).or(self.mounting)
    }

    fn started(&mut self, stamp: Stamp, world_from_camera: &Pose) -> Option<Filter> {
        let mounting = self.mounting.as_mut()?;
        let force = self.stream.accel.at(stamp.after(mounting.offset_s));
        if let Some((mapping, force)) = mounting.accel.as_mut().zip(force) {
            mapping.unit = accel_unit(force.value.norm()).unwrap_or(mapping.unit);
        }
        Filter::start(&self.stream, *mounting, stamp, world_from_camera)
    }

    /// Returns whether the mounting has changed, or has been found unfit.
    fn test_mounting(&mut self) -> bool {
        let present = self.present_mounting();
        let visits = self.visits.make_contiguous();
        let was_unfit = self.is_unfit;
        let gyro = test_gyro(&self.stream, visits, present.as_ref(), self.stated.as_ref());
        let mut mounting = match gyro {
            Verdict::Better((gyro, offset_s)) => {
                let other = present
                    .map(|own| (own.lever_m, own.accel.filter(|_| own.gyro.axes == gyro.axes)));
                let (lever_m, accel) =
                    other.unwrap_or((Vector3::zeros(), Some(Mapping { unit: 1.0, ..gyro })));
                Some(Mounting { gyro, accel, lever_m, offset_s })
            }
            Verdict::Unfit => {
                (self.is_unfit, self.is_proven) = (true, false);
                self.note_unfit(Sensor::Gyro);
                return !was_unfit;
            }
            Verdict::Open | Verdict::Untried if was_unfit => return false,
            Verdict::Open | Verdict::Untried | Verdict::Fits => present,
        };
        if let Some(mounting) = &mut mounting {
            match test_accel(&self.stream, visits, mounting) {
                Verdict::Better(accel) => mounting.accel = Some(accel),
                Verdict::Unfit => {
                    mounting.accel = None;
                    self.note_unfit(Sensor::Accel);
                }
                Verdict::Fits => self.is_proven |= gyro == Verdict::Fits,
                Verdict::Open | Verdict::Untried => {}
            }
        }
        let has_changed = mounting != present;
        // A filter that began at another time offset has learnt errors from it.
        let shift_s = mounting.zip(self.mounting).map(|(now, first)| now.offset_s - first.offset_s);
        if has_changed || was_unfit || shift_s.is_some_and(|own| own.abs() > OFFSET_STEP_S) {
            tracing::debug!(?mounting, "aligned the IMU");
            (self.mounting, self.is_proven) = (mounting, false);
            self.run_again();
        }
        has_changed
    }

    /// Runs a new filter over the kept visits, up to the present frame.
    fn run_again(&mut self) {
        self.filter = None;
        (self.is_unfit, self.silent_s, self.restless_s, self.agreed_s) = (false, 0.0, 0.0, 0.0);
        let mut before = None;
        for Visit { stamp, camera, is_keyframe } in self.visits.clone() {
            let gap_s = before.replace(stamp).map_or(0.0, |before| stamp.seconds_since(before));
            let Some(filter) = &mut self.filter else {
                self.filter = self.started(stamp, &camera.pose);
                continue;
            };
            filter.advance(&self.stream, stamp, &self.noise);
            let updated = update(filter, &self.stream, &camera, gap_s);
            self.agreed_s =
                if updated.is_some_and(|own| !own.1) { self.agreed_s + gap_s } else { 0.0 };
            if is_keyframe {
                filter.anchor();
            }
        }
        if let Some((filter, now)) = self.filter.as_mut().zip(self.now) {
            filter.advance(&self.stream, now, &self.noise);
        }
    }

    /// More of the motion may yet show how to correct a sensor, so a misfit is not named at once.
    fn note_unfit(&mut self, sensor: Sensor) {
        let ends = self.visits.front().zip(self.visits.back());
        let seen_s = ends.map_or(0.0, |(first, last)| last.stamp.seconds_since(first.stamp));
        let channel = if sensor == Sensor::Gyro { &self.stream.gyro } else { &self.stream.accel };
        if !channel.has_changed() {
            self.note(Fault::Frozen(sensor));
        } else if seen_s > PATIENCE_S {
            self.note(Fault::Unfit(sensor));
        }
    }

    fn note(&mut self, fault: Fault) {
        if self.is_new(&fault) {
            self.faults.push(fault);
        }
    }

    fn is_new(&self, fault: &Fault) -> bool {
        !self.faults.iter().any(|said| fault.repeats(said))
    }
}

/// Returns the fused pose, and whether the measured one was a surprise.
fn update(
    filter: &mut Filter,
    stream: &ImuStream,
    camera: &Belief,
    gap_s: f64,
) -> Option<(Belief, bool)> {
    let [speed, angular_speed] = [0, 3].map(|at| filter.velocity.fixed_rows::<3>(at).norm());
    let drift_m = DRIFT_SHARE * in_quadrature(speed, LEVER_ARM_M * angular_speed);
    filter.drift(&(isotropic_covariance(drift_m) * gap_s));
    let lasting = (VISION_CORRELATION_S / gap_s.max(1e-3)).max(1.0);
    let jitter = filter.velocity * filter.velocity.transpose() * STAMP_JITTER_S.powi(2);
    let measured = Belief { covariance: camera.covariance * lasting + jitter, ..*camera };
    let predicted = filter.camera();
    let is_surprise = predicted.squared_distance(&measured) > SURPRISE;
    if is_surprise {
        filter.doubt(&predicted.twist_to(&measured), SILENT_S);
    }
    let pose = filter.measure(stream, &measured)?;
    Some((Belief { pose, covariance: predicted.fused(&measured)?.covariance }, is_surprise))
}

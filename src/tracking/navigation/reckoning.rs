//! Dead reckoning: what the IMU and the wheels say of each frame, and their fusion with vision.
//!
//! Both work in the map's frame of reference. They are tied to the last frame that has a pose there,
//! and move with it whenever a solve, a loop or a merge does.

use super::standstill::Standstill;
use super::wheels::Wheels;
use crate::estimator::{Belief, Forecast, ImuSettings, Inertial, InertialRecord};
use crate::geometry::{Pinhole, Pose, Stamp};
use crate::map::{Edge, FrameId, Gravity, GravitySource, Map, MapPose};
use crate::optim::{
    LEVER_ARM_M, displacement_m, in_quadrature, isotropic_covariance, isotropic_information,
};
use crate::tracking::covariance::opened;
use crate::tracking::frames::{MatchedFrame, Step};
use crate::tracking::setup::Rig;
use crate::tracking::state::{Caveat, Estimate};
use crate::vision::device::Device;
use nalgebra::{Matrix6, Vector3, Vector6};

/// The IMU's velocity serves to correct the images and to judge other steps if it is known to this.
const SURE_M_PER_S: f64 = 0.1;
/// A pose that vision has measured is relative to keyframes that are themselves off by about this.
const KEYFRAME_SIGMA_M: f64 = 0.005;

/// Where a frame is by the other senses, before vision has measured it.
#[derive(Debug, Clone, Copy)]
pub(in crate::tracking) struct Reckoned {
    pub pose: MapPose,
    /// It is relative to the last keyframe that vision measured in every direction.
    pub covariance: Matrix6<f64>,
    /// Whether the map may be joined across it without a loop's tests.
    pub is_reliable: bool,
}

#[derive(Clone, Copy)]
struct Tie {
    frame: FrameId,
    /// The pose that the map last had for it.
    pose: MapPose,
}

impl Tie {
    /// The `new_from_old` by which the map has moved since.
    fn correction(&self, map: &Map) -> Option<Pose> {
        Some(map.pose(self.frame)?.world_from_camera * self.pose.world_from_camera.inverse())
    }
}

pub(in crate::tracking) struct Reckoning {
    pub inertial: Inertial,
    /// The base's z axis in the camera's frame.
    up_on_base: Option<Vector3<f64>>,
    wheels: Wheels,
    standstill: Standstill,
    tie: Option<Tie>,
    gap_s: f64,
    forecast: Option<Forecast>,
    /// Whether the frame before is the tied one, and showed its own moment.
    follows_tie: bool,
    /// What vision alone found of this frame, and that with the wheels'.
    seen: Option<[Belief; 2]>,
    /// The covariance that the newest keyframe had, if vision did not measure all of it.
    carried: Matrix6<f64>,
    warnings: Vec<String>,
}

impl Reckoning {
    pub fn new(settings: &ImuSettings, rig: &Rig) -> Self {
        Self {
            inertial: Inertial::new(settings, rig.imu),
            up_on_base: rig.base_from_camera.map(|own| own.rotation.inverse() * Vector3::z()),
            wheels: Wheels::new(rig.wheels_from_camera),
            standstill: Standstill::default(),
            tie: None,
            gap_s: 0.0,
            forecast: None,
            follows_tie: false,
            seen: None,
            carried: Matrix6::zeros(),
            warnings: Vec::new(),
        }
    }

    /// Moves on to a new frame. Its pose is reliable if it is known to `max_sigma_m`.
    pub fn advance<D: Device>(
        &mut self,
        map: &Map,
        (matched, camera): (&MatchedFrame<D>, &Pinhole),
        gap_s: f64,
        max_sigma_m: f64,
    ) -> Option<Reckoned> {
        let (stamp, samples) = (matched.prepared.label.stamp, &matched.prepared.samples);
        self.follow(map);
        self.gap_s = gap_s;
        self.forecast = self.inertial.advance(stamp, &samples.imu);
        self.wheels.advance(stamp, &samples.odometry);
        if self.standstill.is_refuted() {
            self.wheels.distrust();
        }
        self.standstill.advance(gap_s, self.wheels.proven_step(), (matched, camera));
        if let Some(pose) = self.standstill.held() {
            self.wheels.hold(pose);
        }
        let by_imu = self.forecast.map(|own| own.camera);
        let by_wheels = self.wheels.forecast();
        let camera = by_imu.zip(by_wheels).and_then(|(imu, wheels)| imu.fused(&wheels));
        let camera = camera.or(by_imu).or(by_wheels)?;
        Some(Reckoned {
            pose: MapPose { world_from_camera: camera.pose, ..self.tie?.pose },
            covariance: self.with_carried(&camera.covariance),
            is_reliable: in_quadrature(camera.sigma_m(), LEVER_ARM_M * camera.sigma_rad())
                <= max_sigma_m,
        })
    }

    /// The camera's twist in a second at this frame, if a proven IMU knows it well.
    pub fn velocity(&self) -> Option<Vector6<f64>> {
        self.sure_forecast().filter(|_| self.inertial.is_proven()).map(|own| own.velocity)
    }

    /// The step to this frame by the IMU if that knows it well, or else by the wheels, or by any IMU.
    pub fn step(&self) -> Option<Belief> {
        let any = self.forecast.map(|own| own.step(self.gap_s));
        self.imu_step().or(self.wheels.step()).or(any)
    }

    pub fn is_slipping(&self) -> bool {
        self.wheels.is_slipping() && !self.is_held()
    }

    /// Drops those of a frame's `edges` that are on something which has slid past the standing robot.
    pub fn overrule(&mut self, map: &Map, edges: &mut Vec<Edge>) {
        self.standstill.overrule(map, edges);
    }

    /// The step between two images if it is the camera's. That of a robot which waits at a door is not.
    pub fn credible(&self, seen: &Step) -> Option<Pose> {
        (seen.is_measured && !self.standstill.has_seen_door()).then_some(seen.previous_from_frame)
    }

    /// Whether the robot stands while a door slides across its view.
    pub fn is_held(&self) -> bool {
        self.standstill.held().is_some()
    }

    /// Improves what vision found of this frame, unless no other sense is believed. If that fills in weak
    /// directions, it returns the covariance relative to the newest keyframe.
    pub fn fuse(
        &mut self,
        map: &Map,
        estimate: &mut Estimate,
        weak_sigma_m: f64,
    ) -> Option<Matrix6<f64>> {
        self.follow(map);
        let tie = self.tie.filter(|tie| tie.pose.segment == estimate.segment)?;
        let is_whole = estimate.weak_directions.is_empty();
        let covariance = match is_whole {
            true => estimate.covariance,
            false => opened(&estimate.covariance, weak_sigma_m),
        };
        let seen = Belief { pose: estimate.world_from_camera, covariance };
        let step = Belief { pose: tie.pose.world_from_camera.inv_mul(&seen.pose), ..seen };
        let steps = self.imu_step().into_iter().chain(self.follows_tie.then_some(step));
        self.wheels.compare(steps);
        let by_wheels = self.wheels.forecast().filter(|_| !is_whole);
        let with_wheels = by_wheels.and_then(|wheels| wheels.fused(&seen));
        self.seen = Some([seen, with_wheels.unwrap_or(seen)]);
        let with_imu = self.inertial.measure(&with_wheels.unwrap_or(seen), is_whole);
        let fused = with_imu.or(with_wheels)?;
        estimate.world_from_camera = fused.pose;
        if is_whole {
            return None;
        }
        // Vision's covariance stands where it measures, since its errors do not average out.
        let others = self.with_carried(&fused.covariance) + isotropic_covariance(KEYFRAME_SIGMA_M);
        estimate.covariance = seen.fused(&Belief { covariance: others, ..seen })?.covariance;
        Some(fused.covariance)
    }

    /// Ends a frame, which has an `estimate` if it is in the map.
    pub fn settle(&mut self, map: &mut Map, frame: FrameId, estimate: Option<&Estimate>) {
        self.follows_tie = estimate.is_some_and(|own| own.caveat != Some(Caveat::Frozen));
        let seen = self.seen.take();
        let Some((estimate, anchor)) = estimate.zip(map.anchor(frame)) else {
            return self.settle_unseen();
        };
        let pose =
            MapPose { segment: estimate.segment, world_from_camera: estimate.world_from_camera };
        let camera = Belief { pose: pose.world_from_camera, covariance: estimate.covariance };
        if let Some(up) = self.wheels.up() {
            self.standstill.settle(pose, up);
        }
        let before = self.tie.replace(Tie { frame, pose });
        let is_new_world = before.is_none_or(|tie| tie.pose.segment != pose.segment);
        if is_new_world {
            self.inertial.enter_world(&camera.pose);
        }
        let is_keyframe = map.keyframe_of(frame).is_some();
        if let Some(own) = seen.map(|[own, _]| own).or(is_new_world.then_some(camera)) {
            self.inertial.visit(own, is_keyframe);
        }
        let by_wheels = seen.filter(|[own, with_wheels]| own != with_wheels).map(|both| both[1]);
        self.wheels.continue_from(Some(by_wheels.unwrap_or(camera)));
        if estimate.weak_directions.is_empty() {
            self.carried = Matrix6::zeros();
        } else if is_keyframe {
            self.carried = estimate.covariance;
        }
        if is_keyframe {
            self.inertial.anchor();
            self.wheels.continue_from(Some(Belief::exact(camera.pose)));
        }
        let keyframe = &map.keyframes()[anchor.keyframe];
        let is_better = |new: &Gravity| {
            keyframe
                .gravity
                .is_none_or(|old| old.source < new.source || new.sigma_rad < old.sigma_rad)
        };
        // What a saved map knows stays, so that a wrong IMU cannot spoil it.
        let is_open = !map.is_loaded(anchor.keyframe)
            || keyframe.gravity.is_none() && self.inertial.is_settled();
        if let Some(gravity) = self.gravity().filter(|own| is_open && is_better(own)) {
            map.set_gravity(
                anchor.keyframe,
                Some(gravity.rotated(&anchor.key_from_camera.rotation)),
            );
        }
    }

    /// The segment that the senses are in.
    pub fn segment(&self, map: &Map) -> Option<usize> {
        Some(map.pose(self.tie?.frame)?.segment)
    }

    /// What a window needs of the IMU since `from`, in the map as it is now.
    pub fn record(&self, map: &Map, from: Stamp) -> Option<InertialRecord> {
        self.inertial.record(from, &self.tie?.correction(map)?)
    }

    /// Gravity in the camera's frame, if the IMU knows it.
    pub fn gravity(&self) -> Option<Gravity> {
        let (down, sigma_rad) = self.inertial.gravity()?;
        let gravity = Gravity { down, sigma_rad, source: GravitySource::Imu };
        Some(gravity).filter(|_| !self.is_overturned())
    }

    /// Motion in a plane cannot show that the accelerometer's vertical axis has the wrong sign.
    fn is_overturned(&self) -> bool {
        let both = self.inertial.gravity().zip(self.up_on_base);
        both.is_some_and(|((down, _), up)| down.dot(&up) > 0.5)
    }

    /// Does the work that no pose waits for.
    pub fn review(&mut self, map: &mut Map) {
        if self.inertial.review() {
            map.forget_gravity(GravitySource::Imu, None);
        }
    }

    /// The warnings that have not been given yet.
    pub fn news(&mut self) -> Vec<String> {
        let overturned = (self.inertial.is_settled() && self.is_overturned()).then_some(
            "by the IMU the robot's base is upside down, so its gravity is not used; check the \
             accelerometer's sign and the camera's place on the base",
        );
        let others = self.wheels.warning().into_iter().chain(overturned);
        let all = self.inertial.warnings().chain(others.map(String::from));
        let news = Vec::from_iter(all.filter(|text| !self.warnings.contains(text)));
        self.warnings.extend(news.clone());
        news
    }

    /// The warnings that are due only because the run ends.
    pub fn last_news(&self) -> impl Iterator<Item = String> {
        let unsaid = self.inertial.warnings().filter(|text| !self.warnings.contains(text));
        unsaid.chain(self.inertial.last_warning())
    }

    /// The wheels alone measure a frame that vision could not.
    fn settle_unseen(&mut self) {
        self.wheels.compare(self.imu_step());
        let by_wheels = self.wheels.forecast();
        if let Some(camera) = &by_wheels {
            self.inertial.measure(camera, false);
        }
        self.wheels.continue_from(by_wheels.or(self.forecast.map(|own| own.camera)));
    }

    fn follow(&mut self, map: &Map) {
        let Some(tie) = &mut self.tie else { return };
        let Some((now, new_from_old)) = map.pose(tie.frame).zip(tie.correction(map)) else {
            return;
        };
        tie.pose = now;
        self.standstill.move_world(&new_from_old, now.segment);
        if displacement_m(&new_from_old) > 1e-9 {
            self.inertial.move_world(&new_from_old);
            self.wheels.move_world(&new_from_old);
        }
    }

    fn sure_forecast(&self) -> Option<Forecast> {
        let scale = isotropic_information(SURE_M_PER_S);
        self.forecast.filter(|own| own.velocity_covariance.dot(&scale) < 1.0)
    }

    fn imu_step(&self) -> Option<Belief> {
        Some(self.sure_forecast()?.step(self.gap_s))
    }

    /// The errors before and after a keyframe come from one wrong velocity, so their standard
    /// deviations add, and not their variances.
    fn with_carried(&self, covariance: &Matrix6<f64>) -> Matrix6<f64> {
        let size = |covariance: &Matrix6<f64>| covariance.dot(&isotropic_information(1.0)).sqrt();
        let ratio = size(&self.carried) / size(covariance);
        if ratio.is_normal() {
            covariance * (1.0 + ratio) + self.carried * (1.0 + ratio.recip())
        } else {
            covariance + self.carried
        }
    }
}

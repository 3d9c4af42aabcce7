//! What a robot needs: its IMU and wheels fused, a level world, and a pose to steer by.

mod bad_imu;
mod frames;
mod imu;
mod real;
mod standstill;
mod wheels;

use crate::common::tracked::{PoseError, Tracked, small};
use bundleflow::geometry::{ImuCalibration, ImuSample, OdometrySample, Pose, Stamp};
use bundleflow::nalgebra::Vector3;
use bundleflow::pipeline::{FrameReport, Options, RobotState, World};
use bundleflow::source::{Generated, PendingFrame, Source, SourceInfo};
use bundleflow::synth::{Imu, Material, Scene, Thing, facing};
use std::f64::consts::FRAC_PI_2;
use std::ops::Range;

type Spoil = Box<dyn FnMut(ImuSample) -> Vec<ImuSample> + Send>;

/// A generated scene whose IMU can be spoilt, and which can have wheels.
struct Rigged {
    source: Generated,
    info: SourceInfo,
    spoil: Spoil,
    odometry: Vec<OdometrySample>,
    scene: Scene,
    /// These frames repeat the first of them.
    frozen: Range<usize>,
}

impl Rigged {
    fn new(scene: &Scene) -> Self {
        let source = Generated::new(scene.clone());
        Self {
            info: source.info().clone(),
            source,
            spoil: Box::new(|own| vec![own]),
            odometry: Vec::new(),
            scene: scene.clone(),
            frozen: 0..0,
        }
    }

    fn spoilt(self, spoil: impl FnMut(ImuSample) -> Vec<ImuSample> + Send + 'static) -> Self {
        Self { spoil: Box::new(spoil), ..self }
    }

    fn mounted(mut self, colour_from_imu: Option<Pose>) -> Self {
        self.info.imu = Some(ImuCalibration::new(colour_from_imu));
        self
    }
}

impl Source for Rigged {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        let frame = self.source.next_frame()?;
        if !self.frozen.contains(&frame.position) {
            return Some(frame);
        }
        let image = self.scene.render(self.frozen.start);
        Some(PendingFrame::new(frame.position, frame.stamp, || Ok(image)))
    }

    fn take_imu(&mut self, until: Stamp) -> Vec<ImuSample> {
        self.source.take_imu(until).into_iter().flat_map(&mut self.spoil).collect()
    }

    fn take_odometry(&mut self, until: Stamp) -> Vec<OdometrySample> {
        self.odometry.extract_if(.., |own| own.stamp <= until).collect()
    }
}

/// The shake of a hand, about all six axes and in motion from the first frame.
fn shake(frame: usize) -> Pose {
    let wave =
        |hz: f64, phase: f64| (std::f64::consts::TAU * hz * frame as f64 / 30.0 + phase).sin();
    let translation = Vector3::new(wave(0.7, 0.0), wave(0.9, 1.0), wave(0.6, 2.0));
    let rotation = Vector3::new(wave(0.8, 3.0), wave(0.55, 4.0), wave(1.1, 5.0));
    Pose::new(translation * 0.035, rotation * 0.07)
}

/// The living room from a shaken camera with an IMU.
fn shaken(frames: usize) -> Scene {
    let camera = |frame| facing([0.0, -0.6, 1.4], FRAC_PI_2, -0.25) * shake(frame);
    small(Scene::new(Thing::living_room(), frames, camera)).with_imu(Imu::default())
}

/// A wall 1.2 m along y, which has a pattern until x is 1.5 m and is blank from there on.
fn half_blank_wall() -> Thing {
    let patterned =
        Thing::panel([4.0, 3.0], Material::Textured([150, 150, 130])).at([-0.5, 1.2, 1.4]);
    patterned.and(Thing::panel([8.0, 3.0], Material::Plain([214, 210, 200])).at([5.5, 1.2, 1.4]))
}

fn level() -> Options {
    let mut options = Options::default();
    options.world = World::Level;
    options
}

fn robot(report: &FrameReport) -> &RobotState {
    report.robot.as_ref().expect("the frame was read")
}

impl Tracked {
    /// The error of a frame's live pose, measured or predicted, with the first pose aligned.
    fn live_error(&self, frame: usize) -> PoseError {
        let pose = |at: usize| robot(&self.reports[at]).world_from_base.expect("it has a pose");
        PoseError::between(&self.true_motion(0, frame), &pose(0).inv_mul(&pose(frame)))
    }

    fn sigma_cm(&self, frame: usize) -> f64 {
        100.0
            * robot(&self.reports[frame])
                .covariance
                .unwrap()
                .fixed_view::<3, 3>(0, 0)
                .trace()
                .sqrt()
    }

    /// The error of the run's final gravity, in the frame of its first camera.
    fn gravity_error_deg(&self) -> f64 {
        let down = self.outcome.segments[0].gravity.expect("gravity is known").down;
        let (stamp, first) = self.trajectory().poses()[0];
        let truth =
            self.scene.world_from_camera(self.frame_at(stamp)).rotation.inverse() * -Vector3::z();
        (first.rotation.inverse() * down).angle(&truth).to_degrees()
    }

    /// The worst error of a step of the odometry.
    fn worst_odometry_step(&self) -> PoseError {
        PoseError::worst(self.reports.windows(2).map(|pair| {
            let step =
                robot(&pair[0]).odometry_from_base.inv_mul(&robot(&pair[1]).odometry_from_base);
            PoseError::between(&self.true_motion(pair[0].position, pair[1].position), &step)
        }))
    }
}

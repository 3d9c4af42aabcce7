//! Everything that follows from the settings and the camera, worked out once.

use super::settings::TrackingSettings;
use crate::estimator::{Camera, ImuSettings, SelfCalibrationSettings, SensorEstimate};
use crate::geometry::{
    Calibration, DepthNoise, ImuCalibration, Intrinsics, NoiseSettings, Pose, SensorModel, Vec3,
};
use crate::image::{Image, RgbdImage};
use crate::map::{Edge, MapSettings};
use crate::vision::align::{self, Align};
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::frame::{Frame, FrameView, Layout, Mask};
use crate::vision::matching::MatchPairs;
use crate::vision::motion::{self, FindMotion};
use crate::vision::pool::Pool;
use crate::vision::prepare::{Prepare, Sensor};
use crate::vision::pyramid::{Pyramid, level_at_least};
use crate::vision::scene_flow::FlowSolver;
use crate::vision::verify::{DenseSums, Verifier};
use crate::vision::{
    AlignSettings, DepthSettings, FlowSettings, MatchSettings, MotionSettings, SceneFlowSettings,
    ShutterSettings, SiftSettings, StereoSettings, VerifySettings,
};
use std::sync::Arc;

/// The tables of `pipeline::Settings` that decide how a frame is tracked.
#[derive(Clone)]
pub(crate) struct AlgorithmSettings {
    pub noise: NoiseSettings,
    pub stereo: StereoSettings,
    pub depth: DepthSettings,
    pub sift: SiftSettings,
    pub matching: MatchSettings,
    pub verify: VerifySettings,
    pub shutter: ShutterSettings,
    pub self_calibration: SelfCalibrationSettings,
    pub align: AlignSettings,
    pub flow: FlowSettings,
    pub scene_flow: SceneFlowSettings,
    pub motion: MotionSettings,
    pub tracking: TrackingSettings,
    pub map: MapSettings,
    pub imu: ImuSettings,
}

impl AlgorithmSettings {
    /// Notes in `edge` what verification found of its pair, which has so many static `inliers`. The
    /// alignment's own count is not used, since it falls while the calibration is off.
    pub(super) fn note_verification(&self, edge: &mut Edge, inliers: usize, dense: &DenseSums) {
        edge.inliers = inliers;
        edge.overlap = dense.overlap().into();
        edge.conflict = Some(dense.conflict());
        edge.passed_loop_checks =
            inliers >= self.map.min_loop_inliers && self.verify.passes_strict_limits(dense);
    }
}

/// What the camera is mounted with, and the frames of reference that poses are wanted in.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Rig {
    pub imu: Option<ImuCalibration>,
    /// The camera's pose on the base that the robot's own odometry is of.
    pub wheels_from_camera: Option<Pose>,
    /// The camera's pose on the base that poses are reported for.
    pub base_from_camera: Option<Pose>,
    pub is_level: bool,
}

/// Makes the vision methods of one backend for one camera. `pipeline::setup` checks and builds it.
#[derive(Clone)]
pub(crate) struct Setup<M> {
    pub device: M,
    pub settings: AlgorithmSettings,
    pub layout: Layout,
    pub calibration: Calibration,
    pub rig: Rig,
    /// Further buffers in each pool, for frames that are held beyond the stages.
    pub spare_buffers: usize,
    /// Whether each frame keeps its colour image on the device, for the live volume.
    pub keeps_colour: bool,
    /// The pixels of the colour images, as captured, that are never to be used.
    pub ignored: Option<Arc<Image<bool>>>,
}

impl<M: Methods> Setup<M> {
    /// The pyramid level at which the pipeline solves scene flow.
    pub fn scene_flow_level(&self) -> usize {
        level_at_least(&self.layout.levels, M::scene_flow_width(&self.settings.scene_flow))
    }

    /// The pixels of the undistorted thumbnail that have an ignored one in them.
    pub fn ignored_on_thumbnail(&self) -> Image<bool> {
        let camera = &self.layout.grids.thumbnail;
        let mut cells = Image::filled(camera.size(), false);
        let Some(ignored) = &self.ignored else { return cells };
        let width = ignored.size().width;
        for (at, _) in ignored.pixels().iter().enumerate().filter(|(_, is_ignored)| **is_ignored) {
            let [x, y] =
                self.calibration.colour.unproject([(at % width) as f64, (at / width) as f64]);
            if let Some(cell) = camera.nearest_pixel(Vec3::new(x as f32, y as f32, 1.0), 0) {
                cells[cell] = true;
            }
        }
        cells
    }

    pub fn align_model(&self) -> align::Model {
        align::Model {
            grids: self.layout.grids,
            settings: self.settings.align,
            noise: self.settings.noise,
            max_gap_m: self.settings.verify.max_icp_gap_m(),
            schedule: align::Schedule::default(),
        }
    }

    /// The camera as it is known before the run, with what an earlier run found of it.
    pub fn camera(&self, inherited: Option<SensorModel>) -> Camera {
        let AlgorithmSettings { self_calibration, shutter, noise, .. } = &self.settings;
        let sensor =
            SensorEstimate::new(&self.calibration, inherited, self_calibration, shutter, noise);
        Camera { pinhole: self.layout.grids.full, sensor }
    }

    pub fn prepare(&self) -> Result<M::Prepare> {
        let AlgorithmSettings { depth, noise, sift, .. } = &self.settings;
        let sensor = Sensor::new(&self.calibration, &self.layout.grids.full, depth, noise);
        Prepare::new(&self.device, &self.layout, &sensor, sift)
    }

    /// A method of which only [`Prepare::sift`] is to be used, and which is quick to make.
    pub fn sift(&self) -> Result<M::Prepare> {
        let colour = self.calibration.colour;
        let colour = Intrinsics::pinhole(colour.fx, colour.fy, colour.cx, colour.cy);
        let calibration = Calibration { colour, depth: None, ..self.calibration };
        Self { calibration, ..self.clone() }.prepare()
    }

    /// The same, with a SIFT that finds nothing and on the CPU takes no time.
    pub fn without_keypoints(&self) -> Self {
        let mut setup = self.clone();
        setup.settings.sift.min_contrast = f32::MAX;
        setup
    }

    /// The same, for methods that are [in order](crate::vision::device::Device::in_order).
    pub(super) fn in_order(&self) -> Result<Self> {
        Ok(Self { device: self.device.in_order()?, ..self.clone() })
    }

    /// The same with this noise of depth, unless it has that already.
    pub(super) fn assuming(&self, noise: DepthNoise) -> Option<Self> {
        (noise != self.settings.noise.depth()).then(|| {
            let mut setup = self.clone();
            let own = &mut setup.settings.noise;
            (own.depth_floor_m, own.depth_at_1m_m) = (noise.floor_m, noise.at_1m_m);
            setup
        })
    }

    pub(super) fn blank_pyramid(&self) -> Result<Pyramid<M>> {
        Pyramid::zeroed(&self.device, &self.layout.levels)
    }

    pub fn verifier(&self) -> Verifier {
        Verifier {
            grids: self.layout.grids,
            settings: self.settings.verify,
            noise: self.settings.noise,
        }
    }

    pub fn matcher(&self, capacity: usize) -> Result<M::Matcher> {
        let verifier = self.verifier();
        MatchPairs::new(&self.device, &self.layout, capacity, &self.settings.matching, &verifier)
    }

    pub fn aligner(&self, capacity: usize) -> Result<M::Aligner> {
        Align::new(&self.device, &self.align_model(), capacity)
    }

    pub fn scene_flow_solver(&self, level: usize) -> Result<M::SceneFlow> {
        FlowSolver::new(
            &self.device,
            &self.layout.levels,
            level,
            &self.settings.scene_flow,
            &self.settings.noise,
        )
    }

    pub fn motion(&self) -> Result<M::Motion> {
        let model =
            motion::Model::new(&self.layout, self.scene_flow_level(), &self.settings.motion);
        FindMotion::new(&self.device, &model)
    }

    /// A pool with `ready` buffers, each made by `make`.
    pub fn pool<T: 'static>(
        &self,
        ready: usize,
        make: impl Fn(&M, &Layout) -> Result<T> + Send + 'static,
    ) -> Result<Pool<T>> {
        let device = self.device.clone();
        let layout = self.layout.clone();
        Pool::new(ready + self.spare_buffers, move || make(&device, &layout))
    }

    /// Prepares one image into buffers of its own, with a mask that hides nothing.
    pub fn prepare_standalone(
        &self,
        prepare: &mut M::Prepare,
        image: &RgbdImage,
    ) -> Result<StandaloneFrame<M>> {
        let mut pyramid = self.blank_pyramid()?;
        let mut frame = Frame::zeroed(&self.device, &self.layout)?;
        prepare.run(image, &mut pyramid, &mut frame)?;
        Ok(StandaloneFrame { pyramid, frame, mask: Mask::zeroed(&self.device, &self.layout)? })
    }
}

/// A prepared frame outside the pipeline.
pub(crate) struct StandaloneFrame<M: Methods> {
    pub pyramid: Pyramid<M>,
    pub frame: Frame<M>,
    pub mask: Mask<M>,
}

impl<M: Methods> StandaloneFrame<M> {
    pub fn view(&self) -> FrameView<'_, M> {
        FrameView { frame: &self.frame, mask: &self.mask }
    }
}

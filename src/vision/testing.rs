//! Generated frames, prepared on any backend, for the methods' tests.

use super::backend::Methods;
use super::frame::Odds;
use crate::geometry::{Pose, Size, log};
use crate::image::{Image, RgbdImage};
use crate::pipeline::{Settings, Setup, StandaloneFrame};
use crate::synth::Scene;

pub const SMALL: Size = Size::new(320, 240);

/// The smallest allowed size, and sizes that are no multiple of a block or a vector.
#[cfg(feature = "cuda")]
pub const AWKWARD_SIZES: [Size; 4] =
    [Size::new(32, 32), Size::new(67, 45), Size::new(333, 251), Size::new(641, 479)];

#[cfg(feature = "cuda")]
pub fn gpu() -> crate::gpu::Gpu {
    crate::gpu::Gpu::open().expect("this test needs a GPU")
}

pub struct Rig<M: Methods> {
    pub scene: Scene,
    pub setup: Setup<M>,
}

impl<M: Methods> Rig<M> {
    pub fn new(device: &M, scene: Scene) -> Self {
        Self::with(device, scene, &[])
    }

    pub fn with(device: &M, scene: Scene, changes: &[&str]) -> Self {
        let mut settings = Settings::default();
        settings.set(changes).unwrap();
        // The backends must solve flow at one width to be compared.
        settings.scene_flow.min_width_gpu = settings.scene_flow.min_width_cpu;
        Self {
            setup: Setup::new(device, &settings, &scene.calibration(), scene.size()).unwrap(),
            scene,
        }
    }

    pub fn prepare(&self, image: &RgbdImage) -> StandaloneFrame<M> {
        self.setup.prepare_standalone(&mut self.setup.prepare().unwrap(), image).unwrap()
    }

    pub fn frame(&self, index: usize) -> StandaloneFrame<M> {
        self.prepare(&self.scene.render(index))
    }

    /// A black frame without depth, which therefore has no keypoints.
    pub fn empty(&self) -> StandaloneFrame<M> {
        let size = self.scene.size();
        self.prepare(&RgbdImage::new(Image::filled(size, [0; 3]), Image::filled(size, 0)).unwrap())
    }

    /// Marks what lies left of `share` of the width as moving, and the rest as static.
    pub fn mask_left(&self, frame: &mut StandaloneFrame<M>, share: f32) {
        let Setup { layout, device, .. } = &self.setup;
        let odds = |x: f32, width: i32| -> Odds { if x < share * width as f32 { 40 } else { -20 } };
        let pixels = Image::from_fn(layout.grids.dense.size(), |x, _| {
            odds(x as f32, layout.grids.dense.width)
        });
        let mut keypoints: Vec<Odds> =
            frame.frame.found.iter().map(|point| odds(point.x, layout.grids.full.width)).collect();
        keypoints.resize(layout.max_keypoints, 0);
        frame.mask.pixels = device.upload(pixels.pixels()).unwrap();
        frame.mask.keypoints = device.upload(&keypoints).unwrap();
    }

    /// The true `target_from_source`.
    pub fn truth(&self, target: usize, source: usize) -> Pose {
        self.scene.world_from_camera(target).inv_mul(&self.scene.world_from_camera(source))
    }
}

/// The largest component, in metres or radians, of the twist between two poses.
pub fn apart(a: &Pose, b: &Pose) -> f64 {
    log(&a.inv_mul(b)).amax()
}

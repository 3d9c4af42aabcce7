//! Preprocessing: from a sensor's images to a [`Pyramid`] and a [`Frame`].
//!
//! Colour is undistorted and depth is registered to it, so that every later step sees one pinhole
//! camera. An edge-preserving filter then smooths depth and removes flying pixels, and the pyramid,
//! the normals and SIFT follow. Both backends give the same bits.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
#[cfg(test)]
mod tests;

use super::device::{Device, Result};
use super::frame::{Frame, Layout};
use super::pyramid::Pyramid;
use super::sift::SiftSettings;
use crate::geometry::{Calibration, DepthNoise, Intrinsics, NoiseSettings, Pinhole, Rigid, Size};
use crate::image::RgbdImage;
use crate::util::parallel;
use crate::util::settings::settings;
use bytemuck::{Pod, Zeroable};

settings! {
    /// The valid range of depth, and the filter that smooths it and removes flying pixels.
    #[repr(C)] // Only because it was released so: nothing reads the layout.
    DepthSettings in "depth" {
        min_m: f32 = 0.0..=10.0,
        max_m: f32 = 0.1..=60.0,
        same_surface_sigmas: f32 = 0.5..=100.0,
        min_support: f32 = 0.0..=1.0,
        min_confidence: u32 = 0..=2,
    }
}

/// The radius of the depth filter's window, in pixels.
const FILTER_RADIUS: usize = 2;

/// A backend's implementation of preprocessing.
pub(crate) trait Prepare<D: Device>: Send + Sized {
    fn new(device: &D, layout: &Layout, sensor: &Sensor, sift: &SiftSettings) -> Result<Self>;

    /// `image` must have the sizes that the sensor was made for.
    fn run(
        &mut self,
        image: &RgbdImage,
        pyramid: &mut Pyramid<D>,
        frame: &mut Frame<D>,
    ) -> Result<()>;

    /// Runs only the last step of [`Self::run`], which detects and describes the keypoints.
    fn sift(&mut self, pyramid: &Pyramid<D>, frame: &mut Frame<D>) -> Result<()>;
}

/// The conversion of raw depth to metres, and its filter, for both backends. Twin of `DepthParams`
/// in `prepare.cu`.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct DepthParams {
    min_m: f32,
    max_m: f32,
    same_surface_sigmas: f32,
    min_support: f32,
    noise: DepthNoise,
    metres_per_unit: f32,
}

const _: () = assert!(size_of::<DepthParams>() == 28);

/// The tables that register a separate depth camera to the colour camera.
#[derive(Debug, Clone)]
struct Registration {
    /// For each depth pixel, its ray at unit depth.
    rays: Vec<[f32; 2]>,
    colour_from_depth: Rigid,
    /// The splat radius: half of a depth pixel in colour pixels, and a little more against cracks.
    reach_px: f32,
}

/// A calibration, turned into the tables that per-pixel code reads.
#[derive(Debug, Clone)]
pub(crate) struct Sensor {
    depth: DepthParams,
    /// The undistortion map: each pixel's position in the raw image. `None` without distortion.
    lens: Option<Vec<[f32; 2]>>,
    registration: Option<Registration>,
}

impl Sensor {
    pub fn new(
        calibration: &Calibration,
        camera: &Pinhole,
        settings: &DepthSettings,
        noise: &NoiseSettings,
    ) -> Self {
        let size = camera.size();
        let table = |size: Size, entry: &(dyn Fn([f64; 2]) -> [f64; 2] + Sync)| {
            let mut table = vec![[0.0; 2]; size.area()];
            parallel::for_each(table.chunks_mut(size.width).enumerate(), 16, |(y, row)| {
                for (x, own) in row.iter_mut().enumerate() {
                    *own = entry([x as f64, y as f64]).map(|v| v as f32);
                }
            });
            table
        };
        let colour = calibration.colour;
        let ideal = Intrinsics::pinhole(colour.fx, colour.fy, colour.cx, colour.cy);
        Self {
            depth: DepthParams {
                min_m: settings.min_m,
                max_m: settings.max_m,
                same_surface_sigmas: settings.same_surface_sigmas,
                min_support: settings.min_support,
                noise: noise.depth(),
                metres_per_unit: (1.0 / calibration.depth_units_per_metre) as f32,
            },
            lens: (!colour.is_pinhole())
                .then(|| table(size, &|pixel| colour.project(ideal.unproject(pixel)))),
            registration: calibration.depth.map(|depth| Registration {
                rays: table(calibration.depth_size(size), &|pixel| {
                    depth.intrinsics.unproject(pixel)
                }),
                colour_from_depth: depth.colour_from_depth().into(),
                reach_px: (0.55
                    * (colour.fx / depth.intrinsics.fx).max(colour.fy / depth.intrinsics.fy))
                .clamp(0.5, 8.0) as f32,
            }),
        }
    }
}

//! Refining the relative pose of image pairs by Gauss-Newton, over matches and over pixels.
//!
//! A match contributes its reprojection error and its depth error. A pixel contributes its distance
//! from the target along its own normal and its difference in intensity, after a common gain. Each is
//! divided by its noise and put under a Cauchy loss, which starts wide and narrows. Masked pixels
//! are left out. A twist is translation then rotation, applied in the target: `exp(twist) * pose`.
//!
//! Each backend sums in a fixed order of its own; their poses agree to about 1e-5.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod dense;
mod sparse;
mod sums;
#[cfg(test)]
mod tests;

use crate::optim::Quadratic;
pub(crate) use sparse::linearise;

use super::device::{Device, Result};
use super::frame::{FrameView, Grids, Keypoint};
use super::simd::{Floats, Simd, depth_sigma_m};
use crate::geometry::{NoiseSettings, Pose, Rigid};
use crate::util::settings::settings;
use bytemuck::{Pod, Zeroable};
use sums::Sums;

settings! {
    /// How the pose of an image pair is refined.
    #[repr(C)] // Only because it was released so: nothing reads the layout.
    AlignSettings in "align" {
        coarse_iterations: u32 = 0..=20,
        fine_iterations: u32 = 1..=20,
        cauchy_sigmas: f32 = 0.1..=100.0,
        max_gap_m: f32 = 0.005..=1.0,
        depth_range_m: f32 = 0.1..=1000.0,
        intensity_sigma: f32 = 0.1..=100.0,
        geometric_weight: f32 = 0.0..=10.0,
        photometric_weight: f32 = 0.0..=10.0,
    }
}

/// Holds still whatever direction nothing constrains. As a prior, it is worth 10 cm or 6 degrees.
const DAMPING: f64 = 100.0;

/// The measurement model: the cameras, the noise, and the weights of the residuals.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Model {
    pub grids: Grids,
    pub settings: AlignSettings,
    pub noise: NoiseSettings,
}

/// One iteration. Twin of `Pass` in `align.cu`.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Pass {
    /// 1 for the thumbnail, 0 for the dense grid.
    coarse: u32,
    /// One over the square of the Cauchy scale.
    strictness: f32,
}

const _: () = assert!(size_of::<Pass>() == 8);

impl Model {
    /// Of a depth, as a fit should see it. Far away, depth images bend by much more than their
    /// noise, and that does not average out.
    #[inline(always)]
    fn depth_variance<S: Simd>(&self, depth_m: Floats<S>) -> Floats<S> {
        let (sigma_m, far) =
            (depth_sigma_m(&self.noise.depth(), depth_m), depth_m / self.settings.depth_range_m);
        sigma_m * sigma_m * (1.0 + (far * far) * (far * far))
    }

    fn passes(&self) -> impl Iterator<Item = Pass> + use<> {
        let AlignSettings { coarse_iterations, fine_iterations, cauchy_sigmas, .. } = self.settings;
        (0..coarse_iterations + fine_iterations).map(move |iteration| {
            let coarse_left = coarse_iterations.saturating_sub(iteration);
            let scale = cauchy_sigmas * (1 + coarse_left) as f32;
            Pass { coarse: u32::from(coarse_left > 0), strictness: 1.0 / (scale * scale) }
        })
    }
}

/// A match: the observations of one point in two frames.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Correspondence {
    pub source: Keypoint,
    pub target: Keypoint,
}

/// One pair to refine.
pub(crate) struct Problem<'a, D: Device> {
    pub target: FrameView<'a, D>,
    pub target_from_source: Pose,
    /// At most `MAX_MATCHES`, and maybe none.
    pub correspondences: &'a [Correspondence],
    /// The share of their usual weight that pixels have. At 0 they are not looked at.
    pub dense: f32,
}

/// A refined pair. Twin of `Alignment` in `align.cu`.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Alignment {
    target_from_source: Rigid,
    /// The pose before the last step, at which the sums were taken.
    linearised_at: Rigid,
    /// Target intensity over source intensity.
    gain: f32,
    dense_weight: f32,
    sparse: Sums,
    dense: Sums,
}

const _: () = assert!(size_of::<Alignment>() == 360);

impl Alignment {
    fn starting<D: Device>(problem: &Problem<'_, D>) -> Self {
        Self {
            target_from_source: problem.target_from_source.into(),
            gain: 1.0,
            dense_weight: problem.dense,
            ..Self::zeroed()
        }
    }

    pub fn target_from_source(&self) -> Pose {
        self.target_from_source.to_pose()
    }

    /// The cost of the matches near this pose.
    pub fn sparse(&self) -> Quadratic {
        self.sparse.quadratic(self.linearised_at.to_pose())
    }

    /// The cost of the pixels near this pose.
    pub fn dense(&self) -> Quadratic {
        self.dense.quadratic(self.linearised_at.to_pose())
    }

    /// The stiffness that noisy normals lend [`Self::dense`] in every direction, even on a plane.
    pub fn spurious_information(&self) -> f64 {
        self.dense.0[sums::NOISE].into()
    }

    /// The variance of the matches' reprojection errors, over the one that the settings expect.
    pub fn variance_factor(&self) -> f64 {
        // A few matches can be fitted well by chance, so the expected value counts as some.
        const PRIOR: f32 = 5.0;
        ((self.sparse.0[sums::NOISE] + PRIOR) / (2.0 * self.sparse.0[sums::OVERLAPPING] + PRIOR))
            .into()
    }

    /// The matches within the Cauchy scale.
    pub fn inliers(&self) -> usize {
        self.sparse.0[sums::FITTING] as usize
    }

    /// The source's still pixels that fell on a still surface of the target.
    pub fn overlapping_pixels(&self) -> usize {
        self.dense.0[sums::OVERLAPPING] as usize
    }

    /// Those of them that fit in depth and in intensity.
    pub fn fitting_pixels(&self) -> usize {
        self.dense.0[sums::FITTING] as usize
    }
}

pub(crate) trait Align<D: Device>: Send + Sized {
    /// `capacity` is the most problems that one call may have.
    fn new(device: &D, model: &Model, capacity: usize) -> Result<Self>;

    /// Solves each problem on its own.
    fn run(
        &mut self,
        source: FrameView<'_, D>,
        problems: &[Problem<'_, D>],
    ) -> Result<&[Alignment]>;
}

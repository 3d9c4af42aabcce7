//! Refining the relative pose of image pairs: sparse reprojection, point-to-plane ICP and direct
//! photometric alignment in one cost, minimised by Gauss-Newton from coarse to fine.
//!
//! With `T = target_from_source`, the projection `pi`, and the Cauchy loss
//! `rho(s) = c^2 ln(1 + s / c^2)`, the cost is
//!
//! ```text
//! E(T) =     sum_matches rho( |pi(T p) - u|^2 / var_px + ((T p).z - z)^2 / var_z )
//!      + w_g sum_pixels  rho( (R n . (T p - q))^2 / var_z )             point-to-plane
//!      + w_p sum_pixels  rho( (I_t(pi(T p)) - gain I_s)^2 / var_I )     photometric
//! ```
//!
//! `p` is a point of the source, `n` its normal and `I_s` its intensity. A match's keypoint in the
//! target has the pixel `u` and the depth `z`. Pixels use projective data association: `q` is the
//! target's point on the ray through `T p`. Pixels that are masked as moving are left out. `w_g`
//! and `w_p` are the geometric and the photometric weight, times [`Problem::dense`]. There is no
//! photometric term if either frame is dark.
//!
//! A pixel's `var_z` is the learnt noise. Its loss turns robust only at the wider one that the settings
//! add, which is also a match's.
//!
//! The loss is applied by iteratively reweighted least squares, and its scale `c` starts wide and
//! narrows to `cauchy_sigmas`. The gain is re-estimated after each step. A twist is translation
//! then rotation, and perturbs on the left: `exp(twist) * T`.
//!
//! Each backend sums in a fixed order of its own, and their poses agree to about 1e-5.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod dense;
mod sparse;
mod sums;
#[cfg(test)]
mod tests;

use crate::optim::Quadratic;

use super::device::{Device, Result};
use super::frame::{FrameView, Grids, Keypoint};
use super::simd::{Floats, Simd, depth_sigma_m};
use crate::geometry::{DepthNoise, NoiseSettings, Pose, Rigid};
use crate::util::settings::settings;
use bytemuck::{Pod, Zeroable};
pub(crate) use dense::Pixels;
use sums::Sums;
pub(crate) use sums::{LaneSums, Residuals};

settings! {
    /// How the pose of an image pair is refined, by reprojection, point-to-plane ICP (geometric)
    /// and photometric residuals.
    #[repr(C)] // Only because it was released so: nothing reads the layout.
    AlignSettings in "align" {
        geometric_weight: f32 = 0.0..=10.0,
        photometric_weight: f32 = 0.0..=10.0,
    } retired {
        coarse_iterations: u32,
        fine_iterations: u32,
        cauchy_sigmas: f32,
        max_gap_m: f32,
        depth_range_m: f32,
        intensity_sigma: f32,
    }
}

/// The standard deviation of a photometric residual, in grey levels.
const INTENSITY_SIGMA: f32 = 3.0;
/// Without matches, an alignment holds if this share of the image overlaps, and this share of the
/// overlap consists of inliers.
const MIN_OVERLAP_ALONE: f64 = 0.15;
const MIN_FIT_ALONE: f64 = 0.6;
/// Added to the Hessian's diagonal, so that an unconstrained direction stays where it is. As a
/// prior, it has a standard deviation of 10 cm or 6 degrees.
const DAMPING: f64 = 100.0;

/// The measurement model: the cameras, the noise, and the weights of the residuals.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Model {
    pub grids: Grids,
    pub settings: AlignSettings,
    /// The noise that the settings assume. It bounds the gates from below.
    pub noise: NoiseSettings,
    /// ICP rejects a pair of pixels whose depths differ by more than this plus three standard
    /// deviations.
    pub max_gap_m: f32,
    pub schedule: Schedule,
}

/// The Gauss-Newton iterations on the thumbnail, and then on the dense grid.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Schedule {
    pub coarse_iterations: u32,
    pub fine_iterations: u32,
    /// These are enough if every pair of a batch has matches, and so begins near its end.
    pub fine_iterations_after_ransac: u32,
    /// In the end, a residual of this many standard deviations has half the weight.
    pub cauchy_sigmas: f32,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            coarse_iterations: 2,
            fine_iterations: 3,
            fine_iterations_after_ransac: 1,
            cauchy_sigmas: 1.5,
        }
    }
}

/// One Gauss-Newton iteration. Twin of `Iteration` in `align.cu`.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Iteration {
    /// 1 for the thumbnail, 0 for the dense grid.
    coarse: u32,
    /// `1 / c^2`, for the scale `c` of the Cauchy loss.
    inverse_squared_scale: f32,
}

const _: () = assert!(size_of::<Iteration>() == 8);

impl Model {
    /// The variance of a depth by the `learnt` noise, and the wider one by which it is an outlier.
    #[inline(always)]
    fn depth_variances<S: Simd>(&self, learnt: &DepthNoise, depth_m: Floats<S>) -> [Floats<S>; 2] {
        let (own, assumed) =
            (depth_sigma_m(learnt, depth_m), depth_sigma_m(&self.noise.depth(), depth_m));
        [own * own, own * own + assumed * assumed]
    }

    fn compares_intensity<D: Device>(&self, views: [FrameView<'_, D>; 2]) -> bool {
        views.iter().all(|view| view.frame.exposure.has_light(&self.grids))
    }

    /// The coarse iterations, over which the Cauchy scale narrows, and then the fine ones.
    fn schedule(&self, have_matches: bool) -> impl Iterator<Item = Iteration> + use<> {
        let Schedule { coarse_iterations, cauchy_sigmas, .. } = self.schedule;
        let fine_iterations = match have_matches {
            true => self.schedule.fine_iterations_after_ransac,
            false => self.schedule.fine_iterations,
        };
        (0..coarse_iterations + fine_iterations).map(move |iteration| {
            let coarse_left = coarse_iterations.saturating_sub(iteration);
            let scale = cauchy_sigmas * (1 + coarse_left) as f32;
            Iteration {
                coarse: u32::from(coarse_left > 0),
                inverse_squared_scale: 1.0 / (scale * scale),
            }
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
    /// The initial guess.
    pub target_from_source: Pose,
    /// The matches: at most `MAX_MATCHES`, and possibly none.
    pub correspondences: &'a [Correspondence],
    /// Scales the weights of both dense terms. At 0 they are not evaluated.
    pub dense: f32,
    /// The noise of depth, as it has been learnt.
    pub depth_noise: DepthNoise,
}

/// Whether every pair has enough matches to be placed by those alone.
fn have_matches<D: Device>(problems: &[Problem<'_, D>]) -> bool {
    const ENOUGH: usize = 12;
    problems.iter().all(|problem| problem.correspondences.len() >= ENOUGH)
}

/// A refined pose, with the normal equations of its last iteration. Twin of `Alignment` in
/// `align.cu`.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Alignment {
    target_from_source: Rigid,
    /// The pose before the last step, at which the normal equations were formed.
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

    /// Target intensity over source intensity.
    pub fn gain(&self) -> f32 {
        self.gain
    }

    /// The sparse term, as a quadratic cost near the refined pose.
    pub fn sparse(&self) -> Quadratic {
        self.sparse.quadratic(self.linearised_at.to_pose())
    }

    /// The point-to-plane and the photometric term, as a quadratic cost near the refined pose.
    pub fn dense(&self) -> Quadratic {
        self.dense.quadratic(self.linearised_at.to_pose())
    }

    /// The information that noisy normals add to [`Self::dense`] in every direction, even along a
    /// plane.
    pub fn spurious_information(&self) -> f64 {
        self.dense.0[sums::NOISE].into()
    }

    /// The variance of the matches' reprojection errors, divided by the variance of the noise
    /// model.
    pub fn variance_factor(&self) -> f64 {
        // A few matches can fit well by chance, so a prior of this many residuals pulls it towards
        // 1.
        const PRIOR: f32 = 5.0;
        ((self.sparse.0[sums::NOISE] + PRIOR) / (2.0 * self.sparse.0[sums::OVERLAPPING] + PRIOR))
            .into()
    }

    /// The number of matches whose error is within the Cauchy scale.
    pub fn inliers(&self) -> usize {
        self.sparse.0[sums::INLIERS] as usize
    }

    /// The number of the source's static pixels that project onto a static surface of the target.
    pub fn overlapping_pixels(&self) -> usize {
        self.dense.0[sums::OVERLAPPING] as usize
    }

    /// Whether to believe it if no verified matches are behind it.
    pub fn holds_without_matches(&self, grids: &Grids) -> bool {
        let overlapping = self.overlapping_pixels() as f64;
        overlapping > MIN_OVERLAP_ALONE * grids.dense.size().area() as f64
            && self.fitting_pixels() as f64 >= MIN_FIT_ALONE * overlapping
    }

    /// The number of overlapping pixels that are inliers of both dense terms.
    pub fn fitting_pixels(&self) -> usize {
        self.dense.0[sums::INLIERS] as usize
    }
}

/// A backend's implementation of alignment.
pub(crate) trait Align<D: Device>: Send + Sized {
    /// `capacity` is the most problems that one call may have.
    fn new(device: &D, model: &Model, capacity: usize) -> Result<Self>;

    /// Solves each problem independently.
    fn run(
        &mut self,
        source: FrameView<'_, D>,
        problems: &[Problem<'_, D>],
    ) -> Result<&[Alignment]> {
        Ok(self.run_beside(source, problems, || ())?.0)
    }

    /// The same, and calls `other_work`: concurrently, if the device can.
    fn run_beside<T>(
        &mut self,
        source: FrameView<'_, D>,
        problems: &[Problem<'_, D>],
        other_work: impl FnOnce() -> T,
    ) -> Result<(&[Alignment], T)>;
}

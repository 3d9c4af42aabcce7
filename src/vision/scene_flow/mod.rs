//! Dense 3D motion between two RGB-D frames, after PD-Flow (Jaimez et al. 2015).
//!
//! The seed is a rigid motion, usually the camera's. The unknowns of a pixel are the motion that it
//! leaves unexplained: a flow (u, v) in pixels and a change of depth w in metres. They minimise a
//! TV-L1 energy, coarse to fine: the absolute brightness and depth residuals, plus their own total
//! variation along the surface. Each warp of a level linearises the residuals, runs a
//! preconditioned primal-dual solver and takes a weighted median. Both backends give equal values,
//! whatever the number of threads.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod params;
mod picture;
#[cfg(test)]
mod tests;

pub(crate) use picture::colour_code;

use super::cells::Cells;
use super::device::{self, Device};
use super::flow::Flow;
use super::pyramid::{Level, Pyramid};
use super::simd::{Floats, Ints, Points, Simd, gather};
use crate::geometry::{NoiseSettings, Pose, Size};
use crate::util::settings::settings;
use bytemuck::{Pod, Zeroable};

settings! {
    /// How scene flow is solved, and how much motion counts as moving.
    SceneFlowSettings in "scene_flow" {
        min_width_cpu: usize = 16..=8192,
        min_width_gpu: usize = 16..=8192,
        max_levels: usize = 1..=12,
        warps: usize = 1..=20,
        iterations: usize = 1..=500,
        flow_smoothness: f32 = 1e-4..=10.0,
        depth_smoothness: f32 = 1e-4..=100.0,
        depth_weight: f32 = 0.0..=100.0,
        stillness: f32 = 0.0..=100.0,
        step_px: f32 = 0.01..=10.0,
        seed_error_m: f32 = 1e-4..=1.0,
        seed_error_rad: f32 = 1e-4..=1.0,
        seed_error_share: f32 = 0.0..=10.0,
    }
}

impl SceneFlowSettings {
    /// These settings, adapted to a single pair at four times the work: twice the warps and
    /// iterations, and half the smoothness and `stillness` (the prior towards the seed).
    #[must_use]
    pub fn thorough(self) -> Self {
        Self {
            warps: (2 * self.warps).min(20),
            iterations: (2 * self.iterations).min(500),
            flow_smoothness: (0.5 * self.flow_smoothness).max(1e-4),
            stillness: 0.5 * self.stillness,
            ..self
        }
    }
}

/// Whether the second frame shows a pixel's point.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Validity(u32);

impl Validity {
    /// The pixel has no depth, or the seed puts it behind the camera. Its vectors are zero.
    pub const NO_DEPTH: Self = Self(0);
    /// The point leaves the image. Its vectors are those of the surface around it.
    pub const OUT_OF_VIEW: Self = Self(1);
    /// Something nearer hides the point. Its vectors are those of the surface around it.
    pub const OCCLUDED: Self = Self(2);
    /// Both frames show the point.
    pub const SEEN: Self = Self(3);
}

/// The motion of the point that one pixel of `from` shows. Twin of `FlowVector` in the kernels.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct FlowVector {
    /// The point in `to`'s camera minus the point in `from`'s: the camera's motion is included.
    pub motion_m: [f32; 3],
    /// The motion that the seed does not explain, along the axes of `to`'s camera.
    pub residual_m: [f32; 3],
    /// The projection of `motion_m`, in pixels of the solved level.
    pub flow_px: [f32; 2],
    /// From 0 (surely still) to 1 (surely moving), and negative where the point is not seen.
    pub moving: f32,
    pub validity: Validity,
}

impl FlowVector {
    /// The `residual_m` and `moving` of the vectors at `indices`, which are clamped to the slice.
    #[inline(always)]
    pub(super) fn gather_evidence<S: Simd>(
        vectors: &[Self],
        indices: Ints<S>,
    ) -> (Points<S>, Floats<S>) {
        const WORDS: i32 = (size_of::<FlowVector>() / size_of::<f32>()) as i32;
        let [_, x, y, z, _, _, moving, _] =
            gather(bytemuck::cast_slice(vectors), indices * WORDS + 2);
        (Points { x, y, z }, moving)
    }
}

/// Optical flow from `from` to `to` on one level of their pyramids. It initialises that level and
/// the coarser ones.
#[derive(Clone, Copy)]
pub(crate) struct Guide<'a> {
    pub flow: &'a Flow,
    pub level: usize,
}

impl Guide<'_> {
    /// The vectors, with NaN where they are not confident.
    fn vectors_px(&self) -> impl Iterator<Item = [f32; 2]> {
        let both = self.flow.vectors_px.pixels().iter().zip(self.flow.confident.pixels());
        both.map(|(&vector, &is_confident)| if is_confident { vector } else { [f32::NAN; 2] })
    }
}

/// A glance has one warp on each of the finest levels.
const GLANCE_LEVELS: usize = 2;
const GLANCE_ITERATIONS: usize = 10;

/// How hard a solve tries.
#[derive(Clone, Copy)]
pub(crate) enum Effort<'a> {
    /// Enough to see that something has begun to move, though not how fast, at a third of the work.
    Glance,
    Full,
    /// In full, from optical flow.
    Guided(Guide<'a>),
}

impl<'a> Effort<'a> {
    fn guide(self) -> Option<Guide<'a>> {
        if let Self::Guided(guide) = self { Some(guide) } else { None }
    }

    /// The warps and iterations of each of at most `levels`, finest first.
    fn schedule(self, settings: &SceneFlowSettings, levels: usize) -> Vec<[usize; 2]> {
        let SceneFlowSettings { warps, iterations, .. } = *settings;
        if let Self::Glance = self {
            return vec![[1, iterations.min(GLANCE_ITERATIONS)]; levels.min(GLANCE_LEVELS)];
        }
        // The coarser levels leave less than a pixel to the finest, which is most of the work.
        let work =
            |level| [if level == 0 && levels > 1 { (warps - 1).max(1) } else { warps }, iterations];
        (0..levels).map(work).collect()
    }
}

/// What the caller knows of two frames, beside the camera's motion.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hints {
    /// Leaves the brightness residual out, since the light on a surface may differ between them.
    pub is_depth_alone: bool,
    /// The part of `from` that is known to be still. It does not change the field, but checks it.
    pub still: Cells,
}

/// How much of a field is of each kind, by which it can be judged.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Shares {
    pub moving: f32,
    /// What ends in space which `to` sees to be free.
    pub untracked: f32,
    /// What moves of [`Hints::still`], as a share of that.
    pub contradicted: f32,
}

/// The same in pixels. Twin of `Tally` in `scene_flow.cuh`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Tally {
    moving: u32,
    untracked: u32,
    known_still: u32,
    contradicted: u32,
}

impl Tally {
    fn shares(&self, size: Size) -> Shares {
        // What is known to be still counts as this much at least, since a few cells may all lie on an outline.
        const LEAST_STILL_SHARE: f32 = 0.03;
        let [moving, untracked, known_still, contradicted] =
            [self.moving, self.untracked, self.known_still, self.contradicted]
                .map(|pixels| pixels as f32 / size.area() as f32);
        Shares {
            moving,
            untracked,
            contradicted: contradicted / known_still.max(LEAST_STILL_SHARE),
        }
    }
}

/// Scene flow on one backend. It allocates its buffers when it is made.
pub(crate) trait FlowSolver<D: Device>: Send + Sized {
    /// A solver for pyramids of `levels`, whose results have the size of `levels[finest]`.
    fn new(
        device: &D,
        levels: &[Level],
        finest: usize,
        settings: &SceneFlowSettings,
        noise: &NoiseSettings,
    ) -> device::Result<Self>;

    /// The field lies on `from`'s pixels at `levels[finest]`, and `out` must hold that many.
    /// The seed is the camera's motion, or the identity for none.
    fn solve(
        &mut self,
        from: &Pyramid<D>,
        to: &Pyramid<D>,
        to_from_from: &Pose,
        out: &mut D::Array<FlowVector>,
    ) -> device::Result<()> {
        self.solve_from([from, to], to_from_from, &Hints::default(), Effort::Full, out).map(drop)
    }

    /// Like [`Self::solve`], with hints and a choice of effort.
    fn solve_from(
        &mut self,
        from_and_to: [&Pyramid<D>; 2],
        to_from_from: &Pose,
        hints: &Hints,
        effort: Effort<'_>,
        out: &mut D::Array<FlowVector>,
    ) -> device::Result<Shares>;
}

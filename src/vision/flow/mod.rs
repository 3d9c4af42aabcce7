//! Dense optical flow for large displacements.
//!
//! Edge-preserving PatchMatch on colour and census (EPPM, Bao et al. 2014) finds whole-pixel
//! matches in both directions. Matches that fail the forward-backward check, or that are isolated,
//! are replaced by weighted medians. DeepFlow's variational refinement (Weinzaepfel et al. 2013)
//! starts from the result, with a matching term for the matches that were kept. Both backends give
//! equal values, whatever the number of threads.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod plan;
mod sharpness;
mod solver;
#[cfg(test)]
mod tests;

pub(crate) use plan::FlowPlan;
pub(crate) use sharpness::equally_sharp;
pub(crate) use solver::{FindFlow, Input};

use crate::geometry::Size;
use crate::image::Image;
use crate::util::settings::settings;

settings! {
    /// How optical flow is matched and refined.
    FlowSettings in "flow" {
        max_search_pixels: usize = 256..=1 << 24,
        search_rounds: usize = 1..=64,
        search_radius_px: u32 = 1..=4096,
        patch_contrast: u32 = 8..=180,
        round_trip_px: u32 = 0..=64,
        min_support: f32 = 0.0..=1.0,
        warps: usize = 1..=20,
        reweightings: usize = 1..=20,
        sor_iterations: usize = 1..=12,
        relaxation: f32 = 0.1..=1.99,
        colour_weight: f32 = 0.0..=100.0,
        gradient_weight: f32 = 0.0..=100.0,
        smoothness: f32 = 0.01..=100.0,
        match_weight: f32 = 0.0..=100.0,
        edge_contrast: f32 = 1.0..=1e6,
        median_contrast: f32 = 1.0..=1e6,
    }
}

/// Which halves of the method run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum FlowMethod {
    /// PatchMatch, refined by DeepFlow.
    #[default]
    Both,
    /// PatchMatch alone, upsampled to full size and interpolated to sub-pixel precision.
    PatchMatch,
    /// DeepFlow alone, from zero flow or from an initial flow.
    DeepFlow,
}

/// Where each pixel of one image lies in another.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Flow {
    /// The position in the second image minus that in the first, x right and y down. All are
    /// finite.
    pub vectors_px: Image<[f32; 2]>,
    /// Whether the vector ends inside the image and, if PatchMatch ran, the pixel was matched in
    /// both directions. The other vectors are filled in from their neighbours.
    pub confident: Image<bool>,
}

impl Flow {
    pub(crate) fn still(size: Size) -> Self {
        Self { vectors_px: Image::filled(size, [0.0; 2]), confident: Image::filled(size, false) }
    }
}

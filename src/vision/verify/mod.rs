//! Geometric verification of an image pair, by the three filters of BundleFusion (Dai et al. 2017).
//!
//! 1. Rigid: RANSAC scores three-point hypotheses in parallel, and the best is refitted to its
//!    inliers by Kabsch. There must be enough inliers, and they must not be collinear.
//! 2. Area: the inliers must span enough surface in at least one of the frames.
//! 3. Dense: warped into each other, the thumbnails must overlap, must not put a surface into the
//!    other's free space, and must correlate in intensity. Pixels masked as moving are left out.
//!
//! RANSAC's samples come from a hash, so they are the same in every run. A backend only measures,
//! and the verdict is made here. Fits are summed in `f64`, so the backends agree to the rounding of
//! their `f32` results.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod misses;
pub(crate) mod ransac;
pub(crate) mod resection;
pub(crate) mod thumbnails;

pub(crate) use super::pair::{DenseSums, RigidMeasure};
pub(crate) use misses::Miss;

use super::frame::Grids;
use crate::geometry::NoiseSettings;
use crate::util::settings::settings;
use serde::{Deserialize, Serialize};
use std::fmt;

settings! {
    /// The thresholds of geometric verification: RANSAC's inlier gates, and the filters' limits.
    #[repr(C)] // Only because it was released so: nothing reads the layout.
    VerifySettings in "verify" {
        gate_floor_m: f32 = 0.001..=1.0,
        gate_sigmas: f32 = 0.0..=100.0,
        gate_across_rad: f32 = 0.0..=1.0,
        min_inliers: u32 = 3..=512,
        max_conditioning: f32 = 1.0..=1e6,
        min_area_m2: f32 = 0.0..=10.0,
        min_overlap: f32 = 0.0..=1.0,
        max_conflict: f32 = 0.0..=1.0,
        min_correlation: f32 = -1.0..=1.0,
        max_loop_conflict: f32 = 0.0..=1.0,
        min_loop_correlation: f32 = -1.0..=1.0,
    } retired {
        dense_floor_m: f32,
    }
}

/// The number of RANSAC samples.
const HYPOTHESES: u32 = 128;
/// How often the best hypothesis is refitted to its inliers.
const REFITS: usize = 2;

/// The cameras, the noise and the thresholds with which pairs are verified.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Verifier {
    pub grids: Grids,
    pub settings: VerifySettings,
    pub noise: NoiseSettings,
}

impl Verifier {
    /// The angle by which an inlier may miss, across its ray.
    pub fn gate_across_rad(&self) -> f32 {
        self.settings.gate_across_rad + self.noise.keypoint_px / self.grids.full.fx
    }
}

/// A test that an image pair must pass, in the order in which the tests are applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Filter {
    /// Enough descriptors match.
    Matches,
    /// Enough of the matches are RANSAC inliers of one rigid motion.
    Rigid,
    /// The inliers are not collinear.
    Conditioning,
    /// The inliers span enough surface.
    Area,
    /// The thumbnails overlap.
    Overlap,
    /// Neither thumbnail has much surface in the other's free space.
    Conflict,
    /// The thumbnails' intensities correlate.
    Correlation,
    /// The mask of what moves leaves enough matches. This test comes before all others. Its value
    /// is the number that the mask took, and its limit the number that there were.
    Mask = -1,
}

impl Filter {
    /// The name of the filter's measurement, and the decimals worth showing.
    #[doc(hidden)]
    pub fn measure(self) -> (&'static str, usize) {
        match self {
            Self::Mask => ("masked matches", 0),
            Self::Matches => ("matches", 0),
            Self::Rigid => ("rigid inliers", 0),
            Self::Conditioning => ("conditioning", 0),
            Self::Area => ("area in m2", 3),
            Self::Overlap => ("dense overlap", 2),
            Self::Conflict => ("dense conflict", 2),
            Self::Correlation => ("dense correlation", 2),
        }
    }

    /// The key of the setting that holds the filter's limit.
    pub fn setting(self) -> &'static str {
        match self {
            Self::Mask => "motion.witnesses",
            Self::Matches | Self::Rigid => "verify.min_inliers",
            Self::Conditioning => "verify.max_conditioning",
            Self::Area => "verify.min_area_m2",
            Self::Overlap => "verify.min_overlap",
            Self::Conflict => "verify.max_conflict",
            Self::Correlation => "verify.min_correlation",
        }
    }

    /// Whether the filter's limit is a maximum, rather than a minimum.
    #[doc(hidden)]
    pub fn is_ceiling(self) -> bool {
        matches!(self, Self::Conditioning | Self::Conflict)
    }
}

/// One test of an image pair.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Check {
    /// The filter that was applied.
    pub filter: Filter,
    /// The measured value.
    pub value: f32,
    /// The filter's limit.
    pub limit: f32,
}

impl Check {
    /// Whether the value is within the limit. NaN never is.
    pub fn passes(&self) -> bool {
        if self.filter.is_ceiling() { self.value <= self.limit } else { self.value >= self.limit }
    }
}

/// Why an image pair was rejected.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rejection {
    /// The first filter that the pair failed.
    pub filter: Filter,
    /// The measured value.
    pub value: f32,
    /// The filter's limit.
    pub limit: f32,
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.filter == Filter::Mask {
            return write!(
                f,
                "the mask of what moves took {} of {} matches",
                self.value, self.limit
            );
        }
        let (measure, decimals) = self.filter.measure();
        let side = if self.value < self.limit { "under" } else { "over" };
        write!(f, "{measure} {:.decimals$} {side} {:.decimals$}", self.value, self.limit)
    }
}

impl VerifySettings {
    /// Two pixels of the thumbnails agree if their depths differ by under this plus `gate_sigmas`
    /// standard deviations. It is wider than a match's gate, since the pose is only RANSAC's.
    pub(crate) fn thumbnail_floor_m(&self) -> f32 {
        5.0 * self.gate_floor_m
    }

    /// ICP may begin from a mere prediction, so its gate is wider again.
    pub(crate) fn max_icp_gap_m(&self) -> f32 {
        10.0 * self.gate_floor_m
    }

    /// Whether a pair has as little conflict as a loop may.
    pub(crate) fn is_free_of_conflict(&self, dense: &DenseSums) -> bool {
        dense.conflict() <= self.max_loop_conflict
    }

    /// Whether a pair passes the stricter dense tests of a loop closure.
    pub(crate) fn passes_strict_limits(&self, dense: &DenseSums) -> bool {
        self.is_free_of_conflict(dense) && dense.correlation() >= self.min_loop_correlation
    }

    /// The same for a pair that has no matches. Intensities count if both frames `have_light`.
    pub(crate) fn passes_by_shape(&self, dense: &DenseSums, have_light: bool) -> bool {
        self.is_free_of_conflict(dense)
            && (!have_light || dense.correlation() >= self.min_loop_correlation)
    }

    /// The checks of a pair with `matches` matches. They end early if there were too few matches or
    /// inliers, since nothing further was measured then.
    pub(crate) fn checks(
        &self,
        matches: u32,
        rigid: &RigidMeasure,
        dense: &DenseSums,
    ) -> impl Iterator<Item = Check> {
        let all = [
            (Filter::Matches, matches as f32, self.min_inliers as f32),
            (Filter::Rigid, rigid.inliers as f32, self.min_inliers as f32),
            (Filter::Conditioning, rigid.conditioning, self.max_conditioning),
            (Filter::Area, rigid.area_m2, self.min_area_m2),
            (Filter::Overlap, dense.overlap(), self.min_overlap),
            (Filter::Conflict, dense.conflict(), self.max_conflict),
            (Filter::Correlation, dense.correlation(), self.min_correlation),
        ];
        let too_few = [matches, rigid.inliers].iter().position(|&count| count < self.min_inliers);
        let measured = all.into_iter().take(too_few.map_or(all.len(), |last| last + 1));
        measured.map(|(filter, value, limit)| Check { filter, value, limit })
    }

    /// Rejects a pair by the first of its [`Self::checks`] that fails.
    pub(crate) fn judge(
        &self,
        matches: u32,
        rigid: &RigidMeasure,
        dense: &DenseSums,
    ) -> Result<(), Rejection> {
        match self.checks(matches, rigid, dense).find(|check| !check.passes()) {
            Some(Check { filter, value, limit }) => Err(Rejection { filter, value, limit }),
            None => Ok(()),
        }
    }
}

/// A multiply-xorshift hash: pseudo-random bits that depend on `value` alone. Twin of `hash.cuh`.
pub(crate) fn hash(value: u32) -> u32 {
    let mut bits = value.wrapping_add(1).wrapping_mul(0x9e37_79b1);
    bits = (bits ^ bits >> 15).wrapping_mul(0x85eb_ca6b);
    bits = (bits ^ bits >> 13).wrapping_mul(0xc2b2_ae35);
    bits ^ bits >> 16
}

//! The edge of an image pair, from its alignment.
//!
//! An edge keeps its matches, and the cost of its pixels as a quadratic about the pair's own pose, so
//! that the back end needs no image. Until a window has measured it from those, its Gaussian is
//!
//! ```text
//! H = sparse / s + pixels + prior,     with the covariance H^-1 + S
//! ```
//!
//! - `s` is the variance factor: the matches' variance over the one that the settings expect.
//! - `prior` says only that a camera is not very fast. Along a direction that nothing measures it is
//!   all there is, so there the covariance grows with the time between the frames.
//! - S is the drift that a pair alone is allowed, for the errors that all its residuals share.

use crate::geometry::Pose;
use crate::map::{Edge, EdgeKind, FrameId};
use crate::optim::{Quadratic, displacement_m, isotropic_covariance, isotropic_information};
use crate::vision::align::Alignment;
use std::sync::Arc;

/// The standard deviation of the camera's speed along a direction that nothing measures.
const UNMEASURED_M_PER_S: f64 = 1.0;
/// The least and the largest standard deviation that follows from it.
const UNMEASURED_M: [f64; 2] = [0.02, 10.0];
/// A pair may be off by this, plus this share of its motion.
const DRIFT_M: f64 = 0.001;
const DRIFT_SHARE: f64 = 0.02;
/// Pixels beside matches are allowed this share of that. Their errors at outlines do not average out.
const PIXELS_DRIFT: f64 = 0.5;
/// A moving thing that escaped the mask biases pairs that are close in time. Their error grows by this
/// times the dynamic ratio, and decays with their time apart at this time constant.
const DYNAMIC_ERROR_M: f64 = 0.03;
const DYNAMIC_ERROR_S: f64 = 0.5;
/// The information that noisy normals fake is only estimated, so this multiple of it is subtracted.
const SPURIOUS_MARGIN: f64 = 2.0;

/// What is known of an image pair beyond its residuals.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PairConditions {
    /// The time between its frames.
    pub gap_s: f64,
    /// The share of the view that has been moving lately.
    pub dynamic_ratio: f64,
    /// How far the sensor model has changed since the target's texels were corrected.
    pub staleness_m: f64,
}

/// The edge of a refined image pair. `matches` is `None` if they are not between keypoints.
pub(crate) fn pair_edge(
    source_and_target: [FrameId; 2],
    matches: Option<Arc<[[u16; 2]]>>,
    alignment: &Alignment,
    conditions: PairConditions,
) -> Edge {
    let pose = alignment.target_from_source();
    let variance_factor = alignment.variance_factor();
    let fading = (-conditions.gap_s / DYNAMIC_ERROR_S).exp();
    let dynamic_m = DYNAMIC_ERROR_M * conditions.dynamic_ratio * fading;
    let shared_m = variance_factor * drift_sigma_m(&pose) + dynamic_m + conditions.staleness_m;

    let has_pixels = alignment.overlapping_pixels() > 0;
    let mut pixels = alignment.dense();
    if has_pixels {
        pixels = pixels.without_information(SPURIOUS_MARGIN * alignment.spurious_information());
    }
    let prior = Quadratic::prior(pose, isotropic_information(unmeasured_sigma_m(conditions.gap_s)));
    let cost = prior + pixels + alignment.sparse().weighted(1.0 / variance_factor);
    let information = cost.inflated(&isotropic_covariance(shared_m)).hessian;

    let mut edge = Edge::gaussian(source_and_target, EdgeKind::Pair, pose, information);
    let Some(matches) = matches else { return edge };
    edge.matches = matches;
    if !has_pixels {
        return edge;
    }
    // Two sharp planes whose normals differ by noise would cross in a line, and so seem to measure a
    // slide along them. Matches outweigh that, and without them the plane is blunted.
    let pixels = match edge.matches.is_empty() {
        true => Quadratic::prior(pose, pixels.hessian).inflated(&isotropic_covariance(shared_m)),
        false => {
            pixels.inflated(&isotropic_covariance(PIXELS_DRIFT * drift_sigma_m(&pose) + dynamic_m))
        }
    };
    edge.pixels = Some(Arc::new(pixels));
    edge
}

/// The edge of a pair whose pose was found by resection. With `matches` to a keyframe it serves only
/// to find their landmarks. Without, neither frame had depth, and the camera may have gone anywhere
/// that it can in `gap_s`.
pub(crate) fn resection_edge(
    source_and_target: [FrameId; 2],
    matches: Option<Vec<[u16; 2]>>,
    target_from_source: Pose,
    gap_s: f64,
) -> Edge {
    let rough_m = if matches.is_some() { 0.0 } else { unmeasured_sigma_m(gap_s) };
    let information = isotropic_information(drift_sigma_m(&target_from_source) + rough_m);
    let mut edge =
        Edge::gaussian(source_and_target, EdgeKind::Pair, target_from_source, information);
    edge.matches = matches.unwrap_or_default().into();
    edge
}

/// The standard deviation of the error that a measurement of this motion may have without showing it.
pub(crate) fn drift_sigma_m(target_from_source: &Pose) -> f64 {
    DRIFT_M + DRIFT_SHARE * displacement_m(target_from_source)
}

/// How far the camera may have gone in `gap_s` along a direction that nothing measures.
pub(crate) fn unmeasured_sigma_m(gap_s: f64) -> f64 {
    (UNMEASURED_M_PER_S * gap_s).clamp(UNMEASURED_M[0], UNMEASURED_M[1])
}

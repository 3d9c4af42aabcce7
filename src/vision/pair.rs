//! What matching and verification measure of an image pair. Twin of `pair.cuh`.

use crate::geometry::Rigid;
use bytemuck::{Pod, Zeroable};

/// The most matches that a pair can keep.
pub(crate) const MAX_MATCHES: usize = 512;

/// Two keypoints, by index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Match {
    pub source: u16,
    pub target: u16,
    /// 1 if it agrees with the pair's rigid fit.
    pub inlier: u32,
}

/// All that was measured of a pair. Twin of `PairResult` in `pair.cuh`.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct PairResult {
    pub dense: DenseSums,
    pub rigid: RigidMeasure,
    /// Mutual matches that passed the ratio test.
    pub raw: u32,
    /// Those of them on keypoints that are not masked.
    pub unmasked: u32,
    /// Those of them within the budget.
    pub sorted: u32,
    /// The first `sorted`, nearest first. The rest are stale.
    pub slots: [Match; MAX_MATCHES],
}

const _: () = assert!(size_of::<PairResult>() == 4232);

impl PairResult {
    pub fn matches(&self) -> &[Match] {
        &self.slots[..self.sorted as usize]
    }
}

/// What the rigid and the area filter measured. All zero where there was no fit.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RigidMeasure {
    pub target_from_source: Rigid,
    pub inliers: u32,
    /// The worst ratio of largest to middle spread: of either cloud, or of their cross-covariance.
    pub conditioning: f32,
    /// Of the rectangle with the spread of the larger cloud.
    pub area_m2: f32,
}

/// Counts over both thumbnails, and sums of the agreeing pixels' intensities. Whole numbers, so
/// that the order of adding cannot matter. All zero unless there were enough inliers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct DenseSums {
    pub(super) tested: u64,
    pub(super) agreeing: u64,
    pub(super) conflicting: u64,
    pub(super) source: u64,
    pub(super) target: u64,
    pub(super) source_squared: u64,
    pub(super) target_squared: u64,
    pub(super) product: u64,
}

impl DenseSums {
    /// The share of still pixels with depth that the other frame saw too.
    pub fn overlap(&self) -> f32 {
        self.agreeing as f32 / self.tested.max(1) as f32
    }

    pub(super) fn conflict(&self) -> f32 {
        self.conflicting as f32 / (self.agreeing + self.conflicting).max(1) as f32
    }

    /// Of the intensities, so blind to exposure. Two flat views count as alike.
    pub(super) fn correlation(&self) -> f32 {
        const NOISE_VARIANCE: f64 = 9.0;
        let mean = |sum: u64| sum as f64 / self.agreeing.max(1) as f64;
        let (source, target) = (mean(self.source), mean(self.target));
        let spreads = (mean(self.source_squared) - source * source + NOISE_VARIANCE)
            * (mean(self.target_squared) - target * target + NOISE_VARIANCE);
        ((mean(self.product) - source * target + NOISE_VARIANCE) / spreads.sqrt()) as f32
    }
}

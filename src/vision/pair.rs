//! What matching and verification measure of an image pair. Twin of `pair.cuh`.

use super::frame::Keypoint;
use super::simd::*;
use crate::geometry::Rigid;
use bytemuck::{Pod, Zeroable};

/// The most matches that a pair can keep.
pub(crate) const MAX_MATCHES: usize = 512;

/// A keypoint of the source and one of the target, by index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Match {
    pub source: u16,
    pub target: u16,
    /// 1 if the match is a RANSAC inlier, and otherwise 0.
    pub inlier: u32,
}

impl Match {
    /// The column, the row and the depth of up to sixteen `matches`: in the source, and in the target.
    #[inline(always)]
    pub(super) fn gather_ends<S: Simd>(
        simd: S,
        [source, target]: [&[Keypoint]; 2],
        matches: &[Self],
    ) -> [[Floats<S>; 3]; 2] {
        let (mut sources, mut targets) = ([0; LANES], [0; LANES]);
        for (lane, found) in matches.iter().enumerate() {
            (sources[lane], targets[lane]) = (found.source.into(), found.target.into());
        }
        let [x, y, depth_m, _] =
            gather(bytemuck::cast_slice(source), Ints::load_array(simd, sources) << 2);
        let [to_x, to_y, to_m, _] =
            gather(bytemuck::cast_slice(target), Ints::load_array(simd, targets) << 2);
        [[x, y, depth_m], [to_x, to_y, to_m]]
    }
}

/// The matches of a pair, and the measurements that verify it. Twin of `PairResult` in `pair.cuh`.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct PairResult {
    pub dense: DenseSums,
    pub rigid: RigidMeasure,
    /// The number of mutual matches that passed the ratio test, with neither keypoint ignored.
    pub raw: u32,
    /// The number of raw matches with neither keypoint masked as moving.
    pub unmasked: u32,
    /// The number of unmasked matches within the budget.
    pub sorted: u32,
    /// The unmasked matches, nearest first, and then the masked ones. Slots past `raw` are stale.
    pub slots: [Match; MAX_MATCHES],
}

const _: () = assert!(size_of::<PairResult>() == 4232);

impl PairResult {
    /// The matches that were verified.
    pub fn matches(&self) -> &[Match] {
        &self.slots[..self.sorted as usize]
    }

    /// The matches that the mask took, as far as there was room for them.
    pub fn masked_matches(&self) -> &[Match] {
        let [first, end] = [self.unmasked, self.raw].map(|count| MAX_MATCHES.min(count as usize));
        &self.slots[first..end]
    }

    /// The verified matches, and then the masked ones.
    pub fn all_matches(&self) -> Vec<Match> {
        [self.matches(), self.masked_matches()].concat()
    }

    /// Sequential RANSAC: the pair under each of a few further motions, which `fit` finds and marks among
    /// the matches that the earlier ones leave over. They keep this one's dense sums.
    pub fn other_motions(
        &self,
        mut fit: impl FnMut(&mut [Match]) -> Option<RigidMeasure>,
    ) -> impl Iterator<Item = Self> {
        const MAX_MOTIONS: usize = 3;
        let mut rest = Vec::from_iter(self.matches().iter().copied().enumerate());
        (0..MAX_MOTIONS).map_while(move |_| {
            rest.retain(|(_, found)| found.inlier == 0);
            let mut matches = Vec::from_iter(rest.iter().map(|&(_, found)| found));
            let mut other = Self { rigid: fit(&mut matches)?, ..*self };
            other.slots.iter_mut().for_each(|slot| slot.inlier = 0);
            for ((slot, left), found) in rest.iter_mut().zip(matches) {
                (*left, other.slots[*slot]) = (found, found);
            }
            Some(other)
        })
    }
}

/// The result of RANSAC and the Kabsch refit. All is zero if there was no fit.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RigidMeasure {
    pub target_from_source: Rigid,
    pub inliers: u32,
    /// The largest ratio of first to second singular value, among the covariances of the two clouds
    /// of inliers and their cross-covariance. It is large if the inliers are nearly collinear.
    pub conditioning: f32,
    /// The area of a uniform rectangle with the same covariance as the larger cloud of inliers.
    pub area_m2: f32,
}

/// The result of dense verification: counts of pixels over both thumbnails, and the moments of the
/// agreeing pixels' intensities. They are integers, so the order of adding cannot matter. All are
/// zero unless there were enough inliers.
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
    /// The share of static pixels with depth that the other frame saw too.
    pub fn overlap(&self) -> f32 {
        self.agreeing as f32 / self.tested.max(1) as f32
    }

    /// The share of conflicts among the pixels that either agree or conflict.
    pub fn conflict(&self) -> f32 {
        self.conflicting as f32 / (self.agreeing + self.conflicting).max(1) as f32
    }

    /// The normalised cross-correlation of the intensities, which ignores exposure. Two textureless
    /// views correlate fully.
    pub(super) fn correlation(&self) -> f32 {
        const NOISE_VARIANCE: f64 = 9.0;
        let mean = |sum: u64| sum as f64 / self.agreeing.max(1) as f64;
        let (source, target) = (mean(self.source), mean(self.target));
        let spreads = (mean(self.source_squared) - source * source + NOISE_VARIANCE)
            * (mean(self.target_squared) - target * target + NOISE_VARIANCE);
        ((mean(self.product) - source * target + NOISE_VARIANCE) / spreads.sqrt()) as f32
    }
}

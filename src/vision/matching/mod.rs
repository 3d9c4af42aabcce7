//! Matching one frame against many in a batch, and verifying each pair.
//!
//! Descriptors are compared by brute force. A match must be mutual and pass the ratio test in both
//! directions, and neither keypoint may be masked. Matches are ranked before they are cut to the
//! budget. All of this is integer work with ties broken by index, so both backends agree exactly.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod dots;
#[cfg(test)]
mod tests;

pub(crate) use super::pair::{MAX_MATCHES, Match, PairResult};

use super::device::{Device, Result};
use super::frame::{DESCRIPTOR_NORM, Frame, FrameView, Layout, MAX_KEYPOINTS};
use super::verify::Verifier;
use crate::util::settings::settings;
use bytemuck::{Pod, Zeroable};

/// How many of a frame's best keypoints vote on which keyframes look like it.
pub(crate) const VOTERS: usize = 128;

settings! {
    /// Which descriptors match.
    #[repr(C)] // Only because it was released so: nothing reads the layout.
    MatchSettings in "matching" {
        max_distance: f32 = 0.01..=1.5,
        max_ratio: f32 = 0.1..=1.0,
        max_matches: u32 = 8..=MAX_MATCHES as u32,
    }
}

pub(crate) trait MatchPairs<D: Device>: Send + Sized {
    /// `capacity` is the most targets that one call may have.
    fn new(
        device: &D,
        layout: &Layout,
        capacity: usize,
        settings: &MatchSettings,
        verifier: &Verifier,
    ) -> Result<Self>;

    /// Matches and measures `source` against each of `targets`.
    fn run(
        &mut self,
        source: FrameView<'_, D>,
        targets: &[FrameView<'_, D>],
    ) -> Result<&[PairResult]>;

    /// For each target, how many of the source's [`VOTERS`] find a distinct match in it. At a
    /// fraction of the cost of matching, this ranks keyframes by appearance.
    fn vote(&mut self, source: &Frame<D>, targets: &[&Frame<D>]) -> Result<&[u32]>;
}

/// The best two of a descriptor's comparisons, as keys: the dot product above the index, which is
/// inverted so that the lower wins a tie.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Nearest {
    best: u32,
    second: u32,
}

const INDEX_BITS: u32 = MAX_KEYPOINTS.ilog2();
const INDEX_MASK: u32 = MAX_KEYPOINTS as u32 - 1;

#[inline(always)]
fn key(dot: u32, index: u32) -> u32 {
    dot << INDEX_BITS | (INDEX_MASK - index)
}

fn index_of(key: u32) -> usize {
    (INDEX_MASK - (key & INDEX_MASK)) as usize
}

impl Nearest {
    fn is_distinct(self, settings: &MatchSettings) -> bool {
        // The floor stands for rounding, so that two copies of one descriptor are not told apart.
        let squared_distance = |key: u32| {
            (2.0 - (key >> INDEX_BITS) as f32 * (2.0 / (DESCRIPTOR_NORM * DESCRIPTOR_NORM)))
                .max(0.002)
        };
        let (best, second) = (squared_distance(self.best), squared_distance(self.second));
        best < settings.max_distance * settings.max_distance
            && best < settings.max_ratio * settings.max_ratio * second
    }
}

//! Matching the SIFT descriptors of one frame against many frames in a batch, and verifying each
//! pair.
//!
//! Descriptors are compared by brute force. A match must be a mutual nearest neighbour and pass
//! Lowe's ratio test in both directions, and neither keypoint may be masked as moving. Matches are
//! sorted by distance and cut to the budget. The masked ones are listed after them, since a mask can
//! be wrong. The comparisons are in integers, with ties broken by index, so both backends agree
//! exactly, unless the CPU is allowed to search by `size_order`.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod dots;
mod size_order;
#[cfg(test)]
mod tests;

pub(crate) use super::pair::{MAX_MATCHES, Match, PairResult};

use super::device::{Device, Result};
use super::frame::{DESCRIPTOR_NORM, Frame, FrameView, Layout, MAX_KEYPOINTS};
use super::verify::Verifier;
use crate::util::settings::settings;
use bytemuck::{Pod, Zeroable};

/// How many of a frame's strongest keypoints score the candidates of place recognition.
pub(crate) const QUERY_KEYPOINTS: usize = 128;

settings! {
    /// The thresholds of descriptor matching.
    #[repr(C)] // Only because it was released so: nothing reads the layout.
    MatchSettings in "matching" {
        max_distance: f32 = 0.01..=1.5,
        max_ratio: f32 = 0.1..=1.0,
        max_matches: u32 = 8..=MAX_MATCHES as u32,
    }
}

/// A backend's implementation of matching and verification.
pub(crate) trait MatchPairs<D: Device>: Send + Sized {
    /// `capacity` is the most targets that one call may have.
    fn new(
        device: &D,
        layout: &Layout,
        capacity: usize,
        settings: &MatchSettings,
        verifier: &Verifier,
    ) -> Result<Self>;

    /// Matches `source` against each of `targets`, and measures what verification needs.
    fn run(
        &mut self,
        source: FrameView<'_, D>,
        targets: &[FrameView<'_, D>],
    ) -> Result<&[PairResult]>;

    /// As [`Self::run`], but a backend for which that is quicker may compare only keypoints of about
    /// the same size in the world, and only bright blobs with bright ones.
    fn run_by_size(
        &mut self,
        source: FrameView<'_, D>,
        targets: &[FrameView<'_, D>],
    ) -> Result<&[PairResult]> {
        self.run(source, targets)
    }

    /// The place-recognition score of each target: how many of the source's [`QUERY_KEYPOINTS`]
    /// pass the ratio test in it. This costs a fraction of matching.
    fn score_places(&mut self, source: &Frame<D>, targets: &[&Frame<D>]) -> Result<&[u32]>;
}

/// A descriptor's two nearest neighbours, as keys. A key has the dot product in its high bits and
/// the inverted index in its low bits, so the largest key is the nearest, and the lower index wins
/// a tie.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct NearestTwo {
    best: u32,
    second: u32,
}

const INDEX_BITS: u32 = MAX_KEYPOINTS.ilog2();
const INDEX_MASK: u32 = MAX_KEYPOINTS as u32 - 1;
/// No dot product reaches this bit of a key, so it sorts a match before all masked ones.
const UNMASKED_BIT: u32 = 1 << 31;

#[inline(always)]
fn key(dot: u32, index: u32) -> u32 {
    dot << INDEX_BITS | (INDEX_MASK - index)
}

fn index_of(key: u32) -> usize {
    (INDEX_MASK - (key & INDEX_MASK)) as usize
}

impl NearestTwo {
    /// Also requires the nearest neighbour to be within `max_distance`.
    fn passes_ratio_test(self, settings: &MatchSettings) -> bool {
        // The floor covers quantisation, so that two copies of one descriptor fail the test.
        let squared_distance = |key: u32| {
            (2.0 - (key >> INDEX_BITS) as f32 * (2.0 / (DESCRIPTOR_NORM * DESCRIPTOR_NORM)))
                .max(0.002)
        };
        let (best, second) = (squared_distance(self.best), squared_distance(self.second));
        best < settings.max_distance * settings.max_distance
            && best < settings.max_ratio * settings.max_ratio * second
    }
}

//! Comparing only keypoints of about the same size in the world, which is their scale times their depth.
//!
//! That size is the same from any viewpoint, so it needs no prediction and holds for things that move.
//! The copies of a repeating pattern share it, and so stay each other's rivals in the ratio test.

use crate::vision::frame::Keypoint;
use std::ops::Range;

/// On real recordings 98 to 99% of true matches are within this ratio, and 40% of all pairs.
const MAX_SIZE_RATIO: f32 = 1.5;

/// A frame's keypoints in the order in which they are compared. An index into it is a place.
pub(super) struct SizeOrder {
    /// The bits of each size, above the keypoint's index.
    keys: Vec<u64>,
}

impl SizeOrder {
    /// Unless `by_size`, all are taken to be of one size. They then keep their order, and all may match.
    pub fn new(keypoints: &[Keypoint], by_size: bool) -> Self {
        let key = |(keypoint, index): (&Keypoint, u64)| {
            let size = if by_size { keypoint.scale_px * keypoint.depth_m } else { 1.0 };
            u64::from(size.to_bits()) << 32 | index
        };
        let mut keys = Vec::from_iter(keypoints.iter().zip(0..).map(key));
        keys.sort_unstable();
        Self { keys }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// The index of the keypoint at `place`.
    #[inline(always)]
    pub fn keypoint(&self, place: usize) -> usize {
        usize::from(self.keys[place] as u16)
    }

    /// Moves `alike` on to the places of the keypoints that are of about the size of those at `places`
    /// of `other`. It must be where earlier places left it, or empty at the start.
    #[inline(always)]
    pub fn advance(&self, alike: &mut Range<usize>, other: &Self, places: Range<usize>) {
        let size = |key: u64| f32::from_bits((key >> 32) as u32);
        let below = |from: usize, limit: f32| {
            from + self.keys[from..].iter().take_while(|&&key| size(key) < limit).count()
        };
        alike.start = below(alike.start, size(other.keys[places.start]) / MAX_SIZE_RATIO);
        alike.end =
            below(alike.end, size(other.keys[places.end - 1]) * MAX_SIZE_RATIO).max(alike.start);
    }
}

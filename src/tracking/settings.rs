//! The `[tracking]` table of settings, and what follows from it.

use crate::loop_closure::SearchLimits;
use crate::util::settings::settings;
use crate::vision::align::Alignment;
use crate::vision::frame::Grids;

settings! {
    /// Which frames and keyframes a frame is matched with, and what happens when tracking fails.
    TrackingSettings in "tracking" {
        lag_frames: usize = 1..=8,
        nearby_keyframes: usize = 1..=32,
        alike_keyframes: usize = 0..=32,
        searched_keyframes: usize = 0..=1024,
        min_votes: u32 = 1..=128,
        scene_flow: bool,
        dense: bool,
        crowd_share: f64 = 0.001..=100.0,
        min_dense_overlap: f64 = 0.0..=1.0,
        min_dense_fit: f64 = 0.0..=1.0,
        flow_matches: bool,
        flow_below_inliers: usize = 0..=512,
        min_flow_inliers: u32 = 3..=512,
        flow_seed: bool,
        flow_seed_share: f32 = 0.0..=1.0,
        max_predicted_s: f64 = 0.0..=60.0,
        new_segment_after_frames: usize = 1..=1_000_000_000,
    }
}

impl TrackingSettings {
    /// How many of the latest frames a frame is matched with. They are enough that a new keyframe
    /// stays among them until its feedback arrives.
    pub(super) fn recent_frames(&self) -> usize {
        (self.lag_frames - 1).max(2)
    }

    pub(super) fn search_limits(&self) -> SearchLimits {
        SearchLimits {
            nearby: self.nearby_keyframes,
            similar: self.alike_keyframes,
            scored: self.searched_keyframes,
            min_score: self.min_votes,
        }
    }

    pub(super) fn max_pairs(&self) -> usize {
        self.recent_frames() + self.search_limits().max_chosen()
    }

    /// Whether to believe a dense alignment that has no verified matches behind it.
    pub(super) fn accepts_dense_only(&self, alignment: &Alignment, grids: &Grids) -> bool {
        let overlapping = alignment.overlapping_pixels() as f64;
        overlapping > self.min_dense_overlap * grids.dense.size().area() as f64
            && alignment.fitting_pixels() as f64 >= self.min_dense_fit * overlapping
    }
}

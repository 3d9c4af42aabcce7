//! The `[tracking]` table of settings, and what follows from it.

use crate::loop_closure::SearchLimits;
use crate::util::settings::settings;

settings! {
    /// Which frames and keyframes a frame is matched with, and what happens when tracking fails.
    TrackingSettings in "tracking" {
        lag_frames: usize = 1..=8,
        nearby_keyframes: usize = 1..=32,
        alike_keyframes: usize = 0..=32,
        scene_flow: bool,
        dense: bool,
        flow_matches: bool,
        flow_seed: bool,
        max_predicted_s: f64 = 0.0..=60.0,
        new_segment_after_frames: usize = 1..=1_000_000_000,
    } retired {
        searched_keyframes: usize,
        min_votes: u32,
        crowd_share: f64,
        min_dense_overlap: f64,
        min_dense_fit: f64,
        flow_below_inliers: usize,
        min_flow_inliers: u32,
        flow_seed_share: f32,
    }
}

impl TrackingSettings {
    /// How many of the latest frames a frame is matched with. They are enough that a new keyframe
    /// stays among them until its feedback arrives.
    pub(super) fn recent_frames(&self) -> usize {
        (self.lag_frames - 1).max(2)
    }

    pub(super) fn search_limits(&self) -> SearchLimits {
        SearchLimits { nearby: self.nearby_keyframes, similar: self.alike_keyframes }
    }

    pub(super) fn max_pairs(&self) -> usize {
        self.recent_frames() + self.search_limits().max_chosen()
    }
}

//! The `[map]` table of settings.

use crate::util::settings::settings;

settings! {
    /// When keyframes are made, and how their poses are optimised.
    MapSettings in "map" {
        keyframe_overlap: f64 = 0.0..=1.0,
        keyframe_inlier_share: f64 = 0.0..=1.0,
        max_keyframes: usize = 8..=100_000,
        checkpoint_s: f64 = 0.0..=1e9,
        min_loop_inliers: usize = 3..=512,
        max_misfit_m: f64 = 0.001..=10.0,
        weak_sigma_m: f64 = 1e-4..=0.015,
        solver: bool,
    } retired {
        revisit_frames: usize,
        revisit_inlier_share: f64,
        fused_frames: usize,
        pair_error_m: f64,
        pair_error_share: f64,
        crowd_error_m: f64,
        crowd_error_s: f64,
        max_drift_share: f64,
        submap_frames: usize,
        solved_keyframes: usize,
        polish_iterations: usize,
        solve_delay_frames: usize,
        edges_per_delay_frame: usize,
    }
}

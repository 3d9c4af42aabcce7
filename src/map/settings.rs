//! The `[map]` table of settings.

use crate::util::settings::settings;

settings! {
    /// When keyframes are made, and how their poses are optimised.
    MapSettings in "map" {
        keyframe_overlap: f64 = 0.0..=1.0,
        keyframe_inlier_share: f64 = 0.0..=1.0,
        revisit_frames: usize,
        revisit_inlier_share: f64 = 0.0..=1.0,
        max_keyframes: usize = 8..=100_000,
        checkpoint_s: f64 = 0.0..=1e9,
        fused_frames: usize = 0..=1000,
        min_loop_inliers: usize = 3..=512,
        pair_error_m: f64 = 0.0..=1.0,
        pair_error_share: f64 = 0.0..=1.0,
        crowd_error_m: f64 = 0.0..=10.0,
        crowd_error_s: f64 = 0.001..=100.0,
        max_misfit_m: f64 = 0.001..=10.0,
        max_drift_share: f64 = 0.0..=10.0,
        weak_sigma_m: f64 = 1e-4..=0.015,
        solver: bool,
        submap_frames: usize = 1..=1000,
        solved_keyframes: usize = 10..=100_000,
        polish_iterations: usize = 0..=20,
        solve_delay_frames: usize = 1..=1000,
        edges_per_delay_frame: usize = 1..=1_000_000,
    }
}

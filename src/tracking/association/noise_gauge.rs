//! The noise of depth that gates assume: that of the settings, unless the matches keep showing far more.
//!
//! Noise grows with the square of the depth, so a gate that is too narrow takes the far matches first.
//! Those are the room's, and what is left is whoever walks in front of it.
//!
//! The stages from matching on follow it. Preparing a frame and the live volume keep the settings' noise.

use crate::geometry::{DepthNoise, Pose};
use crate::optim::displacement_m;
use crate::util::quantile;
use std::collections::VecDeque;

/// Over a longer step, matches miss by the faults of the calibration more than by noise.
const MAX_STEP_M: f64 = 0.15;
/// A verdict needs so many steps, and looks back over so many at most.
const MIN_STEPS: usize = 3;
const MAX_STEPS: usize = 60;
/// The assumption changes once this share of them is clearly on one side of it. A run that begins in a
/// fast turn may thus have wide gates until its shutter is calibrated.
const AGREEING_SHARE: f32 = 0.75;
/// Gates are six standard deviations wide, so they lose few matches until the noise is this many times theirs.
const RAISING_RATIO: f32 = 2.0;
/// No more is believed, which is also the most that a setting may state.
const MAX_AT_1M_M: f32 = 0.1;

pub(super) struct NoiseGauge {
    stated: DepthNoise,
    assumed: DepthNoise,
    /// What the last step by keypoints has shown at 1 m.
    last_m: f32,
    /// The same of the latest short ones, oldest first.
    shown_m: VecDeque<f32>,
}

impl NoiseGauge {
    pub fn new(stated: DepthNoise) -> Self {
        Self { stated, assumed: stated, last_m: 0.0, shown_m: VecDeque::new() }
    }

    /// Goes on from what other settings state.
    pub fn restate(&mut self, stated: DepthNoise) {
        if stated != self.stated {
            (self.stated, self.assumed) = (stated, stated);
        }
    }

    /// It changes seldom, since the stages then make their methods anew.
    pub fn assumed(&self) -> DepthNoise {
        self.assumed
    }

    /// What the last step has shown, and at least what is assumed.
    pub fn latest(&self) -> DepthNoise {
        self.assumed.max(self.noise_of(self.last_m))
    }

    /// Takes in the noise at 1 m that a `step` has shown.
    pub fn add(&mut self, at_1m_m: f32, step: &Pose) {
        self.last_m = at_1m_m.min(MAX_AT_1M_M);
        if displacement_m(step) > MAX_STEP_M {
            return;
        }
        self.shown_m.push_back(self.last_m);
        if self.shown_m.len() > MAX_STEPS {
            self.shown_m.pop_front();
        }
        let share_of = |is_so: &dyn Fn(DepthNoise) -> bool| {
            let those = self.shown_m.iter().filter(|&&own| is_so(self.noise_of(own)));
            those.count() as f32 / self.shown_m.len() as f32
        };
        let above = share_of(&|own| own.sigma_m(1.0) >= RAISING_RATIO * self.assumed.sigma_m(1.0));
        let below = share_of(&|own| self.assumed.clearly_exceeds(own));
        if self.shown_m.len() >= MIN_STEPS
            && above.max(below) >= AGREEING_SHARE
            && let Some(median_m) = quantile(self.shown_m.iter().copied(), 0.5)
        {
            self.assumed = self.noise_of(median_m);
            tracing::info!(at_1m_m = self.assumed.at_1m_m, "the gates follow the noise of depth");
        }
    }

    fn noise_of(&self, at_1m_m: f32) -> DepthNoise {
        self.stated.max(DepthNoise { floor_m: 0.0, at_1m_m })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATED: DepthNoise = DepthNoise { floor_m: 0.002, at_1m_m: 0.002 };

    /// What is assumed at 1 m after so many steps of each noise.
    fn after(steps: &[(usize, f32)]) -> f32 {
        let mut gauge = NoiseGauge::new(STATED);
        let all = steps.iter().flat_map(|&(count, own)| std::iter::repeat_n(own, count));
        all.for_each(|own| gauge.add(own, &Pose::identity()));
        gauge.assumed().at_1m_m
    }

    #[test]
    fn lasting_noise_is_assumed_and_a_burst_is_not() {
        assert_eq!(after(&[(3, 0.01)]), 0.01);
        assert_eq!(after(&[(2, 0.01)]), STATED.at_1m_m);
        assert_eq!(after(&[(100, 0.001), (30, 0.01)]), STATED.at_1m_m);
        assert_eq!(after(&[(100, 0.001), (50, 0.01)]), 0.01);
    }

    #[test]
    fn long_steps_widen_only_the_next_gates() {
        let mut gauge = NoiseGauge::new(STATED);
        (0..10).for_each(|_| gauge.add(0.01, &Pose::translation(0.3, 0.0, 0.0)));
        assert_eq!((gauge.assumed(), gauge.latest().at_1m_m), (STATED, 0.01));
    }

    #[test]
    fn the_assumption_holds_through_small_changes_and_never_falls_below_the_settings() {
        assert_eq!(after(&[(3, 0.01), (100, 0.012), (100, 0.008)]), 0.01);
        assert_eq!(after(&[(3, 0.01), (20, 0.0001)]), STATED.at_1m_m);
    }
}

//! Removes the steps in a recording's clock: wraparounds, resets and changes of clock domain.
//!
//! Unlike the clock of a live camera, this can look ahead. A step persists, whereas an image that
//! arrives out of order fills a gap, and after an outlier the stamps go on as before.

use super::topic::ImageEntry;
use crate::source::sdk::{SLACK_NS, WRAP_NS};

/// No pause is this long, but the epochs of a camera's clock and a computer's are decades apart.
const DOMAIN_CHANGE_NS: i128 = 24 * 3600 * 1_000_000_000;
/// An image that arrives out of order follows at most this many later ones.
const MAX_REORDERING: usize = 32;
/// More steps than this are noise, and each costs a pass over the index.
const MAX_STEPS: usize = 1000;

/// The median time from one image to the next, among those where time advances.
pub(super) fn median_period_ns(images: &[ImageEntry]) -> Option<i64> {
    let periods = images.windows(2).map(|two| two[1].stamp_ns.saturating_sub(two[0].stamp_ns));
    let mut periods: Vec<_> = periods.filter(|&period| period > 0).collect();
    let middle = periods.len().checked_sub(1)? / 2;
    Some(*periods.select_nth_unstable(middle).1)
}

/// Shifts the stamps at each step of the clock, so that they advance as the times of arrival do.
pub(super) fn remove_steps(streams: &mut [Vec<ImageEntry>; 2], warnings: &mut Vec<String>) {
    let mut timelines = streams.each_mut().map(|images| {
        let period_ns = median_period_ns(images).unwrap_or(SLACK_NS / 30).into();
        Timeline { images, period_ns }
    });
    let mut steps = 0;
    for _ in 0..2 {
        let [timeline, other] = &mut timelines;
        for i in 1..timeline.images.len() {
            if steps < MAX_STEPS && timeline.steps_before(i) {
                timeline.remove_step(i, other);
                steps += 1;
            }
        }
        timelines.swap(0, 1);
    }
    if steps > 0 {
        warnings.push(format!(
            "the camera's clock wraps, steps back or changes {steps} time(s); stamps are shifted \
             to be continuous"
        ));
    }
}

/// One topic's images in file order. Times are `i128`, since a damaged stamp can have any value.
struct Timeline<'a> {
    images: &'a mut [ImageEntry],
    period_ns: i128,
}

impl Timeline<'_> {
    fn stamp_ns(&self, i: usize) -> i128 {
        self.images[i].stamp_ns.into()
    }

    /// How far the camera's clock is ahead of the recorder's at image `i`.
    fn clock_offset_ns(&self, i: usize) -> i128 {
        self.stamp_ns(i) - i128::from(self.images[i].log_ns)
    }

    /// How much later the stamp of image `i` is than the previous stamp and its arrival predict.
    fn jump_ns(&self, i: usize) -> i128 {
        let waited_ns = self.images[i].log_ns.saturating_sub(self.images[i - 1].log_ns);
        self.stamp_ns(i) - self.stamp_ns(i - 1) - self.period_ns.max(waited_ns.into())
    }

    /// Whether the clock steps between image `i` and the one before.
    fn steps_before(&self, i: usize) -> bool {
        let previous = self.stamp_ns(i - 1);
        let current = self.stamp_ns(i);
        let next = (i + 1 < self.images.len()).then(|| self.stamp_ns(i + 1));
        let recent = || (i.saturating_sub(MAX_REORDERING)..i).map(|j| self.stamp_ns(j));
        if current >= previous {
            return self.jump_ns(i) > DOMAIN_CHANGE_NS
                && next.is_some_and(|next| next > current)
                && recent().all(|stamp| current - stamp > DOMAIN_CHANGE_NS);
        }
        let min_spacing_ns = self.period_ns * 3 / 4;
        let fills_a_gap = recent().any(|stamp| stamp < current)
            && recent().all(|stamp| (stamp - current).abs() >= min_spacing_ns);
        !fills_a_gap && next.is_some_and(|next| next < previous + min_spacing_ns)
    }

    /// Removes the step before image `i`, and from `other` too if it steps at about the same time.
    fn remove_step(&mut self, i: usize, other: &mut Self) {
        let len = self.images.len();
        let jump_ns = self.jump_ns(i);
        let is_wraparound = (jump_ns + i128::from(WRAP_NS)).abs() < i128::from(SLACK_NS);
        let correction_ns = if is_wraparound { WRAP_NS.into() } else { -jump_ns };
        let arrival_gap_ns = |k: usize| other.images[k].log_ns.abs_diff(self.images[i].log_ns);
        let jump_difference_ns = |k: usize| (other.jump_ns(k) - jump_ns).abs();
        let matching_step = (1..other.images.len())
            .filter(|&k| arrival_gap_ns(k) < SLACK_NS as u64)
            .filter(|&k| jump_difference_ns(k) < (jump_ns.abs() / 2).min(SLACK_NS.into()))
            .min_by_key(|&k| (jump_difference_ns(k), arrival_gap_ns(k)));
        // A step in one stream alone may be where it joins the other's clock. Then the stamps
        // before the step are the wrong ones.
        let nearest = (0..other.images.len()).min_by_key(|&k| arrival_gap_ns(k));
        let joins_other_clock = nearest.is_some_and(|k| {
            let disagreement_ns = |j| (self.clock_offset_ns(j) - other.clock_offset_ns(k)).abs();
            disagreement_ns(i) < disagreement_ns(i - 1)
        });
        match matching_step {
            Some(k) => {
                other.shift(k..other.images.len(), correction_ns);
                self.shift(i..len, correction_ns);
            }
            None if joins_other_clock => self.shift(0..i, -correction_ns),
            None => self.shift(i..len, correction_ns),
        }
    }

    fn shift(&mut self, range: std::ops::Range<usize>, by_ns: i128) {
        for image in &mut self.images[range] {
            let shifted = i128::from(image.stamp_ns) + by_ns;
            image.stamp_ns = shifted.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        }
    }
}

//! Free-space reference frames: whatever now stands where one of them saw empty space has moved.
//!
//! They are chosen by their stamps, so that they are renewed even at rest. Young ones catch slow
//! motion and old ones saw the room before someone came, so they are thinned out with age. The
//! settings call them witnesses.

use crate::geometry::Stamp;
use crate::vision::MotionSettings;

/// The least time between two of them.
const INTERVAL_S: f64 = 0.25;
/// They span this many times the time in which a thing becomes static again, or the least such time.
const SPAN_SETTLE_TIMES: f64 = 4.0;
const MIN_SETTLE_S: f64 = 1.0;

pub(super) struct ReferenceFrames<T> {
    settings: MotionSettings,
    /// Oldest first.
    kept: Vec<(Stamp, T)>,
}

impl<T: Clone> ReferenceFrames<T> {
    pub fn new(settings: &MotionSettings) -> Self {
        Self { settings: *settings, kept: Vec::new() }
    }

    pub fn reconfigure(&mut self, settings: &MotionSettings) {
        self.settings = *settings;
        self.kept.drain(..self.kept.len().saturating_sub(settings.witnesses as usize));
    }

    pub fn clear(&mut self) {
        self.kept.clear();
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.kept.iter().map(|(_, frame)| frame)
    }

    /// Keeps `frame` if the newest reference frame is old enough.
    pub fn offer(&mut self, now: Stamp, frame: &T) {
        let age_s = |stamp: Stamp| now.seconds_since(stamp);
        if self.kept.last().is_some_and(|&(newest, _)| age_s(newest) < INTERVAL_S) {
            return;
        }
        let span_s = SPAN_SETTLE_TIMES * f64::from(self.settings.settle_s).max(MIN_SETTLE_S);
        self.kept.retain(|&(stamp, _)| age_s(stamp) <= span_s);
        self.kept.push((now, frame.clone()));
        if self.kept.len() > self.settings.witnesses as usize {
            // Drop the frame that leaves the smallest gap for its age.
            let gap = |index: usize| {
                let [before, own, after] =
                    [index - 1, index, index + 1].map(|i| age_s(self.kept[i].0));
                (before - after) / own.sqrt()
            };
            let spare = (1..self.kept.len() - 1).min_by(|&a, &b| gap(a).total_cmp(&gap(b)));
            self.kept.remove(spare.unwrap_or(0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_cover_their_span_and_are_denser_towards_the_present() {
        let settings = MotionSettings::default();
        let mut references = ReferenceFrames::new(&settings);
        (0..3000).for_each(|frame| references.offer(Stamp::from_nanos(frame * 33_333_333), &frame));
        let ages_s: Vec<f32> =
            references.iter().map(|frame| (3000 - frame) as f32 / 30.0).collect();
        let span_s = SPAN_SETTLE_TIMES as f32 * settings.settle_s;
        assert!(ages_s.len() <= settings.witnesses as usize);
        assert!(ages_s[0] > 0.7 * span_s && ages_s[0] < 1.1 * span_s, "{ages_s:?}");
        assert!(
            ages_s.iter().filter(|&&age_s| age_s < 0.5 * span_s).count() * 2 > ages_s.len(),
            "{ages_s:?}"
        );
    }
}

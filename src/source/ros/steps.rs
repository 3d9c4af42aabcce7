//! Undoes the wraps and steps of a recording's clock, and its changes of domain.
//!
//! Unlike the clock of a live camera, this can look ahead: a step lasts, whereas an image that was
//! overtaken fills a hole, and after a stray stamp time goes on as before.

use super::catalogue::Shot;
use crate::source::sdk::{SLACK_NS, WRAP_NS};

/// No pause is this long, but the zeros of a camera's clock and a computer's are decades apart.
const OTHER_DOMAIN_NS: i128 = 24 * 3600 * 1_000_000_000;
/// How many images can overtake one.
const MOST_OVERTAKING: usize = 32;
/// More are not a clock but noise, and each costs a pass over the index.
const MOST_STEPS: usize = 1000;

/// The median time from one image to the next, where it advances.
pub(super) fn period_ns(shots: &[Shot]) -> Option<i64> {
    let periods = shots.windows(2).map(|two| two[1].stamp_ns.saturating_sub(two[0].stamp_ns));
    let mut periods: Vec<_> = periods.filter(|&period| period > 0).collect();
    let middle = periods.len().checked_sub(1)? / 2;
    Some(*periods.select_nth_unstable(middle).1)
}

/// One stream, in the order of the file. Its sums are wide, since a damaged stamp can be anything.
struct Stream<'a> {
    shots: &'a mut [Shot],
    period_ns: i128,
}

impl Stream<'_> {
    fn stamp_ns(&self, i: usize) -> i128 {
        self.shots[i].stamp_ns.into()
    }

    /// How far the clock of image `i` is ahead of the recorder's.
    fn lead_ns(&self, i: usize) -> i128 {
        self.stamp_ns(i) - i128::from(self.shots[i].log_ns)
    }

    /// How much later the stamp of image `i` is than the one before and its arrival suggest.
    fn jump_ns(&self, i: usize) -> i128 {
        let waited_ns = self.shots[i].log_ns.saturating_sub(self.shots[i - 1].log_ns);
        self.stamp_ns(i) - self.stamp_ns(i - 1) - self.period_ns.max(waited_ns.into())
    }

    /// Whether the clock steps just before image `i`.
    fn steps_at(&self, i: usize) -> bool {
        let (before, now) = (self.stamp_ns(i - 1), self.stamp_ns(i));
        let next = (i + 1 < self.shots.len()).then(|| self.stamp_ns(i + 1));
        let recent = || (i.saturating_sub(MOST_OVERTAKING)..i).map(|j| self.stamp_ns(j));
        if now >= before {
            return self.jump_ns(i) > OTHER_DOMAIN_NS
                && next.is_some_and(|next| next > now)
                && recent().all(|stamp| now - stamp > OTHER_DOMAIN_NS);
        }
        let room_ns = self.period_ns * 3 / 4;
        let fills_a_hole = recent().any(|stamp| stamp < now)
            && recent().all(|stamp| (stamp - now).abs() >= room_ns);
        !fills_a_hole && next.is_some_and(|next| next < before + room_ns)
    }

    fn shift(&mut self, shots: std::ops::Range<usize>, by_ns: i128) {
        for shot in &mut self.shots[shots] {
            let moved = i128::from(shot.stamp_ns) + by_ns;
            shot.stamp_ns = moved.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        }
    }

    /// Undoes the step before image `i`, in `other` too if that has it at about the same time.
    fn undo(&mut self, i: usize, other: &mut Self) {
        let (jump_ns, len) = (self.jump_ns(i), self.shots.len());
        let wraps = (jump_ns + i128::from(WRAP_NS)).abs() < i128::from(SLACK_NS);
        let by_ns = if wraps { WRAP_NS.into() } else { -jump_ns };
        let apart_ns = |k: usize| other.shots[k].log_ns.abs_diff(self.shots[i].log_ns);
        let misfit_ns = |k: usize| (other.jump_ns(k) - jump_ns).abs();
        let twin = (1..other.shots.len())
            .filter(|&k| apart_ns(k) < SLACK_NS as u64)
            .filter(|&k| misfit_ns(k) < (jump_ns.abs() / 2).min(SLACK_NS.into()))
            .min_by_key(|&k| (misfit_ns(k), apart_ns(k)));
        // A step in one stream alone may also be where it joins the clock of the other.
        let joins = (0..other.shots.len()).min_by_key(|&k| apart_ns(k)).is_some_and(|k| {
            let gap_ns = |j: usize| (self.lead_ns(j) - other.lead_ns(k)).abs();
            gap_ns(i) < gap_ns(i - 1)
        });
        match twin {
            Some(k) => {
                other.shift(k..other.shots.len(), by_ns);
                self.shift(i..len, by_ns);
            }
            None if joins => self.shift(0..i, -by_ns),
            None => self.shift(i..len, by_ns),
        }
    }
}

/// Moves what follows each step of the clock to where it arrived.
pub(super) fn undo(streams: &mut [Vec<Shot>; 2], warnings: &mut Vec<String>) {
    let mut streams = streams.each_mut().map(|shots| {
        let period_ns = period_ns(shots).unwrap_or(SLACK_NS / 30).into();
        Stream { shots, period_ns }
    });
    let mut steps = 0;
    for _ in 0..2 {
        let [own, other] = &mut streams;
        for i in 1..own.shots.len() {
            if steps < MOST_STEPS && own.steps_at(i) {
                own.undo(i, other);
                steps += 1;
            }
        }
        streams.swap(0, 1);
    }
    if steps > 0 {
        warnings.push(format!(
            "the camera's clock wraps, steps back or changes {steps} time(s); stamps are moved to \
             follow on"
        ));
    }
}

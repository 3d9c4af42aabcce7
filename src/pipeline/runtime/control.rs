//! Steering a run from another thread. This decides when frames are tracked, never how.

use crate::geometry::Stamp;
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Waits are cut into slices of this length, so that an absent camera or a gap in a recording cannot hold up a stop.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A longer gap in a recording is played as if it were this long.
const LONGEST_GAP_S: f64 = 1.0;
/// After a stall, a paced replay hurries for no longer than this.
const MAX_CATCH_UP: Duration = Duration::from_millis(100);

/// Asks a run to take no more frames. The frames under way are finished. Clones share the request.
#[derive(Debug, Clone, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    /// Makes the request, from any thread.
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether it has been made.
    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// How fast a replay is let through.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub enum Pace {
    /// As fast as it is tracked.
    #[default]
    Full,
    /// At most this many times as fast as it was recorded. No frame is dropped.
    Times(f64),
    /// No frame is let through.
    Paused,
}

impl Pace {
    /// The time between showing two frames, unless it is paused.
    #[doc(hidden)]
    pub fn between(self, earlier: Stamp, later: Stamp) -> Option<Duration> {
        let gap_s = later.seconds_since(earlier).clamp(0.0, LONGEST_GAP_S);
        match self {
            Self::Full => Some(Duration::ZERO),
            Self::Times(speed) => Duration::try_from_secs_f64(gap_s / speed).ok(),
            Self::Paused => None,
        }
    }
}

#[derive(Debug, Default)]
struct Playback {
    pace: Pace,
    /// How many frames may pass whatever the pace.
    steps: usize,
    /// All frames up to this position may pass too.
    hurry_to: Option<usize>,
    /// When the last frame was due, and its stamp.
    last: Option<(Instant, Stamp)>,
}

/// Pauses, steps, paces and stops a run. Clones steer the same one.
///
/// A camera and a `realtime` replay keep their own pace, and can only be stopped.
#[derive(Debug, Clone, Default)]
pub struct Control {
    stop: Stop,
    playback: Arc<(Mutex<Playback>, Condvar)>,
}

impl From<&Stop> for Control {
    fn from(stop: &Stop) -> Self {
        Self { stop: stop.clone(), ..Self::default() }
    }
}

impl Control {
    /// The request that ends the run, paused or not.
    pub fn stop(&self) -> &Stop {
        &self.stop
    }

    /// Goes on at `pace`, and forgets any steps that are still owed.
    pub fn set_pace(&self, pace: Pace) {
        self.change(|playback| *playback = Playback { pace, ..Playback::default() });
    }

    /// Lets one more frame through at once.
    pub fn step(&self) {
        self.change(|playback| playback.steps += 1);
    }

    /// Lets frames through at once, up to the first at or after `position`.
    pub fn hurry_to(&self, position: usize) {
        self.change(|playback| playback.hurry_to = Some(position));
    }

    fn lock(&self) -> MutexGuard<'_, Playback> {
        self.playback.0.lock()
    }

    fn change(&self, change: impl FnOnce(&mut Playback)) {
        change(&mut self.lock());
        self.playback.1.notify_all();
    }

    /// Waits until a frame may be tracked. False if the run was stopped first.
    pub(super) fn admit(&self, position: usize, stamp: Stamp) -> bool {
        let mut playback = self.lock();
        while !self.stop.is_requested() {
            let now = Instant::now();
            let due = if let Some(end) = playback.hurry_to {
                playback.hurry_to = (position < end).then_some(end);
                Some(now)
            } else if playback.steps > 0 {
                playback.steps -= 1;
                Some(now)
            } else {
                let (then, earlier) = playback.last.unwrap_or((now, stamp));
                playback.pace.between(earlier, stamp).and_then(|gap| then.checked_add(gap))
            };
            if let Some(due) = due.filter(|&due| due <= now) {
                playback.last = Some((if now - due > MAX_CATCH_UP { now } else { due }, stamp));
                return true;
            }
            let slice = due.map_or(POLL_INTERVAL, |due| POLL_INTERVAL.min(due - now));
            self.playback.1.wait_for(&mut playback, slice);
        }
        false
    }
}

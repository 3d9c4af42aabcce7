//! Steering a run from another thread. This decides when frames are tracked, never how.

use crate::geometry::Stamp;
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Waits are cut into naps, so that an absent camera or a gap in a recording cannot hold up a stop.
pub(super) const NAP: Duration = Duration::from_millis(50);
/// A longer gap in a recording is played as if it were this long.
const LONGEST_GAP_S: f64 = 1.0;
/// After a stall, a paced replay hurries for no longer than this.
const MOST_ARREARS: Duration = Duration::from_millis(100);

/// Asks a run to take no more frames. Those under way are finished. Clones share the request.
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
    /// Not at all.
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
struct Transport {
    pace: Pace,
    /// Frames that may pass whatever the pace.
    steps: usize,
    /// So may all up to this position.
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
    transport: Arc<(Mutex<Transport>, Condvar)>,
}

impl From<&Stop> for Control {
    fn from(stop: &Stop) -> Self {
        Self { stop: stop.clone(), ..Self::default() }
    }
}

impl Control {
    /// What ends the run, paused or not.
    pub fn stop(&self) -> &Stop {
        &self.stop
    }

    /// Goes on at `pace`, and forgets any steps that are still owed.
    pub fn set_pace(&self, pace: Pace) {
        self.change(|transport| *transport = Transport { pace, ..Transport::default() });
    }

    /// Lets one more frame through at once.
    pub fn step(&self) {
        self.change(|transport| transport.steps += 1);
    }

    /// Lets frames through at once, up to the first at or after `position`.
    pub fn hurry_to(&self, position: usize) {
        self.change(|transport| transport.hurry_to = Some(position));
    }

    fn lock(&self) -> MutexGuard<'_, Transport> {
        self.transport.0.lock()
    }

    fn change(&self, change: impl FnOnce(&mut Transport)) {
        change(&mut self.lock());
        self.transport.1.notify_all();
    }

    /// Waits until a frame may be tracked. False if the run was stopped first.
    pub(super) fn admit(&self, position: usize, stamp: Stamp) -> bool {
        let mut transport = self.lock();
        while !self.stop.is_requested() {
            let now = Instant::now();
            let due = if let Some(end) = transport.hurry_to {
                transport.hurry_to = (position < end).then_some(end);
                Some(now)
            } else if transport.steps > 0 {
                transport.steps -= 1;
                Some(now)
            } else {
                let (then, earlier) = transport.last.unwrap_or((now, stamp));
                transport.pace.between(earlier, stamp).and_then(|gap| then.checked_add(gap))
            };
            if let Some(due) = due.filter(|&due| due <= now) {
                transport.last = Some((if now - due > MOST_ARREARS { now } else { due }, stamp));
                return true;
            }
            let nap = due.map_or(NAP, |due| NAP.min(due - now));
            self.transport.1.wait_for(&mut transport, nap);
        }
        false
    }
}

//! Puts every stream on one clock that only goes forwards.
//!
//! A stamp is the device's plus an offset. The streams share their offsets, so that colour and
//! depth still pair after a wrap, a step, a change of domain or a reconnection.

use super::{Domain, Plan, Sample, Stream};
use crate::geometry::Stamp;
use crate::source::sdk::{SLACK_NS, WRAP_NS};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// How long an offset stays in use after the next is made, for samples that were under way.
const GRACE: Duration = Duration::from_millis(300);

struct Offset {
    domain: Domain,
    nanos: i64,
    replaced: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Seen {
    /// Unknown after a reconnection.
    number: Option<u64>,
    device_ns: i64,
    stamp_ns: i64,
    arrival: Instant,
}

/// A sample that is not a repeat.
pub(super) struct Fresh {
    pub stamp: Stamp,
    /// How many of its stream never came, by the camera's count.
    pub missed: u64,
}

#[derive(Default)]
pub(super) struct Clock {
    periods_ns: BTreeMap<Stream, i64>,
    offsets: Vec<Offset>,
    seen: BTreeMap<Stream, Seen>,
    latest: Option<Seen>,
    pub wraps: usize,
    pub steps: usize,
}

impl Clock {
    pub fn new(plan: &Plan) -> Self {
        let periods =
            plan.modes.iter().map(|m| (m.stream, 1_000_000_000 / m.rate_hz.max(1) as i64));
        Self { periods_ns: periods.collect(), ..Self::default() }
    }

    /// A camera that is opened anew counts from the start.
    pub fn forget_counters(&mut self) {
        self.seen.values_mut().for_each(|seen| seen.number = None);
    }

    /// `None` if the sample was seen before.
    pub fn admit(&mut self, sample: &Sample, arrival: Instant) -> Option<Fresh> {
        let (stream, device_ns) = (Stream::of(&sample.raw), sample.raw.stamp().nanos);
        if let Some(Seen { number: Some(number), device_ns: before, .. }) =
            self.seen.get_mut(&stream)
        {
            // Readings that come in a burst can share a stamp; images cannot.
            if *before == device_ns && (*number == sample.number || !stream.is_motion()) {
                *number = sample.number;
                return None;
            }
        }
        self.offsets.retain(|old| old.replaced.is_none_or(|at| arrival.duration_since(at) < GRACE));

        let own = self.seen.get(&stream).copied();
        let (stamp_ns, missed) = match own.or(self.latest) {
            None => (device_ns + self.add_offset(sample.domain, 0, arrival), 0),
            Some(before) => {
                let waited_ns = arrival.duration_since(before.arrival).as_nanos() as i64;
                let period_ns = self.periods_ns.get(&stream).copied().unwrap_or(1);
                let most = ((waited_ns + SLACK_NS) / period_ns) as u64;
                let counted = own
                    .and_then(|own| sample.number.checked_sub(own.number?))
                    .filter(|counted| (1..=most).contains(counted));
                let gap_ns = counted.map_or(waited_ns, |counted| counted as i64 * period_ns);
                // In whole microseconds, as the device's stamps are.
                let expected = before.stamp_ns + gap_ns / 1000 * 1000;
                let rising = own.map_or(i64::MIN, |own| own.stamp_ns + 1000);
                let earliest = if stream.is_motion() { i64::MIN } else { rising };
                let believed = earliest.max(expected - SLACK_NS)
                    ..=before.stamp_ns + gap_ns.max(waited_ns) + SLACK_NS;
                let stamp_ns = self.place(sample, expected, |ns| believed.contains(&ns), arrival);
                (stamp_ns.max(rising), counted.map_or(0, |counted| counted - 1))
            }
        };
        let seen = Seen { number: Some(sample.number), device_ns, stamp_ns, arrival };
        self.seen.insert(stream, seen);
        self.latest = Some(seen);
        Some(Fresh { stamp: Stamp::from_nanos(stamp_ns), missed })
    }

    /// The stamp by the offset that fits best, which is made if none does.
    fn place(
        &mut self,
        sample: &Sample,
        expected: i64,
        believed: impl Fn(i64) -> bool,
        arrival: Instant,
    ) -> i64 {
        let (domain, device_ns) = (sample.domain, sample.raw.stamp().nanos);
        let fits = |offset: &i64| believed(device_ns.saturating_add(*offset));
        let offsets = |same: bool| {
            let chosen = self.offsets.iter().filter(move |old| (old.domain == domain) == same);
            chosen.map(|old| old.nanos)
        };
        let best = offsets(true).filter(fits).min_by_key(|ns| (device_ns + ns).abs_diff(expected));
        if let Some(offset) = best {
            return device_ns + offset;
        }
        // The IMU's stamps jitter by more than their period, so only images move the clock.
        if Stream::of(&sample.raw).is_motion() && offsets(true).next().is_some() {
            return expected;
        }
        let wrapped = offsets(true).map(|offset| offset.saturating_add(WRAP_NS)).find(fits);
        // The system and global clocks have one zero.
        let offset = wrapped.or_else(|| offsets(false).find(fits));
        self.wraps += usize::from(wrapped.is_some());
        self.steps += usize::from(offset.is_none());
        device_ns + self.add_offset(domain, offset.unwrap_or(expected - device_ns), arrival)
    }

    fn add_offset(&mut self, domain: Domain, nanos: i64, now: Instant) -> i64 {
        for old in self.offsets.iter_mut().filter(|old| old.domain == domain) {
            old.replaced.get_or_insert(now);
        }
        self.offsets.push(Offset { domain, nanos, replaced: None });
        nanos
    }
}

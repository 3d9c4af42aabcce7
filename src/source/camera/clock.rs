//! Corrects the stamps of all streams onto one monotonic clock.
//!
//! A corrected stamp is the device's stamp plus an offset. The streams share their offsets, so
//! that colour and depth still pair after a wrap, a step, a change of domain or a reconnection.

use super::{Domain, Mode, Plan, Sample, Stream};
use crate::geometry::Stamp;
use crate::source::sdk::{SLACK_NS, WRAP_NS};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// How long an offset stays in use after it is replaced, for samples that were in flight.
const OFFSET_GRACE: Duration = Duration::from_millis(300);

struct Offset {
    domain: Domain,
    nanos: i64,
    replaced_at: Option<Instant>,
}

#[derive(Clone, Copy)]
struct LastSample {
    /// The camera's frame counter, which is unknown after a reconnection.
    number: Option<u64>,
    device_ns: i64,
    stamp_ns: i64,
    arrival: Instant,
}

pub(super) struct CorrectedStamp {
    pub stamp: Stamp,
    /// How many samples of the stream were lost before this one, by the camera's counter.
    pub missed: u64,
}

#[derive(Default)]
pub(super) struct MonotonicClock {
    periods_ns: BTreeMap<Stream, i64>,
    offsets: Vec<Offset>,
    last_by_stream: BTreeMap<Stream, LastSample>,
    /// The last sample of any stream.
    latest: Option<LastSample>,
    pub wraps: usize,
    pub steps: usize,
}

impl MonotonicClock {
    pub fn new(plan: &Plan) -> Self {
        let mut clock = Self::default();
        clock.set_rates(plan);
        clock
    }

    pub fn set_rates(&mut self, plan: &Plan) {
        let period = |mode: &Mode| (mode.stream, 1_000_000_000 / i64::from(mode.rate_hz.max(1)));
        self.periods_ns = plan.modes.iter().map(period).collect();
    }

    /// A camera that is reopened restarts its frame counters.
    pub fn reset_counters(&mut self) {
        self.last_by_stream.values_mut().for_each(|last| last.number = None);
    }

    /// Corrects a sample's stamp. Returns `None` if the sample repeats the last of its stream.
    pub fn correct(&mut self, sample: &Sample, arrival: Instant) -> Option<CorrectedStamp> {
        let stream = Stream::of(&sample.raw);
        let device_ns = sample.raw.stamp().nanos;
        if let Some(LastSample { number: Some(number), device_ns: before, .. }) =
            self.last_by_stream.get_mut(&stream)
        {
            // IMU readings that come in a burst can share a stamp; images cannot.
            if *before == device_ns && (*number == sample.number || !stream.is_imu()) {
                *number = sample.number;
                return None;
            }
        }
        self.offsets.retain(|old| {
            old.replaced_at.is_none_or(|at| arrival.duration_since(at) < OFFSET_GRACE)
        });

        let own = self.last_by_stream.get(&stream).copied();
        let (stamp_ns, missed) = match own.or(self.latest) {
            None => (device_ns + self.add_offset(sample.domain, 0, arrival), 0),
            Some(before) => {
                let waited_ns = arrival.duration_since(before.arrival).as_nanos() as i64;
                let period_ns = self.periods_ns.get(&stream).copied().unwrap_or(1);
                // The frame counter predicts the gap best, unless it has jumped or restarted.
                let max_count = ((waited_ns + SLACK_NS) / period_ns) as u64;
                let count = own
                    .and_then(|own| sample.number.checked_sub(own.number?))
                    .filter(|count| (1..=max_count).contains(count));
                let gap_ns = count.map_or(waited_ns, |count| count as i64 * period_ns);
                // In whole microseconds, as the device's stamps are.
                let expected_ns = before.stamp_ns + gap_ns / 1000 * 1000;
                let min_stamp_ns = own.map_or(i64::MIN, |own| own.stamp_ns + 1000);
                let earliest_ns = if stream.is_imu() { i64::MIN } else { min_stamp_ns };
                let plausible = earliest_ns.max(expected_ns - SLACK_NS)
                    ..=before.stamp_ns + gap_ns.max(waited_ns) + SLACK_NS;
                let stamp_ns =
                    self.apply_offset(sample, expected_ns, |ns| plausible.contains(&ns), arrival);
                (stamp_ns.max(min_stamp_ns), count.map_or(0, |count| count - 1))
            }
        };
        let last = LastSample { number: Some(sample.number), device_ns, stamp_ns, arrival };
        self.last_by_stream.insert(stream, last);
        self.latest = Some(last);
        Some(CorrectedStamp { stamp: Stamp::from_nanos(stamp_ns), missed })
    }

    /// Applies the offset that puts the stamp nearest to `expected_ns`. If no offset gives a
    /// plausible stamp, the clock has wrapped or stepped, and a new offset is added.
    fn apply_offset(
        &mut self,
        sample: &Sample,
        expected_ns: i64,
        is_plausible: impl Fn(i64) -> bool,
        arrival: Instant,
    ) -> i64 {
        let domain = sample.domain;
        let device_ns = sample.raw.stamp().nanos;
        let fits = |offset: &i64| is_plausible(device_ns.saturating_add(*offset));
        let offsets = |same_domain: bool| {
            let chosen =
                self.offsets.iter().filter(move |old| (old.domain == domain) == same_domain);
            chosen.map(|old| old.nanos)
        };
        let best =
            offsets(true).filter(fits).min_by_key(|ns| (device_ns + ns).abs_diff(expected_ns));
        if let Some(offset) = best {
            return device_ns + offset;
        }
        // The IMU's stamps jitter by more than their period, so only images move the clock.
        if Stream::of(&sample.raw).is_imu() && offsets(true).next().is_some() {
            return expected_ns;
        }
        let wrapped = offsets(true).map(|offset| offset.saturating_add(WRAP_NS)).find(fits);
        // The system and global clocks have the same epoch.
        let offset = wrapped.or_else(|| offsets(false).find(fits));
        self.wraps += usize::from(wrapped.is_some());
        self.steps += usize::from(offset.is_none());
        device_ns + self.add_offset(domain, offset.unwrap_or(expected_ns - device_ns), arrival)
    }

    fn add_offset(&mut self, domain: Domain, nanos: i64, now: Instant) -> i64 {
        for old in self.offsets.iter_mut().filter(|old| old.domain == domain) {
            old.replaced_at.get_or_insert(now);
        }
        self.offsets.push(Offset { domain, nanos, replaced_at: None });
        nanos
    }
}

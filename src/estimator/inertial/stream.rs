//! The latest readings of an IMU's two sensors, as they were given.
//!
//! A reading that is frozen or saturated is dropped, so that all three faults are one: a gap.

use super::fault::{Fault, Sensor};
use crate::geometry::{ImuSample, Stamp};
use nalgebra::Vector3;
use std::collections::VecDeque;

/// The IMU's clock may differ from the images' by up to this.
pub(crate) const MAX_OFFSET_S: f64 = 0.25;
/// The standard deviation of an image's stamp.
pub(super) const STAMP_JITTER_S: f64 = 0.001;
/// Readings are kept for as long as the frames that a window may have.
pub(super) const KEPT_S: f64 = 30.0;
/// A sensor is blind at any moment that is further than this from its nearest reading.
const REACH_S: f64 = 0.015;
/// It is taken to have stopped once it has been blind for this long.
pub(super) const NOTABLE_BLIND_S: f64 = 0.05;
/// A sensor that has changed so many times has noise, and repeats no value unless it is frozen.
/// A simulated one may.
const NOISY_READINGS: usize = 20;
/// The narrowest ranges that are made are 125°/s and 2 g. Nothing saturates below these.
const LEAST_RANGES: [f64; 2] = [2.1, 19.0];
/// No sensor reads more than this, in any unit.
const MAX_READING: f64 = 1e5;
/// The scatter is averaged over about this many readings.
const SCATTER_READINGS: f64 = 100.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Dropped {
    Frozen,
    Saturated,
}

#[derive(Debug, Clone, Copy)]
struct Reading {
    stamp: Stamp,
    value: Vector3<f64>,
    /// Why readings just before it were dropped, if any were.
    after: Option<Dropped>,
}

/// A sensor's value at some moment.
pub(super) struct Interpolated {
    pub value: Vector3<f64>,
    /// How far beyond the reach of any reading the moment is.
    pub blind_s: f64,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Channel {
    readings: VecDeque<Reading>,
    /// The latest value, whether or not it was kept.
    latest: Option<Vector3<f64>>,
    dropped: Option<Dropped>,
    changes: usize,
    /// The largest magnitude along any axis so far.
    peak: f64,
    /// The square of the noise density that the readings' second differences show.
    scatter: f64,
}

impl Channel {
    fn push(&mut self, stamp: Stamp, value: Vector3<f64>, least_range: f64) {
        let is_in_order = self.readings.back().is_none_or(|last| last.stamp < stamp);
        if !is_in_order || !value.iter().all(|own| own.abs() < MAX_READING) {
            return;
        }
        let before = self.latest.replace(value);
        self.peak = self.peak.max(value.amax());
        self.changes += usize::from(before.is_some_and(|before| before != value));
        if let Some(before) = before.filter(|_| self.changes >= NOISY_READINGS) {
            let is_clipped = |axis: usize| {
                value[axis] == before[axis]
                    && value[axis].abs() >= least_range.max(0.99 * self.peak)
            };
            if before == value || (0..3).any(is_clipped) {
                let cause = if before == value { Dropped::Frozen } else { Dropped::Saturated };
                self.dropped = Some(cause);
                return;
            }
        }
        self.note_scatter(stamp, &value);
        self.readings.push_back(Reading { stamp, value, after: self.dropped.take() });
    }

    fn note_scatter(&mut self, stamp: Stamp, value: &Vector3<f64>) {
        let mut earlier = self.readings.iter().rev();
        let Some((middle, first)) = earlier.next().zip(earlier.next()) else { return };
        let period_s = 0.5 * stamp.seconds_since(first.stamp);
        if period_s <= 2.0 * REACH_S {
            // A second difference has six times the variance of a reading, along each of three axes.
            let variance = (value - 2.0 * middle.value + first.value).norm_squared() / 18.0;
            self.scatter += (variance * period_s - self.scatter) / SCATTER_READINGS;
        }
    }

    fn index_after(&self, stamp: Stamp) -> usize {
        self.readings.partition_point(|own| own.stamp <= stamp)
    }

    /// The stamp of the first reading after `stamp`.
    pub fn next_after(&self, stamp: Stamp) -> Option<Stamp> {
        Some(self.readings.get(self.index_after(stamp))?.stamp)
    }

    /// Interpolates linearly, and holds the first and the last reading beyond them.
    pub fn at(&self, stamp: Stamp) -> Option<Interpolated> {
        let index = self.index_after(stamp);
        let before = self.readings.get(index.saturating_sub(1))?;
        let after = self.readings.get(index).unwrap_or(before);
        let [since_s, until_s] = [before, after].map(|own| stamp.seconds_since(own.stamp).abs());
        let share = if since_s > 0.0 { since_s / (since_s + until_s) } else { 0.0 };
        Some(Interpolated {
            value: before.value.lerp(&after.value, share),
            blind_s: (since_s.min(until_s) - REACH_S).max(0.0),
        })
    }

    /// The square of the noise density that the readings show, vibration included.
    pub fn scatter(&self) -> f64 {
        self.scatter
    }

    pub fn has_changed(&self) -> bool {
        self.changes > 0
    }

    /// The readings from just before `from` to just after `to`.
    fn around(&self, from: Stamp, to: Stamp) -> impl Iterator<Item = &Reading> {
        let end = (self.index_after(to) + 1).min(self.readings.len());
        self.readings.range(self.index_after(from).saturating_sub(1).min(end)..end)
    }

    /// The running integral of the readings between two moments. Its times are from `from`.
    pub fn integral(&self, from: Stamp, to: Stamp) -> Integral {
        let mut knots = Vec::<Knot>::new();
        for reading in self.around(from, to) {
            let (time_s, value) = (reading.stamp.seconds_since(from), reading.value);
            let mut knot = Knot { time_s, value, sum: Vector3::zeros(), gaps: 0 };
            if let Some(last) = knots.last() {
                let period_s = time_s - last.time_s;
                knot.sum = last.sum + (last.value + value) * (0.5 * period_s);
                knot.gaps = last.gaps + usize::from(period_s > 4.0 * REACH_S);
            }
            knots.push(knot);
        }
        Integral(knots)
    }

    /// Why the sensor is blind at a moment, if it has been so for a while.
    fn fault_at(&self, sensor: Sensor, stamp: Stamp) -> Option<Fault> {
        let index = self.index_after(stamp);
        if self.at(stamp)?.blind_s < NOTABLE_BLIND_S || index == 0 {
            return None;
        }
        Some(match self.readings.get(index).map_or(self.dropped, |next| next.after) {
            Some(Dropped::Frozen) => Fault::Frozen(sensor),
            Some(Dropped::Saturated) => Fault::Saturated(sensor),
            None => Fault::Gap(sensor),
        })
    }
}

struct Knot {
    time_s: f64,
    value: Vector3<f64>,
    sum: Vector3<f64>,
    /// How many gaps lie before it.
    gaps: usize,
}

pub(super) struct Integral(Vec<Knot>);

impl Integral {
    /// The mean reading between two times, unless some of it was not read.
    pub fn mean(&self, from_s: f64, to_s: f64) -> Option<Vector3<f64>> {
        let around = |time_s: f64| {
            let index = self.0.partition_point(|knot| knot.time_s <= time_s);
            let (before, after) = (&self.0[index.checked_sub(1)?], self.0.get(index)?);
            let share = (time_s - before.time_s) / (after.time_s - before.time_s);
            Some((before.sum.lerp(&after.sum, share), [before.gaps, after.gaps]))
        };
        let ((first, [gaps_before, _]), (last, [_, gaps_after])) = (around(from_s)?, around(to_s)?);
        (gaps_before == gaps_after).then(|| (last - first) / (to_s - from_s))
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct ImuStream {
    pub(super) gyro: Channel,
    pub(super) accel: Channel,
}

impl ImuStream {
    /// A reading that is no later than the one before it, of the same sensor, is ignored.
    pub fn extend(&mut self, samples: &[ImuSample]) {
        for sample in samples {
            let readings = [sample.gyro_rad_per_s, sample.accel_m_per_s2];
            let channels = [&mut self.gyro, &mut self.accel].into_iter().zip(LEAST_RANGES);
            for ((channel, least_range), reading) in channels.zip(readings) {
                reading
                    .into_iter()
                    .for_each(|own| channel.push(sample.stamp, own.into(), least_range));
            }
        }
    }

    /// Lets go of the readings that are long before `now`.
    pub fn forget_old(&mut self, now: Stamp) {
        for channel in [&mut self.gyro, &mut self.accel] {
            channel.readings.drain(..channel.index_after(now.after(-KEPT_S)).saturating_sub(1));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.gyro.latest.is_none() && self.accel.latest.is_none()
    }

    /// The stamp of the newest gyro reading that was kept.
    pub fn newest(&self) -> Option<Stamp> {
        Some(self.gyro.readings.back()?.stamp)
    }

    /// A copy of what lies between two moments.
    pub(super) fn excerpt(&self, from: Stamp, to: Stamp) -> Self {
        let cut =
            |own: &Channel| Channel { readings: own.around(from, to).copied().collect(), ..*own };
        Self { gyro: cut(&self.gyro), accel: cut(&self.accel) }
    }

    /// What is wrong with the readings at a moment.
    pub(super) fn faults_at(&self, stamp: Stamp) -> impl Iterator<Item = Fault> {
        let channels = [(Sensor::Gyro, &self.gyro), (Sensor::Accel, &self.accel)].into_iter();
        channels.filter_map(move |(sensor, own)| own.fault_at(sensor, stamp))
    }
}

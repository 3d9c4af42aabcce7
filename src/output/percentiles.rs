//! Percentiles of any number of durations, in bounded memory.

use serde::Serialize;
use std::collections::BTreeMap;
use std::time::Duration;

/// Percentiles of durations in milliseconds, exact to a microsecond or to three digits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Percentiles {
    /// The 50th percentile.
    pub median: f64,
    /// The 99th percentile.
    pub p99: f64,
}

impl Percentiles {
    /// Computes the percentiles. Both are zero if there are no times.
    pub fn of(times: impl IntoIterator<Item = Duration>) -> Self {
        let mut histogram = Histogram::default();
        times.into_iter().for_each(|time| histogram.add(time));
        histogram.percentiles()
    }
}

/// How often each rounded number of microseconds has occurred.
#[derive(Default)]
pub(super) struct Histogram(BTreeMap<u128, u64>);

impl Histogram {
    pub fn add(&mut self, time: Duration) {
        let micros = time.as_micros();
        let step = 10u128.pow(micros.max(100).ilog10() - 2);
        *self.0.entry((micros + step / 2) / step * step).or_default() += 1;
    }

    pub fn count(&self) -> u64 {
        self.0.values().sum()
    }

    pub fn percentiles(&self) -> Percentiles {
        let at = |percent: u64| {
            let rank = (self.count() * percent).div_ceil(100);
            let mut so_far = 0;
            let reached = self.0.iter().find(|&(_, count)| {
                so_far += count;
                so_far >= rank
            });
            reached.map_or(0.0, |(&micros, _)| micros as f64 / 1000.0)
        };
        Percentiles { median: at(50), p99: at(99) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_times_keep_three_digits_in_bounded_memory() {
        let mut histogram = Histogram::default();
        (1..=1_000_000).for_each(|micros| histogram.add(Duration::from_micros(micros)));
        assert_eq!(histogram.percentiles(), Percentiles { median: 500.0, p99: 990.0 });
        assert!(histogram.0.len() < 4000);
        let few = Percentiles::of([123, 7, 45_678].map(Duration::from_micros));
        assert_eq!(few, Percentiles { median: 0.123, p99: 45.7 });
        assert_eq!(Percentiles::of([]), Percentiles::default());
    }
}

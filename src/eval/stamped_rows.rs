//! Rows of a text file that each have a timestamp, as in TUM's trajectories and image lists.

use crate::geometry::Stamp;
use crate::util::columns::words;
use crate::util::text::{Row, TextError, excerpt};
use std::cmp::Reverse;

/// No clock that counts in seconds reads more than this, which is the year 2255.
const MAX_SECONDS: f64 = 9e9;
/// The Unix times from 1998 on.
const UNIX_TIMES_S: std::ops::Range<f64> = 9e8..MAX_SECONDS;

/// The unit of a column of stamps, as a power of ten of nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct TimeUnit(isize);

impl TimeUnit {
    pub const SECONDS: Self = Self(9);
    const MILLISECONDS: Self = Self(6);
    const MICROSECONDS: Self = Self(3);
    const NANOSECONDS: Self = Self(0);

    /// The unit that a column's name states, or else the one that its `stamps` imply.
    pub fn of<'a>(name: Option<&str>, stamps: impl Iterator<Item = &'a str>) -> Self {
        let stated = name.into_iter().flat_map(words).find_map(|word| match word {
            "ms" | "msec" | "milliseconds" => Some(Self::MILLISECONDS),
            "us" | "µs" | "usec" | "microseconds" => Some(Self::MICROSECONDS),
            "ns" | "nsec" | "nanoseconds" => Some(Self::NANOSECONDS),
            _ => None,
        });
        let values = stamps.filter_map(|stamp| stamp.parse::<f64>().ok());
        stated.unwrap_or_else(|| Self::implied_by(values.filter(|v| v.is_finite()).collect()))
    }

    /// Seconds, unless the values are too large or too far apart for that. Then it is the unit that
    /// makes them Unix times, or else the one that gives a rate from 1 to 1000 Hz.
    fn implied_by(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let mut steps: Vec<_> = values.windows(2).map(|two| two[1] - two[0]).collect();
        steps.sort_by(f64::total_cmp);
        let median = |sorted: &[f64]| sorted.get(sorted.len() / 2).copied().unwrap_or(0.0);
        let (value, step) = (median(&values), median(&steps));
        let counts_ticks = step > 1000.0 && steps.len() > 1 && step.fract() == 0.0;
        // Rows in another unit than such a one are then refused, rather than it misread.
        let has_unix_seconds =
            values.first().is_some_and(|own| UNIX_TIMES_S.contains(own) && own.fract() != 0.0);
        if has_unix_seconds || value.abs() < MAX_SECONDS && !counts_ticks {
            return Self::SECONDS;
        }
        let units = [Self::MILLISECONDS, Self::MICROSECONDS, Self::NANOSECONDS].into_iter();
        let in_seconds = |unit: &Self, ticks: f64| ticks * 10f64.powi(unit.0 as i32 - 9);
        let as_unix_time = |unit: &Self| {
            UNIX_TIMES_S.contains(&in_seconds(unit, value)) && in_seconds(unit, step) < 10.0
        };
        let by_rate = || units.clone().find(|unit| (1e-3..1.0).contains(&in_seconds(unit, step)));
        units.clone().find(as_unix_time).or_else(by_rate).unwrap_or(Self::NANOSECONDS)
    }

    pub fn parse(self, text: &str) -> Option<Stamp> {
        Stamp::parse(text, self.0)
    }

    /// Parses a field of `row`.
    pub fn parse_field(self, row: Row<'_>, field: &str) -> Result<Stamp, TextError> {
        self.parse(field).ok_or_else(|| {
            let field = excerpt(field);
            row.error(format!("`{field}` is not a time in seconds, such as 1305031229.528748"))
        })
    }
}

/// Sorts by time and keeps the last row of each stamp.
///
/// Real recordings repeat a stamp now and then. When many rows do, with different values, the
/// stamps were rounded or two runs were joined, and any choice would be wrong.
pub(crate) fn in_time_order<T: PartialEq>(
    mut rows: Vec<(Row<'_>, Stamp, T)>,
) -> Result<Vec<(Stamp, T)>, TextError> {
    rows.sort_by_key(|&(row, stamp, _)| (stamp, Reverse(row.line)));
    let clashes: Vec<_> =
        rows.windows(2).filter(|two| two[0].1 == two[1].1 && two[0].2 != two[1].2).collect();
    if clashes.len() > (rows.len() / 10).max(1) {
        let ((later, stamp, _), (earlier, ..)) = (&clashes[0][0], &clashes[0][1]);
        return Err(later.error(format!(
            "the time {stamp} is also on line {}, and {} rows repeat a time like this; \
             save one run to a file, with all the decimals of its stamps",
            earlier.line,
            clashes.len()
        )));
    }
    rows.dedup_by_key(|&mut (_, stamp, _)| stamp);
    Ok(rows.into_iter().map(|(_, stamp, value)| (stamp, value)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unit_of_stamps_follows_from_their_name_size_or_rate() {
        for (name, stamps, expected) in [
            (None, "1305031229.52 1305031229.56", TimeUnit::SECONDS),
            (None, "0 1 2", TimeUnit::SECONDS),
            (None, "1305031229520 1305031231520", TimeUnit::MILLISECONDS),
            (None, "1305031229520000 1305031229553000", TimeUnit::MICROSECONDS),
            (None, "1403636584763555584.000000", TimeUnit::NANOSECONDS),
            // These count from a machine's start.
            (None, "1000000000000 1000033000000 1000066000000", TimeUnit::NANOSECONDS),
            (None, "0 33333 66667", TimeUnit::MICROSECONDS),
            (Some("timestamp [ms]"), "0 33 67", TimeUnit::MILLISECONDS),
        ] {
            assert_eq!(TimeUnit::of(name, stamps.split(' ')), expected, "{stamps}");
        }
    }
}

//! Times in the names of files that are more than one number: dates, and seconds with a fraction.

use super::numbered::digit_runs;
use crate::geometry::Stamp;

/// The time in each of `names`, if all are dates or all are seconds and nanoseconds.
pub fn named_times(names: &[&str]) -> Option<Vec<Stamp>> {
    names.iter().map(|name| date(name)).collect::<Option<_>>().or_else(|| split_seconds(names))
}

/// The digits from the year to a fraction of a second, whatever is between them, taken as UTC.
fn date(name: &str) -> Option<Stamp> {
    let digits: String = digit_runs(name).collect();
    let field = |at: usize, range: std::ops::RangeInclusive<i64>| {
        digits.get(at..at + 2)?.parse::<i64>().ok().filter(|value| range.contains(value))
    };
    let year = 100 * field(0, 20..=20)? + field(2, 0..=99)?;
    let [month, day] = [field(4, 1..=12)?, field(6, 1..=31)?];
    // A year that begins in March has its leap day last.
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let days = 365 * year + year / 4 + (153 * month + 2) / 5 + day - 719_484;
    let minutes = (24 * days + field(8, 0..=23)?) * 60 + field(10, 0..=59)?;
    let seconds = 60 * minutes + field(12, 0..=59)?;
    // Other counts of digits are more likely a frame's number.
    let fraction = Some(&digits[14..]).filter(|rest| !rest.is_empty())?;
    let is_fraction = name.contains('.') || matches!(fraction.len(), 3 | 6 | 9);
    Stamp::parse_seconds(&format!("{seconds}.{fraction}")).filter(|_| is_fraction)
}

/// Unix seconds and then nanoseconds, which scripts often write without their leading zeros.
fn split_seconds(names: &[&str]) -> Option<Vec<Stamp>> {
    let parts = names.iter().map(|name| match digit_runs(name).collect::<Vec<_>>()[..] {
        [seconds, nanos] if seconds.len() == 10 && nanos.len() <= 9 => Some((seconds, nanos)),
        _ => None,
    });
    let parts: Vec<_> = parts.collect::<Option<_>>()?;
    let fractions = || parts.iter().map(|(_, nanos)| *nanos);
    // A decimal fraction may lack its trailing zeros instead, or have six digits where it can.
    let is_unpadded = fractions().all(|nanos| nanos == "0" || !nanos.starts_with('0'))
        && fractions().filter(|nanos| nanos.len() == 9).count() * 2 > parts.len()
        && fractions().all(|nanos| nanos.len() != 6);
    let is_padded = fractions().all(|nanos| nanos.len() == 9);
    let stamp =
        |(seconds, nanos): &(_, &str)| Stamp::parse_seconds(&format!("{seconds}.{nanos:0>9}"));
    (is_padded || is_unpadded).then(|| parts.iter().map(stamp).collect())?
}

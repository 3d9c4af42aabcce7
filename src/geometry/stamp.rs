//! Timestamps, and their exact conversion to and from text.

use std::fmt;

/// A timestamp on the recording's clock. It is an integer, so that it is written as it was read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stamp {
    /// Nanoseconds since the clock's zero.
    pub nanos: i64,
}

impl Stamp {
    /// The moment `nanos` nanoseconds after the clock's zero.
    pub const fn from_nanos(nanos: i64) -> Self {
        Self { nanos }
    }

    /// Seconds from `earlier` to this moment.
    pub fn seconds_since(self, earlier: Self) -> f64 {
        self.nanos.saturating_sub(earlier.nanos) as f64 * 1e-9
    }

    /// The moment that is `seconds` later.
    pub(crate) fn after(self, seconds: f64) -> Self {
        Self::from_nanos(self.nanos.saturating_add((seconds * 1e9).round() as i64))
    }

    /// Parses decimal seconds, with or without an exponent, to the nearest nanosecond. It avoids
    /// floats, which cannot hold a Unix time to the nanosecond.
    pub(crate) fn parse_seconds(text: &str) -> Option<Self> {
        Self::parse(text, 9)
    }

    /// As [`Self::parse_seconds`], for a unit of ten to the `decimals` nanoseconds.
    pub(crate) fn parse(text: &str, decimals: isize) -> Option<Self> {
        let (sign, text) = match text.strip_prefix('-') {
            Some(rest) => (-1, rest),
            None => (1, text.strip_prefix('+').unwrap_or(text)),
        };
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = [whole.as_bytes(), fraction.as_bytes()].concat();
        if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
            return None;
        }
        // The number of digits down to the nanosecond.
        let kept = whole.len() as isize + isize::from(exponent.parse::<i8>().ok()?) + decimals;
        let digit = |place: isize| {
            let found = usize::try_from(place).ok().and_then(|place| digits.get(place));
            found.map_or(0, |digit| i64::from(digit - b'0'))
        };
        let nanos =
            (0..kept).try_fold(0i64, |sum, at| sum.checked_mul(10)?.checked_add(digit(at)))?;
        Some(Self::from_nanos(sign * nanos.checked_add(i64::from(digit(kept) >= 5))?))
    }
}

/// Writes seconds, with six decimals, or nine if six would round.
impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.nanos < 0 { "-" } else { "" };
        let nanos = self.nanos.unsigned_abs();
        let (seconds, fraction) = (nanos / 1_000_000_000, nanos % 1_000_000_000);
        if fraction % 1000 == 0 {
            write!(f, "{sign}{seconds}.{:06}", fraction / 1000)
        } else {
            write!(f, "{sign}{seconds}.{fraction:09}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_parse_exactly() {
        for (text, nanos) in [
            ("1305031229.528748", 1_305_031_229_528_748_000),
            ("1305031229.528748001", 1_305_031_229_528_748_001),
            ("1.305031229528748035e+09", 1_305_031_229_528_748_035),
            ("6.66666666666E-2", 66_666_667),
            ("-.5", -500_000_000),
            ("+7.", 7_000_000_000),
            ("1e-30", 0),
        ] {
            assert_eq!(Stamp::parse_seconds(text), Some(Stamp::from_nanos(nanos)), "{text}");
        }
        for text in ["", ".", "-", "nan", "1e", "1.2.3", "--1", "1e99", "1403636579763555584"] {
            assert_eq!(Stamp::parse_seconds(text), None, "{text}");
        }
    }

    #[test]
    fn stamps_print_exactly() {
        assert_eq!(Stamp::from_nanos(1_305_031_229_528_748_000).to_string(), "1305031229.528748");
        assert_eq!(Stamp::from_nanos(-33_333_333).to_string(), "-0.033333333");
    }
}

//! Text files as people save them: any line ending, byte-order marks, comments, several separators.

use crate::geometry::Stamp;
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use std::io::Read;
use std::path::{Path, PathBuf};

/// Days of poses at 100 Hz would fit; a video given by mistake does not fill the memory.
const MAX_BYTES: u64 = 1 << 30;

/// A text file that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}{}: {cause}", path.display(), line.map(|n| format!(", line {n}")).unwrap_or_default())]
#[non_exhaustive]
pub struct TextError {
    /// The file.
    pub path: PathBuf,
    /// The line at fault, from 1, if it is a single one.
    pub line: Option<usize>,
    /// What is wrong, and what to change.
    pub cause: String,
}

impl TextError {
    pub(crate) fn new(path: &Path, cause: impl Into<String>) -> Self {
        Self { path: path.to_owned(), line: None, cause: cause.into() }
    }
}

pub(crate) struct TextFile {
    path: PathBuf,
    /// Lines end in `\n`.
    pub text: String,
}

/// A line that is neither blank nor a comment.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    path: &'a Path,
    line: usize,
    pub text: &'a str,
}

impl TextFile {
    pub fn read(path: &Path) -> Result<Self, TextError> {
        let mut bytes = Vec::new();
        let length = std::fs::metadata(path).map_or(0, |metadata| metadata.len());
        if length > MAX_BYTES {
            return Err(TextError::new(path, "is over 1 GiB; check that it is the right file"));
        }
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes))
            .map_err(|error| TextError::new(path, format!("cannot be read: {error}")))?;
        // A byte-order mark overrules this guess.
        let guess: &Encoding = if str::from_utf8(&bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
        let text = guess.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n");
        if text.contains('\0') {
            return Err(TextError::new(path, "is not plain text; save it as UTF-8"));
        }
        Ok(Self { path: path.to_owned(), text })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn error(&self, cause: impl Into<String>) -> TextError {
        TextError::new(&self.path, cause)
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        (self.text.lines().zip(1..))
            .map(|(text, line)| Row { path: &self.path, line, text: text.trim_matches(separates) })
            .filter(|row| !row.text.is_empty() && !opens_comment(row.text))
    }

    /// Every number in the file, however the lines are broken.
    pub fn numbers(&self) -> Result<Vec<f64>, TextError> {
        self.rows().flat_map(|row| row.fields().map(move |field| row.number(field))).collect()
    }
}

/// Whether `c` can stand between fields. Joined files have byte-order marks in the middle, and
/// DOS tools end a file with Ctrl-Z.
pub(crate) fn separates(c: char) -> bool {
    c.is_whitespace() || matches!(c, ',' | ';' | '"' | '\u{feff}' | '\u{1a}')
}

/// A spreadsheet's errors start with `#` too, and must not make a row vanish.
fn opens_comment(text: &str) -> bool {
    let errors = ["#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NAME?", "#NUM!"];
    text.starts_with('#') && !errors.iter().any(|error| text.starts_with(error))
}

impl<'a> Row<'a> {
    pub fn error(self, cause: impl Into<String>) -> TextError {
        TextError { line: Some(self.line), ..TextError::new(self.path, cause) }
    }

    /// The fields before any comment.
    pub fn fields(self) -> impl Iterator<Item = &'a str> {
        let fields = self.text.split(separates).filter(|field| !field.is_empty());
        fields.take_while(|field| !opens_comment(field))
    }

    /// Whether it names columns, and so holds no number.
    pub fn is_heading(self) -> bool {
        let mut fields = self.fields();
        let first = fields.next().unwrap_or_default().to_lowercase();
        (first == "t" || first.contains("time") || first.contains("stamp"))
            && fields.all(|field| field.parse::<f64>().is_err())
    }

    /// Its fields, which must all be numbers.
    pub fn numbers(self) -> Result<Vec<f64>, TextError> {
        self.fields().map(|field| self.number(field)).collect()
    }

    /// Any number, finite or not.
    pub fn number(self, field: &str) -> Result<f64, TextError> {
        // Microsoft's C library spells infinity and NaN `1.#INF`, `1.#IND`, `1.#QNAN`, `-nan(ind)`.
        if field.contains("1.#") || field.contains("nan(") {
            return Ok(f64::NAN);
        }
        field.parse().map_err(|_| self.error(format!("`{}` is not a number", shorten(field))))
    }

    pub fn stamp(self, field: &str) -> Result<Stamp, TextError> {
        parse_stamp(field).ok_or_else(|| {
            self.error(format!(
                "`{}` is not a time in seconds, such as 1305031229.528748",
                shorten(field)
            ))
        })
    }
}

fn shorten(field: &str) -> String {
    field.chars().take(40).flat_map(char::escape_debug).collect()
}

/// Decimal seconds, with or without an exponent, to the nearest nanosecond. No float is involved.
pub(crate) fn parse_stamp(text: &str) -> Option<Stamp> {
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
    let kept = whole.len() as isize + isize::from(exponent.parse::<i8>().ok()?) + 9;
    let digit = |place: isize| {
        let found = usize::try_from(place).ok().and_then(|place| digits.get(place));
        found.map_or(0, |digit| i64::from(digit - b'0'))
    };
    let nanos = (0..kept).try_fold(0i64, |sum, at| sum.checked_mul(10)?.checked_add(digit(at)))?;
    Some(Stamp::from_nanos(sign * nanos.checked_add(i64::from(digit(kept) >= 5))?))
}

/// Sorts by time and keeps the last row of each stamp.
///
/// Real recordings repeat a stamp now and then. When many rows do, with other values, the stamps
/// were rounded or two runs were joined, and any choice would be wrong.
pub(crate) fn in_time_order<T: PartialEq>(
    mut rows: Vec<(Row<'_>, Stamp, T)>,
) -> Result<Vec<(Stamp, T)>, TextError> {
    rows.sort_by_key(|&(row, stamp, _)| (stamp, std::cmp::Reverse(row.line)));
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
            assert_eq!(parse_stamp(text), Some(Stamp::from_nanos(nanos)), "{text}");
        }
        for text in ["", ".", "-", "nan", "1e", "1.2.3", "--1", "1e99", "1403636579763555584"] {
            assert_eq!(parse_stamp(text), None, "{text}");
        }
    }
}

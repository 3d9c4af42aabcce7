//! A tolerant reader of tabular text: any line ending, byte-order marks, comments, several
//! separators.

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use std::io::Read;
use std::path::{Path, PathBuf};

/// Enough for days of poses at 100 Hz, and keeps a video given by mistake from filling the memory.
const MAX_BYTES: u64 = 1 << 30;

/// A text file that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}{}: {cause}", path.display(), line.map(|n| format!(", line {n}")).unwrap_or_default())]
#[non_exhaustive]
pub struct TextError {
    /// The file.
    pub path: PathBuf,
    /// The line at fault, counted from 1, if the fault is on a single line.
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
    /// Counted from 1.
    pub line: usize,
    pub text: &'a str,
    /// The line as it stands, with any empty cells at its ends.
    pub untrimmed: &'a str,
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

    /// Reads rows of numbers. Decimal commas become points, if another character separates the
    /// fields and no number has a point.
    pub fn read_table(path: &Path) -> Result<Self, TextError> {
        let mut file = Self::read(path)?;
        if file.text.contains(',') && file.has_decimal_commas() {
            let pieces = file.text.split_inclusive(separates_without_commas);
            let with_point = |piece: &str| match piece.trim_end_matches(separates_without_commas) {
                field if is_comma_decimal(field) => piece.replace(',', "."),
                _ => piece.to_owned(),
            };
            file.text = pieces.map(with_point).collect();
        }
        Ok(file)
    }

    fn has_decimal_commas(&self) -> bool {
        let mut is_found = false;
        for row in self.rows() {
            let fields = row.text.split(separates_without_commas).filter(|field| !field.is_empty());
            let fields: Vec<_> = fields.take_while(|field| !opens_comment(field)).collect();
            let has_point = |part: &str| part.contains('.') && part.parse::<f64>().is_ok();
            if fields.iter().any(|field| field.split(',').any(has_point)) {
                return false;
            }
            is_found |= fields.len() > 1 && fields.iter().any(|field| is_comma_decimal(field));
        }
        is_found
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn error(&self, cause: impl Into<String>) -> TextError {
        TextError::new(&self.path, cause)
    }

    /// Every line that is not blank, comments included.
    pub fn lines(&self) -> impl Iterator<Item = Row<'_>> {
        let row = |(untrimmed, line)| {
            let text = str::trim_matches(untrimmed, separates);
            Row { path: &self.path, line, text, untrimmed }
        };
        self.text.lines().zip(1..).map(row).filter(|row| !row.text.is_empty())
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.lines().filter(|row| !row.is_comment())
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

fn separates_without_commas(c: char) -> bool {
    c != ',' && separates(c)
}

fn is_comma_decimal(field: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    field.split_once(',').is_some_and(|(whole, fraction)| {
        whole.ends_with(is_digit)
            && fraction.starts_with(is_digit)
            && format!("{whole}.{fraction}").parse::<f64>().is_ok()
    })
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

    pub fn is_comment(self) -> bool {
        opens_comment(self.text)
    }

    /// The fields before any comment.
    pub fn fields(self) -> impl Iterator<Item = &'a str> {
        let fields = self.text.split(separates).filter(|field| !field.is_empty());
        fields.take_while(|field| !opens_comment(field))
    }

    /// Whether the row names the columns: the first field names a time, and no other is a number.
    pub fn is_heading(self) -> bool {
        let mut fields = self.fields();
        let first = fields.next().unwrap_or_default().to_lowercase();
        (first == "t" || first.contains("time") || first.contains("stamp"))
            && fields.all(|field| field.parse::<f64>().is_err())
    }

    /// The row's fields, which must all be numbers.
    pub fn numbers(self) -> Result<Vec<f64>, TextError> {
        self.fields().map(|field| self.number(field)).collect()
    }

    /// Parses a field as a number, which may be infinite or NaN.
    pub fn number(self, field: &str) -> Result<f64, TextError> {
        // Microsoft's C library spells infinity and NaN `1.#INF`, `1.#IND`, `1.#QNAN`, `-nan(ind)`.
        if field.contains("1.#") || field.contains("nan(") {
            return Ok(f64::NAN);
        }
        field.parse().map_err(|_| self.error(format!("`{}` is not a number", excerpt(field))))
    }
}

/// The start of a field, escaped for an error message.
pub(crate) fn excerpt(field: &str) -> String {
    field.chars().take(40).flat_map(char::escape_debug).collect()
}

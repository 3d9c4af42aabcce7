//! Tables whose columns are named in a heading, which may be a comment.

use super::text::{Row, TextError, TextFile};

/// The names of a table's columns.
pub(crate) struct Columns {
    /// In lower case.
    names: Vec<String>,
    heading_line: usize,
}

impl Columns {
    /// The heading is the last line before the first number that has as many cells as that row.
    pub fn of(file: &TextFile) -> Option<Self> {
        let has_number = |row: &Row<'_>| row.fields().any(|field| field.parse::<f64>().is_ok());
        let first = file.rows().find(has_number)?;
        let count = cells(first.untrimmed).len();
        let before = file.lines().take_while(|row| row.line < first.line);
        let headings = before.map(|row| {
            let heading = row.untrimmed.trim_start_matches(['#', '%', ' ']).to_lowercase();
            let names = cells(&heading).into_iter().map(str::to_owned).collect();
            Self { names, heading_line: row.line }
        });
        headings.filter(|columns| columns.names.len() == count).last()
    }

    pub fn count(&self) -> usize {
        self.names.len()
    }

    pub fn name(&self, column: usize) -> &str {
        &self.names[column]
    }

    /// The column whose name fits, if there is exactly one. `fits` gets the words of a name,
    /// without any unit in brackets.
    pub fn find(&self, fits: impl Fn(&[&str]) -> bool) -> Option<usize> {
        let mut found = (0..self.count()).filter(|&column| {
            let name = self.names[column].split(['[', '(']).next().unwrap_or_default();
            fits(&words(name).collect::<Vec<_>>())
        });
        found.next().filter(|_| found.next().is_none())
    }

    /// The column of the time stamps.
    pub fn time(&self) -> Option<usize> {
        let having = |part| self.find(|words| words.iter().any(|word| word.contains(part)));
        let short = || self.find(|words| matches!(words, ["t" | "ts" | "sec" | "seconds", ..]));
        having("stamp").or_else(|| having("time")).or_else(short)
    }

    /// The rows below the heading, each with its cells in the `wanted` columns.
    pub fn select<'a, const N: usize>(
        &self,
        file: &'a TextFile,
        wanted: [usize; N],
    ) -> impl Iterator<Item = Result<(Row<'a>, [&'a str; N]), TextError>> {
        let rows = file.rows().filter(|row| row.line > self.heading_line && !row.is_heading());
        rows.map(move |row| {
            let cells = cells(row.untrimmed);
            if cells.len() != self.count() {
                let (found, named) = (cells.len(), self.count());
                return Err(row.error(format!("has {found} fields, but the heading names {named}")));
            }
            Ok((row, wanted.map(|column| cells[column])))
        })
    }
}

pub(crate) fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// A cell may be empty between delimiters, but not at the end of the line.
fn cells(line: &str) -> Vec<&str> {
    let line = line.split(" #").next().unwrap_or_default();
    let mut cells: Vec<&str> = match [';', ',', '\t'].into_iter().find(|&c| line.contains(c)) {
        Some(delimiter) => {
            line.split(delimiter).map(|cell| cell.trim().trim_matches('"').trim()).collect()
        }
        // A unit, as in `x [m]`, is no cell.
        None => line.split_whitespace().filter(|cell| !cell.starts_with(['[', '('])).collect(),
    };
    while cells.pop_if(|cell| cell.is_empty()).is_some() {}
    cells
}

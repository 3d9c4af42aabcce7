//! Reads small YAML and JSON files, in the dialects of ROS, OpenCV and Kalibr.

use crate::util::text::{TextError, TextFile};
use std::path::Path;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::{ScanError, YamlLoader};

pub use yaml_rust2::Yaml;

const MAX_BYTES: u64 = 1 << 20;
const MAX_NESTING: usize = 32;
/// Each alias copies its anchor, so a few nested ones multiply a file.
const MAX_ALIASES: usize = 8;

/// Reads the first document that is not empty.
pub fn read(path: &Path) -> Result<Yaml, TextError> {
    if path.metadata().is_ok_and(|metadata| metadata.len() > MAX_BYTES) {
        return Err(TextError::new(path, "is over 1 MiB, which is too much for a calibration"));
    }
    let file = TextFile::read(path)?;
    parse(&file.text).map_err(|(line, cause)| TextError { line, ..file.error(cause) })
}

/// As [`read`]. The error has the line at fault, if one is, and the cause.
pub fn parse(text: &str) -> Result<Yaml, (Option<usize>, String)> {
    let text = standardised(text);
    let invalid = |error: ScanError| {
        (Some(error.marker().line()), format!("is not valid YAML or JSON: {}", error.info()))
    };
    if !is_within_limits(&text).map_err(invalid)? {
        let limits = format!("over {MAX_NESTING} deep or has over {MAX_ALIASES} aliases");
        return Err((None, format!("is nested {limits}; write it plainly")));
    }
    let documents = YamlLoader::load_from_str(&text).map_err(invalid)?;
    let is_empty = |document: &Yaml| document.is_null() || document.is_badvalue();
    documents.into_iter().find(|document| !is_empty(document)).ok_or((None, "is empty".into()))
}

/// OpenCV begins with `%YAML:1.0`, and accepts `key:value`. Neither is YAML.
fn standardised(text: &str) -> String {
    if !text.trim_start().starts_with("%YAML") {
        return text.replace('\t', " ");
    }
    let line = |line: &str| match line.starts_with("%YAML") {
        true => "\n".into(),
        false => line.replacen(':', ": ", 1).replace('\t', " ") + "\n",
    };
    text.trim_start_matches(' ').lines().map(line).collect()
}

fn is_within_limits(text: &str) -> Result<bool, ScanError> {
    let mut parser = Parser::new_from_str(text);
    let mut nesting = 0;
    let mut aliases = 0;
    while nesting <= MAX_NESTING && aliases <= MAX_ALIASES {
        match parser.next_token()?.0 {
            Event::StreamEnd => return Ok(true),
            Event::SequenceStart(..) | Event::MappingStart(..) => nesting += 1,
            Event::SequenceEnd | Event::MappingEnd => nesting -= 1,
            Event::Alias(_) => aliases += 1,
            _ => {}
        }
    }
    Ok(false)
}

/// A number, even if it is in quotes.
pub fn number(node: &Yaml) -> Option<f64> {
    match node {
        Yaml::Integer(value) => Some(*value as f64),
        Yaml::String(text) => text.trim().parse().ok(),
        _ => node.as_f64(),
    }
}

/// The numbers of a list, of a list of rows, or of a matrix that keeps them under `data`.
pub fn numbers(node: &Yaml) -> Option<Vec<f64>> {
    match node {
        Yaml::Hash(_) => numbers(&node["data"]),
        Yaml::Array(items) => Some(items.iter().map(numbers).collect::<Option<Vec<_>>>()?.concat()),
        _ => Some(vec![number(node)?]),
    }
}

/// Exactly `N` [`numbers`].
pub fn array<const N: usize>(node: &Yaml) -> Option<[f64; N]> {
    numbers(node)?.try_into().ok()
}

/// The keys of a mapping that are text, each with its value.
pub fn entries(node: &Yaml) -> impl Iterator<Item = (&str, &Yaml)> {
    node.as_hash().into_iter().flatten().filter_map(|(key, value)| Some((key.as_str()?, value)))
}

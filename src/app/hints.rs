//! Turns the library's advice into the command line's.
//!
//! The library's errors and warnings name the field or argument to change, such as
//! `Topics::depth`. A user of the program can only change flags, so every message passes through
//! [`with_flags`] on its way to the terminal or the window. Warnings and reasons are plain strings,
//! so the translation works on text. The compiler checks [`FIELDS`], and tests check [`PHRASES`].

use bundleflow::output::OutputError;
use bundleflow::pipeline::{Options, PipelineError};
use bundleflow::source::camera::{CameraError, Request};
use bundleflow::source::{CalibrationOverride, SourceInfo, Topics};

/// A field as the library's messages spell it. This does not compile unless the field exists.
macro_rules! field {
    ($owner:ident :: $field:ident) => {{
        let _ = std::mem::offset_of!($owner, $field);
        concat!("`", stringify!($owner), "::", stringify!($field), "`")
    }};
}

/// The library's fields, each with the flag that sets it.
const FIELDS: &[(&str, &str)] = &[
    (field!(CalibrationOverride::intrinsics), "--intrinsics"),
    (field!(CalibrationOverride::depth_units_per_metre), "--depth-scale"),
    (field!(CalibrationOverride::calibration), "--config with a [calibration] table"),
    (field!(CalibrationOverride::camera), "--camera"),
    (field!(Options::ignore), "--ignore"),
    (field!(Options::base_from_camera), "--base-from-camera"),
    (field!(Topics::colour), "--colour-topic"),
    (field!(Topics::depth), "--depth-topic"),
    (field!(Request::serial), "--serial"),
    (field!(Request::size), "--resolution"),
    (field!(Request::rate_hz), "--fps"),
    (field!(Request::infrared), "--infrared"),
    (field!(Request::colour_exposure), "--exposure"),
];

/// Advice that takes more than a flag in place of a field. These are applied before [`FIELDS`].
const PHRASES: &[(&str, &str)] = &[
    ("pass `CalibrationOverride::intrinsics`", "pass --intrinsics fx,fy,cx,cy"),
    ("pass `CalibrationOverride::camera`", "name the camera, as in --camera d435"),
    ("the `depth` of `CalibrationOverride::calibration`", "a [calibration.depth] of --config"),
    ("turn `Topics::stereo` off", "use `--depth sensor`"),
    ("turn `Request::stereo` off", "use `--depth sensor`"),
    ("turn `Request::emitter` off", "pass `--emitter off`"),
    ("record with `Request::infrared`", "use `record --infrared`"),
    ("check the permissions of its device files", "run `bundleflow doctor`"),
    ("`source::open`", "`replay`"),
    ("`Backend::cpu`", "`--backend cpu`"),
    ("the `cuda` feature", "`--features cuda`"),
    ("the `realsense` feature", "`--features realsense`"),
    ("an .rrd target", "--rerun FILE.rrd"),
    ("`Settings::DEFAULT_TOML`", "`bundleflow config`"),
    ("pass `replace`", "pass --force"),
    ("pass `force`", "pass --force"),
    ("raise `max_diff_s`", "raise --max-diff"),
    ("raise `depth.max_m`", "raise its limit, as in --set depth.max_m=60"),
    ("a larger `fusion.voxel_m`", "a larger --voxel"),
    ("check the depth scale and", "check --depth-scale and"),
];

/// `message`, with flags and commands in place of the library's names.
pub fn with_flags(message: &str) -> String {
    let hints = PHRASES.iter().chain(FIELDS);
    hints.fold(message.to_owned(), |message, (library, program)| message.replace(library, program))
}

/// A copy of `info` whose warnings and calibration origin name flags.
pub fn source_info(info: &SourceInfo) -> SourceInfo {
    let mut info = info.clone();
    info.calibration_origin = with_flags(&info.calibration_origin);
    info.warnings.iter_mut().for_each(|warning| *warning = with_flags(warning));
    info
}

/// `error` with its causes, as the user should read it.
pub fn error(error: &anyhow::Error) -> String {
    let message = with_flags(&format!("{error:#}"));
    match remedy(error) {
        Some(remedy) => format!("{message}; {remedy}"),
        None => message,
    }
}

/// A remedy that only the program has, so that the library's message has no word to replace.
fn remedy(error: &anyhow::Error) -> Option<&'static str> {
    if let Some(OutputError::Taken(_) | OutputError::Busy(_)) = error.downcast_ref() {
        Some("--out chooses the folder")
    } else if let Some(CameraError::NoCamera) = error.downcast_ref() {
        Some("if one is plugged in, run `bundleflow doctor`")
    } else if let Some(PipelineError::NoCameraMotion(_)) = error.downcast_ref() {
        Some("use `--seed none`")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::path::{Path, PathBuf};

    /// Each file of the library under `folder`, with its code: no comments and no unit tests, and
    /// every string on one line.
    fn code_under(folder: &Path) -> Vec<(PathBuf, String)> {
        let mut files = Vec::new();
        for entry in std::fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            if ["src/app", "src/main.rs", "tests.rs"].iter().any(|end| path.ends_with(end)) {
                continue;
            }
            if path.is_dir() {
                files.extend(code_under(&path));
                continue;
            }
            let text = std::fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|&line| line != "mod tests {").map(str::trim_start);
            let code: Vec<_> = lines.filter(|line| !line.starts_with("//")).collect();
            files.push((path, code.join("\n").replace("\\\n", "")));
        }
        files
    }

    fn library_code() -> Vec<(PathBuf, String)> {
        code_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"))
    }

    fn library_lines(is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let mut found = Vec::new();
        for (path, code) in library_code() {
            let lines = code.lines().filter(|line| is_wanted(line));
            found.extend(lines.map(|line| format!("{}: {line}", path.display())));
        }
        found
    }

    #[test]
    fn the_library_names_no_flag_or_command() {
        let found = library_lines(|line| {
            let begins_name = |rest: &str| rest.starts_with(|c: char| c.is_lowercase() || c == '{');
            let has_flag = line.split("--").skip(1).any(begins_name);
            let has_command =
                ["`bundleflow ", "`replay", "`record "].iter().any(|c| line.contains(c));
            let runs_another_program = line.contains(".arg(") || line.contains(".args(");
            let is_toml_comment = line.starts_with("\"# ");
            (has_flag || has_command) && !runs_another_program && !is_toml_comment
        });
        assert!(found.is_empty(), "name the field, and add a hint for it: {found:#?}");
    }

    #[test]
    fn every_field_that_the_library_names_has_a_hint() {
        let owners = ["`CalibrationOverride::", "`Topics::", "`Request::", "`Options::ignore"];
        let found = library_lines(|line| {
            // The bag reader fills in `colour` or `depth`.
            let shown = with_flags(&line.replace("{noun}", "depth"));
            owners.iter().any(|owner| shown.contains(owner))
        });
        assert!(found.is_empty(), "add a hint: {found:#?}");
    }

    #[test]
    fn every_phrase_is_one_that_the_library_says() {
        let code: String = library_code().into_iter().map(|(_, code)| code).collect();
        let stale: Vec<_> = PHRASES.iter().filter(|(phrase, _)| !code.contains(phrase)).collect();
        assert!(stale.is_empty(), "{stale:#?}");
    }

    #[test]
    fn a_remedy_is_found_under_a_context() {
        let failure = anyhow::Error::from(OutputError::Taken("run/map.bfmap".into()));
        let shown = error(&failure.context("the run failed"));
        assert!(shown.contains("pass --force") && shown.contains("--out"), "{shown}");
    }
}

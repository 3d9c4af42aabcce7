//! Looks for a calibration among the files that lie beside a recording's images.

use super::folder::Folder;
use super::matrix::{intrinsics_from, read_intrinsics};
use crate::formats::yaml;
use crate::geometry::{Intrinsics, Size};
use crate::image::read_npy_numbers;
use crate::source::calibration::{DescribedCamera, StatedLens, StatedLenses};
use crate::source::calibration::{described_cameras, described_depth_scale};
use crate::util::columns::words;
use crate::util::text::{TextError, TextFile};
use std::path::{Path, PathBuf};

/// No more files are tried, since a recording may keep a pose or a note for each frame.
const MAX_FILES: usize = 64;
/// A file that holds one matrix is no longer than this.
const MAX_MATRIX_BYTES: u64 = 4096;
/// Each begins the name of a file or a folder that is meant to hold a calibration.
const TELLING_WORDS: [&str; 4] = ["cal", "cam", "intr", "param"];

struct Candidate {
    path: PathBuf,
    lens: Result<StatedLens, TextError>,
    /// The words of the file's name and of the camera's label, in lower case.
    words: Vec<String>,
}

impl Candidate {
    fn has(&self, wanted: &[&str]) -> bool {
        self.words.iter().any(|word| wanted.contains(&word.trim_end_matches(char::is_numeric)))
    }

    /// The colour camera ranks highest, and one that is named as another lowest.
    fn rank(&self) -> u8 {
        if self.has(&["color", "colour", "rgb"]) {
            2
        } else {
            u8::from(!self.has(&["depth", "ir", "infra", "infrared", "right"]))
        }
    }
}

/// The colour camera's lens for images of `size`, if a file states it.
pub fn lenses(
    folder: &Folder,
    size: Size,
    warnings: &mut Vec<String>,
) -> Result<Option<StatedLenses>, TextError> {
    let mut candidates: Vec<_> = files(folder).iter().flat_map(|path| cameras_in(path)).collect();
    // A broken file matters only if no other will do.
    let merit = |candidate: &Candidate| (candidate.rank(), candidate.lens.is_ok());
    let best = candidates.iter().map(merit).max();
    candidates.retain(|candidate| Some(merit(candidate)) == best);
    if let Some(only) = candidates.first().filter(|first| first.rank() == 0) {
        let path = only.path.display();
        warnings.push(format!("{path} is named for another camera, but is taken for colour's"));
    }
    // Kalibr and others number the cameras of one file from the main one.
    candidates.dedup_by(|later, first| later.path == first.path);
    let mut found: Option<(Intrinsics, PathBuf)> = None;
    for Candidate { path, lens, .. } in candidates {
        let lens = lens?.intrinsics(size, warnings).map_err(|cause| {
            let cause = cause.replace(&format!("{} ", path.display()), "");
            TextError::new(
                &path,
                format!("{cause}; correct it, or pass `CalibrationOverride::intrinsics`"),
            )
        })?;
        match &found {
            Some((first, other)) if !same_pinhole(first, &lens) => {
                return Err(TextError::new(
                    &path,
                    format!(
                        "states another camera than {} does; put `color` in the name of the right \
                         one, or pass `CalibrationOverride::intrinsics`",
                        other.display()
                    ),
                ));
            }
            // Of two files that agree, the one with a distortion says more.
            Some(_) if lens.is_pinhole() => {}
            _ => found = Some((lens, path)),
        }
    }
    Ok(found.map(|(lens, path)| StatedLenses::colour_only(lens, &path)))
}

/// The depth scale, and the file that states it beside a camera.
pub fn depth_scale(folder: &Folder) -> Option<(f64, PathBuf)> {
    files(folder).into_iter().filter(|path| is_document(path)).find_map(|path| {
        let document = yaml::read(&path).ok()?;
        described_cameras(&document, "").first()?;
        Some((described_depth_scale(&document)?, path))
    })
}

fn same_pinhole(a: &Intrinsics, b: &Intrinsics) -> bool {
    [a.fx - b.fx, a.fy - b.fy, a.cx - b.cx, a.cy - b.cy].iter().all(|error| error.abs() < 0.5)
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    extensions
        .iter()
        .any(|known| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(known)))
}

fn is_document(path: &Path) -> bool {
    has_extension(path, &["yaml", "yml", "json"])
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn has_telling_name(path: &Path) -> bool {
    let is_telling = |word: &str| word == "k" || TELLING_WORDS.iter().any(|w| word.starts_with(w));
    words(&stem(path)).any(is_telling)
}

/// The files that may hold a calibration, in the folder and in those that are named for one.
fn files(folder: &Folder) -> Vec<PathBuf> {
    let visible = |folder: &Folder| {
        let entries = folder.entries().filter(|(name, _)| !name.starts_with('.'));
        entries.map(|(_, path)| path.to_owned()).collect::<Vec<_>>()
    };
    let own = visible(folder);
    let children = own.iter().filter(|path| has_telling_name(path) && path.is_dir());
    let children = children.filter_map(|path| Folder::open(path).ok());
    let below: Vec<_> = children.flat_map(|child| visible(&child)).collect();
    let may_hold = |path: &PathBuf| {
        let is_small = || path.metadata().is_ok_and(|found| found.len() <= MAX_MATRIX_BYTES);
        (is_document(path) || has_extension(path, &["txt", "csv", "npy"]) && is_small())
            && path.is_file()
    };
    let (telling, others): (Vec<_>, Vec<_>) =
        own.into_iter().chain(below).partition(|path| has_telling_name(path));
    telling.into_iter().chain(others).filter(may_hold).take(MAX_FILES).collect()
}

/// A file that cannot be read counts as a broken camera if its name promises one.
fn cameras_in(path: &Path) -> Vec<Candidate> {
    let origin = path.display().to_string();
    let described = if is_document(path) {
        yaml::read(path).map(|document| described_cameras(&document, &origin))
    } else {
        matrix_in(path).and_then(|Intrinsics { fx, fy, cx, cy, .. }| {
            let (pinhole, distortion) = ([fx, fy, cx, cy], distortion_beside(path)?);
            let lens = StatedLens { origin, pinhole, distortion, ..StatedLens::default() };
            Ok(vec![DescribedCamera { label: String::new(), lens: Ok(lens) }])
        })
    };
    let candidate = |label: &str, lens| {
        let name = format!("{} {}", stem(path), label.to_lowercase());
        Candidate { path: path.into(), lens, words: words(&name).map(Into::into).collect() }
    };
    let is_pose = |word: &str| word.starts_with("pose") || word.starts_with("extr");
    match described {
        Ok(cameras) => (cameras.into_iter())
            .map(|camera| {
                candidate(&camera.label, camera.lens.map_err(|e| TextError::new(path, e)))
            })
            .collect(),
        Err(error) if has_telling_name(path) && !words(&stem(path)).any(is_pose) => {
            vec![candidate("", Err(error))]
        }
        Err(_) => Vec::new(),
    }
}

/// OpenCV's coefficients, which scripts save beside the matrix as `dist.txt` or the like.
fn distortion_beside(matrix: &Path) -> Result<Vec<f64>, TextError> {
    let stems = ["dist", "distortion", "dist_coeffs", "distCoeffs", "distortion_coefficients", "D"];
    let named =
        |stem| matrix.with_file_name(stem).with_extension(matrix.extension().unwrap_or_default());
    match stems.map(named).into_iter().find(|path| path.is_file()) {
        None => Ok(Vec::new()),
        Some(path) if has_extension(&path, &["npy"]) => {
            read_npy_numbers(&path).map_err(|error| TextError::new(&path, error.fault.to_string()))
        }
        Some(path) => TextFile::read_table(&path)?.numbers(),
    }
}

fn matrix_in(path: &Path) -> Result<Intrinsics, TextError> {
    let lens = if has_extension(path, &["npy"]) {
        let numbers = read_npy_numbers(path).map_err(|error| error.fault.to_string());
        numbers
            .and_then(|numbers| intrinsics_from(&numbers))
            .map_err(|e| TextError::new(path, e))?
    } else {
        read_intrinsics(path)?
    };
    // The identity has the form of a camera matrix, and is some frame's pose.
    if lens.fx == 1.0 {
        return Err(TextError::new(path, "holds the identity, which is no camera matrix"));
    }
    Ok(lens)
}

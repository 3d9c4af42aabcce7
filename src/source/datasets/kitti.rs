//! KITTI odometry's rectified pairs: `image_0/N.png`, `image_1/N.png`, `calib.txt`, `times.txt`.
//!
//! Cameras 0 and 1 are grey, and 2 and 3 are in colour. Poses are those of camera 0.

use super::common::folder::Folder;
use super::common::layout::{Layout, Listing};
use super::common::matrix::pose_from;
use super::common::numbered::{self, COLOUR_SUFFIXES, NumberedFiles};
use crate::eval::Trajectory;
use crate::geometry::{Intrinsics, Pose, Stamp};
use crate::source::SourceError;
use crate::source::calibration::StatedLenses;
use crate::source::units::STEREO_UNITS_PER_METRE;
use crate::util::text::{TextError, TextFile};
use std::path::PathBuf;

const LEFT: usize = 0;
const RIGHT: usize = 1;

pub(super) struct Kitti;

/// The number of the left camera, 0 or 2. The right camera has the next number.
fn left_camera(folder: &Folder) -> Option<usize> {
    let has = |camera: usize| folder.find(&format!("image_{camera}")).is_some();
    [0, 2].into_iter().find(|&left| has(left) && has(left + 1))
}

/// Splits the projection matrix of one `side` into its intrinsics and `camera_from_first`, where
/// the first camera is camera 0.
fn read_projection(folder: &Folder, side: usize) -> Result<(Intrinsics, Pose), TextError> {
    let name = format!("P{}:", left_camera(folder).unwrap_or(0) + side);
    let advice = format!(
        "a row `{name} fx 0 cx X 0 fy cy 0 0 0 1 0`, where X is 0 for the left camera and \
         -fx * baseline for the right"
    );
    let path = folder.path_of("calib.txt");
    if !path.exists() {
        return Err(TextError::new(&path, format!("is missing; write for each camera {advice}")));
    }
    let file = TextFile::read_table(&path)?;
    let row = file.rows().find(|row| row.fields().next() == Some(&name));
    let row = row.ok_or_else(|| file.error(format!("lacks {advice}")))?;
    let numbers = row.fields().skip(1).map(|field| row.number(field));
    match numbers.collect::<Result<Vec<_>, _>>()?[..] {
        [fx, 0.0, cx, x, 0.0, fy, cy, y, 0.0, 0.0, 1.0, z]
            if fx > 0.0 && fy > 0.0 && (x + y + z).is_finite() =>
        {
            Ok((
                Intrinsics::pinhole(fx, fy, cx, cy),
                Pose::translation((x - cx * z) / fx, (y - cy * z) / fy, z),
            ))
        }
        _ => Err(row.error(format!("is not {advice}"))),
    }
}

/// The stamp of each frame number, if there is a `times.txt`.
fn read_times(folder: &Folder) -> Result<Option<Vec<Stamp>>, TextError> {
    let Some(path) = folder.find("times.txt") else { return Ok(None) };
    let file = TextFile::read_table(path)?;
    let mut stamps = Vec::new();
    for row in file.rows() {
        let stamp = match row.numbers()?[..] {
            [seconds] if seconds.abs() < 4e9 => {
                Stamp::from_nanos((seconds * 1e6).round() as i64 * 1000)
            }
            _ => return Err(row.error("is not one time in seconds")),
        };
        if stamps.last().is_some_and(|&last| last >= stamp) {
            return Err(row.error("is not later than the row before; times must rise"));
        }
        stamps.push(stamp);
    }
    Ok(Some(stamps))
}

/// `poses.txt` in the folder or, as in the download, `poses/07.txt` for `sequences/07`.
fn poses_file(folder: &Folder) -> Option<PathBuf> {
    let in_download = |path: PathBuf| {
        let name = format!("poses/{}.txt", path.file_name()?.to_str()?);
        Some(path.parent()?.parent()?.join(name)).filter(|path| path.is_file())
    };
    folder.find("poses.txt").map(PathBuf::from).or_else(|| folder.aliases().find_map(in_download))
}

impl Layout for Kitti {
    fn title(&self) -> &'static str {
        "KITTI stereo folder"
    }

    fn recognises(&self, folder: &Folder) -> bool {
        left_camera(folder).is_some()
    }

    fn frames(&self, folder: &Folder, warnings: &mut Vec<String>) -> Result<Listing, SourceError> {
        let left_number = left_camera(folder).unwrap_or(0);
        let left = folder.child(&format!("image_{left_number}"))?;
        let right = folder.child(&format!("image_{}", left_number + 1))?;
        let files = |folder| NumberedFiles { folder, prefix: "", suffixes: COLOUR_SUFFIXES };
        let mut listing = numbered::frames(files(&left), files(&right), warnings)?;
        if let Some(times) = read_times(folder)? {
            for frame in &mut listing.frames {
                let number = numbered::number(frame.stamp);
                let cause = || {
                    format!(
                        "has {} rows, but there is a frame {number}; row N is the time of frame N",
                        times.len()
                    )
                };
                let too_few_rows = || TextError::new(&folder.path_of("times.txt"), cause());
                frame.stamp = *times.get(number).ok_or_else(too_few_rows)?;
            }
        }
        Ok(listing)
    }

    fn depth_units_per_metre(&self) -> f64 {
        STEREO_UNITS_PER_METRE
    }

    fn stated_lenses(&self, folder: &Folder) -> Result<Option<StatedLenses>, SourceError> {
        Ok(Some(StatedLenses::colour_only(
            read_projection(folder, LEFT)?.0,
            &folder.path_of("calib.txt"),
        )))
    }

    fn is_stereo(&self) -> bool {
        true
    }

    fn baseline_m(&self, folder: &Folder) -> Result<Option<f64>, SourceError> {
        let (left_intrinsics, left_from_first) = read_projection(folder, LEFT)?;
        let (right_intrinsics, right_from_first) = read_projection(folder, RIGHT)?;
        let baseline_m = left_from_first.translation.x - right_from_first.translation.x;
        let cause = if left_intrinsics != right_intrinsics {
            "gives the cameras unequal lenses; rectify both images to one"
        } else if baseline_m > 0.0 {
            return Ok(Some(baseline_m));
        } else {
            "does not put the second camera to the right; its fourth number is -fx * baseline"
        };
        Err(TextError::new(&folder.path_of("calib.txt"), cause).into())
    }

    /// Row N is the top three rows of the pose of frame N.
    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError> {
        let Some(path) = poses_file(folder) else { return Ok(None) };
        let file = TextFile::read_table(&path)?;
        let times = read_times(folder)?;
        let mut poses = Vec::new();
        let first_from_left = read_projection(folder, LEFT)?.1.inverse();
        for (row, number) in file.rows().zip(0..) {
            let mut numbers = row.numbers()?;
            if numbers.len() != 12 {
                return Err(row.error("is not a pose of 12 numbers: [R t] by rows").into());
            }
            numbers.extend([0.0, 0.0, 0.0, 1.0]);
            let pose = pose_from(&numbers).map_err(|cause| row.error(cause))?;
            let stamp = match &times {
                Some(times) => times.get(number as usize).copied(),
                None => Some(numbered::stamp(number)),
            };
            poses.extend(stamp.zip(pose.map(|pose| pose * first_from_left)));
        }
        Ok(Some(poses.into_iter().collect()))
    }
}

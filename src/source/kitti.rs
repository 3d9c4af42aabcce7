//! Rectified pairs as in KITTI odometry: `image_0/N.png`, `image_1/N.png`, `calib.txt`, `times.txt`.
//!
//! Cameras 0 and 1 are grey, and 2 and 3 are in colour. Poses are those of camera 0.

use super::SourceError;
use super::calibration::Stated;
use super::folder::Folder;
use super::layout::{Layout, Listing};
use super::matrix::pose_from;
use super::numbered::{self, COLOUR_ENDINGS, Series};
use super::units::STEREO_UNITS_PER_METRE;
use crate::eval::Trajectory;
use crate::geometry::{Intrinsics, Pose, Stamp};
use crate::util::text::{TextError, TextFile};
use std::path::PathBuf;

pub(super) struct Kitti;

/// The number of the left camera. The right one's is the next.
fn left_camera(folder: &Folder) -> Option<usize> {
    let has = |camera: usize| folder.find(&format!("image_{camera}")).is_some();
    [0, 2].into_iter().find(|&left| has(left) && has(left + 1))
}

/// The lens of the left or the right camera, and its `camera_from_camera_0`.
fn camera(folder: &Folder, side: usize) -> Result<(Intrinsics, Pose), TextError> {
    let name = format!("P{}:", left_camera(folder).unwrap_or(0) + side);
    let advice = format!(
        "a row `{name} fx 0 cx X 0 fy cy 0 0 0 1 0`, where X is 0 for the left camera and -fx * baseline for the right"
    );
    let path = folder.path_of("calib.txt");
    if !path.exists() {
        return Err(TextError::new(&path, format!("is missing; write for each camera {advice}")));
    }
    let file = TextFile::read(&path)?;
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

/// The stamp of each number, if they are listed.
fn times(folder: &Folder) -> Result<Option<Vec<Stamp>>, TextError> {
    let Some(path) = folder.find("times.txt") else { return Ok(None) };
    let (file, mut stamps) = (TextFile::read(path)?, Vec::new());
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

/// In the folder, or for `sequences/07` in `poses/07.txt`, as the download has them.
fn poses_file(folder: &Folder) -> Option<PathBuf> {
    let beside = |path: PathBuf| {
        let name = format!("poses/{}.txt", path.file_name()?.to_str()?);
        Some(path.parent()?.parent()?.join(name)).filter(|path| path.is_file())
    };
    folder.find("poses.txt").map(PathBuf::from).or_else(|| folder.aliases().find_map(beside))
}

impl Layout for Kitti {
    fn title(&self) -> &'static str {
        "KITTI stereo folder"
    }

    fn depth_units_per_metre(&self) -> f64 {
        STEREO_UNITS_PER_METRE
    }

    fn recognises(&self, folder: &Folder) -> bool {
        left_camera(folder).is_some()
    }

    fn frames(&self, folder: &Folder, warnings: &mut Vec<String>) -> Result<Listing, SourceError> {
        let first = left_camera(folder).unwrap_or(0);
        let [left, right] =
            [first, first + 1].map(|camera| folder.child(&format!("image_{camera}")));
        let (left, right) = (left?, right?);
        let series = |folder| Series { folder, prefix: "", endings: COLOUR_ENDINGS };
        let mut listing = numbered::frames(series(&left), series(&right), warnings)?;
        if let Some(times) = times(folder)? {
            for frame in &mut listing.frames {
                let number = numbered::number(frame.stamp);
                let cause = || {
                    format!(
                        "has {} rows, but there is a frame {number}; row N is the time of frame N",
                        times.len()
                    )
                };
                let short = || TextError::new(&folder.path_of("times.txt"), cause());
                frame.stamp = *times.get(number).ok_or_else(short)?;
            }
        }
        Ok(listing)
    }

    fn lenses(&self, folder: &Folder) -> Result<Option<Stated>, SourceError> {
        Ok(Some(Stated::lens(camera(folder, 0)?.0, &folder.path_of("calib.txt"))))
    }

    fn baseline_m(&self, folder: &Folder) -> Result<Option<f64>, SourceError> {
        let ((lens, left), (right_lens, right)) = (camera(folder, 0)?, camera(folder, 1)?);
        let cause = match left.translation.x - right.translation.x {
            _ if lens != right_lens => {
                "gives the cameras unequal lenses; rectify both images to one"
            }
            baseline_m if baseline_m > 0.0 => return Ok(Some(baseline_m)),
            _ => "does not put the second camera to the right; its fourth number is -fx * baseline",
        };
        Err(TextError::new(&folder.path_of("calib.txt"), cause).into())
    }

    /// Row N is the top three rows of the pose of frame N.
    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError> {
        let Some(path) = poses_file(folder) else { return Ok(None) };
        let (file, times, mut poses) = (TextFile::read(&path)?, times(folder)?, Vec::new());
        let first_from_left = camera(folder, 0)?.1.inverse();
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

//! ICL-NUIM's TUM-style download: `rgb/N.png`, `depth/N.png` and one `*.gt.freiburg`.
//!
//! Its camera has y up and a negative fy. The images are kept as they are, fy is taken as
//! positive, and the poses are mirrored in y to match.

use super::common::folder::{Folder, lower_case_name};
use super::common::layout::{Layout, Listing};
use super::common::numbered::{self, COLOUR_SUFFIXES, DEPTH_SUFFIXES, NumberedFiles};
use crate::eval::Trajectory;
use crate::geometry::Pose;
use crate::source::SourceError;
use crate::util::text::TextError;
use nalgebra::{Quaternion, UnitQuaternion};
use std::path::Path;

const NANOS_PER_SECOND: i64 = 1_000_000_000;

pub(super) struct IclNuim;

fn poses_path(folder: &Folder) -> Option<&Path> {
    folder.find_by(|name| name.ends_with(".gt.freiburg"))
}

impl Layout for IclNuim {
    fn title(&self) -> &'static str {
        "ICL-NUIM folder"
    }

    fn recognises(&self, folder: &Folder) -> bool {
        let is_named =
            || folder.aliases().any(|path| lower_case_name(&path).ends_with("_frei_png"));
        folder.find("rgb").and(folder.find("depth")).is_some()
            && (poses_path(folder).is_some() || is_named())
    }

    fn frames(&self, folder: &Folder, warnings: &mut Vec<String>) -> Result<Listing, SourceError> {
        numbered::frames(
            NumberedFiles { folder: &folder.child("rgb")?, prefix: "", suffixes: COLOUR_SUFFIXES },
            NumberedFiles { folder: &folder.child("depth")?, prefix: "", suffixes: DEPTH_SUFFIXES },
            warnings,
        )
    }

    fn depth_units_per_metre(&self) -> f64 {
        5000.0
    }

    fn known_camera(&self) -> Option<&'static str> {
        Some("ICL-NUIM")
    }

    /// The file is in TUM's format, but with a frame number in place of each stamp.
    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError> {
        let Some(path) = poses_path(folder) else { return Ok(None) };
        let stored = Trajectory::read(path)?;
        let poses = stored.poses().iter().map(|(at, pose)| {
            match u32::try_from(at.nanos / NANOS_PER_SECOND) {
                Ok(number) if at.nanos % NANOS_PER_SECOND == 0 => {
                    Ok((numbered::stamp(number), mirrored_in_y(pose)))
                }
                _ => {
                    let cause =
                        format!("a row begins with {at}, but must begin with a frame's number");
                    Err(TextError::new(path, cause).into())
                }
            }
        });
        poses.collect::<Result<_, _>>().map(Some)
    }
}

fn mirrored_in_y(pose: &Pose) -> Pose {
    let t = pose.translation;
    let q = pose.rotation;
    let rotation = UnitQuaternion::new_unchecked(Quaternion::new(q.w, -q.i, q.j, -q.k));
    Pose::from_parts([t.x, -t.y, t.z].into(), rotation)
}

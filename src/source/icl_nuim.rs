//! ICL-NUIM's TUM-style download: `rgb/N.png`, `depth/N.png` and one `*.gt.freiburg`.
//!
//! Its camera has y up and a negative fy. We keep the images, take fy as positive, and mirror the poses.

use super::SourceError;
use super::folder::{Folder, lower_case_name};
use super::layout::{Layout, Listing};
use super::numbered::{self, COLOUR_ENDINGS, DEPTH_ENDINGS, Series};
use crate::eval::Trajectory;
use crate::geometry::Pose;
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

    fn depth_units_per_metre(&self) -> f64 {
        5000.0
    }

    fn recognises(&self, folder: &Folder) -> bool {
        let named = || folder.aliases().any(|path| lower_case_name(&path).ends_with("_frei_png"));
        folder.find("rgb").and(folder.find("depth")).is_some()
            && (poses_path(folder).is_some() || named())
    }

    fn frames(&self, folder: &Folder, warnings: &mut Vec<String>) -> Result<Listing, SourceError> {
        numbered::frames(
            Series { folder: &folder.child("rgb")?, prefix: "", endings: COLOUR_ENDINGS },
            Series { folder: &folder.child("depth")?, prefix: "", endings: DEPTH_ENDINGS },
            warnings,
        )
    }

    fn camera(&self) -> Option<&'static str> {
        Some("ICL-NUIM")
    }

    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError> {
        let Some(path) = poses_path(folder) else { return Ok(None) };
        let stored = Trajectory::read(path)?;
        let poses = stored.poses().iter().map(|(at, pose)| {
            let number = u32::try_from(at.nanos / NANOS_PER_SECOND).ok();
            let number = number.filter(|_| at.nanos % NANOS_PER_SECOND == 0).ok_or_else(|| {
                TextError::new(
                    path,
                    format!("a row begins with {at}, but must with a frame's number"),
                )
            })?;
            Ok((numbered::stamp(number), mirrored_in_y(pose)))
        });
        poses.collect::<Result<_, _>>().map(Some)
    }
}

fn mirrored_in_y(pose: &Pose) -> Pose {
    let (t, q) = (pose.translation, pose.rotation);
    let rotation = UnitQuaternion::new_unchecked(Quaternion::new(q.w, -q.i, q.j, -q.k));
    Pose::from_parts([t.x, -t.y, t.z].into(), rotation)
}

//! Trajectories in the TUM, KITTI and EuRoC formats. A TUM row is `seconds tx ty tz qx qy qz qw`.

use super::associate::associate;
use super::stamped_rows::{in_time_order, parse_stamp};
use crate::geometry::{Pose, Stamp};
use crate::util::atomic::write_atomically;
use crate::util::text::{Row, TextError, TextFile};
use nalgebra::{Quaternion, UnitQuaternion};
use std::path::Path;

/// The tolerance on a quaternion's norm. It admits two decimals, but not the wrong columns.
const MAX_NORM_ERROR: f64 = 0.02;

/// A pose belongs to a frame if their stamps agree when rounded to milliseconds.
const SAME_FRAME_S: f64 = 0.001;

/// Poses `world_from_camera` at strictly increasing stamps. Every pose is finite.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Trajectory {
    poses: Vec<(Stamp, Pose)>,
}

/// Sorts by time, leaves out poses that are not finite, and keeps the last pose of each stamp.
impl FromIterator<(Stamp, Pose)> for Trajectory {
    fn from_iter<I: IntoIterator<Item = (Stamp, Pose)>>(poses: I) -> Self {
        let finite = |pose: &Pose| pose.to_homogeneous().iter().all(|v| v.is_finite());
        let mut poses: Vec<_> = poses.into_iter().filter(|(_, pose)| finite(pose)).collect();
        poses.reverse();
        poses.sort_by_key(|&(stamp, _)| stamp);
        poses.dedup_by_key(|&mut (stamp, _)| stamp);
        Self { poses }
    }
}

impl Trajectory {
    /// The comment that opens a written file, without a line ending.
    pub(crate) const TUM_HEADER: &str = "# timestamp tx ty tz qx qy qz qw";

    /// Reads a TUM file, whatever its separators, line endings and order of rows.
    ///
    /// A row with NaN, infinity or a zero quaternion stands for a moment without a pose.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, TextError> {
        let file = TextFile::read(path.as_ref())?;
        let mut poses = Vec::new();
        for row in file.rows() {
            if !row.is_heading() {
                poses.extend(parse_tum_row(row)?.map(|(stamp, pose)| (row, stamp, pose)));
            } else if row.fields().nth(4).is_some_and(|name| name.ends_with(['w', 'W'])) {
                return Err(row.error("the quaternion has w first; order it qx qy qz qw"));
            }
        }
        Ok(Self { poses: in_time_order(poses)? })
    }

    /// Writes a TUM file in the strict form that evo needs, replacing any existing file.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), TextError> {
        write_atomically(path.as_ref(), |file| file.write_all(self.to_tum().as_bytes()))
            .map_err(|error| TextError::new(path.as_ref(), format!("cannot be written: {error}")))
    }

    /// The text of a TUM file.
    pub fn to_tum(&self) -> String {
        let rows = self.poses.iter().map(|(stamp, pose)| Self::tum_line(*stamp, pose) + "\n");
        std::iter::once(format!("{}\n", Self::TUM_HEADER)).chain(rows).collect()
    }

    /// One row of a TUM file, without a line ending.
    pub fn tum_line(stamp: Stamp, world_from_camera: &Pose) -> String {
        format!("{stamp} {}", join_numbers(components(world_from_camera), " "))
    }

    /// The text of a KITTI file: the top three rows of each pose's matrix, and no stamps.
    pub fn to_kitti(&self) -> String {
        let row = |(_, pose): &(_, Pose)| {
            join_numbers(pose.to_homogeneous().transpose().iter().copied().take(12), " ") + "\n"
        };
        self.poses.iter().map(row).collect()
    }

    /// The text of a EuRoC file, with nanoseconds and w first. It has no velocities or biases.
    pub fn to_euroc(&self) -> String {
        let header = "#timestamp [ns],p_RS_R_x [m],p_RS_R_y [m],p_RS_R_z [m],\
                      q_RS_w [],q_RS_x [],q_RS_y [],q_RS_z []\n";
        let row = |(stamp, pose): &(Stamp, _)| {
            let [x, y, z, qx, qy, qz, qw] = components(pose);
            format!("{},{}\n", stamp.nanos, join_numbers([x, y, z, qw, qx, qy, qz], ","))
        };
        std::iter::once(header.into()).chain(self.poses.iter().map(row)).collect()
    }

    /// The stamps, each with its `world_from_camera`.
    pub fn poses(&self) -> &[(Stamp, Pose)] {
        &self.poses
    }

    /// How many of the frames taken at these increasing stamps have a pose.
    pub fn frames_with_pose(&self, frames: &[Stamp]) -> usize {
        associate(self.stamps(), frames.iter().copied(), SAME_FRAME_S).len()
    }

    pub(super) fn stamps(&self) -> impl Iterator<Item = Stamp> {
        self.poses.iter().map(|&(stamp, _)| stamp)
    }
}

/// The translation, then the quaternion with w last and not negative.
fn components(pose: &Pose) -> [f64; 7] {
    let t = pose.translation.vector;
    let q = pose.rotation.coords.normalize();
    let q = if q.w < 0.0 { -q } else { q };
    [t.x, t.y, t.z, q.x, q.y, q.z, q.w]
}

fn join_numbers(values: impl IntoIterator<Item = f64>, separator: &str) -> String {
    // Adding zero turns -0 into 0.
    values.into_iter().map(|v| format!("{:.9}", v + 0.0)).collect::<Vec<_>>().join(separator)
}

fn parse_tum_row(row: Row<'_>) -> Result<Option<(Stamp, Pose)>, TextError> {
    let fields: Vec<_> = row.fields().collect();
    let Ok([stamp, fields @ ..]) = <[&str; 8]>::try_from(&fields[..]) else {
        return Err(row.error(format!(
            "has {} fields, but a pose has 8: `seconds tx ty tz qx qy qz qw`, with decimal points",
            fields.len()
        )));
    };
    let stamp = parse_stamp(row, stamp)?;
    let values = fields.iter().map(|field| row.number(field)).collect::<Result<Vec<_>, _>>()?;
    let rotation = Quaternion::new(values[6], values[3], values[4], values[5]);
    let norm = rotation.norm();
    if norm == 0.0 || !values.iter().all(|v| v.is_finite()) {
        return Ok(None);
    }
    if (norm - 1.0).abs() > MAX_NORM_ERROR {
        return Err(row.error(format!(
            "the quaternion has length {norm:.3}, not 1; the last four fields must be qx qy qz qw"
        )));
    }
    let translation = [values[0], values[1], values[2]].into();
    Ok(Some((stamp, Pose::from_parts(translation, UnitQuaternion::new_normalize(rotation)))))
}

//! Trajectories in the TUM, KITTI and EuRoC formats. A TUM row is `seconds tx ty tz qx qy qz qw`.

use super::associate::associate;
use super::stamped_rows::{TimeUnit, in_time_order};
use crate::geometry::{Pose, Stamp};
use crate::util::atomic::write_atomically;
use crate::util::columns::{Columns, words};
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
        poses.sort_by_cached_key(|&(stamp, _)| stamp);
        poses.dedup_by_key(|&mut (stamp, _)| stamp);
        Self { poses }
    }
}

impl Trajectory {
    /// The comment that opens a written file, without a line ending.
    pub(crate) const TUM_HEADER: &str = "# timestamp tx ty tz qx qy qz qw";

    /// Reads a TUM file, whatever its separators, line endings, unit of time and order of rows.
    /// Columns that a heading names may come in any order and among others, as in EuRoC's files.
    ///
    /// A row with NaN, infinity or a zero quaternion stands for a moment without a pose.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, TextError> {
        let file = TextFile::read_table(path.as_ref())?;
        let columns = Columns::of(&file);
        let named = columns.as_ref().and_then(|columns| Some((columns, pose_columns(columns)?)));
        let rows: Vec<_> = match named {
            Some((columns, wanted)) if columns.count() > 8 || !wanted.is_sorted() => {
                columns.select(&file, wanted).collect::<Result<_, _>>()?
            }
            _ => tum_rows(&file)?,
        };
        let time_name = columns.as_ref().and_then(|columns| Some(columns.name(columns.time()?)));
        let unit = TimeUnit::of(time_name, rows.iter().map(|(_, fields)| fields[0]));
        let stated = |(columns, wanted): (&Columns, [usize; 8])| {
            words(columns.name(wanted[1])).find_map(|word| match word {
                "mm" => Some(1000.0),
                "cm" => Some(100.0),
                _ => None,
            })
        };
        let per_metre = named.and_then(stated).unwrap_or(1.0);
        let in_metres = |pose: Pose| {
            Pose::from_parts((pose.translation.vector / per_metre).into(), pose.rotation)
        };
        let mut poses = Vec::new();
        for (row, [stamp, fields @ ..]) in rows {
            let stamp = unit.parse_field(row, stamp)?;
            poses.extend(parse_pose(row, fields)?.map(|pose| (row, stamp, in_metres(pose))));
        }
        Ok(Self { poses: in_time_order(poses)? })
    }

    /// The poses of another frame, which is rigidly attached to that of these.
    pub fn of_attached(&self, own_from_other: &Pose) -> Self {
        self.poses.iter().map(|&(stamp, pose)| (stamp, pose * own_from_other)).collect()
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

/// The columns of the stamp, the translation and the quaternion, in TUM's order.
fn pose_columns(columns: &Columns) -> Option<[usize; 8]> {
    const POSITION: &[&str] = &["t", "p", "pos", "position", "trans", "translation"];
    const ROTATION: &[&str] = &["q", "quat", "quaternion", "orientation", "rot", "rotation"];
    // A name is a quantity and an axis, as in `tx`, `p_RS_R_x` or `pose.position.x`.
    let find = |quantities: &[&str], axis: char| {
        columns.find(|words| {
            let name = words.join("_");
            let Some(quantity) = name.strip_suffix(axis) else { return false };
            let mut words = quantity.split_terminator('_');
            match [words.next(), words.next_back()] {
                [None, _] => quantities == POSITION,
                ends => ends.iter().flatten().any(|word| quantities.contains(word)),
            }
        })
    };
    let [x, y, z] = ['x', 'y', 'z'].map(|axis| find(POSITION, axis));
    let [qx, qy, qz, qw] = ['x', 'y', 'z', 'w'].map(|axis| find(ROTATION, axis));
    Some([columns.time()?, x?, y?, z?, qx?, qy?, qz?, qw?])
}

fn tum_rows(file: &TextFile) -> Result<Vec<(Row<'_>, [&str; 8])>, TextError> {
    let mut rows = Vec::new();
    for row in file.rows() {
        let fields: Vec<_> = row.fields().collect();
        if row.is_heading() {
            if fields.get(4).is_some_and(|name| name.ends_with(['w', 'W'])) {
                return Err(row.error("the quaternion has w first; order it qx qy qz qw"));
            }
            continue;
        }
        let Ok(eight) = <[&str; 8]>::try_from(&fields[..]) else {
            return Err(row.error(format!(
                "has {} fields, but a pose has 8: `seconds tx ty tz qx qy qz qw`, with decimal \
                 points; or name the columns so in a heading",
                fields.len()
            )));
        };
        rows.push((row, eight));
    }
    Ok(rows)
}

fn parse_pose(row: Row<'_>, fields: [&str; 7]) -> Result<Option<Pose>, TextError> {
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
    Ok(Some(Pose::from_parts(translation, UnitQuaternion::new_normalize(rotation))))
}

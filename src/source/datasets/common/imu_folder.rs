//! An IMU as EuRoC keeps it: `imu0/data.csv`, and `imu0/sensor.yaml` with its extrinsics and noise.

use super::folder::Folder;
use super::matrix::pose_from;
use crate::eval::TimeUnit;
use crate::formats::yaml::{self, Yaml};
use crate::geometry::{ImuCalibration, ImuNoise, ImuSample, Pose};
use crate::source::SourceError;
use crate::util::columns::Columns;
use crate::util::text::{Row, TextError, TextFile};
use std::path::Path;

pub const NAME: &str = "imu0";

/// Reads the IMU's folder in `parent`.
pub fn read(
    parent: &Folder,
    colour_from_body: impl FnOnce() -> Result<Pose, SourceError>,
) -> Result<(ImuCalibration, Vec<ImuSample>), SourceError> {
    let folder = parent.child(NAME)?;
    let mut calibration = ImuCalibration::default();
    if let Some(path) = folder.find("sensor.yaml") {
        let document = yaml::read(path)?;
        calibration.colour_from_imu =
            Some(colour_from_body()? * body_from_sensor(&document, path)?);
        calibration.noise = ImuNoise::from_named(|key| yaml::number(&document[key]));
    }
    let path = folder.path_of("data.csv");
    let file = TextFile::read_table(&path)?;
    let mut rows = imu_rows(&file);
    // A recorder that was killed leaves half a row.
    rows.pop_if(|last| last.is_err() && !file.text.ends_with('\n'));
    let rows = rows.into_iter().collect::<Result<Vec<_>, _>>()?;
    if rows.is_empty() {
        return Err(TextError::new(&path, "has no readings").into());
    }
    let unit = TimeUnit::of(None, rows.iter().map(|(_, fields)| fields[0]));
    let samples = rows.into_iter().map(|(row, [stamp, readings @ ..])| {
        let [wx, wy, wz, ax, ay, az] = readings.map(|field| row.number(field));
        let stamp = unit.parse_field(row, stamp)?;
        Ok(ImuSample::new(stamp, Some([wx?, wy?, wz?]), Some([ax?, ay?, az?])))
    });
    Ok((calibration, samples.collect::<Result<_, TextError>>()?))
}

/// The `T_BS` of any sensor's `sensor.yaml`, which was read from `path`.
pub fn body_from_sensor(document: &Yaml, path: &Path) -> Result<Pose, TextError> {
    let numbers = yaml::numbers(&document["T_BS"]).unwrap_or_default();
    let pose = pose_from(&numbers).and_then(|pose| pose.ok_or("is not finite".into()));
    pose.map_err(|cause| TextError::new(path, format!("`T_BS` {cause}")))
}

/// Each row as `nanoseconds, wx, wy, wz, ax, ay, az`, which is their order unless a heading differs.
fn imu_rows(file: &TextFile) -> Vec<Result<(Row<'_>, [&str; 7]), TextError>> {
    let named = Columns::of(file).and_then(|columns| {
        let find = |quantity, axis| {
            columns.find(|words| words.first() == Some(&quantity) && words.last() == Some(&axis))
        };
        let [[wx, wy, wz], [ax, ay, az]] =
            ["w", "a"].map(|quantity| ["x", "y", "z"].map(|axis| find(quantity, axis)));
        Some(columns.select(file, [columns.time()?, wx?, wy?, wz?, ax?, ay?, az?]).collect())
    });
    named.unwrap_or_else(|| {
        let rows = file.rows().filter(|row| !row.is_heading()).map(|row| {
            let fields = row.fields().collect::<Vec<_>>().try_into();
            Ok((
                row,
                fields.map_err(|_| row.error("must be `nanoseconds, wx, wy, wz, ax, ay, az`"))?,
            ))
        });
        rows.collect()
    })
}

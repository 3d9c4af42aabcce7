//! Writes a folder in the layout of TUM RGB-D, with its calibration.

use super::RecordingError;
use crate::eval::{MAX_DIFF_S, Trajectory, associate};
use crate::geometry::{Calibration, ImuSample, Pose, Stamp};
use crate::image::{RgbdImage, write_colour, write_depth};
use crate::source::CalibrationFile;
use crossbeam::queue::SegQueue;
use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

/// Writes the images of frames, from any thread and in any order, and then the files that list them.
#[derive(Debug)]
pub struct TumWriter {
    path: PathBuf,
    colour_extension: String,
    camera: Option<String>,
    /// The colour stamp and the depth stamp of each frame that was written.
    stamps: SegQueue<(Stamp, Stamp)>,
}

impl TumWriter {
    /// Creates the folder, which must be new or empty. `colour_extension` is `png` or `jpg`.
    pub fn create(
        path: impl Into<PathBuf>,
        colour_extension: &str,
    ) -> Result<Self, RecordingError> {
        let path: PathBuf = path.into();
        // The folder is created before it is checked, since `new/../old` resolves only then.
        let entries = fs::create_dir_all(&path).and_then(|()| fs::read_dir(&path));
        match entries.map(|mut entries| entries.next().is_some()) {
            Ok(true) => return Err(RecordingError::NotEmpty(path)),
            Err(cause) => return Err(RecordingError::Unusable { path, cause }),
            Ok(false) => {}
        }
        for name in ["rgb", "depth"] {
            fs::create_dir_all(path.join(name)).map_err(|e| RecordingError::write(&path, e))?;
        }
        Ok(Self {
            path,
            colour_extension: colour_extension.into(),
            camera: None,
            stamps: SegQueue::new(),
        })
    }

    /// Sets the name of the device, from which a replay chooses its preset.
    pub fn with_camera(self, camera: Option<String>) -> Self {
        Self { camera, ..self }
    }

    /// Saves the two images of a frame. Depth is lossless. A stereo frame without depth is an error.
    pub fn write(&self, stamp: Stamp, image: &RgbdImage) -> Result<(), RecordingError> {
        if image.pair().is_some() {
            return Err(RecordingError::NoDepth);
        }
        let colour = format!("rgb/{stamp}.{}", self.colour_extension);
        write_colour(self.path.join(colour), image.colour())?;
        write_depth(self.path.join(format!("depth/{stamp}.png")), image.depth())?;
        self.stamps.push((stamp, image.depth_stamp(stamp)));
        Ok(())
    }

    /// Saves an IMU in the form that EuRoC has, with the camera as the body. A sample is left out unless
    /// it has both readings.
    pub fn write_imu(
        &self,
        colour_from_imu: &Pose,
        samples: impl IntoIterator<Item = ImuSample>,
    ) -> Result<(), RecordingError> {
        let row = |sample: ImuSample| {
            let readings = [sample.gyro_rad_per_s?, sample.accel_m_per_s2?];
            let fields = readings.as_flattened().iter().map(|value| format!(",{value:.6}"));
            Some(format!("{}{}\n", sample.stamp, String::from_iter(fields)))
        };
        let rows = String::from_iter(samples.into_iter().filter_map(row));
        let by_rows = colour_from_imu.to_matrix().transpose();
        let files = [
            ("data.csv", format!("#timestamp,w_x,w_y,w_z,a_x,a_y,a_z\n{rows}")),
            (
                "sensor.yaml",
                format!("T_BS:\n  cols: 4\n  rows: 4\n  data: {:.9?}\n", by_rows.as_slice()),
            ),
        ];
        let folder = self.path.join("imu0");
        let write = |(name, text): &(&str, String)| fs::write(folder.join(name), text);
        let written = fs::create_dir_all(&folder).and_then(|()| files.iter().try_for_each(write));
        written.map_err(|cause| RecordingError::write(&folder, cause))
    }

    /// Writes the calibration and the lists of frames. Until then, the folder is not a recording.
    pub fn finish(
        self,
        calibration: &Calibration,
        reference: Option<&Trajectory>,
    ) -> Result<(), RecordingError> {
        let write = |name: &str, text: String| {
            let path = self.path.join(name);
            fs::write(&path, text).map_err(|cause| RecordingError::write(path, cause))
        };
        if let Some(reference) = reference {
            reference.write(self.path.join("groundtruth.txt"))?;
        }
        write("calibration.toml", CalibrationFile::text(calibration, self.camera.as_deref()))?;
        let (colour_stamps, depth_stamps): (Vec<_>, _) =
            BTreeMap::from_iter(self.stamps).into_iter().unzip();
        let depth_stamps = listed_depth_stamps(&colour_stamps, depth_stamps);
        let streams =
            [("depth", "png", &depth_stamps), ("rgb", &self.colour_extension, &colour_stamps)];
        for (stream, extension, stamps) in streams {
            // Both images of a frame are named after its colour stamp.
            let row = |(stamp, name)| format!("{stamp} {stream}/{name}.{extension}\n");
            let rows: String = stamps.iter().zip(&colour_stamps).map(row).collect();
            write(&format!("{stream}.txt"), format!("# timestamp filename\n{rows}"))?;
        }
        Ok(())
    }
}

/// Depth keeps its own stamps only if a reader would associate them into the same frames.
fn listed_depth_stamps(colour: &[Stamp], depth: Vec<Stamp>) -> Vec<Stamp> {
    let pairs = associate(colour.iter().copied(), depth.iter().copied(), MAX_DIFF_S);
    let pairs_alike =
        depth.is_sorted_by(|a, b| a < b) && pairs.into_iter().eq((0..colour.len()).map(|i| (i, i)));
    if pairs_alike { depth } else { colour.to_vec() }
}

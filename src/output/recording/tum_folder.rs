//! A folder in the layout of TUM RGB-D, with its calibration.

use super::RecordingError;
use crate::eval::{MAX_DIFF_S, Trajectory, associate};
use crate::geometry::{Calibration, Stamp};
use crate::image::{RgbdImage, write_colour, write_depth};
use crossbeam::queue::SegQueue;
use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

/// Writes frames, from any thread and in any order, and then their lists.
#[derive(Debug)]
pub struct TumWriter {
    path: PathBuf,
    colour_extension: String,
    camera: Option<String>,
    /// When each frame's colour and depth were taken.
    taken: SegQueue<(Stamp, Stamp)>,
}

impl TumWriter {
    /// Starts a folder, which must be new or empty. `colour_extension` is `png` or `jpg`.
    pub fn create(
        path: impl Into<PathBuf>,
        colour_extension: &str,
    ) -> Result<Self, RecordingError> {
        let path: PathBuf = path.into();
        // Made first, since a path such as `new/../old` leads nowhere until then.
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
            taken: SegQueue::new(),
        })
    }

    /// The same, keeping the device's name, by which its preset is chosen.
    pub fn with_camera(self, camera: Option<String>) -> Self {
        Self { camera, ..self }
    }

    /// Saves the two images of a frame. Depth is kept exactly. A stereo frame needs its depth first.
    pub fn write(&self, stamp: Stamp, image: &RgbdImage) -> Result<(), RecordingError> {
        if image.pair().is_some() {
            return Err(RecordingError::NoDepth);
        }
        let colour = format!("rgb/{stamp}.{}", self.colour_extension);
        write_colour(self.path.join(colour), image.colour())?;
        write_depth(self.path.join(format!("depth/{stamp}.png")), image.depth())?;
        self.taken.push((stamp, image.depth_stamp(stamp)));
        Ok(())
    }

    /// Lists the frames that were saved. Until then, the folder is not taken for a recording.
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
        let name =
            self.camera.as_deref().map(|name| format!("camera = {}\n", toml::Value::from(name)));
        let lenses = toml::to_string(calibration).expect("it is plain data");
        write("calibration.toml", name.unwrap_or_default() + &lenses)?;
        let (stamps, depth): (Vec<_>, _) = BTreeMap::from_iter(self.taken).into_iter().unzip();
        let depth_stamps = depth_stamps(&stamps, depth);
        let streams =
            [("depth", "png", &depth_stamps[..]), ("rgb", &self.colour_extension, &stamps)];
        for (stream, extension, taken) in streams {
            let row = |(at, name)| format!("{at} {stream}/{name}.{extension}\n");
            let rows = taken.iter().zip(&stamps).map(row);
            let text = format!("# timestamp filename\n{}", rows.collect::<String>());
            write(&format!("{stream}.txt"), text)?;
        }
        Ok(())
    }
}

/// Depth keeps its own stamps only if they pair the images as they were.
fn depth_stamps(colour: &[Stamp], depth: Vec<Stamp>) -> Vec<Stamp> {
    let pairs = associate(colour.iter().copied(), depth.iter().copied(), MAX_DIFF_S);
    let is_kept =
        depth.is_sorted_by(|a, b| a < b) && pairs.into_iter().eq((0..colour.len()).map(|i| (i, i)));
    if is_kept { depth } else { colour.to_vec() }
}

//! The trait of a data set that keeps each image in a file, and the list of those files.

use super::folder::Folder;
use crate::eval::{MAX_DIFF_S, Trajectory, associate};
use crate::geometry::Stamp;
use crate::source::calibration::StatedLenses;
use crate::source::{SourceError, unpaired};
use std::path::{Path, PathBuf};

/// Where a data set keeps its images, its calibration and its reference poses in a folder.
pub trait Layout {
    /// The name that the user sees.
    fn title(&self) -> &'static str;

    /// Whether `folder` has this layout. This should need little more than the files' names.
    fn recognises(&self, folder: &Folder) -> bool;

    /// Lists at least one frame, with strictly increasing stamps.
    fn frames(&self, folder: &Folder, warnings: &mut Vec<String>) -> Result<Listing, SourceError>;

    /// The customary depth scale, for a folder that states none.
    fn depth_units_per_metre(&self) -> f64;

    /// Whether people's own recordings take this layout, so that its depth scale is only a guess.
    fn is_home_made(&self) -> bool {
        false
    }

    /// The depth scale that the folder's files state, and the file that states it.
    fn stated_depth_scale(&self, _folder: &Folder) -> Result<Option<(f64, PathBuf)>, SourceError> {
        Ok(None)
    }

    /// The intrinsics and extrinsics that the folder's files state.
    fn stated_lenses(&self, _folder: &Folder) -> Result<Option<StatedLenses>, SourceError> {
        Ok(None)
    }

    /// The title in `config/cameras.toml` of the camera, if the whole data set has only one.
    fn known_camera(&self) -> Option<&'static str> {
        None
    }

    /// Whether a frame's second image is the right one of a rectified pair, and not depth.
    fn is_stereo(&self) -> bool {
        false
    }

    /// The baseline of that pair. A stereo layout must give one.
    fn baseline_m(&self, _folder: &Folder) -> Result<Option<f64>, SourceError> {
        Ok(None)
    }

    /// The reference poses as `world_from_camera`, with x right, y down and z forward, on the
    /// frames' clock.
    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError>;
}

/// The two image files of a frame.
pub struct FrameFiles {
    pub stamp: Stamp,
    pub colour: PathBuf,
    /// The depth image or, in a stereo layout, the right image.
    pub depth: PathBuf,
    /// How long after the colour image the depth image was taken.
    pub depth_delay_s: f64,
}

/// The frames of a folder.
pub struct Listing {
    pub frames: Vec<FrameFiles>,
    /// How many colour and how many depth images are in no frame.
    pub unpaired: [usize; 2],
}

impl Listing {
    /// Associates colour with depth by their stamps. Returns `None` if no two are close enough.
    pub fn by_time(
        [colour, depth]: [&[(Stamp, impl AsRef<Path>)]; 2],
        warnings: &mut Vec<String>,
    ) -> Option<Self> {
        let pairs = associate(colour.iter().map(|c| c.0), depth.iter().map(|d| d.0), MAX_DIFF_S);
        if pairs.is_empty() {
            return None;
        }
        let frames = pairs.iter().map(|&(c, d)| FrameFiles {
            stamp: colour[c].0,
            colour: colour[c].1.as_ref().into(),
            depth: depth[d].1.as_ref().into(),
            depth_delay_s: depth[d].0.seconds_since(colour[c].0),
        });
        let counts = [colour.len(), depth.len()];
        let unpaired = unpaired::count(counts, pairs.len(), MAX_DIFF_S, warnings);
        Some(Self { frames: frames.collect(), unpaired })
    }

    pub fn stamps(&self) -> Vec<Stamp> {
        self.frames.iter().map(|frame| frame.stamp).collect()
    }
}

impl From<Vec<FrameFiles>> for Listing {
    fn from(frames: Vec<FrameFiles>) -> Self {
        Self { frames, unpaired: [0; 2] }
    }
}

//! What a caller chooses about a run, apart from its settings.

use super::error::PipelineError;
use crate::geometry::Size;
use crate::image::Image;
use crate::map::file::SavedMap;
use std::path::PathBuf;

/// How a run goes. Of these, only `map` and `ignore` change what a replay finds.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// Drop the frames that there is no time for; `run` also plays a recording at its own speed.
    /// No stage then waits for feedback, so the run does not repeat. A live camera implies it.
    pub realtime: bool,
    /// Put each frame's mask of what moves in its report.
    pub masks: bool,
    /// Put each frame's debug data in its report.
    pub inspect: bool,
    /// Begin anywhere in this map. Its file is only read.
    pub map: Option<SavedMap>,
    /// Leave that map as it is, and report no pose until the camera has been found in it.
    pub localize_only: bool,
    /// Write the map to this file, now and then and at the end, unless `localize_only` is set. It
    /// replaces any file that is there, but may not be that of `map`.
    pub save_map: Option<PathBuf>,
    /// The pixels of the colour images, as captured, that are never to be used: a part of the robot,
    /// say. It has their size.
    pub ignore: Option<Image<bool>>,
}

impl Options {
    /// Refuses what a run over colour images of this `size` would refuse.
    pub fn check(&self, size: Size) -> Result<(), PipelineError> {
        match &self.ignore {
            Some(mask) if mask.size() != size => Err(PipelineError::IgnoreSize(mask.size(), size)),
            Some(mask) if !mask.pixels().contains(&false) => Err(PipelineError::AllIgnored),
            _ => Ok(()),
        }
    }
}

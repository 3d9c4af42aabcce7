//! What every folder layout provides, and the source that replays any of them.

use super::calibration::{self, CalibrationOverride};
use super::folder::Folder;
use super::{PendingFrame, Source, SourceError, SourceInfo, frame_folder, tum};
use crate::eval::Trajectory;
use crate::geometry::{Intrinsics, Size, Stamp};
use crate::image::{RgbdImage, read_colour, read_depth};
use std::path::{Path, PathBuf};

/// One way of keeping a recording as image files.
pub(super) trait Layout {
    /// Its name, for people.
    fn title(&self) -> &'static str;

    /// The depth scale that is customary in it.
    fn depth_units_per_metre(&self) -> f64;

    /// Whether `folder` looks like it, by names alone.
    fn recognises(&self, folder: &Folder) -> bool;

    /// At least one frame, with strictly rising stamps.
    fn frames(
        &self,
        folder: &Folder,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<FrameFiles>, SourceError>;

    /// The lens in the layout's own calibration file, and that file.
    fn lens(&self, _folder: &Folder) -> Result<Option<(Intrinsics, PathBuf)>, SourceError> {
        Ok(None)
    }

    /// The reference poses as they are stored.
    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError>;
}

const LAYOUTS: [&dyn Layout; 2] = [&tum::Tum, &frame_folder::FrameFolder];

/// How many entries of an unknown folder are searched for a recording to suggest.
const MAX_SEARCHED: usize = 100;

pub(super) fn recognise(path: &Path) -> Result<(&'static dyn Layout, Folder), SourceError> {
    let layout_of = |folder: &Folder| LAYOUTS.into_iter().find(|layout| layout.recognises(folder));
    let folder = if path.is_file() { None } else { Some(Folder::open(path)?) };
    let folder = match (folder.as_ref().and_then(layout_of), folder) {
        (Some(layout), Some(folder)) => return Ok((layout, folder)),
        (_, folder) => folder,
    };
    let around = path.parent().map(|p| if p == Path::new("") { Path::new(".") } else { p });
    let inside = folder.iter().flat_map(Folder::entries).map(|(_, path)| path).take(MAX_SEARCHED);
    let nearby = (inside.chain(around))
        .find(|path| Folder::open(path).is_ok_and(|folder| layout_of(&folder).is_some()));
    Err(SourceError::UnknownLayout { path: path.into(), nearby: nearby.map(Path::to_owned) })
}

pub(super) struct FrameFiles {
    pub stamp: Stamp,
    pub colour: PathBuf,
    pub depth: PathBuf,
}

impl FrameFiles {
    fn decode(&self) -> Result<RgbdImage, SourceError> {
        let depth = read_depth(&self.depth)?;
        RgbdImage::new(read_colour(&self.colour)?, depth).map_err(|cause| SourceError::Mismatch {
            colour: self.colour.clone(),
            depth: self.depth.clone(),
            cause,
        })
    }
}

pub(super) struct FolderSource {
    info: SourceInfo,
    frames: std::iter::Enumerate<std::vec::IntoIter<FrameFiles>>,
}

impl FolderSource {
    pub fn open(path: &Path, given: &CalibrationOverride) -> Result<Self, SourceError> {
        let (layout, folder) = recognise(path)?;
        let mut warnings = Vec::new();
        let frames = layout.frames(&folder, &mut warnings)?;
        let size = first_size(&frames)?;
        let (calibration, calibration_origin) =
            calibration::choose(layout, &folder, size, given, &mut warnings)?;
        let info = SourceInfo {
            format: layout.title().into(),
            size,
            calibration,
            calibration_origin,
            camera: None,
            frames: Some(frames.len()),
            streams: Vec::new(),
            warnings,
        };
        Ok(Self { info, frames: frames.into_iter().enumerate() })
    }
}

/// The size of the first frame that decodes.
fn first_size(frames: &[FrameFiles]) -> Result<Size, SourceError> {
    let later = |error| frames[1..].iter().find_map(|frame| frame.decode().ok()).ok_or(error);
    let image = frames[0].decode().or_else(later);
    image.map(|image| image.size()).map_err(|error| SourceError::NoReadableFrame(Box::new(error)))
}

impl Source for FolderSource {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        let (position, files) = self.frames.next()?;
        let expected = self.info.size;
        Some(PendingFrame::new(position, files.stamp, move || {
            let image = files.decode()?;
            match image.size() {
                found if found == expected => Ok(image),
                found => Err(SourceError::SizeChanged { path: files.colour, expected, found }),
            }
        }))
    }
}

//! Recognises a recording's format from its path, and opens it.

use super::datasets::{self, Dataset, Folder};
use super::ros::Bag;
use super::{CalibrationOverride, Source, SourceError, Topics, Unknown, checks};
use crate::eval::Trajectory;
use crate::geometry::Stamp;
use std::path::Path;

/// How many entries of an unrecognised folder are searched for a recording to suggest.
const MAX_SEARCHED: usize = 100;

/// A recording that has been recognised, but not yet read.
enum Recording {
    Bag(Bag),
    Dataset(Box<dyn Dataset>),
}

impl Recording {
    fn find(path: &Path, prefer_stereo: bool) -> Option<Self> {
        let dataset = || datasets::find(path, prefer_stereo).map(Self::Dataset);
        Bag::find(path).map(Self::Bag).or_else(dataset)
    }

    /// As [`Self::find`], but with an error that suggests a recording just inside or above `path`.
    fn detect(path: &Path, prefer_stereo: bool) -> Result<Self, SourceError> {
        if let Some(recording) = Self::find(path, prefer_stereo) {
            return Ok(recording);
        }
        let folder = if path.is_file() { None } else { Some(Folder::open(path)?) };
        let children = folder.iter().flat_map(Folder::entries).map(|(_, child)| child);
        let parent = path.parent().map(|p| if p == Path::new("") { Path::new(".") } else { p });
        let mut candidates = children.take(MAX_SEARCHED).chain(parent);
        let nearby = candidates.find(|candidate| Self::find(candidate, false).is_some());
        let nearby = nearby.map(Path::to_owned);
        Err(SourceError::UnknownLayout {
            path: path.into(),
            nearby,
            found: folder.as_ref().map(Folder::summary),
        })
    }
}

/// Fails unless `path` is a recording of a known format. It reads little more than names.
pub fn recognise(path: impl AsRef<Path>) -> Result<(), SourceError> {
    match Recording::detect(path.as_ref(), false)? {
        // Reading it fails at once, and says why.
        Recording::Bag(bag) if bag.is_one_in_name_only() => bag.stamps().map(drop),
        _ => Ok(()),
    }
}

/// Opens a recording of any known format. A bag is read through once, to index it. A few frames
/// are decoded, to check the calibration against them.
pub fn open(
    path: impl AsRef<Path>,
    calibration: &CalibrationOverride,
) -> Result<Box<dyn Source>, SourceError> {
    open_topics(path, calibration, &Topics::default())
}

/// As [`open`], with a choice of streams. Only a bag has topics to choose by name.
pub fn open_topics(
    path: impl AsRef<Path>,
    calibration: &CalibrationOverride,
    topics: &Topics,
) -> Result<Box<dyn Source>, SourceError> {
    let (source, unknown) = survey(path, calibration, topics)?;
    unknown.colour.or(unknown.units).or(unknown.lenses).map_or(Ok(source), Err)
}

/// As [`open_topics`], but an incomplete calibration is not an error: the missing parts are
/// returned. Use it to describe a recording, not to track it.
pub fn survey(
    path: impl AsRef<Path>,
    calibration: &CalibrationOverride,
    topics: &Topics,
) -> Result<(Box<dyn Source>, Unknown), SourceError> {
    let path = path.as_ref();
    let mut unknown = Unknown::default();
    let mut source = match Recording::detect(path, topics.stereo)? {
        Recording::Bag(bag) => bag.open(calibration, topics, &mut unknown)?,
        Recording::Dataset(dataset) => {
            let mut source = dataset.open(calibration, &mut unknown)?;
            if topics.colour.is_some() || topics.depth.is_some() {
                let path = path.display();
                let warning = format!("{path} is not a bag, so the choice of topics is ignored");
                source.info.warnings.push(warning);
            }
            source
        }
    };
    if topics.stereo && source.info.baseline_m.is_none() {
        return Err(SourceError::NoStereoPair { path: path.into() });
    }
    if let Some(model) = calibration.camera {
        source.info.camera = Some(model.title().into());
    }
    checks::examine(&mut source, calibration, &unknown);
    Ok((Box::new(source), unknown))
}

/// The reference (ground-truth) poses of a recording as `world_from_camera`, if it has any.
pub fn reference(path: impl AsRef<Path>) -> Result<Option<Trajectory>, SourceError> {
    match Recording::detect(path.as_ref(), false)? {
        Recording::Bag(_) => Ok(None),
        Recording::Dataset(dataset) => dataset.reference(),
    }
}

/// The stamps of a recording's frames. This needs neither a calibration nor readable images.
pub fn frame_stamps(path: impl AsRef<Path>) -> Result<Vec<Stamp>, SourceError> {
    match Recording::detect(path.as_ref(), false)? {
        Recording::Bag(bag) => bag.stamps(),
        Recording::Dataset(dataset) => dataset.frame_stamps(),
    }
}

//! Recognises a recording's format from its path, and opens it.

use super::cameras::KnownCamera;
use super::{CalibrationOverride, Source, SourceError, Topics, Unknown, layout, ros, sens};
use crate::eval::Trajectory;
use crate::geometry::Stamp;
use std::path::Path;

/// Opens a recording, recognising its layout. A bag is read through once, to index it; of a folder,
/// only as many frames as it takes to decode one.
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
    unknown.units.or(unknown.lenses).map_or(Ok(source), Err)
}

/// As [`open_topics`], but to describe a recording, not to track it: what its calibration lacks is
/// returned, and is no error.
pub fn survey(
    path: impl AsRef<Path>,
    calibration: &CalibrationOverride,
    topics: &Topics,
) -> Result<(Box<dyn Source>, Unknown), SourceError> {
    let (path, mut unknown) = (path.as_ref(), Unknown::default());
    let unused = (topics.colour.is_some() || topics.depth.is_some())
        .then(|| format!("{} is not a bag, so the choice of topics is ignored", path.display()));
    let source: Box<dyn Source> = if let Some(bag) = ros::Bag::find(path) {
        Box::new(bag.open(calibration, topics, &mut unknown)?)
    } else if sens::recognises(path) {
        let mut file = sens::Sens::open(path)?.into_source(calibration, &mut unknown)?;
        file.info.warnings.extend(unused);
        Box::new(file)
    } else {
        let mut folder =
            layout::FolderSource::open(path, calibration, topics.stereo, &mut unknown)?;
        folder.info.warnings.extend(unused);
        Box::new(folder)
    };
    if topics.stereo && source.info().baseline_m.is_none() {
        return Err(SourceError::NoStereoPair { path: path.into() });
    }
    Ok((source, unknown))
}

/// The reference poses of a recording as `world_from_camera`, if it has any.
pub fn reference(path: impl AsRef<Path>) -> Result<Option<Trajectory>, SourceError> {
    if ros::Bag::find(path.as_ref()).is_some() {
        return Ok(None);
    }
    if sens::recognises(path.as_ref()) {
        return sens::Sens::open(path.as_ref())?.reference();
    }
    let (layout, folder) = layout::recognise(path.as_ref())?;
    let stored = layout.reference(&folder)?.filter(|stored| !stored.poses().is_empty());
    let marker_from_camera =
        KnownCamera::by_name(&folder).and_then(KnownCamera::marker_from_camera);
    Ok(match (stored, marker_from_camera) {
        (Some(marker), Some(marker_from_camera)) => {
            Some(marker.poses().iter().map(|&(at, pose)| (at, pose * marker_from_camera)).collect())
        }
        (stored, _) => stored,
    })
}

/// The stamps of a recording's frames. Needs neither a calibration nor readable images.
pub fn frame_stamps(path: impl AsRef<Path>) -> Result<Vec<Stamp>, SourceError> {
    if let Some(bag) = ros::Bag::find(path.as_ref()) {
        return bag.stamps();
    }
    if sens::recognises(path.as_ref()) {
        return Ok(sens::Sens::open(path.as_ref())?.stamps);
    }
    let (layout, folder) = layout::recognise(path.as_ref())?;
    Ok(layout.frames(&folder, &mut Vec::new())?.frames.iter().map(|frame| frame.stamp).collect())
}

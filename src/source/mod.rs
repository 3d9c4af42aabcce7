//! Where frames come from.

mod bundlefusion;
mod calibration;
pub mod camera;
mod cameras;
mod error;
mod folder;
mod frame_folder;
mod generated;
mod given;
mod icl_nuim;
mod image_folders;
mod kitti;
mod layout;
mod matrix;
mod numbered;
mod open3d;
mod raw;
mod replica;
mod ros;
mod scannet;
mod sdk;
mod sens;
mod sizes;
mod stream;
mod tum;
mod units;
mod unpaired;

pub use error::SourceError;
pub use generated::Generated;
pub use given::{CalibrationOverride, Unknown};
pub use raw::{Raw, RawCalibration};
pub use ros::{BagFault, Topics};
pub use stream::{StreamInfo, StreamKind};
pub use units::{measured_depths, rescale_depth};

use crate::eval::Trajectory;
use crate::geometry::{Calibration, Size, Stamp};
use crate::image::RgbdImage;
use cameras::KnownCamera;
use std::path::Path;
use std::sync::Arc;

/// What is known of a source before its first frame.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct SourceInfo {
    /// The layout, in words.
    pub format: String,
    /// The size of every frame.
    pub size: Size,
    /// The camera.
    pub calibration: Calibration,
    /// Where the calibration came from, in words.
    pub calibration_origin: String,
    /// The baseline of its stereo pair, if its frames [bring one](RgbdImage::stereo) in place of depth.
    pub baseline_m: Option<f64>,
    /// The device's name, if the source gives it. Presets are chosen by it.
    pub camera: Option<String>,
    /// How many frames there are, if that is known.
    pub frames: Option<usize>,
    /// How many colour and how many depth images of a recording found no partner.
    pub unpaired: [usize; 2],
    /// The streams that it holds.
    pub streams: Vec<StreamInfo>,
    /// What the user should know, such as listed files that are absent.
    pub warnings: Vec<String>,
}

impl SourceInfo {
    /// For a [`Source`] of which only the camera is known. `format` says what it is, in words.
    pub fn new(format: impl Into<String>, size: Size, calibration: Calibration) -> Self {
        Self {
            format: format.into(),
            size,
            calibration,
            calibration_origin: "the source".into(),
            baseline_m: None,
            camera: None,
            frames: None,
            unpaired: [0; 2],
            streams: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

/// A frame whose pixels are not yet read, so that it is cheap to skip and any thread can decode it.
pub struct PendingFrame {
    /// Its position in the recording, from 0.
    pub position: usize,
    /// When its colour image was taken. Stamps rise strictly.
    pub stamp: Stamp,
    decode: Decode,
}

enum Decode {
    Once(Box<dyn FnOnce() -> Result<RgbdImage, SourceError> + Send>),
    Often(Arc<dyn Fn() -> Result<RgbdImage, SourceError> + Send + Sync>),
}

impl PendingFrame {
    /// A frame that `decode` will produce.
    pub fn new(
        position: usize,
        stamp: Stamp,
        decode: impl FnOnce() -> Result<RgbdImage, SourceError> + Send + 'static,
    ) -> Self {
        Self { position, stamp, decode: Decode::Once(Box::new(decode)) }
    }

    /// A frame of a recording, which `decode` can produce again at any time.
    pub fn stored(
        position: usize,
        stamp: Stamp,
        decode: impl Fn() -> Result<RgbdImage, SourceError> + Send + Sync + 'static,
    ) -> Self {
        Self { position, stamp, decode: Decode::Often(Arc::new(decode)) }
    }

    /// Another handle to a [stored](Self::stored) frame. It holds no pixels.
    pub fn try_clone(&self) -> Option<Self> {
        let Decode::Often(decode) = &self.decode else { return None };
        Some(Self { decode: Decode::Often(decode.clone()), ..*self })
    }

    /// Reads the pixels. An error costs this frame only.
    pub fn decode(self) -> Result<RgbdImage, SourceError> {
        match self.decode {
            Decode::Once(decode) => decode(),
            Decode::Often(decode) => decode(),
        }
    }
}

/// A stream of RGB-D frames. It holds no reference poses, so the tracker cannot see any.
pub trait Source: Send {
    /// What is known of it.
    fn info(&self) -> &SourceInfo;

    /// The next frame in order of time, or `None` at the end.
    fn next_frame(&mut self) -> Option<PendingFrame>;

    /// Waits up to `timeout`, and says whether [`Self::next_frame`] would now return at once.
    /// A recording never has to wait.
    fn wait(&mut self, _timeout: std::time::Duration) -> bool {
        true
    }

    /// A live camera's counts so far. A source that has them sets the pace and is never waited for.
    fn camera_report(&self) -> Option<camera::CameraReport> {
        None
    }
}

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

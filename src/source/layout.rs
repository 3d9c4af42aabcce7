//! What every folder layout provides, and the source that replays any of them.

use super::calibration::Sizes;
use super::calibration::{self, Described, Stated};
use super::calibration::{CalibrationOverride, Unknown};
use super::folder::Folder;
use super::units::implausible_depth;
use super::{PendingFrame, Source, SourceError, SourceInfo, StreamInfo, StreamKind};
use super::{bundlefusion, frame_folder, icl_nuim, image_folders, kitti, replica, scannet, tum};
use crate::eval::{MAX_DIFF_S, Trajectory, associate};
use crate::geometry::Stamp;
use crate::image::{RgbdImage, SizeMismatch, StereoPair, read_colour, read_depth};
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
    fn frames(&self, folder: &Folder, warnings: &mut Vec<String>) -> Result<Listing, SourceError>;

    /// The lenses in the layout's own calibration files.
    fn lenses(&self, _folder: &Folder) -> Result<Option<Stated>, SourceError> {
        Ok(None)
    }

    /// The baseline, if each frame's second image is not depth but the right one of a pair.
    fn baseline_m(&self, _folder: &Folder) -> Result<Option<f64>, SourceError> {
        Ok(None)
    }

    /// The depth scale in the layout's own files, and that file.
    fn stated_units(
        &self,
        _folder: &Folder,
        _warnings: &mut Vec<String>,
    ) -> Result<Option<(f64, PathBuf)>, SourceError> {
        Ok(None)
    }

    /// The title in `config/cameras.toml` of the one camera that the data set has.
    fn camera(&self) -> Option<&'static str> {
        None
    }

    /// The reference poses, with our axes and the stamps of the frames.
    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError>;
}

impl Listing {
    /// Pairs two streams of images by their stamps, if any lie close enough.
    pub fn by_time(
        [colour, depth]: [&[(Stamp, impl AsRef<Path>)]; 2],
        warnings: &mut Vec<String>,
    ) -> Option<Self> {
        let pairs = associate(colour.iter().map(|c| c.0), depth.iter().map(|d| d.0), MAX_DIFF_S);
        let frames = pairs.iter().map(|&(c, d)| FrameFiles {
            stamp: colour[c].0,
            colour: colour[c].1.as_ref().into(),
            depth: depth[d].1.as_ref().into(),
            depth_delay_s: depth[d].0.seconds_since(colour[c].0),
        });
        (!pairs.is_empty()).then(|| Self {
            frames: frames.collect(),
            unpaired: super::unpaired::count(
                [colour.len(), depth.len()],
                pairs.len(),
                MAX_DIFF_S,
                warnings,
            ),
        })
    }
}

/// The first that recognises a folder reads it, so the more particular come first.
const LAYOUTS: [&dyn Layout; 9] = [
    &icl_nuim::IclNuim,
    &tum::Tum,
    &bundlefusion::BundleFusion,
    &frame_folder::FrameFolder,
    &replica::Replica,
    &scannet::ScanNet,
    &image_folders::ImageFolders::Open3d,
    &image_folders::ImageFolders::Plain,
    &kitti::Kitti,
];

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
    let nearby = inside.chain(around).find(|path| {
        super::sens::recognises(path)
            || super::ros::Bag::find(path).is_some()
            || Folder::open(path).is_ok_and(|folder| layout_of(&folder).is_some())
    });
    Err(SourceError::UnknownLayout { path: path.into(), nearby: nearby.map(Path::to_owned) })
}

/// The frames of a folder.
pub(super) struct Listing {
    pub frames: Vec<FrameFiles>,
    /// The colour and the depth images that found no partner.
    pub unpaired: [usize; 2],
}

impl From<Vec<FrameFiles>> for Listing {
    fn from(frames: Vec<FrameFiles>) -> Self {
        Self { frames, unpaired: [0; 2] }
    }
}

pub(super) struct FrameFiles {
    pub stamp: Stamp,
    pub colour: PathBuf,
    /// Or the right image, in a layout of pairs.
    pub depth: PathBuf,
    /// How much later that was taken.
    pub depth_delay_s: f64,
}

impl FrameFiles {
    fn decode(&self, baseline_m: Option<f64>) -> Result<RgbdImage, SourceError> {
        let Some(baseline_m) = baseline_m else {
            let depth = read_depth(&self.depth)?;
            let image = RgbdImage::unregistered(read_colour(&self.colour)?, depth);
            return Ok(image.with_depth_delay_s(self.depth_delay_s));
        };
        let (left, right) = (read_colour(&self.colour)?, read_colour(&self.depth)?);
        let (expected, found) = (left.size(), right.size());
        if found != expected {
            return Err(SourceError::SizeChanged { path: self.depth.clone(), expected, found });
        }
        let pair = StereoPair::new([left.to_grey(), right.to_grey()], baseline_m);
        Ok(RgbdImage::stereo(left, pair))
    }

    fn decode_at(
        &self,
        expected: Sizes,
        baseline_m: Option<f64>,
    ) -> Result<RgbdImage, SourceError> {
        let image = self.decode(baseline_m)?;
        let changed = |path: &Path, expected, found| {
            Err(SourceError::SizeChanged { path: path.into(), expected, found })
        };
        match Sizes::of(&image) {
            found if found == expected => Ok(image),
            Sizes { colour, depth } if expected.colour == expected.depth && colour != depth => {
                let cause = SizeMismatch { colour, depth };
                Err(SourceError::Mismatch {
                    colour: self.colour.clone(),
                    depth: self.depth.clone(),
                    cause,
                })
            }
            Sizes { colour, .. } if colour != expected.colour => {
                changed(&self.colour, expected.colour, colour)
            }
            Sizes { depth, .. } => changed(&self.depth, expected.depth, depth),
        }
    }
}

pub(super) struct FolderSource {
    pub info: SourceInfo,
    frames: std::iter::Enumerate<std::vec::IntoIter<FrameFiles>>,
}

impl FolderSource {
    pub fn open(
        path: &Path,
        given: &CalibrationOverride,
        prefers_stereo: bool,
        unknown: &mut Unknown,
    ) -> Result<Self, SourceError> {
        let (mut layout, folder) = recognise(path)?;
        if prefers_stereo && kitti::Kitti.recognises(&folder) {
            layout = &kitti::Kitti;
        }
        let baseline_m = layout.baseline_m(&folder)?;
        let mut warnings = Vec::new();
        let Listing { frames, unpaired } = layout.frames(&folder, &mut warnings)?;
        let (files, image) = typical(&frames, baseline_m)?;
        let sizes = Sizes::of(&image);
        let own = (layout, &folder);
        let (calibration, calibration_origin) =
            calibration::choose(&own, &files.depth, sizes, given, unknown, &mut warnings)?;
        warnings.extend(implausible_depth(image.depth(), calibration.depth_units_per_metre));
        warnings.extend(absent(&frames));
        let paired =
            StreamInfo::new("", StreamKind::Other).with_stamps(frames.iter().map(|f| f.stamp));
        let encodings = [&files.colour, &files.depth]
            .map(|path| path.extension().unwrap_or_default().to_string_lossy().to_lowercase());
        let mut streams = sizes.streams(&paired, encodings);
        for (stream, side) in
            streams.iter_mut().zip(["left", "right"]).filter(|_| baseline_m.is_some())
        {
            (stream.name, stream.kind) = (side.into(), StreamKind::Colour);
        }
        let info = SourceInfo {
            format: layout.title().into(),
            camera: own.whole().and_then(|path| calibration::read(path).ok()?.1),
            size: sizes.colour,
            calibration,
            calibration_origin,
            baseline_m,
            frames: Some(frames.len()),
            unpaired,
            streams,
            warnings,
        };
        Ok(Self { info, frames: frames.into_iter().enumerate() })
    }
}

/// A warning, if frames lack an image. They keep their places, and fail when they are read.
fn absent(frames: &[FrameFiles]) -> Option<String> {
    let mut absent = frames
        .iter()
        .filter_map(|files| [&files.colour, &files.depth].into_iter().find(|path| !path.exists()));
    let first = absent.next()?.display();
    Some(format!("{} frame(s) lack an image, such as {first}", 1 + absent.count()))
}

/// The first frame that decodes. If its images differ in size, the next must bear that out.
fn typical(
    frames: &[FrameFiles],
    baseline_m: Option<f64>,
) -> Result<(&FrameFiles, RgbdImage), SourceError> {
    let mut later =
        frames[1..].iter().filter_map(|files| Some((files, files.decode(baseline_m).ok()?)));
    let first = (frames[0].decode(baseline_m).map(|image| (&frames[0], image)))
        .or_else(|error| later.next().ok_or(SourceError::NoReadableFrame(Box::new(error))))?;
    let even = |(_, image): &(_, RgbdImage)| image.size() == image.depth().size();
    Ok(if even(&first) { first } else { later.next().filter(even).unwrap_or(first) })
}

impl Source for FolderSource {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        let (position, files) = self.frames.next()?;
        let (colour, baseline_m) = (self.info.size, self.info.baseline_m);
        let sizes = Sizes { colour, depth: self.info.calibration.depth_size(colour) };
        Some(PendingFrame::stored(position, files.stamp, move || {
            files.decode_at(sizes, baseline_m)
        }))
    }
}

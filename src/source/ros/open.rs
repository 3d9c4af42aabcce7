//! Opens a bag, and delivers its frames.

use super::calibration::{self, Rig, StatedCalibration};
use super::decoder::FrameDecoder;
use super::images::depth::{FLOAT_UNITS_PER_METRE, is_float};
use super::index::BagIndex;
use super::infrared::InfraredPair;
use super::pairing::{self, ImagePair, Pairing};
use super::selection::{self, Topics};
use super::topic::Topic;
use crate::formats::bag::{BagFiles, Container};
use crate::geometry::Stamp;
use crate::source::calibration::{CalibrationOverride, Sizes, Units, Unknown, join};
use crate::source::units::{STEREO_UNITS_PER_METRE, implausible_depth};
use crate::source::{BagFault, PendingFrame, Source, SourceError, SourceInfo};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A bag that has been recognised, but not yet read.
pub(in crate::source) struct Bag {
    path: PathBuf,
    files: BagFiles,
}

impl Bag {
    /// Returns `None` if `path` is not a bag.
    pub fn find(path: &Path) -> Option<Self> {
        BagFiles::find(path).map(|files| Self { path: path.into(), files })
    }

    /// The stamps of the frames, with the topics that are selected by default.
    pub fn stamps(self) -> Result<Vec<Stamp>, SourceError> {
        let failed = |fault| bag_error(&self.path, fault, &[]);
        let (index, _) = BagIndex::scan(self.files).map_err(failed)?;
        let frames = Frames::select(&index, &Topics::default(), &mut Vec::new()).map_err(failed)?;
        Ok(frames.pairing.pairs.iter().map(ImagePair::stamp).collect())
    }

    pub fn open(
        self,
        overrides: &CalibrationOverride,
        topics: &Topics,
        unknown: &mut Unknown,
    ) -> Result<BagSource, SourceError> {
        let Self { path, files } = self;
        let container = files.container();
        let (index, reader) =
            BagIndex::scan(files).map_err(|fault| bag_error(&path, fault, &[]))?;
        let failed = |fault| bag_error(&path, fault, &index.warnings);
        let mut warnings = index.warnings.clone();
        let Frames { colour, depth, infrared, pairing: Pairing { pairs, unpaired } } =
            Frames::select(&index, topics, &mut warnings).map_err(failed)?;

        let mut decoder = FrameDecoder::new(reader, colour, depth);
        if let Some(pair) = infrared {
            let right = pair.right;
            let stated = calibration::read(&index, right, pair.left);
            decoder.use_stereo(right, pair.into_right_camera(&stated).map_err(failed)?);
        }
        let first = (decoder.first_readable(&pairs))
            .map_err(|fault| SourceError::NoReadableFrame(Box::new(failed(fault))))?;
        let sizes = Sizes::of(&first);
        decoder.require_sizes(sizes);

        let stated = calibration::read(&index, colour, depth);
        let units = if first.pair().is_some() {
            overrides.units(|_| Ok((STEREO_UNITS_PER_METRE, "stereo".into())), &mut warnings)
        } else {
            choose_depth_units(depth, &stated, overrides, &mut decoder, &mut warnings)
        };
        let units = units.unwrap_or_else(|fault| unknown.placeholder_units(failed(fault)));
        let rig = Rig { colour, depth, sizes, stated: &stated };
        let lenses = overrides.lenses(sizes, |warnings| rig.calibration(warnings), &mut warnings);
        let lenses =
            lenses.unwrap_or_else(|fault| unknown.placeholder_lenses(failed(fault), sizes));
        let (calibration, origin) = join(lenses, units);
        if calibration.depth_size(sizes.colour) != sizes.depth {
            return Err(failed(BagFault::Unaligned { colour: sizes.colour, depth: sizes.depth }));
        }
        if let Err(cause) = calibration.validate(sizes.colour) {
            return Err(SourceError::Calibration { origin, cause });
        }

        // The frame is decoded again, since float depth is quantised only once its scale is known.
        if unknown.units.is_none()
            && let Ok(first) = decoder.first_readable(&pairs)
        {
            warnings.extend(implausible_depth(first.depth(), calibration.depth_units_per_metre));
        }
        // A compressed image does not state its size, but those of the two topics are now known.
        let mut streams = index.streams();
        for stream in &mut streams {
            if stream.name == depth.name {
                stream.size = Some(sizes.depth);
            } else if stream.name == colour.name {
                stream.size = Some(sizes.colour);
            }
        }
        let info = SourceInfo {
            format: format_name(container, depth.is_from_sdk()).into(),
            size: sizes.colour,
            calibration,
            calibration_origin: origin,
            baseline_m: first.pair().map(|pair| pair.baseline_m),
            camera: stated.camera,
            frames: Some(pairs.len()),
            unpaired,
            streams,
            warnings,
        };
        let pairs = pairs.into_iter().enumerate();
        Ok(BagSource { info, path: path.into(), decoder: decoder.into(), pairs })
    }
}

/// The selected topics, and their images paired into at least one frame.
struct Frames<'a> {
    colour: &'a Topic,
    /// With stereo, this is the left infrared topic.
    depth: &'a Topic,
    infrared: Option<InfraredPair<'a>>,
    pairing: Pairing,
}

impl<'a> Frames<'a> {
    fn select(
        index: &'a BagIndex,
        requested: &Topics,
        warnings: &mut Vec<String>,
    ) -> Result<Self, BagFault> {
        let infrared = InfraredPair::select(index, requested, warnings)?;
        let for_stereo = infrared.as_ref().map(|pair| pair.replace_depth(index, requested));
        let requested = for_stereo.as_ref().unwrap_or(requested);
        let [colour, depth] = selection::colour_and_depth(index, requested, warnings)?;
        let left_images = infrared.as_ref().map(InfraredPair::left_images);
        let depth_images = left_images.as_ref().unwrap_or(&depth.images);
        let Some(pairing) = pairing::pair(&colour.images, depth_images, warnings) else {
            let [colour, depth] = [colour, depth].map(|topic| topic.name.clone());
            return Err(BagFault::Unpaired { colour, depth });
        };
        Ok(Self { colour, depth, infrared, pairing })
    }
}

/// Chooses the depth scale of the frames, and sets `decoder` to deliver depth in it.
fn choose_depth_units(
    depth: &Topic,
    stated: &StatedCalibration,
    overrides: &CalibrationOverride,
    decoder: &mut FrameDecoder,
    warnings: &mut Vec<String>,
) -> Result<Units, BagFault> {
    if is_float(&depth.encoding()) {
        // For floats, an overriding scale is that of the stored values, and an overriding
        // calibration has the scale to which they are quantised.
        let configured = overrides.calibration.map(|calibration| calibration.depth_units_per_metre);
        let delivered = configured.unwrap_or(FLOAT_UNITS_PER_METRE);
        let metres = |_: &mut _| Ok((1.0, "ROS's rule that floats are metres".into()));
        let scale_override = CalibrationOverride { calibration: None, ..*overrides };
        let (stored, origin) = scale_override.units::<BagFault>(metres, warnings)?;
        decoder.depth_gain = delivered / stored;
        // An impossible scale is passed on, so that the calibration's validation refuses it.
        return Ok((if stored > 0.0 { delivered } else { stored }, origin));
    }
    let recorded = stated.depth_units_per_metre.clone();
    decoder.common_units_per_metre = recorded.as_ref().map(|(units, _)| *units);
    let missing = || BagFault::NoDepthUnit { topic: depth.name.clone() };
    overrides.units(|_| recorded.ok_or_else(missing), warnings)
}

fn format_name(container: Container, is_from_sdk: bool) -> &'static str {
    match (container, is_from_sdk) {
        (Container::Ros1, true) => "RealSense .bag",
        (Container::Ros1, false) => "ROS 1 bag",
        (Container::Sqlite, true) => "RealSense .db3",
        (Container::Sqlite, false) => "ROS 2 SQLite bag",
        _ => "MCAP",
    }
}

/// The error mentions the first damage that the scan found, which is often the real cause.
fn bag_error(path: &Path, fault: BagFault, damage: &[String]) -> SourceError {
    SourceError::Bag { path: path.into(), fault: Box::new(fault), damage: damage.first().cloned() }
}

pub(in crate::source) struct BagSource {
    info: SourceInfo,
    path: Arc<Path>,
    decoder: Arc<FrameDecoder>,
    pairs: std::iter::Enumerate<std::vec::IntoIter<ImagePair>>,
}

impl Source for BagSource {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        let (position, pair) = self.pairs.next()?;
        let path = self.path.clone();
        let decoder = self.decoder.clone();
        Some(PendingFrame::stored(position, pair.stamp(), move || {
            decoder.decode(&pair).map_err(|fault| bag_error(&path, fault, &[]))
        }))
    }
}

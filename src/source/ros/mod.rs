//! RealSense and ROS recordings, read without the SDK and without ROS.
//!
//! Opening reads the file once and keeps an index of about 64 bytes an image. Pixels are fetched and
//! unpacked only when a frame is decoded.

mod calibration;
mod catalogue;
mod colour;
mod container;
mod depth;
mod error;
mod frames;
mod infrared;
mod lens;
mod picture;
mod realsense;
mod standard;
mod steps;
mod timeline;
mod topics;
mod transforms;
mod wire;

pub use topics::Topics;

use super::calibration::Sizes;
use super::calibration::{CalibrationOverride, Units, Unknown, join};
use super::units::{STEREO_UNITS_PER_METRE, implausible_depth};
use super::{BagFault, PendingFrame, Source, SourceError, SourceInfo};
use crate::geometry::Stamp;
use calibration::{Rig, Statements};
use catalogue::{Catalogue, Topic};
use container::{Files, Kind, Store};
use frames::Decoder;
use infrared::Infrared;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use timeline::{Pair, Paired};

/// A recording that has been recognised, but not yet read.
pub(super) struct Bag {
    path: PathBuf,
    files: Files,
}

impl Bag {
    /// `None` if `path` is something else.
    pub fn find(path: &Path) -> Option<Self> {
        Files::find(path).map(|files| Self { path: path.into(), files })
    }

    /// The stamps of the frames, with the topics that are chosen by default.
    pub fn stamps(self) -> Result<Vec<Stamp>, SourceError> {
        let stamps = scan(self.files).and_then(|(_, catalogue)| {
            let (_, _, Paired { pairs, .. }) =
                frames(&catalogue, &Topics::default(), &mut Vec::new())?;
            Ok(pairs.iter().map(stamp).collect())
        });
        stamps.map_err(|fault| failure(&self.path, fault, &[]))
    }

    pub fn open(
        self,
        given: &CalibrationOverride,
        topics: &Topics,
        unknown: &mut Unknown,
    ) -> Result<BagSource, SourceError> {
        let Self { path, files } = self;
        let kind = files.parts.iter().map(|part| part.1).find(|&kind| kind != Kind::Unknown);
        let (store, catalogue) = scan(files).map_err(|fault| failure(&path, fault, &[]))?;
        let failed = |fault| failure(&path, fault, &catalogue.warnings);
        let mut warnings = catalogue.warnings.clone();
        let (topics, infrared, Paired { pairs, unpaired }) =
            frames(&catalogue, topics, &mut warnings).map_err(failed)?;

        let of_sdk = realsense::owns(&topics[1].name);
        let statements = if of_sdk { realsense::statements } else { standard::statements };
        let right = infrared.map(|pair| {
            let [left, right] = pair.topics;
            Ok((right, pair.into_right(&statements(&catalogue, right, left))?))
        });
        let mut decoder = Decoder::new(store, topics, right.transpose().map_err(failed)?);
        let later =
            |fault| pairs[1..].iter().find_map(|pair| decoder.frame(pair).ok()).ok_or(fault);
        let first = (decoder.frame(&pairs[0]).or_else(later))
            .map_err(|fault| SourceError::NoReadableFrame(Box::new(failed(fault))))?;
        let sizes = [first.size(), first.depth().size()];
        decoder.sizes = Some(sizes);

        let stated = statements(&catalogue, topics[0], topics[1]);
        let units = match first.pair() {
            Some(_) => {
                given.units(|_| Ok((STEREO_UNITS_PER_METRE, "stereo".into())), &mut warnings)
            }
            None => depth_units(topics[1], &stated, given, &mut decoder, &mut warnings),
        };
        let units = units.unwrap_or_else(|fault| unknown.stand_in_units(failed(fault)));
        let (rig, both) = (Rig { topics, sizes, stated: &stated }, Sizes::of(&first));
        let lenses = (given.lenses(both, |warnings| rig.recorded(warnings), &mut warnings))
            .unwrap_or_else(|fault| unknown.stand_in_lenses(failed(fault), both));
        let (calibration, origin) = join(lenses, units);
        if calibration.depth_size(both.colour) != both.depth {
            return Err(failed(BagFault::Unaligned { colour: both.colour, depth: both.depth }));
        }
        if let Err(cause) = calibration.validate(sizes[0]) {
            return Err(SourceError::Calibration { origin, cause });
        }

        // Decoded again, since floats become steps only once their scale is known.
        if unknown.units.is_none()
            && let Some(first) = pairs.iter().find_map(|pair| decoder.frame(pair).ok())
        {
            warnings.extend(implausible_depth(first.depth(), calibration.depth_units_per_metre));
        }
        let mut streams = topics::streams(&catalogue);
        for (topic, size) in topics.iter().zip(sizes) {
            streams.iter_mut().filter(|s| s.name == topic.name).for_each(|s| s.size = Some(size));
        }
        let format = match (kind, of_sdk) {
            (Some(Kind::Ros1), true) => "RealSense .bag",
            (Some(Kind::Ros1), false) => "ROS 1 bag",
            (Some(Kind::Sqlite), true) => "RealSense .db3",
            (Some(Kind::Sqlite), false) => "ROS 2 SQLite bag",
            _ => "MCAP",
        };
        let info = SourceInfo {
            format: format.into(),
            size: sizes[0],
            calibration,
            calibration_origin: origin,
            baseline_m: first.pair().map(|pair| pair.baseline_m),
            camera: stated.camera,
            frames: Some(pairs.len()),
            unpaired,
            streams,
            warnings,
        };
        let shared = Arc::new((path, decoder));
        Ok(BagSource { info, shared, pairs: pairs.into_iter().enumerate() })
    }
}

/// With the damage that was found, which is often the real cause.
fn failure(path: &Path, fault: BagFault, damage: &[String]) -> SourceError {
    SourceError::Bag { path: path.into(), fault: Box::new(fault), damage: damage.first().cloned() }
}

fn stamp(pair: &Pair) -> Stamp {
    Stamp::from_nanos(pair[0].stamp_ns)
}

fn scan(files: Files) -> Result<(Store, Catalogue), BagFault> {
    let mut catalogue = Catalogue::default();
    catalogue.warnings = files.warnings;
    let store = Store::scan(files.parts, &mut catalogue).map_err(BagFault::Container)?;
    realsense::stamp_images(&mut catalogue);
    if let count @ 1.. = catalogue.unreadable {
        catalogue.warnings.push(format!("{count} message(s) are damaged or incomplete, and lost"));
    }
    Ok((store, catalogue))
}

/// The colour and depth topics, the pair if its left topic stands for depth, and at least one frame.
fn frames<'a>(
    catalogue: &'a Catalogue,
    given: &Topics,
    warnings: &mut Vec<String>,
) -> Result<([&'a Topic; 2], Option<Infrared<'a>>, Paired), BagFault> {
    let infrared = Infrared::choose(catalogue, given, warnings)?;
    let stereo = infrared.as_ref().map(|pair| pair.in_place_of_depth(catalogue, given));
    let topics = topics::choose(catalogue, stereo.as_ref().unwrap_or(given), warnings)?;
    let [colour, depth] = topics.map(|topic| topic.name.clone());
    let left = infrared.as_ref().map(Infrared::left_shots);
    let paired =
        timeline::pair([&topics[0].shots, left.as_ref().unwrap_or(&topics[1].shots)], warnings);
    Ok((topics, infrared, paired.ok_or(BagFault::Unpaired { colour, depth })?))
}

/// The steps in a metre of the depth that `decoder` is made to deliver, and their origin.
fn depth_units(
    depth: &Topic,
    stated: &Statements,
    given: &CalibrationOverride,
    decoder: &mut Decoder,
    warnings: &mut Vec<String>,
) -> Result<Units, BagFault> {
    if depth::is_float(&topics::encoding(depth)) {
        // Here the flag tells what is stored, and the configuration what is delivered.
        let configured = given.calibration.map(|whole| whole.depth_units_per_metre);
        let units = configured.unwrap_or(depth::FLOAT_UNITS_PER_METRE);
        let metres = |_: &mut _| Ok((1.0, "ROS's rule that floats are metres".into()));
        let flag = CalibrationOverride { calibration: None, ..*given };
        let (stored, origin) = flag.units::<BagFault>(metres, warnings)?;
        decoder.gain = units / stored;
        // An impossible scale is passed on, to be refused as any other is.
        return Ok((if stored > 0.0 { units } else { stored }, origin));
    }
    let own = stated.depth_units_per_metre.clone();
    decoder.common_units = own.as_ref().map(|(units, _)| *units);
    given.units(|_| own.ok_or(BagFault::NoDepthUnit { topic: depth.name.clone() }), warnings)
}

pub(super) struct BagSource {
    info: SourceInfo,
    shared: Arc<(PathBuf, Decoder)>,
    pairs: std::iter::Enumerate<std::vec::IntoIter<Pair>>,
}

impl Source for BagSource {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        let (position, pair) = self.pairs.next()?;
        let shared = self.shared.clone();
        Some(PendingFrame::stored(position, stamp(&pair), move || {
            let (path, decoder) = &*shared;
            decoder.frame(&pair).map_err(|fault| failure(path, fault, &[]))
        }))
    }
}

#[cfg(test)]
mod tests;

//! Opens a bag, and delivers its frames.

use super::calibration::{self, LensHistory, Rig, StatedCalibration};
use super::decoder::{FrameDecoder, ImageTopic};
use super::imu::{self, FrameClock};
use super::index::BagIndex;
use super::infrared::InfraredPair;
use super::pairing::{self, ImagePair, Pairing};
use super::robot;
use super::selection::{self, Topics};
use super::topic::Topic;
use crate::formats::bag::{BagFiles, Container};
use crate::geometry::Stamp;
use crate::source::calibration::{CalibrationOverride, Sizes, Units, Unknown, complete};
use crate::source::recorded::{PendingInfrared, Recorded, first_readable};
use crate::source::units::{STEREO_UNITS_PER_METRE, float_units};
use crate::source::{BagFault, Raw, RawCalibration, SourceError, SourceInfo, StreamInfo};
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

    pub fn is_one_in_name_only(&self) -> bool {
        self.files.container() == Container::Unknown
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
    ) -> Result<Recorded, SourceError> {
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
        let (position, first) =
            first_readable(pairs.len(), |at| decoder.decode(&pairs[at]).map_err(failed))?;
        let sizes = Sizes::of(&first);
        decoder.require_sizes(sizes);
        decoder.fit_levels([&pairs[position], &pairs[pairs.len() / 2]]);
        let first = decoder.decode(&pairs[position]).map_err(failed)?;

        let stated = calibration::read(&index, colour, depth);
        let units = if first.pair().is_some() {
            let overrides = overrides.with_camera(None);
            overrides.units(|_| Ok((STEREO_UNITS_PER_METRE, "stereo".into())), &mut warnings)
        } else {
            choose_depth_units(
                depth,
                &pairs[position],
                &stated,
                overrides,
                &mut decoder,
                &mut warnings,
            )
        };
        let units = units.unwrap_or_else(|fault| unknown.placeholder_units(failed(fault)));
        let rig = Rig { colour, depth, sizes, stated: &stated };
        let lenses = overrides.lenses(sizes, |warnings| rig.calibration(warnings), &mut warnings);
        let unaligned =
            |_| failed(BagFault::Unaligned { colour: sizes.colour, depth: sizes.depth });
        let (calibration, calibration_origin) = complete(
            lenses.map_err(failed),
            units,
            sizes,
            overrides,
            unaligned,
            unknown,
            &mut warnings,
        )?;
        if first.pair().is_none() {
            let history = |lens: &Result<calibration::TopicLens, _>| {
                lens.as_ref().map_or(LensHistory::default(), |lens| lens.history.clone())
            };
            decoder.lenses = Some((calibration, [history(&stated.colour), history(&stated.depth)]));
        }

        let clock = FrameClock::new(colour, &pairs);
        let (imu, samples) = imu::read(&index, colour, &clock, &mut warnings);
        let mounts = robot::mounts(&index, colour);
        let (odometry, odometry_samples) = robot::odometry(&index, &mounts, &clock).unzip();
        let info = SourceInfo {
            odometry,
            mounts,
            calibration_origin,
            baseline_m: first.pair().map(|pair| pair.baseline_m),
            camera: stated.camera,
            unpaired,
            streams: streams(&index, [colour, depth], sizes),
            warnings,
            ..SourceInfo::new(
                format_name(container, depth.is_from_sdk()),
                sizes.colour,
                calibration,
            )
        };
        let decoder = Arc::new(decoder);
        let infrared = infrared_images(&index, depth, &clock, &decoder, &path);
        let stamps = pairs.iter().map(ImagePair::stamp).collect();
        let mut recorded = Recorded::new(info, stamps, move |at| {
            decoder.decode(&pairs[at]).map_err(|fault| bag_error(&path, fault, &[]))
        });
        recorded.set_imu(imu, samples);
        recorded.odometry = odometry_samples.unwrap_or_default().into();
        if let Some((calibration, images)) = infrared {
            recorded.info.infrared = Some(calibration);
            recorded.infrared = images.into();
        }
        Ok(recorded)
    }
}

/// A compressed image does not state its size, but those of the two tracked topics are known.
fn streams(index: &BagIndex, [colour, depth]: [&Topic; 2], sizes: Sizes) -> Vec<StreamInfo> {
    let mut streams = index.streams();
    for stream in &mut streams {
        if stream.name == depth.name {
            stream.size = Some(sizes.depth);
        } else if stream.name == colour.name {
            stream.size = Some(sizes.colour);
        }
    }
    streams
}

/// The rectified infrared pair of the camera that `depth` is from, if the bag has one.
fn infrared_images(
    index: &BagIndex,
    depth: &Topic,
    clock: &FrameClock,
    decoder: &Arc<FrameDecoder>,
    path: &Path,
) -> Option<(RawCalibration, Vec<PendingInfrared>)> {
    let camera = depth.base_name().rsplitn(3, '/').nth(2).filter(|_| !depth.is_from_sdk());
    let pair = InfraredPair::find(index, camera)?;
    let (left, right) = (pair.left, pair.right);
    let stated = calibration::read(index, right, left);
    let lens = &stated.depth.as_ref().ok()?.stated;
    let intrinsics =
        lens.intrinsics(left.format.as_ref()?.size.unwrap_or(lens.size), &mut Vec::new()).ok()?;
    let baseline_m = pair.into_right_camera(&stated).ok()?.baseline_m;
    let path: Arc<Path> = path.into();
    let mut images = Vec::<PendingInfrared>::new();
    for (index, topic) in [(1, left), (2, right)] {
        let shared = Arc::new((ImageTopic::new(topic), decoder.clone(), path.clone()));
        for &entry in &topic.images {
            let stamp = clock.correct(entry.stamp_ns, entry.log_ns).unwrap_or_else(|near| near);
            let shared = shared.clone();
            let decode = move || {
                let (topic, decoder, path) = &*shared;
                let image = decoder.picture(topic, &entry).map_err(|f| bag_error(path, f, &[]))?;
                Ok(Raw::Infrared { index, stamp, image: image.to_grey().into() })
            };
            images.push((stamp, Box::new(decode)));
        }
    }
    images.sort_by_cached_key(|&(stamp, _)| stamp);
    Some((RawCalibration::new(intrinsics, baseline_m), images))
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
    first: &ImagePair,
    stated: &StatedCalibration,
    overrides: &CalibrationOverride,
    decoder: &mut FrameDecoder,
    warnings: &mut Vec<String>,
) -> Result<Units, BagFault> {
    if let Some(median) = decoder.stored_depth(first)?.float_median() {
        let steps = depth.metadata.contains_key("depth_steps_per_metre");
        let Some((steps, _)) = stated.depth_units_per_metre.as_ref().filter(|_| steps) else {
            let (units, gain) = float_units(median, overrides);
            decoder.depth_gain = gain;
            return Ok(units);
        };
        // The floats stand for the camera's own steps, which are restored exactly.
        decoder.depth_gain = *steps;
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

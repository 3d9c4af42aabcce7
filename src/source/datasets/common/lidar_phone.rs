//! What the recordings of iPhones and iPads with a lidar share.
//!
//! ARKit gives depth in millimetres, with a confidence, for the view of the colour camera. The lens
//! changes with focus and stabilisation, so each frame is resampled to that of the first.

use crate::geometry::Size;
use crate::geometry::{Calibration, DepthCamera, Intrinsics, Pose, Stamp};
use crate::image::{Image, RgbdImage, read_colour, read_depth};
use crate::source::calibration::{self, Lenses, OwnCalibration, Sizes, Units};
use crate::source::recorded::{Recorded, first_readable};
use crate::source::{CalibrationOverride, SourceError, SourceInfo};
use crate::source::{StreamInfo, StreamKind, Unknown};
use std::path::{Path, PathBuf};

const UNITS_PER_METRE: f64 = 1000.0;

pub struct PhoneFrame {
    pub stamp: Stamp,
    /// For the colour image at its recorded size.
    pub lens: Intrinsics,
    pub depth: PathBuf,
    pub confidence: Option<PathBuf>,
}

/// Decodes the colour of the frame at a position.
pub type ReadColour = Box<dyn Fn(usize) -> Result<Image<[u8; 3]>, SourceError> + Send + Sync>;

pub struct PhoneRecording {
    pub format: &'static str,
    /// At least one, with strictly increasing stamps.
    pub frames: Vec<PhoneFrame>,
    /// How colour is stored, and how to read it. `None` if there is none.
    pub colour: Option<(&'static str, ReadColour)>,
    pub lens_origin: PathBuf,
    pub unpaired: [usize; 2],
    pub warnings: Vec<String>,
}

impl PhoneRecording {
    pub fn open(
        self,
        overrides: &CalibrationOverride,
        unknown: &mut Unknown,
    ) -> Result<Recorded, SourceError> {
        let Self { format, frames, colour, lens_origin, unpaired, mut warnings } = self;
        let (encoding, read_colour) = colour.unzip();
        let absent: Vec<bool> = frames.iter().map(|frame| !frame.depth.exists()).collect();
        let (position, first) = first_readable(frames.len(), |at| {
            decode(&frames[at], read_colour.as_ref().map(|read| read(at)))
        })?;
        let sizes = Sizes::of(&first);
        let own = OwnLens { lens: frames[position].lens, origin: &lens_origin };
        let (calibration, calibration_origin) = calibration::select(
            &own,
            &frames[position].depth,
            sizes,
            overrides,
            unknown,
            &mut warnings,
        )?;

        let stamps: Vec<_> = frames.iter().map(|frame| frame.stamp).collect();
        let stream = |name: &str, kind, size, encoding: &str| StreamInfo {
            size: Some(size),
            encoding: Some(encoding.into()),
            ..StreamInfo::new(name, kind).with_stamps(stamps.iter().copied())
        };
        let streams = [
            encoding.map(|encoding| stream("colour", StreamKind::Colour, sizes.colour, encoding)),
            Some(stream("depth", StreamKind::Depth, sizes.depth, "png")),
            first
                .confidence()
                .map(|_| stream("confidence", StreamKind::Confidence, sizes.depth, "png")),
        ];
        let info = SourceInfo {
            calibration_origin,
            unpaired,
            streams: streams.into_iter().flatten().collect(),
            warnings,
            has_colour: read_colour.is_some(),
            ..SourceInfo::new(format, sizes.colour, calibration)
        };
        let recorded_size = recorded_size(&own.lens, sizes.colour);
        let common = lenses_of(&own.lens, recorded_size, sizes);
        let mut recorded = Recorded::new(info, stamps, move |at| {
            let frame = &frames[at];
            if absent[at] {
                return Err(SourceError::Absent(frame.depth.clone()));
            }
            let image = decode(frame, read_colour.as_ref().map(|read| read(at)))?;
            let found = Sizes::of(&image);
            let both = [(sizes.colour, found.colour), (sizes.depth, found.depth)];
            if let Some((expected, found)) = both.into_iter().find(|(one, other)| one != other) {
                return Err(SourceError::SizeChanged {
                    path: frame.depth.clone(),
                    expected,
                    found,
                });
            }
            Ok(image.refocused(&lenses_of(&frame.lens, recorded_size, sizes), &common))
        });
        recorded.is_calibrated_by_device = true;
        Ok(recorded)
    }
}

fn decode(
    frame: &PhoneFrame,
    colour: Option<Result<Image<[u8; 3]>, SourceError>>,
) -> Result<RgbdImage, SourceError> {
    let depth = read_depth(&frame.depth)?;
    let size = depth.size();
    let colour = colour.unwrap_or_else(|| Ok(Image::filled(size, [0; 3])))?;
    let image = RgbdImage::unregistered(colour, depth);
    let Some(path) = &frame.confidence else { return Ok(image) };
    let confidence = read_colour(path)?.map(|&[level, ..]| level);
    if confidence.size() != size {
        let found = confidence.size();
        return Err(SourceError::SizeChanged { path: path.clone(), expected: size, found });
    }
    Ok(image.with_confidence(confidence))
}

/// The size that `lens` is for. It is that of `colour` unless that was shrunk or is absent, in
/// which case it is the nearest of ARKit's to twice the principal point.
fn recorded_size(lens: &Intrinsics, colour: Size) -> Size {
    let misfit = |size: &Size| (size.width as f64 / (2.0 * lens.cx)).ln().abs();
    let modes = [640, 1280, 1440, 1920, 3840]
        .map(|width| Size::new(width, width * colour.height / colour.width));
    let nearest = modes.into_iter().min_by(|a, b| misfit(a).total_cmp(&misfit(b)));
    if misfit(&colour) < 0.1 { colour } else { nearest.unwrap_or(colour) }
}

fn lenses_of(lens: &Intrinsics, recorded: Size, sizes: Sizes) -> Calibration {
    let at = |size: Size| {
        lens.resized([
            size.width as f64 / recorded.width as f64,
            size.height as f64 / recorded.height as f64,
        ])
    };
    let depth = DepthCamera::new(at(sizes.depth), &Pose::identity()).with_size(sizes.depth);
    let colour = Calibration::registered(at(sizes.colour), UNITS_PER_METRE);
    Calibration { depth: (!sizes.are_equal()).then_some(depth), ..colour }
}

struct OwnLens<'a> {
    lens: Intrinsics,
    origin: &'a Path,
}

impl OwnCalibration for OwnLens<'_> {
    fn units(&self, _: &mut Vec<String>) -> Result<Units, SourceError> {
        Ok((UNITS_PER_METRE, "the app's format".into()))
    }

    fn lenses(&self, sizes: Sizes, _: f64, _: &mut Vec<String>) -> Result<Lenses, SourceError> {
        let lenses = lenses_of(&self.lens, recorded_size(&self.lens, sizes.colour), sizes);
        Ok((lenses, self.origin.display().to_string()))
    }
}

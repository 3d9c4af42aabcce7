//! Reads a folder in any [`Layout`]: decodes its image files, and finds its calibration.

use super::beside;
use super::dataset::{Dataset, rgbd_streams};
use super::folder::{Folder, lower_case_name};
use super::imu_folder;
use super::layout::{FrameFiles, Layout};
use super::matrix::nearest_pose;
use crate::eval::Trajectory;
use crate::geometry::{Calibration, Pose, Stamp};
use crate::image::{DroppedBits, RgbdImage, SizeMismatch, StereoPair};
use crate::image::{read_deep_colour, read_stored_depth};
use crate::source::calibration::{self, CalibrationFile, KnownCamera, OwnCalibration};
use crate::source::calibration::{ASSUMED_UNITS, Lenses, Sizes, Units};
use crate::source::recorded::{Recorded, first_readable};
use crate::source::units::float_units;
use crate::source::{CalibrationOverride, SourceError, SourceInfo, StreamKind, Unknown};
use std::path::{Path, PathBuf};

/// A folder, with the layout that recognised it.
pub struct ImageFolder {
    layout: &'static dyn Layout,
    folder: Folder,
}

impl ImageFolder {
    pub fn find(layout: &'static dyn Layout, folder: &Folder) -> Option<Self> {
        layout.recognises(folder).then(|| Self { layout, folder: folder.clone() })
    }

    /// The camera that the folder's name identifies, as in `rgbd_dataset_freiburg1_xyz`.
    fn camera_by_name(&self) -> Option<&'static KnownCamera> {
        self.folder.aliases().find_map(|path| KnownCamera::by_folder_name(&lower_case_name(&path)))
    }
}

impl Dataset for ImageFolder {
    fn open(
        &self,
        overrides: &CalibrationOverride,
        unknown: &mut Unknown,
    ) -> Result<Recorded, SourceError> {
        let mut warnings = Vec::new();
        let baseline_m = self.layout.baseline_m(&self.folder)?;
        let listing = self.layout.frames(&self.folder, &mut warnings)?;
        let mut decoder = Decoder { baseline_m, dropped: DroppedBits::LOW_BYTE, depth_gain: 1.0 };
        let (files, sizes) = representative_frame(&listing.frames, decoder)?;
        decoder.dropped = dropped_bits([files, &listing.frames[listing.frames.len() / 2]]);

        let mut overrides = *overrides;
        let float_median = read_stored_depth(&files.depth).ok().and_then(|d| d.float_median());
        let floats = float_median.map(|median| float_units(median, &overrides));
        if let Some(((units, _), gain)) = floats {
            decoder.depth_gain = gain;
            overrides.depth_units_per_metre = Some(units);
        }
        let (calibration, calibration_origin) =
            calibration::select(self, &files.depth, sizes, &overrides, unknown, &mut warnings)?;
        let absent: Vec<_> = listing.frames.iter().map(absent_image).collect();
        if let Some(first) = absent.iter().flatten().next() {
            let count = absent.iter().flatten().count();
            warnings.push(format!("{count} frame(s) lack an image, such as {}", first.display()));
        }

        let encodings = [&files.colour, &files.depth]
            .map(|path| path.extension().unwrap_or_default().to_string_lossy().to_lowercase());
        let mut streams = rgbd_streams(sizes, encodings, &listing.stamps());
        if baseline_m.is_some() {
            for (stream, side) in streams.iter_mut().zip(["left", "right"]) {
                stream.name = side.into();
                stream.kind = StreamKind::Colour;
            }
        }
        let info = SourceInfo {
            camera: self.toml_path().and_then(|path| CalibrationFile::read(path).ok()?.camera),
            calibration_origin,
            baseline_m,
            unpaired: listing.unpaired,
            streams,
            warnings,
            ..SourceInfo::new(self.layout.title(), sizes.colour, calibration)
        };
        let info = match floats {
            Some(((_, origin), _)) => info.with_units_origin(&origin),
            None => info,
        };
        let mut recorded = Recorded::new(info, listing.stamps(), move |position| {
            if let Some(path) = &absent[position] {
                return Err(SourceError::Absent(path.clone()));
            }
            let files = &listing.frames[position];
            check_sizes(files, decoder.decode(files)?, sizes)
        });
        if self.folder.find(imu_folder::NAME).is_some() {
            recorded.add_imu_stream(imu_folder::read(&self.folder, || Ok(Pose::identity())));
        }
        Ok(recorded)
    }

    fn frame_stamps(&self) -> Result<Vec<Stamp>, SourceError> {
        Ok(self.layout.frames(&self.folder, &mut Vec::new())?.stamps())
    }

    /// Poses that follow a motion-capture marker are moved to the camera.
    fn reference(&self) -> Result<Option<Trajectory>, SourceError> {
        let stored = self.layout.reference(&self.folder)?;
        let Some(stored) = stored.filter(|stored| !stored.poses().is_empty()) else {
            return Ok(None);
        };
        let Some(matrix) = self.camera_by_name().and_then(KnownCamera::marker_from_camera) else {
            return Ok(Some(stored));
        };
        Ok(Some(stored.of_attached(&nearest_pose(&matrix))))
    }
}

impl OwnCalibration for ImageFolder {
    fn toml_path(&self) -> Option<&Path> {
        self.folder.find("calibration.toml")
    }

    fn units(&self, warnings: &mut Vec<String>) -> Result<Units, SourceError> {
        let is_guess = self.layout.is_home_made() && self.camera_by_name().is_none();
        let mut stated = self.layout.stated_depth_scale(&self.folder)?;
        if is_guess && stated.is_none() {
            stated = beside::depth_scale(&self.folder);
        }
        if let Some((units_per_metre, path)) = stated {
            return Ok((units_per_metre, path.display().to_string()));
        }
        let customary = self.layout.depth_units_per_metre();
        if is_guess {
            let unit = match customary {
                1000.0 => "be in millimetres; if it is not".into(),
                _ => format!(
                    "have {customary} units a metre, which is only assumed from the layout; if it \
                     has the 1000 of a camera's own millimetres"
                ),
            };
            warnings.push(format!(
                "depth is taken to {unit}, pass `CalibrationOverride::depth_units_per_metre`"
            ));
        }
        Ok((customary, ASSUMED_UNITS.into()))
    }

    /// Tries the layout's own files, the data set's camera, the folder's name, and any other file.
    fn lenses(
        &self,
        sizes: Sizes,
        depth_units_per_metre: f64,
        warnings: &mut Vec<String>,
    ) -> Result<Lenses, SourceError> {
        let of_known = |camera: &KnownCamera, clue: &str| {
            let expected = camera.size();
            if let Some(found) = [sizes.colour, sizes.depth].into_iter().find(|&s| s != expected) {
                let camera = camera.title.clone();
                return Err(SourceError::ResizedCamera { camera, expected, found });
            }
            let calibration = Calibration {
                depth: camera.depth,
                ..Calibration::registered(camera.colour, depth_units_per_metre)
            };
            Ok((calibration, format!("the {} camera, recognised by {clue}", camera.title)))
        };
        if let Some(stated) = self.layout.stated_lenses(&self.folder)? {
            // 7-Scenes states one camera matrix, which is that of its Kinect's depth camera.
            if stated.depth.is_none()
                && let Some(camera) = KnownCamera::by_depth_lens(&stated.colour, sizes.depth)
            {
                return of_known(camera, &stated.origin);
            }
            return stated.into_lenses(sizes, depth_units_per_metre, warnings);
        }
        if let Some(camera) = self.layout.known_camera().and_then(KnownCamera::by_title) {
            return of_known(camera, "the layout");
        }
        if let Some(camera) = self.camera_by_name() {
            return of_known(camera, "the folder's name");
        }
        if let Some(stated) = beside::lenses(&self.folder, sizes.colour, warnings)? {
            return stated.into_lenses(sizes, depth_units_per_metre, warnings);
        }
        let path = self.folder.path.clone();
        Err(SourceError::NoCalibration { path, size: sizes.colour, depth_units_per_metre })
    }
}

#[derive(Clone, Copy)]
struct Decoder {
    /// With a baseline, a frame's images are a stereo pair.
    baseline_m: Option<f64>,
    dropped: DroppedBits,
    depth_gain: f64,
}

impl Decoder {
    fn decode(self, files: &FrameFiles) -> Result<RgbdImage, SourceError> {
        let Some(baseline_m) = self.baseline_m else {
            let depth = read_stored_depth(&files.depth)?.quantised(self.depth_gain);
            let image =
                RgbdImage::unregistered(read_deep_colour(&files.colour, self.dropped)?, depth);
            return Ok(image.with_depth_delay_s(files.depth_delay_s));
        };
        let left = read_deep_colour(&files.colour, self.dropped)?;
        let right = read_deep_colour(&files.depth, self.dropped)?;
        if right.size() != left.size() {
            let path = files.depth.clone();
            return Err(SourceError::SizeChanged {
                path,
                expected: left.size(),
                found: right.size(),
            });
        }
        let pair = StereoPair::new([left.to_grey(), right.to_grey()], baseline_m);
        Ok(RgbdImage::stereo(left, pair))
    }
}

fn dropped_bits(frames: [&FrameFiles; 2]) -> DroppedBits {
    let fitting = |files: &FrameFiles| {
        DroppedBits::fitting(|dropped| read_deep_colour(&files.colour, dropped).ok())
    };
    frames.into_iter().filter_map(fitting).max().unwrap_or(DroppedBits::LOW_BYTE)
}

/// Refuses a frame whose sizes differ from those of the recording, naming the file at fault.
fn check_sizes(
    files: &FrameFiles,
    image: RgbdImage,
    expected: Sizes,
) -> Result<RgbdImage, SourceError> {
    let found = Sizes::of(&image);
    let changed = |path: &Path, expected, found| SourceError::SizeChanged {
        path: path.into(),
        expected,
        found,
    };
    if found == expected {
        Ok(image)
    } else if expected.are_equal() && !found.are_equal() {
        Err(SourceError::Mismatch {
            colour: files.colour.clone(),
            depth: files.depth.clone(),
            cause: SizeMismatch { colour: found.colour, depth: found.depth },
        })
    } else if found.colour != expected.colour {
        Err(changed(&files.colour, expected.colour, found.colour))
    } else {
        Err(changed(&files.depth, expected.depth, found.depth))
    }
}

fn absent_image(files: &FrameFiles) -> Option<PathBuf> {
    [&files.colour, &files.depth].into_iter().find(|path| !path.exists()).cloned()
}

/// The frame that sets the recording's image sizes: the first that decodes. If its colour and depth
/// differ in size but those of the next do not, it is taken to be damaged and the next is used.
fn representative_frame(
    frames: &[FrameFiles],
    decoder: Decoder,
) -> Result<(&FrameFiles, Sizes), SourceError> {
    let sizes_of = |files| decoder.decode(files).map(|image| Sizes::of(&image));
    let (position, sizes) = first_readable(frames.len(), |at| sizes_of(&frames[at]))?;
    let mut later = frames[position + 1..].iter().filter_map(|f| Some((f, sizes_of(f).ok()?)));
    let next = if sizes.are_equal() { None } else { later.next() };
    Ok(next.filter(|(_, sizes)| sizes.are_equal()).unwrap_or((&frames[position], sizes)))
}

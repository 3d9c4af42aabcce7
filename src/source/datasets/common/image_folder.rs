//! Reads a folder in any [`Layout`]: decodes its image files, and finds its calibration.

use super::dataset::{Dataset, DatasetSource, rgbd_streams};
use super::folder::{Folder, lower_case_name};
use super::layout::{FrameFiles, Layout};
use super::matrix::nearest_pose;
use crate::eval::Trajectory;
use crate::geometry::{Calibration, Stamp};
use crate::image::{RgbdImage, SizeMismatch, StereoPair, read_colour, read_depth};
use crate::source::calibration::{
    self, CalibrationFile, KnownCamera, Lenses, OwnCalibration, Sizes, Units,
};
use crate::source::units::implausible_depth;
use crate::source::{
    CalibrationOverride, PendingFrame, SourceError, SourceInfo, StreamKind, Unknown,
};
use std::path::Path;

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
    ) -> Result<DatasetSource, SourceError> {
        let mut warnings = Vec::new();
        let baseline_m = self.layout.baseline_m(&self.folder)?;
        let listing = self.layout.frames(&self.folder, &mut warnings)?;
        let (files, image) = representative_frame(&listing.frames, baseline_m)?;
        let sizes = Sizes::of(&image);
        let (calibration, calibration_origin) =
            calibration::select(self, &files.depth, sizes, overrides, unknown, &mut warnings)?;
        warnings.extend(implausible_depth(image.depth(), calibration.depth_units_per_metre));
        warnings.extend(missing_images_warning(&listing.frames));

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
            format: self.layout.title().into(),
            camera: self.toml_path().and_then(|path| CalibrationFile::read(path).ok()?.camera),
            size: sizes.colour,
            calibration,
            calibration_origin,
            baseline_m,
            frames: Some(listing.frames.len()),
            unpaired: listing.unpaired,
            streams,
            warnings,
        };
        let frames = listing.frames.into_iter().enumerate().map(move |(position, files)| {
            PendingFrame::stored(position, files.stamp, move || {
                check_sizes(&files, decode(&files, baseline_m)?, sizes)
            })
        });
        Ok(DatasetSource { info, frames: Box::new(frames) })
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
        let marker_from_camera = nearest_pose(&matrix);
        let of_camera = (stored.poses().iter())
            .map(|&(stamp, world_from_marker)| (stamp, world_from_marker * marker_from_camera));
        Ok(Some(of_camera.collect()))
    }
}

impl OwnCalibration for ImageFolder {
    fn toml_path(&self) -> Option<&Path> {
        self.folder.find("calibration.toml")
    }

    fn units(&self, warnings: &mut Vec<String>) -> Result<Units, SourceError> {
        Ok(match self.layout.stated_depth_scale(&self.folder, warnings)? {
            Some((units_per_metre, path)) => (units_per_metre, path.display().to_string()),
            None => (self.layout.depth_units_per_metre(), "the layout".into()),
        })
    }

    /// Tries the layout's own files, then the data set's camera, then the folder's name.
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
            let calibration =
                Calibration { depth_units_per_metre, colour: camera.colour, depth: camera.depth };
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
        let path = self.folder.path.clone();
        Err(SourceError::NoCalibration { path, size: sizes.colour, depth_units_per_metre })
    }
}

/// Reads a frame's images. With a baseline, they are a stereo pair.
fn decode(files: &FrameFiles, baseline_m: Option<f64>) -> Result<RgbdImage, SourceError> {
    let Some(baseline_m) = baseline_m else {
        let depth = read_depth(&files.depth)?;
        let image = RgbdImage::unregistered(read_colour(&files.colour)?, depth);
        return Ok(image.with_depth_delay_s(files.depth_delay_s));
    };
    let left = read_colour(&files.colour)?;
    let right = read_colour(&files.depth)?;
    if right.size() != left.size() {
        let path = files.depth.clone();
        return Err(SourceError::SizeChanged { path, expected: left.size(), found: right.size() });
    }
    let pair = StereoPair::new([left.to_grey(), right.to_grey()], baseline_m);
    Ok(RgbdImage::stereo(left, pair))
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

/// A warning, if frames lack an image. They keep their positions, and fail when they are decoded.
fn missing_images_warning(frames: &[FrameFiles]) -> Option<String> {
    let mut missing = frames
        .iter()
        .filter_map(|files| [&files.colour, &files.depth].into_iter().find(|path| !path.exists()));
    let first = missing.next()?.display();
    Some(format!("{} frame(s) lack an image, such as {first}", 1 + missing.count()))
}

/// The frame that sets the recording's image sizes: the first that decodes. If its colour and depth
/// differ in size but those of the next do not, it is taken to be damaged and the next is used.
fn representative_frame(
    frames: &[FrameFiles],
    baseline_m: Option<f64>,
) -> Result<(&FrameFiles, RgbdImage), SourceError> {
    let mut later =
        frames[1..].iter().filter_map(|files| Some((files, decode(files, baseline_m).ok()?)));
    let first = match decode(&frames[0], baseline_m) {
        Ok(image) => (&frames[0], image),
        Err(error) => later.next().ok_or(SourceError::NoReadableFrame(Box::new(error)))?,
    };
    let has_one_size = |(_, image): &(_, RgbdImage)| Sizes::of(image).are_equal();
    if has_one_size(&first) {
        return Ok(first);
    }
    Ok(later.next().filter(has_one_size).unwrap_or(first))
}

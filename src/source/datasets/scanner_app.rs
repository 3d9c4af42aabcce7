//! 3D Scanner App's "All Data" export: `frame_N.json`, `depth_N.png` and `conf_N.png` for every N,
//! and `frame_N.jpg` for some. Those with a JPEG are the frames.

use super::common::dataset::Dataset;
use super::common::folder::Folder;
use super::common::lidar_phone::{PhoneFrame, PhoneRecording, ReadColour};
use super::common::matrix::{intrinsics_from, pose_from, read_json};
use super::common::numbered::NumberedFiles;
use crate::eval::Trajectory;
use crate::geometry::{Intrinsics, Pose, Stamp};
use crate::image::read_colour;
use crate::source::recorded::Recorded;
use crate::source::{CalibrationOverride, SourceError, Unknown};
use crate::util::text::TextError;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const JSON: &[&str] = &[".json"];
const JPEG: &[&str] = &[".jpg", ".jpeg"];
const PNG: &[&str] = &[".png"];

pub(super) fn find(path: &Path) -> Option<Box<dyn Dataset>> {
    let app = ScannerApp(Folder::open(path).ok()?);
    let has = |prefix, suffixes| app.files(prefix, suffixes).files().next().is_some();
    let is_export = has("frame_", JSON) && has("depth_", PNG);
    is_export.then(|| Box::new(app) as _)
}

struct ScannerApp(Folder);

/// What a `frame_N.json` states.
struct FrameFacts {
    stamp: Stamp,
    lens: Intrinsics,
    world_from_camera: Option<Pose>,
}

fn read_facts(path: &Path) -> Result<FrameFacts, TextError> {
    #[derive(Deserialize)]
    struct File {
        time: f64,
        intrinsics: Vec<f64>,
        #[serde(default, rename = "cameraPoseARFrame")]
        pose: Vec<f64>,
    }
    let File { time, intrinsics, pose } = read_json(path)?;
    let error = |cause: String| TextError::new(path, cause);
    // ARKit's camera has y up and z back.
    let arkit_from_camera = Pose::rotation([std::f64::consts::PI, 0.0, 0.0].into());
    Ok(FrameFacts {
        stamp: Stamp::parse_seconds(&format!("{time:.6}"))
            .ok_or_else(|| error("`time` is not a time in seconds".into()))?,
        lens: intrinsics_from(&intrinsics)
            .map_err(|cause| error(format!("`intrinsics` {cause}")))?,
        world_from_camera: pose_from(&pose).ok().flatten().map(|pose| pose * arkit_from_camera),
    })
}

impl ScannerApp {
    fn files<'a>(&'a self, prefix: &'a str, suffixes: &'a [&'a str]) -> NumberedFiles<'a> {
        NumberedFiles { folder: &self.0, prefix, suffixes }
    }

    fn recording(&self) -> Result<PhoneRecording, SourceError> {
        let mut warnings = Vec::new();
        let facts = self.files("frame_", JSON).by_number(&mut warnings)?;
        let depths = self.files("depth_", PNG).by_number(&mut warnings)?;
        let [colours, confidences] = [("frame_", JPEG), ("conf_", PNG)]
            .map(|(prefix, suffixes)| BTreeMap::from_iter(self.files(prefix, suffixes).files()));
        let mut frames = Vec::<PhoneFrame>::new();
        let mut colour_files = Vec::<PathBuf>::new();
        let mut lens_origin = None;
        let mut failures = Vec::new();
        for (number, &depth) in
            depths.iter().filter(|(n, _)| colours.is_empty() || colours.contains_key(n))
        {
            let path = facts
                .get(number)
                .map_or_else(|| self.0.path_of(&format!("frame_{number:05}.json")), PathBuf::from);
            match read_facts(&path) {
                Ok(facts) if frames.last().is_some_and(|last| last.stamp >= facts.stamp) => {
                    failures.push(TextError::new(
                        &path,
                        "`time` is not after that of the frame before",
                    ));
                }
                Ok(FrameFacts { stamp, lens, .. }) => {
                    let confidence = confidences.get(number).map(PathBuf::from);
                    frames.push(PhoneFrame { stamp, lens, depth: depth.into(), confidence });
                    colour_files.extend(colours.get(number).map(PathBuf::from));
                    lens_origin.get_or_insert(path);
                }
                Err(error) => failures.push(error),
            }
        }
        let Some(lens_origin) = lens_origin else {
            let cause = "no frame_N.jpg has a depth_N.png".into();
            let no_frames = SourceError::NoFrames { path: self.0.path.clone(), cause };
            return Err(failures.into_iter().next().map_or(no_frames, Into::into));
        };
        if let Some(first) = failures.first() {
            warnings.push(format!("{} frame(s) are left out; {first}", failures.len()));
        }
        let unpaired = [colours.len() - colour_files.len(), depths.len() - frames.len()];
        let read: ReadColour = Box::new(move |at| Ok(read_colour(&colour_files[at])?));
        let colour = (!colours.is_empty()).then_some(("jpg", read));
        Ok(PhoneRecording {
            format: "3D Scanner App export",
            frames,
            colour,
            lens_origin,
            unpaired,
            warnings,
        })
    }
}

impl Dataset for ScannerApp {
    fn open(
        &self,
        overrides: &CalibrationOverride,
        unknown: &mut Unknown,
    ) -> Result<Recorded, SourceError> {
        self.recording()?.open(overrides, unknown)
    }

    fn frame_stamps(&self) -> Result<Vec<Stamp>, SourceError> {
        Ok(self.recording()?.frames.iter().map(|frame| frame.stamp).collect())
    }

    /// ARKit's own estimate.
    fn reference(&self) -> Result<Option<Trajectory>, SourceError> {
        let facts =
            self.files("frame_", JSON).files().filter_map(|(_, path)| read_facts(path).ok());
        let poses: Trajectory =
            facts.filter_map(|facts| Some((facts.stamp, facts.world_from_camera?))).collect();
        Ok((!poses.poses().is_empty()).then_some(poses))
    }
}

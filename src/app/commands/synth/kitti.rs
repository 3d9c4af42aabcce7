//! A generated scene as a folder of rectified pairs, in the layout of KITTI odometry.

use anyhow::{Context, bail};
use bundleflow::geometry::Intrinsics;
use bundleflow::image::write_colour;
use bundleflow::synth::Scene;
use std::fs;
use std::ops::Range;
use std::path::Path;

/// The folders of KITTI's colour cameras.
const CAMERAS: [&str; 2] = ["image_2", "image_3"];

pub struct KittiWriter<'a> {
    path: &'a Path,
    extension: &'a str,
}

impl<'a> KittiWriter<'a> {
    /// Starts a folder, which must be new or empty.
    pub fn create(path: &'a Path, extension: &'a str) -> anyhow::Result<Self> {
        let unusable = || format!("cannot use {} as a folder", path.display());
        let entries = fs::create_dir_all(path).and_then(|()| fs::read_dir(path));
        if entries.with_context(unusable)?.next().is_some() {
            bail!("{} is not empty; choose a new folder", path.display());
        }
        CAMERAS
            .iter()
            .try_for_each(|name| fs::create_dir(path.join(name)))
            .with_context(unusable)?;
        Ok(Self { path, extension })
    }

    /// Saves a frame of the scene under `number`.
    pub fn write(&self, scene: &Scene, frame: usize, number: usize) -> anyhow::Result<()> {
        for (camera, image) in CAMERAS.iter().zip(scene.render_pair(frame)) {
            write_colour(
                self.path.join(format!("{camera}/{number:06}.{}", self.extension)),
                &image,
            )?;
        }
        Ok(())
    }

    /// Writes the times, the true poses and the calibration.
    pub fn finish(self, scene: &Scene, frames: Range<usize>) -> anyhow::Result<()> {
        let pose = |frame| {
            let by_rows = scene.world_from_camera(frame).to_matrix().transpose();
            let numbers: Vec<_> = by_rows.iter().take(12).map(|v| format!("{v:.9e}")).collect();
            numbers.join(" ") + "\n"
        };
        let Intrinsics { fx, fy, cx, cy, .. } = scene.calibration().colour;
        let projection = |camera: usize| {
            let baseline_term = [0.0, -fx * Scene::BASELINE_M][camera % 2];
            format!("P{camera}: {fx} 0 {cx} {baseline_term} 0 {fy} {cy} 0 0 0 1 0\n")
        };
        let files: [(_, String); 3] = [
            (
                "times.txt",
                frames.clone().map(|frame| format!("{}\n", scene.stamp(frame))).collect(),
            ),
            ("poses.txt", frames.map(pose).collect()),
            ("calib.txt", (0..4).map(projection).collect()),
        ];
        files.into_iter().try_for_each(|(name, text)| {
            let path = self.path.join(name);
            fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
        })
    }
}

//! A folder of posed photos, as COLMAP or nerfstudio keeps one.

use super::error::ScanError;
use super::fusion::Reconstruction;
use crate::dense::{Keypoint, Picture, tie_points, well_spread};
use crate::formats::{colmap, nerfstudio};
use crate::geometry::{Calibration, Intrinsics, Pinhole};
use crate::image::{RgbdImage, write_colour, write_depth, write_grey};
use crate::output::error::{OutputError, writing};
use crate::output::{write_ply, write_text};
use crate::pipeline::features;
use crate::util::atomic::Unfinished;
use crate::util::sort_by_value;
use std::fs;
use std::path::Path;

/// No two photos are nearer than this, where 3 degrees count as 10 cm.
const SPACING_M: f64 = 0.12;
const SEED_POINTS: usize = 200_000;
const DEPTH_UNITS_PER_METRE: f32 = 1000.0;
const SEEDS: &str = "points.ply";

/// Whose layout a folder of photos has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum PhotoSetKind {
    /// A model in `sparse/0`, as text.
    Colmap,
    /// `transforms.json`.
    Nerfstudio,
}

impl PhotoSetKind {
    /// Refuses a folder that is not empty, unless it holds only an earlier set and may be replaced.
    pub fn check(folder: &Path, replace: bool) -> Result<(), OutputError> {
        if !folder.exists() {
            return Ok(());
        }
        let is_empty = fs::read_dir(folder).map_err(writing(folder))?.next().is_none();
        let is_ours = || folder.join(SEEDS).is_file() && holds_only_ours(folder, Path::new(""));
        if is_empty || replace && is_ours() {
            Ok(())
        } else {
            Err(OutputError::NotEmpty(folder.into()))
        }
    }
}

/// Whether all under `within` has a name that a set of photos gives.
fn holds_only_ours(root: &Path, within: &Path) -> bool {
    let is_ours = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        let path = within.join(entry.file_name());
        if entry.file_type().ok()?.is_dir() {
            return Some(holds_only_ours(root, &path));
        }
        let photo = entry.file_name().to_str()?.split('.').next()?.parse().unwrap_or(0);
        let of_model = colmap::model(&[], &[]).map(|(name, _)| format!("sparse/0/{name}"));
        let others = [SEEDS, "transforms.json"].map(String::from);
        Some(
            colmap::file_names(photo)
                .iter()
                .chain(&of_model)
                .chain(&others)
                .any(|own| path == Path::new(own)),
        )
    };
    fs::read_dir(root.join(within))
        .is_ok_and(|mut entries| entries.all(|own| is_ours(own) == Some(true)))
}

impl Reconstruction<'_> {
    /// Writes sharp and well-spread photos with their depth, masks and poses, and seed points. Returns how
    /// many photos. The folder appears only once it is whole.
    pub fn write_photo_set(
        &self,
        folder: &Path,
        kind: PhotoSetKind,
        replace: bool,
    ) -> Result<usize, ScanError> {
        PhotoSetKind::check(folder, replace)?;
        let folder = &folder.canonicalize().unwrap_or_else(|_| folder.components().collect());
        let partial = Unfinished::beside(folder);
        let root = partial.path();
        let sparse = (kind == PhotoSetKind::Colmap).then_some("sparse/0");
        for name in ["images", "depth", "masks"].into_iter().chain(sparse) {
            fs::create_dir_all(root.join(name)).map_err(writing(folder))?;
        }
        let mut photos = Vec::new();
        self.pictures(&well_spread(&self.frames, SPACING_M), &mut |rank, picture| {
            let rgbd = RgbdImage::unregistered(
                picture.colour.clone(),
                picture.depth_m.map(|own| (own * DEPTH_UNITS_PER_METRE + 0.5) as u16),
            );
            let [colour, depth, mask] = colmap::file_names(rank).map(|name| root.join(name));
            write_colour(colour, rgbd.colour())
                .and_then(|()| write_depth(depth, rgbd.depth()))
                .and_then(|()| {
                    write_grey(mask, &picture.is_usable.map(|&own| if own { u8::MAX } else { 0 }))
                })
                .map_err(OutputError::from)?;
            let keypoints =
                if sparse.is_some() { self.keypoints(&picture, &rgbd)? } else { Vec::new() };
            photos.push((picture.camera, picture.world_from_camera, keypoints));
            Ok(())
        })?;
        let mut seeds = self.volume.cloud();
        seeds.vertices = seeds
            .vertices
            .iter()
            .step_by(seeds.vertices.len().div_ceil(SEED_POINTS).max(1))
            .copied()
            .collect();
        write_ply(root.join(SEEDS), &seeds)?;
        match sparse {
            Some(sparse) => {
                for (name, text) in colmap::model(&photos, &tie_points(&photos)) {
                    write_text(root.join(sparse).join(name), &text)?;
                }
            }
            None => {
                write_text(root.join("transforms.json"), &nerfstudio::transforms(&photos, SEEDS))?
            }
        }
        PhotoSetKind::check(folder, replace)?;
        let removed = if folder.exists() { fs::remove_dir_all(folder) } else { Ok(()) };
        removed.and_then(|()| partial.rename_to(folder)).map_err(writing(folder))?;
        Ok(photos.len())
    }

    /// In order of their columns.
    fn keypoints(&self, picture: &Picture, rgbd: &RgbdImage) -> Result<Vec<Keypoint>, ScanError> {
        let Pinhole { fx, fy, cx, cy, .. } = picture.camera;
        let lens = Intrinsics::pinhole(fx.into(), fy.into(), cx.into(), cy.into());
        let calibration = Calibration::registered(lens, DEPTH_UNITS_PER_METRE.into());
        let found = features(rgbd, &calibration, &self.scan.backend, &self.scan.settings)?;
        let keypoints = found.into_iter().filter_map(|own| {
            let at = picture
                .camera
                .nearest_pixel(own.point_m.into(), 0)
                .filter(|&at| picture.is_usable[at])?;
            Some(Keypoint {
                pixel: own.pixel,
                depth_m: own.point_m[2],
                colour: picture.colour[at],
                descriptor: own.descriptor,
            })
        });
        let mut keypoints = Vec::from_iter(keypoints);
        sort_by_value(&mut keypoints, |own| own.pixel[0].into());
        Ok(keypoints)
    }
}

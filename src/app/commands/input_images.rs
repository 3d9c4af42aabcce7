//! Reads the image files that `flow`, `scene-flow` and `bench` are given.

use anyhow::Context;
use bundleflow::image::{self, Image, RgbdImage};
use std::path::{Path, PathBuf};

/// Reads two images. If both are 16-bit grey, they are scaled to fill 8 bits, as a stereo pair is.
pub fn read_flow_pair(paths: [&PathBuf; 2]) -> anyhow::Result<[Image<[u8; 3]>; 2]> {
    Ok(if paths.iter().all(|path| image::read_depth(path).is_ok()) {
        image::read_grey_pair(paths)?.map(|image| image.map(|&grey| [grey; 3]))
    } else {
        [image::read_colour(paths[0])?, image::read_colour(paths[1])?]
    })
}

pub fn read_rgbd(colour: &Path, depth: &Path) -> anyhow::Result<RgbdImage> {
    RgbdImage::new(image::read_colour(colour)?, image::read_depth(depth)?)
        .with_context(|| format!("{} and {}", colour.display(), depth.display()))
}

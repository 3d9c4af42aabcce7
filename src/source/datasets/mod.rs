//! Data sets: recordings in a folder or a file with a layout of their own. Each has a file here.
//!
//! To add one, write its file, list it in [`DATASETS`], and give it a row in `docs/recordings.md`.
//! A camera that the whole data set shares goes in `config/cameras.toml`.
//!
//! - If it keeps each image in a PNG, JPEG, PGM or NumPy file, implement [`Layout`]. That only lists the
//!   files and reads the calibration and the poses. `scannet.rs` is a short example.
//! - Otherwise (one file, a video, an IMU), implement [`Dataset`], which also decodes the frames,
//!   and write a `find` that recognises the path. `sens/` is an example.

mod common;

mod azure_kinect;
mod bundlefusion;
mod euroc;
mod icl_nuim;
mod kitti;
mod open3d;
mod plain;
mod replica;
mod scanner_app;
mod scannet;
mod sens;
mod seven_scenes;
mod stray_scanner;
mod tum;

pub(super) use common::dataset::Dataset;
pub(super) use common::folder::Folder;

use common::image_folder::ImageFolder;
use common::layout::Layout;
use std::path::Path;

/// Every data set. The first that recognises a path reads it, so the more specific come first.
const DATASETS: &[Format] = &[
    Format::Custom(sens::find),
    Format::Custom(azure_kinect::find),
    Format::Custom(euroc::find),
    Format::Custom(stray_scanner::find),
    Format::Custom(scanner_app::find),
    Format::Images(&icl_nuim::IclNuim),
    Format::Images(&tum::Tum),
    Format::Images(&bundlefusion::BundleFusion),
    Format::Images(&seven_scenes::SevenScenes),
    Format::Images(&replica::Replica),
    Format::Images(&scannet::ScanNet),
    Format::Images(&open3d::Open3d),
    Format::Images(&plain::Plain),
    Format::Images(&kitti::Kitti),
];

enum Format {
    /// A folder with a file for each image.
    Images(&'static dyn Layout),
    /// A file or a folder that decodes its own frames. The function recognises it cheaply.
    Custom(fn(&Path) -> Option<Box<dyn Dataset>>),
}

/// The data set at `path`, if it is one. A folder can hold both depth images and stereo pairs, and
/// `prefer_stereo` chooses between them.
pub(super) fn find(path: &Path, prefer_stereo: bool) -> Option<Box<dyn Dataset>> {
    let folder = Folder::open(path).ok();
    let preferred = DATASETS.iter().filter(|format| match format {
        Format::Images(layout) => prefer_stereo && layout.is_stereo(),
        Format::Custom(_) => false,
    });
    preferred.chain(DATASETS).find_map(|format| match *format {
        Format::Images(layout) => Some(Box::new(ImageFolder::find(layout, folder.as_ref()?)?) as _),
        Format::Custom(find) => find(path),
    })
}

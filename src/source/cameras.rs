//! The cameras of `config/cameras.toml`.

use super::folder::{Folder, lower_case_name};
use super::matrix::nearest_pose;
use crate::geometry::{DepthCamera, Intrinsics, Pose, Size};
use nalgebra::Matrix4;
use serde::Deserialize;
use std::sync::LazyLock;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct KnownCamera {
    pub title: String,
    #[serde(default)]
    names: Vec<String>,
    size: [usize; 2],
    pub colour: Intrinsics,
    pub depth: Option<DepthCamera>,
    marker_from_camera: Option<[f64; 16]>,
}

static CAMERAS: LazyLock<Vec<KnownCamera>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct File {
        camera: Vec<KnownCamera>,
    }
    let file = toml::from_str::<File>(include_str!("../../config/cameras.toml"));
    file.expect("config/cameras.toml matches KnownCamera").camera
});

impl KnownCamera {
    /// The camera that a whole word of the folder's name tells.
    pub fn by_name(folder: &Folder) -> Option<&'static Self> {
        folder.aliases().find_map(|path| {
            lower_case_name(&path).split(|c: char| !c.is_alphanumeric()).find_map(|word| {
                CAMERAS.iter().find(|camera| camera.names.iter().any(|name| name == word))
            })
        })
    }

    pub fn by_title(title: &str) -> Option<&'static Self> {
        CAMERAS.iter().find(|camera| camera.title == title)
    }

    /// The camera whose separate depth lens is `lens`.
    pub fn by_depth_lens(lens: &Intrinsics, size: Size) -> Option<&'static Self> {
        CAMERAS.iter().find(|camera| {
            camera.size() == size && camera.depth.is_some_and(|depth| depth.intrinsics == *lens)
        })
    }

    pub fn size(&self) -> Size {
        Size::new(self.size[0], self.size[1])
    }

    pub fn marker_from_camera(&self) -> Option<Pose> {
        self.marker_from_camera.map(|rows| nearest_pose(&Matrix4::from_row_slice(&rows)))
    }
}

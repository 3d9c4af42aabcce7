//! The calibrations of well-known data sets' cameras, from `config/cameras.toml`.

use crate::geometry::{DepthCamera, Intrinsics, Size};
use nalgebra::Matrix4;
use serde::Deserialize;
use std::sync::LazyLock;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownCamera {
    pub title: String,
    /// Words that identify it in a folder's name.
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
    let file = toml::from_str::<File>(include_str!("../../../config/cameras.toml"));
    file.expect("config/cameras.toml matches KnownCamera").camera
});

impl KnownCamera {
    /// The camera that a whole word of `folder_name`, in lower case, identifies.
    pub fn by_folder_name(folder_name: &str) -> Option<&'static Self> {
        let mut words = folder_name.split(|c: char| !c.is_alphanumeric());
        words.find_map(|word| CAMERAS.iter().find(|camera| camera.names.iter().any(|n| n == word)))
    }

    pub fn by_title(title: &str) -> Option<&'static Self> {
        CAMERAS.iter().find(|camera| camera.title == title)
    }

    /// The camera that has a separate depth camera with these intrinsics.
    pub fn by_depth_lens(lens: &Intrinsics, size: Size) -> Option<&'static Self> {
        CAMERAS.iter().find(|camera| {
            camera.size() == size && camera.depth.is_some_and(|depth| depth.intrinsics == *lens)
        })
    }

    pub fn size(&self) -> Size {
        Size::new(self.size[0], self.size[1])
    }

    /// The hand-eye transform, if the data set's reference poses are those of a marker.
    pub fn marker_from_camera(&self) -> Option<Matrix4<f64>> {
        self.marker_from_camera.map(|rows| Matrix4::from_row_slice(&rows))
    }
}

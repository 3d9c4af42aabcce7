//! The sizes of a source's colour and depth images.

use crate::geometry::{DepthCamera, Intrinsics, Pose, Size};
use crate::image::RgbdImage;

/// ScanNet's 1296x968 and 640x480 have one field of view, and their aspect ratios differ by 0.004.
const MAX_ASPECT_DIFFERENCE: f64 = 0.01;

#[derive(Clone, Copy, PartialEq)]
pub struct Sizes {
    pub colour: Size,
    pub depth: Size,
}

impl Sizes {
    pub fn of(image: &RgbdImage) -> Self {
        Self { colour: image.size(), depth: image.depth().size() }
    }

    pub fn are_equal(self) -> bool {
        self.colour == self.depth
    }

    /// The colour camera scaled to the size of depth, with a warning that this is a guess. Returns
    /// `None` if the sizes are equal, or if their aspect ratios differ.
    pub fn scaled_depth_camera(
        self,
        colour: &Intrinsics,
        warnings: &mut Vec<String>,
    ) -> Option<DepthCamera> {
        let x = self.depth.width as f64 / self.colour.width as f64;
        let y = self.depth.height as f64 / self.colour.height as f64;
        if self.are_equal() || (x / y - 1.0).abs() > MAX_ASPECT_DIFFERENCE {
            return None;
        }
        warnings.push(format!(
            "colour is {} but depth is {}, and there is one lens: both are taken to show the same \
             view; if they do not, give a [depth] table in calibration.toml",
            self.colour, self.depth
        ));
        Some(DepthCamera::new(colour.resized([x, y]), &Pose::identity()))
    }
}

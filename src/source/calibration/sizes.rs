//! The sizes of a recording's images.

use crate::geometry::{DepthCamera, Intrinsics, Pose, Size};
use crate::image::RgbdImage;
use crate::source::{StreamInfo, StreamKind};

/// ScanNet's 1296x968 and 640x480 show one view, and differ by 0.004.
const MAX_ASPECT_DIFFERENCE: f64 = 0.01;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::source) struct Sizes {
    pub colour: Size,
    pub depth: Size,
}

impl Sizes {
    pub fn of(image: &RgbdImage) -> Self {
        Self { colour: image.size(), depth: image.depth().size() }
    }

    /// The depth camera that sees what `colour` sees, if only its resolution can differ.
    pub fn same_view(self, colour: &Intrinsics, warnings: &mut Vec<String>) -> Option<DepthCamera> {
        let x = self.depth.width as f64 / self.colour.width as f64;
        let y = self.depth.height as f64 / self.colour.height as f64;
        if self.colour == self.depth || (x / y - 1.0).abs() > MAX_ASPECT_DIFFERENCE {
            return None;
        }
        warnings.push(format!(
            "colour is {} but depth is {}, and there is one lens: both are taken to show the same \
             view; if they do not, give a [depth] table in calibration.toml",
            self.colour, self.depth
        ));
        Some(DepthCamera::new(resized(colour, [x, y]), &Pose::identity()))
    }

    /// The colour and the depth stream, which are otherwise like `paired`.
    pub fn streams(self, paired: &StreamInfo, [colour, depth]: [String; 2]) -> Vec<StreamInfo> {
        let stream = |name: &str, kind, size, encoding| StreamInfo {
            name: name.into(),
            kind,
            size: Some(size),
            encoding: Some(encoding),
            ..paired.clone()
        };
        vec![
            stream("colour", StreamKind::Colour, self.colour, colour),
            stream("depth", StreamKind::Depth, self.depth, depth),
        ]
    }
}

/// The lens of images that were resized by these factors.
pub(in crate::source) fn resized(lens: &Intrinsics, [x, y]: [f64; 2]) -> Intrinsics {
    let (cx, cy) = ((lens.cx + 0.5) * x - 0.5, (lens.cy + 0.5) * y - 0.5);
    Intrinsics { fx: lens.fx * x, fy: lens.fy * y, cx, cy, ..*lens }
}

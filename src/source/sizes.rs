//! The sizes of a recording's images, and whether its depth can be right.

use super::{StreamInfo, StreamKind};
use crate::geometry::{DepthCamera, Intrinsics, Pose, Size};
use crate::image::{Image, RgbdImage};

/// ScanNet's 1296x968 and 640x480 show one view, and differ by 0.004.
const MAX_ASPECT_DIFFERENCE: f64 = 0.01;

/// From the nearest that a D405 sees to beyond where any RGB-D camera is of use.
const PLAUSIBLE_MEDIAN_M: std::ops::RangeInclusive<f64> = 0.07..=8.0;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Sizes {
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
        let (cx, cy) = ((colour.cx + 0.5) * x - 0.5, (colour.cy + 0.5) * y - 0.5);
        let lens = Intrinsics { fx: colour.fx * x, fy: colour.fy * y, cx, cy, ..*colour };
        Some(DepthCamera::new(lens, &Pose::identity()))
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

/// A warning, if the median of `depth` suggests that the unit is wrong.
pub(super) fn implausible_depth(depth: &Image<u16>, units_per_metre: f64) -> Option<String> {
    let mut valid: Vec<u16> =
        depth.pixels().iter().copied().filter(|raw| (1..u16::MAX).contains(raw)).collect();
    let middle = valid.len().checked_sub(1)? / 2;
    let median_m = f64::from(*valid.select_nth_unstable(middle).1) / units_per_metre;
    (!PLAUSIBLE_MEDIAN_M.contains(&median_m)).then(|| {
        format!(
            "the first frame's median depth is {median_m:.3} m at {units_per_metre} units a metre; \
             if the scene was not so, pass --depth-scale (1000 for millimetres, 4000 for an L515, \
             5000 for TUM, 10000 for a D405)"
        )
    })
}

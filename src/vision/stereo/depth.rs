//! Depth for frames that come with a pair in place of it.

use super::{StereoError, StereoMatcher, StereoSettings};
use crate::geometry::Calibration;
use crate::image::RgbdImage;
use crate::vision::Backend;

/// Gives the [stereo frames](RgbdImage::stereo) of one camera their depth. It allocates at the
/// first of them, and so costs nothing with a sensor's depth.
#[derive(Debug)]
pub struct StereoDepth {
    backend: Backend,
    settings: StereoSettings,
    calibration: Calibration,
    matcher: Option<StereoMatcher>,
}

impl StereoDepth {
    /// The pair's left camera is the calibration's depth camera.
    pub fn new(backend: &Backend, settings: &StereoSettings, calibration: &Calibration) -> Self {
        let (backend, settings, calibration) = (backend.clone(), *settings, *calibration);
        Self { backend, settings, calibration, matcher: None }
    }

    /// The frame with depth in place of its pair, or as it is if it has none.
    pub fn complete(&mut self, image: RgbdImage) -> Result<RgbdImage, StereoError> {
        let Some(pair) = image.pair() else { return Ok(image) };
        let matcher = match &mut self.matcher {
            Some(matcher) => matcher,
            none => {
                none.insert(StereoMatcher::new(&self.backend, pair.left.size(), &self.settings)?)
            }
        };
        let Calibration { colour, depth, depth_units_per_metre: units, .. } = self.calibration;
        let focal_px = depth.map_or(colour, |depth| depth.intrinsics).fx;
        let depth = matcher.depth(&pair.left, &pair.right, focal_px, pair.baseline_m, units)?;
        Ok(image.with_depth(depth))
    }
}

//! Depth for frames that have a stereo pair instead of a depth image.

use super::{StereoError, StereoMatcher, StereoSettings};
use crate::geometry::Calibration;
use crate::image::RgbdImage;
use crate::vision::Backend;

/// Computes the depth of one camera's [stereo frames](RgbdImage::stereo). It allocates at the first
/// such frame, so it costs nothing with a depth sensor.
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
        Self {
            backend: backend.clone(),
            settings: *settings,
            calibration: *calibration,
            matcher: None,
        }
    }

    /// Replaces a frame's stereo pair with depth. A frame without a pair is returned unchanged.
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

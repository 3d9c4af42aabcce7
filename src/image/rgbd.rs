//! One frame as a camera delivers it: colour with depth, or with a stereo pair to compute depth
//! from.

use super::Image;
use super::resample::LensChange;
use crate::geometry::{Calibration, Intrinsics, Size, Stamp};

/// A rectified stereo pair, whose cameras have the same intrinsics.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct StereoPair {
    /// The left grey image. Depth is computed for its pixels.
    pub left: Image<u8>,
    /// The right grey image.
    pub right: Image<u8>,
    /// The baseline: the right camera's position along the left one's x axis.
    pub baseline_m: f64,
}

impl StereoPair {
    /// The left and the right image of cameras that are `baseline_m` apart.
    pub fn new([left, right]: [Image<u8>; 2], baseline_m: f64) -> Self {
        Self { left, right, baseline_m }
    }
}

/// Colour and depth images that differ in size.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("colour is {colour} but depth is {depth}; both must have one size")]
#[non_exhaustive]
pub struct SizeMismatch {
    /// The size of the colour image.
    pub colour: Size,
    /// The size of the depth image.
    pub depth: Size,
}

/// One frame of an RGB-D camera, as the sensor gave it.
#[derive(Debug, Clone, PartialEq)]
pub struct RgbdImage {
    colour: Image<[u8; 3]>,
    depth: Image<u16>,
    confidence: Option<Image<u8>>,
    pair: Option<StereoPair>,
    depth_delay_ns: i64,
}

impl RgbdImage {
    /// Pairs RGB with raw depth, in which 0 and 65535 mean missing.
    pub fn new(colour: Image<[u8; 3]>, depth: Image<u16>) -> Result<Self, SizeMismatch> {
        if colour.size() != depth.size() {
            return Err(SizeMismatch { colour: colour.size(), depth: depth.size() });
        }
        Ok(Self::unregistered(colour, depth))
    }

    /// Pairs images of any sizes. The calibration must then give the depth camera and its size.
    pub fn unregistered(colour: Image<[u8; 3]>, depth: Image<u16>) -> Self {
        Self { colour, depth, confidence: None, pair: None, depth_delay_ns: 0 }
    }

    /// A frame whose depth is all missing until the pipeline computes it from `pair`.
    pub fn stereo(colour: Image<[u8; 3]>, pair: StereoPair) -> Self {
        Self {
            colour,
            depth: Image::filled(pair.left.size(), 0),
            confidence: None,
            pair: Some(pair),
            depth_delay_ns: 0,
        }
    }

    /// The stereo pair, if depth is yet to be computed from it.
    pub fn pair(&self) -> Option<&StereoPair> {
        self.pair.as_ref()
    }

    /// The same colour with this depth, and no pair.
    pub(crate) fn with_depth(self, depth: Image<u16>) -> Self {
        Self { depth, pair: None, ..self }
    }

    /// The colour and the depth, to be changed in place.
    pub(crate) fn images_mut(&mut self) -> (&mut Image<[u8; 3]>, &mut Image<u16>) {
        (&mut self.colour, &mut self.depth)
    }

    /// The same frame, with the sensor's confidence in each depth: 0 is low, 1 medium and 2 high.
    /// It must have the size of depth.
    pub fn with_confidence(self, confidence: Image<u8>) -> Self {
        Self { confidence: Some(confidence), ..self }
    }

    /// The sensor's confidence in each depth, if it gives any.
    pub fn confidence(&self) -> Option<&Image<u8>> {
        self.confidence.as_ref()
    }

    /// The same frame, in which each depth with a confidence under `min_confidence` is missing.
    pub fn with_confident_depth(mut self, min_confidence: u32) -> Self {
        let Some(levels) = &self.confidence else { return self };
        for (depth, &level) in self.depth.pixels_mut().iter_mut().zip(levels.pixels()) {
            if u32::from(level) < min_confidence {
                *depth = 0;
            }
        }
        self
    }

    /// Resamples a frame that was taken through the lenses of `actual` to those of `wanted`. It is
    /// for a camera whose focus or stabiliser changes its focal length and principal point; the
    /// distortion and the extrinsics must be the same in both.
    pub fn refocused(mut self, actual: &Calibration, wanted: &Calibration) -> Self {
        if let Some(change) = LensChange::new(&actual.colour, &wanted.colour, self.size()) {
            self.colour = change.colour(&self.colour);
        }
        let [actual, wanted]: [Intrinsics; 2] =
            [actual, wanted].map(|each| each.depth.map_or(each.colour, |depth| depth.intrinsics));
        if let Some(change) = LensChange::new(&actual, &wanted, self.depth.size()) {
            self.depth = change.depth(&self.depth);
            self.confidence = self.confidence.map(|confidence| change.nearest(&confidence));
        }
        self
    }

    /// The same frame, with depth taken this long after colour. A delay that is not finite counts
    /// as 0.
    pub fn with_depth_delay_s(self, delay_s: f64) -> Self {
        let delay_s = if delay_s.is_finite() { delay_s } else { 0.0 };
        Self { depth_delay_ns: (delay_s * 1e9).round() as i64, ..self }
    }

    /// How much later depth was taken than colour, by their stamps.
    pub fn depth_delay_s(&self) -> f64 {
        self.depth_delay_ns as f64 * 1e-9
    }

    /// The stamp of the depth image, given the stamp of the colour image.
    pub fn depth_stamp(&self, colour: Stamp) -> Stamp {
        Stamp::from_nanos(colour.nanos.saturating_add(self.depth_delay_ns))
    }

    /// The size of the colour image.
    pub fn size(&self) -> Size {
        self.colour.size()
    }

    /// Checks that colour has `size`, and that the other images have the size of the calibration.
    pub(crate) fn check_sizes(&self, size: Size, calibration: &Calibration) -> Result<(), String> {
        let sizes = [
            ("colour", self.colour.size(), size),
            ("depth", self.depth.size(), calibration.depth_size(size)),
            (
                "the confidence",
                self.confidence().map_or(self.depth.size(), Image::size),
                self.depth.size(),
            ),
            (
                "the right image",
                self.pair().map_or(self.depth.size(), |p| p.right.size()),
                self.depth.size(),
            ),
        ];
        match sizes.into_iter().find(|(_, found, expected)| found != expected) {
            Some((part, found, expected)) => {
                Err(format!("{part} is {found} where {expected} is expected"))
            }
            None => Ok(()),
        }
    }

    /// The colour and the depth, without a copy.
    pub fn into_images(self) -> (Image<[u8; 3]>, Image<u16>) {
        (self.colour, self.depth)
    }

    /// Red, green and blue.
    pub fn colour(&self) -> &Image<[u8; 3]> {
        &self.colour
    }

    /// Depth in the calibration's units.
    pub fn depth(&self) -> &Image<u16> {
        &self.depth
    }
}

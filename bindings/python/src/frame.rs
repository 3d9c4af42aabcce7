//! A frame's arrays as the library's image.

use crate::arrays::{Object, Pixels};
use bundleflow::image::StereoPair;
use bundleflow::source::raw_depth;
use bundleflow::{Calibration, Image, RgbdImage, Size};
use numpy::prelude::*;
use numpy::{PyArrayDyn, PyReadonlyArrayDyn};
use pyo3::prelude::*;

type Array<'py, T> = Option<PyReadonlyArrayDyn<'py, T>>;

/// The attributes of `_arrays.Images`.
#[derive(Default, FromPyObject)]
pub struct Images<'py> {
    rgb: Array<'py, u8>,
    raw_depth: Array<'py, u16>,
    depth_m: Array<'py, f32>,
    confidence: Array<'py, u8>,
    left: Array<'py, u8>,
    right: Array<'py, u8>,
    baseline_m: f64,
    depth_delay_s: f64,
}

fn pixels<'a, T: numpy::Element + Copy>(
    array: &'a Array<'_, T>,
) -> PyResult<Option<Pixels<'a, T>>> {
    array.as_ref().map(Pixels::of).transpose()
}

/// The colour, the depth and its delay.
type Plain<'a> = (&'a [[u8; 3]], &'a [u16], f64);

/// The array, if it is NumPy's own kind, has this type and so many axes, and is packed by rows.
fn packed<'py, T: numpy::Element>(array: &Object<'py>, axes: usize) -> Array<'py, T> {
    let array = array.cast_exact::<PyArrayDyn<T>>().ok()?;
    array.try_readonly().ok().filter(|_| array.ndim() == axes && array.is_c_contiguous())
}

impl<'py> Images<'py> {
    /// A caller's own arguments, if they are already as `_arrays.images` would make them.
    pub fn if_packed(rgb: &Object<'py>, depth: &Object<'py>) -> Option<Self> {
        let rgb = packed(rgb, 3).filter(|own| own.shape()[2] == 3)?;
        Some(Self { rgb: Some(rgb), raw_depth: Some(packed(depth, 2)?), ..Self::default() })
    }

    /// The usual frame as it is, if it is of the right sizes.
    pub fn plain(&self, calibration: &Calibration, size: Size) -> Option<Plain<'_>> {
        let colour = Pixels::of(self.rgb.as_ref()?).ok()?.borrowed(size)?;
        let depth =
            Pixels::of(self.raw_depth.as_ref()?).ok()?.borrowed(calibration.depth_size(size))?;
        self.confidence.is_none().then_some((colour, depth, self.depth_delay_s))
    }

    /// Copies them without the GIL, since the library keeps a frame longer than its caller may. An
    /// image that is absent is black, or all missing, at the `size` of colour.
    pub fn copied(
        &self,
        py: Python<'_>,
        calibration: &Calibration,
        size: Size,
    ) -> PyResult<RgbdImage> {
        let (rgb, raw, metres) =
            (pixels(&self.rgb)?, pixels(&self.raw_depth)?, pixels(&self.depth_m)?);
        let (confidence, pair) =
            (pixels(&self.confidence)?, pixels(&self.left)?.zip(pixels(&self.right)?));
        let Self { baseline_m, depth_delay_s, .. } = *self;
        let units_per_metre = calibration.depth_units_per_metre;
        py.detach(|| {
            let colour = rgb.map_or_else(|| Ok(Image::filled(size, [0; 3])), Pixels::copied)?;
            let mut image = if let Some((left, right)) = pair {
                RgbdImage::stereo(
                    colour,
                    StereoPair::new([left.grey()?, right.grey()?], baseline_m),
                )
            } else {
                let depth = match (raw, metres) {
                    (Some(raw), _) => raw.copied()?,
                    (_, Some(metres)) => {
                        metres.mapped(|own| raw_depth(own.into(), units_per_metre))?
                    }
                    _ => Image::filled(calibration.depth_size(size), 0),
                };
                RgbdImage::unregistered(colour, depth)
            };
            if let Some(confidence) = confidence {
                image = image.with_confidence(confidence.copied()?);
            }
            Ok(image.with_depth_delay_s(depth_delay_s))
        })
    }
}

//! Bringing frames that are corrected already to a focal length that has been learnt since.
//!
//! Between frames of two focal lengths, matches still fit a rigid motion: a step forwards by that share of
//! the room's depth. No filter would refuse it, and the pose would jump.

use crate::geometry::SensorModel;
use crate::map::MaskedFrame;
use crate::vision::backend::Methods;
use crate::vision::correction::{Correct, Correction};
use crate::vision::device::{Device, Result};
use crate::vision::frame::Frame;
use crate::vision::pool::Pool;
use crate::vision::pyramid::Pyramid;
use std::sync::Arc;

/// A smaller difference in focal length is left to the edges' allowance for a stale model. An estimate
/// wanders by a percent, and each resampling blurs a keyframe and holds up a frame.
const MIN_ZOOM_SHARE: f32 = 0.02;

/// The further zoom that `images` need under `model`, if it is worth applying.
pub(super) fn missing_zoom<D: Device>(model: &SensorModel, images: &MaskedFrame<D>) -> Option<f32> {
    let zoom = model.zooms()[0] as f32 / images.frame.zoom;
    (!images.label.is_loaded && (zoom - 1.0).abs() >= MIN_ZOOM_SHARE).then_some(zoom)
}

/// Resamples `images` if they need it, into one of `frames`. Their own pyramid is long gone, and with a
/// `blank` one each keypoint keeps its depth. The mask stays as it is: right at the keypoints, and a few
/// pixels out at the image's border.
pub(super) fn refocus<M: Methods>(
    (method, frames): (&mut M::Corrector, &Pool<Frame<M>>),
    blank: &Pyramid<M>,
    model: &SensorModel,
    images: &mut MaskedFrame<M>,
) -> Result<()> {
    let Some(zoom) = missing_zoom(model, images) else { return Ok(()) };
    let correction = Correction { colour_zoom: zoom, depth_zoom: zoom, ..Correction::none() };
    let mut frame = frames.take()?;
    method.run(&images.frame, blank, &correction, &mut frame, |_| ())?;
    images.frame = Arc::new(frame);
    Ok(())
}

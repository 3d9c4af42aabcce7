//! Bringing frames that are corrected already to a focal length that has just been learnt.
//!
//! Between frames of two focal lengths, matches still fit a rigid motion: a step forwards by that share of
//! the room's depth. No filter would refuse it, and the pose would jump.

use super::setup::Setup;
use crate::geometry::SensorModel;
use crate::map::MaskedFrame;
use crate::vision::backend::Methods;
use crate::vision::correction::{Correct, Correction};
use crate::vision::device::Result;
use crate::vision::frame::Frame;
use crate::vision::pool::Pool;
use crate::vision::pyramid::Pyramid;
use std::sync::Arc;

/// A smaller change of the focal length is left to the edges' allowance for a stale model.
const MIN_CHANGE_SHARE: f64 = 0.005;

/// One change of the focal length.
pub(super) struct Refocus<M: Methods> {
    correction: Correction,
    /// The frames' own are gone. Without a depth image, a keypoint keeps its depth.
    blank: Pyramid<M>,
}

impl<M: Methods> Refocus<M> {
    /// What the frames that were corrected `before` need, if anything.
    pub fn between(
        setup: &Setup<M>,
        before: &SensorModel,
        now: &SensorModel,
    ) -> Result<Option<Self>> {
        let zoom = now.zooms()[0] / before.zooms()[0];
        if (zoom - 1.0).abs() < MIN_CHANGE_SHARE {
            return Ok(None);
        }
        let zoom = zoom as f32;
        Ok(Some(Self {
            correction: Correction { colour_zoom: zoom, depth_zoom: zoom, ..Correction::none() },
            blank: Pyramid::zeroed(&setup.device, &setup.layout.levels)?,
        }))
    }

    /// The mask stays as it is: exact at the keypoints, and a few pixels out at the image's border.
    pub fn apply(
        &self,
        method: &mut M::Corrector,
        frames: &Pool<Frame<M>>,
        images: &mut MaskedFrame<M>,
    ) -> Result<()> {
        let mut frame = frames.take()?;
        method.run(&images.frame, &self.blank, &self.correction, &mut frame, |_| ())?;
        images.frame = Arc::new(frame);
        Ok(())
    }
}

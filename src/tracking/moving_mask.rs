//! The mask of what moves: gathering the evidence that `vision::motion` weighs.

use super::correction::CorrectedFrame;
use super::frames::{FinalFrame, MatchedFrame};
use super::pair::Pair;
use super::setup::Setup;
use crate::geometry::Stamp;
use crate::map::{LocatedFrame, MapPose, MaskedFrame};
use crate::vision::backend::Methods;
use crate::vision::device::{Device, Result};
use crate::vision::frame::{Grids, Keypoint, Mask};
use crate::vision::motion::{Earlier, Evidence, FindMotion};
use crate::vision::pool::Pool;
use std::sync::Arc;

/// The reference frames that share a segment with a frame at `pose`, as evidence for that frame.
pub(super) fn free_space_evidence<D: Device>(
    reference_frames: &[LocatedFrame<D>],
    now: Stamp,
    pose: Option<MapPose>,
) -> Vec<Earlier<'_, D>> {
    let Some(pose) = pose else { return Vec::new() };
    let references = reference_frames.iter();
    references
        .filter_map(|frame| Some(frame.images.as_earlier(now, frame.pose.between(&pose)?)))
        .collect()
}

/// Makes each frame's final mask, from free space and scene flow.
pub(super) struct Masker<M: Methods> {
    device: M,
    grids: Grids,
    motion: M::Motion,
    masks: Pool<Mask<M>>,
}

impl<M: Methods> Masker<M> {
    pub fn new(setup: &Setup<M>) -> Result<Self> {
        Ok(Self {
            device: setup.device.clone(),
            grids: setup.layout.grids,
            motion: setup.motion()?,
            masks: setup.pool(32, Mask::zeroed)?,
        })
    }

    pub fn reconfigure(&mut self, setup: &Setup<M>) -> Result<()> {
        self.motion = setup.motion()?;
        Ok(())
    }

    /// Masks a frame. The odds of `previous` are carried over to it.
    pub fn mask(
        &mut self,
        matched: &mut MatchedFrame<M>,
        CorrectedFrame { frame, view, .. }: CorrectedFrame<M>,
        references: &[Earlier<'_, M>],
        previous: Option<&MaskedFrame<M>>,
    ) -> Result<FinalFrame<M>> {
        let label = matched.prepared.label;
        let step = matched.step;
        let evidence = Evidence {
            references,
            carried: previous.map(|frame| frame.as_earlier(label.stamp, step.previous_from_frame)),
            flow: matched.scene_flow.as_deref(),
            angular_speed_rad_per_s: step.angular_speed_rad_per_s,
        };
        let mut mask = self.masks.take()?;
        let summary = self.motion.run(&frame, &evidence, &mut mask)?;
        let source = FinalFrame {
            images: MaskedFrame { label, frame, mask: Arc::new(mask) },
            view,
            keypoint_odds: summary.keypoints.to_vec(),
            moving_share: summary.moving_share(),
            static_pixels: summary.pixels_with_depth - summary.moving_pixels,
        };
        for pair in &mut matched.pairs {
            self.sample_at_flow_points(&source.images.mask, pair)?;
        }
        Ok(source)
    }

    /// Makes sure that the next frame finds a buffer.
    pub fn top_up(&self) -> Result<()> {
        self.masks.top_up()
    }

    fn sample_at_flow_points(&self, mask: &Mask<M>, pair: &mut Pair<M>) -> Result<()> {
        let Some([points, _]) = &pair.flow_points else { return Ok(()) };
        let Grids { full, dense, .. } = self.grids;
        let odds = self.device.download(&mask.pixels)?;
        let odds_at = |point: &Keypoint| {
            let pixel = dense.nearest_pixel(point.point(&full), 0);
            pixel.map_or(0, |[x, y]| odds[y * dense.size().width + x])
        };
        pair.flow_point_odds = points.iter().map(odds_at).collect();
        Ok(())
    }
}

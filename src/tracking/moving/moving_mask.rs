//! The mask of what moves: gathering the evidence that `vision::motion` weighs.

use crate::geometry::{DepthNoise, Pose, Stamp};
use crate::map::{LocatedFrame, MapPose, MaskedFrame};
use crate::tracking::correction::CorrectedFrame;
use crate::tracking::frames::{FinalFrame, MatchedFrame};
use crate::tracking::known_odds::KnownOdds;
use crate::tracking::misses::Misses;
use crate::tracking::pair::Pair;
use crate::tracking::setup::Setup;
use crate::vision::backend::Methods;
use crate::vision::cells::Cells;
use crate::vision::device::{Device, Result};
use crate::vision::frame::{Frame, IGNORED, Keypoint, Mask};
use crate::vision::motion::{Earlier, Evidence, FindMotion};
use crate::vision::pool::Pool;
use crate::vision::verify::Verifier;
use std::sync::Arc;

/// A masked keypoint has stayed put if it matches a frame from at least this long ago.
const STAYED_S: f64 = 0.2;

/// The reference frames that share a segment with a frame at `pose`, as evidence for that frame.
pub(in crate::tracking) fn free_space_evidence<D: Device>(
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

/// What earlier frames say of a new one.
pub(in crate::tracking) struct Past<'a, D: Device> {
    pub references: &'a [Earlier<'a, D>],
    pub at_rest: Cells,
    /// Its odds are carried over.
    pub previous: Option<&'a MaskedFrame<D>>,
}

/// Makes each frame's final mask, from free space and scene flow.
pub(in crate::tracking) struct Masker<M: Methods> {
    device: M,
    verifier: Verifier,
    motion: M::Motion,
    masks: Pool<Mask<M>>,
}

impl<M: Methods> Masker<M> {
    pub fn new(setup: &Setup<M>) -> Result<Self> {
        Ok(Self {
            device: setup.device.clone(),
            verifier: setup.verifier(),
            motion: setup.motion()?,
            masks: setup.pool(32, Mask::zeroed)?,
        })
    }

    pub fn reconfigure(&mut self, setup: &Setup<M>) -> Result<()> {
        self.motion = setup.motion()?;
        self.verifier = setup.verifier();
        Ok(())
    }

    /// Masks a frame. `other_work` is done with it and its pairs while the device works.
    pub fn mask<T>(
        &mut self,
        matched: &mut MatchedFrame<M>,
        CorrectedFrame { frame, view, .. }: CorrectedFrame<M>,
        Past { references, at_rest, previous }: Past<'_, M>,
        depth_noise: DepthNoise,
        other_work: impl FnOnce(&Frame<M>, &[Pair<M>]) -> T,
    ) -> Result<(FinalFrame<M>, T)> {
        let label = matched.prepared.label;
        let step = matched.step;
        let usurper = matched.known.usurper.as_ref();
        // Earlier masks were made from the usurper's motion.
        let previous = previous.filter(|_| usurper.is_none());
        let carried = previous.filter(|_| !self.has_marked_light(matched));
        let evidence = Evidence {
            references,
            carried: carried.map(|frame| frame.as_earlier(label.stamp, step.previous_from_frame)),
            flow: matched.flows.scene.as_deref().filter(|_| previous.is_some()),
            angular_speed_rad_per_s: step.angular_speed_rad_per_s,
            depth_noise: depth_noise.max(matched.depth_noise),
            at_rest,
            known: usurper.or(matched.known.beforehand()).map(|known| &known.device),
        };
        let mut mask = self.masks.take()?;
        let other_work = |_: &_| Ok(other_work(&frame, &matched.pairs));
        let (summary, other) = self.motion.run_beside(&frame, &evidence, &mut mask, other_work)?;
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
        Ok((source, other))
    }

    /// Whether earlier masks have taken changing light for motion. Such marks would outlast their cause.
    /// Depth alone misses a panel that slides sideways too, but there keypoints move.
    fn has_marked_light(&self, matched: &MatchedFrame<M>) -> bool {
        let step = matched.step.previous_from_frame.into();
        let is_borne_out = |pair: &Pair<M>| {
            Misses::new(&self.verifier, &matched.source.frame, pair, &step).bear_out_the_mask()
        };
        matched.flows.was_misled && !matched.pairs.first().is_some_and(is_borne_out)
    }

    /// Where masked keypoints fit the room's motion since a while ago. A mask carries its own errors on and
    /// hides the matches that contradict them, so without this a false mark would last.
    pub fn at_rest(&self, matched: &MatchedFrame<M>) -> Cells {
        let (verifier, now) = (&self.verifier, matched.prepared.label.stamp);
        let (mut still, mut moved) = (Vec::new(), Vec::new());
        for pair in &matched.pairs {
            let label = pair.target.label;
            let is_old = label.is_loaded || now.seconds_since(label.stamp) >= STAYED_S;
            if !pair.is_verified_by_keypoints() || !is_old {
                continue;
            }
            let (source, masked) = (&matched.source.frame, pair.result.masked_matches());
            let misses =
                verifier.misses(&pair.result.rigid.target_from_source, pair.points(source), masked);
            for (found, miss) in masked.iter().zip(misses) {
                let is_still = miss.across_rad < verifier.gate_across_rad();
                if is_still { &mut still } else { &mut moved }.push(pair.ends(source, found)[0]);
            }
        }
        let camera = &verifier.grids.full;
        Cells::around(camera, still, 2).without(Cells::around(camera, moved, 1))
    }

    /// Forgets all evidence in the mask of a frame that begins a segment.
    pub fn start_afresh(
        &mut self,
        source: &mut FinalFrame<M>,
        known: Option<&KnownOdds<M>>,
    ) -> Result<()> {
        let evidence = Evidence::only(known.map(|known| &known.device));
        let mut mask = self.masks.take()?;
        let summary = self.motion.run(&source.images.frame, &evidence, &mut mask)?;
        source.keypoint_odds = summary.keypoints.to_vec();
        source.moving_share = summary.moving_share();
        source.static_pixels = summary.pixels_with_depth - summary.moving_pixels;
        source.images.mask = Arc::new(mask);
        Ok(())
    }

    /// Takes parts that were found later out of an earlier frame.
    pub fn leave_out(&mut self, earlier: &mut MaskedFrame<M>, fixed: &KnownOdds<M>) -> Result<()> {
        let mut odds = self.device.download(&earlier.mask.pixels)?;
        let parts = odds.iter_mut().zip(&fixed.host).filter(|(_, known)| **known == IGNORED);
        parts.for_each(|(odds, _)| *odds = IGNORED);
        let known = self.device.upload(&odds)?;
        let mut mask = self.masks.take()?;
        self.motion.run(&earlier.frame, &Evidence::only(Some(&known)), &mut mask)?;
        earlier.mask = Arc::new(mask);
        Ok(())
    }

    /// Adds to an earlier frame's mask what a `later` one shows: its own mask, and its free space.
    /// Returns whether each of its keypoints moves.
    pub fn carry_back(
        &mut self,
        earlier: &mut MaskedFrame<M>,
        later: &MaskedFrame<M>,
        later_from_earlier: Pose,
        depth_noise: DepthNoise,
    ) -> Result<Vec<bool>> {
        let later = || later.as_earlier(later.label.stamp, later_from_earlier);
        let evidence = Evidence {
            references: &[later()],
            carried: Some(later()),
            depth_noise,
            ..Evidence::only(Some(&earlier.mask.pixels))
        };
        let mut mask = self.masks.take()?;
        let summary = self.motion.run(&earlier.frame, &evidence, &mut mask)?;
        earlier.mask = Arc::new(mask);
        Ok(summary.keypoints.iter().map(|&odds| odds > 0).collect())
    }

    /// Makes sure that the next frame finds a buffer.
    pub fn top_up(&self) -> Result<()> {
        self.masks.top_up()
    }

    fn sample_at_flow_points(&self, mask: &Mask<M>, pair: &mut Pair<M>) -> Result<()> {
        let Some([points, _]) = &pair.flow_points else { return Ok(()) };
        let (full, dense) = (self.verifier.grids.full, self.verifier.grids.dense);
        let odds = self.device.download(&mask.pixels)?;
        let odds_at = |point: &Keypoint| {
            let pixel = dense.nearest_pixel(point.point(&full), 0);
            pixel.map_or(0, |[x, y]| odds[y * dense.size().width + x])
        };
        pair.flow_point_odds = points.iter().map(odds_at).collect();
        Ok(())
    }
}

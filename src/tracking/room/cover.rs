//! Something that has moved into the view until it hid the room, such as a passing lorry or a closing door.
//!
//! Without a pose there is no free space to keep it masked by, and a new segment would travel with it. So
//! whatever is as near as it was stays masked, until it has gone or come to rest.

use super::suspect::BEHIND_RATIO;
use crate::geometry::{Pose, Stamp};
use crate::image::Image;
use crate::map::{LocatedFrame, MaskedFrame};
use crate::tracking::frames::{Covered, Feedback};
use crate::tracking::known_odds::{KnownOdds, MOVING};
use crate::tracking::misses::Misses;
use crate::tracking::pair::Pair;
use crate::tracking::setup::Setup;
use crate::util::quantile;
use crate::vision::backend::Methods;
use crate::vision::device::{Device, Result};
use crate::vision::frame::{Frame, IGNORED, ODDS_SCALE, Odds};
use crate::vision::verify::{Verifier, ransac::fit_rigid};

/// Something that moves is a cover if it filled this share of the last view with a pose, and so many frames since had none.
pub(in crate::tracking) const ARRIVED_SHARE: f32 = 0.3;
pub(in crate::tracking) const LOST_FRAMES: usize = 2;
/// It fills the view above the first share of the pixels with depth, and has gone below the second.
const FILLING_SHARE: f32 = 0.5;
const GONE_SHARE: f32 = 0.05;
/// A cover reaches to what is clearly behind this quantile of its depths.
const END_QUANTILE: f32 = 0.9;
/// Within that reach, at most so many pixels may be known to be still for each one that moves.
const STILL_PER_MOVING: usize = 2;
const STILL_ODDS: Odds = (-0.5 * ODDS_SCALE) as Odds;
/// This share of an earlier view must be beyond it. A step that has gone over to it is weaker evidence than a loss.
const BEYOND_AFTER_LOSS: f32 = 0.1;
pub(in crate::tracking) const BEYOND_AFTER_TAKEOVER: f32 = 0.33;
/// It rests while the camera has moved along it by less than this share of that reach.
const RESTING_SHARE: f64 = 0.25;
/// Only so much of a gap between two frames counts towards that.
const MAX_SEEN_GAP_S: f64 = 0.25;
/// The camera may be the one that keeps moving, so no cover lasts more than so many times `motion.settle_s`.
const MAX_SETTLE_TIMES: f64 = 10.0;

pub(in crate::tracking) enum Cover<D: Device> {
    Absent,
    /// Much moves in the `latest` frame with a pose. The `earlier` one shows how far the room is.
    Arriving {
        latest: MaskedFrame<D>,
        earlier: LocatedFrame<D>,
        lost_frames: usize,
    },
    Present(Present),
}

pub(in crate::tracking) struct Present {
    reach_m: f32,
    arrival: Stamp,
    /// The segment that the camera was in when it arrived.
    segment: usize,
    /// How long it has rested, and how far the camera has moved relative to it meanwhile.
    rested_s: f64,
    start_from_camera: Pose,
    /// Whether it has rested for `motion.settle_s`, or moves with what is behind it. It is then not masked.
    has_settled: bool,
}

impl<M: Methods> Cover<M> {
    pub fn take_feedback(&mut self, reader: &mut M::Reader, feedback: &Feedback<M>) -> Result<()> {
        match self {
            Self::Present(own) => {
                let segment =
                    feedback.pose.filter(|_| feedback.is_measured).map(|pose| pose.segment);
                // In the segment from before, the pose rests on more than the cover.
                if own.has_settled && segment == Some(own.segment) {
                    *self = Self::Absent;
                }
            }
            _ if feedback.is_measured => {
                *self = match feedback.reference_frames.first() {
                    Some(oldest) if feedback.moving_share >= ARRIVED_SHARE => Self::Arriving {
                        latest: feedback.frame.clone(),
                        earlier: oldest.clone(),
                        lost_frames: 0,
                    },
                    _ => Self::Absent,
                }
            }
            Self::Arriving { lost_frames, .. } if *lost_frames + 1 < LOST_FRAMES => {
                *lost_frames += 1
            }
            Self::Arriving { latest, earlier, .. } => {
                let moving = pixels(reader, latest)?.into_iter().filter(|own| own.1 > 0);
                let its_m = moving.map(|own| own.0).collect();
                *self = Self::arrived(reader, its_m, latest, (earlier, BEYOND_AFTER_LOSS))?;
            }
            Self::Absent => {}
        }
        Ok(())
    }

    /// Takes what has the depths `its_m` for a cover, if its nearness tells it from the room: this share of an
    /// `earlier` frame is beyond it, and the `latest` one with a final mask has little that is as near and still.
    pub fn arrived(
        reader: &mut M::Reader,
        its_m: Vec<f32>,
        latest: &MaskedFrame<M>,
        (earlier, beyond_share): (&LocatedFrame<M>, f32),
    ) -> Result<Self> {
        let reach_m = BEHIND_RATIO * quantile(its_m.into_iter(), END_QUANTILE).unwrap_or(0.0);
        let room_m = pixels(reader, &earlier.images)?.into_iter().map(|own| own.0);
        let is_in_front = Some(reach_m) < quantile(room_m, 1.0 - beyond_share);
        let mut near = pixels(reader, latest)?;
        near.retain(|&(depth_m, _)| depth_m < reach_m);
        let still = near.iter().filter(|own| own.1 <= STILL_ODDS).count();
        let moving = near.iter().filter(|own| own.1 > 0).count();
        if !is_in_front || still > STILL_PER_MOVING * moving {
            return Ok(Self::Absent);
        }
        Ok(Self::Present(Present {
            reach_m,
            arrival: latest.label.stamp,
            segment: earlier.pose.segment,
            rested_s: 0.0,
            start_from_camera: Pose::identity(),
            has_settled: false,
        }))
    }

    /// Whether it has come to rest, and still fills the view. The pose is then measured against it.
    pub fn has_settled(&self) -> bool {
        matches!(self, Self::Present(own) if own.has_settled)
    }

    /// Finds it in a new `frame`. The pixels that are ignored in `cells` stay so.
    pub fn find(
        &mut self,
        setup: &Setup<M>,
        reader: &mut M::Reader,
        (frame, now): (&Frame<M>, Stamp),
        cells: &Image<Odds>,
    ) -> Result<Option<Covered<M>>> {
        let &mut Self::Present(Present { reach_m, arrival, has_settled, .. }) = self else {
            return Ok(None);
        };
        let (mut cells, mut near, mut with_depth) = (cells.clone(), 0, 0);
        for (odds, texel) in cells.pixels_mut().iter_mut().zip(M::read(reader, &frame.thumbnail)?) {
            if *odds != IGNORED && texel.depth_m > 0.0 {
                with_depth += 1;
                if texel.depth_m < reach_m {
                    (*odds, near) = (MOVING, near + 1);
                }
            }
        }
        let (share, grids) = (near as f32 / with_depth.max(1) as f32, &setup.layout.grids);
        // It may have come too near to have a depth.
        let has_gone = share < if has_settled { FILLING_SHARE } else { GONE_SHARE }
            && frame.exposure.has_depth(grids);
        let longest_s = MAX_SETTLE_TIMES * f64::from(setup.settings.motion.settle_s);
        if has_gone || now.seconds_since(arrival) >= longest_s {
            *self = Self::Absent;
            return Ok(None);
        }
        let odds =
            (!has_settled).then(|| KnownOdds::new(&setup.device, grids, &cells)).transpose()?;
        Ok(odds.map(|odds| Covered { odds, fills_view: share > FILLING_SHARE }))
    }

    /// Takes in the `pair` of a covered frame with the one before. A cover without matches counts as resting.
    pub fn follow(
        &mut self,
        verifier: &Verifier,
        source: &MaskedFrame<M>,
        pair: &Pair<M>,
        settle_s: f64,
    ) {
        let Self::Present(own) = self else { return };
        let mut matches = pair.result.masked_matches().to_vec();
        let step = fit_rigid(verifier, pair.points(&source.frame), |_| 0.0, &mut matches);
        let step = step.filter(|step| step.inliers >= verifier.settings.min_inliers);
        if let Some(step) = step {
            own.start_from_camera *= step.target_from_source.to_pose();
        }
        own.rested_s +=
            source.label.stamp.seconds_since(pair.target.label.stamp).min(MAX_SEEN_GAP_S);
        if own.start_from_camera.translation.vector.norm() > RESTING_SHARE * f64::from(own.reach_m)
        {
            (own.rested_s, own.start_from_camera) = (0.0, Pose::identity());
        }
        let behind = &pair.result.rigid.target_from_source;
        let rests_with_the_rest = step.is_some()
            && pair.is_verified_by_keypoints()
            && !Misses::new(verifier, &source.frame, pair, behind).bear_out_the_mask();
        own.has_settled = rests_with_the_rest || own.rested_s >= settle_s;
    }
}

/// The depth and the odds of each pixel that has a depth and is not ignored.
fn pixels<D: Device>(reader: &mut D::Reader, images: &MaskedFrame<D>) -> Result<Vec<(f32, Odds)>> {
    let odds = D::read(reader, &images.mask.pixels)?.to_vec();
    let depths_m = D::read(reader, &images.frame.dense)?.iter().map(|own| own.depth_m);
    Ok(depths_m.zip(odds).filter(|&(depth_m, odds)| depth_m > 0.0 && odds != IGNORED).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::{Image, RgbdImage};
    use crate::map::{FrameLabel, MapPose};
    use crate::synth::Scene;
    use crate::vision::device::Cpu;
    use crate::vision::pool::Pooled;
    use crate::vision::testing::{Rig, SMALL};
    use std::sync::Arc;

    /// A view whose left fifth is 1 m away and moves. The rest is still, and at `room_m`.
    fn view(rig: &Rig<Cpu>, room_m: f64) -> MaskedFrame<Cpu> {
        let units = rig.scene.calibration().depth_units_per_metre;
        let depth = |x, _| (units * if 5 * x < SMALL.width { 1.0 } else { room_m }) as u16;
        let image = RgbdImage::new(Image::filled(SMALL, [99; 3]), Image::from_fn(SMALL, depth));
        let mut own = rig.prepare(&image.unwrap());
        rig.mask_left(&mut own, 0.2);
        MaskedFrame {
            label: FrameLabel { id: 0, position: 0, stamp: Stamp::default(), is_loaded: false },
            frame: Arc::new(Pooled::unpooled(own.frame)),
            mask: Arc::new(Pooled::unpooled(own.mask)),
        }
    }

    #[test]
    fn what_is_as_near_as_the_still_room_is_no_cover_though_an_earlier_view_was_far() {
        let rig = Rig::new(&Cpu, Scene::room().with_size(SMALL));
        let pose = MapPose { segment: 0, world_from_camera: Pose::identity() };
        let is_cover = |[earlier_m, room_m]: [f64; 2]| {
            let earlier = LocatedFrame { images: view(&rig, earlier_m), pose };
            let (latest, reader) = (view(&rig, room_m), &mut Cpu.reader().unwrap());
            let found = Cover::arrived(reader, vec![1.0], &latest, (&earlier, BEYOND_AFTER_LOSS));
            matches!(found.unwrap(), Cover::Present(_))
        };
        assert_eq!([[3.0, 3.0], [3.0, 1.1], [1.1, 3.0]].map(is_cover), [true, false, false]);
    }
}

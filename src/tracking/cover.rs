//! Something that has moved into the view until the camera was lost, such as a passing lorry or a closing door.
//!
//! Without a pose there is no free space to keep it masked by, and a new segment would travel with it. So
//! whatever is as near as it was stays masked, until the camera is found, or it has gone or come to rest.

use super::frames::Feedback;
use super::known_odds::{KnownOdds, MOVING};
use super::misses::Misses;
use super::pair::Pair;
use super::setup::Setup;
use crate::geometry::{Pose, Stamp};
use crate::image::Image;
use crate::map::MaskedFrame;
use crate::util::quantile;
use crate::vision::backend::Methods;
use crate::vision::device::{Device, Result};
use crate::vision::frame::{Frame, IGNORED, Odds, Texel};
use crate::vision::verify::{Verifier, cpu::fit_rigid};

/// What moves is a cover if it filled this share of the last view with a pose, and so many frames since had none.
pub(super) const ARRIVED_SHARE: f32 = 0.3;
pub(super) const LOST_FRAMES: usize = 2;
/// It fills the view above the first share of the pixels with depth, and has gone below the second.
const FILLING_SHARE: f32 = 0.5;
const GONE_SHARE: f32 = 0.05;
/// A cover reaches to this many times the depth of its far end, which is this quantile.
const REACH_RATIO: f32 = 1.3;
const FAR_QUANTILE: f32 = 0.9;
/// It rests while the camera has moved along it by less than this share of that reach.
const RESTING_SHARE: f64 = 0.1;
/// Of a longer gap between two frames, the rest is unseen and does not count.
const MAX_SEEN_GAP_S: f64 = 0.25;
/// The camera may be the one that keeps moving, so no cover lasts more than so many times `motion.settle_s`.
const MAX_SETTLE_TIMES: f64 = 10.0;

/// A cover, as one frame shows it.
pub(crate) struct Covered<D: Device> {
    /// With the parts that are fixed to the camera.
    pub odds: KnownOdds<D>,
    /// Whether too little else is in view for a segment to begin.
    pub fills_view: bool,
}

pub(super) enum Cover<D: Device> {
    Absent,
    /// Much moves in the `latest` frame with a pose. The `earlier` one shows how far the room is.
    Arriving {
        latest: MaskedFrame<D>,
        earlier: MaskedFrame<D>,
        lost_frames: usize,
    },
    /// It has rested for `rested_s`, in which the camera has moved relative to it by `start_from_camera`.
    Present {
        reach_m: f32,
        arrival: Stamp,
        rested_s: f64,
        start_from_camera: Pose,
    },
}

impl<M: Methods> Cover<M> {
    pub fn take_feedback(&mut self, reader: &mut M::Reader, feedback: &Feedback<M>) -> Result<()> {
        if feedback.is_measured {
            *self = match feedback.reference_frames.first() {
                Some(oldest) if feedback.moving_share >= ARRIVED_SHARE => Self::Arriving {
                    latest: feedback.frame.clone(),
                    earlier: oldest.images.clone(),
                    lost_frames: 0,
                },
                _ => Self::Absent,
            };
            return Ok(());
        }
        let Self::Arriving { latest, earlier, lost_frames } = self else { return Ok(()) };
        *lost_frames += 1;
        if *lost_frames < LOST_FRAMES {
            return Ok(());
        }
        let reach_m = REACH_RATIO * far_end_m(reader, latest, |odds| odds > 0)?;
        let (arrival, start_from_camera) = (latest.label.stamp, Pose::identity());
        // What is as far as the room was may be the room, and masked in error.
        *self = match reach_m < far_end_m(reader, earlier, |_| true)? {
            true => Self::Present { reach_m, arrival, rested_s: 0.0, start_from_camera },
            false => Self::Absent,
        };
        Ok(())
    }

    /// Finds it in a new frame. The pixels that are ignored in `cells` stay so.
    pub fn find(
        &mut self,
        setup: &Setup<M>,
        reader: &mut M::Reader,
        frame: &Frame<M>,
        cells: &Image<Odds>,
    ) -> Result<Option<Covered<M>>> {
        let &mut Self::Present { reach_m, .. } = self else { return Ok(None) };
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
        if share < GONE_SHARE && frame.exposure.has_depth(grids) {
            *self = Self::Absent;
            return Ok(None);
        }
        let odds = KnownOdds::new(&setup.device, grids, &cells)?;
        Ok(Some(Covered { odds, fills_view: share > FILLING_SHARE }))
    }

    /// Takes in the `pair` of a frame with the one before, and lets go of a cover that is at rest. One that has
    /// no matches counts as resting: it cannot carry a `tracked` pose along.
    pub fn follow(
        &mut self,
        verifier: &Verifier,
        source: &MaskedFrame<M>,
        pair: &Pair<M>,
        settle_s: f64,
    ) {
        let Self::Present { reach_m, arrival, rested_s, start_from_camera } = self else {
            return;
        };
        let (now, mut its_own) = (source.label.stamp, pair.result.masked_matches().to_vec());
        let step = fit_rigid(verifier, pair.points(&source.frame), |_| 0.0, &mut its_own);
        let step = step.filter(|own| own.inliers >= verifier.settings.min_inliers);
        step.inspect(|own| *start_from_camera *= own.target_from_source.to_pose());
        *rested_s += now.seconds_since(pair.target.label.stamp).min(MAX_SEEN_GAP_S);
        if start_from_camera.translation.vector.norm() > RESTING_SHARE * f64::from(*reach_m) {
            (*rested_s, *start_from_camera) = (0.0, Pose::identity());
        }
        let behind = &pair.result.rigid.target_from_source;
        let rests_with_the_room = step.is_some()
            && pair.is_verified_by_keypoints()
            && !Misses::new(verifier, &source.frame, pair, behind).bear_out_the_mask();
        if rests_with_the_room
            || *rested_s >= settle_s
            || now.seconds_since(*arrival) >= MAX_SETTLE_TIMES * settle_s
        {
            *self = Self::Absent;
        }
    }
}

/// The far end of those pixels whose odds are `counted`, or zero if there are none.
fn far_end_m<D: Device>(
    reader: &mut D::Reader,
    images: &MaskedFrame<D>,
    counted: impl Fn(Odds) -> bool,
) -> Result<f32> {
    let odds = D::read(reader, &images.mask.pixels)?.to_vec();
    let pixels = D::read(reader, &images.frame.dense)?.iter().zip(odds);
    let is_counted =
        |&(texel, odds): &(&Texel, Odds)| texel.depth_m > 0.0 && odds != IGNORED && counted(odds);
    Ok(quantile(pixels.filter(is_counted).map(|own| own.0.depth_m), FAR_QUANTILE).unwrap_or(0.0))
}

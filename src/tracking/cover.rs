//! Something that has moved into the view until the camera was lost, such as a passing lorry or a closing door.
//!
//! Without a pose there is no free space to keep it masked by, and a new segment would travel with it. So
//! whatever is as near as it was stays masked, until the camera is found, or it has gone or come to rest.

use super::frames::Feedback;
use super::known_odds::MOVING;
use super::pair::Pair;
use crate::geometry::Stamp;
use crate::image::Image;
use crate::map::MaskedFrame;
use crate::util::quantile;
use crate::vision::device::{Device, Result};
use crate::vision::frame::{Frame, Grids, IGNORED, Odds, Texel};
use nalgebra::Vector2;

/// What moves is a cover if it filled this share of the last view with a pose. It has gone below the second.
const ARRIVED_SHARE: f32 = 0.3;
const GONE_SHARE: f32 = 0.05;
/// A cover reaches to this many times the depth of its far end, which is this quantile.
const REACH_RATIO: f32 = 1.3;
const FAR_QUANTILE: f32 = 0.9;
/// It rests while it has moved across the image by less than this.
const RESTING_RAD: f32 = 0.1;

/// A cover, as one frame shows it.
pub(super) struct Covered {
    /// On the thumbnail's grid.
    pub cells: Image<Odds>,
    /// Of the pixels with depth.
    pub share: f32,
}

pub(super) enum Cover<D: Device> {
    Absent,
    /// Much moves in the `latest` frame with a pose. The `earlier` one shows how far the room is.
    Arriving {
        latest: MaskedFrame<D>,
        earlier: MaskedFrame<D>,
    },
    /// It has moved across the image by `shift_rad` since the moment `since`.
    Present {
        reach_m: f32,
        since: Stamp,
        shift_rad: Vector2<f32>,
    },
}

impl<D: Device> Cover<D> {
    pub fn take_feedback(&mut self, reader: &mut D::Reader, feedback: &Feedback<D>) -> Result<()> {
        if feedback.is_measured {
            *self = match feedback.reference_frames.first() {
                Some(oldest) if feedback.moving_share >= ARRIVED_SHARE => Self::Arriving {
                    latest: feedback.frame.clone(),
                    earlier: oldest.images.clone(),
                },
                _ => Self::Absent,
            };
        } else if let Self::Arriving { latest, earlier } = self {
            let reach_m = REACH_RATIO * far_end_m(reader, latest, |odds| odds > 0)?;
            let (since, shift_rad) = (latest.label.stamp, Vector2::zeros());
            // What is as far as the room was may be the room, and masked in error.
            let is_in_front = reach_m < far_end_m(reader, earlier, |_| true)?;
            *self = if is_in_front {
                Self::Present { reach_m, since, shift_rad }
            } else {
                Self::Absent
            };
        }
        Ok(())
    }

    /// Finds it in a new frame. The pixels that are ignored in `cells` stay so.
    pub fn find(
        &mut self,
        reader: &mut D::Reader,
        frame: &Frame<D>,
        cells: &Image<Odds>,
    ) -> Result<Option<Covered>> {
        let &mut Self::Present { reach_m, .. } = self else { return Ok(None) };
        let (mut cells, mut near, mut with_depth) = (cells.clone(), 0, 0);
        for (odds, texel) in cells.pixels_mut().iter_mut().zip(D::read(reader, &frame.thumbnail)?) {
            if *odds != IGNORED && texel.depth_m > 0.0 {
                with_depth += 1;
                if texel.depth_m < reach_m {
                    (*odds, near) = (MOVING, near + 1);
                }
            }
        }
        // It may have come too near to have a depth.
        let share = if with_depth == 0 { 1.0 } else { near as f32 / with_depth as f32 };
        if share < GONE_SHARE {
            *self = Self::Absent;
            return Ok(None);
        }
        Ok(Some(Covered { cells, share }))
    }

    /// Takes in the `pair` of a frame with the one before, and lets go of what has rested for `settle_s`.
    pub fn follow(
        &mut self,
        grids: &Grids,
        source: &MaskedFrame<D>,
        pair: &Pair<D>,
        settle_s: f32,
    ) {
        let Self::Present { since, shift_rad, .. } = self else { return };
        let shifts_px = pair.result.masked_matches().iter().map(|found| {
            let [now, before] = pair.ends(&source.frame, found);
            [now.x - before.x, now.y - before.y]
        });
        let median_px =
            |axis, _| quantile(shifts_px.clone().map(|own| own[axis]), 0.5).unwrap_or(0.0);
        *shift_rad += Vector2::from_fn(median_px) / grids.full.fx;
        if shift_rad.norm() > RESTING_RAD {
            (*since, *shift_rad) = (source.label.stamp, Vector2::zeros());
        } else if source.label.stamp.seconds_since(*since) >= settle_s.into() {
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

//! Which senses a frame has, and why its pose could not be measured.

use super::pair::Pair;
use super::state::{Caveat, Loss};
use crate::map::Map;
use crate::vision::device::Device;
use crate::vision::frame::{Frame, Grids};
use crate::vision::{Filter, Rejection, VerifySettings};

/// A frame is textureless with fewer keypoints than this for each inlier that a pair needs.
const KEYPOINTS_PER_INLIER: usize = 4;
/// Outlines and noise mark less than this share of a still view as moving.
const NOTABLE_MOVING_SHARE: f32 = 0.01;

/// What a frame is worth, whatever it is compared with.
#[derive(Debug, Clone, Copy)]
pub(super) enum FrameQuality {
    Good,
    /// It has depth, and its colour is useless for this reason.
    DepthAlone(Loss),
    NoDepth,
}

impl FrameQuality {
    pub fn of<D: Device>(frame: &Frame<D>, grids: &Grids, verify: &VerifySettings) -> Self {
        if !frame.exposure.has_depth(grids) {
            Self::NoDepth
        } else if frame.exposure.is_dark(grids) {
            Self::DepthAlone(Loss::TooDark)
        } else if !frame.exposure.has_light(grids)
            || frame.found.len() < KEYPOINTS_PER_INLIER * verify.min_inliers as usize
        {
            Self::DepthAlone(Loss::FewKeypoints(frame.found.len()))
        } else {
            Self::Good
        }
    }

    pub fn is_good(self) -> bool {
        matches!(self, Self::Good)
    }

    /// Only keypoints can show that the pose has followed the wrong one of two motions. The mask would
    /// then mark the room, and look no different.
    pub fn caveat(self, moving_share: f32) -> Option<Caveat> {
        let is_depth_alone = matches!(self, Self::DepthAlone(_));
        (is_depth_alone && moving_share >= NOTABLE_MOVING_SHARE).then_some(Caveat::Ambiguous)
    }

    /// The frame's own fault if it has one, or else that of its best pair with a tracked frame.
    pub fn loss<D: Device>(self, map: &Map, pairs: &[Pair<D>], verify: &VerifySettings) -> Loss {
        match self {
            Self::NoDepth => return Loss::NoDepth,
            Self::DepthAlone(loss) => return loss,
            Self::Good => {}
        }
        let tracked = pairs.iter().filter(|pair| map.pose(pair.target.label.id).is_some());
        let best = tracked.map(|pair| pair.report).max_by_key(|report| {
            let failed = report.rejection.map(|rejection| rejection.filter);
            // A pair that the mask emptied might have passed any filter that counts matches or pixels.
            let reached =
                failed.map(|filter| if filter == Filter::Mask { Filter::Overlap } else { filter });
            (failed.is_none(), reached, report.raw)
        });
        match best {
            Some(report)
                if report.rejection.is_none()
                    && report.raw > 0
                    && report.still < verify.min_inliers as usize =>
            {
                let (value, limit) = ((report.raw - report.still) as f32, report.raw as f32);
                Loss::Rejected(Rejection { filter: Filter::Mask, value, limit })
            }
            _ => best.and_then(|report| report.rejection).map_or(Loss::Untrusted, Loss::Rejected),
        }
    }
}

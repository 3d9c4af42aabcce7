//! Why a frame could not be placed.

use crate::map::Map;
use crate::pipeline::Loss;
use crate::pipeline::messages::Pair;
use crate::vision::VerifySettings;
use crate::vision::device::Device;
use crate::vision::frame::{Frame, Grids};

const MIN_DEPTH_SHARE: f32 = 0.05;
const MIN_MEAN_INTENSITY: f32 = 8.0;
/// A frame is bare with fewer keypoints than this for each inlier that a pair needs.
const KEYPOINTS_PER_INLIER: usize = 4;

/// What a frame is worth, whatever it is compared with.
#[derive(Debug, Clone, Copy)]
pub(super) enum Fitness {
    Good,
    /// It has only this many keypoints.
    Bare(usize),
    Useless(Loss),
}

impl Fitness {
    pub fn of<D: Device>(frame: &Frame<D>, grids: &Grids, verify: &VerifySettings) -> Self {
        let mean = |total: u32| total as f32 / grids.thumbnail.size().area() as f32;
        if mean(frame.exposure.pixels_with_depth) < MIN_DEPTH_SHARE {
            Self::Useless(Loss::NoDepth)
        } else if mean(frame.exposure.intensity) < MIN_MEAN_INTENSITY {
            Self::Useless(Loss::TooDark)
        } else if frame.found.len() < KEYPOINTS_PER_INLIER * verify.min_inliers as usize {
            Self::Bare(frame.found.len())
        } else {
            Self::Good
        }
    }

    /// The frame's own fault if it has one, or else that of its best pair with a placed frame.
    pub fn loss<D: Device>(self, map: &Map, pairs: &[Pair<D>]) -> Loss {
        match self {
            Self::Useless(loss) => loss,
            Self::Bare(keypoints) => Loss::FewKeypoints(keypoints),
            Self::Good => {
                let placed = pairs.iter().filter(|pair| map.place(pair.target.label.id).is_some());
                let furthest = placed.map(|pair| pair.report).max_by_key(|report| {
                    (
                        report.rejection.is_none(),
                        report.rejection.map(|failed| failed.filter),
                        report.rigid,
                    )
                });
                furthest.and_then(|report| report.rejection).map_or(Loss::Untrusted, Loss::Rejected)
            }
        }
    }
}

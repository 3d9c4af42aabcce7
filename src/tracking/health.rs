//! Whether a frame is usable at all, and why its pose could not be measured.

use super::pair::Pair;
use super::state::Loss;
use crate::map::Map;
use crate::vision::VerifySettings;
use crate::vision::device::Device;
use crate::vision::frame::{Frame, Grids};

const MIN_DEPTH_SHARE: f32 = 0.05;
const MIN_MEAN_INTENSITY: f32 = 8.0;
/// A frame is textureless with fewer keypoints than this for each inlier that a pair needs.
const KEYPOINTS_PER_INLIER: usize = 4;

/// What a frame is worth, whatever it is compared with.
#[derive(Debug, Clone, Copy)]
pub(super) enum FrameQuality {
    Good,
    Textureless { keypoints: usize },
    Unusable(Loss),
}

impl FrameQuality {
    pub fn of<D: Device>(frame: &Frame<D>, grids: &Grids, verify: &VerifySettings) -> Self {
        let mean = |total: u32| total as f32 / grids.thumbnail.size().area() as f32;
        if mean(frame.exposure.pixels_with_depth) < MIN_DEPTH_SHARE {
            Self::Unusable(Loss::NoDepth)
        } else if mean(frame.exposure.intensity) < MIN_MEAN_INTENSITY {
            Self::Unusable(Loss::TooDark)
        } else if frame.found.len() < KEYPOINTS_PER_INLIER * verify.min_inliers as usize {
            Self::Textureless { keypoints: frame.found.len() }
        } else {
            Self::Good
        }
    }

    /// The frame's own fault if it has one, or else that of its best pair with a tracked frame.
    pub fn loss<D: Device>(self, map: &Map, pairs: &[Pair<D>]) -> Loss {
        match self {
            Self::Unusable(loss) => loss,
            Self::Textureless { keypoints } => Loss::FewKeypoints(keypoints),
            Self::Good => {
                let tracked = pairs.iter().filter(|pair| map.pose(pair.target.label.id).is_some());
                let best = tracked.map(|pair| pair.report).max_by_key(|report| {
                    let failed_filter = report.rejection.map(|rejection| rejection.filter);
                    (failed_filter.is_none(), failed_filter, report.rigid)
                });
                best.and_then(|report| report.rejection).map_or(Loss::Untrusted, Loss::Rejected)
            }
        }
    }
}

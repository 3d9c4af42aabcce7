//! Where a camera can be, apart from what its new frame matches.

use crate::map::{FrameId, Map, MapPose};

/// That the camera was near `pose`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Whereabouts {
    pub pose: MapPose,
    pub reach_m: f64,
    /// Whether it is a caller's guess, which may be off by more than the reach.
    pub is_hint: bool,
    /// The earlier frame that this holds for. Without one, it holds for the new frame.
    pub frame: Option<FrameId>,
}

/// What is known of a new frame's place before its edges are.
#[derive(Debug, Clone, Default)]
pub(crate) struct Clues {
    /// For each segment, the first that applies counts.
    pub whereabouts: Vec<Whereabouts>,
    /// Whether it follows a stall or a frame without a pose, so that its step is no surer than a loop.
    pub is_interrupted: bool,
}

/// How far a place is from where the camera is expected, and how far it may be.
#[derive(Clone, Copy)]
pub(super) struct Expectation {
    miss_m: f64,
    reach_m: f64,
    /// Whether the nearest place is meant, even if it is out of reach.
    is_rough: bool,
}

impl Clues {
    /// Whether a step that ends at `pose` can be taken as it stands.
    pub(super) fn allow_step_to(&self, map: &Map, pose: &MapPose) -> bool {
        !self.is_interrupted && self.expect(map, None, pose).is_none_or(Expectation::is_in_reach)
    }

    /// What speaks for `pose`, given the pose of the camera's `path`, which may be in another segment.
    pub(super) fn expect(
        &self,
        map: &Map,
        path: Option<MapPose>,
        pose: &MapPose,
    ) -> Option<Expectation> {
        if let Some(miss_m) = path.and_then(|path| distance_m(&path, pose)) {
            return Some(Expectation { miss_m, reach_m: 0.0, is_rough: true });
        }
        self.whereabouts.iter().find_map(|known| {
            let then = match known.frame {
                Some(frame) => pose.compose(&path?.between(&map.pose(frame)?)?),
                None => *pose,
            };
            let miss_m = distance_m(&known.pose, &then)?;
            Some(Expectation { miss_m, reach_m: known.reach_m, is_rough: known.is_hint })
        })
    }
}

impl Expectation {
    pub fn is_in_reach(self) -> bool {
        self.miss_m <= self.reach_m
    }

    /// Whether no copy of the place can be meant, be it in the map or not.
    pub fn singles_out(self, period_m: f64) -> bool {
        (self.is_rough || self.is_in_reach())
            && self.miss_m + self.miss_m.max(self.reach_m) < period_m
    }
}

/// It is `None` between two segments.
pub(super) fn distance_m(from: &MapPose, to: &MapPose) -> Option<f64> {
    Some(from.between(to)?.translation.vector.norm())
}

//! Which keyframes are worth matching: those near the predicted pose, and those that look alike.

use super::TrackingSettings;
use super::messages::Keyframe;
use crate::map::Place;
use crate::vision::device::{Device, Result};
use crate::vision::frame::Frame;
use crate::vision::matching::MatchPairs;
use std::cmp::Reverse;

/// A tracker that is lost, or cut off from the first segment, searches this many times as much of the map.
const LOST_EFFORT: usize = 4;

pub(super) struct Candidates {
    settings: TrackingSettings,
    /// Where the search by appearance goes on. It works through a large map over several frames,
    /// so that the descriptors that a frame compares do not grow with the map.
    cursor: usize,
}

impl Candidates {
    pub fn new(settings: &TrackingSettings) -> Self {
        Self { settings: *settings, cursor: 0 }
    }

    pub fn retuned(self, settings: &TrackingSettings) -> Self {
        Self { settings: *settings, ..self }
    }

    /// The most keyframes that are chosen for a frame.
    pub fn most_chosen(settings: &TrackingSettings) -> usize {
        settings.nearby_keyframes + settings.alike_keyframes
    }

    /// The most keyframes that a frame votes on.
    pub fn most_searched(settings: &TrackingSettings) -> usize {
        LOST_EFFORT * settings.searched_keyframes
    }

    /// Indices into `keyframes`.
    pub fn choose<D: Device>(
        &mut self,
        matcher: &mut impl MatchPairs<D>,
        frame: &Frame<D>,
        keyframes: &[Keyframe<D>],
        predicted: Option<Place>,
        lost: bool,
    ) -> Result<Vec<usize>> {
        let apart = |(index, keyframe)| Some((remoteness(keyframe, predicted?)?, index));
        let mut nearby: Vec<(f64, usize)> =
            keyframes.iter().enumerate().filter_map(apart).collect();
        nearby.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut chosen: Vec<usize> =
            nearby.iter().take(self.settings.nearby_keyframes).map(|&(_, index)| index).collect();

        let budget = if lost {
            Self::most_searched(&self.settings)
        } else {
            self.settings.searched_keyframes
        };
        let window = (self.cursor..).take(keyframes.len()).map(|index| index % keyframes.len());
        let searched: Vec<usize> =
            window.filter(|index| !chosen.contains(index)).take(budget).collect();
        self.cursor = searched.last().map_or(0, |last| last + 1);
        let frames: Vec<&Frame<D>> =
            searched.iter().map(|&index| &**keyframes[index].placed.shared.frame).collect();
        let votes = matcher.vote(frame, &frames)?.iter().copied();
        let mut alike: Vec<(u32, usize)> =
            votes.zip(searched).filter(|&(votes, _)| votes >= self.settings.min_votes).collect();
        alike.sort_by_key(|&(votes, index)| (Reverse(votes), index));
        let room = Self::most_chosen(&self.settings)
            - if lost { chosen.len() } else { self.settings.nearby_keyframes };
        chosen.extend(alike.iter().take(room).map(|&(_, index)| index));
        Ok(chosen)
    }
}

/// About the angle by which a keyframe's view differs from that at `place`, if they may overlap.
fn remoteness<D: Device>(keyframe: &Keyframe<D>, place: Place) -> Option<f64> {
    const NO_OVERLAP_RAD: f64 = 1.2;
    let key_from_camera = keyframe.placed.place.sees(&place)?;
    let turn_rad = (key_from_camera.rotation * nalgebra::Vector3::z()).z.clamp(-1.0, 1.0).acos();
    let apart_rad = turn_rad + key_from_camera.translation.vector.norm() / keyframe.depth_m;
    (apart_rad < NO_OVERLAP_RAD).then_some(apart_rad)
}

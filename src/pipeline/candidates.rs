//! Which keyframes are worth matching: those near the predicted pose, and those that look alike.

use super::TrackingSettings;
use super::messages::{KeyChange, Placed, Shared};
use crate::geometry::Vec3;
use crate::map::{KeyId, Place};
use crate::vision::device::{Device, Result};
use crate::vision::frame::{Frame, Keypoint};
use crate::vision::matching::MatchPairs;
use std::cmp::Reverse;

/// A tracker that is lost, or cut off from the first segment, searches this many times as much of the map.
const LOST_EFFORT: usize = 4;
/// Views that differ by this angle have nothing in common.
const NO_OVERLAP_RAD: f64 = 1.2;

impl TrackingSettings {
    /// The most keyframes that are chosen for a frame.
    pub(super) fn most_chosen(&self) -> usize {
        self.nearby_keyframes + self.alike_keyframes
    }

    /// The most keyframes that a frame votes on.
    pub(super) fn most_searched(&self) -> usize {
        LOST_EFFORT * self.searched_keyframes
    }
}

struct Keyframe<D: Device> {
    key: KeyId,
    placed: Placed<D>,
    /// How far away its scene typically is.
    depth_m: f64,
}

/// The match stage's own copy of the keyframes, which is told only of what changes.
pub(super) struct Candidates<D: Device> {
    /// In the map's order.
    keyframes: Vec<Keyframe<D>>,
    /// For each, a centre and a squared radius outside which no view overlaps it. They lie apart
    /// from the rest, so that thousands are passed over in microseconds.
    reaches: Vec<(Vec3, f32)>,
    /// Where the search by appearance goes on. It works through a large map over several frames,
    /// so that the descriptors that a frame compares do not grow with the map.
    cursor: usize,
}

impl<D: Device> Candidates<D> {
    pub fn new() -> Self {
        Self { keyframes: Vec::new(), reaches: Vec::new(), cursor: 0 }
    }

    pub fn update(&mut self, changes: impl IntoIterator<Item = KeyChange<D>>) {
        for (key, placed) in changes {
            match (self.keyframes.binary_search_by_key(&key, |known| known.key), placed) {
                (Ok(index), Some(placed)) => {
                    self.keyframes[index].placed = placed;
                    self.reaches[index] = self.keyframes[index].reach();
                }
                (Err(index), Some(placed)) => {
                    let depth_m = median_depth_m(&placed.shared.frame.found);
                    self.keyframes.insert(index, Keyframe { key, placed, depth_m });
                    self.reaches.insert(index, self.keyframes[index].reach());
                }
                (Ok(index), None) => {
                    self.keyframes.remove(index);
                    self.reaches.remove(index);
                }
                (Err(_), None) => {}
            }
        }
    }

    /// `measured` says whether the pose that `predicted` starts from was.
    pub fn choose(
        &mut self,
        settings: &TrackingSettings,
        matcher: &mut impl MatchPairs<D>,
        frame: &Frame<D>,
        predicted: Option<Place>,
        measured: bool,
    ) -> Result<Vec<Shared<D>>> {
        let Some(first) = self.keyframes.first() else { return Ok(Vec::new()) };
        let lost =
            !measured || predicted.is_none_or(|place| place.segment != first.placed.place.segment);
        let mut chosen = predicted.map(|place| self.nearest_first(place)).unwrap_or_default();
        chosen.truncate(settings.nearby_keyframes);

        let budget = if lost { settings.most_searched() } else { settings.searched_keyframes };
        let count = self.keyframes.len();
        let window = (self.cursor..).take(count).map(|index| index % count);
        let searched: Vec<usize> =
            window.filter(|index| !chosen.contains(index)).take(budget).collect();
        self.cursor = searched.last().map_or(0, |last| last + 1);
        let shared = |index: usize| &self.keyframes[index].placed.shared;
        let frames: Vec<&Frame<D>> = searched.iter().map(|&index| &**shared(index).frame).collect();
        let votes = matcher.vote(frame, &frames)?.iter().copied();
        let mut alike: Vec<(u32, usize)> =
            votes.zip(searched).filter(|&(votes, _)| votes >= settings.min_votes).collect();
        alike.sort_by_key(|&(votes, index)| (Reverse(votes), index));
        let room =
            settings.most_chosen() - if lost { chosen.len() } else { settings.nearby_keyframes };
        chosen.extend(alike.iter().take(room).map(|&(_, index)| index));
        Ok(chosen.into_iter().map(|index| shared(index).clone()).collect())
    }

    /// Those that may overlap the view at `place`.
    fn nearest_first(&self, place: Place) -> Vec<usize> {
        let here: Vec3 = place.world_from_camera.translation.vector.cast();
        let reaches = self.reaches.iter().enumerate();
        let mut nearby: Vec<(f64, usize)> = reaches
            .filter(|(_, (centre, squared_m2))| (centre - here).norm_squared() < *squared_m2)
            .filter_map(|(index, _)| Some((self.keyframes[index].remoteness(place)?, index)))
            .collect();
        nearby.sort_by(|a, b| a.0.total_cmp(&b.0));
        nearby.into_iter().map(|(_, index)| index).collect()
    }
}

impl<D: Device> Keyframe<D> {
    /// About the angle by which its view differs from that at `place`, if they may overlap.
    fn remoteness(&self, place: Place) -> Option<f64> {
        let key_from_camera = self.placed.place.sees(&place)?;
        let ahead = key_from_camera.rotation * nalgebra::Vector3::z();
        let apart_rad = ahead.z.clamp(-1.0, 1.0).acos()
            + key_from_camera.translation.vector.norm() / self.depth_m;
        (apart_rad < NO_OVERLAP_RAD).then_some(apart_rad)
    }

    fn reach(&self) -> (Vec3, f32) {
        const ROUNDING_M: f64 = 0.01;
        let centre = self.placed.place.world_from_camera.translation.vector.cast();
        (centre, (NO_OVERLAP_RAD * self.depth_m + ROUNDING_M).powi(2) as f32)
    }
}

fn median_depth_m(keypoints: &[Keypoint]) -> f64 {
    const TYPICAL_M: f32 = 2.0;
    let mut depths_m: Vec<f32> =
        keypoints.iter().map(|keypoint| keypoint.depth_m).chain([TYPICAL_M]).collect();
    let middle = depths_m.len() / 2;
    f64::from(*depths_m.select_nth_unstable_by(middle, f32::total_cmp).1)
}

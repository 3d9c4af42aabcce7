//! Which keyframes a frame is matched with: those near its predicted pose, and those that look like it.
//!
//! A keyframe's score is the number of the frame's best keypoints that have a match in it. There is
//! no vocabulary. Each frame scores a fixed number of keyframes and the next frame goes on from
//! there, so that the work does not grow with the map.

use crate::geometry::Vec3;
use crate::map::{KeyframeId, KeyframeUpdate, LocatedFrame, MapPose, MaskedFrame};
use crate::vision::device::{Device, Result};
use crate::vision::frame::{Frame, Keypoint};
use crate::vision::matching::MatchPairs;
use std::cmp::Reverse;

/// A tracker that is lost, or outside the first segment, scores this many times as many keyframes.
const RELOCALISATION_EFFORT: usize = 4;
/// Views that differ by this angle have nothing in common.
const NO_OVERLAP_RAD: f64 = 1.2;

/// How many keyframes are scored and chosen for one frame.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SearchLimits {
    /// How many are chosen by their pose.
    pub nearby: usize,
    /// How many are chosen by their score.
    pub similar: usize,
    /// How many are scored while tracking is good.
    pub scored: usize,
    pub min_score: u32,
}

impl SearchLimits {
    pub fn max_chosen(&self) -> usize {
        self.nearby + self.similar
    }

    pub fn max_scored(&self) -> usize {
        RELOCALISATION_EFFORT * self.scored
    }
}

struct Entry<D: Device> {
    key: KeyframeId,
    keyframe: LocatedFrame<D>,
    median_depth_m: f64,
}

/// No view from outside this sphere overlaps the keyframe's.
struct Reach {
    centre_m: Vec3,
    squared_radius_m2: f32,
}

/// A copy of the keyframes that can be matched, kept up to date by the map's events.
pub(crate) struct KeyframeIndex<D: Device> {
    /// In the map's order.
    entries: Vec<Entry<D>>,
    /// One for each entry. They are stored apart, so that thousands are scanned in microseconds.
    reaches: Vec<Reach>,
    /// The entry at which scoring goes on.
    cursor: usize,
}

impl<D: Device> KeyframeIndex<D> {
    pub fn new() -> Self {
        Self { entries: Vec::new(), reaches: Vec::new(), cursor: 0 }
    }

    pub fn update(&mut self, updates: impl IntoIterator<Item = KeyframeUpdate<D>>) {
        for (key, keyframe) in updates {
            match (self.entries.binary_search_by_key(&key, |entry| entry.key), keyframe) {
                (Ok(index), Some(keyframe)) => {
                    self.entries[index].keyframe = keyframe;
                    self.reaches[index] = self.entries[index].reach();
                }
                (Err(index), Some(keyframe)) => {
                    let median_depth_m = median_depth_m(&keyframe.images.frame.found);
                    self.entries.insert(index, Entry { key, keyframe, median_depth_m });
                    self.reaches.insert(index, self.entries[index].reach());
                }
                (Ok(index), None) => {
                    self.entries.remove(index);
                    self.reaches.remove(index);
                }
                (Err(_), None) => {}
            }
        }
    }

    /// The keyframes to match `frame` with, nearby ones first. `is_tracking` says whether the pose
    /// that `predicted` starts from was measured.
    pub fn candidates(
        &mut self,
        limits: &SearchLimits,
        matcher: &mut impl MatchPairs<D>,
        frame: &Frame<D>,
        predicted: Option<MapPose>,
        is_tracking: bool,
    ) -> Result<Vec<MaskedFrame<D>>> {
        let Some(first) = self.entries.first() else { return Ok(Vec::new()) };
        let is_relocalising = !is_tracking
            || predicted.is_none_or(|pose| pose.segment != first.keyframe.pose.segment);
        let mut chosen = predicted.map(|pose| self.nearest_first(pose)).unwrap_or_default();
        chosen.truncate(limits.nearby);

        let budget = if is_relocalising { limits.max_scored() } else { limits.scored };
        let scored = self.next_to_score(budget, &chosen);
        let images = |index: usize| &self.entries[index].keyframe.images;
        let frames: Vec<&Frame<D>> = scored.iter().map(|&index| &**images(index).frame).collect();
        let scores = matcher.score_places(frame, &frames)?.iter().copied();
        let mut similar: Vec<(u32, usize)> =
            scores.zip(scored).filter(|&(score, _)| score >= limits.min_score).collect();
        similar.sort_by_key(|&(score, index)| (Reverse(score), index));

        let room =
            if is_relocalising { limits.max_chosen() - chosen.len() } else { limits.similar };
        chosen.extend(similar.iter().take(room).map(|&(_, index)| index));
        Ok(chosen.into_iter().map(|index| images(index).clone()).collect())
    }

    /// The next `budget` entries round the map, without those that are `chosen` already.
    fn next_to_score(&mut self, budget: usize, chosen: &[usize]) -> Vec<usize> {
        let count = self.entries.len();
        let round = (self.cursor..).take(count).map(|index| index % count);
        let next: Vec<usize> = round.filter(|index| !chosen.contains(index)).take(budget).collect();
        self.cursor = next.last().map_or(0, |last| last + 1);
        next
    }

    /// The entries that may overlap the view from `pose`.
    fn nearest_first(&self, pose: MapPose) -> Vec<usize> {
        let here: Vec3 = pose.world_from_camera.translation.vector.cast();
        let reaches = self.reaches.iter().enumerate();
        let mut nearby: Vec<(f64, usize)> = reaches
            .filter(|(_, reach)| (reach.centre_m - here).norm_squared() < reach.squared_radius_m2)
            .filter_map(|(index, _)| Some((self.entries[index].view_angle_rad(pose)?, index)))
            .collect();
        nearby.sort_by(|a, b| a.0.total_cmp(&b.0));
        nearby.into_iter().map(|(_, index)| index).collect()
    }
}

impl<D: Device> Entry<D> {
    /// About the angle between the keyframe's view and that from `pose`, if the two may overlap.
    fn view_angle_rad(&self, pose: MapPose) -> Option<f64> {
        let key_from_camera = self.keyframe.pose.between(&pose)?;
        let optical_axis = key_from_camera.rotation * nalgebra::Vector3::z();
        let parallax_rad = key_from_camera.translation.vector.norm() / self.median_depth_m;
        let angle_rad = optical_axis.z.clamp(-1.0, 1.0).acos() + parallax_rad;
        (angle_rad < NO_OVERLAP_RAD).then_some(angle_rad)
    }

    fn reach(&self) -> Reach {
        const ROUNDING_M: f64 = 0.01;
        Reach {
            centre_m: self.keyframe.pose.world_from_camera.translation.vector.cast(),
            squared_radius_m2: (NO_OVERLAP_RAD * self.median_depth_m + ROUNDING_M).powi(2) as f32,
        }
    }
}

fn median_depth_m(keypoints: &[Keypoint]) -> f64 {
    // This is the answer for a keyframe without keypoints.
    const TYPICAL_M: f32 = 2.0;
    let mut depths_m: Vec<f32> =
        keypoints.iter().map(|keypoint| keypoint.depth_m).chain([TYPICAL_M]).collect();
    let middle = depths_m.len() / 2;
    f64::from(*depths_m.select_nth_unstable_by(middle, f32::total_cmp).1)
}

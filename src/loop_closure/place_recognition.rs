//! Which keyframes a frame is matched with: those near its predicted pose, and those that look like it.
//!
//! The index shortlists keyframes from the whole map. Each of those gets a score: the number of the
//! frame's best keypoints that have a match in it.

use super::descriptor_index::DescriptorIndex;
use super::shape::{Shape, Signature};
use crate::geometry::{Pose, Vec3};
use crate::map::{FrameId, KeyframeId, KeyframeUpdate, LocatedFrame, MapPose, MaskedFrame};
use crate::optim::displacement_m;
use crate::util::sort_by_value;
use crate::vision::device::{Device, Result};
use crate::vision::frame::{Frame, Grids, Keypoint};
use crate::vision::matching::MatchPairs;
use crate::vision::verify::thumbnails::Thumbnail;
use crate::vision::verify::{DenseSums, Verifier, cpu::compare_thumbnails};
use std::cmp::Reverse;

/// How hard a frame looks for its place.
struct Effort {
    descriptors: usize,
    /// The length of the shortlist.
    scored: usize,
}

const WHILE_TRACKING: Effort = Effort { descriptors: 192, scored: 8 };
/// While tracking, places are searched once in this many frames.
const INTERVAL_FRAMES: usize = 3;
/// This also holds outside the first segment.
const WHILE_LOST: Effort = Effort { descriptors: 512, scored: MAX_SCORED };
pub(crate) const MAX_SCORED: usize = 32;
/// A keyframe with a lower score is not worth matching.
const MIN_SCORE: u32 = 6;
/// A camera that is relocalising is matched with this many more keyframes than the limits say: the farthest
/// from the best that reaches this share of its score. The best few are often all of one copy of a place.
const RIVALS: usize = 1;
const RIVAL_SCORE_SHARE: f64 = 0.5;
/// Views that differ by this angle have nothing in common.
const NO_OVERLAP_RAD: f64 = 1.2;
/// The length of the shortlist by shape.
pub(crate) const ALIKE_SHAPES: usize = 6;
/// A hint of where the camera begins rules out the loaded keyframes that are further from it than this.
const HINT_RADIUS_M: f64 = 2.0;
/// It lasts for this many frames, so that a wrong one does not keep the camera lost.
const HINT_FRAMES: usize = 150;

/// How many keyframes are chosen for one frame.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SearchLimits {
    /// How many are chosen by their pose.
    pub nearby: usize,
    /// How many are chosen by their score.
    pub similar: usize,
}

impl SearchLimits {
    pub fn max_chosen(&self) -> usize {
        self.nearby + self.similar + RIVALS
    }
}

struct Entry<D: Device> {
    key: KeyframeId,
    keyframe: LocatedFrame<D>,
    median_depth_m: f64,
    signature: Signature,
}

/// A keyframe in which a frame was found by its depth.
pub(crate) struct ShapeMatch<D: Device> {
    pub keyframe: MaskedFrame<D>,
    pub target_from_source: Pose,
    pub dense: DenseSums,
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
    descriptors: DescriptorIndex,
    grids: Grids,
    reader: D::Reader,
    /// How many frames have asked for candidates.
    frames: usize,
    /// The keyframes that were near the latest frame, if [`Self::look_around`] is due.
    nearby: Option<Vec<KeyframeId>>,
    /// What that found.
    similar: Vec<KeyframeId>,
    /// About where the camera begins among the loaded keyframes, until it has been found there.
    hint: Option<Pose>,
}

impl<D: Device> KeyframeIndex<D> {
    pub fn new(device: &D, grids: Grids) -> Result<Self> {
        Ok(Self {
            entries: Vec::new(),
            reaches: Vec::new(),
            descriptors: DescriptorIndex::default(),
            grids,
            reader: device.reader()?,
            frames: 0,
            nearby: None,
            similar: Vec::new(),
            hint: None,
        })
    }

    pub fn look_near(&mut self, world_from_camera: Option<Pose>) {
        self.hint = world_from_camera;
    }

    pub fn update(&mut self, updates: impl IntoIterator<Item = KeyframeUpdate<D>>) -> Result<()> {
        for (key, keyframe) in updates {
            match (self.entries.binary_search_by_key(&key, |entry| entry.key), keyframe) {
                (Ok(index), Some(keyframe)) => {
                    self.entries[index].keyframe = keyframe;
                    self.reaches[index] = self.entries[index].reach();
                }
                (Err(index), Some(keyframe)) => {
                    let frame = &keyframe.images.frame;
                    let descriptors = D::read(&mut self.reader, &frame.descriptors)?;
                    self.descriptors.insert(key, &descriptors[..frame.found.len()]);
                    let median_depth_m = median_depth_m(&frame.found);
                    let thumbnail = D::read(&mut self.reader, &frame.thumbnail)?;
                    let signature = Signature::of(&self.grids.thumbnail, thumbnail);
                    self.entries.insert(index, Entry { key, keyframe, median_depth_m, signature });
                    self.reaches.insert(index, self.entries[index].reach());
                }
                (Ok(index), None) => {
                    self.descriptors.remove(key);
                    self.entries.remove(index);
                    self.reaches.remove(index);
                }
                (Err(_), None) => {}
            }
        }
        Ok(())
    }

    /// The pose of a frame, if that is one of these keyframes.
    pub fn pose_of(&self, frame: FrameId) -> Option<MapPose> {
        let index = self.entries.binary_search_by_key(&frame, |own| own.keyframe.images.label.id);
        Some(self.entries[index.ok()?].keyframe.pose)
    }

    pub fn is_in_first_segment(&self, pose: &MapPose) -> bool {
        self.entries.first().is_none_or(|first| first.keyframe.pose.segment == pose.segment)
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
        if self.entries.is_empty() {
            return Ok(Vec::new());
        }
        let is_relocalising =
            !is_tracking || predicted.is_none_or(|pose| !self.is_in_first_segment(&pose));
        self.hint = self.hint.filter(|_| is_relocalising && self.frames < HINT_FRAMES);
        let mut chosen = predicted.map(|pose| self.nearest_first(pose)).unwrap_or_default();
        chosen.truncate(limits.nearby);

        self.frames += 1;
        let key = |&index: &usize| self.entries[index].key;
        let is_due = !is_relocalising && self.frames.is_multiple_of(INTERVAL_FRAMES);
        self.nearby = is_due.then(|| chosen.iter().map(key).collect());

        let similar = if is_relocalising {
            let scored = self.similar_to(frame, matcher, &WHILE_LOST, &chosen)?;
            self.best_and_rival(&scored, limits.nearby + limits.similar - chosen.len())
        } else {
            let similar = self.indices_of(&self.similar).into_iter();
            similar.filter(|own| !chosen.contains(own)).take(limits.similar).collect()
        };
        self.similar.clear();
        Ok(chosen
            .iter()
            .chain(&similar)
            .map(|&index| self.entries[index].keyframe.images.clone())
            .collect())
    }

    /// Follows [`Self::candidates`] for the same `frame`, when that no longer waits. While tracking, the
    /// keyframes that look like it are found now and then, for the next frame.
    pub fn look_around(
        &mut self,
        matcher: &mut impl MatchPairs<D>,
        frame: &Frame<D>,
    ) -> Result<()> {
        if let Some(nearby) = self.nearby.take() {
            let similar =
                self.similar_to(frame, matcher, &WHILE_TRACKING, &self.indices_of(&nearby))?;
            self.similar = similar.into_iter().map(|(_, index)| self.entries[index].key).collect();
        }
        Ok(())
    }

    /// The first `count` of the `scored` entries, and the [`RIVALS`] of the best among the others.
    fn best_and_rival(&self, scored: &[(u32, usize)], count: usize) -> Vec<usize> {
        let (best, others) = scored.split_at(count.min(scored.len()));
        let Some(&(best_score, first)) = best.first() else { return Vec::new() };
        let pose = |index: usize| self.entries[index].keyframe.pose;
        let by_distance = |&(score, index): &(u32, usize)| {
            let is_alike = f64::from(score) >= RIVAL_SCORE_SHARE * f64::from(best_score);
            let apart = pose(first).between(&pose(index)).filter(|_| is_alike)?;
            Some((-displacement_m(&apart), index))
        };
        let mut rivals = Vec::from_iter(others.iter().filter_map(by_distance));
        sort_by_score(&mut rivals);
        let rivals = rivals.iter().take(RIVALS).map(|own| own.1);
        best.iter().map(|own| own.1).chain(rivals).collect()
    }

    /// The entries that look like `frame` with their scores, the best first, without those that are `chosen` already.
    fn similar_to(
        &mut self,
        frame: &Frame<D>,
        matcher: &mut impl MatchPairs<D>,
        effort: &Effort,
        chosen: &[usize],
    ) -> Result<Vec<(u32, usize)>> {
        let scored = self.shortlist(frame, effort, chosen)?;
        let frames = scored.iter().map(|&index| &**self.entries[index].keyframe.images.frame);
        let scores = matcher.score_places(frame, &Vec::from_iter(frames))?.iter().copied();
        let mut similar: Vec<(u32, usize)> =
            scores.zip(scored).filter(|&(score, _)| score >= MIN_SCORE).collect();
        similar.sort_unstable_by_key(|&(score, index)| (Reverse(score), index));
        Ok(similar)
    }

    /// The entries of those `keys` that have not been evicted.
    fn indices_of(&self, keys: &[KeyframeId]) -> Vec<usize> {
        keys.iter()
            .filter_map(|key| self.entries.binary_search_by_key(key, |entry| entry.key).ok())
            .collect()
    }

    /// The `wanted` keyframes whose surface `source` fits. There are none if they disagree on where
    /// it is, since the shape then occurs twice.
    pub fn find_by_shape(
        &mut self,
        verifier: &Verifier,
        source: &MaskedFrame<D>,
        max_misfit_m: f64,
        wanted: impl Fn(&Frame<D>) -> bool,
    ) -> Result<Vec<ShapeMatch<D>>> {
        let Self { entries, reader, grids, hint, .. } = self;
        let entries = Vec::from_iter(
            entries
                .iter()
                .filter(|own| own.agrees_with(hint) && wanted(&own.keyframe.images.frame)),
        );
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        let mut on_host = |of: &MaskedFrame<D>| -> Result<_> {
            let texels = D::read(reader, &of.frame.thumbnail)?.to_vec();
            Ok((texels, D::read(reader, &of.mask.pixels)?.to_vec()))
        };
        let (texels, odds) = on_host(source)?;
        let is_still = |[x, y]: [usize; 2]| odds[2 * (y * grids.dense.size().width + x)] <= 0;
        let shape = Shape::new(&grids.thumbnail, verifier.noise.depth(), &texels, is_still);
        let signature = Signature::of(&grids.thumbnail, &texels);
        let likeness = |entry: &&Entry<D>| signature.likeness(&entry.signature, &grids.thumbnail);
        let hints = Vec::from_iter(entries.iter().map(likeness));
        let mut ranked: Vec<(f64, usize)> =
            hints.iter().map(|hint| -f64::from(hint.0)).zip(0..).collect();
        sort_by_score(&mut ranked);

        let (mut found, mut poses) = (Vec::new(), Vec::<MapPose>::new());
        for (_, index) in ranked.into_iter().take(ALIKE_SHAPES) {
            let LocatedFrame { images, pose } = &entries[index].keyframe;
            let target = on_host(images)?;
            let Some(target_from_source) = shape.place(&target.0, &hints[index].1) else {
                continue;
            };
            let thumbnails = [(&texels, &odds), (&target.0, &target.1)];
            let thumbnails = thumbnails.map(|(texels, odds)| Thumbnail { texels, odds });
            let dense = compare_thumbnails(verifier, thumbnails, &target_from_source.into());
            let has_light = source.frame.exposure.gain_to(&images.frame.exposure, grids).is_some();
            if verifier.settings.passes_by_shape(&dense, has_light) {
                poses.push(pose.compose(&target_from_source));
                found.push(ShapeMatch { keyframe: images.clone(), target_from_source, dense });
            }
        }
        let mut misfits =
            poses.iter().flat_map(|one| poses.iter().filter_map(|other| one.between(other)));
        if misfits.any(|misfit| displacement_m(&misfit) > max_misfit_m) {
            found.clear();
        }
        Ok(found)
    }

    /// The entries that look most like `frame`, without those that are `chosen` already.
    fn shortlist(
        &mut self,
        frame: &Frame<D>,
        effort: &Effort,
        chosen: &[usize],
    ) -> Result<Vec<usize>> {
        let is_new =
            |index: &usize| !chosen.contains(index) && self.entries[*index].agrees_with(&self.hint);
        if self.entries.len() <= chosen.len() + effort.scored {
            return Ok((0..self.entries.len()).filter(is_new).collect());
        }
        let strongest = 0..frame.found.len().min(effort.descriptors);
        let ranked =
            self.descriptors.query(D::read_part(&mut self.reader, &frame.descriptors, strongest)?);
        let index = |key| self.entries.binary_search_by_key(&key, |entry| entry.key).ok();
        Ok(ranked.into_iter().filter_map(index).filter(is_new).take(effort.scored).collect())
    }

    /// The entries that may overlap the view from `pose`.
    fn nearest_first(&self, pose: MapPose) -> Vec<usize> {
        let here: Vec3 = pose.world_from_camera.translation.vector.cast();
        let reaches = self.reaches.iter().enumerate();
        let mut nearby: Vec<(f64, usize)> = reaches
            .filter(|(_, reach)| (reach.centre_m - here).norm_squared() < reach.squared_radius_m2)
            .filter_map(|(index, _)| Some((self.entries[index].view_angle_rad(pose)?, index)))
            .collect();
        sort_by_score(&mut nearby);
        nearby.into_iter().map(|(_, index)| index).collect()
    }
}

impl<D: Device> Entry<D> {
    fn agrees_with(&self, hint: &Option<Pose>) -> bool {
        let LocatedFrame { images, pose } = &self.keyframe;
        let is_near = |hint: Pose| {
            hint.inv_mul(&pose.world_from_camera).translation.vector.norm() < HINT_RADIUS_M
        };
        !images.label.is_loaded || hint.is_none_or(is_near)
    }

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

/// Lowest first.
fn sort_by_score(scored: &mut [(f64, usize)]) {
    sort_by_value(scored, |own| own.0);
}

fn median_depth_m(keypoints: &[Keypoint]) -> f64 {
    // This is the answer for a keyframe without keypoints.
    const TYPICAL_M: f32 = 2.0;
    let mut depths_m: Vec<f32> =
        keypoints.iter().map(|keypoint| keypoint.depth_m).chain([TYPICAL_M]).collect();
    let middle = depths_m.len() / 2;
    f64::from(*depths_m.select_nth_unstable_by(middle, f32::total_cmp).1)
}

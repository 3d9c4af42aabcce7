//! The keypoints that a frame is located by, each with its landmark.

use super::measurement::{Measurement, landmarks};
use crate::estimator::camera::Camera;
use crate::estimator::projection::LaneProjector;
use crate::geometry::Pose;
use crate::map::{Keyframe, Landmark, View};
use crate::vision::correction::Observation;
use crate::vision::simd::prefetch;
use bytemuck::{Pod, Zeroable};

/// More keypoints than this add little, since their errors are shared. The strongest are used,
/// those whose landmark a window has refined first.
const MAX_KEYPOINTS: usize = 120;

/// A keyframe, its view, and the matches of the frame's keypoints with its own.
pub(super) type Target<'a> = (&'a Keyframe, &'a View, &'a [[u16; 2]]);

/// After the measurement it is read as a record of four numbers, and one of eight.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Sighting {
    measurement: Measurement,
    /// The landmark, in the frame of its keyframe.
    point: [f32; 3],
    /// That keyframe, as an index into [`Sightings::world_from_targets`].
    target: u32,
    /// The lower triangle of the landmark's covariance, by rows, and padding.
    covariance: [f32; 8],
}

pub(super) struct Sightings {
    pub projector: LaneProjector,
    pub all: Vec<Sighting>,
    pub world_from_targets: Vec<Pose>,
}

/// The keypoint of a keyframe that stands for one of the frame's: whether its landmark is unrefined, its
/// target and its index, from the high bits down. The least is the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct MatchedKeypoint(u32);

impl MatchedKeypoint {
    const NONE: Self = Self(u32::MAX);

    fn new(is_refined: bool, target: u8, keypoint: u16) -> Self {
        let [high, low] = keypoint.to_be_bytes();
        Self(u32::from_be_bytes([u8::from(!is_refined), target, high, low]))
    }

    /// It is 0 if the landmark is refined, 1 if not, and more for none.
    fn rank(self) -> u8 {
        self.0.to_be_bytes()[0]
    }

    fn target(self) -> u8 {
        self.0.to_be_bytes()[1]
    }

    fn keypoint(self) -> u16 {
        self.0 as u16
    }
}

impl Sightings {
    /// Chooses the best of the keypoints of `view` that match one of `targets`, the oldest first.
    pub fn new(camera: &Camera, view: &View, targets: &[Target<'_>]) -> Self {
        let chosen = choose(view, targets);
        // Another core wrote the landmarks.
        for &(_, matched) in &chosen {
            let (target, keypoint) = (matched.target(), matched.keypoint());
            let (keyframe, theirs, _) = targets[usize::from(target)];
            match keyframe.landmarks.get(keypoint) {
                Some(landmark) => prefetch(landmark),
                None => {
                    theirs.observations.get(usize::from(keypoint)).into_iter().for_each(prefetch)
                }
            }
        }
        let projector = camera.projector(view);
        let mut all = Vec::with_capacity(chosen.len());
        for (&(keyframe, theirs, _), target) in targets.iter().zip(0..=u8::MAX) {
            let sighting = |observation, landmark: &Landmark| {
                Sighting::new(Measurement::new(camera, &projector, observation), landmark, target)
            };
            let mut unrefined = Vec::new();
            for &(own, matched) in chosen.iter().filter(|(_, matched)| matched.target() == target) {
                let other = || theirs.observations.get(usize::from(matched.keypoint()));
                match keyframe.landmarks.get(matched.keypoint()) {
                    Some(landmark) => all.push(sighting(own, landmark)),
                    None => unrefined.extend(other().map(|other| (own, other))),
                }
            }
            let found = triangulated(camera, theirs, unrefined.iter().map(|ends| ends.1));
            let both = unrefined.iter().zip(&found);
            all.extend(both.filter_map(|((own, _), found)| Some(sighting(own, found.as_ref()?))));
        }
        Self {
            projector: LaneProjector::new(&camera.pinhole, &projector),
            all,
            world_from_targets: targets.iter().map(|own| own.0.pose.world_from_camera).collect(),
        }
    }
}

impl Sighting {
    pub fn new(
        measurement: Measurement,
        Landmark { point, covariance: c }: &Landmark,
        target: u8,
    ) -> Self {
        let covariance = [c.m11, c.m21, c.m22, c.m31, c.m32, c.m33, 0.0, 0.0];
        Self { measurement, point: (*point).into(), target: target.into(), covariance }
    }
}

/// The landmark of each of these `observations` of a view, from that alone.
fn triangulated<'a>(
    camera: &Camera,
    view: &View,
    observations: impl ExactSizeIterator<Item = &'a Observation>,
) -> Vec<Option<Landmark>> {
    if observations.len() == 0 {
        return Vec::new();
    }
    let projector = camera.projector(view);
    let all = Vec::from_iter(observations.map(|own| Measurement::new(camera, &projector, own)));
    landmarks(&LaneProjector::new(&camera.pinhole, &projector), &all)
}

/// It has no branch on a match, since those would be mispredicted.
fn choose<'a>(view: &'a View, targets: &[Target<'_>]) -> Vec<(&'a Observation, MatchedKeypoint)> {
    let mut matched = vec![MatchedKeypoint::NONE; view.observations.len()];
    for ((keyframe, _, matches), target) in targets.iter().zip(0..=u8::MAX) {
        for &[own, keypoint] in *matches {
            let found = MatchedKeypoint::new(keyframe.landmarks.has(keypoint), target, keypoint);
            matched.get_mut(usize::from(own)).into_iter().for_each(|best| *best = found.min(*best));
        }
    }
    let (mut chosen, mut count) = ([0; MAX_KEYPOINTS], 0);
    for rank in [0, 1] {
        for (own, found) in matched.iter().enumerate() {
            let Some(next) = chosen.get_mut(count) else { break };
            *next = own;
            count += usize::from(found.rank() == rank);
        }
    }
    chosen[..count].iter().map(|&own| (&view.observations[own], matched[own])).collect()
}

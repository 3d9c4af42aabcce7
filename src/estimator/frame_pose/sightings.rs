//! The keypoints that a frame is located by, each with its landmark.

use crate::estimator::camera::Camera;
use crate::estimator::projection::{LaneProjector, Projector};
use crate::geometry::Pose;
use crate::map::{Keyframe, Landmark, View};
use crate::vision::correction::Observation;
use crate::vision::simd::prefetch;
use bytemuck::{Pod, Zeroable};
use std::cell::OnceCell;

/// More keypoints than this add little, since their errors are shared. The strongest are used,
/// those whose landmark a window has refined first.
const MAX_KEYPOINTS: usize = 120;

/// A keyframe, its view, and the matches of the frame's keypoints with its own.
pub(super) type Target<'a> = (&'a Keyframe, &'a View, &'a [[u16; 2]]);

/// It is read as three records of eight numbers.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Sighting {
    observation: Observation,
    /// The landmark, in the frame of its keyframe.
    point: [f32; 3],
    /// That keyframe, as an index into [`Sightings::world_from_targets`].
    target: u32,
    /// The bias of inverse depth at the observation.
    bias: f32,
    /// The variances of the observation's pixel and of its inverse depth.
    variances: [f32; 2],
    padding: f32,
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
        let projectors = vec![OnceCell::<Box<Projector>>::new(); targets.len()];
        let sighting = |&(observation, matched): &(&Observation, MatchedKeypoint)| {
            let (target, keypoint) = (matched.target(), matched.keypoint());
            let (Keyframe { landmarks, .. }, theirs, _) = targets[usize::from(target)];
            let landmark = landmarks.get(keypoint).copied().or_else(|| {
                let projector =
                    projectors[usize::from(target)].get_or_init(|| camera.projector(theirs).into());
                camera.landmark(projector, theirs, landmarks, keypoint)
            })?;
            Some(Sighting::new(camera, &projector, observation, &landmark, target))
        };
        let mut all = Vec::with_capacity(chosen.len());
        all.extend(chosen.iter().filter_map(sighting));
        Self {
            projector: LaneProjector::new(&camera.pinhole, &projector),
            all,
            world_from_targets: targets.iter().map(|own| own.0.pose.world_from_camera).collect(),
        }
    }
}

impl Sighting {
    pub fn new(
        camera: &Camera,
        projector: &Projector,
        observation: &Observation,
        Landmark { point, covariance: c }: &Landmark,
        target: u8,
    ) -> Self {
        let speed_px_per_s = projector.speed_px_per_s(observation);
        Self {
            observation: *observation,
            point: (*point).into(),
            target: target.into(),
            bias: projector.bias(&camera.pinhole, observation) as f32,
            variances: camera
                .sensor
                .noise
                .row_variances(observation, speed_px_per_s)
                .map(|own| own as f32),
            padding: 0.0,
            covariance: [c.m11, c.m21, c.m22, c.m31, c.m32, c.m33, 0.0, 0.0],
        }
    }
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

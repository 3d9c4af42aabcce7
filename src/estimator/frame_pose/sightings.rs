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

/// The keypoint of a keyframe that stands for one of the frame's.
#[derive(Clone, Copy)]
struct MatchedKeypoint {
    target: u16,
    keypoint: u16,
    is_refined: bool,
}

impl Sightings {
    /// Chooses the best of the keypoints of `view` that match one of `targets`, the oldest first.
    pub fn new(camera: &Camera, view: &View, targets: &[Target<'_>]) -> Self {
        let chosen = choose(view, targets);
        // Another core wrote the landmarks.
        for &(_, MatchedKeypoint { target, keypoint, .. }) in &chosen {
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
            let MatchedKeypoint { target, keypoint, .. } = matched;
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
        target: u16,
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

fn choose<'a>(view: &'a View, targets: &[Target<'_>]) -> Vec<(&'a Observation, MatchedKeypoint)> {
    let mut matched = vec![None::<MatchedKeypoint>; view.observations.len()];
    for ((keyframe, _, matches), target) in targets.iter().zip(0..) {
        for &[own, keypoint] in *matches {
            let is_refined = keyframe.landmarks.get(keypoint).is_some();
            let Some(known) = matched.get_mut(usize::from(own)) else { continue };
            if known.is_none_or(|known| is_refined && !known.is_refined) {
                *known = Some(MatchedKeypoint { target, keypoint, is_refined });
            }
        }
    }
    let mut chosen = Vec::with_capacity(MAX_KEYPOINTS);
    for is_refined in [true, false] {
        let all = view.observations.iter().zip(&matched);
        let all = all.filter_map(|(own, matched)| Some((own, (*matched)?)));
        let those = all.filter(|(_, own)| own.is_refined == is_refined);
        chosen.extend(those.take(MAX_KEYPOINTS - chosen.len()));
    }
    chosen
}

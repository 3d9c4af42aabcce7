//! A robot that waits at a sliding door, which may fill its view.
//!
//! Vision cannot tell that door's motion from the camera's. But if wheels and view were both at rest, and then
//! a flat surface slides within itself while the wheels still stand, it is far likelier a door than a push.
//! A room with depth, a turn or a rise is left to vision: robots do get bumped and carried.

use crate::geometry::{Pinhole, Pose};
use crate::map::{Edge, FrameId, Map, MapPose};
use crate::optim::{LEVER_ARM_M, displacement_m};
use crate::tracking::frames::MatchedFrame;
use crate::vision::device::Device;
use nalgebra::{Matrix3, Vector3};
use std::collections::BTreeSet;

/// Wheels and view are at rest once neither has moved by more than this for this long.
const REST_M: f64 = 0.007;
const REST_S: f64 = 0.3;
/// A slide is this long within this time. What it does aside from that stays under this share of it.
const SLIDE_M: f64 = 0.015;
const SLIDE_S: f64 = 0.7;
const ASIDE_SHARE: f64 = 0.5;
/// The points of a door are off its plane by less than this share of their distance.
const FLAT_SHARE: f64 = 0.015;
/// No door slides farther, so the odometry has then frozen.
const MAX_SLIDE_M: f64 = 2.5;
/// A robot that has risen or turned by this, at the lever arm, is being carried.
const CARRIED_M: f64 = 0.035;
/// Once the robot has driven this far, what a keyframe shows of a door is a change like any other.
const FORGIVEN_M: f64 = 2.0;

#[derive(Default)]
pub(super) struct Standstill {
    /// The steps of the wheels and of the view, since either last moved.
    rolled: Pose,
    viewed: Pose,
    rested_s: f64,
    watch: Option<Watch>,
    /// The frames that show a door where it no longer is, and how far the robot has driven since it slid.
    discredited: BTreeSet<FrameId>,
    driven_m: f64,
}

/// What has been seen since the robot came to rest.
struct Watch {
    /// The camera's pose before the `recent` steps.
    place: MapPose,
    /// The floor's normal in the camera's frame.
    up: Vector3<f64>,
    /// The view's steps in the last `recent_s`.
    recent: Pose,
    recent_s: f64,
    /// How far the door has come, while it slides.
    slid_m: Option<f64>,
}

impl Standstill {
    /// Moves on to a frame, with the step of the wheels if they can be trusted to stand.
    pub fn advance<D: Device>(
        &mut self,
        gap_s: f64,
        by_wheels: Option<Pose>,
        (matched, camera): (&MatchedFrame<D>, &Pinhole),
    ) {
        let Some(by_wheels) = by_wheels else { return self.restart() };
        self.driven_m += by_wheels.translation.vector.norm();
        if self.driven_m > FORGIVEN_M {
            self.discredited.clear();
        }
        let step = Some(matched.step).filter(|own| own.is_measured);
        let step = step.map_or(Pose::identity(), |own| own.previous_from_frame);
        (self.rolled, self.viewed) = (self.rolled * by_wheels, self.viewed * step);
        self.rested_s += gap_s;
        match &mut self.watch {
            _ if displacement_m(&self.rolled) > REST_M => self.restart(),
            None if displacement_m(&self.viewed) > REST_M => self.restart(),
            None => {}
            Some(watch) => watch.add(gap_s, &step, || flat_normal(matched, camera)),
        }
    }

    /// Takes in the `pose` that a frame has got. `up` is the base's z axis in the camera's frame.
    pub fn settle(&mut self, pose: MapPose, up: Vector3<f64>) {
        let is_stale = |own: &Watch| own.recent_s == 0.0 || own.place.segment != pose.segment;
        if self.rested_s >= REST_S && self.watch.as_ref().is_none_or(is_stale) {
            let recent = Pose::identity();
            self.watch = Some(Watch { place: pose, up, recent, recent_s: 0.0, slid_m: None });
        }
    }

    pub fn move_world(&mut self, new_from_old: &Pose, segment: usize) {
        if let Some(Watch { place, .. }) = &mut self.watch {
            *place = MapPose { segment, world_from_camera: new_from_old * place.world_from_camera };
        }
    }

    /// Drops those of a frame's `edges` that are on a door which slides, or has slid.
    pub fn overrule(&mut self, map: &Map, edges: &mut Vec<Edge>) {
        if let Some(&Watch { place, up, slid_m: Some(_), .. }) = self.watch.as_ref() {
            let moved = |edge: &Edge| {
                place.between(&map.pose_implied_by(edge).filter(|_| edge.inliers > 0)?)
            };
            // Single steps cannot tell, since they may mix the door with the room.
            let strongest = edges.iter().max_by_key(|own| own.inliers).and_then(moved);
            if strongest.is_some_and(|own| aside_m(&own, &up) > CARRIED_M) {
                return *self = Self::default();
            }
            let has_slid = |edge: &Edge| moved(edge).is_some_and(|own| is_slide(&own, &up));
            self.discredited.extend(edges.drain(..).filter(has_slid).map(|own| own.target));
            self.driven_m = 0.0;
        }
        edges.retain(|own| !self.discredited.contains(&own.target));
    }

    /// The camera's pose, while a door slides.
    pub fn held(&self) -> Option<Pose> {
        let watch = self.watch.as_ref().filter(|own| own.slid_m.is_some());
        watch.map(|own| own.place.world_from_camera)
    }

    /// Whether a door has slid since the robot came to rest.
    pub fn has_seen_door(&self) -> bool {
        self.watch.is_some() && !self.discredited.is_empty() && self.driven_m < SLIDE_M
    }

    /// Whether what slides has come too far for a door.
    pub fn is_refuted(&self) -> bool {
        self.watch.as_ref().is_some_and(|own| own.slid_m > Some(MAX_SLIDE_M))
    }

    fn restart(&mut self) {
        let (discredited, driven_m) = (std::mem::take(&mut self.discredited), self.driven_m);
        *self = Self { discredited, driven_m, ..Self::default() };
    }
}

impl Watch {
    /// Takes in a `step` of the view. The `normal` is that of its matches, if they are flat.
    fn add(&mut self, gap_s: f64, step: &Pose, normal: impl FnOnce() -> Option<Vector3<f64>>) {
        self.recent *= step;
        self.recent_s += gap_s;
        let has_slid = is_slide(&self.recent, &self.up)
            && (self.slid_m.is_some() || normal().is_some_and(|own| is_slide(&self.recent, &own)));
        if has_slid || self.recent_s >= SLIDE_S {
            let length_m = self.recent.translation.vector.norm();
            self.slid_m = has_slid.then(|| self.slid_m.unwrap_or(0.0) + length_m);
            (self.recent, self.recent_s) = (Pose::identity(), 0.0);
        }
    }
}

/// The normal of the plane in which all inliers with the frame before lie, if there is one.
fn flat_normal<D: Device>(matched: &MatchedFrame<D>, camera: &Pinhole) -> Option<Vector3<f64>> {
    let pair = matched.pairs.first().filter(|own| own.is_verified_by_keypoints())?;
    let ends = pair.inliers.iter().map(|own| pair.ends(&matched.source.frame, own)[0]);
    let (points, count) = (ends.map(|own| own.point(camera).cast()), pair.inliers.len() as f64);
    let mean = points.clone().sum::<Vector3<f64>>() / count;
    let scatter: Matrix3<f64> = points.map(|own| (own - mean) * (own - mean).transpose()).sum();
    let axes = (scatter / count).symmetric_eigen();
    let (thinnest, variance_m2) = axes.eigenvalues.argmin();
    (variance_m2 < (FLAT_SHARE * mean.z).powi(2)).then(|| axes.eigenvectors.column(thinnest).into())
}

/// Whether a motion is a slide within the plane that has this `normal`.
fn is_slide(moved: &Pose, normal: &Vector3<f64>) -> bool {
    let length_m = moved.translation.vector.norm();
    length_m > SLIDE_M && aside_m(moved, normal) < ASIDE_SHARE * length_m
}

/// The larger of a motion's part along a `normal`, and its rotation at the lever arm.
fn aside_m(moved: &Pose, normal: &Vector3<f64>) -> f64 {
    moved.translation.vector.dot(normal).abs().max(LEVER_ARM_M * moved.rotation.angle())
}

//! A robot that waits at a sliding door, which may fill its view.
//!
//! Vision cannot tell that door's motion from the camera's. Wheels can spin, but a robot seldom slides on
//! wheels that stand. So a view that slides along the floor meanwhile is of something that moves.
//! A robot that is carried also turns, and a camera on a mast rises. Those are left to vision.

use crate::geometry::Pose;
use crate::map::{Edge, FrameId, Map, MapPose};
use crate::optim::LEVER_ARM_M;
use crate::tracking::frames::Step;
use nalgebra::Vector3;
use std::collections::BTreeSet;

/// The camera may go on for this long after the wheels have stopped, since their stamps can be early.
const SETTLING_S: f64 = 0.3;
/// A slide is this long within this time. Its rise, and its rotation at the lever arm, stay under this share of it.
const SLIDE_M: f64 = 0.015;
const SLIDE_S: f64 = 0.7;
const STRAIGHT_SHARE: f64 = 0.5;
/// A robot that has risen or turned by this is being carried. Only a keyframe can tell, since a step may mix
/// a door with the room.
const CARRIED_M: f64 = 0.035;

#[derive(Default)]
pub(super) struct Standstill {
    stood_s: f64,
    watch: Option<Watch>,
    /// The keyframes that have shown what slid in earlier standstills. They would put the camera where that is now.
    discredited: BTreeSet<FrameId>,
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
    is_sliding: bool,
    is_carried: bool,
    discredited: BTreeSet<FrameId>,
}

impl Standstill {
    /// Moves on to a frame to which the view has made this `step`.
    pub fn advance(&mut self, gap_s: f64, wheels_stand: bool, step: &Step) {
        if !wheels_stand {
            self.stood_s = 0.0;
            self.discredited.extend(self.watch.take().into_iter().flat_map(|own| own.discredited));
            return;
        }
        self.stood_s += gap_s;
        if let Some(watch) = &mut self.watch {
            watch.add(gap_s, step);
        }
    }

    /// Takes in the `pose` that a frame has got. `up` is the base's z axis in the camera's frame.
    pub fn settle(&mut self, pose: MapPose, up: Vector3<f64>) {
        match &mut self.watch {
            Some(watch) if watch.recent_s == 0.0 => watch.place = pose,
            None if self.stood_s >= SETTLING_S => self.watch = Some(Watch::new(pose, up)),
            _ => {}
        }
    }

    pub fn move_world(&mut self, new_from_old: &Pose, segment: usize) {
        if let Some(Watch { place, .. }) = &mut self.watch {
            *place = MapPose { segment, world_from_camera: new_from_old * place.world_from_camera };
        }
    }

    /// Drops those of a frame's `edges` that are on something which slides, or has slid.
    pub fn overrule(&mut self, map: &Map, edges: &mut Vec<Edge>) {
        edges.retain(|own| !self.discredited.contains(&own.target));
        if let Some(watch) = &mut self.watch {
            watch.overrule(map, edges);
        }
    }

    /// Whether the wheels have stood for a moment, and nothing says that the robot is being carried.
    pub fn is_standing(&self) -> bool {
        self.watch.as_ref().is_some_and(|own| !own.is_carried)
    }

    /// The camera's pose, while the view slides.
    pub fn held(&self) -> Option<Pose> {
        self.watch.as_ref().filter(|own| own.is_sliding).map(|own| own.place.world_from_camera)
    }
}

impl Watch {
    fn new(place: MapPose, up: Vector3<f64>) -> Self {
        Self {
            place,
            up,
            recent: Pose::identity(),
            recent_s: 0.0,
            is_sliding: false,
            is_carried: false,
            discredited: BTreeSet::new(),
        }
    }

    fn add(&mut self, gap_s: f64, step: &Step) {
        if step.is_measured {
            self.recent *= step.previous_from_frame;
        }
        self.recent_s += gap_s;
        let has_slid = is_slide(&self.recent, &self.up) && !self.is_carried;
        if has_slid || self.recent_s >= SLIDE_S {
            (self.is_sliding, self.recent, self.recent_s) = (has_slid, Pose::identity(), 0.0);
        }
    }

    fn overrule(&mut self, map: &Map, edges: &mut Vec<Edge>) {
        let moved = |edge: &Edge| {
            let pose = map.pose_implied_by(edge).filter(|_| edge.inliers > 0)?;
            self.place.between(&pose)
        };
        let strongest = edges.iter().max_by_key(|own| own.inliers).and_then(moved);
        self.is_carried |= strongest.is_some_and(|own| aside_m(&own, &self.up) > CARRIED_M);
        if self.is_carried {
            self.is_sliding = false;
            self.discredited.clear();
        } else if self.is_sliding {
            let has_slid = |edge: &Edge| moved(edge).is_some_and(|own| is_slide(&own, &self.up));
            self.discredited.extend(edges.drain(..).filter(has_slid).map(|own| own.target));
        }
        edges.retain(|own| !self.discredited.contains(&own.target));
    }
}

fn is_slide(moved: &Pose, up: &Vector3<f64>) -> bool {
    let length_m = moved.translation.vector.norm();
    length_m > SLIDE_M && aside_m(moved, up) < STRAIGHT_SHARE * length_m
}

/// The larger of a motion's rise and its rotation at the lever arm.
fn aside_m(moved: &Pose, up: &Vector3<f64>) -> f64 {
    moved.translation.vector.dot(up).abs().max(LEVER_ARM_M * moved.rotation.angle())
}

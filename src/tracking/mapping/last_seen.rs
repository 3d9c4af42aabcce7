//! Where the camera was last known to be, which tells look-alike places apart after a stall or a short loss.

use crate::estimator::unmeasured_sigma_m;
use crate::geometry::{Pose, Stamp};
use crate::loop_closure::{Clues, Whereabouts};
use crate::map::{FrameId, FrameLabel, Map, MapPose, MapSettings};
use crate::tracking::frames::MatchedFrame;
use crate::tracking::navigation::reckoning::Reckoned;
use crate::tracking::state::{Caveat, Estimate};
use crate::vision::device::Device;
use nalgebra::Vector3;

/// The camera leaves its course by at most this many standard deviations of what nothing measures.
const REACH_SIGMAS: f64 = 2.0;
/// A faster step is a jump, and sets no course.
const MAX_SPEED_M_PER_S: f64 = 5.0;

/// A pose is kept as its frame, so that it follows the map.
#[derive(Clone, Copy)]
enum Start {
    Hint(MapPose),
    Frame(FrameId),
}

/// Where the camera was, and where it was heading.
#[derive(Clone, Copy)]
struct Course {
    start: Start,
    /// A hint has none until a frame has matched something.
    stamp: Option<Stamp>,
    /// In the camera's frame.
    velocity_m_per_s: Vector3<f64>,
}

#[derive(Default)]
pub(in crate::tracking) struct LastSeen {
    latest: Option<Course>,
    /// The frame that began the newest segment, and the course before that.
    origin: Option<(FrameLabel, Course)>,
}

impl LastSeen {
    pub fn hinted(pose: MapPose) -> Self {
        let course =
            Course { start: Start::Hint(pose), stamp: None, velocity_m_per_s: Vector3::zeros() };
        Self { latest: Some(course), origin: None }
    }

    /// What is known of a new frame's place. `reckoned` must be reliable.
    pub fn clues<D: Device>(
        &mut self,
        (map, settings): (&Map, &MapSettings),
        matched: &MatchedFrame<D>,
        reckoned: Option<&Reckoned>,
    ) -> Clues {
        let FrameLabel { id, stamp: now, .. } = matched.prepared.label;
        let has_matched = matched.pairs.iter().any(|pair| pair.target_from_source.is_some());
        if let Some(course) = self.latest.as_mut().filter(|_| has_matched) {
            course.stamp.get_or_insert(now);
        }
        let by_reckoning = reckoned.map(|own| Whereabouts {
            pose: own.pose,
            reach_m: settings.max_misfit_m,
            is_hint: false,
            frame: None,
        });
        let by_course = self.latest.and_then(|course| course.at(map, settings, now));
        let by_origin = self.origin.and_then(|(origin, course)| {
            Some(Whereabouts { frame: Some(origin.id), ..course.at(map, settings, origin.stamp)? })
        });
        let follows_pose = id.checked_sub(1).is_some_and(|before| map.anchor(before).is_some());
        Clues {
            whereabouts: [by_reckoning, by_course, by_origin].into_iter().flatten().collect(),
            is_interrupted: matched.known.follows_stall || !follows_pose,
        }
    }

    /// Takes in a frame that the course could not place. Its reach only grows, and would take in a copy next.
    pub fn note_ambiguous(&mut self) {
        self.latest.take_if(|course| matches!(course.start, Start::Frame(_)));
    }

    /// Takes in a frame that has a pose, and came `gap_s` after the one before.
    pub fn note(&mut self, map: &Map, label: FrameLabel, gap_s: f64, estimate: &Estimate) {
        if estimate.caveat == Some(Caveat::Origin) {
            self.origin = self.latest.map(|course| (label, course));
        }
        let before = || map.pose(label.id)?.between(&map.pose(label.id.checked_sub(1)?)?);
        let velocity = before().map(|pose| -pose.translation.vector / gap_s);
        let velocity_m_per_s =
            velocity.filter(|own| own.norm() < MAX_SPEED_M_PER_S).unwrap_or_default();
        let (start, stamp) = (Start::Frame(label.id), Some(label.stamp));
        self.latest = Some(Course { start, stamp, velocity_m_per_s });
    }
}

impl Course {
    fn at(&self, map: &Map, settings: &MapSettings, now: Stamp) -> Option<Whereabouts> {
        let (start, is_hint) = match self.start {
            Start::Hint(pose) => (pose, true),
            Start::Frame(frame) => (map.pose(frame)?, false),
        };
        let unseen_s = now.seconds_since(self.stamp.unwrap_or(now));
        Some(Whereabouts {
            pose: start.compose(&Pose::from(self.velocity_m_per_s * unseen_s)),
            reach_m: settings.max_misfit_m + REACH_SIGMAS * unmeasured_sigma_m(unseen_s),
            is_hint,
            frame: None,
        })
    }
}

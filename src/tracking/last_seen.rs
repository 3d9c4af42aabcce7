//! Where the camera was last known to be, which tells look-alike places apart after a short loss.

use super::frames::Step;
use super::state::{Caveat, Estimate};
use crate::estimator::unmeasured_sigma_m;
use crate::geometry::Stamp;
use crate::loop_closure::Whereabouts;
use crate::map::{FrameLabel, MapPose, MapSettings};
use nalgebra::Vector3;

/// The camera leaves its course by at most this many standard deviations of what nothing measures.
const REACH_SIGMAS: f64 = 2.0;

#[derive(Default)]
pub(super) struct LastSeen {
    pose: Option<MapPose>,
    /// The moment of that pose. A caller's hint holds for the first frame.
    stamp: Option<Stamp>,
    /// The camera's velocity then, in the world.
    velocity_m_per_s: Vector3<f64>,
    /// Where the newest segment begins in the one before.
    origin: Option<Whereabouts>,
}

impl LastSeen {
    pub fn hinted(pose: Option<MapPose>) -> Self {
        Self { pose, ..Self::default() }
    }

    /// What is known of the place of a frame that is taken `now`.
    pub fn whereabouts(&mut self, now: Stamp, settings: &MapSettings) -> Vec<Whereabouts> {
        self.since_latest(now, settings).into_iter().chain(self.origin).collect()
    }

    /// Takes in the measured pose of a frame, which has made this `step` in `gap_s`.
    pub fn note(
        &mut self,
        frame: FrameLabel,
        (step, gap_s): (&Step, f64),
        estimate: &Estimate,
        settings: &MapSettings,
    ) {
        if estimate.caveat == Some(Caveat::Origin) {
            let lost = self.since_latest(frame.stamp, settings);
            self.origin = lost.map(|own| Whereabouts { frame: Some(frame.id), ..own });
        }
        let &Estimate { segment, world_from_camera, .. } = estimate;
        (self.pose, self.stamp) = (Some(MapPose { segment, world_from_camera }), Some(frame.stamp));
        let back_m = world_from_camera * step.previous_from_frame.inverse().translation.vector;
        self.velocity_m_per_s =
            if step.is_measured && gap_s > 0.0 { -back_m / gap_s } else { Vector3::zeros() };
    }

    fn since_latest(&mut self, now: Stamp, settings: &MapSettings) -> Option<Whereabouts> {
        let unseen_s = now.seconds_since(*self.stamp.get_or_insert(now));
        let reach_m = settings.max_misfit_m + REACH_SIGMAS * unmeasured_sigma_m(unseen_s);
        let mut pose = self.pose?;
        pose.world_from_camera.translation.vector += self.velocity_m_per_s * unseen_s;
        Some(Whereabouts { pose, reach_m, frame: None })
    }
}

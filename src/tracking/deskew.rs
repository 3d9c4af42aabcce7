//! Rolling-shutter correction: takes the camera's motion out of each frame, and calibrates the
//! camera's timing from the frame's pairs.

use super::frames::{FinalFrame, MatchedFrame, Step};
use super::history::History;
use super::pair::Pair;
use super::prediction::MIN_GAP_S;
use super::setup::Setup;
use crate::geometry::{NoiseSettings, Pose, Stamp, log};
use crate::map::{Edge, FrameId};
use crate::vision::ShutterSettings;
use crate::vision::align::Correspondence;
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::frame::Frame;
use crate::vision::pool::{Pool, Pooled};
use crate::vision::shutter::{Deskew, ShutterMotion, Timing, TimingEstimator, TimingObservation};
use nalgebra::{Vector3, Vector6};
use std::collections::VecDeque;
use std::sync::Arc;

/// The timing is calibrated from pairs with the frames that are at most this far back.
const KEPT_FRAMES: usize = 256;
/// Angular velocities that differ by less than this may do so by their noise alone.
const MIN_DIFFERENCE_RAD_PER_S: f32 = 0.05;
/// Of a pair's matches, at most this many are used.
const MAX_MATCHES: usize = 96;
/// A gap between stamps that is within this share of the usual one differs from it by jitter.
const JITTER_SHARE: f64 = 0.3;

/// A pair that the timing is yet to be calibrated from.
struct CalibrationSample {
    /// The source, and the target.
    sides: [TimingObservation; 2],
    target_from_source: Pose,
    /// Each with the gradient of depth at its source.
    matches: Vec<(Correspondence, [f32; 2])>,
}

pub(super) struct Deskewer<M: Methods> {
    settings: ShutterSettings,
    noise: NoiseSettings,
    method: M::Shutter,
    frames: Pool<Frame<M>>,
    timing: TimingEstimator,
    velocity: VelocityEstimator,
    /// How each frame was deskewed, newest first. One whose step was not measured was not.
    observations: VecDeque<(FrameId, Option<TimingObservation>)>,
    /// The gradient of depth at each keypoint of the newest frame.
    depth_gradients: Vec<[f32; 2]>,
    sample: Option<CalibrationSample>,
}

impl<M: Methods> Deskewer<M> {
    pub fn new(setup: &Setup<M>) -> Result<Self> {
        Ok(Self {
            settings: setup.settings.shutter,
            noise: setup.settings.noise,
            method: Deskew::new(&setup.device, &setup.layout)?,
            frames: setup.pool(24, Frame::zeroed)?,
            timing: TimingEstimator::new(setup.layout.grids.full),
            velocity: VelocityEstimator::default(),
            observations: VecDeque::new(),
            depth_gradients: Vec::new(),
            sample: None,
        })
    }

    pub fn reconfigure(&mut self, setup: &Setup<M>) {
        self.settings = setup.settings.shutter;
        self.noise = setup.settings.noise;
    }

    pub fn timing(&self) -> Timing {
        self.timing.timing(&self.settings)
    }

    /// The motion that was taken out of the newest frame, if any was.
    pub fn newest_motion(&self) -> Option<ShutterMotion> {
        Some(self.observations.front()?.1?.motion)
    }

    /// Returns the deskewed frame. `other_work` is done while the device works.
    pub fn deskew(
        &mut self,
        matched: &MatchedFrame<M>,
        other_work: impl FnOnce(),
    ) -> Result<Arc<Pooled<Frame<M>>>> {
        let prepared = &matched.prepared;
        let velocity = self.velocity.update(prepared.label.stamp, matched.step, &self.settings);
        self.observations.truncate(KEPT_FRAMES);
        let (Some(velocity), true) = (velocity, self.settings.correct) else {
            self.observations.push_front((prepared.label.id, None));
            other_work();
            return Ok(prepared.frame.clone());
        };
        let timing = self.timing();
        let motion = ShutterMotion::new(&velocity, timing, prepared.image.depth_delay_s());
        let observation = TimingObservation { motion, timing };
        self.observations.push_front((prepared.label.id, Some(observation)));

        let mut deskewed = self.frames.take()?;
        self.method
            .run(&prepared.frame, &prepared.pyramid, &motion, &mut deskewed, other_work)?
            .clone_into(&mut self.depth_gradients);
        Ok(Arc::new(deskewed))
    }

    /// Notes the newest frame's most informative pair for [`Self::calibrate`]. A wrong timing bends
    /// a frame in proportion to its velocity, so that pair has many matches and another velocity.
    pub fn collect_sample<'a>(
        &mut self,
        history: &History<M>,
        source: &FinalFrame<M>,
        pairs: &'a [Pair<M>],
        edges: &[Edge],
    ) {
        let observation = |id| self.observations.iter().find(|known| known.0 == id)?.1;
        let Some(own) = observation(source.images.label.id) else { return };
        let scored = |pair: &'a Pair<M>| {
            let Pair { target, flow_points: None, report, .. } = pair else { return None };
            let edge = edges.iter().find(|edge| edge.target == target.label.id)?;
            let other = observation(target.label.id)?;
            let [a, b] =
                [own, other].map(|side| Vector3::from(side.motion.angular_velocity_rad_per_s));
            let difference = (a - b).norm();
            let score = difference * difference * report.still.min(MAX_MATCHES) as f32;
            (difference > MIN_DIFFERENCE_RAD_PER_S).then_some((score, pair, other, edge))
        };
        let best = pairs.iter().filter_map(scored).max_by(|a, b| a.0.total_cmp(&b.0));
        let Some((_, pair, other, edge)) = best else { return };

        let in_source = &source.images.frame.found;
        let in_target = &history.final_version(&pair.target).frame.found;
        let inliers = pair.inliers.iter();
        let still = inliers.filter(|found| !pair.is_moving(found, &source.keypoint_odds));
        let matches = still.take(MAX_MATCHES).map(|found| {
            let from = usize::from(found.source);
            let target = in_target[usize::from(found.target)];
            (Correspondence { source: in_source[from], target }, self.depth_gradients[from])
        });
        self.sample = Some(CalibrationSample {
            sides: [own, other],
            target_from_source: *edge.target_from_source(),
            matches: matches.collect(),
        });
    }

    /// Updates the timing from the sample that was noted.
    pub fn calibrate(&mut self) {
        let Some(CalibrationSample { sides, target_from_source, matches }) = self.sample.take()
        else {
            return;
        };
        let matches = matches.into_iter();
        self.timing.add(
            &self.settings,
            &self.noise,
            sides.each_ref(),
            &target_from_source,
            matches,
        );
    }

    /// Makes sure that the next frame finds a buffer.
    pub fn top_up(&self) -> Result<()> {
        self.frames.top_up()
    }
}

/// Estimates the camera's twist in a second at the moment of each frame, from the steps before it.
#[derive(Default)]
struct VelocityEstimator {
    last_stamp: Option<Stamp>,
    usual_gap_s: f64,
    /// The mean velocity over the last step.
    last_mean: Option<Vector6<f64>>,
}

impl VelocityEstimator {
    fn update(
        &mut self,
        stamp: Stamp,
        step: Step,
        settings: &ShutterSettings,
    ) -> Option<Vector6<f64>> {
        let before = self.last_mean.take();
        let mut gap_s = stamp.seconds_since(self.last_stamp.replace(stamp)?);
        let is_usual = (gap_s - self.usual_gap_s).abs() < JITTER_SHARE * self.usual_gap_s;
        self.usual_gap_s += (gap_s - self.usual_gap_s) * if is_usual { 0.1 } else { 0.5 };
        if is_usual {
            gap_s = self.usual_gap_s;
        }
        if !step.is_measured || gap_s < MIN_GAP_S || gap_s > settings.max_gap_s {
            return None;
        }
        let mean = *self.last_mean.insert(log(&step.previous_from_frame) / gap_s);
        Some(mean + before.map_or(Vector6::zeros(), |before| (mean - before) * settings.lead_share))
    }
}

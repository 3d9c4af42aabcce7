//! Takes the camera's motion out of each frame, and learns the camera's timing from its pairs.

use super::history::History;
use crate::geometry::{NoiseSettings, Pose, Stamp, log};
use crate::map::{Edge, FrameId};
use crate::pipeline::Setup;
use crate::pipeline::matching::MIN_GAP_S;
use crate::pipeline::messages::{Pair, Prepared, Shared, Step};
use crate::vision::ShutterSettings;
use crate::vision::align::Correspondence;
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::frame::{Frame, Odds};
use crate::vision::pool::{Pool, Pooled};
use crate::vision::shutter::{Deskew, ShutterMotion, Timing, TimingEstimator, TimingObservation};
use nalgebra::{Vector3, Vector6};
use std::collections::VecDeque;
use std::sync::Arc;

/// The timing is learnt from pairs with the frames that are at most this far back.
const KEPT_FRAMES: usize = 256;
/// Speeds that differ by less than this may do so by their noise alone.
const MIN_CONTRAST_RAD_PER_S: f32 = 0.05;
/// Of a pair's matches, at most this many are used.
const MOST_MATCHES: usize = 96;
/// A gap between stamps that is within this share of the usual one differs from it by jitter.
const JITTER_SHARE: f64 = 0.3;

/// A pair that the timing is yet to be learnt from.
struct Lesson {
    sides: [TimingObservation; 2],
    target_from_source: Pose,
    /// Each with the slope of depth at its source.
    matches: Vec<(Correspondence, [f32; 2])>,
}

pub(super) struct Straightener<M: Methods> {
    settings: ShutterSettings,
    noise: NoiseSettings,
    method: M::Shutter,
    frames: Pool<Frame<M>>,
    estimator: TimingEstimator,
    speed: Speedometer,
    /// Newest first. A frame whose speed was not measured has none.
    sightings: VecDeque<(FrameId, Option<TimingObservation>)>,
    /// Of the newest frame's keypoints.
    slopes: Vec<[f32; 2]>,
    lesson: Option<Lesson>,
}

impl<M: Methods> Straightener<M> {
    pub fn new(setup: &Setup<M>) -> Result<Self> {
        Ok(Self {
            settings: setup.settings.shutter,
            noise: setup.settings.noise,
            method: Deskew::new(&setup.device, &setup.layout)?,
            frames: setup.pool(24, Frame::zeroed)?,
            estimator: TimingEstimator::new(setup.layout.grids.full),
            speed: Speedometer::default(),
            sightings: VecDeque::new(),
            slopes: Vec::new(),
            lesson: None,
        })
    }

    /// Goes on with other settings.
    pub fn retune(&mut self, setup: &Setup<M>) {
        (self.settings, self.noise) = (setup.settings.shutter, setup.settings.noise);
    }

    pub fn timing(&self) -> Timing {
        self.estimator.timing(&self.settings)
    }

    /// What the newest frame was straightened with, if it was.
    pub fn sweep(&self) -> Option<ShutterMotion> {
        Some(self.sightings.front()?.1?.sweep)
    }

    /// Does `other_work` while the device straightens.
    pub fn run(
        &mut self,
        prepared: &Prepared<M>,
        step: Step,
        other_work: impl FnOnce(),
    ) -> Result<Arc<Pooled<Frame<M>>>> {
        let twist = self.speed.measure(prepared.label.stamp, step, &self.settings);
        let timing = self.timing();
        let sighting = twist.filter(|_| self.settings.correct).map(|twist| TimingObservation {
            sweep: ShutterMotion::new(&twist, timing, prepared.image.depth_delay_s()),
            timing,
        });
        self.sightings.truncate(KEPT_FRAMES);
        self.sightings.push_front((prepared.label.id, sighting));
        let Some(TimingObservation { sweep, .. }) = &sighting else {
            other_work();
            return Ok(prepared.frame.clone());
        };
        let mut straight = self.frames.take()?;
        let slopes = self.method.run(
            &prepared.frame,
            &prepared.pyramid,
            sweep,
            &mut straight,
            other_work,
        )?;
        slopes.clone_into(&mut self.slopes);
        Ok(Arc::new(straight))
    }

    /// Notes the newest frame's most telling pair: many matches, and another speed.
    pub fn observe<'a>(
        &mut self,
        history: &History<M>,
        source: &Shared<M>,
        keypoint_odds: &[Odds],
        pairs: &'a [Pair<M>],
        edges: &[Edge],
    ) -> Option<()> {
        let sighting = |id| self.sightings.iter().find(|known| known.0 == id)?.1;
        let own = sighting(source.label.id)?;
        let rated = |pair: &'a Pair<M>| {
            let Pair { target, followed: None, report, .. } = pair else { return None };
            let edge = edges.iter().find(|edge| edge.target == target.label.id)?;
            let other = sighting(target.label.id)?;
            let turn =
                |side: TimingObservation| Vector3::from(side.sweep.angular_velocity_rad_per_s);
            let contrast = (turn(own) - turn(other)).norm();
            let worth = contrast * contrast * report.still.min(MOST_MATCHES) as f32;
            (contrast > MIN_CONTRAST_RAD_PER_S).then_some((worth, pair, other, edge.own().at))
        };
        let (_, pair, other, target_from_source) =
            pairs.iter().filter_map(rated).max_by(|a, b| a.0.total_cmp(&b.0))?;
        let targets = &history.settled(&pair.target).frame.found;
        let still = pair.inliers.iter().filter(|found| !pair.is_moving(found, keypoint_odds));
        let matches = still.take(MOST_MATCHES).map(|found| {
            let (from, to) = (usize::from(found.source), usize::from(found.target));
            (
                Correspondence { source: source.frame.found[from], target: targets[to] },
                self.slopes[from],
            )
        });
        self.lesson =
            Some(Lesson { sides: [own, other], target_from_source, matches: matches.collect() });
        Some(())
    }

    /// Learns from the pair that was noted, and gets ready for the next frame.
    pub fn tidy(&mut self) -> Result<()> {
        if let Some(Lesson { sides, target_from_source, matches }) = self.lesson.take() {
            let (sides, matches) = (sides.each_ref(), matches.into_iter());
            self.estimator.add(&self.settings, &self.noise, sides, &target_from_source, matches);
        }
        self.frames.top_up()
    }
}

/// The camera's twist in a second at the moment of each frame, from the steps that led to it.
#[derive(Default)]
struct Speedometer {
    last_stamp: Option<Stamp>,
    usual_gap_s: f64,
    /// The mean over the last step.
    last_mean: Option<Vector6<f64>>,
}

impl Speedometer {
    fn measure(
        &mut self,
        stamp: Stamp,
        step: Step,
        settings: &ShutterSettings,
    ) -> Option<Vector6<f64>> {
        let (before, mut gap_s) =
            (self.last_mean.take(), stamp.seconds_since(self.last_stamp.replace(stamp)?));
        let is_usual = (gap_s - self.usual_gap_s).abs() < JITTER_SHARE * self.usual_gap_s;
        self.usual_gap_s += (gap_s - self.usual_gap_s) * if is_usual { 0.1 } else { 0.5 };
        if is_usual {
            gap_s = self.usual_gap_s;
        }
        if !step.measured || gap_s < MIN_GAP_S || gap_s > settings.max_gap_s {
            return None;
        }
        let mean = *self.last_mean.insert(log(&step.previous_from_frame) / gap_s);
        Some(mean + before.map_or(Vector6::zeros(), |before| (mean - before) * settings.lead_share))
    }
}

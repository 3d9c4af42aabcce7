//! PD-Flow from each frame back to the one before. It starts from the camera's motion, and is
//! solved again from optical flow if that leaves too many pixels unexplained.

use super::brightness::BrightnessTrust;
use crate::geometry::{DepthNoise, Pose};
use crate::tracking::frames::{Flows, MatchedFrame};
use crate::tracking::matching::flow_matching::FlowMatcher;
use crate::tracking::setup::Setup;
use crate::tracking::state::FlowUse;
use crate::vision::backend::Methods;
use crate::vision::cells::Cells;
use crate::vision::device::Result;
use crate::vision::frame::Frame;
use crate::vision::pool::{Pool, Pooled};
use crate::vision::pyramid::Pyramid;
use crate::vision::scene_flow::{Effort, FlowSolver, FlowVector, Guide, Hints, Shares};
use std::sync::Arc;

/// Outlines and noise leave less than this share of the image in the free space of the frame before.
const UNEXPLAINED_SHARE: f32 = 0.03;

struct Images<M: Methods> {
    pyramid: Arc<Pooled<Pyramid<M>>>,
    frame: Arc<Pooled<Frame<M>>>,
}

/// What scene flow needs of a frame, so that the frame itself can go on meanwhile.
pub(crate) struct FlowProblem<M: Methods> {
    images: Images<M>,
    previous_from_frame: Pose,
    still: Option<Cells>,
    assumed_noise: DepthNoise,
    is_calm: bool,
    flows: Flows<M>,
}

impl<M: Methods> FlowProblem<M> {
    /// Takes the frame's flows, which its solution is to replace.
    pub fn take_from(matched: &mut MatchedFrame<M>) -> Self {
        let prepared = &matched.prepared;
        Self {
            images: Images { pyramid: prepared.pyramid.clone(), frame: prepared.frame.clone() },
            previous_from_frame: matched.step.previous_from_frame,
            // Depth that is much noisier than it assumes would pass for motion.
            still: matched
                .still
                .filter(|_| !matched.depth_noise.clearly_exceeds(matched.assumed_noise)),
            assumed_noise: matched.assumed_noise,
            is_calm: matched.is_calm,
            flows: std::mem::take(&mut matched.flows),
        }
    }
}

pub(crate) struct SceneFlowTracker<M: Methods> {
    setup: Setup<M>,
    brightness: BrightnessTrust,
    /// It is `None` if scene flow is switched off.
    solver: Option<M::SceneFlow>,
    optical_flow: FlowMatcher<M>,
    fields: Pool<M::Array<FlowVector>>,
    previous: Option<Images<M>>,
}

impl<M: Methods> SceneFlowTracker<M> {
    pub fn new(setup: &Setup<M>) -> Result<Self> {
        let level = setup.scene_flow_level();
        Ok(Self {
            setup: setup.clone(),
            brightness: BrightnessTrust::default(),
            solver: setup
                .settings
                .tracking
                .scene_flow
                .then(|| setup.scene_flow_solver(level))
                .transpose()?,
            optical_flow: FlowMatcher::new(setup),
            fields: setup
                .pool(4, move |device, layout| device.zeroed(layout.levels[level].range().len()))?,
            previous: None,
        })
    }

    /// Goes on with other settings.
    pub fn reconfigure(&mut self, setup: &Setup<M>) -> Result<()> {
        *self = Self {
            previous: self.previous.take(),
            brightness: self.brightness,
            ..Self::new(setup)?
        };
        Ok(())
    }

    /// There is a scene flow if the camera's step is known well enough.
    pub fn solve(&mut self, problem: FlowProblem<M>) -> Result<Flows<M>> {
        let FlowProblem { images, previous_from_frame, still, assumed_noise, is_calm, mut flows } =
            problem;
        if let Some(setup) = self.setup.assuming(assumed_noise) {
            self.reconfigure(&setup)?;
        }
        self.brightness.count_frame();
        // From a predicted step, the whole scene would seem to move. So would much of it from a step
        // that keypoints could not find, as in blur or darkness.
        if let Some(still) = still
            && let Some(solver) = &mut self.solver
            && let Some(previous) = &self.previous
        {
            let (seed, pyramids) = (&previous_from_frame, [&**images.pyramid, &previous.pyramid]);
            let mut solve = |is_depth_alone, effort| -> Result<_> {
                let (hints, mut field) = (Hints { is_depth_alone, still }, self.fields.take()?);
                Ok((solver.solve_from(pyramids, seed, &hints, effort, &mut field)?, field))
            };
            let is_tracked = |shares: &Shares| shares.untracked <= UNEXPLAINED_SHARE;
            let was_left_out = self.brightness.is_left_out();
            let glanced = is_calm.then(|| solve(was_left_out, Effort::Glance)).transpose()?;
            let glanced = glanced.filter(|(shares, _)| is_tracked(shares));
            let mut solved = glanced.map_or_else(|| solve(was_left_out, Effort::Full), Ok)?;
            if self.brightness.wants_both(&solved.0) {
                let other = solve(!was_left_out, Effort::Full)?;
                let [with, without] = if was_left_out { [other, solved] } else { [solved, other] };
                self.brightness.judge(&with.0, &without.0);
                solved = if self.brightness.is_left_out() { without } else { with };
            }
            let (shares, mut field) = solved;
            flows.was_misled = self.brightness.is_left_out() && !was_left_out;
            if self.setup.settings.tracking.flow_seed && !is_tracked(&shares) {
                let (flow, uses) = match flows.optical.take() {
                    Some(known) => known,
                    None => (
                        self.optical_flow.flow(&images.frame, &previous.frame)?,
                        FlowUse::default(),
                    ),
                };
                let hints = Hints { is_depth_alone: self.brightness.is_left_out(), still };
                let guide = Guide { flow: &flow, level: self.setup.layout.dense_level };
                solver.solve_from(pyramids, seed, &hints, Effort::Guided(guide), &mut field)?;
                flows.optical = Some((flow, FlowUse { is_seed: true, ..uses }));
            }
            flows.scene = Some(field);
        }
        self.previous = Some(images);
        Ok(flows)
    }
}

//! PD-Flow from each frame back to the one before. It starts from the camera's motion, and is
//! solved again from optical flow if that leaves too many pixels unexplained.

use super::flow_matching::FlowMatcher;
use super::frames::MatchedFrame;
use super::pair::Pair;
use super::settings::TrackingSettings;
use super::setup::Setup;
use super::state::FlowUse;
use crate::geometry::{DepthNoise, Pinhole};
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::frame::{Frame, Texel};
use crate::vision::pool::{Pool, Pooled};
use crate::vision::pyramid::Pyramid;
use crate::vision::scene_flow::{FlowSolver, FlowVector, Guide, RowGains};
use std::sync::Arc;

/// Outlines and noise leave less than this share of the image in the free space of the frame before.
const UNEXPLAINED_SHARE: f32 = 0.03;
/// Scene flow is not solved while depth is this many times as noisy as the settings assume.
const MAX_NOISE_RATIO: f32 = 1.5;
/// Bands are expected for so many frames after they were seen.
const FLICKER_MEMORY_FRAMES: usize = 30;

struct Previous<M: Methods> {
    pyramid: Arc<Pooled<Pyramid<M>>>,
    frame: Arc<Pooled<Frame<M>>>,
    thumbnail: Vec<Texel>,
}

pub(crate) struct SceneFlowTracker<M: Methods> {
    settings: TrackingSettings,
    dense_level: usize,
    thumbnail: Pinhole,
    assumed_noise: DepthNoise,
    reader: M::Reader,
    /// For how many more frames the bands of a flickering light are evened out, however faint.
    flicker_frames: usize,
    /// It is `None` if scene flow is switched off.
    solver: Option<M::SceneFlow>,
    optical_flow: FlowMatcher<M>,
    fields: Pool<M::Array<FlowVector>>,
    previous: Option<Previous<M>>,
}

impl<M: Methods> SceneFlowTracker<M> {
    pub fn new(setup: &Setup<M>) -> Result<Self> {
        let level = setup.scene_flow_level();
        Ok(Self {
            settings: setup.settings.tracking,
            dense_level: setup.layout.dense_level,
            thumbnail: setup.layout.grids.thumbnail,
            flicker_frames: 0,
            reader: setup.device.reader()?,
            assumed_noise: setup.settings.noise.depth(),
            solver: setup
                .settings
                .tracking
                .scene_flow
                .then(|| setup.scene_flow_solver(level))
                .transpose()?,
            optical_flow: FlowMatcher::new(setup),
            fields: setup
                .pool(3, move |device, layout| device.zeroed(layout.levels[level].range().len()))?,
            previous: None,
        })
    }

    /// Goes on with other settings.
    pub fn reconfigure(&mut self, setup: &Setup<M>) -> Result<()> {
        let previous = self.previous.take().filter(|_| self.solver.is_some());
        *self = Self { previous, ..Self::new(setup)? };
        Ok(())
    }

    /// Fills in `matched.scene_flow`, if the camera's step is known well enough.
    pub fn solve(&mut self, matched: &mut MatchedFrame<M>) -> Result<()> {
        let pyramid = matched.prepared.pyramid.clone();
        let frame = matched.prepared.frame.clone();
        let mut thumbnail = Vec::new();
        if self.solver.is_some() {
            thumbnail.extend(M::read(&mut self.reader, &frame.thumbnail)?);
        }
        // From a predicted step, the whole scene would seem to move. So would much of it from a step
        // that keypoints could not find, as in blur or darkness.
        // It would also take depth that is much noisier than it assumes for motion.
        if matched.pairs.first().is_some_and(Pair::is_verified_by_keypoints)
            && matched.depth_noise.sigma_m(1.0) < MAX_NOISE_RATIO * self.assumed_noise.sigma_m(1.0)
            && let Some(solver) = &mut self.solver
            && let Some(previous) = &self.previous
        {
            let seed = &matched.step.previous_from_frame;
            let thumbnails = [&thumbnail[..], &previous.thumbnail];
            let measure = |are_expected| {
                RowGains::measure(&self.thumbnail, thumbnails, &(*seed).into(), are_expected)
            };
            let is_flickering =
                self.flicker_frames > 0 || measure(false).is_some_and(|found| found.1);
            let (gains, has_bands) =
                &is_flickering.then(|| measure(true)).flatten().unwrap_or((RowGains::EVEN, false));
            self.flicker_frames = if *has_bands {
                FLICKER_MEMORY_FRAMES
            } else {
                self.flicker_frames.saturating_sub(1)
            };
            let pyramids = [&**pyramid, &previous.pyramid];
            let mut field = self.fields.take()?;
            let unexplained_share = solver.solve_from(pyramids, seed, gains, None, &mut field)?;
            if self.settings.flow_seed && unexplained_share > UNEXPLAINED_SHARE {
                let (flow, uses) = match matched.optical_flow.take() {
                    Some(known) => known,
                    None => (self.optical_flow.flow(&frame, &previous.frame)?, FlowUse::default()),
                };
                let guide = Guide { flow: &flow, level: self.dense_level };
                solver.solve_from(pyramids, seed, gains, Some(guide), &mut field)?;
                matched.optical_flow = Some((flow, FlowUse { is_seed: true, ..uses }));
            }
            matched.scene_flow = Some(field);
        }
        self.previous = Some(Previous { pyramid, frame, thumbnail });
        Ok(())
    }
}

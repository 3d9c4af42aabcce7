//! PD-Flow from each frame back to the one before. It starts from the camera's motion, and is
//! solved again from optical flow if that leaves too many pixels unexplained.

use super::flow_matching::FlowMatcher;
use super::frames::MatchedFrame;
use super::pair::Pair;
use super::settings::TrackingSettings;
use super::setup::Setup;
use super::state::FlowUse;
use crate::geometry::{DepthNoise, Pinhole, Pose};
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::frame::Frame;
use crate::vision::pool::{Pool, Pooled};
use crate::vision::pyramid::Pyramid;
use crate::vision::scene_flow::{Effort, FlowSolver, FlowVector, Guide, RowGains};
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
}

/// A frame and the one before.
type Frames<M> = [Arc<Pooled<Frame<M>>>; 2];

/// Watches for the bands of a flickering light.
struct Bands<M: Methods> {
    camera: Pinhole,
    readers: [M::Reader; 2],
    /// For how many more frames they are evened out, however faint.
    frames_left: usize,
}

impl<M: Methods> Bands<M> {
    fn gains(&mut self, [now, before]: Frames<M>, previous_from_frame: &Pose) -> Result<RowGains> {
        let [first, second] = &mut self.readers;
        let thumbnails = [M::read(first, &now.thumbnail)?, M::read(second, &before.thumbnail)?];
        let step = (*previous_from_frame).into();
        let found = RowGains::measure(&self.camera, thumbnails, &step, self.frames_left > 0);
        let (gains, has_bands) = found.unwrap_or((RowGains::EVEN, false));
        self.frames_left =
            if has_bands { FLICKER_MEMORY_FRAMES } else { self.frames_left.saturating_sub(1) };
        Ok(gains)
    }
}

pub(crate) struct SceneFlowTracker<M: Methods> {
    settings: TrackingSettings,
    dense_level: usize,
    assumed_noise: DepthNoise,
    bands: Bands<M>,
    /// Whether the frame before was looked at for bands. After one that has none, a frame need not wait for that.
    is_checked: bool,
    /// Such a frame, with its step.
    unchecked: Option<(Frames<M>, Pose)>,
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
            bands: Bands {
                camera: setup.layout.grids.thumbnail,
                readers: [setup.device.reader()?, setup.device.reader()?],
                frames_left: 0,
            },
            is_checked: false,
            unchecked: None,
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
        *self = Self { previous: self.previous.take(), ..Self::new(setup)? };
        Ok(())
    }

    /// Fills in `matched.scene_flow`, if the camera's step is known well enough.
    pub fn solve(&mut self, matched: &mut MatchedFrame<M>) -> Result<()> {
        let pyramid = matched.prepared.pyramid.clone();
        let frame = matched.prepared.frame.clone();
        let was_checked = std::mem::take(&mut self.is_checked);
        // From a predicted step, the whole scene would seem to move. So would much of it from a step
        // that keypoints could not find, as in blur or darkness.
        // It would also take depth that is much noisier than it assumes for motion.
        if matched.pairs.first().is_some_and(Pair::is_verified_by_keypoints)
            && matched.depth_noise.sigma_m(1.0) < MAX_NOISE_RATIO * self.assumed_noise.sigma_m(1.0)
            && let Some(solver) = &mut self.solver
            && let Some(previous) = &self.previous
        {
            let seed = &matched.step.previous_from_frame;
            let frames = [frame.clone(), previous.frame.clone()];
            let mut gains = RowGains::EVEN;
            if was_checked && self.bands.frames_left == 0 {
                self.unchecked = Some((frames, *seed));
            } else {
                gains = self.bands.gains(frames, seed)?;
            }
            self.is_checked = true;
            let pyramids = [&**pyramid, &previous.pyramid];
            let mut field = self.fields.take()?;
            let mut solve = |effort| solver.solve_from(pyramids, seed, &gains, effort, &mut field);
            let glanced = matched.is_calm.then(|| solve(Effort::Glance)).transpose()?;
            let unexplained_share = match glanced {
                Some(share) if share <= UNEXPLAINED_SHARE => share,
                _ => solve(Effort::Full)?,
            };
            if self.settings.flow_seed && unexplained_share > UNEXPLAINED_SHARE {
                let (flow, uses) = match matched.optical_flow.take() {
                    Some(known) => known,
                    None => (self.optical_flow.flow(&frame, &previous.frame)?, FlowUse::default()),
                };
                let guide = Guide { flow: &flow, level: self.dense_level };
                solver.solve_from(pyramids, seed, &gains, Effort::Guided(guide), &mut field)?;
                matched.optical_flow = Some((flow, FlowUse { is_seed: true, ..uses }));
            }
            matched.scene_flow = Some(field);
        }
        self.previous = Some(Previous { pyramid, frame });
        Ok(())
    }

    /// Looks for bands in the latest frame, if that did not wait for it.
    pub fn follow_up(&mut self) -> Result<()> {
        self.unchecked
            .take()
            .map_or(Ok(()), |(frames, step)| self.bands.gains(frames, &step).map(drop))
    }
}

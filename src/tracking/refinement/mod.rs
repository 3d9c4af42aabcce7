//! From a frame's verified pairs to its edges. Matches on moving things are dropped, and each pair's
//! pose is refined over the other matches and by dense ICP.

pub(super) mod candidates;
mod colour_alone;
mod surfels;

use crate::estimator::{PairConditions, pair_edge};
use crate::geometry::DepthNoise;
use crate::loop_closure::ALIKE_SHAPES;
use crate::map::{Edge, FrameId, MapPose};
use crate::tracking::frames::{FinalFrame, MatchedFrame};
use crate::tracking::health::FrameQuality;
use crate::tracking::history::History;
use crate::tracking::mapping::mapper::Mapper;
use crate::tracking::matching::slips::MAX_SECOND_FITS;
use crate::tracking::setup::{AlgorithmSettings, Setup};
use crate::vision::align::{self, Align, Alignment};
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::frame::{Frame, Grids};
use crate::vision::verify::DenseSums;
use candidates::{
    Candidate, Inliers, add_dense_candidates, add_doubts, has_slipped, limit_dense_pairs,
    verified_candidates,
};
use colour_alone::ColourAlone;
use std::sync::Arc;
use surfels::Surface;

/// A moving thing that drags the pose along looks static, so the dynamic ratio decays slowly: this
/// share of it is kept from one frame to the next.
const DYNAMIC_RATIO_MEMORY: f64 = 0.95;
/// At the start nothing has been seen to be static, so this share of the view is assumed to move.
const INITIAL_DYNAMIC_RATIO: f64 = 0.1;
/// Pixels have half their weight at this dynamic ratio.
const CROWDED_RATIO: f64 = 0.02;

/// What is known of a candidate's edge before the pair is aligned.
struct Unmeasured {
    ends: [FrameId; 2],
    conditions: PairConditions,
    /// It is `None` if they are not between keypoints.
    matches: Option<Arc<[[u16; 2]]>>,
    inliers: usize,
    dense_verify: Option<DenseSums>,
}

impl Unmeasured {
    fn new<M: Methods>(
        mapper: &Mapper,
        source: &FinalFrame<M>,
        candidate: &Candidate<'_, M>,
        dynamic_ratio: f64,
    ) -> Self {
        let (own, target) = (source.images.label, candidate.target.label);
        let map = mapper.map();
        let view = map.keyframe_of(target.id).and_then(|key| map.keyframes()[key].view.as_ref());
        let conditions = PairConditions {
            gap_s: if target.is_loaded {
                f64::INFINITY
            } else {
                own.stamp.seconds_since(target.stamp)
            },
            dynamic_ratio,
            staleness_m: view.map_or(0.0, |view| mapper.camera().staleness_m(view)),
        };
        let matches = candidate.matches.iter().map(|found| [found.source, found.target]);
        let inliers = candidate.inliers;
        Self {
            ends: [own.id, target.id],
            conditions,
            matches: (inliers == candidate.matches.len()).then(|| matches.collect()),
            inliers,
            dense_verify: candidate.dense_verify,
        }
    }
}

pub(super) struct Refiner<M: Methods> {
    settings: AlgorithmSettings,
    grids: Grids,
    model: align::Model,
    aligner: M::Aligner,
    reader: M::Reader,
    colour_alone: ColourAlone,
    /// The share of the view that has been moving lately.
    dynamic_ratio: f64,
}

impl<M: Methods> Refiner<M> {
    pub fn new(setup: &Setup<M>) -> Result<Self> {
        let max_pairs = setup.settings.tracking.max_pairs() + MAX_SECOND_FITS;
        Ok(Self {
            settings: setup.settings.clone(),
            grids: setup.layout.grids,
            model: setup.align_model(),
            aligner: setup.aligner(2 * max_pairs + ALIKE_SHAPES + 2)?,
            reader: setup.device.reader()?,
            colour_alone: ColourAlone::new(setup),
            dynamic_ratio: INITIAL_DYNAMIC_RATIO,
        })
    }

    pub fn reconfigure(&mut self, setup: &Setup<M>) -> Result<()> {
        self.colour_alone.reconfigure(setup);
        let Self { dynamic_ratio, colour_alone, .. } = *self;
        *self = Self { dynamic_ratio, colour_alone, ..Self::new(setup)? };
        Ok(())
    }

    /// The edges of `source`, which is near `initial`. Notes in each pair how many matches are static.
    /// `other_work` is done while the device works, if it does.
    pub fn refine(
        &mut self,
        mapper: &Mapper,
        (history, initial): (&History<M>, Option<MapPose>),
        source: &FinalFrame<M>,
        MatchedFrame { pairs, known, .. }: &mut MatchedFrame<M>,
        inliers: Inliers,
        other_work: impl FnOnce(),
    ) -> Result<Vec<Edge>> {
        let map = mapper.map();
        self.dynamic_ratio =
            (DYNAMIC_RATIO_MEMORY * self.dynamic_ratio).max(source.moving_share.into());
        let still = Vec::from_iter(pairs.iter().map(|pair| pair.still(&source.keypoint_odds)));
        pairs.iter_mut().zip(&still).for_each(|(pair, still)| pair.report.still = still.len());
        if !source.images.frame.exposure.has_depth(&self.grids) {
            return Ok(self.colour_alone.edges(map, source, pairs, initial));
        }
        self.colour_alone.note_frame_with_depth(source.images.label.stamp);
        let mut candidates =
            verified_candidates(&self.settings, map, history, source, pairs, still, inliers);
        if self.settings.tracking.dense {
            add_dense_candidates(map, history, pairs, initial, &mut candidates);
        }
        let depth_noise = mapper.camera().sensor.noise.depth();
        let by_matches = |own: &Candidate<'_, M>| {
            align::cpu::by_matches(&self.model, &own.problem(0.0, depth_noise)).target_from_source()
        };
        let path = initial.filter(|_| !known.is_path_doubted);
        let doubted = add_doubts(map, path, by_matches, &mut candidates);
        limit_dense_pairs(history.last_tracked(), map, &doubted, &mut candidates);
        let dynamic_ratio = self.dynamic_ratio;
        let unmeasured = |own| Unmeasured::new(mapper, source, own, dynamic_ratio);
        let (mut alignments, mut edges) = self.align(source, &candidates, depth_noise, || {
            other_work();
            Vec::from_iter(candidates.iter().map(unmeasured))
        })?;
        for own in doubted.into_iter().rev() {
            let Some((edge, alignment)) = edges.pop().zip(alignments.pop()) else { break };
            if has_slipped(&self.grids, &alignments[own], &alignment) {
                (edges[own], alignments[own]) = (edge, alignment);
            }
        }
        let is_aligned = |(_, alignment): &(_, &Alignment)| {
            alignment.inliers() >= self.settings.verify.min_inliers as usize
                || alignment.holds_without_matches(&self.grids)
        };
        let aligned = edges.into_iter().zip(&alignments).filter(is_aligned);
        Ok(aligned.map(|(edge, alignment)| self.edge(source, edge, alignment)).collect())
    }

    /// Gives a frame with depth surfels, unless it has matches with a keyframe. `captured` is the frame
    /// before it was corrected.
    pub fn add_surfels(
        &mut self,
        mapper: &Mapper,
        captured: &Frame<M>,
        source: &mut FinalFrame<M>,
        edges: &mut [Edge],
    ) -> Result<()> {
        let map = mapper.map();
        let has_landmarks = edges
            .iter()
            .any(|edge| !edge.matches.is_empty() && map.keyframe_of(edge.target).is_some());
        let is_good = FrameQuality::of(captured, &self.grids, &self.settings.verify).is_good();
        if has_landmarks
            || is_good
            || !self.settings.tracking.dense
            || !captured.exposure.has_depth(&self.grids)
        {
            return Ok(());
        }
        let odds = M::read(&mut self.reader, &source.images.mask.pixels)?.to_vec();
        let surface = Surface {
            camera: mapper.camera(),
            grids: &self.grids,
            noise: self.settings.noise.depth(),
            texels: M::read(&mut self.reader, &captured.dense)?,
            odds: &odds,
        };
        if let Some(view) = surface.observe(map, &source.view, edges) {
            source.view = Arc::new(view);
        }
        Ok(())
    }

    /// Refines all pairs in one batch. `other_work` is done while the device works.
    fn align<T>(
        &mut self,
        source: &FinalFrame<M>,
        candidates: &[Candidate<'_, M>],
        depth_noise: DepthNoise,
        other_work: impl FnOnce() -> T,
    ) -> Result<(Vec<Alignment>, T)> {
        // A body that escapes the mask has many pixels but few lasting keypoints, so pixels count
        // for less while much of the view moves.
        let distrust = (self.dynamic_ratio / CROWDED_RATIO).powi(2) as f32;
        let has_no_keypoints = candidates.iter().all(|candidate| candidate.matches.is_empty());
        let pixel_weight = if has_no_keypoints { 1.0 } else { 1.0 / (1.0 + distrust) };
        let problems = candidates.iter().map(|own| own.problem(pixel_weight, depth_noise));
        let (source, problems) = (source.images.view(), Vec::from_iter(problems));
        let (alignments, other) = self.aligner.run_beside(source, &problems, other_work)?;
        Ok((alignments.to_vec(), other))
    }

    fn edge(&self, source: &FinalFrame<M>, edge: Unmeasured, alignment: &Alignment) -> Edge {
        let Unmeasured { ends, conditions, matches, inliers, dense_verify } = edge;
        let mut edge = pair_edge(ends, matches, alignment, conditions);
        match &dense_verify {
            // The search by shape has applied a loop's tests.
            Some(sums) if inliers == 0 => {
                (edge.overlap, edge.conflict) = (sums.overlap().into(), Some(sums.conflict()));
                edge.passed_loop_checks = true;
            }
            Some(sums) => self.settings.note_verification(&mut edge, inliers, sums),
            None => {
                edge.overlap =
                    alignment.overlapping_pixels() as f64 / f64::from(source.static_pixels.max(1))
            }
        }
        edge
    }
}

//! From a frame's verified pairs to its edges. Matches on moving things are dropped, and each pair's
//! pose is refined over the other matches and by dense ICP.

use super::frames::FinalFrame;
use super::history::History;
use super::pair::{Pair, correspondences};
use super::setup::{AlgorithmSettings, Setup};
use crate::estimator::{FactorModel, FusedKeypoints, PairConditions};
use crate::geometry::Pose;
use crate::map::{Edge, KeyframeId, Map, MapPose, MaskedFrame};
use crate::vision::align::{Align, Alignment, Correspondence, Problem};
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::frame::Grids;
use crate::vision::matching::Match;
use crate::vision::verify::DenseSums;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A moving thing that drags the pose along looks static, so the dynamic ratio decays slowly: this
/// share of it is kept from one frame to the next.
const DYNAMIC_RATIO_MEMORY: f64 = 0.95;
/// At the start nothing has been seen to be static, so this share of the view is assumed to move.
const INITIAL_DYNAMIC_RATIO: f64 = 0.1;

/// A pair to refine.
struct Candidate<'a, M: Methods> {
    target: &'a MaskedFrame<M>,
    /// The initial guess.
    target_from_source: Pose,
    /// The static inliers among the keypoints' matches.
    matches: Vec<Match>,
    /// The static inliers, if optical flow supplied the matches.
    flow_matches: Vec<Correspondence>,
    /// What dense verify measured, if the pair was verified.
    dense_verify: Option<DenseSums>,
    uses_pixels: bool,
}

pub(super) struct Refiner<M: Methods> {
    settings: AlgorithmSettings,
    grids: Grids,
    model: FactorModel,
    aligner: M::Aligner,
    /// The averaged keypoints of the keyframes that have been observed again.
    fused: BTreeMap<KeyframeId, Arc<FusedKeypoints>>,
    /// The share of the view that has been moving lately.
    dynamic_ratio: f64,
}

impl<M: Methods> Refiner<M> {
    pub fn new(setup: &Setup<M>) -> Result<Self> {
        Ok(Self {
            settings: setup.settings.clone(),
            grids: setup.layout.grids,
            model: setup.factor_model(),
            aligner: setup.aligner(setup.settings.tracking.max_pairs() + 2)?,
            fused: BTreeMap::new(),
            dynamic_ratio: INITIAL_DYNAMIC_RATIO,
        })
    }

    pub fn reconfigure(&mut self, setup: &Setup<M>) -> Result<()> {
        let old = std::mem::replace(self, Self::new(setup)?);
        self.fused = old.fused;
        self.dynamic_ratio = old.dynamic_ratio;
        Ok(())
    }

    pub fn fused(&self) -> &BTreeMap<KeyframeId, Arc<FusedKeypoints>> {
        &self.fused
    }

    pub fn forget(&mut self, evicted: KeyframeId) {
        self.fused.remove(&evicted);
    }

    /// The edges of `source`, which is near `initial`. Notes in `pairs` how many matches are static.
    pub fn refine(
        &mut self,
        map: &Map,
        history: &History<M>,
        source: &FinalFrame<M>,
        pairs: &mut [Pair<M>],
        initial: Option<MapPose>,
    ) -> Result<Vec<Edge>> {
        self.dynamic_ratio =
            (DYNAMIC_RATIO_MEMORY * self.dynamic_ratio).max(source.moving_share.into());
        let mut candidates = self.verified_candidates(map, history, source, pairs);
        if self.settings.tracking.dense {
            add_dense_candidates(map, history, initial, &mut candidates);
        }
        let residuals: Vec<Vec<Correspondence>> = candidates
            .iter()
            .map(|candidate| self.correspondences(map, source, candidate))
            .collect();
        let alignments = self.align(source, &candidates, &residuals)?;

        let mut edges = Vec::new();
        for ((candidate, correspondences), alignment) in
            candidates.iter().zip(residuals).zip(&alignments)
        {
            if alignment.inliers() >= self.settings.verify.min_inliers as usize
                || self.settings.tracking.accepts_dense_only(alignment, &self.grids)
            {
                self.fuse_keypoints(map, source, candidate, alignment);
                let ends = [source.images.label.id, candidate.target.label.id];
                let conditions = self.conditions(source, candidate, alignment);
                edges.push(self.model.pair_edge(ends, correspondences, alignment, conditions));
            }
        }
        Ok(edges)
    }

    /// The verified pairs with tracked frames that keep enough matches on static things.
    fn verified_candidates<'a>(
        &self,
        map: &Map,
        history: &'a History<M>,
        source: &FinalFrame<M>,
        pairs: &'a mut [Pair<M>],
    ) -> Vec<Candidate<'a, M>> {
        let candidate = |pair: &'a mut Pair<M>| {
            let target_from_source = pair.target_from_source?;
            let target = pair.target.label.id;
            let mut still = pair.inliers.clone();
            still.retain(|found| !pair.is_moving(found, &source.keypoint_odds));
            pair.report.still = still.len();
            if still.len() < self.settings.verify.min_inliers as usize
                || map.anchor(target).is_none()
            {
                return None;
            }
            let (matches, flow_matches) = match &pair.flow_points {
                None => (still, Vec::new()),
                Some([own, other]) => (Vec::new(), correspondences(&still, own, other)),
            };
            Some(Candidate {
                target: history.final_version(&pair.target),
                target_from_source,
                matches,
                flow_matches,
                dense_verify: Some(pair.result.dense),
                uses_pixels: self.settings.tracking.dense && map.keyframe_of(target).is_some(),
            })
        };
        pairs.iter_mut().filter_map(candidate).collect()
    }

    fn correspondences(
        &self,
        map: &Map,
        source: &FinalFrame<M>,
        candidate: &Candidate<'_, M>,
    ) -> Vec<Correspondence> {
        let fused = map.keyframe_of(candidate.target.label.id).and_then(|key| self.fused.get(&key));
        let in_target = fused.map_or(&*candidate.target.frame.found, |fused| fused.keypoints());
        let mut all = correspondences(&candidate.matches, &source.images.frame.found, in_target);
        all.extend(&candidate.flow_matches);
        all
    }

    /// Refines all pairs in one batch.
    fn align(
        &mut self,
        source: &FinalFrame<M>,
        candidates: &[Candidate<'_, M>],
        residuals: &[Vec<Correspondence>],
    ) -> Result<Vec<Alignment>> {
        // A body that escapes the mask has many pixels but few lasting keypoints, so pixels count
        // for less while much of the view moves.
        let distrust = (self.dynamic_ratio / self.settings.tracking.crowd_share).powi(2) as f32;
        let has_no_keypoints = candidates.iter().all(|candidate| candidate.matches.is_empty());
        let pixel_weight = if has_no_keypoints { 1.0 } else { 1.0 / (1.0 + distrust) };
        let problems =
            candidates.iter().zip(residuals).map(|(candidate, correspondences)| Problem {
                target: candidate.target.view(),
                target_from_source: candidate.target_from_source,
                correspondences,
                dense: if candidate.uses_pixels { pixel_weight } else { 0.0 },
            });
        Ok(self.aligner.run(source.images.view(), &problems.collect::<Vec<_>>())?.to_vec())
    }

    /// Averages the source's observations into the target's keypoints, if that is a young keyframe.
    fn fuse_keypoints(
        &mut self,
        map: &Map,
        source: &FinalFrame<M>,
        candidate: &Candidate<'_, M>,
        alignment: &Alignment,
    ) {
        let target = candidate.target;
        let Some(key) = map.keyframe_of(target.label.id) else { return };
        let is_young = source.images.label.id - target.label.id <= self.settings.map.fused_frames;
        if !is_young || target.label.is_loaded || map.keyframes()[key].is_evicted {
            return;
        }
        let unfused = || Arc::new(FusedKeypoints::new(&target.frame.found));
        Arc::make_mut(self.fused.entry(key).or_insert_with(unfused)).add(
            &self.grids.full,
            &alignment.target_from_source(),
            &candidate.matches,
            &source.images.frame.found,
        );
    }

    fn conditions(
        &self,
        source: &FinalFrame<M>,
        candidate: &Candidate<'_, M>,
        alignment: &Alignment,
    ) -> PairConditions {
        let target = candidate.target.label;
        let gap_s = if target.is_loaded {
            f64::INFINITY
        } else {
            source.images.label.stamp.seconds_since(target.stamp)
        };
        let overlap = match candidate.dense_verify {
            Some(sums) => sums.overlap().into(),
            None => alignment.overlapping_pixels() as f64 / f64::from(source.static_pixels.max(1)),
        };
        let passes_loop_verify = candidate
            .dense_verify
            .is_some_and(|sums| self.settings.verify.passes_strict_limits(&sums));
        PairConditions { gap_s, dynamic_ratio: self.dynamic_ratio, passes_loop_verify, overlap }
    }
}

/// The last tracked frame and its keyframe are aligned by their pixels, with matches or without.
fn add_dense_candidates<'a, M: Methods>(
    map: &Map,
    history: &'a History<M>,
    initial: Option<MapPose>,
    candidates: &mut Vec<Candidate<'a, M>>,
) {
    let last = history.last_tracked();
    let its_anchor = last.and_then(|last| map.anchor(last.label.id));
    let its_keyframe = its_anchor.and_then(|anchor| history.keyframes().get(&anchor.keyframe));
    for target in last.into_iter().chain(its_keyframe) {
        let id = target.label.id;
        if let Some(known) = candidates.iter_mut().find(|known| known.target.label.id == id) {
            known.uses_pixels = true;
        } else if let Some(target_from_source) =
            initial.and_then(|initial| map.pose(id)?.between(&initial))
        {
            candidates.push(Candidate {
                target,
                target_from_source,
                matches: Vec::new(),
                flow_matches: Vec::new(),
                dense_verify: None,
                uses_pixels: true,
            });
        }
    }
}

//! From a frame's verified pairs to its edges. Matches on moving things are dropped, and each pair's
//! pose is refined over the other matches and by dense ICP.

use super::frames::FinalFrame;
use super::health::FrameQuality;
use super::history::History;
use super::mapper::Mapper;
use super::pair::{Basis, Pair, correspondences};
use super::setup::{AlgorithmSettings, Setup};
use super::surfels::Surface;
use crate::estimator::{ENOUGH_MATCHES, PairConditions, pair_edge, resection_edge};
use crate::geometry::{DepthNoise, Pose};
use crate::loop_closure::ALIKE_SHAPES;
use crate::map::{Edge, FrameId, Map, MapPose, MaskedFrame};
use crate::util::sort_by_value;
use crate::vision::align::{self, Align, Alignment, Correspondence, Problem};
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::frame::{Frame, Grids};
use crate::vision::matching::Match;
use crate::vision::verify::DenseSums;
use std::sync::Arc;

/// A moving thing that drags the pose along looks static, so the dynamic ratio decays slowly: this
/// share of it is kept from one frame to the next.
const DYNAMIC_RATIO_MEMORY: f64 = 0.95;
/// At the start nothing has been seen to be static, so this share of the view is assumed to move.
const INITIAL_DYNAMIC_RATIO: f64 = 0.1;
/// Pixels have half their weight at this dynamic ratio.
const CROWDED_RATIO: f64 = 0.02;
/// A frame that has no matches with a keyframe is aligned with this many by its pixels.
const DENSE_KEYFRAMES: usize = 4;
/// A frame that has matches is aligned by its pixels too with this many best-matched keyframes, unless
/// a pair has [`ENOUGH_MATCHES`].
const BEST_KEYFRAMES: usize = 2;
/// So is any other pair with fewer matches than this.
const FEW_MATCHES: usize = 15;
/// Resection has no dense test behind it, so as a loop it needs this many times the usual inliers.
const RESECTION_LOOP_FACTOR: usize = 2;

/// Matches may have slipped by a period of the texture if they put the camera this far from its path.
/// Beyond the second distance, the tests of a loop deal with them.
const MIN_SLIP_M: f64 = 0.04;
const MAX_SLIP_M: f64 = 0.3;
/// Pixels fit as well if they reach this share of the other fit.
const AS_WELL_SHARE: f64 = 0.95;

/// The ends of each pair's inliers, as the corrected frames have them.
pub(super) struct Inliers(Vec<Vec<Correspondence>>);

impl Inliers {
    pub fn gather<M: Methods>(history: &History<M>, source: &Frame<M>, pairs: &[Pair<M>]) -> Self {
        let of_pair = |pair: &Pair<M>| {
            let [own, other] = match &pair.flow_points {
                Some([own, other]) => [own, other],
                None => [&source.found, &history.final_version(&pair.target).frame.found],
            };
            correspondences(pair.verified_inliers(), own, other)
        };
        Self(pairs.iter().map(of_pair).collect())
    }
}

/// A pair to refine.
struct Candidate<'a, M: Methods> {
    target: &'a MaskedFrame<M>,
    /// The initial guess.
    target_from_source: Pose,
    /// The static inliers among the keypoints' matches.
    matches: Vec<Match>,
    /// Their ends, or those of the static inliers if optical flow supplied the matches.
    correspondences: Vec<Correspondence>,
    /// What dense verify measured, if the pair was verified.
    dense_verify: Option<DenseSums>,
    uses_pixels: bool,
}

impl<'a, M: Methods> Candidate<'a, M> {
    fn by_pixels(target: &'a MaskedFrame<M>, target_from_source: Pose) -> Self {
        Self {
            target,
            target_from_source,
            matches: Vec::new(),
            correspondences: Vec::new(),
            dense_verify: None,
            uses_pixels: true,
        }
    }

    fn problem(&self, pixel_weight: f32, depth_noise: DepthNoise) -> Problem<'_, M> {
        Problem {
            target: self.target.view(),
            target_from_source: self.target_from_source,
            correspondences: &self.correspondences,
            dense: if self.uses_pixels { pixel_weight } else { 0.0 },
            depth_noise,
        }
    }
}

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
        let inliers = candidate.correspondences.len();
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
    /// The share of the view that has been moving lately.
    dynamic_ratio: f64,
}

impl<M: Methods> Refiner<M> {
    pub fn new(setup: &Setup<M>) -> Result<Self> {
        Ok(Self {
            settings: setup.settings.clone(),
            grids: setup.layout.grids,
            model: setup.align_model(),
            aligner: setup.aligner(2 * setup.settings.tracking.max_pairs() + ALIKE_SHAPES + 2)?,
            reader: setup.device.reader()?,
            dynamic_ratio: INITIAL_DYNAMIC_RATIO,
        })
    }

    pub fn reconfigure(&mut self, setup: &Setup<M>) -> Result<()> {
        *self = Self { dynamic_ratio: self.dynamic_ratio, ..Self::new(setup)? };
        Ok(())
    }

    /// The edges of `source`, which is near `initial`. Notes in `pairs` how many matches are static.
    pub fn refine(
        &mut self,
        mapper: &Mapper,
        history: &History<M>,
        source: &FinalFrame<M>,
        pairs: &mut [Pair<M>],
        inliers: Inliers,
        initial: Option<MapPose>,
    ) -> Result<Vec<Edge>> {
        let map = mapper.map();
        self.dynamic_ratio =
            (DYNAMIC_RATIO_MEMORY * self.dynamic_ratio).max(source.moving_share.into());
        let still = Vec::from_iter(pairs.iter().map(|pair| pair.still(&source.keypoint_odds)));
        pairs.iter_mut().zip(&still).for_each(|(pair, still)| pair.report.still = still.len());
        if !source.images.frame.exposure.has_depth(&self.grids) {
            let mut edges =
                Vec::from_iter(pairs.iter().filter_map(|pair| self.resected(map, source, pair)));
            if edges
                .iter()
                .any(|edge| edge.has_residuals() && map.keyframe_of(edge.target).is_some())
            {
                edges.retain(Edge::has_residuals);
            }
            return Ok(edges);
        }
        let mut candidates = self.verified_candidates(map, history, source, pairs, still, inliers);
        if self.settings.tracking.dense {
            add_dense_candidates(map, history, pairs, initial, &mut candidates);
        }
        let depth_noise = mapper.camera().sensor.noise.depth();
        let by_matches = |own: &Candidate<'_, M>| {
            align::cpu::by_matches(&self.model, &own.problem(0.0, depth_noise)).target_from_source()
        };
        let doubted = add_doubts(map, initial, by_matches, &mut candidates);
        limit_dense_pairs(history.last_tracked(), map, &doubted, &mut candidates);
        let dynamic_ratio = self.dynamic_ratio;
        let unmeasured = |own| Unmeasured::new(mapper, source, own, dynamic_ratio);
        let (mut alignments, mut edges) = self.align(source, &candidates, depth_noise, || {
            Vec::from_iter(candidates.iter().map(unmeasured))
        })?;
        for own in doubted.into_iter().rev() {
            let Some((edge, alignment)) = edges.pop().zip(alignments.pop()) else { break };
            if self.has_slipped(&alignments[own], &alignment) {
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

    /// The verified pairs with tracked frames that keep enough matches on static things.
    fn verified_candidates<'a>(
        &self,
        map: &Map,
        history: &'a History<M>,
        source: &FinalFrame<M>,
        pairs: &'a [Pair<M>],
        still: Vec<Vec<Match>>,
        Inliers(inliers): Inliers,
    ) -> Vec<Candidate<'a, M>> {
        let candidate = |((pair, still), mut ends): ((&'a Pair<M>, Vec<Match>), Vec<_>)| {
            let target_from_source = pair.target_from_source?;
            let target = pair.target.label.id;
            let is_usable = match pair.basis {
                Basis::Matches => still.len() >= self.settings.verify.min_inliers as usize,
                Basis::Resection => false,
                Basis::Shape => true,
            };
            if !is_usable || map.anchor(target).is_none() {
                return None;
            }
            if still.len() < ends.len() {
                let mut inliers = pair.inliers.iter();
                let is_still = |found| !pair.is_moving(found, &source.keypoint_odds);
                ends.retain(|_| inliers.next().is_some_and(is_still));
            }
            Some(Candidate {
                target: history.final_version(&pair.target),
                target_from_source,
                matches: if pair.flow_points.is_none() { still } else { Vec::new() },
                correspondences: ends,
                dense_verify: Some(pair.result.dense),
                uses_pixels: self.settings.tracking.dense && map.keyframe_of(target).is_some(),
            })
        };
        pairs.iter().zip(still).zip(inliers).filter_map(candidate).collect()
    }

    /// Whether a pair's pixels fit as well where the camera's path puts it as where its matches do. The
    /// texture then repeats, and the matches are the suspect. If the path were wrong, they would not.
    fn has_slipped(&self, by_matches: &Alignment, by_path: &Alignment) -> bool {
        let fit =
            |own: &Alignment| own.fitting_pixels() as f64 / own.overlapping_pixels().max(1) as f64;
        let apart = by_matches.target_from_source().inv_mul(&by_path.target_from_source());
        by_path.holds_without_matches(&self.grids)
            && apart.translation.vector.norm() > MIN_SLIP_M
            && fit(by_path) >= AS_WELL_SHARE * fit(by_matches)
    }

    /// The edge of a frame without depth.
    fn resected(&self, map: &Map, source: &FinalFrame<M>, pair: &Pair<M>) -> Option<Edge> {
        let target = pair.target.label.id;
        let target_from_source =
            pair.target_from_source.filter(|_| map.anchor(target).is_some())?;
        let still = pair.still(&source.keypoint_odds);
        let matches = still.iter().map(|found| [found.source, found.target]);
        let matches = pair.target.frame.exposure.has_depth(&self.grids).then(|| matches.collect());
        let gap_s = source.images.label.stamp.seconds_since(pair.target.label.stamp);
        let mut edge =
            resection_edge([source.images.label.id, target], matches, target_from_source, gap_s);
        edge.inliers = still.len();
        edge.passed_loop_checks =
            still.len() >= RESECTION_LOOP_FACTOR * self.settings.map.min_loop_inliers;
        (still.len() >= self.settings.verify.min_inliers as usize).then_some(edge)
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
                (edge.overlap, edge.passed_loop_checks) = (sums.overlap().into(), true)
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

/// The last tracked frame and its keyframe are aligned by their pixels, with matches or without. So are
/// the nearest keyframes if none has matches, or depth alone would never come back to known ground.
fn add_dense_candidates<'a, M: Methods>(
    map: &Map,
    history: &'a History<M>,
    pairs: &'a [Pair<M>],
    initial: Option<MapPose>,
    candidates: &mut Vec<Candidate<'a, M>>,
) {
    let last = history.last_tracked();
    let its_anchor = last.and_then(|last| map.anchor(last.label.id));
    let its_keyframe = its_anchor.and_then(|anchor| history.keyframes().get(&anchor.keyframe));
    let is_keyframe = |frame: &MaskedFrame<M>| map.keyframe_of(frame.label.id).is_some();
    let has_landmarks =
        candidates.iter().any(|own| !own.matches.is_empty() && is_keyframe(own.target));
    let nearest =
        pairs.iter().map(|pair| history.final_version(&pair.target)).filter(|own| is_keyframe(own));
    let nearest = nearest.take(if has_landmarks { 0 } else { DENSE_KEYFRAMES });
    for target in last.into_iter().chain(its_keyframe).chain(nearest) {
        let id = target.label.id;
        if let Some(known) = candidates.iter_mut().find(|known| known.target.label.id == id) {
            known.uses_pixels = true;
        } else if let Some(target_from_source) =
            initial.and_then(|initial| map.pose(id)?.between(&initial))
        {
            candidates.push(Candidate::by_pixels(target, target_from_source));
        }
    }
}

/// Adds a second candidate, by pixels alone from `initial`, for each keyframe whose matches put the
/// camera elsewhere nearby. Returns the indices of those that are doubted so.
fn add_doubts<M: Methods>(
    map: &Map,
    initial: Option<MapPose>,
    by_matches: impl Fn(&Candidate<'_, M>) -> Pose,
    candidates: &mut Vec<Candidate<'_, M>>,
) -> Vec<usize> {
    let mut doubted = Vec::new();
    for index in 0..candidates.len() {
        let Candidate { target, target_from_source, ref matches, uses_pixels, .. } =
            candidates[index];
        let expected = initial.and_then(|initial| map.pose(target.label.id)?.between(&initial));
        let Some(expected) = expected.filter(|_| uses_pixels && !matches.is_empty()) else {
            continue;
        };
        let slip_m = |pose: &Pose| expected.inv_mul(pose).translation.vector.norm();
        // RANSAC's fit is often that far off just from the noise of far depths.
        if (MIN_SLIP_M..MAX_SLIP_M).contains(&slip_m(&target_from_source))
            && slip_m(&by_matches(&candidates[index])) >= MIN_SLIP_M
        {
            doubted.push(index);
            candidates.push(Candidate::by_pixels(target, expected));
        }
    }
    doubted
}

/// Turns dense alignment off for well-matched keyframes. Over a wide rotation, a bias of depth that is yet
/// to be learnt makes pixels outweigh the matches with a false pose. It stays on for the last frame and
/// the `doubted`.
fn limit_dense_pairs<M: Methods>(
    last: Option<&MaskedFrame<M>>,
    map: &Map,
    doubted: &[usize],
    candidates: &mut [Candidate<'_, M>],
) {
    let last = last.map(|last| last.label.id);
    let its_keyframe = last.and_then(|last| Some(map.anchor(last)?.keyframe));
    let of_keyframe = |own: &Candidate<'_, M>| map.keyframe_of(own.target.label.id);
    let mut ranked = Vec::from_iter(
        candidates.iter_mut().enumerate().filter(|own| of_keyframe(own.1).is_some()),
    );
    sort_by_value(&mut ranked, |own| -(own.1.matches.len() as f64));
    for (rank, (index, own)) in ranked.into_iter().enumerate() {
        let is_chosen = rank < BEST_KEYFRAMES || of_keyframe(own) == its_keyframe;
        own.uses_pixels &= own.matches.len() < if is_chosen { ENOUGH_MATCHES } else { FEW_MATCHES }
            || doubted.contains(&index)
            || Some(own.target.label.id) == last;
    }
}

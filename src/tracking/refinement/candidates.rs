//! Which of a frame's pairs are refined, and which of those by their pixels too.

use crate::estimator::ENOUGH_MATCHES;
use crate::geometry::{DepthNoise, Pose};
use crate::map::{Map, MapPose, MaskedFrame};
use crate::tracking::frames::FinalFrame;
use crate::tracking::history::History;
use crate::tracking::matching::slips::MAX_SLIP_M;
use crate::tracking::pair::{Basis, Pair, correspondences, for_alignment};
use crate::tracking::setup::AlgorithmSettings;
use crate::util::sort_by_value;
use crate::vision::align::{Alignment, Correspondence, Problem};
use crate::vision::backend::Methods;
use crate::vision::frame::{Frame, Grids};
use crate::vision::matching::Match;
use crate::vision::verify::DenseSums;

/// A frame that has no matches with a keyframe is aligned with this many by its pixels.
const DENSE_KEYFRAMES: usize = 4;
/// A frame that has matches is aligned by its pixels too with this many best-matched keyframes, unless
/// a pair has [`ENOUGH_MATCHES`].
const BEST_KEYFRAMES: usize = 2;
/// So is any other pair with fewer matches than this.
const FEW_MATCHES: usize = 15;

/// Matches may have slipped by a period of the texture if they put the camera this far from its path.
const MIN_SLIP_M: f64 = 0.04;
/// Pixels fit as well if they reach this share of the other fit.
const AS_WELL_SHARE: f64 = 0.95;

/// The ends of the inliers that each pair is aligned by, as the corrected frames have them.
pub(in crate::tracking) struct Inliers(Vec<Vec<Correspondence>>);

impl Inliers {
    pub fn gather<M: Methods>(history: &History<M>, source: &Frame<M>, pairs: &[Pair<M>]) -> Self {
        let of_pair = |pair: &Pair<M>| {
            let [own, other] = match &pair.flow_points {
                Some([own, other]) => [own, other],
                None => [&source.found, &history.final_version(&pair.target).frame.found],
            };
            correspondences(for_alignment(pair.verified_inliers()), own, other)
        };
        Self(pairs.iter().map(of_pair).collect())
    }
}

/// A pair to refine.
pub(super) struct Candidate<'a, M: Methods> {
    pub target: &'a MaskedFrame<M>,
    /// The initial guess.
    target_from_source: Pose,
    /// The static inliers among the keypoints' matches.
    pub matches: Vec<Match>,
    /// How many there are, or how many static inliers if optical flow supplied the matches.
    pub inliers: usize,
    /// The ends of those that it is aligned by.
    pub correspondences: Vec<Correspondence>,
    /// What dense verify measured, if the pair was verified.
    pub dense_verify: Option<DenseSums>,
    uses_pixels: bool,
}

impl<'a, M: Methods> Candidate<'a, M> {
    fn by_pixels(target: &'a MaskedFrame<M>, target_from_source: Pose) -> Self {
        Self {
            target,
            target_from_source,
            matches: Vec::new(),
            inliers: 0,
            correspondences: Vec::new(),
            dense_verify: None,
            uses_pixels: true,
        }
    }

    pub fn problem(&self, pixel_weight: f32, depth_noise: DepthNoise) -> Problem<'_, M> {
        Problem {
            target: self.target.view(),
            target_from_source: self.target_from_source,
            correspondences: &self.correspondences,
            dense: if self.uses_pixels { pixel_weight } else { 0.0 },
            depth_noise,
        }
    }
}

/// The verified pairs with tracked frames that keep enough matches on static things.
pub(super) fn verified_candidates<'a, M: Methods>(
    settings: &AlgorithmSettings,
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
            Basis::Matches => still.len() >= settings.verify.min_inliers as usize,
            Basis::Resection => false,
            Basis::Shape => true,
        };
        if !is_usable || map.anchor(target).is_none() {
            return None;
        }
        if still.len() < pair.inliers.len() {
            let mut inliers = for_alignment(&pair.inliers);
            let is_still = |found| !pair.is_moving(found, &source.keypoint_odds);
            ends.retain(|_| inliers.next().is_some_and(is_still));
        }
        Some(Candidate {
            target: history.final_version(&pair.target),
            target_from_source,
            inliers: still.len(),
            matches: if pair.flow_points.is_none() { still } else { Vec::new() },
            correspondences: ends,
            dense_verify: Some(pair.result.dense),
            uses_pixels: settings.tracking.dense && map.keyframe_of(target).is_some(),
        })
    };
    let mut candidates = Vec::from_iter(pairs.iter().zip(still).zip(inliers).filter_map(candidate));
    // Of the frames that are no keyframes, only the newest that holds is of use.
    if let Some(newest) = candidates.first().filter(|own| own.inliers >= ENOUGH_MATCHES) {
        let newest = newest.target.label.id;
        let is_of_use = |id| id >= newest || map.keyframe_of(id).is_some();
        candidates.retain(|own| is_of_use(own.target.label.id));
    }
    candidates
}

/// The last tracked frame and its keyframe are aligned by their pixels, with matches or without. So are
/// the nearest keyframes if none has matches, or depth alone would never come back to known ground.
pub(super) fn add_dense_candidates<'a, M: Methods>(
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
pub(super) fn add_doubts<M: Methods>(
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
pub(super) fn limit_dense_pairs<M: Methods>(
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

/// Whether a pair's pixels fit as well where the camera's path puts it as where its matches do. The
/// texture then repeats, and the matches are the suspect. If the path were wrong, they would not.
pub(super) fn has_slipped(grids: &Grids, by_matches: &Alignment, by_path: &Alignment) -> bool {
    let fit =
        |own: &Alignment| own.fitting_pixels() as f64 / own.overlapping_pixels().max(1) as f64;
    let apart = by_matches.target_from_source().inv_mul(&by_path.target_from_source());
    by_path.holds_without_matches(grids)
        && apart.translation.vector.norm() > MIN_SLIP_M
        && fit(by_path) >= AS_WELL_SHARE * fit(by_matches)
}

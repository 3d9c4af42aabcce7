//! From a frame's verified pairs to its edges: moving matches go, and each pose is refined.

use super::history::History;
use crate::geometry::Pose;
use crate::map::{Circumstances, Edge, FusedKeypoints, KeyId, Map, Place};
use crate::pipeline::messages::{Pair, Shared, correspondences};
use crate::pipeline::{Settings, Setup};
use crate::vision::align::{Align, Correspondence, Problem};
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::frame::Grids;
use crate::vision::matching::Match;
use crate::vision::motion::MaskSummary;
use crate::vision::verify::DenseSums;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A mover that captures the pose looks still, so the moving share is remembered: this much a frame.
const CROWD_MEMORY: f64 = 0.95;
/// At the start nothing has been seen to be still, so some of the view is assumed to move.
const FIRST_CROWD: f64 = 0.1;

/// A pair to refine.
struct Candidate<'a, M: Methods> {
    target: &'a Shared<M>,
    target_from_source: Pose,
    /// These two are there if the pair was verified.
    matches: Vec<Match>,
    thumbnails: Option<DenseSums>,
    /// In place of `matches`, if optical flow supplied them.
    followed: Vec<Correspondence>,
    dense: bool,
}

pub(super) struct Refiner<M: Methods> {
    settings: Settings,
    grids: Grids,
    aligner: M::Aligner,
    /// Of the kept keyframes that have been seen again.
    fused: BTreeMap<KeyId, Arc<FusedKeypoints>>,
    /// The share of the view that has been moving lately.
    crowd: f64,
}

impl<M: Methods> Refiner<M> {
    pub fn new(setup: &Setup<M>) -> Result<Self> {
        Ok(Self {
            settings: setup.settings.clone(),
            grids: setup.layout.grids,
            aligner: setup.aligner(setup.settings.tracking.most_pairs() + 2)?,
            fused: BTreeMap::new(),
            crowd: FIRST_CROWD,
        })
    }

    /// Goes on with other settings.
    pub fn retune(&mut self, setup: &Setup<M>) -> Result<()> {
        let old = std::mem::replace(self, Self::new(setup)?);
        (self.fused, self.crowd) = (old.fused, old.crowd);
        Ok(())
    }

    pub fn fused(&self) -> &BTreeMap<KeyId, Arc<FusedKeypoints>> {
        &self.fused
    }

    pub fn forget(&mut self, evicted: KeyId) {
        self.fused.remove(&evicted);
    }

    /// The edges of `source`, which is near `guess`. Notes in `pairs` how many matches were still.
    pub fn run(
        &mut self,
        map: &Map,
        history: &History<M>,
        source: &Shared<M>,
        mask: &MaskSummary<'_>,
        pairs: &mut [Pair<M>],
        guess: Option<Place>,
    ) -> Result<Vec<Edge>> {
        self.crowd = (CROWD_MEMORY * self.crowd).max(mask.moving_share().into());
        let mut candidates = self.verified(map, history, mask, pairs);
        if self.settings.tracking.dense {
            add_nearest(map, history, guess, &mut candidates);
        }

        let key_of = |candidate: &Candidate<'_, M>| map.key_of(candidate.target.label.id);
        let residuals = candidates.iter().map(|candidate| {
            let targets = key_of(candidate)
                .and_then(|key| self.fused.get(&key))
                .map_or(&*candidate.target.frame.found, |fused| fused.keypoints());
            let mut all = correspondences(&candidate.matches, &source.frame.found, targets);
            all.extend(&candidate.followed);
            all
        });
        let residuals: Vec<Vec<Correspondence>> = residuals.collect();
        // A body that escapes the mask has many pixels but few lasting keypoints.
        let crowded = (self.crowd / self.settings.tracking.crowd_share).powi(2) as f32;
        let has_no_keypoints = candidates.iter().all(|candidate| candidate.matches.is_empty());
        let pixel_weight = if has_no_keypoints { 1.0 } else { 1.0 / (1.0 + crowded) };
        let problems =
            candidates.iter().zip(&residuals).map(|(candidate, correspondences)| Problem {
                target: candidate.target.view(),
                target_from_source: candidate.target_from_source,
                correspondences,
                dense: if candidate.dense { pixel_weight } else { 0.0 },
            });
        let alignments = self.aligner.run(source.view(), &problems.collect::<Vec<_>>())?;

        let still_pixels = f64::from((mask.pixels_with_depth - mask.moving_pixels).max(1));
        let (Settings { tracking, verify, map: settings, .. }, mut edges) =
            (&self.settings, Vec::new());
        for ((candidate, correspondences), alignment) in
            candidates.iter().zip(residuals).zip(alignments)
        {
            if alignment.inliers() < verify.min_inliers as usize
                && !tracking.believes_dense(alignment, &self.grids)
            {
                continue;
            }
            let (from, to) = (source.label, candidate.target.label);
            if let Some(key) =
                key_of(candidate).filter(|_| from.id - to.id <= settings.fused_frames)
                && map.keyframes()[key].is_kept
                && !to.is_loaded
            {
                let own = || Arc::new(FusedKeypoints::new(&candidate.target.frame.found));
                Arc::make_mut(self.fused.entry(key).or_insert_with(own)).add(
                    &self.grids.full,
                    &alignment.target_from_source(),
                    &candidate.matches,
                    &source.frame.found,
                );
            }
            let circumstances = Circumstances {
                gap_s: if to.is_loaded {
                    f64::INFINITY
                } else {
                    from.stamp.seconds_since(to.stamp)
                },
                crowd: self.crowd,
                convincing: candidate.thumbnails.is_some_and(|sums| verify.is_convincing(&sums)),
                overlap: candidate
                    .thumbnails
                    .map_or(alignment.overlapping_pixels() as f64 / still_pixels, |sums| {
                        sums.overlap().into()
                    }),
            };
            edges.push(Edge::new(
                [from.id, to.id],
                correspondences,
                alignment,
                circumstances,
                settings,
            ));
        }
        Ok(edges)
    }

    /// The pairs with placed frames that keep enough matches on what is still.
    fn verified<'a>(
        &self,
        map: &Map,
        history: &'a History<M>,
        mask: &MaskSummary<'_>,
        pairs: &'a mut [Pair<M>],
    ) -> Vec<Candidate<'a, M>> {
        let candidate = |pair: &'a mut Pair<M>| {
            let (target_from_source, id) = (pair.target_from_source?, pair.target.label.id);
            let mut still = pair.inliers.clone();
            still.retain(|found| !pair.is_moving(found, mask.keypoints));
            let (matches, followed) = match &pair.followed {
                None => (still, Vec::new()),
                Some([own, other]) => (Vec::new(), correspondences(&still, own, other)),
            };
            pair.report.still = matches.len() + followed.len();
            let usable = pair.report.still >= self.settings.verify.min_inliers as usize
                && map.place(id).is_some();
            usable.then(|| Candidate {
                target: history.settled(&pair.target),
                target_from_source,
                matches,
                followed,
                dense: self.settings.tracking.dense && map.key_of(id).is_some(),
                thumbnails: Some(pair.result.dense),
            })
        };
        pairs.iter_mut().filter_map(candidate).collect()
    }
}

/// The last placed frame and its keyframe are aligned by their pixels, with matches or without.
fn add_nearest<'a, M: Methods>(
    map: &Map,
    history: &'a History<M>,
    guess: Option<Place>,
    candidates: &mut Vec<Candidate<'a, M>>,
) {
    let last = history.last_placed();
    let its_keyframe = last
        .and_then(|last| map.anchor(last.label.id))
        .and_then(|key| history.keyframes().get(&key));
    for target in last.into_iter().chain(its_keyframe) {
        let id = target.label.id;
        if let Some(known) = candidates.iter_mut().find(|known| known.target.label.id == id) {
            known.dense = true;
        } else if let Some(target_from_source) = guess.and_then(|guess| map.place(id)?.sees(&guess))
        {
            candidates.push(Candidate {
                target,
                target_from_source,
                matches: Vec::new(),
                followed: Vec::new(),
                dense: true,
                thumbnails: None,
            });
        }
    }
}

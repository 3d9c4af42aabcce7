//! The edges of a frame without depth, whose pairs were found by resection.
//!
//! No dense test stands behind those. So where a texture repeats, only the camera's path can tell the
//! matches that have slipped by a period from the others.

use crate::estimator::{resection_edge, unmeasured_sigma_m};
use crate::geometry::{Pose, Stamp};
use crate::map::{Edge, Map, MapPose, MapSettings};
use crate::tracking::frames::FinalFrame;
use crate::tracking::pair::{Basis, Pair};
use crate::tracking::setup::Setup;
use crate::vision::backend::Methods;
use crate::vision::device::Device;
use crate::vision::frame::Frame;
use crate::vision::verify::{Verifier, resection::resect};

/// As a loop, such a pair needs this many times the usual inliers.
const LOOP_FACTOR: usize = 2;

#[derive(Clone, Copy)]
pub(super) struct ColourAlone {
    verifier: Verifier,
    settings: MapSettings,
    /// When a frame's position was last measured: by its depth, or on landmarks.
    placed: Option<Stamp>,
}

impl ColourAlone {
    pub fn new<M: Methods>(setup: &Setup<M>) -> Self {
        Self { verifier: setup.verifier(), settings: setup.settings.map, placed: None }
    }

    pub fn reconfigure<M: Methods>(&mut self, setup: &Setup<M>) {
        *self = Self { placed: self.placed, ..Self::new(setup) };
    }

    pub fn note_frame_with_depth(&mut self, stamp: Stamp) {
        self.placed = Some(stamp);
    }

    /// The edges of `source`, which its `path` puts about there. Pairs that have slipped are mended.
    pub fn edges<D: Device>(
        &mut self,
        map: &Map,
        source: &FinalFrame<D>,
        pairs: &mut [Pair<D>],
        path: Option<MapPose>,
    ) -> Vec<Edge> {
        let now = source.images.label.stamp;
        // Between two frames without depth the path has only their rotation.
        let unplaced_s = self.placed.map_or(f64::INFINITY, |placed| now.seconds_since(placed));
        let reach_m = self.settings.max_misfit_m + unmeasured_sigma_m(unplaced_s);
        let mut edges = Vec::new();
        for pair in pairs {
            let expected = path.and_then(|path| map.pose(pair.target.label.id)?.between(&path));
            let is_in_reach = |pose: &Pose| {
                expected.is_none_or(|own| own.inv_mul(pose).translation.vector.norm() < reach_m)
            };
            if pair.target_from_source.is_some_and(|pose| !is_in_reach(&pose)) {
                let mended = self.other_motion(&source.images.frame, pair, is_in_reach);
                pair.report.still = 0;
                let Some(mended) = mended else { continue };
                *pair = mended;
                pair.report.still = pair.still(&source.keypoint_odds).len();
            }
            edges.extend(self.edge(map, source, pair));
        }
        if edges.iter().any(|edge| edge.has_residuals() && map.keyframe_of(edge.target).is_some()) {
            edges.retain(Edge::has_residuals);
            self.placed = Some(now);
        }
        edges
    }

    /// The pair under a motion of its other matches that `is_in_reach`.
    fn other_motion<D: Device>(
        &self,
        source: &Frame<D>,
        pair: &Pair<D>,
        is_in_reach: impl Fn(&Pose) -> bool,
    ) -> Option<Pair<D>> {
        let have_depth = [false, pair.target.frame.exposure.has_depth(&self.verifier.grids)];
        let fit =
            |matches: &mut _| resect(&self.verifier, pair.points(source), have_depth, matches);
        let judged =
            |result| Pair::judged(Basis::Resection, &pair.target, &result, &self.verifier.settings);
        let mut others = pair.result.other_motions(fit).map(judged);
        others.find(|own| own.target_from_source.as_ref().is_some_and(&is_in_reach))
    }

    fn edge<D: Device>(&self, map: &Map, source: &FinalFrame<D>, pair: &Pair<D>) -> Option<Edge> {
        let (own, target) = (source.images.label, pair.target.label);
        let target_from_source =
            pair.target_from_source.filter(|_| map.anchor(target.id).is_some())?;
        let still = pair.still(&source.keypoint_odds);
        let matches = still.iter().map(|found| [found.source, found.target]);
        let has_points = pair.target.frame.exposure.has_depth(&self.verifier.grids);
        let (matches, gap_s) =
            (has_points.then(|| matches.collect()), own.stamp.seconds_since(target.stamp));
        let mut edge = resection_edge([own.id, target.id], matches, target_from_source, gap_s);
        edge.inliers = still.len();
        edge.passed_loop_checks = still.len() >= LOOP_FACTOR * self.settings.min_loop_inliers;
        (still.len() >= self.verifier.settings.min_inliers as usize).then_some(edge)
    }
}

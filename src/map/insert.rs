//! Adding a frame: its pose, its residuals, and whether it becomes a keyframe.

use super::edge::{Kind, isotropic};
use super::{Anchored, Edge, FrameId, KeyId, Keyframe, Located, Map, Place};
use crate::geometry::{Pose, adjoint};
use std::sync::Arc;

/// More than the frames that a new one can be matched with, keyframes aside.
const KEPT_COVARIANCES: usize = 16;

/// What was measured of a new frame.
pub(crate) struct Observation {
    pub frame: FrameId,
    /// The latest frame whose pose was measured, unless tracking has been lost since.
    pub continues: Option<FrameId>,
    /// From this frame to placed ones.
    pub edges: Vec<Edge>,
}

pub(crate) struct Inserted {
    pub segment: usize,
    pub located: Located,
    pub closed_loop: bool,
    /// Whether a keyframe of a saved map helped to place it.
    pub is_localised: bool,
}

impl Map {
    /// Makes `frame` the origin of a new segment.
    pub fn begin_segment(&mut self, frame: FrameId) -> Inserted {
        let place = Place { segment: self.segments_begun, world_from_camera: Pose::identity() };
        self.segments_begun += 1;
        self.add_keyframe(frame, place, None);
        self.keep_to_budget(frame);
        Inserted {
            segment: place.segment,
            located: Located::exactly(place.world_from_camera),
            closed_loop: false,
            is_localised: false,
        }
    }

    /// Places a frame, unless none of its edges can be trusted.
    pub fn insert(&mut self, observation: Observation) -> Option<Inserted> {
        let Observation { frame, continues, mut edges } = observation;
        let lead = self.choose_lead(continues, &mut edges)?;
        self.keep_frozen_apart(&lead, &mut edges);
        let closed_loop =
            lead.kind == Kind::Pair && edges.iter().any(|edge| !self.is_near(continues, edge));
        let mut joined = false;
        for edge in &edges {
            joined |= self.join_segments(&lead, edge)?;
        }

        let start = self.implied_place(&lead)?;
        let targets: Vec<_> =
            edges.iter().filter_map(|edge| Some((edge, self.located(edge.target)?))).collect();
        let scale_m = 0.5 * self.settings.max_misfit_m;
        let located = Located::fuse(start.world_from_camera, &targets, scale_m);
        let place = Place { world_from_camera: located.world_from_camera, ..start };

        // A frame must not hang on a keyframe whose pair is yet to be reconciled, or is false.
        let to_keyframes = || {
            edges
                .iter()
                .filter(|edge| self.agrees(edge, &place))
                .filter_map(|edge| Some((edge, self.key_of(edge.target)?)))
        };
        let is_localised = to_keyframes().any(|(_, key)| key < self.loaded);
        let (most_inliers, settings) =
            (edges.iter().map(|edge| edge.inliers).max()?, &self.settings);
        let covered = to_keyframes().any(|(edge, key)| {
            let is_revisit = key < self.loaded || frame - edge.target >= settings.revisit_frames;
            let share = if is_revisit {
                settings.revisit_inlier_share
            } else {
                settings.keyframe_inlier_share
            };
            edge.overlap >= settings.keyframe_overlap
                && edge.inliers as f64 >= share * most_inliers as f64
        });
        // A frozen map needs no help wherever it holds the frame.
        let is_held =
            self.frozen > 0 && is_localised && edges.iter().all(|edge| self.agrees(edge, &place));
        let closed_loop = closed_loop && !is_held;
        if !(covered || is_held) || closed_loop || joined {
            let parent = self.anchor(lead.target)?;
            let chain = self.chain_edge(&lead, parent);
            self.add_keyframe(frame, place, Some(parent));
            edges.extend(chain);
        } else {
            let (_, keyframe) =
                to_keyframes().max_by_key(|(edge, _)| (edge.inliers, edge.overlap.to_bits()))?;
            let key_from_camera =
                self.keyframes[keyframe].place.world_from_camera.inv_mul(&place.world_from_camera);
            self.set_anchor(frame, Anchored { keyframe, key_from_camera });
            self.covariances.push_front((frame, located.covariance));
            self.covariances.truncate(KEPT_COVARIANCES);
        }
        edges.into_iter().for_each(|edge| self.add_edge(edge));
        self.loops.extend(self.key_of(frame).filter(|_| closed_loop));
        self.keep_to_budget(frame);
        Some(Inserted { segment: place.segment, located, closed_loop, is_localised })
    }

    /// Picks the edge that the frame continues from: to the newest frame that it matched nearby, or
    /// else the best for relocalising.
    ///
    /// An edge is a loop if it reaches far in the graph, or contradicts that one. It can then do
    /// much harm, so it is dropped unless it is convincing, leads to a keyframe, and has not been
    /// found false from about here before.
    fn choose_lead(&self, continues: Option<FrameId>, edges: &mut Vec<Edge>) -> Option<Edge> {
        let is_near = |edge: &Edge| self.is_near(continues, edge);
        let continued = edges.iter().filter(|edge| is_near(edge)).max_by_key(|edge| edge.target);
        let (lead, place) = (
            continued.map(|edge| edge.target),
            continued.and_then(|edge| self.implied_place(edge)),
        );
        for edge in edges.iter_mut() {
            if !(is_near(edge) && place.is_some_and(|place| self.agrees(edge, &place))) {
                edge.kind = Kind::Loop;
            }
        }
        let here = continues.and_then(|last| self.anchor(last));
        let is_new = |there: KeyId| {
            let was_false = |&[a, b]: &[KeyId; 2]| {
                here.is_some_and(|here| self.are_near(here, a)) && self.are_near(there, b)
            };
            !self.false_loops.iter().any(was_false)
        };
        edges.retain(|edge| {
            edge.kind == Kind::Pair
                || edge.may_be_loop && self.key_of(edge.target).is_some_and(is_new)
        });
        edges.iter().max_by_key(|edge| (Some(edge.target) == lead, edge.inliers)).cloned()
    }

    /// Drops the edges into all frozen segments but one, since joining two would move one of them.
    fn keep_frozen_apart(&self, lead: &Edge, edges: &mut Vec<Edge>) {
        let frozen_segment = |edge: &Edge| {
            Some(self.place(edge.target)?.segment).filter(|&segment| segment < self.frozen_segments)
        };
        let home = [lead].into_iter().chain(&*edges).find_map(frozen_segment);
        edges.retain(|edge| frozen_segment(edge).is_none_or(|segment| Some(segment) == home));
    }

    /// Whether `edge` fits its source being at `place`.
    pub(super) fn agrees(&self, edge: &Edge, place: &Place) -> bool {
        let pose = self.place(edge.target).and_then(|target| target.sees(place));
        pose.is_some_and(|pose| edge.misfit_m(&pose) <= self.settings.max_misfit_m)
    }

    /// Where `edge` puts its source.
    fn implied_place(&self, edge: &Edge) -> Option<Place> {
        Some(self.place(edge.target)?.moved(&edge.own().at))
    }

    fn located(&self, frame: FrameId) -> Option<Located> {
        let covariance = self
            .covariances
            .iter()
            .find(|(known, _)| *known == frame)
            .map(|(_, covariance)| *covariance);
        Some(Located {
            world_from_camera: self.place(frame)?.world_from_camera,
            covariance: covariance.unwrap_or_default(),
        })
    }

    /// Whether an edge's target lies near the frame that its source continues.
    fn is_near(&self, continues: Option<FrameId>, edge: &Edge) -> bool {
        let keys = continues.and_then(|last| self.anchor(last)).zip(self.anchor(edge.target));
        keys.is_some_and(|(a, b)| self.are_near(a, b))
    }

    /// Whether at most three edges lead from one keyframe to the other.
    pub(super) fn are_near(&self, a: KeyId, b: KeyId) -> bool {
        let around = |key: KeyId| self.keyframes[key].neighbours.iter().copied().chain([key]);
        around(a).flat_map(around).any(|key| around(b).any(|other| other == key))
    }

    /// If two edges of one frame lead into different segments, moves the later into the earlier.
    fn join_segments(&mut self, a: &Edge, b: &Edge) -> Option<bool> {
        let (a, b) = (self.implied_place(a)?, self.implied_place(b)?);
        if a.segment == b.segment {
            return Some(false);
        }
        let (earlier, later) = if a.segment < b.segment { (a, b) } else { (b, a) };
        let earlier_from_later = earlier.world_from_camera * later.world_from_camera.inverse();
        let mut is_first = true;
        for (key, keyframe) in self.keyframes.iter_mut().enumerate() {
            if keyframe.place.segment == later.segment {
                let world_from_camera = earlier_from_later * keyframe.place.world_from_camera;
                keyframe.place = Place { world_from_camera, ..earlier };
                self.changed.push(key);
            }
            if keyframe.place.segment == earlier.segment {
                keyframe.is_origin = std::mem::take(&mut is_first);
            }
        }
        // Its answer would be in the frames of reference of before.
        self.abandon_solve();
        Some(true)
    }

    /// What the frames from `parent` up to `lead` say of a new keyframe, once they are gone.
    fn chain_edge(&self, lead: &Edge, parent: KeyId) -> Option<Edge> {
        if self.key_of(lead.target).is_some() {
            return None;
        }
        let parent = &self.keyframes[parent];
        let via = self.located(lead.target)?;
        let end =
            Located::fuse(via.world_from_camera * lead.own().at, &[(lead, via)], f64::INFINITY);
        let parent_from_camera = parent.place.world_from_camera.inv_mul(&end.world_from_camera);
        let carry = adjoint(&parent_from_camera);
        // Its frames share their keyframes' errors, so it is no surer than one pair of that span.
        let floor =
            isotropic(self.settings.shared_error_m(lead.variance_factor, &parent_from_camera));
        let information =
            (carry * end.covariance * carry.transpose() + floor).try_inverse()?.symmetric_part();
        Some(Edge::chain([lead.source, parent.frame], parent_from_camera, information))
    }

    pub(super) fn add_keyframe(&mut self, frame: FrameId, place: Place, parent: Option<KeyId>) {
        let key = self.keyframes.len();
        self.set_anchor(frame, Anchored { keyframe: key, key_from_camera: Pose::identity() });
        self.keyframes.push(Keyframe {
            frame,
            place,
            parent,
            is_origin: parent.is_none(),
            edges: Vec::new(),
            neighbours: Vec::new(),
            is_kept: true,
            redundancy: 0.0,
            last_used: Some(frame),
        });
        self.evictable.insert(key);
        self.changed.push(key);
        self.revision += 1;
    }

    pub(super) fn link(&mut self, [source, target]: [KeyId; 2], edge: Edge) {
        self.keyframes[source].edges.push(Arc::new(edge));
        self.keyframes[source].neighbours.push(target);
        self.keyframes[target].neighbours.push(source);
    }

    fn set_anchor(&mut self, frame: FrameId, anchored: Anchored) {
        self.frames.resize(frame, None);
        self.frames.push(Some(anchored));
    }

    fn add_edge(&mut self, edge: Edge) {
        let target = self.key_of(edge.target);
        target.inspect(|&key| self.keyframes[key].last_used = Some(edge.source));
        if let Some((source, target)) = self.key_of(edge.source).zip(target) {
            self.link([source, target], edge);
            self.rate(source);
            self.rate(target);
            self.unsolved.extend(Some(source).filter(|key| self.unsolved.last() != Some(key)));
        } else if self.settings.solver {
            self.open_edges.push(Arc::new(edge));
        }
    }
}

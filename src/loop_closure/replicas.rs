//! Which keypoints of each keyframe have been seen to occur elsewhere too. A frame is not always matched
//! with two copies of a place, and the map may have only one.

use crate::geometry::Pose;
use crate::map::{Edge, FrameId, Map};
use crate::optim::displacement_m;
use std::collections::{BTreeMap, BTreeSet};

/// Where else a keyframe fits. It is relative to a frame, so it lapses if a loop brings the two together.
#[derive(Clone, Copy)]
struct Replica {
    frame: FrameId,
    frame_from_replica: Pose,
    /// The conflict of taking one for the other.
    conflict: f32,
}

/// What is known to repeat of an edge's view.
pub(super) struct Repeat {
    pub period_m: f64,
    pub matches: usize,
    pub conflict: f32,
}

/// By a keyframe's frame: its nearest replica, and its keypoints that any replica has too.
#[derive(Default)]
pub(super) struct Replicas(BTreeMap<FrameId, (Replica, BTreeSet<u16>)>);

impl Replicas {
    /// Takes in a frame that has these `edges` at one place, and `others` at least `distinct_m` from there.
    pub fn note<'a>(
        &mut self,
        map: &Map,
        edges: &[&'a Edge],
        others: &[&'a Edge],
        distinct_m: f64,
    ) {
        let is_keyframe = |edge: &Edge| map.keyframe_of(edge.target).is_some();
        let with_conflict =
            |edge: &&'a Edge| edge.passed_loop_checks.then_some(*edge).zip(edge.conflict);
        // Another frame may have strayed, and no loop would move it. So it counts only if it fits both ways.
        let is_witness = |(other, _): &(&Edge, f32)| {
            is_keyframe(other) || edges.iter().any(|edge| edge.target == other.target)
        };
        let witness = others.iter().filter_map(with_conflict).find(is_witness);
        let Some((other, other_conflict)) = witness else { return };
        let all_matches = others.iter().flat_map(|own| own.matches.iter());
        let twice = BTreeSet::from_iter(all_matches.map(|ends| ends[0]));
        for (edge, conflict) in
            edges.iter().filter(|own| is_keyframe(own)).filter_map(with_conflict)
        {
            let replica = Replica {
                frame: other.target,
                frame_from_replica: other.cost().at * edge.cost().at.inverse(),
                conflict: conflict.max(other_conflict),
            };
            let period_m = |own: &Replica| own.period_m(map, edge.target, distinct_m);
            let Some(new_m) = period_m(&replica) else { continue };
            let (known, keypoints) =
                self.0.entry(edge.target).or_insert((replica, BTreeSet::new()));
            match period_m(known) {
                Some(old_m) if old_m <= new_m => {
                    known.conflict = known.conflict.min(replica.conflict)
                }
                Some(_) => {
                    *known = Replica { conflict: known.conflict.min(replica.conflict), ..replica }
                }
                None => (*known, *keypoints) = (replica, BTreeSet::new()),
            }
            let repeating = edge.matches.iter().filter(|ends| twice.contains(&ends[0]));
            keypoints.extend(repeating.map(|ends| ends[1]));
        }
    }

    /// Forgets the evicted keyframes, if it knows of more than the map keeps.
    pub fn trim(&mut self, map: &Map, max_keyframes: usize) {
        if self.0.len() > max_keyframes {
            let is_kept =
                |frame| map.keyframe_of(frame).is_some_and(|key| !map.keyframes()[key].is_evicted);
            self.0.retain(|&frame, _| is_kept(frame));
        }
    }

    pub fn of(&self, map: &Map, edge: &Edge, distinct_m: f64) -> Option<Repeat> {
        let (replica, keypoints) = self.0.get(&edge.target)?;
        Some(Repeat {
            period_m: replica.period_m(map, edge.target, distinct_m)?,
            matches: edge.matches.iter().filter(|ends| keypoints.contains(&ends[1])).count(),
            conflict: replica.conflict,
        })
    }
}

impl Replica {
    /// How far it is from its `keyframe`, unless the two are one place.
    fn period_m(&self, map: &Map, keyframe: FrameId, distinct_m: f64) -> Option<f64> {
        let apart = map.pose(keyframe)?.between(&map.pose(self.frame)?)? * self.frame_from_replica;
        (displacement_m(&apart) > distinct_m).then(|| apart.translation.vector.norm())
    }
}

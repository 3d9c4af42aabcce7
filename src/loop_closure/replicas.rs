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
    pub fn note(&mut self, map: &Map, edges: &[&Edge], others: &[&Edge], distinct_m: f64) {
        let Some(other) = others.first() else { return };
        let twice = BTreeSet::from_iter(
            others.iter().flat_map(|own| own.matches.iter().map(|ends| ends[0])),
        );
        for edge in edges.iter().filter(|edge| map.keyframe_of(edge.target).is_some()) {
            let replica = Replica {
                frame: other.target,
                frame_from_replica: other.cost().at * edge.cost().at.inverse(),
                conflict: edge.conflict.max(other.conflict),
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

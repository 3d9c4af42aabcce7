//! Places that look alike, such as the bays of an aisle. A view that passes a loop's tests at two of them
//! proves only that the scene repeats, and the one with more matches is no likelier than the other.
//!
//! So a view that repeats is placed only by where the camera can be. Otherwise its loops are dropped, until
//! the camera sees something that occurs once.

use super::replicas::{Repeat, Replicas};
use crate::map::{Edge, FrameId, Map, MapPose, MapSettings};
use std::cmp::Reverse;

/// Two poses are of different places from this many times `map.max_misfit_m` on.
const DISTINCT_MISFITS: f64 = 2.0;
/// A copy casts no doubt on a place if it has less than this share of its overlap, as a tiled floor has.
const RIVAL_SHARE: f64 = 1.0 / 3.0;
/// A view that was in doubt stays so until its known repeats are down to this share, since more of it may repeat.
const LASTING_SHARE: f64 = 0.1;
/// A copy casts none either if its conflict exceeds this many times that of the place, plus this.
const CONFLICT_RATIO: f32 = 3.0;
const CONFLICT_FLOOR: f32 = 0.01;

/// That the camera was near `pose`, in a segment which its path may not lead to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Whereabouts {
    pub pose: MapPose,
    pub reach_m: f64,
    /// The earlier frame that this holds for. Without one, it holds for the new frame.
    pub frame: Option<FrameId>,
}

/// What became of a frame's places.
#[derive(Default)]
pub(super) struct Verdict {
    /// Whether it fits some segment, and could not be placed there.
    pub is_ambiguous: bool,
    /// The places that repeat, but are the only ones in reach.
    pub in_reach: Vec<MapPose>,
}

/// How far a place is from where the camera is expected, and how far it may be.
#[derive(Clone, Copy)]
struct Expectation {
    miss_m: f64,
    reach_m: f64,
}

/// A pose that a view fits.
struct Place<'a> {
    pose: MapPose,
    /// The first is the one that the pose is from.
    edges: Vec<&'a Edge>,
    expected: Option<Expectation>,
}

/// Tells a frame's place from its copies.
#[derive(Default)]
pub(super) struct LookAlikes {
    replicas: Replicas,
    /// Whether the last frame that had places could not be placed.
    is_in_doubt: bool,
}

impl LookAlikes {
    /// Keeps those of one frame's loops that lead to no mere copy of its place. `step` is the edge that it
    /// continues from.
    pub fn sift(
        &mut self,
        (map, settings): (&Map, &MapSettings),
        step: Option<&Edge>,
        whereabouts: &[Whereabouts],
        edges: &mut Vec<Edge>,
    ) -> Verdict {
        let distinct_m = DISTINCT_MISFITS * settings.max_misfit_m;
        let path = step.and_then(|step| map.pose_implied_by(step));
        let leaves_path = |edge: &Edge| {
            edge.is_loop() && !path.is_some_and(|path| map.agrees(edge, &path, distinct_m))
        };
        if !edges.iter().any(|edge| edge.passed_loop_checks && leaves_path(edge)) {
            return Verdict::default();
        }
        let expected = |pose: &MapPose| expectation(map, path, whereabouts, pose);
        let all = places(map, step, edges, distinct_m, expected);
        self.remember(map, &all, distinct_m);

        let found = &all[usize::from(path.is_some())..];
        let rivals =
            Vec::from_iter(found.iter().filter(|own| !found.iter().any(|by| by.outdoes(own))));
        let (mut sure, mut in_reach) = (Vec::new(), Vec::new());
        for &place in &rivals {
            let others = rivals.iter().filter(|own| !std::ptr::eq(**own, place));
            let periods_m = others.filter_map(|own| distance_m(&own.pose, &place.pose));
            // A single loop within the path's segment may be its drift, which is for `consistency` to say.
            let has_path = path.is_some_and(|own| own.segment == place.pose.segment);
            let known_m = self.period_m(map, place, distinct_m).filter(|_| !has_path);
            let period_m = periods_m.chain(known_m).reduce(f64::min);
            if period_m.is_none_or(|period_m| place.is_singled_out(period_m)) {
                sure.push(place.pose);
                in_reach.extend(period_m.filter(|_| place.is_in_reach()).map(|_| place.pose));
            }
        }
        let contested = Vec::from_iter(found.iter().map(|place| place.pose.segment));
        edges.retain(|edge| {
            !leaves_path(edge)
                || map.pose(edge.target).is_none_or(|to| !contested.contains(&to.segment))
                || sure.iter().any(|pose| map.agrees(edge, pose, distinct_m))
        });
        let is_open = |&segment: &usize| sure.iter().all(|pose| pose.segment != segment);
        self.is_in_doubt = contested.iter().any(is_open);
        Verdict { is_ambiguous: self.is_in_doubt, in_reach }
    }

    /// Notes for the keyframes of each of `places` that they fit the others too.
    fn remember(&mut self, map: &Map, places: &[Place<'_>], distinct_m: f64) {
        for (at, place) in places.iter().enumerate() {
            let others = places[..at].iter().chain(&places[at + 1..]);
            for other in others.filter(|own| own.pose.segment == place.pose.segment) {
                self.replicas.note(map, &place.edges, &other.edges, distinct_m);
            }
        }
    }

    /// The distance to the nearest replica of `place` that is known, and fits about as well.
    fn period_m(&self, map: &Map, place: &Place<'_>, distinct_m: f64) -> Option<f64> {
        let best = place.edges[0];
        let share = if self.is_in_doubt { LASTING_SHARE } else { RIVAL_SHARE };
        let of_edge = |edge: &&Edge| {
            let Repeat { period_m, matches, conflict } = self.replicas.of(map, edge, distinct_m)?;
            let is_much = matches as f64 > share * best.matches.len() as f64;
            (is_much && !is_cleaner(best.conflict, conflict)).then_some(period_m)
        };
        place.edges.iter().filter_map(of_edge).reduce(f64::min)
    }
}

impl Place<'_> {
    /// Whether `other` is no rival of this one. Where the camera is expected, it always is.
    fn outdoes(&self, other: &Self) -> bool {
        let overlap = |own: &Self| own.edges.iter().map(|edge| edge.overlap).fold(0.0, f64::max);
        let is_slight = |own, beside| overlap(own) < RIVAL_SHARE * overlap(beside);
        let fits_better = is_slight(other, self)
            || is_cleaner(self.edges[0].conflict, other.edges[0].conflict)
                && !is_slight(self, other);
        self.pose.segment == other.pose.segment && !other.is_in_reach() && fits_better
    }

    fn is_in_reach(&self) -> bool {
        self.expected.is_some_and(|own| own.miss_m <= own.reach_m)
    }

    /// Whether it is nearer to where the camera is expected than any copy, and none of those is in reach.
    /// That includes the copies which the map lacks.
    fn is_singled_out(&self, period_m: f64) -> bool {
        self.expected.is_some_and(|own| own.miss_m + own.miss_m.max(own.reach_m) < period_m)
    }
}

/// The place of the `step`, and then those at which `edges` into keyframes have passed a loop's tests.
fn places<'a>(
    map: &Map,
    step: Option<&'a Edge>,
    edges: &'a [Edge],
    distinct_m: f64,
    expected: impl Fn(&MapPose) -> Option<Expectation>,
) -> Vec<Place<'a>> {
    let fits = |edge: &&Edge| edge.passed_loop_checks && map.keyframe_of(edge.target).is_some();
    let mut fitting = Vec::from_iter(edges.iter().filter(fits));
    fitting.sort_by_cached_key(|edge| Reverse(edge.inliers));
    let mut places = Vec::<Place<'a>>::new();
    for edge in step.into_iter().chain(fitting) {
        if let Some(place) = places.iter_mut().find(|own| map.agrees(edge, &own.pose, distinct_m)) {
            place.edges.push(edge);
        } else if let Some(pose) = map.pose_implied_by(edge) {
            places.push(Place { pose, edges: vec![edge], expected: expected(&pose) });
        }
    }
    places
}

fn expectation(
    map: &Map,
    path: Option<MapPose>,
    whereabouts: &[Whereabouts],
    pose: &MapPose,
) -> Option<Expectation> {
    if let Some(miss_m) = path.and_then(|path| distance_m(&path, pose)) {
        return Some(Expectation { miss_m, reach_m: 0.0 });
    }
    whereabouts.iter().find_map(|known| {
        let then = match known.frame {
            Some(frame) => pose.compose(&path?.between(&map.pose(frame)?)?),
            None => *pose,
        };
        Some(Expectation { miss_m: distance_m(&known.pose, &then)?, reach_m: known.reach_m })
    })
}

fn is_cleaner(conflict: f32, than: f32) -> bool {
    than > CONFLICT_RATIO * conflict + CONFLICT_FLOOR
}

fn distance_m(from: &MapPose, to: &MapPose) -> Option<f64> {
    Some(from.between(to)?.translation.vector.norm())
}

//! Places that look alike, such as the bays of an aisle. A view that passes a loop's tests at two of them
//! proves only that the scene repeats, and the one with more matches is no likelier than the other.
//!
//! So a view that repeats is placed only by where the camera can be. Otherwise its edges are dropped, until
//! the camera sees something that occurs once. A place's period is the distance to its nearest copy.

use super::replicas::{Repeat, Replicas};
use super::whereabouts::{Clues, Expectation, distance_m};
use crate::map::{Edge, FrameId, Map, MapPose, MapSettings};
use std::cmp::Reverse;

/// Two poses are of different places from this many times `map.max_misfit_m` on.
const DISTINCT_MISFITS: f64 = 2.0;
/// A copy casts no doubt on a place if it has less than this share of its overlap, as a tiled floor has.
const RIVAL_SHARE: f64 = 1.0 / 3.0;
/// Nor does it if its conflict exceeds this many times that of the place, plus this.
const CONFLICT_RATIO: f32 = 3.0;
const CONFLICT_FLOOR: f32 = 0.01;
/// More of a view may repeat than has been seen to. So once it is in doubt, it stays so while this share of
/// its matches is known to repeat, and for this many frames after that.
const LASTING_SHARE: f64 = 0.1;
const LASTING_FRAMES: usize = 30;

/// What became of a frame's places.
#[derive(Default)]
pub(super) struct Verdict {
    /// Whether it fits a segment in which it has no path, and could not be placed there.
    pub is_ambiguous: bool,
    /// The places that repeat, but are the only ones in reach.
    pub in_reach: Vec<MapPose>,
}

/// A pose that a view fits.
struct Place<'a> {
    pose: MapPose,
    /// The first is the one that the pose is from.
    edges: Vec<&'a Edge>,
    expected: Option<Expectation>,
    /// Whether the camera's path is in its segment.
    has_path: bool,
}

/// The latest frame that was seen to repeat, and could not be placed.
#[derive(Clone, Copy)]
struct Doubt {
    frame: FrameId,
    segment: usize,
    period_m: f64,
}

/// Tells a frame's place from its copies.
#[derive(Default)]
pub(super) struct LookAlikes {
    replicas: Replicas,
    doubt: Option<Doubt>,
}

impl LookAlikes {
    /// Keeps those of one frame's `edges` that lead to no mere copy of its place. `step` is the edge that it
    /// continues from. Unless the `clues` vouch for that, its place is one among the others.
    pub fn sift(
        &mut self,
        (map, settings): (&Map, &MapSettings),
        step: Option<&Edge>,
        clues: &Clues,
        edges: &mut Vec<Edge>,
    ) -> Verdict {
        let distinct_m = DISTINCT_MISFITS * settings.max_misfit_m;
        let stepped = step.and_then(|step| map.pose_implied_by(step));
        let path = stepped.filter(|pose| clues.allow_step_to(map, pose));
        let is_at = |edge: &Edge, pose: &MapPose| map.agrees(edge, pose, distinct_m);
        let is_on_path = |edge: &Edge| path.is_some_and(|path| is_at(edge, &path));
        let is_off_path = |edge: &&Edge| edge.passed_loop_checks && !is_on_path(edge);
        let doubted_step = step.filter(|_| path.is_none());
        let Some(first) = doubted_step.or_else(|| edges.iter().find(is_off_path)) else {
            return Verdict::default();
        };
        let now = first.source;
        self.doubt.take_if(|doubt| now > doubt.frame + LASTING_FRAMES);
        let all = places(map, (step, path), clues, edges, distinct_m);
        self.remember(map, &all, distinct_m);
        self.replicas.trim(map, settings.max_keyframes);

        let (on_path, found) = all.split_at(usize::from(path.is_some()));
        let (sure, in_reach) = self.choose(map, on_path.first(), found, distinct_m);
        let is_open = |place: &Place<'_>| {
            !place.has_path && sure.iter().all(|pose| pose.segment != place.pose.segment)
        };
        let is_ambiguous = found.iter().any(is_open);
        let contested = Vec::from_iter(found.iter().map(|place| place.pose.segment));
        edges.retain(|edge| {
            is_on_path(edge)
                || map.pose(edge.target).is_none_or(|to| !contested.contains(&to.segment))
                || sure.iter().any(|pose| is_at(edge, pose))
        });
        Verdict { is_ambiguous, in_reach }
    }

    /// Lets the next frame be judged alone, since it is no neighbour in time.
    pub fn forget_doubt(&mut self) {
        self.doubt = None;
    }

    /// Only learns what repeats from one frame's `edges`.
    pub fn study(&mut self, (map, settings): (&Map, &MapSettings), edges: &[Edge]) {
        let distinct_m = DISTINCT_MISFITS * settings.max_misfit_m;
        self.remember(
            map,
            &places(map, (None, None), &Clues::default(), edges, distinct_m),
            distinct_m,
        );
    }

    /// The poses of those `places` that can be taken, and then of those among them that repeat and are in reach.
    fn choose(
        &mut self,
        map: &Map,
        on_path: Option<&Place<'_>>,
        places: &[Place<'_>],
        distinct_m: f64,
    ) -> (Vec<MapPose>, Vec<MapPose>) {
        // If one earlier frame fits both on the path and off it, drift cannot be the cause.
        let is_rival = |own: &&Place<'_>| {
            !on_path.is_some_and(|path| path.shares_a_target_with(own))
                && !places.iter().any(|other| other.outdoes(own))
        };
        let rivals = Vec::from_iter(places.iter().filter(is_rival));
        let (mut sure, mut in_reach, mut doubt) = (Vec::new(), Vec::new(), None);
        for (at, place) in rivals.iter().enumerate() {
            let segment = place.pose.segment;
            let seen_m = all_but(&rivals, at).filter_map(|own| distance_m(&own.pose, &place.pose));
            // In the path's segment a replica may be its drift, which is for `consistency` to say.
            let sides = [*place].into_iter().chain(on_path).filter(|_| !place.has_path);
            let known_m = sides.filter_map(|own| self.known_period_m(map, own, distinct_m));
            let shown_m = seen_m.chain(known_m).reduce(f64::min);
            let lasting_m = self
                .doubt
                .filter(|own| own.segment == segment && !place.has_path)
                .map(|own| own.period_m);
            match shown_m.or(lasting_m) {
                None => sure.push(place.pose),
                Some(period_m) if place.expected.is_some_and(|own| own.singles_out(period_m)) => {
                    sure.push(place.pose);
                    in_reach.extend(place.is_in_reach().then_some(place.pose));
                }
                Some(period_m) if shown_m.is_some() && !place.has_path => {
                    doubt = Some(Doubt { frame: place.edges[0].source, segment, period_m });
                }
                Some(_) => {}
            }
        }
        let is_open = |doubt: &Doubt| sure.iter().all(|pose| pose.segment != doubt.segment);
        self.doubt = doubt.filter(is_open).or(self.doubt);
        (sure, in_reach)
    }

    /// Notes for the keyframes of each of `places` that they fit the others too.
    fn remember(&mut self, map: &Map, places: &[Place<'_>], distinct_m: f64) {
        for (at, place) in places.iter().enumerate() {
            for other in all_but(places, at).filter(|own| own.pose.segment == place.pose.segment) {
                self.replicas.note(map, &place.edges, &other.edges, distinct_m);
            }
        }
    }

    /// The distance to the nearest replica of `place` that earlier frames have shown, and that fits about as well.
    fn known_period_m(&self, map: &Map, place: &Place<'_>, distinct_m: f64) -> Option<f64> {
        let best = place.edges[0];
        let share = if self.doubt.is_some() { LASTING_SHARE } else { RIVAL_SHARE };
        let of_edge = |edge: &&Edge| {
            let Repeat { period_m, matches, conflict } = self.replicas.of(map, edge, distinct_m)?;
            let is_much = matches as f64 > share * best.matches.len() as f64;
            (is_much && !is_cleaner(best.conflict, Some(conflict))).then_some(period_m)
        };
        place.edges.iter().filter_map(of_edge).reduce(f64::min)
    }
}

impl Place<'_> {
    /// Whether `other` is no rival of this one. A place in reach is always the rival of one that is not.
    fn outdoes(&self, other: &Self) -> bool {
        let overlap = |own: &Self| own.edges.iter().map(|edge| edge.overlap).fold(0.0, f64::max);
        let is_slight = |own, beside| overlap(own) < RIVAL_SHARE * overlap(beside);
        let fits_better = is_slight(other, self)
            || is_cleaner(self.edges[0].conflict, other.edges[0].conflict)
                && !is_slight(self, other);
        self.pose.segment == other.pose.segment
            && (self.is_in_reach() || !other.is_in_reach())
            && fits_better
    }

    fn shares_a_target_with(&self, other: &Self) -> bool {
        self.edges.iter().any(|own| other.edges.iter().any(|edge| edge.target == own.target))
    }

    fn is_in_reach(&self) -> bool {
        self.expected.is_some_and(Expectation::is_in_reach)
    }
}

/// The place of the `step`, and then those at which `edges` have passed a loop's tests.
fn places<'a>(
    map: &Map,
    (step, path): (Option<&'a Edge>, Option<MapPose>),
    clues: &Clues,
    edges: &'a [Edge],
    distinct_m: f64,
) -> Vec<Place<'a>> {
    let mut fitting = Vec::from_iter(edges.iter().filter(|edge| edge.passed_loop_checks));
    fitting.sort_by_cached_key(|edge| Reverse(edge.inliers));
    let mut places = Vec::<Place<'a>>::new();
    for edge in step.into_iter().chain(fitting) {
        if let Some(place) = places.iter_mut().find(|own| map.agrees(edge, &own.pose, distinct_m)) {
            place.edges.push(edge);
        } else if let Some(pose) = map.pose_implied_by(edge) {
            let has_path = path.is_some_and(|own| own.segment == pose.segment);
            let expected = clues.expect(map, path, &pose);
            places.push(Place { pose, edges: vec![edge], expected, has_path });
        }
    }
    places
}

fn is_cleaner(conflict: Option<f32>, than: Option<f32>) -> bool {
    conflict.zip(than).is_some_and(|(own, other)| other > CONFLICT_RATIO * own + CONFLICT_FLOOR)
}

fn all_but<T>(items: &[T], at: usize) -> impl Iterator<Item = &T> {
    items[..at].iter().chain(&items[at + 1..])
}

//! Whether the keyframes in view are known to be where the map has them.
//!
//! A pose's covariance is relative to those keyframes. If they were placed in the dark or behind a
//! crowd, it is small again as soon as the view clears, however far they have strayed. So poses keep
//! a caveat until an earlier keyframe bears them out, or a loop has had time to show.

use super::pose::NewFrame;
use crate::map::{Edge, FrameId, Map, MapPose, MapSettings};
use crate::tracking::state::{Caveat, Estimate};

/// The path may have strayed by this many standard deviations. That matters from `map.max_misfit_m` on.
const STRAY_SIGMAS: f64 = 3.0;
/// If sound frames meet no earlier keyframe for this long, and are this many, the camera is on new ground.
/// Any error is then the map's drift.
const SOUND_S: f64 = 1.0;
const SOUND_FRAMES: usize = 10;

/// The oldest keyframes that a frame has matches with, each by its frame.
#[derive(Clone, Copy, Default)]
pub(in crate::tracking) struct OldestMatches {
    any: Option<FrameId>,
    /// Of those that put the camera near enough to its pose to need no loop.
    near: Option<FrameId>,
    /// Of those that put it right there.
    agreeing: Option<FrameId>,
}

impl OldestMatches {
    /// Among a frame's `edges`, before any is refused as a loop.
    pub fn among(map: &Map, edges: &[Edge]) -> Self {
        Self { any: oldest(map, edges.iter()), ..Self::default() }
    }

    /// Notes which of the accepted `edges` bear out `pose`.
    pub fn at_pose(
        self,
        map: &Map,
        settings: &MapSettings,
        edges: &[Edge],
        pose: &MapPose,
    ) -> Self {
        let within =
            |limit_m| oldest(map, edges.iter().filter(|own| map.agrees(own, pose, limit_m)));
        let misfit_m = settings.max_misfit_m;
        Self { near: within(misfit_m), agreeing: within(misfit_m / STRAY_SIGMAS), ..self }
    }
}

fn oldest<'a>(map: &Map, edges: impl Iterator<Item = &'a Edge>) -> Option<FrameId> {
    let matched = edges.filter(|edge| edge.inliers > 0).map(|edge| edge.target);
    matched.filter(|&target| map.keyframe_of(target).is_some()).min()
}

/// Keyframes that were placed weakly, and between which no sound frame has counted.
#[derive(Default)]
struct Stretch {
    /// The first one's frame.
    from: FrameId,
    /// The sum of their positions' variances.
    variance_m2: f64,
    /// Whether any may have followed something that moves, which no covariance shows.
    is_ambiguous: bool,
    /// How many sound frames have followed, and for how long.
    sound_frames: usize,
    sound_s: f64,
}

impl Stretch {
    /// Returns whether the stretch is still in doubt.
    fn count_sound_frame(&mut self, gap_s: f64, oldest_matches: OldestMatches) -> bool {
        let is_earlier = |frame: Option<FrameId>| frame.is_some_and(|own| own < self.from);
        let is_borne_out = is_earlier(oldest_matches.agreeing);
        let awaits_loop = is_earlier(oldest_matches.any) && !is_earlier(oldest_matches.near);
        (self.sound_frames, self.sound_s) =
            if awaits_loop { (0, 0.0) } else { (self.sound_frames + 1, self.sound_s + gap_s) };
        !is_borne_out && (self.sound_frames <= SOUND_FRAMES || self.sound_s <= SOUND_S)
    }
}

/// The stretches that are in doubt, oldest first.
#[derive(Default)]
pub(in crate::tracking) struct Probation(Vec<Stretch>);

impl Probation {
    /// Takes in the `estimate` of a frame, and returns the caveat that earlier frames put on it.
    pub fn review(
        &mut self,
        (map, settings): (&Map, &MapSettings),
        frame: &NewFrame,
        estimate: &Estimate,
        is_ambiguous: bool,
        oldest_matches: OldestMatches,
    ) -> Option<Caveat> {
        // A new segment owes nothing to the path before it.
        if estimate.caveat == Some(Caveat::Origin) {
            self.0.clear();
        }
        if matches!(estimate.caveat, Some(Caveat::Frozen | Caveat::Contradicted)) {
            return None;
        }
        let is_reckoned = estimate.caveat == Some(Caveat::Reckoned);
        if is_ambiguous || is_reckoned || !estimate.weak_directions.is_empty() {
            if map.keyframe_of(frame.id).is_some() {
                self.add(frame.id, estimate.sigma_m(), is_ambiguous);
            }
            return None;
        }
        self.0.retain_mut(|stretch| stretch.count_sound_frame(frame.gap_s, oldest_matches));
        let sigma_m = self.0.iter().map(|stretch| stretch.variance_m2).sum::<f64>().sqrt();
        let may_have_strayed = STRAY_SIGMAS * sigma_m > settings.max_misfit_m
            || self.0.iter().any(|stretch| stretch.is_ambiguous);
        may_have_strayed.then_some(Caveat::Unconfirmed)
    }

    fn add(&mut self, frame: FrameId, sigma_m: f64, is_ambiguous: bool) {
        let open = self.0.pop_if(|last| last.sound_frames == 0);
        let mut stretch = open.unwrap_or(Stretch { from: frame, ..Stretch::default() });
        stretch.variance_m2 += sigma_m * sigma_m;
        stretch.is_ambiguous |= is_ambiguous;
        self.0.push(stretch);
    }
}

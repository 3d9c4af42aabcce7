//! Whether the keyframes in view are known to be where the map has them.
//!
//! A pose's covariance is relative to those keyframes. If they were placed in the dark or behind a
//! crowd, it is small again as soon as the view clears, however far they have strayed. So poses keep
//! a caveat until an earlier keyframe bears them out, or a loop has had time to show.

use super::pose::NewFrame;
use super::state::{Caveat, Estimate};
use crate::map::{Edge, FrameId, Map, MapPose, MapSettings};

/// The path may have strayed by this many standard deviations. That matters from `map.max_misfit_m` on.
const STRAY_SIGMAS: f64 = 3.0;
/// If sound frames meet no earlier keyframe for this long, and are this many, the camera is on new ground.
/// Any error is then the map's drift.
const SOUND_S: f64 = 1.0;
const SOUND_FRAMES: usize = 10;

/// The oldest keyframes that a frame has matches with, each by its frame.
#[derive(Clone, Copy, Default)]
pub(super) struct Witnesses {
    /// Wherever they put the camera.
    matched: Option<FrameId>,
    /// Of those that need no loop closed, and of those that put it right at its pose.
    near: Option<FrameId>,
    agreeing: Option<FrameId>,
}

impl Witnesses {
    /// Among a frame's `edges`, before any is refused as a loop.
    pub fn among(map: &Map, edges: &[Edge]) -> Self {
        Self { matched: oldest(map, edges.iter()), ..Self::default() }
    }

    /// With those of the accepted `edges` that bear out `pose`.
    pub fn hear(self, map: &Map, settings: &MapSettings, edges: &[Edge], pose: &MapPose) -> Self {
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

/// The keyframes that were placed weakly since the path was last borne out.
struct Stretch {
    /// The first one's frame.
    from: FrameId,
    /// The sum of their positions' variances.
    variance_m2: f64,
    /// Whether any may have followed something that moves, which no covariance shows.
    is_ambiguous: bool,
    /// How many frames have not been weak since the last of them, and for how long.
    sound: (usize, f64),
}

#[derive(Default)]
pub(super) struct Probation(Option<Stretch>);

impl Probation {
    /// Takes in the `estimate` of a frame, and returns its caveat for the keyframes before it.
    pub fn review(
        &mut self,
        (map, settings): (&Map, &MapSettings),
        frame: &NewFrame,
        estimate: &Estimate,
        witnesses: Witnesses,
    ) -> Option<Caveat> {
        let is_ambiguous = estimate.caveat == Some(Caveat::Ambiguous);
        let is_weak = is_ambiguous || !estimate.weak_directions.is_empty();
        let is_over = |own: &mut Stretch| {
            let is_earlier = |witness: Option<FrameId>| witness.is_some_and(|it| it < own.from);
            let is_borne_out = !is_weak && is_earlier(witnesses.agreeing);
            // An earlier keyframe that disagrees is a loop that has yet to close.
            if is_earlier(witnesses.matched) && !is_earlier(witnesses.near) {
                own.sound = (0, 0.0);
            } else if !is_weak {
                own.sound = (own.sound.0 + 1, own.sound.1 + frame.gap_s);
            }
            own.sound.0 > SOUND_FRAMES && own.sound.1 > SOUND_S
                || estimate.caveat == Some(Caveat::Origin)
                || is_borne_out
        };
        self.0.take_if(is_over);
        if is_weak && map.keyframe_of(frame.id).is_some() {
            let fresh = Stretch { from: frame.id, variance_m2: 0.0, is_ambiguous, sound: (0, 0.0) };
            let stretch = self.0.get_or_insert(fresh);
            stretch.variance_m2 += estimate.sigma_m().powi(2);
            stretch.is_ambiguous |= is_ambiguous;
            stretch.sound = (0, 0.0);
        }
        let has_strayed = |own: &Stretch| {
            own.is_ambiguous || STRAY_SIGMAS * own.variance_m2.sqrt() > settings.max_misfit_m
        };
        (!is_weak && self.0.as_ref().is_some_and(has_strayed)).then_some(Caveat::Unconfirmed)
    }
}

//! Whether the keyframes in view are known to be where the map has them.
//!
//! A pose's covariance is relative to those keyframes. If they were placed in the dark or behind a
//! crowd, it is small again as soon as the view clears, however far they have strayed. So poses keep
//! a caveat until an earlier keyframe bears them out, or a loop has had time to show.

use super::state::{Caveat, Estimate};
use crate::map::{Edge, FrameId, Map, MapPose, MapSettings};

/// The path may have strayed by this many standard deviations. That matters from `map.max_misfit_m` on.
const STRAY_SIGMAS: f64 = 3.0;
/// If so many sound frames meet no earlier keyframe, the camera is on new ground, where any error is drift.
const SOUND_FRAMES: usize = 30;

/// The keyframes that were placed weakly since the path was last borne out.
struct Stretch {
    /// The first one's frame.
    from: FrameId,
    /// The sum of their positions' variances.
    variance_m2: f64,
    /// Whether any may have followed something that moves, which no covariance shows.
    is_ambiguous: bool,
    sound_frames: usize,
}

#[derive(Default)]
pub(super) struct Probation(Option<Stretch>);

impl Probation {
    /// Takes in the `estimate` of a frame, and returns its caveat for the keyframes before it.
    /// `oldest_witness` is the frame's [`oldest_witness`].
    pub fn review(
        &mut self,
        (map, settings): (&Map, &MapSettings),
        frame: FrameId,
        estimate: &Estimate,
        oldest_witness: Option<FrameId>,
    ) -> Option<Caveat> {
        let is_ambiguous = estimate.caveat == Some(Caveat::Ambiguous);
        let is_weak = is_ambiguous || !estimate.weak_directions.is_empty();
        let is_over = |own: &mut Stretch| {
            own.sound_frames += usize::from(!is_weak);
            own.sound_frames > SOUND_FRAMES
                || estimate.caveat == Some(Caveat::Origin)
                || !is_weak && oldest_witness.is_some_and(|witness| witness < own.from)
        };
        self.0.take_if(is_over);
        if is_weak && map.keyframe_of(frame).is_some() {
            let fresh = Stretch { from: frame, variance_m2: 0.0, is_ambiguous, sound_frames: 0 };
            let stretch = self.0.get_or_insert(fresh);
            stretch.variance_m2 += estimate.sigma_m().powi(2);
            stretch.is_ambiguous |= is_ambiguous;
            stretch.sound_frames = 0;
        }
        let has_strayed = |own: &Stretch| {
            own.is_ambiguous || STRAY_SIGMAS * own.variance_m2.sqrt() > settings.max_misfit_m
        };
        (!is_weak && self.0.as_ref().is_some_and(has_strayed)).then_some(Caveat::Unconfirmed)
    }
}

/// The frame of the oldest keyframe whose matches among `edges` bear out `pose`.
pub(super) fn oldest_witness(
    (map, settings): (&Map, &MapSettings),
    edges: &[Edge],
    pose: &MapPose,
) -> Option<FrameId> {
    let bears_out = |edge: &&Edge| {
        edge.inliers > 0
            && map.keyframe_of(edge.target).is_some()
            && map.agrees(edge, pose, settings.max_misfit_m / STRAY_SIGMAS)
    };
    edges.iter().filter(bears_out).map(|edge| edge.target).min()
}

//! Which work a frame can do without, by how the frames before it have gone.

use crate::loop_closure::SearchLimits;
use crate::map::FrameId;
use crate::tracking::pair::Pair;
use crate::tracking::setup::AlgorithmSettings;
use crate::vision::device::Device;

/// The scene is calm once less than this share of the view has moved for so many frames.
const CALM_SHARE: f32 = 0.004;
const CALM_FRAMES: usize = 10;
/// It is still after so many. A run's first mask is blank whatever moves, and its second may be.
const STILL_FRAMES: usize = 3;
/// A keyframe covers a frame amply with this many times what the keyframe policy asks, and so many inliers.
const AMPLE_FACTOR: f64 = 1.15;
const AMPLE_INLIERS: f64 = 100.0;

#[derive(Default)]
pub(super) struct Workload {
    /// For how many frames in a row little has moved.
    calm_frames: usize,
    /// How many in a row a keyframe has covered amply.
    covered_frames: usize,
}

/// What a frame is matched with.
pub(super) struct Targets {
    pub recent_frames: usize,
    pub keyframes: SearchLimits,
}

impl Workload {
    pub fn is_calm(&self) -> bool {
        self.calm_frames >= CALM_FRAMES
    }

    pub fn is_still(&self) -> bool {
        self.calm_frames >= STILL_FRAMES
    }

    /// Frames well inside a keyframe's view do not become keyframes. After a few of those, the next one
    /// needs only the frame before and the nearer half of the keyframes, if its prediction `is_sound`.
    pub fn targets(&self, settings: &AlgorithmSettings, is_sound: bool) -> Targets {
        let (recent_frames, all) =
            (settings.tracking.recent_frames(), settings.tracking.search_limits());
        if !is_sound || self.covered_frames < recent_frames {
            return Targets { recent_frames, keyframes: all };
        }
        Targets {
            recent_frames: 1,
            keyframes: SearchLimits { nearby: nearer_half(settings), ..all },
        }
    }

    /// Counts a frame by its share that moves, which is `None` if its pose was not measured.
    pub fn count_mask(&mut self, moving_share: Option<f32>) {
        let is_calm = moving_share.is_some_and(|share| share < CALM_SHARE);
        self.calm_frames = if is_calm { self.calm_frames + 1 } else { 0 };
    }

    /// Counts a frame by its `pairs`, in which the nearest keyframes come first.
    pub fn count_pairs<D: Device>(
        &mut self,
        settings: &AlgorithmSettings,
        pairs: &[Pair<D>],
        is_keyframe: impl Fn(FrameId) -> bool,
    ) {
        let inliers = |pair: &Pair<D>| pair.verified_inliers().len() as f64;
        let best = pairs.iter().map(inliers).fold(0.0, f64::max);
        let needed = (AMPLE_FACTOR * settings.map.keyframe_inlier_share * best).max(AMPLE_INLIERS);
        let nearest = pairs.iter().filter(|pair| is_keyframe(pair.target.label.id));
        let is_covered = nearest.take(nearer_half(settings)).any(|pair| {
            let overlap = f64::from(pair.result.dense.overlap());
            inliers(pair) >= needed && overlap >= AMPLE_FACTOR * settings.map.keyframe_overlap
        });
        self.covered_frames = if is_covered { self.covered_frames + 1 } else { 0 };
    }
}

fn nearer_half(settings: &AlgorithmSettings) -> usize {
    settings.tracking.nearby_keyframes.div_ceil(2)
}

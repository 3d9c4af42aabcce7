//! Which of two rigid motions each pixel of a thumbnail fits better.

use crate::geometry::{DepthNoise, Pinhole, Rigid};
use crate::vision::frame::Texel;

/// One miss in intensity is clearly the larger if it exceeds this many times the other, plus so many
/// grey levels.
const CLEAR_RATIO: f32 = 2.0;
const CLEAR_LEVELS: f32 = 5.0;
/// Even the true motion misses a pixel by so many grey levels.
const NOISE_LEVELS: f32 = 3.0;
/// Interpolation adds this share of the step between the pixel's neighbours.
const INTERPOLATION_SHARE: f32 = 0.11;
/// A pixel prefers the motion whose misfit is smaller by this.
const CLEAR_MISFIT: f32 = 0.3;
/// A surface is elsewhere if its depth is off by this many standard deviations.
const DEPTH_SIGMAS: f32 = 5.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Vote {
    First,
    Second,
    /// It fits both or neither, as on a bare wall.
    Neither,
}

/// For each of two motions: the sum of the pixels' misfits, each from 0 to 1, and those that clearly prefer it.
#[derive(Default)]
pub(super) struct Tally {
    pub misfits: [f32; 2],
    pub votes: [Vec<usize>; 2],
    /// The pixels that both find in the earlier frame.
    pub compared: Vec<usize>,
    /// How many pixels only that motion finds in the earlier frame. They are in none of the above.
    pub found_alone: [usize; 2],
}

/// The thumbnails of a frame and of an earlier one.
pub(super) struct ThumbnailPair<'a> {
    pub camera: &'a Pinhole,
    pub noise: DepthNoise,
    pub now: &'a [Texel],
    pub earlier: &'a [Texel],
    /// The earlier frame's intensity over this one's, unless either is dark.
    pub gain: Option<f32>,
}

/// What the earlier frame shows where a motion puts a pixel.
enum Found {
    /// Out of view, hidden, or without depth.
    Nothing,
    FreeSpace,
    /// The surface, with this miss in grey levels.
    Surface(f32),
}

impl ThumbnailPair<'_> {
    /// The vote of the pixel at index `at`, between two guesses of `earlier_from_frame`.
    pub fn vote(&self, at: usize, motions: [&Rigid; 2]) -> Vote {
        let is_clear = |small: f32, large: f32| large > CLEAR_RATIO * small + CLEAR_LEVELS;
        match motions.map(|motion| self.find(at, motion)) {
            [Found::Surface(_), Found::FreeSpace] => Vote::First,
            [Found::FreeSpace, Found::Surface(_)] => Vote::Second,
            [Found::Surface(first), Found::Surface(second)] if is_clear(first, second) => {
                Vote::First
            }
            [Found::Surface(first), Found::Surface(second)] if is_clear(second, first) => {
                Vote::Second
            }
            _ => Vote::Neither,
        }
    }

    /// Sums up how well the pixels fit each of two guesses of `earlier_from_frame`. It heeds misses that are
    /// too faint for a vote of one pixel, as on a pale wall.
    pub fn tally(&self, motions: &[Rigid; 2]) -> Tally {
        let (mut tally, width) = (Tally::default(), self.camera.size().width);
        for at in (width..self.now.len() - width).filter(|&at| self.now[at].depth_m > 0.0) {
            let step = |by: usize| self.now[at + by].intensity - self.now[at - by].intensity;
            let slopes = step(1).powi(2) + step(width).powi(2);
            let variance = NOISE_LEVELS.powi(2) + INTERPOLATION_SHARE.powi(2) * slopes;
            let misfit = |motion| match self.find(at, motion) {
                Found::Nothing => None,
                Found::FreeSpace => Some(1.0),
                Found::Surface(levels) => Some(levels * levels / (levels * levels + variance)),
            };
            let misfits = motions.each_ref().map(misfit);
            let [Some(first), Some(second)] = misfits else {
                (0..2).for_each(|side| {
                    tally.found_alone[side] += usize::from(misfits[side].is_some())
                });
                continue;
            };
            tally.compared.push(at);
            for (side, [own, other]) in [[first, second], [second, first]].into_iter().enumerate() {
                tally.misfits[side] += own;
                tally.votes[side].extend((own + CLEAR_MISFIT < other).then_some(at));
            }
        }
        tally
    }

    fn find(&self, at: usize, earlier_from_frame: &Rigid) -> Found {
        let width = self.camera.size().width;
        let own = &self.now[at];
        let point = self.camera.unproject((at % width) as f32, (at / width) as f32, own.depth_m);
        let point = earlier_from_frame.apply(point);
        let Some([x, y]) = self.camera.nearest_pixel(point, 1).filter(|_| own.depth_m > 0.0) else {
            return Found::Nothing;
        };
        let there = &self.earlier[y * width + x];
        let gate_m = DEPTH_SIGMAS * self.noise.sigma_m(point.z);
        if point.z + gate_m < 1e-3 * f32::from(there.free_mm) {
            return Found::FreeSpace;
        }
        // On a slope, the nearest pixel's depth may be off by as much as its neighbours'.
        let slope_m = there.depth_m - 1e-3 * f32::from(there.free_mm);
        if (point.z - there.depth_m).abs() > gate_m + slope_m {
            return Found::Nothing;
        }
        let intensity = Texel::intensity_at(self.earlier, width, self.camera.project(point));
        Found::Surface(self.gain.map_or(0.0, |gain| (intensity - gain * own.intensity).abs()))
    }
}

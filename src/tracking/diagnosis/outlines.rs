//! Whether depth shows what colour shows: an outline in depth should lie on an edge in brightness.
//!
//! Each outline of a corrected frame is a sign test between the edge there and the edges a little
//! to either side. If depth is of another moment or another lens, it wins only by chance.

use crate::geometry::Size;
use crate::vision::frame::{Odds, Texel};

/// An outline is a step of this share of the depth, across at most this many pixels.
const MIN_STEP_SHARE: f32 = 0.1;
const MAX_SPAN_PX: usize = 3;
/// An edge may be this far from its outline, and the places that it is compared with are this far.
const SLACK_PX: usize = 2;
const ASIDE_PX: usize = 9;
/// One edge beats another by this many grey levels.
const CLEAR_LEVELS: f32 = 3.0;
/// Each frame keeps this share of the tests so far, and a verdict needs this many.
const MEMORY: f32 = 0.8;
const MIN_TESTS: f32 = 400.0;
/// The images contradict each other below the first share of wins, and agree again once so many frames
/// in a row are above the second. Late depth fits whenever the camera has paused.
const WIN_SHARES: [f32; 2] = [0.58, 0.65];
const CLEARING_FRAMES: usize = 30;
/// So many frames with too few outlines to tell count as one that agrees.
const UNTESTED_FRAMES: usize = 10;

#[derive(Default)]
pub(super) struct OutlineCheck {
    wins: f32,
    tests: f32,
    frames: usize,
    /// How many more frames must agree.
    doubted_frames: usize,
}

impl OutlineCheck {
    pub fn is_contradicted(&self) -> bool {
        self.doubted_frames > 0
    }

    /// Takes in the dense grid of a frame that has texture, and its mask.
    pub fn add(&mut self, size: Size, texels: &[Texel], odds: &[Odds]) {
        let [mut wins, mut tests] = [0.0; 2];
        let rows = (0..size.height).step_by(2).map(|y| (y * size.width, 1, size.width));
        let columns = (0..size.width).step_by(2).map(|x| (x, size.width, size.height));
        for (first, stride, len) in rows.chain(columns) {
            let texel = |at: usize| &texels[first + at * stride];
            let edge = |at: usize| {
                let steps = (at - SLACK_PX..at + SLACK_PX + 1)
                    .map(|at| texel(at + 1).intensity - texel(at).intensity);
                steps.map(f32::abs).fold(0.0, f32::max)
            };
            let reach = ASIDE_PX + SLACK_PX + MAX_SPAN_PX;
            for at in reach..len.saturating_sub(reach) {
                let depth_m = texel(at).depth_m;
                let next = (1..=MAX_SPAN_PX).find(|&span| texel(at + span).depth_m > 0.0);
                let Some(span) = next.filter(|_| depth_m > 0.0 && odds[first + at * stride] <= 0)
                else {
                    continue;
                };
                let other_m = texel(at + span).depth_m;
                if (depth_m - other_m).abs() < MIN_STEP_SHARE * span as f32 * depth_m.min(other_m) {
                    continue;
                }
                let outline = if depth_m < other_m { at } else { at + span - 1 };
                for aside in [outline - ASIDE_PX, outline + ASIDE_PX] {
                    let lead = edge(outline) - edge(aside);
                    wins += f32::from(lead > CLEAR_LEVELS);
                    tests += f32::from(lead.abs() > CLEAR_LEVELS);
                }
            }
        }
        self.wins = MEMORY * self.wins + wins;
        self.tests = MEMORY * self.tests + tests;
        if self.tests >= MIN_TESTS {
            let agrees = self.wins >= WIN_SHARES[usize::from(self.is_contradicted())] * self.tests;
            self.doubted_frames =
                if agrees { self.doubted_frames.saturating_sub(1) } else { CLEARING_FRAMES };
        } else if self.frames.is_multiple_of(UNTESTED_FRAMES) {
            self.doubted_frames = self.doubted_frames.saturating_sub(1);
        }
        self.frames += 1;
    }
}

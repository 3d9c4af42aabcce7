//! Whether scene flow may go by brightness.
//!
//! It takes a surface's brightness to be constant, so it finds motion in a lamp's beam, in glare,
//! shadows, the bands of a flickering light and dirt on the lens. Neither descriptors nor depth are
//! misled by those. So if a field moves where keypoints have stayed put, it is solved again from depth
//! alone. If most of the motion is then gone, it was the light's.

use crate::vision::scene_flow::Shares;

/// A field is in doubt if it moves in this share of the view, and this share of what keypoints show to be still.
const MOVING_SHARE: f32 = 0.02;
const CONTRADICTED_SHARE: f32 = 0.01;
/// Depth alone finds over two thirds of what people move, and under a tenth of what light does.
const CONFIRMED_SHARE: f32 = 0.6;
/// People can hide that difference, but their outlines contradict less than this.
const GROSS_CONTRADICTED_SHARE: f32 = 0.2;
/// After a needless second solve it takes twice the contradiction, and this much less with each frame.
const EXCUSE_MEMORY: f32 = 0.9;
/// Brightness that has misled is left out, since lesser errors would add up in the mask. It is tried on
/// the side once in so many frames, and is used again once it has not misled for so many.
const TRIAL_INTERVAL_FRAMES: usize = 10;
const LEFT_OUT_FRAMES: usize = 60;

#[derive(Clone, Copy, Default)]
pub(super) struct BrightnessTrust {
    /// For how many more frames it is left out.
    frames_left: usize,
    excused_share: f32,
}

impl BrightnessTrust {
    pub fn count_frame(&mut self) {
        self.frames_left = self.frames_left.saturating_sub(1);
        self.excused_share *= EXCUSE_MEMORY;
    }

    pub fn is_left_out(&self) -> bool {
        self.frames_left > 0
    }

    /// Whether a frame with this `field` is to be solved the other way too.
    pub fn wants_both(&self, field: &Shares) -> bool {
        match self.frames_left {
            0 => self.doubts(field),
            frames => frames.is_multiple_of(TRIAL_INTERVAL_FRAMES),
        }
    }

    /// Compares the two fields of a frame.
    pub fn judge(&mut self, with_brightness: &Shares, by_depth_alone: &Shares) {
        if !self.doubts(with_brightness) {
            return;
        }
        let only_by_brightness = with_brightness.contradicted - by_depth_alone.contradicted;
        if by_depth_alone.moving < CONFIRMED_SHARE * with_brightness.moving
            || only_by_brightness > GROSS_CONTRADICTED_SHARE
        {
            tracing::debug!("brightness misleads scene flow, and is left out");
            self.frames_left = LEFT_OUT_FRAMES;
        } else {
            self.excused_share = 2.0 * with_brightness.contradicted;
        }
    }

    fn doubts(&self, field: &Shares) -> bool {
        field.moving > MOVING_SHARE
            && field.contradicted > self.excused_share.max(CONTRADICTED_SHARE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(moving: f32, contradicted: f32) -> Shares {
        Shares { moving, untracked: 0.0, contradicted }
    }

    #[test]
    fn brightness_is_left_out_while_it_misleads_and_for_a_while_after() {
        let mut trust = BrightnessTrust::default();
        let (mut left_out, mut second_solves) = (Vec::new(), 0);
        for frame in 0..400 {
            trust.count_frame();
            let [still, lit] = [field(0.0, 0.0), field(0.3, 0.1)];
            let with_brightness = if (20..200).contains(&frame) { lit } else { still };
            if trust.wants_both(if trust.is_left_out() { &still } else { &with_brightness }) {
                trust.judge(&with_brightness, &still);
                second_solves += 1;
            }
            left_out.extend(trust.is_left_out().then_some(frame));
        }
        assert_eq!((left_out, second_solves), (Vec::from_iter(20..250), 23));
    }

    #[test]
    fn motion_that_depth_confirms_keeps_brightness_unless_that_is_grossly_contradicted() {
        let mut trust = BrightnessTrust::default();
        assert!(!trust.wants_both(&field(0.3, 0.0)) && !trust.wants_both(&field(0.01, 0.1)));
        trust.judge(&field(0.3, 0.1), &field(0.25, 0.0));
        assert!(!trust.is_left_out() && !trust.wants_both(&field(0.3, 0.1)));
        (0..7).for_each(|_| trust.count_frame());
        assert!(trust.wants_both(&field(0.3, 0.1)));
        trust.judge(&field(0.4, 0.3), &field(0.3, 0.0));
        assert!(trust.is_left_out());
    }
}

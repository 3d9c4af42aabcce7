//! How hard each frame is searched for a usurper: something that has been taken for the room.

/// So many frames after the start, a loss or a usurper wait for a close look. Later, one in so many gets one.
const ALERT_FRAMES: usize = 30;
const INTERVAL_FRAMES: usize = 3;
/// A usurper leaves the camera's path in doubt for so many frames, until keyframes from before it match again.
const DOUBTED_FRAMES: usize = 8;
/// A contest between two motions lasts for so many frames after the last look that saw it. It counts once so
/// many looks have: one or two may be misled by a fast rotation.
const CONTESTED_FRAMES: usize = 15;
const CONTESTING_LOOKS: usize = 3;
/// The keyframe that shows a new backdrop takes some frames to arrive, so no other is made in so many.
const AWAITED_FRAMES: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::tracking) enum Look {
    /// At the matches that a pair leaves over.
    Brief,
    /// At its inliers too, which costs up to four more fits.
    Close,
    /// At those of an older pair too, in which what creeps has come further.
    Thorough,
}

/// Close looks are rare once the room has long been plain.
#[derive(Default)]
pub(in crate::tracking) struct Vigilance {
    /// How many frames in a row were tracked without a usurper.
    plain_frames: usize,
    /// For how many more the path is in doubt.
    doubted_frames: usize,
    contested_frames: usize,
    contesting_looks: usize,
    has_new_backdrop: bool,
    awaited_frames: usize,
}

impl Vigilance {
    pub fn is_alert(&self) -> bool {
        self.plain_frames < ALERT_FRAMES
    }

    /// The look that the frame is to wait for. The view `is_still` if the latest masks were blank.
    pub fn look(&self, is_still: bool) -> Look {
        match self.is_alert() {
            false => Look::Brief,
            true if is_still => Look::Close,
            true => Look::Thorough,
        }
    }

    /// Whether a close look is to follow it. What that finds is left to the next frame, since it only creeps.
    pub fn is_due_afterwards(&self) -> bool {
        !self.is_alert() && self.plain_frames.is_multiple_of(INTERVAL_FRAMES)
    }

    /// Whether the camera's path may still be a usurper's.
    pub fn doubts_the_path(&self) -> bool {
        self.doubted_frames > 0
    }

    /// Counts a frame, which `is_tracking` if it follows a measured one.
    pub fn count(&mut self, is_tracking: bool, has_usurper: bool) {
        self.plain_frames = if is_tracking && !has_usurper { self.plain_frames + 1 } else { 0 };
        self.contested_frames = self.contested_frames.saturating_sub(1);
        self.awaited_frames = self.awaited_frames.saturating_sub(1);
        self.doubted_frames =
            if has_usurper { DOUBTED_FRAMES } else { self.doubted_frames.saturating_sub(1) };
    }

    /// Whether two things have lately moved apart, of which either may be the room.
    pub fn is_contested(&self) -> bool {
        self.contested_frames > 0 && self.contesting_looks >= CONTESTING_LOOKS
    }

    /// Takes in a look that saw those.
    pub fn contest(&mut self) {
        self.contesting_looks =
            if self.contested_frames > 0 { self.contesting_looks + 1 } else { 1 };
        self.contested_frames = CONTESTED_FRAMES;
        self.alert();
    }

    /// Takes in a look that had no earlier view of what is behind the matches.
    pub fn note_new_backdrop(&mut self) {
        if self.awaited_frames == 0 {
            (self.has_new_backdrop, self.awaited_frames) = (true, AWAITED_FRAMES);
        }
    }

    /// Whether the present frame is to become that view.
    pub fn take_new_backdrop(&mut self) -> bool {
        std::mem::take(&mut self.has_new_backdrop)
    }

    /// Makes the next frames wait for their looks.
    pub fn alert(&mut self) {
        self.plain_frames = 0;
    }
}

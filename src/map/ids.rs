//! How frames and keyframes are numbered.

/// A frame's number among those that reached the tracker. A saved map's keyframes come first.
pub(crate) type FrameId = usize;
/// A keyframe's index, in the order in which keyframes were made.
pub(crate) type KeyframeId = usize;

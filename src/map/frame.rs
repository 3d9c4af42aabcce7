//! Handles to the images of frames and keyframes, which stay on their device.

use super::ids::{FrameId, KeyframeId};
use super::pose::MapPose;
use crate::geometry::{Pose, Stamp};
use crate::vision::device::Device;
use crate::vision::frame::{Frame, FrameView, Mask};
use crate::vision::motion::Earlier;
use crate::vision::pool::Pooled;
use std::sync::Arc;

/// Which frame this is.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FrameLabel {
    pub id: FrameId,
    /// Its position in the recording.
    pub position: usize,
    pub stamp: Stamp,
    /// Whether it is a saved map's keyframe. Its position is then its index there, and its stamp is
    /// on another clock.
    pub is_loaded: bool,
}

/// What is kept of the labels until the end of a run.
#[derive(Default)]
pub(crate) struct Labels {
    /// By [`FrameId`].
    pub stamps: Vec<Stamp>,
    /// By [`KeyframeId`].
    pub keyframes: Vec<FrameLabel>,
}

impl Labels {
    /// Notes a frame as if it were a keyframe. Truncate `keyframes` if it does not become one.
    pub fn push(&mut self, label: FrameLabel) {
        self.stamps.push(label.stamp);
        self.keyframes.push(label);
    }
}

/// A frame with its mask of what moves. Neither changes any more, so any stage may read them.
#[derive(Clone)]
pub(crate) struct MaskedFrame<D: Device> {
    pub label: FrameLabel,
    pub frame: Arc<Pooled<Frame<D>>>,
    pub mask: Arc<Pooled<Mask<D>>>,
}

impl<D: Device> MaskedFrame<D> {
    pub fn view(&self) -> FrameView<'_, D> {
        FrameView { frame: &self.frame, mask: &self.mask }
    }

    /// This frame as evidence of what moves in a later one, which is taken `now`.
    pub fn as_earlier(&self, now: Stamp, earlier_from_frame: Pose) -> Earlier<'_, D> {
        let age_s = now.seconds_since(self.label.stamp) as f32;
        Earlier { view: self.view(), earlier_from_frame, age_s }
    }
}

/// A frame with its pose in the map.
#[derive(Clone)]
pub(crate) struct LocatedFrame<D: Device> {
    pub images: MaskedFrame<D>,
    pub pose: MapPose,
}

/// A keyframe as it is after an event, or `None` if it has been evicted.
pub(crate) type KeyframeUpdate<D> = (KeyframeId, Option<LocatedFrame<D>>);

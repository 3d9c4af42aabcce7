//! The way back from the accumulate stage to the match stage, and its fixed lag.

use crate::tracking::{Associator, Feedback};
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crossbeam::channel::{Receiver, Sender, unbounded};

pub(super) struct FeedbackInbox<M: Methods> {
    receiver: Receiver<Feedback<M>>,
    /// Frame N is matched with the feedback of frame N minus this, and no other. Without it, a frame
    /// takes whatever has arrived.
    lag_frames: Option<usize>,
}

/// The channel is unbounded, but never holds more than the frames between its two ends.
pub(super) fn feedback_channel<M: Methods>(
    lag_frames: Option<usize>,
) -> (Sender<Feedback<M>>, FeedbackInbox<M>) {
    let (sender, receiver) = unbounded();
    (sender, FeedbackInbox { receiver, lag_frames })
}

impl<M: Methods> FeedbackInbox<M> {
    /// Gives `associator` what its next frame is to see. If the accumulate stage has gone, the match
    /// stage learns so when it passes that frame on.
    pub fn deliver(&self, associator: &mut Associator<M>) -> Result<()> {
        let is_due = self.lag_frames.is_some_and(|lag| associator.frames_without_feedback() >= lag);
        let take = |feedback| associator.take_feedback(feedback);
        match self.lag_frames {
            None => self.receiver.try_iter().try_for_each(take),
            Some(_) => self.receiver.iter().take(usize::from(is_due)).try_for_each(take),
        }
    }
}

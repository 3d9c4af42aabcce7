//! The way of the IMU's and the wheels' samples from the source to the prepare stage.
//!
//! They pass beside the frames, so that a frame that is skipped or dropped loses none.

use crate::estimator::MAX_OFFSET_S;
use crate::pipeline::Settings;
use crate::source::{PendingFrame, Source};
use crate::tracking::Samples;
use crossbeam::channel::{Receiver, Sender, unbounded};

/// The samples that were taken with the frame at a position.
type Batch = (usize, Samples);

pub(super) struct SampleOutlet {
    sender: Sender<Batch>,
    takes_imu: bool,
    takes_odometry: bool,
}

pub(super) struct SampleInlet {
    receiver: Receiver<Batch>,
    /// A batch of a frame that has not come yet.
    early: Option<Batch>,
}

/// The channel is unbounded, but never holds more than the frames between its two ends.
pub(super) fn sample_channel(settings: &Settings) -> (SampleOutlet, SampleInlet) {
    let (sender, receiver) = unbounded();
    let outlet = SampleOutlet {
        sender,
        takes_imu: settings.imu.fuse,
        takes_odometry: settings.odometry.fuse,
    };
    (outlet, SampleInlet { receiver, early: None })
}

impl SampleOutlet {
    /// Sends what `source` has up to `frame`, and as far beyond as an IMU's clock may be ahead.
    pub fn take(&self, source: &mut dyn Source, frame: &PendingFrame) {
        let until = frame.stamp.after(MAX_OFFSET_S);
        let mut samples =
            Samples { imu: source.take_imu(until), odometry: source.take_odometry(until) };
        samples.imu.retain(|_| self.takes_imu);
        samples.odometry.retain(|_| self.takes_odometry);
        if !samples.imu.is_empty() || !samples.odometry.is_empty() {
            // Nobody waits for them if the run has stopped.
            _ = self.sender.send((frame.position, samples));
        }
    }
}

impl SampleInlet {
    /// What was taken with the frames up to the one at `position`.
    pub fn until(&mut self, position: usize) -> Samples {
        let mut samples = Samples::default();
        while let Some(batch) = self.early.take().or_else(|| self.receiver.try_recv().ok()) {
            if batch.0 > position {
                self.early = Some(batch);
                break;
            }
            samples.append(batch.1);
        }
        samples
    }
}

//! Notices an IMU that is silent, or is stamped by another clock than the images.

use super::{CameraReport, Plan, Stream};
use crate::geometry::Stamp;
use std::collections::BTreeMap;

/// A sensor is silent if the images have gone on for this long without it.
const MAX_SILENCE_S: f64 = 1.0;

/// When each of the IMU's sensors was last heard from, or else when the images began.
pub(super) struct ImuMonitor(BTreeMap<Stream, Option<Stamp>>);

impl ImuMonitor {
    pub fn new(plan: &Plan) -> Self {
        let streams = plan.modes.iter().map(|mode| mode.stream).filter(|stream| stream.is_imu());
        Self(streams.map(|stream| (stream, None)).collect())
    }

    pub fn note(&mut self, stream: Stream, stamp: Stamp) {
        self.0.entry(stream).and_modify(|last| *last = Some(stamp));
    }

    /// The warnings that hold when a depth image of this stamp arrives.
    pub fn check(&mut self, now: Stamp, report: &CameraReport) -> Vec<String> {
        let clock_of = |stream| report.streams.get(&stream)?.clock;
        let mut warnings = Vec::new();
        for (&stream, last) in &mut self.0 {
            if now.seconds_since(*last.get_or_insert(now)) > MAX_SILENCE_S {
                warnings.push(silence_warning(stream));
            } else if let (Some(own), Some(images)) = (clock_of(stream), clock_of(Stream::Depth))
                && own != images
            {
                warnings.push(
                    "the IMU is stamped by another clock than the images, so their offset is known \
                     only from when they arrive; install the SDK's kernel patches, or use its \
                     libusb build"
                        .into(),
                );
            }
        }
        warnings
    }
}

pub(super) fn silence_warning(stream: Stream) -> String {
    format!(
        "the IMU's {stream} is silent, and the images go on without it; check the permissions of \
         its device files"
    )
}

//! Describes the streams of a recording.

use crate::geometry::{Size, Stamp};

/// What a stream holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum StreamKind {
    /// Colour images.
    Colour,
    /// Depth images.
    Depth,
    /// Infrared images.
    Infrared,
    /// Angular velocities.
    Gyro,
    /// Accelerations.
    Accel,
    /// Angular velocities together with accelerations.
    Imu,
    /// Anything else.
    Other,
    /// The sensor's confidence in each depth.
    Confidence,
}

/// One stream of a source, whether or not it is tracked.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct StreamInfo {
    /// Its topic, or its name in the layout.
    pub name: String,
    /// What it holds.
    pub kind: StreamKind,
    /// The size of its images, if it has any and that is known.
    pub size: Option<Size>,
    /// How it is stored, in the recording's own words, if that is known.
    pub encoding: Option<String>,
    /// How many messages or files it has, if that is known.
    pub count: Option<usize>,
    /// Its mean rate, if that is known.
    pub rate_hz: Option<f64>,
}

impl StreamInfo {
    /// Describes a stream by its name and kind alone.
    pub fn new(name: impl Into<String>, kind: StreamKind) -> Self {
        Self { name: name.into(), kind, size: None, encoding: None, count: None, rate_hz: None }
    }

    /// Sets the count and the mean rate from these stamps, which may come in any order.
    pub fn with_stamps(self, stamps: impl IntoIterator<Item = Stamp>) -> Self {
        let mut count = 0usize;
        let mut span = None;
        for stamp in stamps {
            let (first, last) = span.unwrap_or((stamp, stamp));
            span = Some((first.min(stamp), last.max(stamp)));
            count += 1;
        }
        let seconds = span.map(|(first, last)| last.seconds_since(first)).filter(|&s| s > 0.0);
        Self { count: Some(count), rate_hz: seconds.map(|s| (count - 1) as f64 / s), ..self }
    }
}

//! A live camera's counters: the samples that it received, lost and paired.

use super::raw::{Domain, Stream};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt;

/// The counters of one stream.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct StreamReport {
    /// Distinct samples that arrived.
    pub received: u64,
    /// Their rate while the camera ran.
    pub rate_hz: f64,
    /// Gaps in the camera's frame counter: samples lost in the camera, the link or the SDK.
    pub missed: u64,
    /// Arrivals of a sample that had come before. They are ignored.
    pub repeated: u64,
    /// Colour or depth images that had no partner near enough in time.
    pub unpaired: u64,
    /// The clock of its last sample.
    pub clock: Option<Domain>,
}

/// A live camera's counters: the samples that it received, lost and paired.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CameraReport {
    /// The model.
    pub name: String,
    /// The serial number.
    pub serial: String,
    /// The USB version of the link that it was first opened on.
    pub usb: Option<String>,
    /// The streams that were asked for.
    pub streams: BTreeMap<Stream, StreamReport>,
    /// Pairs of colour and depth that were made.
    pub pairs: u64,
    /// Pairs that newer ones replaced before the pipeline took them.
    pub overtaken: u64,
    /// Images and readings that the recorder dropped. The code that records sets this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unrecorded: Option<u64>,
    /// The mean time between the two images of a pair.
    pub skew_ms: f64,
    /// How often the camera's clock wrapped.
    pub clock_wraps: usize,
    /// How often the clock stepped or changed its domain, and was corrected.
    pub clock_steps: usize,
    /// How often the camera fell silent or was unplugged.
    pub outages: usize,
    /// How often it came back.
    pub reconnections: usize,
    /// The total duration of the outages.
    pub away_s: f64,
}

/// Writes the lines of a closing summary. Counts of zero are left out.
impl fmt::Display for CameraReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nonzero = |counts: &[(u64, &str)]| -> String {
            let some = counts.iter().filter(|(count, _)| *count > 0);
            some.map(|(count, what)| format!(", {count} {what}")).collect()
        };
        let dropped = nonzero(&[(self.overtaken, "dropped before the pipeline")]);
        writeln!(f, "camera     {} pairs, {:.1} ms apart{dropped}", self.pairs, self.skew_ms)?;
        for (stream, counts) in &self.streams {
            let rest = nonzero(&[
                (counts.missed, "lost in the camera, USB or SDK"),
                (counts.unpaired, "without a partner"),
                (counts.repeated, "repeats ignored"),
            ]);
            writeln!(f, "  {stream:<15}{} at {:.1} Hz{rest}", counts.received, counts.rate_hz)?;
        }
        if let Some(clock) = self.streams.get(&Stream::Colour).and_then(|colour| colour.clock) {
            let corrections = [
                (self.clock_wraps as u64, "wraps undone"),
                (self.clock_steps as u64, "steps undone"),
            ];
            writeln!(
                f,
                "  clock          {}{}",
                format!("{clock:?}").to_lowercase(),
                nonzero(&corrections)
            )?;
        }
        if self.outages > 0 {
            let Self { outages, reconnections, away_s, .. } = self;
            writeln!(f, "  outages        {outages}, {away_s:.1} s in all, {reconnections} ended")?;
        }
        Ok(())
    }
}

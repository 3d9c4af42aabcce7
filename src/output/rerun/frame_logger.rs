//! Logs entities at the time of the current frame.

use crate::geometry::Stamp;
use rerun::log::{PendingRow, RowId};
use rerun::{AsComponents, Clear, RecordingStream, TimeCell, TimePoint};
use std::collections::BTreeSet;

pub(super) const FRAME_TIMELINE: &str = "frame";
/// Stamps from the year 2001 on are dates, and earlier ones count from the start of something.
const FIRST_DATE_NANOS: i64 = 1_000_000_000_000_000_000;

/// The viewer shows an entity's last value until the next, so this clears what a frame lacks.
pub(super) struct FrameLogger {
    stream: RecordingStream,
    now: TimePoint,
    /// The first frame decides this, since a timeline cannot change its type.
    has_dates: Option<bool>,
    /// The entities that this frame has shown.
    shown: BTreeSet<String>,
    /// The entities that the last frame showed, and this one has not yet.
    stale: BTreeSet<String>,
}

impl FrameLogger {
    pub fn new(stream: RecordingStream) -> Self {
        let now = TimePoint::from_iter([(FRAME_TIMELINE, TimeCell::from_sequence(0))]);
        Self { stream, now, has_dates: None, shown: BTreeSet::new(), stale: BTreeSet::new() }
    }

    pub fn stream(&self) -> &RecordingStream {
        &self.stream
    }

    pub fn begin_frame(&mut self, position: usize, Stamp { nanos }: Stamp) {
        let capture = if *self.has_dates.get_or_insert(nanos >= FIRST_DATE_NANOS) {
            TimeCell::from_timestamp_nanos_since_epoch(nanos)
        } else {
            TimeCell::from_duration_nanos(nanos)
        };
        let frame = TimeCell::from_sequence(position as i64);
        self.now = TimePoint::from_iter([(FRAME_TIMELINE, frame), ("capture", capture)]);
        self.stale = std::mem::take(&mut self.shown);
    }

    pub fn end_frame(&self) {
        self.stale.iter().for_each(|entity| self.clear(entity));
    }

    /// Logs what holds for this frame only.
    pub fn show(&mut self, entity: &str, data: &dyn AsComponents) {
        self.log(entity, data);
        let known = self.stale.take(entity);
        self.shown.insert(known.unwrap_or_else(|| entity.into()));
    }

    /// Whether the last frame showed `entity`, and this one has not.
    pub fn is_stale(&self, entity: &str) -> bool {
        self.stale.contains(entity)
    }

    /// Logs what holds from this frame on.
    pub fn log(&self, entity: &str, data: &dyn AsComponents) {
        self.record(entity, self.now.clone(), data);
    }

    /// Logs what holds at all times.
    pub fn log_static(&self, entity: &str, data: &dyn AsComponents) {
        self.record(entity, TimePoint::default(), data);
    }

    pub fn clear(&self, entity: &str) {
        self.log(entity, &Clear::flat());
    }

    fn record(&self, entity: &str, timepoint: TimePoint, data: &dyn AsComponents) {
        let batches = data.as_serialized_batches().into_iter();
        let components = batches.map(|batch| (batch.descriptor.component, batch)).collect();
        let row = PendingRow { row_id: RowId::new(), timepoint, components };
        // The SDK's own timelines are left out, since they only tell when this thread logged the row.
        self.stream.record_row(entity.into(), row, false);
    }
}

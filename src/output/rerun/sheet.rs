//! Logging at the time of one frame.

use crate::geometry::{Pose, Stamp};
use rerun::log::{PendingRow, RowId};
use rerun::{AsComponents, Clear, Color, RecordingStream, TimeCell, TimePoint, Transform3D};
use std::collections::BTreeSet;

pub(super) const FRAME_TIMELINE: &str = "frame";
/// Stamps from the year 2001 on are dates, and earlier ones count from the start of something.
const FIRST_DATE_NANOS: i64 = 1_000_000_000_000_000_000;

/// The viewer shows an entity's last value until the next, so this clears what a frame lacks.
pub(super) struct Sheet {
    stream: RecordingStream,
    now: TimePoint,
    /// Settled by the first frame, since a timeline cannot change its type.
    has_dates: Option<bool>,
    shown: BTreeSet<String>,
    /// What the last frame showed, and this one has not yet.
    stale: BTreeSet<String>,
}

impl Sheet {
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

    /// Whether the last frame showed it, and this one has not.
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
        // Without the SDK's own timelines, which tell only when this thread came to it.
        self.stream.record_row(entity.into(), row, false);
    }
}

pub(super) fn colour([red, green, blue]: [u8; 3]) -> Color {
    Color::from_rgb(red, green, blue)
}

pub(super) fn position(pose: &Pose) -> [f32; 3] {
    pose.translation.vector.cast::<f32>().into()
}

/// Places an entity in its parent.
pub(super) fn transform(parent_from_child: &Pose) -> Transform3D {
    let xyzw = parent_from_child.rotation.coords.cast::<f32>().into();
    Transform3D::from_translation(position(parent_from_child))
        .with_quaternion(rerun::Quaternion::from_xyzw(xyzw))
}

/// Whether a change of pose can be seen: 2 mm, at the camera or at a wall.
pub(super) fn visible_move_m(from: &Pose, to: &Pose) -> Option<f64> {
    const WALL_M: f64 = 3.0;
    let change = from.inv_mul(to);
    let moved_m = change.translation.vector.norm() + WALL_M * change.rotation.angle();
    (moved_m > 0.002).then_some(moved_m)
}

//! Records a camera on a thread of its own, and drops what the disk cannot keep up with.

use super::{McapWriter, RecordingError};
use crate::source::{Raw, RawCalibration, SourceInfo};
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The queue holds about a second of every stream at 848x480.
pub(super) const QUEUE_BYTES: usize = 96 << 20;

/// This holds the IMU's readings for longer than a stalled disk is waited for.
const IMU_BYTES: usize = 1 << 20;

/// The longest wait in the queue. Killing the process loses at most this and one flush period.
const MAX_QUEUE_AGE: Duration = Duration::from_millis(700);

/// A queue that is too old is trimmed to this age. Trimming less would split colour from its depth.
const TRIMMED_QUEUE_AGE: Duration = Duration::from_millis(450);

const FLUSH_PERIOD: Duration = Duration::from_millis(250);

/// A write that blocks for this long has stalled. A disk that is only spinning up takes less.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

/// The progress of a recording.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RecorderStatus {
    /// How many images and IMU samples were written.
    pub written: usize,
    /// How many of those were depth images.
    pub frames: usize,
    /// How many images and IMU samples were dropped, because the queue was full or too old.
    pub dropped: usize,
    /// The size of the data in the queue.
    pub queued_bytes: usize,
    /// The length of the file.
    pub bytes: u64,
    /// The mean rate at which the file has grown.
    pub bytes_per_s: f64,
    /// The free space on the file's disk, if that is known.
    pub free_bytes: Option<u64>,
    /// Why the recording ended early, if it did. What was written until then can be read.
    pub stopped: Option<String>,
}

/// Writes a camera's streams to an MCAP file without ever making the caller wait.
///
/// Clones share one recording. It is closed by [`Self::finish`], or when the last clone is dropped.
#[derive(Clone)]
pub struct Recorder(Arc<CloseOnDrop>);

/// Closes the recording when the last `Recorder` goes. The writing thread does not hold it.
struct CloseOnDrop {
    queue: Arc<WriteQueue>,
}

/// Carries measurements to the writing thread, and the status back.
struct WriteQueue {
    path: PathBuf,
    stall_timeout: Duration,
    state: Mutex<QueueState>,
    changed: Condvar,
}

#[derive(Default)]
struct QueueState {
    /// The measurements to write, each with the time at which it was offered.
    waiting: VecDeque<(Instant, Raw)>,
    status: RecorderStatus,
    /// When the writing thread began its current write. `None` while it waits for work.
    busy_since: Option<Instant>,
    /// Whether new measurements are refused.
    closing: bool,
    /// Whether the writing thread has finished the file.
    closed: bool,
}

impl Recorder {
    /// Creates a file for the streams of `source`. An existing file is an error, unless `force` is set.
    pub fn create(
        path: impl AsRef<Path>,
        force: bool,
        source: &SourceInfo,
        infrared: Option<RawCalibration>,
    ) -> Result<Self, RecordingError> {
        let writer = McapWriter::create(&path, force, source, infrared)?;
        Self::spawn(writer, path.as_ref(), STALL_TIMEOUT)
    }

    pub(super) fn spawn(
        writer: McapWriter,
        path: &Path,
        stall_timeout: Duration,
    ) -> Result<Self, RecordingError> {
        let queue = Arc::new(WriteQueue {
            path: path.into(),
            stall_timeout,
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        let recorder = Self(Arc::new(CloseOnDrop { queue: queue.clone() }));
        let thread = std::thread::Builder::new().name("recorder".into());
        thread.spawn(move || queue.run(writer)).map_err(|e| RecordingError::write(path, e))?;
        Ok(recorder)
    }

    /// Queues a measurement, or counts it as dropped. Does nothing once the recording has ended.
    pub fn offer(&self, raw: Raw) {
        let queue = &self.0.queue;
        let mut state = queue.state();
        if state.closing {
            return;
        }
        // The IMU's readings are tiny and cannot be bridged, so they have room that images have not.
        let room = if raw.imu_sample().is_some() { QUEUE_BYTES + IMU_BYTES } else { QUEUE_BYTES };
        if state.status.queued_bytes + bytes_of(&raw) > room {
            state.status.dropped += 1;
        } else {
            state.status.queued_bytes += bytes_of(&raw);
            state.waiting.push_back((Instant::now(), raw));
            queue.changed.notify_all();
        }
    }

    /// Returns the progress so far.
    pub fn status(&self) -> RecorderStatus {
        self.0.queue.state().status.clone()
    }

    /// Writes what is queued and closes the file. It gives up on a stalled disk after ten seconds.
    pub fn finish(self) -> RecorderStatus {
        self.0.queue.close()
    }
}

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.queue.close();
    }
}

impl WriteQueue {
    /// Locks the state. This also detects a stall, which the blocked writing thread cannot report.
    fn state(&self) -> MutexGuard<'_, QueueState> {
        let mut state = self.state.lock();
        let stalled = state.busy_since.is_some_and(|since| since.elapsed() > self.stall_timeout);
        if stalled && state.status.stopped.is_none() {
            let path = self.path.display();
            let seconds = self.stall_timeout.as_secs_f32();
            state.stop(format!("{path}: the disk took nothing for {seconds} s; use a faster one"));
        }
        state
    }

    fn close(&self) -> RecorderStatus {
        loop {
            let mut state = self.state();
            if !std::mem::replace(&mut state.closing, true) {
                self.changed.notify_all();
            }
            if state.closed || state.status.stopped.is_some() {
                return state.status.clone();
            }
            self.changed.wait_for(&mut state, FLUSH_PERIOD);
        }
    }

    fn run(&self, mut writer: McapWriter) {
        let written = self.drain(&mut writer);
        let bytes = writer.bytes();
        // After a failed write the file is closed already; after a refused stamp it is not.
        let finished = writer.finish();
        let mut state = self.state();
        state.status.bytes = *finished.as_ref().unwrap_or(&bytes);
        if let Err(error) = written.and(finished) {
            state.stop(error.to_string());
        }
        state.closed = true;
        state.busy_since = None;
        self.changed.notify_all();
    }

    fn drain(&self, writer: &mut McapWriter) -> Result<(), RecordingError> {
        let started = Instant::now();
        let mut last_flush = started;
        loop {
            let mut state = self.state();
            state.busy_since = None;
            let idle = |state: &mut QueueState| state.waiting.is_empty() && !state.closing;
            let until_flush = FLUSH_PERIOD.saturating_sub(last_flush.elapsed());
            self.changed.wait_while_for(&mut state, idle, until_flush);
            state.busy_since = Some(Instant::now());
            let next = state.next();
            if next.is_none() && state.closing {
                return Ok(());
            }
            drop(state);

            if let Some(raw) = next {
                writer.write(&raw)?;
                let status = &mut self.state().status;
                status.written += 1;
                status.frames += usize::from(matches!(raw, Raw::Depth { .. }));
            }
            if last_flush.elapsed() >= FLUSH_PERIOD {
                last_flush = Instant::now();
                writer.flush()?;
                let free_bytes = fs4::available_space(&self.path).ok();
                let status = &mut self.state().status;
                status.bytes = writer.bytes();
                status.free_bytes = free_bytes;
                status.bytes_per_s = status.bytes as f64 / started.elapsed().as_secs_f64();
            }
        }
    }
}

impl QueueState {
    /// Takes the next measurement to write. Stale images are dropped first, except while closing.
    fn next(&mut self) -> Option<Raw> {
        let is_old = |since: &Instant, age| since.elapsed() > age;
        if !self.closing
            && self.waiting.front().is_some_and(|(since, _)| is_old(since, MAX_QUEUE_AGE))
        {
            let Self { waiting, status, .. } = self;
            waiting.retain(|(since, raw)| {
                let is_stale = raw.imu_sample().is_none() && is_old(since, TRIMMED_QUEUE_AGE);
                if is_stale {
                    status.dropped += 1;
                    status.queued_bytes -= bytes_of(raw);
                }
                !is_stale
            });
        }
        self.pop()
    }

    fn pop(&mut self) -> Option<Raw> {
        let (_, raw) = self.waiting.pop_front()?;
        self.status.queued_bytes -= bytes_of(&raw);
        Some(raw)
    }

    fn stop(&mut self, reason: String) {
        self.status.stopped.get_or_insert(reason);
        self.status.dropped += std::mem::take(&mut self.waiting).len();
        self.status.queued_bytes = 0;
        self.closing = true;
    }
}

fn bytes_of(raw: &Raw) -> usize {
    size_of::<Raw>()
        + match raw {
            Raw::Colour { image, .. } => size_of_val(image.pixels()),
            Raw::Depth { image, .. } => size_of_val(image.pixels()),
            Raw::Infrared { image, .. } => size_of_val(image.pixels()),
            Raw::Gyro { .. } | Raw::Accel { .. } => 0,
        }
}

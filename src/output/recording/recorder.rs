//! Records a camera on a thread of its own, dropping what the disk cannot take.

use super::{McapWriter, RecordingError};
use crate::source::{Raw, RawCalibration, SourceInfo};
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// About a second of every stream at 848x480.
pub(super) const QUEUE_BYTES: usize = 96 << 20;

/// The longest wait in the queue. With the time between flushes, it is what a kill can cost.
const MOST_WAIT: Duration = Duration::from_millis(700);

/// A queue that is too old is cut back to this. Cutting less would part colour from its depth.
const WAIT_AFTER_CUT: Duration = Duration::from_millis(450);

const FLUSH_EVERY: Duration = Duration::from_millis(250);

/// A disk that takes nothing for this long has stalled. One that spins up needs less.
const PATIENCE: Duration = Duration::from_secs(10);

/// How a recording is going.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RecorderStatus {
    /// Images and IMU readings that were written.
    pub written: usize,
    /// The depth images among them.
    pub frames: usize,
    /// Images and IMU readings that found the queue full, or waited too long in it.
    pub dropped: usize,
    /// What waits in the queue.
    pub queued_bytes: usize,
    /// The length of the file.
    pub bytes: u64,
    /// The file's mean growth.
    pub bytes_per_s: f64,
    /// The room left on its disk, if that is known.
    pub free_bytes: Option<u64>,
    /// Why the recording ended early, if it did. What was written until then can be read.
    pub stopped: Option<String>,
}

/// Writes a camera's streams to an MCAP file without ever making the caller wait.
///
/// Clones share one recording. It is closed by [`Self::finish`], or when the last is dropped.
#[derive(Clone)]
pub struct Recorder(Arc<Owner>);

struct Owner(Arc<Shared>);

struct Shared {
    path: PathBuf,
    patience: Duration,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Each with the time when it was offered.
    queue: VecDeque<(Instant, Raw)>,
    status: RecorderStatus,
    /// Since when the thread has been at its present write.
    busy_since: Option<Instant>,
    closing: bool,
    closed: bool,
}

impl Recorder {
    /// Starts a file for the streams of `source`. One that exists is an error, unless `force` is set.
    pub fn create(
        path: impl AsRef<Path>,
        force: bool,
        source: &SourceInfo,
        infrared: Option<RawCalibration>,
    ) -> Result<Self, RecordingError> {
        Self::over(McapWriter::create(&path, force, source, infrared)?, path.as_ref(), PATIENCE)
    }

    pub(super) fn over(
        writer: McapWriter,
        path: &Path,
        patience: Duration,
    ) -> Result<Self, RecordingError> {
        let (state, changed) = Default::default();
        let shared = Arc::new(Shared { path: path.into(), patience, state, changed });
        let recorder = Self(Arc::new(Owner(shared.clone())));
        let thread = std::thread::Builder::new().name("recorder".into());
        thread.spawn(move || shared.run(writer)).map_err(|e| RecordingError::write(path, e))?;
        Ok(recorder)
    }

    /// Queues a measurement, or counts it as dropped. Does nothing once the recording has ended.
    pub fn offer(&self, raw: Raw) {
        let shared = &self.0.0;
        let mut state = shared.state();
        if state.closing {
            return;
        }
        if state.status.queued_bytes + bytes_of(&raw) > QUEUE_BYTES {
            state.status.dropped += 1;
        } else {
            state.status.queued_bytes += bytes_of(&raw);
            state.queue.push_back((Instant::now(), raw));
            shared.changed.notify_all();
        }
    }

    /// How it is going.
    pub fn status(&self) -> RecorderStatus {
        self.0.0.state().status.clone()
    }

    /// Writes what is queued and closes the file. A stalled disk is given up after ten seconds.
    pub fn finish(self) -> RecorderStatus {
        self.0.0.close()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Shared {
    /// Whoever looks also notices a stall, since the stalled thread cannot.
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        let stalled = state.busy_since.is_some_and(|since| since.elapsed() > self.patience);
        if stalled && state.status.stopped.is_none() {
            let (path, seconds) = (self.path.display(), self.patience.as_secs_f32());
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
            self.changed.wait_for(&mut state, FLUSH_EVERY);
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
        (state.closed, state.busy_since) = (true, None);
        self.changed.notify_all();
    }

    fn drain(&self, writer: &mut McapWriter) -> Result<(), RecordingError> {
        let started = Instant::now();
        let mut flushed = started;
        loop {
            let mut state = self.state();
            state.busy_since = None;
            let idle = |state: &mut State| state.queue.is_empty() && !state.closing;
            let until_flush = FLUSH_EVERY.saturating_sub(flushed.elapsed());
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
            if flushed.elapsed() >= FLUSH_EVERY {
                flushed = Instant::now();
                writer.flush()?;
                let free_bytes = fs4::available_space(&self.path).ok();
                let status = &mut self.state().status;
                (status.bytes, status.free_bytes) = (writer.bytes(), free_bytes);
                status.bytes_per_s = status.bytes as f64 / started.elapsed().as_secs_f64();
            }
        }
    }
}

impl State {
    /// What to write next. The file is kept close to the present, until no more is to come.
    fn next(&mut self) -> Option<Raw> {
        let waited = |state: &Self| state.queue.front().map(|(since, _)| since.elapsed());
        if !self.closing && waited(self) > Some(MOST_WAIT) {
            while waited(self) > Some(WAIT_AFTER_CUT) {
                self.status.dropped += usize::from(self.pop().is_some());
            }
        }
        self.pop()
    }

    fn pop(&mut self) -> Option<Raw> {
        let (_, raw) = self.queue.pop_front()?;
        self.status.queued_bytes -= bytes_of(&raw);
        Some(raw)
    }

    fn stop(&mut self, why: String) {
        self.status.stopped.get_or_insert(why);
        self.status.dropped += std::mem::take(&mut self.queue).len();
        (self.status.queued_bytes, self.closing) = (0, true);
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

//! Records a camera's streams to one file after another, while the camera keeps running.

use crate::app::terminal::print;
use bundleflow::output::{Recorder, RecorderStatus, RecordingError};
use bundleflow::source::camera::Opened;
use bundleflow::source::{Raw, RawCalibration, SourceInfo};
use indicatif::HumanBytes;
use parking_lot::{Mutex, MutexGuard};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A file that is being written, or has been.
#[derive(Clone)]
pub struct RecordedFile {
    pub path: PathBuf,
    pub status: RecorderStatus,
}

impl RecordedFile {
    /// Prints the file's line of the closing summary, and then fails if it ended early.
    pub fn print_summary(&self) -> anyhow::Result<()> {
        let RecorderStatus { frames, bytes, dropped, stopped, .. } = &self.status;
        let dropped = match dropped {
            0 => String::new(),
            count => format!(", {count} images or readings dropped before the disk"),
        };
        let path = self.path.display();
        print(&format!("recording  {path}: {frames} frames, {}{dropped}\n", HumanBytes(*bytes)))?;
        if let Some(cause) = stopped {
            anyhow::bail!("the recording stopped early, but what it holds can be read: {cause}");
        }
        Ok(())
    }
}

/// A handle: clones share one recorder.
#[derive(Clone)]
pub struct CameraRecorder(Arc<RecorderState>);

struct RecorderState {
    info: SourceInfo,
    infrared: Option<RawCalibration>,
    /// The capture thread takes this lock, so it is never held while waiting for the disk.
    open: Mutex<Option<OpenFile>>,
    /// This lock is held while a file is created or finished, so that those never overlap.
    finished: Mutex<FinishedFiles>,
}

struct OpenFile {
    path: PathBuf,
    recorder: Recorder,
    has_dropped: bool,
    has_stopped: bool,
}

#[derive(Default)]
struct FinishedFiles {
    files: Vec<RecordedFile>,
    /// Whether the run has ended, so that no other file may begin.
    is_closed: bool,
}

impl CameraRecorder {
    pub fn new(camera: &Opened) -> Self {
        Self(Arc::new(RecorderState {
            info: camera.own_info(),
            infrared: camera.infrared(),
            open: Mutex::default(),
            finished: Mutex::default(),
        }))
    }

    /// Finishes the open file, if any, and creates another. It does nothing after [`Self::close`].
    pub fn start(&self, path: &Path, replace: bool) -> Result<(), RecordingError> {
        let finished = self.finish_open_file();
        if finished.is_closed {
            return Ok(());
        }
        let recorder = Recorder::create(path, replace, &self.0.info, self.0.infrared)?;
        *self.0.open.lock() =
            Some(OpenFile { path: path.into(), recorder, has_dropped: false, has_stopped: false });
        Ok(())
    }

    /// Queues a sample without blocking. Returns a warning at a file's first drop, and if it fails.
    pub fn offer(&self, raw: Raw) -> Option<String> {
        let mut open = self.0.open.lock();
        let file = open.as_mut().filter(|file| !file.has_stopped)?;
        file.recorder.offer(raw);
        let status = file.recorder.status();
        if let Some(cause) = status.stopped {
            file.has_stopped = true;
            return Some(format!("the recording has stopped: {cause}"));
        }
        if status.dropped > 0 && !file.has_dropped {
            file.has_dropped = true;
            return Some("the recording drops frames; use a faster disk or a lower --fps".into());
        }
        None
    }

    /// The file that is being written.
    pub fn current(&self) -> Option<RecordedFile> {
        let open = self.0.open.lock();
        let file = open.as_ref()?;
        Some(RecordedFile { path: file.path.clone(), status: file.recorder.status() })
    }

    /// Finishes the open file, which waits for the disk, and returns every file written so far.
    pub fn stop(&self) -> Vec<RecordedFile> {
        self.finish_open_file().files.clone()
    }

    /// Stops, and refuses to start again.
    pub fn close(&self) -> Vec<RecordedFile> {
        self.0.finished.lock().is_closed = true;
        self.stop()
    }

    fn finish_open_file(&self) -> MutexGuard<'_, FinishedFiles> {
        let mut finished = self.0.finished.lock();
        let open = self.0.open.lock().take();
        if let Some(OpenFile { path, recorder, .. }) = open {
            finished.files.push(RecordedFile { path, status: recorder.finish() });
        }
        finished
    }
}

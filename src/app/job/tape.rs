//! A camera's recorder, which can be started and stopped while it runs.

use bundleflow::output::{Recorder, RecorderStatus, RecordingError};
use bundleflow::source::camera::Opened;
use bundleflow::source::{Raw, RawCalibration, SourceInfo};
use parking_lot::{Mutex, MutexGuard};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// One file, and how writing it goes or went.
#[derive(Clone)]
pub struct Take {
    pub path: PathBuf,
    pub status: RecorderStatus,
}

struct Rolling {
    path: PathBuf,
    recorder: Recorder,
    has_dropped: bool,
    has_stopped: bool,
}

/// Clones share the recorder.
#[derive(Clone)]
pub struct Tape(Arc<Deck>);

struct Deck {
    camera: (SourceInfo, Option<RawCalibration>),
    /// Never held while the disk is waited for, since the capture thread takes it.
    rolling: Mutex<Option<Rolling>>,
    /// Held while a file is begun or ended, so that those take turns.
    shelf: Mutex<Shelf>,
}

#[derive(Default)]
struct Shelf {
    takes: Vec<Take>,
    is_closed: bool,
}

impl Tape {
    pub fn new(camera: &Opened) -> Self {
        let camera = (camera.own_info(), camera.infrared());
        Self(Arc::new(Deck { camera, rolling: Mutex::default(), shelf: Mutex::default() }))
    }

    fn rolling(&self) -> MutexGuard<'_, Option<Rolling>> {
        self.0.rolling.lock()
    }

    /// Ends the file that is being written, if any, and begins another unless it is closed.
    pub fn start(&self, path: &Path, replace: bool) -> Result<(), RecordingError> {
        let shelf = self.shelve();
        if shelf.is_closed {
            return Ok(());
        }
        let recorder = Recorder::create(path, replace, &self.0.camera.0, self.0.camera.1)?;
        *self.rolling() =
            Some(Rolling { path: path.into(), recorder, has_dropped: false, has_stopped: false });
        Ok(())
    }

    /// Never waits. Gives a warning the first time that a file drops frames, and when it fails.
    pub fn offer(&self, raw: Raw) -> Option<String> {
        let mut rolling = self.rolling();
        let rolling = rolling.as_mut().filter(|rolling| !rolling.has_stopped)?;
        rolling.recorder.offer(raw);
        let status = rolling.recorder.status();
        if let Some(why) = status.stopped {
            rolling.has_stopped = true;
            return Some(format!("the recording has stopped: {why}"));
        }
        let is_news = status.dropped > 0 && !std::mem::replace(&mut rolling.has_dropped, true);
        is_news.then(|| "the recording drops frames; use a faster disk or a lower --fps".into())
    }

    /// The file that is being written.
    pub fn current(&self) -> Option<Take> {
        let rolling = self.rolling();
        rolling.as_ref().map(|now| Take { path: now.path.clone(), status: now.recorder.status() })
    }

    /// Ends that file, which waits for the disk, and gives all that have been written.
    pub fn stop(&self) -> Vec<Take> {
        self.shelve().takes.clone()
    }

    /// Stops for good.
    pub fn close(&self) -> Vec<Take> {
        self.0.shelf.lock().is_closed = true;
        self.stop()
    }

    fn shelve(&self) -> MutexGuard<'_, Shelf> {
        let (mut shelf, last) = (self.0.shelf.lock(), self.rolling().take());
        shelf
            .takes
            .extend(last.map(|last| Take { path: last.path, status: last.recorder.finish() }));
        shelf
    }
}

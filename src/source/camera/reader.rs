//! The thread that calls the driver. An SDK can block for many seconds, so no other thread
//! calls it.

use super::{Camera, CameraError, Sample};
use crossbeam::channel::{Receiver, RecvTimeoutError, bounded};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// How often a waiting thread checks whether it should stop.
pub(super) const POLL_PERIOD: Duration = Duration::from_millis(50);
/// How long a driver may take to open a camera, for all its plans together.
pub(super) const OPEN_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a camera may take to close before its thread is abandoned.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// The result of one call of [`Camera::wait`].
pub(super) struct Batch {
    pub arrival: Instant,
    pub samples: Vec<Sample>,
    pub warning: Option<String>,
}

/// The handle of a reader thread. Dropping it closes the camera.
pub(super) struct Reader {
    pub batches: Receiver<Result<Batch, CameraError>>,
    should_stop: Arc<AtomicBool>,
}

/// The channel on which the result of opening the camera arrives.
pub(super) type Opening<T> = Receiver<Result<T, CameraError>>;

impl Reader {
    /// Starts a thread that calls `open`, and then reads the camera until it fails.
    pub fn spawn<T: Send + 'static>(
        open: impl FnOnce() -> Result<(Box<dyn Camera>, T), CameraError> + Send + 'static,
    ) -> Result<(Self, Opening<T>), CameraError> {
        let (to_opener, opening) = bounded(1);
        let (to_session, batches) = bounded(32);
        let reader = Self { batches, should_stop: Arc::default() };
        let should_stop = reader.should_stop.clone();
        let read = move || {
            let (mut camera, opened) = match open() {
                Ok(opened) => opened,
                Err(error) => return drop(to_opener.send(Err(error))),
            };
            let mut is_running = to_opener.send(Ok(opened)).is_ok();
            while is_running && !should_stop.load(Ordering::Relaxed) {
                let batch = camera.wait(2 * POLL_PERIOD).map(|samples| Batch {
                    arrival: Instant::now(),
                    samples,
                    warning: camera.warning(),
                });
                is_running = batch.is_ok();
                is_running &= to_session.send(batch).is_ok();
            }
        };
        std::thread::Builder::new()
            .name("camera".into())
            .spawn(read)
            .map_err(CameraError::Thread)?;
        Ok((reader, opening))
    }
}

impl Drop for Reader {
    /// Waits briefly for the camera to close, since an SDK can crash if the program ends under it.
    /// If the driver is stuck, the camera closes when the call returns.
    fn drop(&mut self) {
        self.should_stop.store(true, Ordering::Relaxed);
        let deadline = Instant::now() + CLOSE_TIMEOUT;
        while self.batches.recv_deadline(deadline).is_ok() {}
    }
}

/// The error of a driver that neither opened a camera nor said why.
pub(super) fn no_answer_error(error: RecvTimeoutError) -> CameraError {
    CameraError::Driver(match error {
        RecvTimeoutError::Timeout => "the driver does not answer; replug the camera".into(),
        RecvTimeoutError::Disconnected => "the driver crashed".into(),
    })
}

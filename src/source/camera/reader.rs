//! The thread that calls the driver. An SDK can block for many seconds, so none waits on it.

use super::{Camera, CameraError, Sample};
use crossbeam::channel::{Receiver, RecvTimeoutError, bounded};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// How soon a thread notices that it is no longer wanted.
pub(super) const TICK: Duration = Duration::from_millis(50);
/// How long a camera gets to close before it is left behind.
const CLOSING: Duration = Duration::from_secs(1);

pub(super) struct Batch {
    pub arrival: Instant,
    pub samples: Vec<Sample>,
    pub warning: Option<String>,
}

/// One opening of a camera, which ends when this is dropped.
pub(super) struct Reader {
    pub batches: Receiver<Result<Batch, CameraError>>,
    unwanted: Arc<AtomicBool>,
}

/// Where the result of opening will arrive.
pub(super) type Opening<T> = Receiver<Result<T, CameraError>>;

impl Reader {
    pub fn spawn<T: Send + 'static>(
        open: impl FnOnce() -> Result<(Box<dyn Camera>, T), CameraError> + Send + 'static,
    ) -> Result<(Self, Opening<T>), CameraError> {
        let ((to_opener, opening), (to_session, batches)) = (bounded(1), bounded(32));
        let reader = Self { batches, unwanted: Arc::default() };
        let unwanted = reader.unwanted.clone();
        let read = move || {
            let (mut camera, opened) = match open() {
                Ok(opened) => opened,
                Err(error) => return drop(to_opener.send(Err(error))),
            };
            let mut goes_on = to_opener.send(Ok(opened)).is_ok();
            while goes_on && !unwanted.load(Ordering::Relaxed) {
                let batch = camera.wait(2 * TICK).map(|samples| Batch {
                    arrival: Instant::now(),
                    samples,
                    warning: camera.warning(),
                });
                goes_on = batch.is_ok();
                goes_on &= to_session.send(batch).is_ok();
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
    /// A driver that is stuck closes it when it returns.
    fn drop(&mut self) {
        self.unwanted.store(true, Ordering::Relaxed);
        let deadline = Instant::now() + CLOSING;
        while self.batches.recv_deadline(deadline).is_ok() {}
    }
}

/// The error of a driver that neither opened a camera nor said why.
pub(super) fn no_answer(error: RecvTimeoutError) -> CameraError {
    CameraError::Driver(match error {
        RecvTimeoutError::Timeout => "the driver does not answer; replug the camera".into(),
        RecvTimeoutError::Disconnected => "the driver crashed".into(),
    })
}

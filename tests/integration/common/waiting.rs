//! Waiting for events. No test asserts how long one takes, except to tell a hang.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

/// Far longer than any wait takes on a loaded machine.
pub const HANG_TIMEOUT: Duration = Duration::from_secs(300);

/// Far longer than [`HANG_TIMEOUT`], so that code which waits it out fails as a hang.
pub const FOREVER: Duration = Duration::from_secs(3600);

/// Polls `condition`, and returns whether it held before the hang timeout.
#[must_use]
pub fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !condition() {
        if began.elapsed() > HANG_TIMEOUT {
            return false;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    true
}

/// Runs `work` on a thread of its own, and fails if it has not returned by the hang timeout.
#[track_caller]
pub fn without_hanging<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, result) = mpsc::channel();
    let thread = std::thread::spawn(move || drop(sender.send(work())));
    match result.recv_timeout(HANG_TIMEOUT) {
        Ok(value) => value,
        Err(RecvTimeoutError::Timeout) => panic!("no result after {HANG_TIMEOUT:?}"),
        Err(RecvTimeoutError::Disconnected) => {
            std::panic::resume_unwind(thread.join().unwrap_err())
        }
    }
}

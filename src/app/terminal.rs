//! Standard output and standard error. Neither panics on a closed pipe, so a run is still saved.

use anyhow::Context;
use indicatif::{ProgressBar, WeakProgressBar};
use parking_lot::Mutex;
use std::io::{ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering};

static CURRENT_BAR: Mutex<Option<WeakProgressBar>> = Mutex::new(None);

static IS_STREAMING: AtomicBool = AtomicBool::new(false);

/// Keeps standard output for [`stream`] from now on.
pub fn reserve_stdout() {
    IS_STREAMING.store(true, Ordering::Relaxed);
}

/// Prints a line for another program. Returns whether that is still reading.
pub fn stream(line: &str) -> anyhow::Result<bool> {
    match std::io::stdout().write_all(line.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot print the stream"),
    }
}

/// Prints a command's result to standard output, unless that is reserved.
pub fn print(text: &str) -> anyhow::Result<()> {
    if IS_STREAMING.load(Ordering::Relaxed) {
        print_to_stderr(text.trim_end());
        return Ok(());
    }
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot print the result"),
    }
}

/// Prints a line above the progress bar, if there is one.
pub fn print_to_stderr(line: &str) {
    let write = || _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
    let bar = CURRENT_BAR.lock().as_ref().and_then(WeakProgressBar::upgrade);
    match bar {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Makes a progress bar that stays below all later lines. Without a `length` it only counts.
pub fn progress_bar(length: Option<usize>) -> ProgressBar {
    let bar = length.map_or_else(ProgressBar::no_length, |length| ProgressBar::new(length as u64));
    *CURRENT_BAR.lock() = Some(bar.downgrade());
    bar
}

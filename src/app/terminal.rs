//! Standard output and standard error. Neither panics on a closed pipe, so a run is still saved.

use anyhow::Context;
use indicatif::{ProgressBar, WeakProgressBar};
use parking_lot::Mutex;
use std::io::{ErrorKind, Write};

static CURRENT_BAR: Mutex<Option<WeakProgressBar>> = Mutex::new(None);

/// Prints a command's result to standard output.
pub fn print(text: &str) -> anyhow::Result<()> {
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

//! Ctrl-C and SIGTERM. During a run the first signal stops and saves it. Any other removes the files
//! that are unfinished, and exits at once.

use anyhow::Context;
use bundleflow::output::Unfinished;
use bundleflow::pipeline::Stop;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

/// The status that shells give a program which Ctrl-C ended.
const INTERRUPTED: i32 = 130;

static HAS_RUN_TO_SAVE: AtomicBool = AtomicBool::new(false);

/// The stop that the first signal requests, once [`catch`] has been called.
pub fn stop() -> &'static Stop {
    static STOP: LazyLock<Stop> = LazyLock::new(Stop::default);
    &STOP
}

pub fn install() -> anyhow::Result<()> {
    let mut is_first = true;
    let handler = move || {
        let has_run = has_run_to_save();
        if has_run && std::mem::take(&mut is_first) {
            return stop().request();
        }
        Unfinished::remove_all_for_exit();
        std::process::exit(if has_run { 1 } else { INTERRUPTED });
    };
    let is_under_nohup = ignore_hangup();
    ctrlc::set_handler(handler).context("cannot catch Ctrl-C")?;
    if is_under_nohup {
        ignore_hangup();
    }
    Ok(())
}

/// Returns whether SIGHUP was ignored already.
fn ignore_hangup() -> bool {
    // SAFETY: ignoring a signal installs no handler.
    #[cfg(unix)]
    return unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) } == libc::SIG_IGN;
    #[cfg(not(unix))]
    false
}

pub fn has_run_to_save() -> bool {
    HAS_RUN_TO_SAVE.load(Ordering::Relaxed)
}

/// From now on, the first signal only requests the stop.
pub fn catch() -> &'static Stop {
    HAS_RUN_TO_SAVE.store(true, Ordering::Relaxed);
    stop()
}

//! Ctrl-C and SIGTERM: the first signal stops the run and saves it, and the second exits at once.

use anyhow::Context;
use bundleflow::pipeline::Stop;
use std::sync::LazyLock;

/// The stop that the first signal requests, once [`catch`] has been called.
pub fn stop() -> &'static Stop {
    static STOP: LazyLock<Stop> = LazyLock::new(Stop::default);
    &STOP
}

/// Installs the signal handler. Until then there is nothing to save, and a signal ends the program.
pub fn catch() -> anyhow::Result<&'static Stop> {
    let mut pressed = false;
    let handler = move || {
        if std::mem::replace(&mut pressed, true) {
            std::process::exit(1);
        }
        stop().request();
    };
    match ctrlc::set_handler(handler) {
        Err(ctrlc::Error::MultipleHandlers) => Ok(stop()),
        set => set.map(|()| stop()).context("cannot catch Ctrl-C"),
    }
}

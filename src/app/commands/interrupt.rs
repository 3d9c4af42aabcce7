//! Ctrl-C and SIGTERM: the first ends the program's work in order, and the second ends it at once.

use anyhow::Context;
use bundleflow::pipeline::Stop;
use std::sync::LazyLock;

/// What the first one requests, once they are caught.
pub fn stop() -> &'static Stop {
    static STOP: LazyLock<Stop> = LazyLock::new(Stop::default);
    &STOP
}

/// Catches them from now on. Until then there is nothing to save, and they end the program.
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

//! The library's warnings, kept until Python takes them. No thread of the library ever needs the GIL.

use crate::errors::in_python;
use parking_lot::Mutex;
use pyo3::prelude::*;
use std::io;
use tracing_subscriber::filter::LevelFilter;

const MAX_LINES: usize = 1000;

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn warn(line: impl std::fmt::Display) {
    let mut lines = LINES.lock();
    if lines.len() < MAX_LINES {
        lines.push(in_python(line));
    }
}

struct Writer;

impl io::Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        warn(String::from_utf8_lossy(line).trim());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start() {
    let plain = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    // It fails only if this module has been initialised before.
    _ = plain.with_max_level(LevelFilter::WARN).with_writer(|| Writer).try_init();
}

#[pyfunction]
pub fn take_log() -> Vec<String> {
    std::mem::take(&mut LINES.lock())
}

//! One timing, and how it is measured.

use crate::output::Percentiles;
use crate::vision::device;
use std::time::{Duration, Instant};

/// One timing.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Row {
    /// Its name, such as `frame_full`.
    pub key: String,
    /// The median, unless the name says otherwise.
    pub milliseconds: f64,
    /// What was timed, and what it found.
    pub work: String,
}

/// Repeats `work` for about half a second, passing the repeat's number, and returns the median.
pub(super) fn median_ms(mut work: impl FnMut(usize) -> device::Result<()>) -> device::Result<f64> {
    work(0)?;
    let began = Instant::now();
    let mut times = Vec::new();
    while times.len() < 5 || times.len() < 500 && began.elapsed() < Duration::from_millis(500) {
        let start = Instant::now();
        work(times.len())?;
        times.push(start.elapsed());
    }
    Ok(Percentiles::of(times).median)
}

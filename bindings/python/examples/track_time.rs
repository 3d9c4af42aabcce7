//! Times `Tracker::track` on frames that it is handed without a copy, to set beside `track_time.py`.

use bundleflow::source::{self, CalibrationOverride};
use bundleflow::{Backend, Options, Settings, Tracker};
use std::error::Error;
use std::time::Instant;

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: track_time RECORDING")?;
    let mut recording = source::open(path, &CalibrationOverride::NONE)?;
    let (calibration, size) = (recording.info().calibration, recording.info().size);
    let frames = std::iter::from_fn(|| recording.next_frame());
    let frames = Vec::from_iter(frames.map(|frame| (frame.stamp, frame.decode())));
    let backend = Backend::cuda().unwrap_or_else(|_| Backend::cpu());
    let mut tracker =
        Tracker::start(calibration, size, &backend, &Settings::default(), Options::default())?;
    let mut times = Vec::new();
    for (stamp, image) in frames {
        let began = Instant::now();
        tracker.track(stamp, image?)?;
        times.push(began.elapsed());
    }
    let timed =
        times.get_mut(5..).filter(|own| !own.is_empty()).ok_or("there are too few frames")?;
    timed.sort();
    println!("{:.3} ms on {}", 1e3 * timed[timed.len() / 2].as_secs_f64(), backend.name());
    Ok(())
}

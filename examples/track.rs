//! Tracks frames from a camera of your own, for which a generated scene stands in here.
//!
//! `cargo run --release --example track [MAP.bfmap]` also saves the map, if given a name for it.

use bundleflow::synth::Scene;
use bundleflow::{
    Backend, Calibration, FrameReport, Image, Intrinsics, Options, RgbdImage, Settings, Size,
    Stamp, Tracker,
};
use std::error::Error;

const SIZE: Size = Size::new(640, 480);
const FRAMES: usize = 90;

/// What a driver gives: nanoseconds, then RGB and depth by rows from the top.
fn grab(camera: &Scene, frame: usize) -> (i64, Vec<[u8; 3]>, Vec<u16>) {
    let image = camera.render(frame);
    (camera.stamp(frame).nanos, image.colour().pixels().to_vec(), image.depth().pixels().to_vec())
}

fn show(report: &FrameReport) {
    let FrameReport { stamp, tracking, moving_share, .. } = report;
    match tracking.estimate() {
        Some(estimate) => {
            let [x, y, z] = estimate.world_from_camera.translation.vector.into();
            println!("{stamp} s: at {x:.3} {y:.3} {z:.3} m, {:.0}% moving", 100.0 * moving_share);
        }
        None => println!("{stamp} s: {}", tracking.reason().unwrap_or_default()),
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    // Depth is registered to colour, and has 5000 units in a metre.
    let calibration =
        Calibration::registered(Intrinsics::pinhole(525.0, 525.0, 319.5, 239.5), 5000.0);
    let backend = Backend::cuda().unwrap_or_else(|_| Backend::cpu());
    let mut tracker =
        Tracker::start(calibration, SIZE, &backend, &Settings::default(), Options::default())?;

    let camera = Scene::demo();
    for frame in 0..FRAMES {
        let (nanos, colour, depth) = grab(&camera, frame);
        let colour = Image::from_pixels(SIZE, colour).ok_or("colour has another size")?;
        let depth = Image::from_pixels(SIZE, depth).ok_or("depth has another size")?;
        show(&tracker.track(Stamp::from_nanos(nanos), RgbdImage::new(colour, depth)?)?);
    }
    if let Some(path) = std::env::args_os().nth(1) {
        tracker.save_map(path)?;
    }

    let outcome = tracker.finish();
    if let Some(failure) = outcome.failure {
        return Err(failure.into());
    }
    let main = outcome.segments.first().ok_or("no frame was tracked")?;
    println!("{} final poses, {} keyframes", main.trajectory.poses().len(), main.keyframes.len());
    Ok(())
}

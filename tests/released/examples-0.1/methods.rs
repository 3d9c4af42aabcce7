//! Calls each vision method alone, on generated images.
//!
//! `cargo run --release --example methods`

use bundleflow::pipeline::{Seed, Settings, features, pair_flow, pair_match};
use bundleflow::synth::Scene;
use bundleflow::vision::{Backend, FlowMethod, OpticalFlow, StereoMatcher};
use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let backend = Backend::cuda().unwrap_or_else(|_| Backend::cpu());
    let (scene, settings) = (Scene::demo(), Settings::default());
    let (calibration, centre) = (scene.calibration(), [320, 240]);
    // A figure is walking through these two.
    let (first, second) = (&scene.render(100), &scene.render(101));

    let found = features(first, &calibration, &backend, &settings)?;
    println!("SIFT: {} features", found.len());

    let pair = pair_match([first, second], &calibration, &backend, &settings)?;
    let inliers = pair.matches.iter().filter(|found| found.is_inlier).count();
    println!("matching: {inliers} of {} matches fit one motion", pair.matches.len());
    match pair.second_from_first {
        Ok(pose) => println!("refining: the camera moved {:.4} m", pose.translation.vector.norm()),
        Err(rejection) => println!("the pair was rejected: {rejection}"),
    }

    let flow = pair_flow([first, second], &calibration, Seed::Camera, &backend, &settings)?;
    let moving = flow.moving().pixels().iter().filter(|&&moves| moves).count();
    println!("scene flow: {moving} pixels move by themselves");

    // These two keep their buffers, so make each once and call it for every pair.
    let mut optical = OpticalFlow::new(&backend, &settings.flow)?;
    let flow = optical.run(first.colour(), second.colour(), FlowMethod::Both)?;
    println!("optical flow: the centre shifts by {:.2?} px", flow.vectors_px[centre]);

    let [left, right] = scene.render_pair(100).map(|image| image.to_grey());
    let mut stereo = StereoMatcher::new(&backend, left.size(), &settings.stereo)?;
    println!(
        "stereo: the centre's disparity is {:.2} px",
        stereo.disparity_px(&left, &right)?[centre]
    );
    Ok(())
}

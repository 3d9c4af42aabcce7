//! Calibration and units, judged by the trajectory.

use super::*;
use bundleflow::eval::Trajectory;
use bundleflow::geometry::{DepthCamera, Pose};
use bundleflow::synth::Scene;

const FRAMES: usize = 92;
const FULL: Size = Size::new(320, 240);

/// The path's length, in steps of several frames so that jitter does not add to it.
fn length_m(path: &Trajectory) -> f64 {
    assert_eq!(path.poses().len(), FRAMES);
    let positions: Vec<_> =
        path.poses().iter().step_by(13).map(|(_, p)| p.translation.vector).collect();
    positions.windows(2).map(|step| (step[1] - step[0]).norm()).sum()
}

fn replayed_m(clip: &Clip, db3: bool) -> f64 {
    let folder = scratch();
    let path = folder.path().join("recording");
    // The camera has no name, so that no camera's preset applies.
    let chunks = without(clip.sdk(db3), "/device_0/info");
    if db3 {
        write::sqlite(&path, &chunks);
    } else {
        fs::write(&path, write::ros1(&chunks, "lz4", true).bytes).unwrap();
    }
    length_m(&Run::of(&path, "").trajectory("trajectory.txt"))
}

fn room() -> Scene {
    Scene::room().with_size(FULL).with_frames(FRAMES)
}

/// The room's colour, with the true depth that `depth` sees, in any unit.
fn clips(depth: &Scene) -> impl Fn(Calibration) -> Clip + use<> {
    let scene = room();
    let rendered: Vec<_> = (0..FRAMES).map(|i| (scene.render(i), depth.depth_m(i))).collect();
    move |calibration| {
        let units = calibration.depth_units_per_metre as f32;
        let frames = rendered.iter().enumerate().map(|(i, (image, depth_m))| {
            let depth = depth_m.map(|metres| (metres * units).round() as u16);
            (stamp_ns(i), RgbdImage::unregistered(image.colour().clone(), depth))
        });
        Clip { calibration, frames: frames.collect() }
    }
}

#[test]
fn unaligned_depth_gives_the_true_length_of_path() {
    let colour_from_depth = Pose::new([-0.059, 0.002, 0.0].into(), [0.02, -0.05, 0.01].into());
    let scene = room();
    let size = Size::new(256, 192);
    let beside = room().with_size(size);
    let beside = beside.with_camera(move |i| scene.world_from_camera(i) * colour_from_depth);
    let mut calibration = Calibration::registered(room().calibration().colour, 4000.0);
    let camera = DepthCamera::new(beside.calibration().colour, &colour_from_depth);
    calibration.depth = Some(camera.with_size(size));
    let clip = clips(&beside)(calibration);
    let true_m = length_m(&room().trajectory());
    for db3 in [false, true] {
        let found_m = replayed_m(&clip, db3);
        println!("{found_m:.4} m of {true_m:.4} m");
        assert!(true_m > 0.1 && (found_m / true_m - 1.0).abs() < 0.01);
    }
}

#[test]
fn the_depth_unit_does_not_change_the_path() {
    let clip = clips(&room());
    let lens = room().calibration().colour;
    let in_units = |units| clip(Calibration::registered(lens, units));
    let lengths_m = [(1000.0, false), (4000.0, true), (10000.0, false)]
        .map(|(units, db3)| replayed_m(&in_units(units), db3));
    println!("{lengths_m:.4?} m");
    assert!(lengths_m.iter().all(|length_m| (length_m / lengths_m[0] - 1.0).abs() < 0.005));
}

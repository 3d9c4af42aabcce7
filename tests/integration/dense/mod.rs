//! The live volume, what follows from it, moving things, and the exports that other tools take.

mod exports;
mod live;
mod objects;

use crate::common::tracked::Tracked;
use bundleflow::pipeline::{LiveVolume, Options, World};
use bundleflow::source::Generated;
use bundleflow::synth::Scene;
use bundleflow::vision::Volume;
use nalgebra::{Point3, Vector3};

fn track_densely(scene: &Scene, changes: &[&str], world: World) -> (Tracked, Volume) {
    let (dense, mut options) = (LiveVolume::default(), Options::default());
    (options.dense, options.world) = (Some(dense.clone()), world);
    let run =
        Tracked::with_options(&mut Generated::new(scene.clone()), scene.clone(), changes, options);
    (run, dense.now())
}

/// For each point in the world of `scene`, its distance from the still room, by the tangent plane where a
/// view of that shows it. It is 1 m if none does.
fn distances_from_room(scene: &Scene, points: &[Point3<f64>]) -> Vec<f64> {
    let room = Scene::room().without_noise();
    let (lens, size) = (room.calibration().colour, room.size());
    let mut distances = vec![1f64; points.len()];
    for pose in (0..scene.frames()).step_by(5).map(|frame| scene.world_from_camera(frame)) {
        let depth_m = room.clone().with_camera(move |_| pose).depth_m(0);
        let truth = |x: f64, y: f64| {
            let [u, v] = lens.unproject([x, y]);
            Vector3::new(u, v, 1.0) * f64::from(depth_m[[x as usize, y as usize]])
        };
        for (point, least) in points.iter().zip(&mut distances) {
            let point = pose.inverse_transform_point(point).coords;
            let [x, y] = lens.project([point.x / point.z, point.y / point.z]).map(f64::round);
            if point.z > 0.0
                && x.min(y) >= 0.0
                && x + 1.0 < size.width as f64
                && y + 1.0 < size.height as f64
            {
                let (here, offset) = (truth(x, y), point - truth(x, y));
                let sides = [truth(x + 1.0, y) - here, truth(x, y + 1.0) - here];
                let is_smooth = sides.iter().all(|own| own.norm() < 0.02) && offset.norm() < 0.02;
                let distance = if is_smooth {
                    offset.dot(&sides[0].cross(&sides[1]).normalize()).abs()
                } else {
                    offset.norm()
                };
                // The least of many tangent planes would flatter, so the first that is near counts.
                *least = if *least < 0.02 { *least } else { least.min(distance) };
            }
        }
    }
    distances
}

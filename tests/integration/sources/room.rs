//! A bare room, seen by any camera, that tells whether a reader's lenses, unit and poses fit together.

use bundleflow::geometry::{Intrinsics, Pose, Size};
use bundleflow::image::Image;
use bundleflow::source::{self, SourceInfo};
use nalgebra::{Point3, Vector3};
use std::path::Path;

const WALLS_M: [[f64; 2]; 3] = [[-1.1, 1.4], [-0.7, 1.0], [-2.0, 2.6]];

/// The camera of frame `number`. It translates along and rotates about every axis.
pub fn pose(number: usize) -> Pose {
    let shift = Vector3::new(0.1, 0.15, 0.2);
    let turn = Vector3::new(0.06, -0.09, 0.07);
    Pose::new(shift * number as f64, turn * (number as f64 + 1.0))
}

pub fn depth(lens: &Intrinsics, size: Size, pose: &Pose, units_per_metre: f64) -> Image<u16> {
    Image::from_fn(size, |x, y| {
        let ray = [(x as f64 - lens.cx) / lens.fx, (y as f64 - lens.cy) / lens.fy, 1.0];
        let ray = pose.rotation * Vector3::from(ray);
        let from = pose.translation.vector;
        let wall = |axis: usize| WALLS_M[axis][usize::from(ray[axis] > 0.0)];
        let reach = [0, 1, 2].map(|axis| ((wall(axis) - from[axis]) / ray[axis]).abs());
        (reach.into_iter().fold(f64::INFINITY, f64::min) * units_per_metre).round() as u16
    })
}

/// The pose's matrix as text, with `between` between its rows.
pub fn matrix(pose: &Pose, between: &str) -> String {
    let matrix = pose.to_homogeneous();
    let row = |r| [0, 1, 2, 3].map(|c| format!("{:.8}", matrix[(r, c)])).join(" ");
    [0, 1, 2, 3].map(row).join(between)
}

pub fn lens_matrix(lens: &Intrinsics) -> [f64; 16] {
    [lens.fx, 0., lens.cx, 0., 0., lens.fy, lens.cy, 0., 0., 0., 1., 0., 0., 0., 0., 1.]
}

/// Warps the depth of the first frame that has a pose into the last, and asserts that it fits.
/// Then fuzzes the files of this valid example.
#[track_caller]
pub fn assert_fits(path: &Path, format: &str) -> SourceInfo {
    let mut source = source::open(path, &Default::default()).unwrap();
    let info = source.info().clone();
    assert_eq!(info.format, format);
    let reference = source::reference(path).unwrap().unwrap();
    let camera = info.calibration.depth;
    let lens = camera.map_or(info.calibration.colour, |camera| camera.intrinsics);
    let colour_from_depth = camera.map_or(Pose::identity(), |camera| camera.colour_from_depth());
    let posed = std::iter::from_fn(|| source.next_frame()).filter_map(|frame| {
        let (_, pose) = reference.poses().iter().find(|(at, _)| *at == frame.stamp)?;
        let depth = frame.decode().unwrap().depth().map(|&raw| f64::from(raw));
        Some((
            depth.map(|raw| raw / info.calibration.depth_units_per_metre),
            pose * colour_from_depth,
        ))
    });
    let posed: Vec<_> = posed.collect();
    let [(from, world_from_first), .., (to, world_from_last)] = &posed[..] else {
        panic!("{info:?}")
    };

    let error_m = |last_from_first: Pose| {
        let Size { width, height } = to.size();
        let errors = (0..width * height).step_by(7).filter_map(|at| {
            let [x, y] = lens.unproject([(at % width) as f64, (at / width) as f64]);
            let point = last_from_first * (Point3::new(x, y, 1.0) * from.pixels()[at]);
            let [u, v] = lens.project([point.x / point.z, point.y / point.z]);
            let inside = |at: f64, side: usize| (0.0..side as f64 - 1.0).contains(&at);
            let x = u as usize;
            let y = v as usize;
            let a = u.fract();
            let b = v.fract();
            let row = |y| to[[x, y]] * (1.0 - a) + to[[x + 1, y]] * a;
            (inside(u, width) && inside(v, height))
                .then(|| (row(y) * (1.0 - b) + row(y + 1) * b - point.z).abs())
        });
        let mut errors: Vec<_> = errors.collect();
        errors.sort_by(f64::total_cmp);
        errors[errors.len() * 9 / 10]
    };
    let warped = error_m(world_from_last.inverse() * world_from_first);
    let unwarped = error_m(Pose::identity());
    println!(
        "{format}: 90% within {:.2} mm; {:.0} mm without the poses",
        warped * 1e3,
        unwarped * 1e3
    );
    assert!(warped < 0.001 && unwarped > 0.1, "{warped} m, and {unwarped} m without the poses");
    crate::common::mutate::fuzz_recording(path, 60);
    info
}

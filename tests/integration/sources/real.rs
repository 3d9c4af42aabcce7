//! Public recordings: the calibration, the depth scale and the reference poses must fit the pixels.

use bundleflow::geometry::{Calibration, Intrinsics, Pose, Stamp};
use bundleflow::image::{Image, RgbdImage};
use bundleflow::source;
use nalgebra::Point3;
use std::path::PathBuf;

const FREIBURG: &str = "rgbd_dataset_freiburg1_rpy";
const BONN: &str = "rgbd_bonn_crowd";
const KITCHEN: &str = "redkitchen";

fn sequence(name: &str) -> PathBuf {
    crate::common::real_data("sequences").join(name)
}

fn frames(name: &str, keep: impl Fn(usize) -> bool) -> (Calibration, Vec<(Stamp, RgbdImage)>) {
    let mut source = source::open(sequence(name), &Default::default()).unwrap();
    let calibration = source.info().calibration;
    let kept = std::iter::from_fn(|| source.next_frame()).filter(|frame| keep(frame.position));
    (calibration, kept.map(|frame| (frame.stamp, frame.decode().unwrap())).collect())
}

fn depth_lens(calibration: &Calibration) -> Intrinsics {
    calibration.depth.map_or(calibration.colour, |depth| depth.intrinsics)
}

fn point(calibration: &Calibration, depth: &Image<u16>, at: [usize; 2]) -> Option<Point3<f64>> {
    let [x, y] = depth_lens(calibration).unproject(at.map(|v| v as f64));
    let depth_m = f64::from(depth[at]) / calibration.depth_units_per_metre;
    (1..u16::MAX).contains(&depth[at]).then(|| Point3::new(x, y, 1.0) * depth_m)
}

fn pixel(lens: &Intrinsics, point: Point3<f64>) -> Option<[usize; 2]> {
    let [u, v] = lens.project([point.x / point.z, point.y / point.z]).map(f64::round);
    ((2.0..638.0).contains(&u) && (2.0..478.0).contains(&v)).then_some([u as usize, v as usize])
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_sequences_have_the_benchmark_s_frames_and_all_decode() {
    for (name, count, last, warnings) in [
        (FREIBURG, 300, "1305031239.493720", 0),
        (BONN, 330, "1548339835.259160", 1),
        (KITCHEN, 250, "33.200000", 0),
    ] {
        let mut source = source::open(sequence(name), &Default::default()).unwrap();
        assert_eq!(source.info().warnings.len(), warnings, "{:?}", source.info());
        let stamps: Vec<_> = std::iter::from_fn(|| source.next_frame())
            .map(|frame| (frame.stamp, frame.decode().unwrap()).0)
            .collect();
        assert_eq!((stamps.len(), stamps[stamps.len() - 1].to_string()), (count, last.into()));
        assert!(stamps.is_sorted_by(|a, b| a < b));
    }
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_reference_poses_warp_one_frame_onto_another() {
    for (name, positions) in [(FREIBURG, [0, 6]), (BONN, [0, 30]), (KITCHEN, [10, 20])] {
        let (calibration, frames) = frames(name, |position| positions.contains(&position));
        let reference = source::reference(sequence(name)).unwrap().unwrap();
        let pose = |at: Stamp| {
            reference
                .poses()
                .iter()
                .min_by_key(|(stamp, _)| stamp.nanos.abs_diff(at.nanos))
                .unwrap()
                .1
        };
        let median_error_m = |second_from_first: Pose| {
            let grid = (0..480).step_by(8).flat_map(|y| (0..640).step_by(8).map(move |x| [x, y]));
            let errors = grid.filter_map(|at| {
                let moved = second_from_first * point(&calibration, frames[0].1.depth(), at)?;
                let at = pixel(&depth_lens(&calibration), moved)?;
                Some((point(&calibration, frames[1].1.depth(), at)?.z - moved.z).abs())
            });
            let mut errors: Vec<f64> = errors.collect();
            assert!(errors.len() > 1000, "{name}: the frames barely overlap");
            errors.sort_by(f64::total_cmp);
            errors[errors.len() / 2]
        };
        let warped_m = median_error_m(pose(frames[1].0).inverse() * pose(frames[0].0));
        let unwarped_m = median_error_m(Pose::identity());
        println!("{name}: {warped_m:.4} m warped, {unwarped_m:.4} m unwarped");
        // A Kinect's depth steps by 2.6 cm at 3 m, where most of the Bonn room is.
        assert!(warped_m < 0.026 && warped_m < unwarped_m / 3.0, "{name}");
    }
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_kinect_baseline_puts_depth_edges_on_colour_edges() {
    let (calibration, frames) = frames(KITCHEN, |position| position % 10 == 0);
    // The mean contrast across the near side of depth steps, as seen by a given colour camera.
    let contrast = |lens: &Intrinsics, colour_from_depth: Pose| {
        let mut sum = 0.0;
        let mut count = 0.0;
        for (_, image) in &frames {
            let colour = image.colour();
            let depth = image.depth();
            for y in 0..480 {
                let valid: Vec<_> =
                    (0..640).filter(|&x| (1..u16::MAX).contains(&depth[[x, y]])).collect();
                for two in valid.windows(2).filter(|two| two[1] - two[0] < 30) {
                    let left = [two[0], y];
                    let right = [two[1], y];
                    if depth[left].abs_diff(depth[right]) < 250 {
                        continue;
                    }
                    let near = if depth[left] < depth[right] { left } else { right };
                    let edge = colour_from_depth * point(&calibration, depth, near).unwrap();
                    if let Some([u, v]) = pixel(lens, edge) {
                        sum += f64::from(colour[[u - 2, v]][1].abs_diff(colour[[u + 2, v]][1]));
                        count += 1.0;
                    }
                }
            }
        }
        sum / count
    };
    let colour_from_depth = calibration.depth.unwrap().colour_from_depth();
    let shipped = contrast(&calibration.colour, colour_from_depth);
    for (what, other) in [
        ("registered", contrast(&depth_lens(&calibration), Pose::identity())),
        ("no baseline", contrast(&calibration.colour, Pose::identity())),
        ("opposite baseline", contrast(&calibration.colour, colour_from_depth.inverse())),
        ("double baseline", contrast(&calibration.colour, colour_from_depth * colour_from_depth)),
    ] {
        println!("{what}: {other:.1}, against {shipped:.1}");
        assert!(shipped > 1.5 * other, "{what}");
    }
}

//! `export`, through the binary. `--nocapture` shows the figures.

use crate::common;
use crate::common::program::{Ended, Run, bundleflow, subcommand};
use bundleflow::geometry::{Pose, Size};
use bundleflow::synth::Scene;
use nalgebra::{Point3, Vector3};
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

/// The generated room with its walking figure: the folder of the recording, and its run.
static DEMO: LazyLock<(tempfile::TempDir, Run)> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let recording = folder.path().join("demo");
    Ended::of(bundleflow().arg("synth").arg(&recording).args(["--size", "320x240"])).assert(0, &[]);
    let run = Run::of(&recording, "");
    (folder, run)
});

fn export(run: &Path, folder: &Path, flags: &str) -> Ended {
    Ended::of(
        bundleflow().current_dir(folder).arg("export").arg(run).args(flags.split_whitespace()),
    )
}

struct Ply {
    points: Vec<Point3<f64>>,
    colours: Vec<[u8; 3]>,
    triangles: usize,
}

impl Ply {
    fn read(path: &Path) -> Self {
        let bytes = fs::read(path).unwrap();
        let start = bytes.windows(11).position(|word| word == b"end_header\n").unwrap() + 11;
        let header = str::from_utf8(&bytes[..start]).unwrap();
        let count = |name: &str| {
            let line = header.lines().find_map(|line| line.strip_prefix(name));
            line.map_or(0, |count| count.parse::<usize>().unwrap())
        };
        let (vertices, faces) = bytes[start..].split_at(27 * count("element vertex "));
        assert_eq!(faces.len(), 13 * count("element face "));
        let number = |bytes: &[u8]| f64::from(f32::from_le_bytes(bytes[..4].try_into().unwrap()));
        let point = |bytes: &[u8]| Point3::from([0, 4, 8].map(|at| number(&bytes[at..])));
        Self {
            points: vertices.chunks(27).map(point).collect(),
            colours: vertices.chunks(27).map(|bytes| bytes[24..].try_into().unwrap()).collect(),
            triangles: faces.len() / 13,
        }
    }

    /// Projects every 16th point into views of the room without its figure. Returns the least
    /// distance to the true point at the same pixel, which bounds the distance to the surface, and
    /// their difference of colour. A point just beside an outline shares its pixel with the background,
    /// so the third number also looks at the pixels around. Only the first frame's pose aligns the two.
    fn errors(&self) -> Vec<(f64, u8, f64)> {
        let demo = Scene::demo();
        let room = Scene::room().without_noise();
        let lens = room.calibration().colour;
        let Size { width, height } = room.size();
        let mut errors = vec![(1.0, 255, 1f64); self.points.len() / 16];
        for frame in (0..demo.frames()).step_by(5) {
            let pose = demo.world_from_camera(frame);
            let still = room.clone().with_camera(move |_| pose);
            let camera_from_first = pose.inv_mul(&demo.world_from_camera(0));
            let depth_m = still.depth_m(0);
            let image = still.render(0);
            for (index, error) in errors.iter_mut().enumerate() {
                let point = camera_from_first * self.points[16 * index];
                let [x, y] = lens.project([point.x / point.z, point.y / point.z]).map(f64::round);
                if point.z <= 0.0 || x < 0.0 || y < 0.0 || x >= width as f64 || y >= height as f64 {
                    continue;
                }
                let distance_m = |[x, y]: [usize; 2]| {
                    let [u, v] = lens.unproject([x as f64, y as f64]);
                    (Vector3::new(u, v, 1.0) * f64::from(depth_m[[x, y]]) - point.coords).norm()
                };
                let pixel @ [x, y] = [x as usize, y as usize];
                if distance_m(pixel) < error.0 {
                    error.0 = distance_m(pixel);
                    error.1 = image.colour()[pixel][1].abs_diff(self.colours[16 * index][1]);
                }
                let near =
                    |at: usize, len: usize| [at.saturating_sub(4), at, (at + 4).min(len - 1)];
                let around = near(x, width).map(|x| near(y, height).map(|y| distance_m([x, y])));
                error.2 = around.into_iter().flatten().fold(error.2, f64::min);
            }
        }
        errors
    }

    #[track_caller]
    fn assert_is_the_still_room(&self, least_points: usize) {
        let errors = self.errors();
        let mean = |of: fn(&(f64, u8, f64)) -> f64| {
            errors.iter().map(of).sum::<f64>() / errors.len() as f64
        };
        let mean_cm = mean(|error| 100.0 * error.0);
        let levels = mean(|error| error.1.into());
        let outlier_share = mean(|error| (error.2 > 0.1).into());
        println!(
            "{} points: {mean_cm:.2} cm and {levels:.1} levels off, {:.3}% by over 10 cm",
            self.points.len(),
            100.0 * outlier_share
        );
        assert!(self.points.len() > least_points);
        assert!(mean_cm < 1.0 && levels < 20.0 && outlier_share < 0.002);
    }
}

#[test]
fn a_run_gives_the_room_within_1_cm_and_without_its_figure() {
    let run = Run::new();
    Ended::of(subcommand("demo", "--headless").arg("--out").arg(&run.path)).assert(0, &[]);
    export(&run.path, &run.path, "").assert(0, &[]);
    let [cloud, mesh] = ["cloud.ply", "mesh.ply"].map(|name| Ply::read(&run.path.join(name)));
    assert!(cloud.triangles == 0 && cloud.points.len() >= mesh.points.len());
    assert!(2 * mesh.triangles > 3 * mesh.points.len());
    mesh.assert_is_the_still_room(300_000);
}

#[test]
fn a_mesh_repeats_whatever_the_threads_and_needs_only_the_map() {
    let run = &DEMO.1.path;
    let folder = tempfile::tempdir().unwrap();
    for name in ["config.toml", "map.bfmap"] {
        fs::copy(run.join(name), folder.path().join(name)).unwrap();
    }
    let [one, many] =
        [(Path::new("."), "1"), (Path::new("map.bfmap"), "5")].map(|(run, threads)| {
            let mut command = bundleflow();
            command.current_dir(folder.path()).arg("export").arg(run);
            Ended::of(command.args(["--voxel", "0.04", "--mesh", threads, "--threads", threads]))
                .assert(0, &[]);
            fs::read(folder.path().join(threads)).unwrap()
        });
    assert!(one == many && one.len() > 500_000);
    fs::remove_file(folder.path().join("map.bfmap")).unwrap();
    export(folder.path(), folder.path(), "").assert(1, &["no map", "--from"]);
}

#[test]
fn every_frame_of_the_recording_can_be_fused() {
    let (recordings, run) = &*DEMO;
    let folder = tempfile::tempdir().unwrap();
    let from = recordings.path().join("demo");
    let flags = format!("--mesh mesh.ply --voxel 0.03 --from {}", from.display());
    export(&run.path, folder.path(), &flags).assert(0, &["fusing 300 frames"]);
    let mesh = Ply::read(&folder.path().join("mesh.ply"));
    assert!(mesh.triangles > mesh.points.len());
    mesh.assert_is_the_still_room(30_000);

    let other = format!("--cloud c.ply --from {}", common::sample().display());
    let short = Run::of(&from, "--frames ..3");
    export(&short.path, folder.path(), &other).assert(1, &["give the recording that was tracked"]);
    let mut synth = bundleflow();
    synth.current_dir(folder.path()).args(["synth", "part", "--size", "320x240", "--frames", "2"]);
    Ended::of(&mut synth).assert(0, &[]);
    export(&short.path, folder.path(), "--cloud c.ply --from part").assert(1, &["only 2 of"]);
}

#[test]
fn kitti_and_euroc_hold_the_poses_of_the_trajectory() {
    let run = &DEMO.1;
    let folder = tempfile::tempdir().unwrap();
    export(&run.path, folder.path(), "--kitti k.txt --euroc e.csv").assert(0, &[]);
    let [kitti, euroc] =
        ["k.txt", "e.csv"].map(|name| fs::read_to_string(folder.path().join(name)).unwrap());
    let trajectory = run.trajectory("trajectory.txt");
    assert_eq!([kitti.lines().count(), euroc.lines().count()], [300, 301]);
    for ((stamp, pose), (kitti, euroc)) in
        trajectory.poses().iter().zip(kitti.lines().zip(euroc.lines().skip(1)))
    {
        let kitti: Vec<f64> = kitti.split(' ').map(|field| field.parse().unwrap()).collect();
        assert!(
            (nalgebra::Matrix3x4::from_row_slice(&kitti) - pose.to_homogeneous().rows(0, 3)).amax()
                < 1e-8
        );
        let euroc: Vec<f64> = euroc.split(',').map(|field| field.parse().unwrap()).collect();
        let &[nanos, x, y, z, w, i, j, k] = &euroc[..] else { panic!("{euroc:?}") };
        let rotation =
            nalgebra::UnitQuaternion::new_normalize(nalgebra::Quaternion::new(w, i, j, k));
        let apart =
            Pose::from_parts([x, y, z].into(), rotation).to_homogeneous() - pose.to_homogeneous();
        assert!(nanos as i64 == stamp.nanos && apart.amax() < 1e-8);
    }
}

#[test]
fn what_cannot_be_done_is_refused_before_anything_is_written() {
    let run = DEMO.1.path.as_path();
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let own = run.join("trajectory.txt");
    fs::write(folder.join("mine.ply"), "mine").unwrap();
    export(folder, folder, "").assert(1, &["neither the folder of a run"]);
    export(run, folder, "--kitti k.txt --mesh mine.ply").assert(1, &["mine.ply", "--force"]);
    export(run, folder, "--mesh absent/m.ply").assert(1, &["make its folder"]);
    export(run, folder, "--mesh a.ply --cloud a.ply").assert(2, &["twice"]);
    export(run, folder, &format!("--force --kitti {}", own.display()))
        .assert(2, &["trajectory.txt"]);
    let from = DEMO.0.path().join("demo");
    let flags = format!("--force --mesh m.ply --kitti {0}/rgb.txt --from {0}", from.display());
    export(run, folder, &flags).assert(2, &["part of the input"]);
    export(run, folder, "--mesh m.stl").assert(2, &[".ply, .obj or .glb"]);
    export(run, folder, "--mesh m.ply --voxel 0").assert(2, &["fusion.voxel_m"]);
    export(run, folder, "--mesh m.ply --set fusion.max_memory_mb=9").assert(1, &["--voxel"]);
    export(run, folder, "--mesh m.ply --segment 7").assert(2, &["segments are [0]"]);
    export(run, folder, "--kitti k.txt --segment 7").assert(2, &["segments are [0]"]);
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
    assert_eq!(fs::read(folder.join("mine.ply")).unwrap(), b"mine");
}

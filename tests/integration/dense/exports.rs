//! Textured meshes, sets of photos and the Nav2 map, through the binary. `.ci/exports.py` has other
//! programs read them.

use super::distances_from_room;
use crate::common::program::{Ended, Run, bundleflow, subcommand};
use bundleflow::image::read_colour;
use bundleflow::synth::Scene;
use nalgebra::{Point3, Vector3};
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

static ROOM: LazyLock<Run> = LazyLock::new(|| {
    let run = Run::new();
    Ended::of(subcommand("demo", "--headless --dense --frames ..140").arg("--out").arg(&run.path))
        .assert(0, &[]);
    run
});

fn export(folder: &Path, flags: &[&str]) -> Ended {
    Ended::of(
        bundleflow()
            .current_dir(folder)
            .arg("export")
            .arg(&ROOM.path)
            .args(["--voxel", "0.03"])
            .args(flags),
    )
}

fn numbers<'a>(text: &'a str, prefix: &'a str) -> impl Iterator<Item = Vec<f64>> + 'a {
    let rows = text.lines().filter_map(move |line| line.strip_prefix(prefix));
    rows.map(|row| row.split(' ').filter_map(|word| word.parse().ok()).collect())
}

#[test]
fn a_run_writes_its_objects_and_its_live_mesh() {
    let objects = ROOM.text("objects.csv");
    assert!(
        objects.starts_with("frame,id,x,y,z,size_x,size_y,size_z,vx,vy,vz")
            && objects.contains("\n120,1,")
    );
    assert!(fs::metadata(ROOM.path.join("mesh_live.ply")).unwrap().len() > 1_000_000);
}

#[test]
fn an_obj_is_decimated_upright_and_has_the_colours_of_the_room() {
    let folder = tempfile::tempdir().unwrap();
    export(folder.path(), &["--mesh", "my room #1.obj", "--triangles", "20000"]).assert(0, &[]);
    let text = fs::read_to_string(folder.path().join("my room #1.obj")).unwrap();
    assert!(
        text.contains("mtllib my_room__1.mtl\n")
            && (19_000..=20_000).contains(&numbers(&text, "f ").count())
    );
    let texture = read_colour(folder.path().join("my_room__1.jpg")).unwrap();

    // The file has y up and x along the first heading.
    let scene = Scene::demo().with_frames(140);
    let first = scene.world_from_camera(0);
    let ahead = (first.rotation * Vector3::z()).xy().normalize().push(0.0);
    let in_scene = |v: Vec<f64>| {
        Point3::from(
            first.translation.vector + ahead * v[0] + Vector3::z() * v[1]
                - Vector3::z().cross(&ahead) * v[2],
        )
    };
    let points = Vec::from_iter(numbers(&text, "v ").map(in_scene));
    let mut distances = distances_from_room(&scene, &points);
    distances.sort_by(f64::total_cmp);
    // A tilt of a degree would double this. The rest are mostly on rims, which those views do not show.
    assert!(distances[points.len() * 2 / 3] < 0.02, "{}", distances[points.len() * 2 / 3]);

    let still = Scene::room().without_noise();
    let (image, depth_m, lens) = (still.render(40), still.depth_m(40), still.calibration().colour);
    let [width, height] = [texture.size().width, texture.size().height].map(|side| side as f64);
    let misses = points.iter().zip(numbers(&text, "vt ")).filter_map(|(point, uv)| {
        let point = still.world_from_camera(40).inverse_transform_point(point);
        let [x, y] = lens.project([point.x / point.z, point.y / point.z]).map(f64::round);
        let pixel = ((0.0..640.0).contains(&x) && (0.0..480.0).contains(&y))
            .then_some([x as usize, y as usize])?;
        let texel = texture[[(uv[0] * width) as usize, ((1.0 - uv[1]) * height) as usize]];
        ((f64::from(depth_m[pixel]) - point.z).abs() < 0.03)
            .then(|| f64::from(texel[1].abs_diff(image.colour()[pixel][1])))
    });
    let misses = Vec::from_iter(misses);
    let mean = misses.iter().sum::<f64>() / misses.len() as f64;
    println!("{} texels are off by {mean:.1} levels", misses.len());
    assert!(misses.len() > 1000 && mean < 12.0);
}

#[test]
fn photo_sets_and_a_nav2_map_are_written_and_nothing_else_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    export(
        folder,
        &[
            "--colmap",
            "c",
            "--nerfstudio",
            "n",
            "--occupancy",
            "a: b.yaml",
            "--mesh",
            "m.glb",
            "--triangles",
            "50",
        ],
    )
    .assert(0, &[]);
    let text = |name: &str| fs::read_to_string(folder.join(name)).unwrap();
    let errors =
        Vec::from_iter(numbers(&text("c/sparse/0/points3D.txt"), "").skip(1).map(|row| row[7]));
    assert!(errors.len() > 2000 && errors.iter().sum::<f64>() < errors.len() as f64);
    let transforms: serde_json::Value = serde_json::from_str(&text("n/transforms.json")).unwrap();
    let masked = transforms["frames"].as_array().unwrap().iter().map(|frame| {
        let mask =
            read_colour(folder.join("n").join(frame["mask_path"].as_str().unwrap())).unwrap();
        mask.pixels().iter().filter(|own| own[0] == 0).count() as f64 / (640.0 * 480.0)
    });
    let masked = Vec::from_iter(masked);
    assert!(
        masked.len() > 20 && masked[0] < 0.02 && masked.iter().any(|own| *own > 0.2),
        "{masked:?}"
    );
    assert!(text("a: b.yaml").starts_with("image: \"a: b.pgm\"\n"));
    assert!(fs::read(folder.join("a: b.pgm")).unwrap().starts_with(b"P5\n"));

    export(folder, &["--colmap", "c"]).assert(1, &["not empty", "--force"]);
    export(folder, &["--colmap", "c", "--force"]).assert(0, &[]);
    fs::write(folder.join("c/images/mine.jpg"), "mine").unwrap();
    export(folder, &["--colmap", "c", "--force"]).assert(1, &["not empty"]);
    export(folder, &["--occupancy", "o.yaml", "--heights", "2..1"])
        .assert(2, &["two rising heights"]);
    export(folder, &["--cloud", "c.ply", "--triangles", "9"])
        .assert(2, &["--triangles is for --mesh"]);
    assert_eq!(text("c/images/mine.jpg"), "mine");
}

#[test]
fn damaged_views_are_named_and_can_be_done_without() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["config.toml", "map.bfmap", "report.json", "trajectory.txt"] {
        fs::copy(ROOM.path.join(name), folder.path().join(name)).unwrap();
    }
    let views = fs::read(ROOM.path.join("views.bfscan")).unwrap();
    let export =
        || Ended::of(bundleflow().arg("export").arg(folder.path()).args(["--voxel", "0.1"]));
    for length in [3, 20, views.len() / 2] {
        fs::write(folder.path().join("views.bfscan"), &views[..length]).unwrap();
        export().assert(1, &["views.bfscan", "delete the file"]);
    }
    fs::remove_file(folder.path().join("views.bfscan")).unwrap();
    export().assert(0, &["only the keyframes are fused"]);
}

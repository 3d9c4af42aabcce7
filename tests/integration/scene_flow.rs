//! The `scene-flow` command.

use crate::common;
use crate::common::program::{Ended, subcommand};
use bundleflow::geometry::Size;
use bundleflow::image::{Image, read_colour, read_depth, write_colour, write_depth, write_grey};
use bundleflow::synth::Scene;
use nalgebra::{Vector2, Vector3};
use std::fs;
use std::path::PathBuf;

const SIZE: Size = Size::new(320, 240);
const CAMERA: &str = "--intrinsics 262.5,262.5,159.5,119.5 --depth-scale 5000";

/// A temporary folder with two frames. The results go to `out` in it.
struct Pair(tempfile::TempDir);

impl Pair {
    fn of(scene: &Scene) -> Self {
        let pair = Self(tempfile::tempdir().unwrap());
        for frame in 0..2 {
            let image = scene.render(frame);
            pair.write(frame, image.colour(), image.depth());
        }
        pair
    }

    fn write(&self, frame: usize, colour: &Image<[u8; 3]>, depth: &Image<u16>) {
        write_colour(self.path(&format!("color{frame}.png")), colour).unwrap();
        write_depth(self.path(&format!("depth{frame}.png")), depth).unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn solve(&self, flags: &str) -> Ended {
        let flags = format!("color0.png depth0.png color1.png depth1.png -o out {flags}");
        Ended::of(subcommand("scene-flow", &flags).current_dir(&self.0))
    }

    /// The little-endian floats after `header`, which must fill an image of `size`.
    fn floats<const N: usize>(&self, name: &str, header: &[u8], size: Size) -> Image<[f32; N]> {
        let bytes = fs::read(self.path("out").join(name)).unwrap();
        let body = bytes.strip_prefix(header).expect("the header is wrong");
        assert_eq!(body.len(), 4 * N * size.area());
        let float = |index: usize| f32::from_le_bytes(body.as_chunks().0[index]);
        Image::from_fn(size, |x, y| std::array::from_fn(|i| float(N * (y * size.width + x) + i)))
    }

    /// PFM has the bottom row first.
    fn pfm(&self, name: &str) -> Image<Vector3<f32>> {
        let stored = self.floats::<3>(name, b"PF\n320 240\n-1.0\n", SIZE);
        Image::from_fn(SIZE, |x, y| stored[[x, SIZE.height - 1 - y]].into())
    }

    fn flo(&self, size: Size) -> Image<Vector2<f32>> {
        let [width, height] = [size.width, size.height].map(|side| (side as u32).to_le_bytes());
        self.floats::<2>("flow.flo", &[*b"PIEH", width, height].concat(), size).map(|&v| v.into())
    }

    fn mask(&self, name: &str) -> Image<bool> {
        let image = read_colour(self.path("out").join(name)).unwrap();
        assert_eq!(image.size(), SIZE);
        assert!(image.pixels().iter().all(|pixel| [0, 255].contains(&pixel[0])));
        image.map(|pixel| pixel[0] == 255)
    }
}

fn figure() -> Scene {
    Scene::rigid_figure([0.02, -0.02, 0.02]).with_size(SIZE)
}

/// The room's pixels and the figure's that have a depth and are visible in the second frame.
fn scored(scene: &Scene) -> [Vec<usize>; 2] {
    let image = scene.render(0);
    let truth = scene.flow(0, 1);
    let movable = scene.movable_mask(0);
    let known = |&i: &usize| image.depth().pixels()[i] > 0 && truth.pixels()[i].visible;
    [false, true].map(|kind| {
        (0..SIZE.area()).filter(known).filter(|&i| movable.pixels()[i] == kind).collect()
    })
}

fn median(pixels: &[usize], value: impl Fn(usize) -> f32) -> f32 {
    let mut values: Vec<f32> = pixels.iter().map(|&i| value(i).abs()).collect();
    values.sort_by(f32::total_cmp);
    values[values.len() / 2]
}

fn share(pixels: &[usize], mask: &Image<bool>) -> f64 {
    pixels.iter().filter(|&&i| mask.pixels()[i]).count() as f64 / pixels.len() as f64
}

#[test]
fn each_seed_gives_the_true_motion_and_its_projection() {
    let scene = figure();
    let truth = scene.flow(0, 1);
    let parts = scored(&scene);
    for seed in ["none", "camera", "flow"] {
        let pair = Pair::of(&scene);
        pair.solve(&format!("{CAMERA} --seed {seed}")).assert(0, &[]);
        let motion = pair.pfm("scene_flow.pfm");
        let flow = pair.flo(SIZE);
        let truth = truth.pixels();
        for (name, pixels) in ["room", "figure"].iter().zip(&parts) {
            let true_m = |i: usize| Vector3::from(truth[i].motion_m);
            let error =
                median(pixels, |i| (motion.pixels()[i] - true_m(i)).norm() / true_m(i).norm());
            let error_px =
                median(pixels, |i| (flow.pixels()[i] - Vector2::from(truth[i].shift_px)).norm());
            println!("--seed {seed}, {name}: {:.1}% and {error_px:.3} px", 100.0 * error);
            assert!(error < 0.2 && error_px < 0.5);
        }
    }
}

#[test]
fn only_the_flow_seed_follows_a_large_motion_with_or_without_distortion() {
    let scene = Scene::rigid_figure([0.35, 0.0, 0.05]).with_size(SIZE);
    let pair = Pair::of(&scene);
    let truth = scene.flow(0, 1);
    let [_, figure] = scored(&scene);
    // The distortion is so slight that the truth still holds.
    let mut settings = bundleflow::pipeline::Settings::default();
    settings.calibration.insert(scene.calibration()).colour.distortion[0] = 1e-4;
    fs::write(pair.path("distorted.toml"), settings.to_toml()).unwrap();
    let flags = ["--seed camera", "--seed flow"].map(|seed| format!("{CAMERA} {seed}"));
    let errors_m = [&flags[0], &flags[1], "--config distorted.toml --seed flow"].map(|flags| {
        pair.solve(&format!("{flags} --force")).assert(0, &[]);
        let motion = pair.pfm("scene_flow.pfm");
        median(&figure, |i| (motion.pixels()[i] - Vector3::from(truth.pixels()[i].motion_m)).norm())
    });
    println!("{errors_m:?} m");
    assert!(errors_m[0] > 0.05 && errors_m[1] < 0.01 && errors_m[2] < 0.01);
}

#[test]
fn the_camera_seed_leaves_only_the_figure_moving() {
    let scene = figure();
    let pair = Pair::of(&scene);
    let [room, figure] = scored(&scene);
    let ended = pair.solve(CAMERA).assert(0, &[]);
    let residual = pair.pfm("residual.pfm");
    let moving = pair.mask("moving.png");
    let [room_m, figure_m] = [&room, &figure].map(|of| median(of, |i| residual.pixels()[i].norm()));
    let [room_share, figure_share] = [&room, &figure].map(|of| share(of, &moving));
    println!("{}room {room_m} m, {room_share}; figure {figure_m} m, {figure_share}", ended.stdout);
    assert!(room_m < 0.004 && (figure_m / 0.0346 - 1.0).abs() < 0.2);
    assert!(room_share < 0.02 && figure_share > 0.8);
    assert!(share(&room, &pair.mask("valid.png")) > 0.9);

    // The figure goes right, up and away: more red and blue than grey, and less green.
    let picture = read_colour(pair.path("out/scene_flow.png")).unwrap();
    let level = |of: &[usize], channel: usize| median(of, |i| picture.pixels()[i][channel].into());
    assert!(level(&figure, 0) > 160.0 && level(&figure, 1) < 96.0 && level(&figure, 2) > 160.0);
    assert!((0..3).all(|channel| (level(&room, channel) - 128.0).abs() < 16.0));
}

#[test]
fn a_pixel_without_depth_is_marked_unknown_in_every_file() {
    let pair = Pair::of(&figure());
    pair.solve(CAMERA).assert(0, &[]);
    let depth = read_depth(pair.path("depth0.png")).unwrap();
    let motion = pair.pfm("scene_flow.pfm");
    let flow = pair.flo(SIZE);
    let valid = pair.mask("valid.png");
    let moving = pair.mask("moving.png");
    assert!(depth.pixels().contains(&0));
    for i in 0..SIZE.area() {
        let missing = depth.pixels()[i] == 0;
        assert_eq!(motion.pixels()[i].map(f32::is_nan), Vector3::repeat(missing), "{i}");
        assert_eq!(flow.pixels()[i].x > 1e9, missing, "{i}");
        assert!(!missing || !valid.pixels()[i] && !moving.pixels()[i], "{i}");
    }
}

#[test]
fn frames_that_do_not_match_have_no_camera_seed() {
    let pair = Pair::of(&Scene::blank_wall().with_size(SIZE));
    pair.solve(&format!("{CAMERA} --seed camera")).assert(1, &["--seed none"]);
    assert!(!pair.path("out").exists());
    pair.solve(CAMERA).assert(0, &["do not match"]);
}

#[test]
fn results_repeat_and_are_replaced_only_by_force() {
    let pair = Pair::of(&figure());
    let result = || fs::read(pair.path("out/scene_flow.pfm")).unwrap();
    pair.solve(&format!("{CAMERA} --threads 1")).assert(0, &[]);
    let first = result();
    pair.solve(&format!("{CAMERA} --seed none")).assert(1, &["already there", "--force"]);
    assert!(result() == first);
    fs::write(pair.path("out/scene_flow.pfm"), "stale").unwrap();
    pair.solve(&format!("{CAMERA} --threads 8 --force")).assert(0, &[]);
    assert!(result() == first);
}

#[test]
fn bad_input_is_named_and_nothing_is_written() {
    let scene = figure();
    let refused = |flags: &str, status, words: &[&str], damage: &dyn Fn(&Pair)| {
        let pair = Pair::of(&scene);
        damage(&pair);
        pair.solve(flags).assert(status, words);
        assert!(!pair.path("out").exists());
    };
    refused("", 2, &["--intrinsics", "--depth-scale"], &|_| ());
    refused("--intrinsics 262.5,262.5,159.5,119.5", 2, &["--depth-scale"], &|_| ());
    refused(&format!("{CAMERA} --seed luck"), 2, &["--seed", "camera"], &|_| ());
    refused(&format!("{CAMERA} --set scene_flow.warps=0"), 2, &["scene_flow.warps"], &|_| ());
    refused(CAMERA, 1, &["color1.png", "cannot be read"], &|pair| {
        fs::remove_file(pair.path("color1.png")).unwrap()
    });
    refused(CAMERA, 1, &["depth1.png", "16-bit"], &|pair| {
        write_grey(pair.path("depth1.png"), &Image::filled(SIZE, 9)).unwrap()
    });
    let other = scene.clone().with_size(Size::new(160, 120)).render(1);
    refused(CAMERA, 1, &["depth0.png", "320x240", "160x120"], &|pair| {
        write_depth(pair.path("depth0.png"), other.depth()).unwrap()
    });
    refused(CAMERA, 1, &["320x240", "160x120"], &|pair| {
        pair.write(1, other.colour(), other.depth())
    });
    refused(CAMERA, 1, &["no depth in range"], &|pair| {
        write_depth(pair.path("depth0.png"), &Image::filled(SIZE, 0)).unwrap()
    });
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_teddy_has_the_documented_error_without_a_seed_and_from_optical_flow() {
    let folder = common::real_data("sceneflow/teddy");
    let read = |name: &str| read_colour(folder.join(format!("{name}.png"))).unwrap();
    // Two views 5 cm apart stand in for two moments. Disparity is stored in quarter pixels.
    let disparity_px = |i: usize| read(&format!("disp{i}")).map(|pixel| f32::from(pixel[0]) / 4.0);
    let raw_depth =
        |&px: &f32| if px > 0.0 { (5000.0 * 527.0 * 0.05 / px).round() as u16 } else { 0 };
    let pair = Pair(tempfile::tempdir().unwrap());
    for i in 0..2 {
        pair.write(i, &read(&format!("color{i}")), &disparity_px(i).map(raw_depth));
    }
    let truth = disparity_px(0);
    let visible = read("nonocc");
    for (seed, figure_px) in [("none", 0.68), ("flow", 0.55)] {
        let flags =
            format!("--intrinsics 527,527,224.5,187 --depth-scale 5000 --force --seed {seed}");
        pair.solve(&flags).assert(0, &[]);
        // An unknown vector is scored as no motion.
        let flow = pair.flo(truth.size()).map(|&px| if px.x < 1e9 { px } else { Vector2::zeros() });
        let errors_px: Vec<f32> = (0..truth.size().area())
            .filter(|&i| truth.pixels()[i] > 0.0 && visible.pixels()[i][0] == 255)
            .map(|i| (flow.pixels()[i] + Vector2::x() * truth.pixels()[i]).norm())
            .collect();
        let mean_px = errors_px.iter().sum::<f32>() / errors_px.len() as f32;
        println!("teddy, --seed {seed}: a mean error of {mean_px:.3} px");
        common::assert_near_figure(mean_px.into(), figure_px);
    }
}

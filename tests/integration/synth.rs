//! The generated scenes: their ground truth against their images, their noise, and `bundleflow synth`.

use crate::common;
use bundleflow::geometry::{Pose, Size};
use bundleflow::image::{Image, read_colour};
use bundleflow::source::{self, CalibrationOverride, Generated, Source};
use bundleflow::synth::{Fault, Material, Scene, Thing, facing};
use nalgebra::{Point3, Vector3};
use std::path::Path;
use std::process::Output;

const SMALL: Size = Size::new(160, 120);

fn pixels(size: Size) -> impl Iterator<Item = [usize; 2]> {
    (0..size.area()).map(move |i| [i % size.width, i / size.width])
}

fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0), |(sum, n), v| (sum + v, n + 1));
    assert!(count > 0, "there is nothing to average");
    sum / f64::from(count)
}

fn share(mask: &Image<bool>) -> f64 {
    mean(mask.pixels().iter().map(|&marked| f64::from(marked)))
}

fn green(scene: &Scene, frame: usize) -> Image<f64> {
    scene.render(frame).colour().map(|colour| f64::from(colour[1]))
}

fn contrast(image: &Image<f64>) -> f64 {
    mean(image.pixels().windows(2).map(|pair| (pair[1] - pair[0]).abs()))
}

fn bilinear(image: &Image<f64>, [x, y]: [f64; 2]) -> f64 {
    let size = image.size();
    let [left, top] = [(x as usize).min(size.width - 2), (y as usize).min(size.height - 2)];
    let row = |y| image[[left, y]] + (image[[left + 1, y]] - image[[left, y]]) * (x - left as f64);
    row(top) + (row(top + 1) - row(top)) * (y - top as f64)
}

fn point(scene: &Scene, [x, y]: [usize; 2], depth_m: f32) -> Point3<f64> {
    let [x, y] = scene.calibration().colour.unproject([x as f64, y as f64]);
    Point3::new(x, y, 1.0) * f64::from(depth_m)
}

fn wall_at(distance_m: f64, material: Material) -> Scene {
    let wall = Thing::panel([12.0, 6.0], material).at([0.0, distance_m, 0.0]);
    Scene::new(wall, 2, |_| facing([0.0; 3], 90f64.to_radians(), 0.0))
}

#[test]
fn a_ball_is_drawn_where_geometry_puts_it() {
    // The camera looks along +x with z up, so the world's -y is its right.
    let ball = Thing::ellipsoid([0.6; 3], Material::Plain([200; 3])).at([2.0, -0.4, 0.3]);
    let scene = Scene::new(ball, 1, |_| facing([0.0; 3], 0.0, 0.0)).without_noise();
    let image = scene.render(0);
    let centre = Point3::new(0.4, -0.3, 2.0);
    for pixel in pixels(scene.size()) {
        let ray = point(&scene, pixel, 1.0).coords.normalize();
        let miss_m = ray.cross(&centre.coords).norm();
        let raw = image.depth()[pixel];
        assert!((raw > 0) == (miss_m < 0.3) || (miss_m - 0.3).abs() < 1e-4, "{pixel:?}");
        let seen = point(&scene, pixel, f32::from(raw) / 5000.0);
        assert!(raw == 0 || ((seen - centre).norm() - 0.3).abs() < 2e-4, "{pixel:?}");
    }
}

#[test]
fn warping_by_the_flow_reproduces_the_other_frame() {
    let scene = Scene::demo().without_noise();
    for (from, to) in [(20, 23), (98, 99), (150, 148)] {
        let flow = scene.flow(from, to);
        let depth = scene.depth_m(from);
        let moving = scene.moving_mask(from);
        let before = green(&scene, from);
        let after = green(&scene, to);
        let depth_after = scene.render(to).depth().map(|&raw| f64::from(raw) / 5000.0);
        let landing =
            |at: [usize; 2]| [0, 1].map(|i| at[i] as f64 + f64::from(flow[at].shift_px[i]));
        for on_figure in [false, true].into_iter().filter(|&figure| !figure || from > 20) {
            let seen =
                || pixels(scene.size()).filter(|&at| flow[at].visible && moving[at] == on_figure);
            let colour_error = |[dx, dy]: [f64; 2]| {
                let warped = |[x, y]: [f64; 2]| bilinear(&after, [x + dx, y + dy]);
                mean(seen().map(|at| (warped(landing(at)) - before[at]).abs()))
            };
            let error = colour_error([0.0, 0.0]);
            assert!(error < 3.5, "{from} to {to}: {error} levels");
            for nudge in [[0.2, 0.0], [-0.2, 0.0], [0.0, 0.2], [0.0, -0.2]] {
                assert!(colour_error(nudge) > error, "{from} to {to}: {nudge:?} fits better");
            }
            let agreeing = mean(seen().map(|at| {
                let expected_m = f64::from(depth[at] + flow[at].motion_m[2]);
                f64::from((bilinear(&depth_after, landing(at)) - expected_m).abs() < 1e-3)
            }));
            assert!(agreeing > 0.9, "{from} to {to}: depth agrees on {agreeing}");
        }
    }
}

#[test]
fn flow_is_the_cameras_motion_plus_the_figures_step() {
    let step = Vector3::new(0.02, -0.01, 0.03);
    let scene = Scene::rigid_figure(step.into()).with_size(SMALL);
    let flow = scene.flow(4, 3);
    let depth = scene.depth_m(4);
    let moving = scene.moving_mask(4);
    let step_in_world = scene.world_from_camera(0) * step;
    assert!(share(&moving) > 0.15);
    for at in pixels(SMALL) {
        let before = point(&scene, at, depth[at]);
        let in_world = scene.world_from_camera(4) * before - step_in_world * f64::from(moving[at]);
        let after = scene.world_from_camera(3).inverse() * in_world;
        assert!((after - before - Vector3::from(flow[at].motion_m).cast()).norm() < 1e-5);
    }
}

#[test]
fn what_the_slab_covers_is_not_visible() {
    let scene = Scene::crossing_slab().with_size(SMALL);
    let flow = scene.flow(55, 62);
    let before = scene.moving_mask(55);
    let after = scene.moving_mask(62);
    assert!((share(&after) - 0.4).abs() < 0.01 && share(&scene.moving_mask(0)) == 0.0);
    for at in pixels(SMALL).filter(|&at| !before[at]) {
        assert_eq!(flow[at].visible, !after[at], "{at:?}");
    }
}

#[test]
fn a_thing_at_rest_is_movable_but_not_moving() {
    for (scene, moves, rests, least) in
        [(Scene::demo(), 100, 120, 0.2), (Scene::moved_chair(), 50, 76, 0.04)]
    {
        let scene = scene.with_size(SMALL);
        assert_eq!(scene.moving_mask(moves), scene.movable_mask(moves));
        assert!(share(&scene.moving_mask(moves)) > least);
        assert!(share(&scene.movable_mask(rests)) > least);
        assert_eq!(share(&scene.moving_mask(rests)), 0.0);
    }
}

#[test]
fn depth_noise_is_unbiased_correlated_quantised_and_quadratic_in_distance() {
    for distance_m in [1.0, 2.0, 4.0] {
        let scene = wall_at(distance_m, Material::Plain([128; 3]));
        let [first, second] = [0, 1].map(|frame| scene.render(frame).depth().pixels().to_vec());
        let errors = |raw: &[u16]| -> Vec<f64> {
            let sigma_m = 0.0015 * distance_m * distance_m;
            let valid = raw.iter().filter(|&&raw| raw > 0);
            valid.map(|&raw| (f64::from(raw) / 5000.0 - distance_m) / sigma_m).collect()
        };
        let product = |a: &[f64], b: &[f64]| mean(a.iter().zip(b).map(|(a, b)| a * b));
        let now = errors(&first);
        let later = errors(&second);
        assert!(mean(now.iter().copied()).abs() < 0.03);
        assert!((product(&now, &now).sqrt() - 1.0).abs() < 0.03);
        assert!((0.2..0.5).contains(&product(&now, &now[1..])));
        assert!(product(&now, &now[8..]).abs() < 0.02 && product(&now, &later).abs() < 0.02);
        assert!(first.iter().collect::<std::collections::BTreeSet<_>>().len() < 10);
    }
}

#[test]
fn colour_has_noise_and_a_drifting_exposure() {
    let scene = wall_at(1.0, Material::Plain([128; 3]));
    let clean = green(&scene.clone().without_noise(), 0);
    let noisy = green(&scene, 0);
    let variance = mean(pixels(scene.size()).map(|at| (noisy[at] - clean[at]).powi(2)));
    assert!((variance.sqrt() - 2.0).abs() < 0.1, "{variance}");
    let gain = mean(green(&scene, 40).pixels().iter().copied()) / clean[[0, 0]];
    assert!((1.01..1.05).contains(&gain), "{gain}");
}

#[test]
fn depth_drops_out_at_outlines_and_grazing_angles() {
    let scene = Scene::crossing_slab();
    let image = scene.render(62);
    let slab = scene.moving_mask(62);
    let left = (0..640).find(|&x| slab[[x, 0]]).unwrap();
    assert!((0..480).all(|y| image.depth()[[left, y]] == 0 && image.depth()[[left + 3, y]] > 0));

    let floor = Thing::floor([9.0, 9.0], Material::Plain([128; 3]));
    let scene = Scene::new(floor, 1, |_| facing([0.0, 0.0, 0.2], 0.0, 0.0));
    let image = scene.render(0);
    let valid = |y| mean((200..440).map(|x| f64::from(image.depth()[[x, y]] > 0)));
    assert!(scene.depth_m(0)[[320, 275]] > 0.0);
    assert_eq!([valid(275), valid(400)], [0.0, 1.0]);
    assert!((0.2..0.8).contains(&valid(315)));
}

#[test]
fn faults_affect_only_their_frames() {
    let clean = Scene::room().with_size(SMALL);
    let faults = [Fault::Blur, Fault::Covered, Fault::NoDepth];
    let scene = clean.clone().with_faults(move |frame| faults.get(frame).copied());
    assert!(contrast(&green(&scene, 0)) < 0.4 * contrast(&green(&clean, 0)));
    assert_eq!(scene.render(0).depth(), clean.render(0).depth());
    assert!(green(&scene, 1).pixels().iter().all(|&level| level < 8.0));
    assert!([1, 2].iter().all(|&i| scene.render(i).depth().pixels().iter().all(|&raw| raw == 0)));
    assert_eq!(scene.render(2).colour(), clean.render(2).colour());
    assert_eq!(scene.render(3), clean.render(3));
}

#[test]
fn frames_depend_on_the_seed_but_not_on_threads_or_order() {
    let render = |threads, order: [usize; 2], seed| {
        let scene = Scene::demo().with_size(Size::new(213, 131)).with_seed(seed);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| order.map(|frame| (scene.render(frame), scene.flow(frame, 101))))
    };
    let [a, b] = render(1, [100, 90], 0);
    let [d, c] = render(7, [90, 100], 0);
    assert!(a == c && b == d);
    let [other, _] = render(2, [100, 90], 1);
    assert!(other.0.colour() != a.0.colour() && other.0.depth() != a.0.depth() && other.1 == a.1);
}

#[test]
fn any_size_renders() {
    let scene = Scene::demo().with_faults(|frame| (frame == 101).then_some(Fault::Blur));
    for size in [[2, 2], [3, 5], [33, 2], [2, 40], [641, 17]].map(|[w, h]| Size::new(w, h)) {
        let scene = scene.clone().with_size(size);
        assert_eq!([scene.render(100).size(), scene.render(101).size()], [size; 2]);
        assert_eq!(scene.flow(100, 101).size(), size);
        assert_eq!(scene.calibration().validate(size), Ok(()));
    }
}

#[test]
fn every_path_is_smooth_keeps_clear_and_has_something_to_see() {
    for name in Scene::names() {
        let scene = Scene::named(name).unwrap().with_size(SMALL).without_noise();
        for frame in 1..scene.frames() {
            let step = scene.world_from_camera(frame - 1).inv_mul(&scene.world_from_camera(frame));
            assert!(step.translation.vector.norm() < 0.05, "{name} jumps at {frame}");
            assert!(step.rotation.angle() < 2.5f64.to_radians(), "{name} spins at {frame}");
        }
        // Ten frames cover less ground than is kept clear ahead.
        for frame in (0..scene.frames()).step_by(10) {
            let nearest_m = scene.depth_m(frame).pixels().iter().copied().fold(f32::MAX, f32::min);
            assert!(
                nearest_m > 0.5,
                "{name} at {frame} has a gap or is {nearest_m} m from something"
            );
            assert_eq!(
                contrast(&green(&scene, frame)) > 3.0,
                name != "blank-wall",
                "{name} at {frame}"
            );
        }
    }
}

#[test]
fn loops_close_and_the_hold_is_still() {
    assert_eq!(Scene::demo().world_from_camera(300), Scene::demo().world_from_camera(0));
    let scene = Scene::long_loop().with_size(SMALL);
    let place = |frame| scene.world_from_camera(frame).translation.vector;
    assert_eq!(place(scene.frames() - 1), place(0));
    let length_m: f64 = (1..scene.frames()).map(|i| (place(i) - place(i - 1)).norm()).sum();
    assert!((length_m - 20.0).abs() < 0.1, "{length_m}");
    for frame in (150..=450).step_by(50) {
        assert_eq!(share(&scene.flow(0, frame).map(|flow| flow.visible)), 0.0, "{frame}");
    }
    let hold = Scene::turn_then_hold();
    assert_eq!(hold.world_from_camera(60), hold.world_from_camera(359));
}

#[test]
fn the_two_rooms_share_the_poster_and_nothing_else() {
    let shift = |frame: usize| Pose::translation(7.0 * frame as f64, 0.0, 0.0);
    let start = Scene::two_rooms().world_from_camera(0);
    let scene = Scene::two_rooms().with_camera(move |frame| shift(frame) * start).without_noise();
    let west = green(&scene, 0);
    let east = green(&scene, 1);
    let on_poster = |[x, y]: [usize; 2]| (140..500).contains(&x) && (60..270).contains(&y);
    let difference = |keep: &dyn Fn([usize; 2]) -> bool| {
        mean(pixels(scene.size()).filter(|&at| keep(at)).map(|at| (west[at] - east[at]).abs()))
    };
    assert!(difference(&on_poster) < 2.0 && difference(&|at| !on_poster(at)) > 30.0);
}

fn synth(out: &Path, flags: &str) -> Output {
    let mut command = common::program::bundleflow();
    command.arg("synth").arg(out).args(flags.split_whitespace()).output().unwrap()
}

fn open(path: &Path) -> Box<dyn Source> {
    source::open(path, &CalibrationOverride::default()).unwrap()
}

#[test]
fn the_written_folder_reads_back_exactly() {
    let folder = tempfile::tempdir().unwrap();
    let flags = "--scene rigid-figure --frames 3 --size 160x120 --seed 5 --truth";
    assert!(synth(folder.path(), flags).status.success());
    let scene = Scene::rigid_figure([0.02; 3]).with_frames(3).with_size(SMALL).with_seed(5);
    let mut written = open(folder.path());
    let mut generated = Generated::new(scene.clone());
    assert_eq!(written.info().calibration, generated.info().calibration);
    assert_eq!([written.info().frames, generated.info().frames], [Some(3); 2]);
    let reference = source::reference(folder.path()).unwrap().unwrap();
    for (frame, (stamp, pose)) in scene.trajectory().poses().iter().enumerate() {
        let read = written.next_frame().unwrap();
        let rendered = generated.next_frame().unwrap();
        assert_eq!([read.stamp, rendered.stamp, reference.poses()[frame].0], [*stamp; 3]);
        assert!(read.decode().unwrap() == rendered.decode().unwrap());
        let error = reference.poses()[frame].1.inv_mul(pose);
        assert!(error.translation.vector.norm() < 1e-5 && error.rotation.angle() < 1e-5);
    }
    assert!(generated.next_frame().is_none());

    let mask = |name| read_colour(folder.path().join(name)).unwrap().map(|grey| grey[0] == 255);
    let flow = scene.flow(1, 2);
    assert_eq!(mask("moving/0.033333.png"), scene.moving_mask(1));
    assert_eq!(mask("visible/0.033333.png"), flow.map(|flow| flow.visible));
    let ends_with = |name, values: &[f32]| {
        let bytes: Vec<_> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        std::fs::read(folder.path().join(name)).unwrap().ends_with(&bytes)
    };
    assert!(ends_with("flow/0.033333.flo", &flow[[159, 119]].shift_px));
    assert!(ends_with("scene_flow/0.033333.pfm", &flow[[159, 0]].motion_m));
}

#[test]
fn synth_refuses_to_overwrite_and_explains_bad_usage() {
    let folder = tempfile::tempdir().unwrap();
    let kept = folder.path().join("rgb.txt");
    let new = folder.path().join("new");
    std::fs::write(&kept, "mine").unwrap();
    for (out, flags, status, hint) in [
        (folder.path(), "", 1, "not empty"),
        (&kept, "", 1, "new or empty folder"),
        (&new, "--scene attic", 2, "long-loop"),
        (&new, "--size 640", 2, "640x480"),
        (&new, "--size 0x0", 2, "640x480"),
        (&new, "--frames 0", 2, "--frames"),
        (&new, "--start 300", 2, "lower --start"),
    ] {
        let output = synth(out, flags);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(status) && message.contains(hint),
            "{flags}: {message}"
        );
    }
    assert_eq!(std::fs::read_to_string(kept).unwrap(), "mine");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn the_sample_recording_shows_the_demo() {
    let path = common::sample();
    let mut sample = open(&path);
    let scene = Scene::demo().with_size(sample.info().size);
    assert_eq!(sample.info().calibration, scene.calibration());
    for frame in 82..112 {
        let pending = sample.next_frame().unwrap();
        assert_eq!(pending.stamp, scene.stamp(frame));
        // The match is not exact, since sines differ in the last bit from one system to another.
        let read = pending.decode().unwrap();
        let rendered = scene.render(frame);
        let same =
            pixels(scene.size()).map(|at| f64::from(read.depth()[at] == rendered.depth()[at]));
        assert!(mean(same) > 0.99, "frame {frame} is stale; see recordings/README.md");
    }
    assert!(sample.next_frame().is_none());
}

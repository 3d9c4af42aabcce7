//! Semi-global matching, through the library and the `stereo` command.

use crate::common;
use crate::common::program::{Ended, subcommand};
use bundleflow::geometry::Size;
use bundleflow::image::{self, Image};
use bundleflow::synth::Scene;
use bundleflow::vision::{StereoError, StereoMatcher, StereoSettings};
use std::fs;
use std::path::Path;

fn disparity([left, right]: &[Image<u8>; 2], settings: &StereoSettings) -> Image<f32> {
    let mut matcher = StereoMatcher::new(&common::backend(), left.size(), settings).unwrap();
    matcher.disparity_px(left, right).unwrap()
}

fn changed(change: impl FnOnce(&mut StereoSettings)) -> StereoSettings {
    let mut settings = StereoSettings::default();
    change(&mut settings);
    settings
}

/// A stereo pair of a wall at this disparity, textured with a sum of sinusoids.
fn wall(size: Size, disparity_px: f32) -> [Image<u8>; 2] {
    [0.0, disparity_px].map(|shift| {
        Image::from_fn(size, |x, y| {
            let wave = |k: usize| {
                let [across, down] = [0.61803, 0.41421].map(|step| (k as f32 * step).fract());
                ((x as f32 + shift) * across + y as f32 * (2.0 * down - 1.0) + (k * k) as f32).sin()
            };
            (128.0 + 12.0 * (1..=12).map(wave).sum::<f32>()) as u8
        })
    })
}

/// The absolute errors where the truth is known, sorted. A hole has an infinite error.
fn errors(found: &[f32], truth: impl IntoIterator<Item = Option<f32>>) -> Vec<f32> {
    let errors = found.iter().zip(truth).filter_map(|(found, truth)| Some((found - truth?).abs()));
    let mut errors: Vec<f32> = errors.collect();
    errors.sort_by(f32::total_cmp);
    errors
}

fn percent_over(errors: &[f32], limit_px: f32) -> f64 {
    100.0 * errors.iter().filter(|&&error| error > limit_px).count() as f64 / errors.len() as f64
}

#[test]
fn every_variant_finds_the_generated_room() {
    let scene = Scene::demo().with_size(Size::new(320, 240));
    let pair = scene.render_pair(120).map(|view| view.to_grey());
    let depth_m = scene.depth_m(120);
    let at_1m_px = (scene.calibration().colour.fx * Scene::BASELINE_M) as f32;
    for (name, settings, most_bad) in [
        ("the defaults", changed(|_| {}), 12.0),
        ("4 paths", changed(|s| s.paths = 4), 12.0),
        ("5 paths", changed(|s| s.paths = 5), 12.0),
        ("the block cost", changed(|s| s.block_cost = true), 14.0),
        ("filling", changed(|s| s.fill = true), 5.0),
    ] {
        let found = disparity(&pair, &settings);
        let errors = errors(found.pixels(), depth_m.pixels().iter().map(|z| Some(at_1m_px / z)));
        let bad = percent_over(&errors, 1.0);
        let median = errors[errors.len() / 2];
        println!(
            "{name}: {bad:.1}% are holes or off by a pixel; the median error is {median:.3} px"
        );
        assert!(bad < most_bad && median < 0.15, "{name}");
        assert_eq!(errors[errors.len() - 1].is_finite(), settings.fill, "{name}");
    }
}

#[test]
fn subpixel_disparities_are_found_up_to_the_left_border_and_the_last_disparity() {
    let size = Size::new(330, 40);
    for truth in [0.0, 7.1, 7.25, 7.5, 7.8, 127.6, 200.3, 255.0] {
        let found = disparity(&wall(size, truth), &changed(|s| s.disparities = 256));
        let seen =
            (0..size.area()).map(|i| ((i % size.width) as f32 > truth + 3.0).then_some(truth));
        let errors = errors(found.pixels(), seen);
        assert!(percent_over(&errors, 1.0) < 2.0, "{truth}: {}", percent_over(&errors, 1.0));
        assert!(errors[errors.len() / 2] < 0.03, "{truth}: {}", errors[errors.len() / 2]);
    }
}

#[test]
fn an_occlusion_is_a_hole_that_fills_with_the_background() {
    let size = Size::new(160, 60);
    let [far, far_right] = wall(size, 4.0);
    let [near, near_right] = wall(size, 24.0);
    let slab = |front: &Image<u8>, back: &Image<u8>, from: usize| {
        let inside = |x| (from..from + 50).contains(&x);
        Image::from_fn(size, |x, y| if inside(x) { front[[x, 59 - y]] } else { back[[x, y]] })
    };
    let pair = [slab(&near, &far, 80), slab(&near_right, &far_right, 56)];
    let hidden = |image: Image<f32>| -> Vec<f32> {
        (0..60).flat_map(|y| (63..77).map(move |x| [x, y])).map(|at| image[at]).collect()
    };
    let holes = hidden(disparity(&pair, &changed(|_| {})));
    assert!(holes.iter().filter(|d| d.is_infinite()).count() > holes.len() * 9 / 10);
    let filled = hidden(disparity(&pair, &changed(|s| s.fill = true)));
    assert!(percent_over(&errors(&filled, [Some(4.0); 840]), 2.0) < 10.0);
}

#[test]
fn tiny_and_flat_images_are_all_holes_and_unusable_ones_are_refused() {
    for size in [Size::new(1, 1), Size::new(1, 50), Size::new(50, 1), Size::new(90, 70)] {
        let flat = [(); 2].map(|()| Image::filled(size, 77));
        for settings in [changed(|s| s.fill = true), changed(|s| s.speckle_area_px = 0)] {
            assert!(disparity(&flat, &settings).pixels().iter().all(|&d| d == f32::INFINITY));
        }
    }
    let new = |size, settings| StereoMatcher::new(&common::backend(), size, &settings);
    for size in [Size::new(0, 5), Size::new(8192, 8192), Size::new(usize::MAX, 2)] {
        assert!(matches!(new(size, changed(|_| {})), Err(StereoError::Size { .. })));
    }
    let size = Size::new(20, 20);
    assert!(matches!(new(size, changed(|s| s.paths = 6)), Err(StereoError::Settings(_))));
    let [fits, other] = [size, Size::new(20, 21)].map(|size| Image::filled(size, 0));
    let found = new(size, changed(|_| {})).unwrap().disparity_px(&fits, &other);
    assert!(matches!(found, Err(StereoError::Mismatch { .. })));
}

fn command(folder: &Path, flags: &str) -> Ended {
    Ended::of(subcommand("stereo", flags).current_dir(folder))
}

fn read_pfm(path: &Path) -> Vec<f32> {
    let bytes = fs::read(path).unwrap();
    let parts: Vec<&[u8]> = bytes.splitn(4, |&byte| byte == b'\n').collect();
    let width: usize =
        str::from_utf8(parts[1]).unwrap().split(' ').next().unwrap().parse().unwrap();
    let values = parts[3].as_chunks().0.rchunks(width).flatten();
    values.map(|&value| f32::from_le_bytes(value)).collect()
}

#[test]
fn the_command_reads_every_kind_of_png_and_writes_disparity_depth_and_a_picture() {
    let folder = tempfile::tempdir().unwrap();
    let size = Size::new(60, 40);
    let path = |name: &str| folder.path().join(name);
    let pair = wall(size, 5.0);
    for (side, grey) in ["l", "r"].into_iter().zip(&pair) {
        let path = |kind: &str| path(&format!("{side}_{kind}.png"));
        image::write_grey(path("grey"), grey).unwrap();
        image::write_colour(path("rgb"), &grey.map(|&grey| [grey; 3])).unwrap();
        image::write_depth(path("16"), &grey.map(|&grey| 257 * u16::from(grey))).unwrap();
        image::write_depth(path("10"), &grey.map(|&grey| 4 * u16::from(grey))).unwrap();
        let mut encoder = png::Encoder::new(fs::File::create(path("palette")).unwrap(), 60, 40);
        encoder.set_color(png::ColorType::Indexed);
        encoder.set_palette((0..=255).rev().flat_map(|grey| [grey; 3]).collect::<Vec<u8>>());
        encoder.write_header().unwrap().write_image_data(grey.map(|grey| !grey).pixels()).unwrap();
    }
    // There are more disparities than columns.
    let expected = disparity(&pair, &StereoSettings::default());
    assert!((expected[[30, 20]] - 5.0).abs() < 0.05 && expected[[1, 20]] == f32::INFINITY);
    for kind in ["grey", "rgb", "16", "10", "palette"] {
        command(folder.path(), &format!("l_{kind}.png r_{kind}.png -o d.pfm --force"))
            .assert(0, &[]);
        assert_eq!(read_pfm(&path("d.pfm")), expected.pixels(), "{kind}");
    }
    let flags = "l_grey.png r_16.png -o z.png --focal 400 --baseline 0.05 --picture p.png";
    command(folder.path(), flags).assert(0, &[]);
    let depth = image::read_depth(path("z.png"));
    let picture = image::read_colour(path("p.png"));
    let depth = depth.unwrap();
    let picture = picture.unwrap();
    assert!(depth[[30, 20]].abs_diff(4000) < 40 && depth[[1, 20]] == 0);
    assert!(picture[[30, 20]][0] > 100 && picture[[1, 20]] == [0; 3]);
}

#[test]
fn the_command_says_what_is_wrong() {
    let folder = tempfile::tempdir().unwrap();
    for (name, size) in [("a.png", Size::new(40, 30)), ("b.png", Size::new(41, 30))] {
        image::write_grey(folder.path().join(name), &Image::filled(size, 9)).unwrap();
    }
    for (flags, status, words) in [
        ("a.png b.png -o d.pfm", 1, "a.png is 40x30 but b.png is 41x30"),
        ("a.png c.png -o d.pfm", 1, "c.png: cannot be read"),
        ("a.png a.png -o d.tif", 2, "end --out in .pfm"),
        ("a.png a.png -o d.png", 2, "depth needs --focal and --baseline"),
        ("a.png a.png -o d.pfm --baseline 0.1", 2, "a .pfm holds disparity"),
        ("a.png a.png -o d.png --focal 400 --baseline 0", 2, "above zero"),
        ("a.png a.png -o d.pfm --picture a.png", 2, "given twice"),
        ("a.png a.png -o d.pfm --disparities 257", 2, "1..=256"),
        ("a.png a.png -o d.pfm --set stereo.paths=7", 2, "4, 5 or 8"),
        ("a.png a.png -o d.pfm", 0, "most pixels are holes"),
        ("a.png a.png -o d.pfm", 1, "d.pfm is already there"),
    ] {
        command(folder.path(), flags).assert(status, &[words]);
    }
}

/// Bad-2 in percent on the pixels that both cameras see, with a hole as bad.
fn real_bad2(name: &str, disparities: u32, fill: bool) -> f64 {
    let folder = common::real_data(&format!("stereo/{name}"));
    let grey = |file: &str| image::read_colour(folder.join(file)).unwrap().to_grey();
    let stored =
        |file: &str, steps: f32| grey(file).map(|&v| f32::from(v) / steps).pixels().to_vec();
    let pair = [grey("left.png"), grey("right.png")];
    let mut truth = match name {
        "tsukuba" => stored("disp_left.png", 16.0),
        "teddy" => stored("disp_left.png", 4.0),
        "art" => stored("disp_left.png", 3.0),
        "motorcycle" => read_pfm(&folder.join("disp_left.pfm")),
        _ => {
            let depth_mm = image::read_depth(folder.join("sensor_depth.png")).unwrap();
            depth_mm.pixels().iter().map(|&mm| 447.72 * 55.116 / f32::from(mm)).collect()
        }
    };
    if name == "art" {
        let right = stored("disp_right.png", 3.0);
        let width = pair[0].size().width;
        for (at, truth) in truth.iter_mut().enumerate() {
            let x = ((at % width) as f32 - *truth).round_ties_even();
            if x < 0.0 || (right[at / width * width + x as usize] - *truth).abs() > 1.0 {
                *truth = 0.0;
            }
        }
    } else if folder.join("nonocc.png").exists() {
        let seen = grey("nonocc.png");
        truth
            .iter_mut()
            .zip(seen.pixels())
            .filter(|both| *both.1 != 255)
            .for_each(|both| *both.0 = 0.0);
    }
    let found = disparity(&pair, &changed(|s| (s.disparities, s.fill) = (disparities, fill)));
    let known = truth.into_iter().map(|truth| (truth.is_finite() && truth > 0.0).then_some(truth));
    let bad = percent_over(&errors(found.pixels(), known), 2.0);
    println!("{name}, fill {fill}: {bad:.2}%");
    bad
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_pairs_have_the_documented_error() {
    let pairs = [("tsukuba", 16), ("teddy", 64), ("art", 80), ("motorcycle", 80)];
    let mean =
        |fill| pairs.map(|(name, count)| real_bad2(name, count, fill) / 4.0).iter().sum::<f64>();
    common::assert_near_figure(mean(false), 4.8);
    common::assert_near_figure(mean(true), 3.5);
    common::assert_near_figure(real_bad2("realsense_d415_ir", 96, false), 0.8);
}

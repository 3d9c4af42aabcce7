//! The `flow` command, and optical flow's uses in the pipeline.

mod tracking;

use crate::common;
use crate::common::program::{Ended, subcommand};
use bundleflow::geometry::Size;
use bundleflow::image::{self, Image, read_colour, read_flow};
use bundleflow::synth::Scene;
use png::{BitDepth, ColorType};
use std::fs;
use std::path::{Path, PathBuf};

const SIZE: Size = Size::new(240, 180);

/// A temporary folder with `a.png` and `b.png`.
struct Pair(tempfile::TempDir);

impl Pair {
    fn of(images: [Image<[u8; 3]>; 2]) -> Self {
        let pair = Self(tempfile::tempdir().unwrap());
        for (name, image) in ["a.png", "b.png"].into_iter().zip(&images) {
            image::write_colour(pair.path(name), image).unwrap();
        }
        pair
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, flags: &str) -> Ended {
        Ended::of(subcommand("flow", &format!("a.png b.png {flags}")).current_dir(&self.0))
    }

    fn flow(&self, flags: &str) -> Image<[f32; 2]> {
        self.run(&format!("-o out.flo --force {flags}")).assert(0, &[]);
        read_flow(self.path("out.flo")).unwrap()
    }
}

/// Two frames of a slide along a wall, and their flow, which is NaN where the point is unseen.
fn wall(apart: usize) -> ([Image<[u8; 3]>; 2], Image<[f32; 2]>) {
    let scene = Scene::textured_wall().with_size(SIZE);
    let truth = scene.flow(0, apart).map(|at| if at.visible { at.shift_px } else { [f32::NAN; 2] });
    ([0, apart].map(|frame| scene.render(frame).colour().clone()), truth)
}

/// The mean end-point error over the pixels whose truth is known.
fn mean_error_px(flow: &Image<[f32; 2]>, truth: &Image<[f32; 2]>) -> f64 {
    let known = flow.pixels().iter().zip(truth.pixels()).filter(|(_, truth)| truth[0].is_finite());
    let errors: Vec<f32> = known.map(|(a, b)| (a[0] - b[0]).hypot(a[1] - b[1])).collect();
    errors.iter().copied().map(f64::from).sum::<f64>() / errors.len() as f64
}

#[test]
fn each_method_follows_the_wall_and_deepflow_starts_from_a_given_flow() {
    let (images, truth) = wall(40);
    let pair = Pair::of(images);
    image::write_flo(pair.path("near.flo"), &truth.map(|[u, v]| [u + 1.5, v - 1.0])).unwrap();
    let [both_px, eppm_px, initialised_px, deepflow_px] =
        ["", "--method eppm", "--init near.flo", "--method deepflow"]
            .map(|flags| mean_error_px(&pair.flow(flags), &truth));
    println!("for a motion of 65 px: {both_px}, {eppm_px}, {initialised_px} and {deepflow_px} px");
    assert!(both_px < 0.3 && eppm_px < 0.6 && initialised_px < 0.3);
    assert!(deepflow_px > 3.0, "DeepFlow alone follows the wall, so --init is not tested");

    let (images, truth) = wall(3);
    let short_px = mean_error_px(&Pair::of(images).flow("--method deepflow"), &truth);
    println!("for a motion of 5 px: {short_px} px");
    assert!(short_px < 0.3);
}

#[test]
fn every_output_file_holds_the_same_flow() {
    let pair = Pair::of(wall(12).0);
    let flow = pair.flow("--picture picture.png --mask mask.png --threads 1");
    assert!(flow == pair.flow("--threads 5"));
    pair.run("-o kitti.png --mask mask.png").assert(1, &["mask.png is already there"]);
    pair.run("-o kitti.png").assert(0, &[]);
    assert!(mean_error_px(&read_flow(pair.path("kitti.png")).unwrap(), &flow) < 0.012);

    let mut reader =
        png::Decoder::new(std::io::Cursor::new(fs::read(pair.path("kitti.png")).unwrap()))
            .read_info()
            .unwrap();
    assert_eq!(reader.output_color_type(), (ColorType::Rgb, BitDepth::Sixteen));
    let row = reader.next_row().unwrap().unwrap();
    let stored = [0, 1, 2].map(|i| f32::from(u16::from_be_bytes(row.data().as_chunks().0[i])));
    let [u, v] = flow[[0, 0]].map(|px| (px * 64.0 + 32768.0).round());
    assert_eq!(stored, [u, v, 1.0]);

    // Everything goes left, which is cyan, and the first twenty columns leave the image.
    let [picture, mask] = ["picture.png", "mask.png"].map(|it| read_colour(pair.path(it)).unwrap());
    assert!(
        matches!(picture[[120, 90]], [0..40, 230..=255, 230..=255]),
        "{:?}",
        picture[[120, 90]]
    );
    let white = |x: usize| (0..SIZE.height).filter(|&y| mask[[x, y]] == [255; 3]).count();
    assert!(white(8) < 10 && white(120) > 150, "{} and {}", white(8), white(120));
}

#[test]
fn a_flow_file_keeps_its_holes_and_kitti_refuses_what_it_cannot_hold() {
    let folder = tempfile::tempdir().unwrap();
    let flow = Image::from_pixels(Size::new(2, 1), vec![[-3.25, 511.5], [f32::NAN, 1.0]]).unwrap();
    let flo = folder.path().join("f.flo");
    let kitti = folder.path().join("f.png");
    image::write_flo(&flo, &flow).unwrap();
    image::write_kitti_flow(&kitti, &flow).unwrap();
    for read in [&flo, &kitti].map(|path| read_flow(path).unwrap()) {
        assert!(read[[0, 0]] == flow[[0, 0]] && read[[1, 0]].iter().all(|px| px.is_nan()));
    }
    let error = image::write_kitti_flow(&kitti, &flow.map(|_| [0.0, -600.0])).unwrap_err();
    assert!(error.to_string().contains("512 pixels"), "{error}");
}

fn write_png(path: &Path, kind: ColorType, bits: BitDepth, samples: &[u8]) {
    let file = fs::File::create(path).unwrap();
    let mut encoder = png::Encoder::new(file, SIZE.width as u32, SIZE.height as u32);
    encoder.set_color(kind);
    encoder.set_depth(bits);
    if kind == ColorType::Indexed {
        encoder.set_palette(Vec::from_iter((0..=255).rev().flat_map(|grey: u8| [grey; 3])));
    }
    encoder.write_header().unwrap().write_image_data(samples).unwrap();
}

#[test]
fn grey_16_bit_and_palette_images_give_the_same_flow() {
    let (images, truth) = wall(6);
    let grey = images.each_ref().map(Image::to_grey);
    let pair = Pair::of(images);
    type Encode = fn(u8) -> Vec<u8>;
    let kinds: [(_, _, Encode); 4] = [
        (ColorType::Grayscale, BitDepth::Eight, |grey| vec![grey]),
        (ColorType::Indexed, BitDepth::Eight, |grey| vec![255 - grey]),
        (ColorType::Rgb, BitDepth::Sixteen, |grey| vec![grey; 6]),
        // A sensor may fill only ten of the sixteen bits.
        (ColorType::Grayscale, BitDepth::Sixteen, |grey| {
            (4 * u16::from(grey)).to_be_bytes().into()
        }),
    ];
    let flows = kinds.map(|(kind, bits, encode)| {
        for (name, image) in ["a.png", "b.png"].into_iter().zip(&grey) {
            let samples: Vec<u8> = image.pixels().iter().copied().flat_map(encode).collect();
            write_png(&pair.path(name), kind, bits, &samples);
        }
        pair.flow("")
    });
    assert!(mean_error_px(&flows[0], &truth) < 0.3 && flows.iter().all(|flow| *flow == flows[0]));
}

#[test]
fn one_pixel_and_flat_images_do_not_move() {
    for size in [Size::new(1, 1), Size::new(70, 3), Size::new(64, 48)] {
        let pair = Pair::of([90, 90].map(|grey| Image::filled(size, [grey; 3])));
        for flags in ["", "--method eppm", "--method deepflow"] {
            assert!(mean_error_px(&pair.flow(flags), &Image::filled(size, [0.0; 2])) < 1e-3);
        }
    }
}

#[test]
fn bad_input_is_named_and_nothing_is_written() {
    let pair = Pair::of(wall(1).0);
    let before = fs::read(pair.path("a.png")).unwrap();
    image::write_flo(pair.path("small.flo"), &Image::filled(Size::new(4, 3), [0.0; 2])).unwrap();
    fs::write(pair.path("cut.flo"), &fs::read(pair.path("small.flo")).unwrap()[..40]).unwrap();
    fs::write(pair.path("huge.flo"), [*b"PIEH", [255; 4], [255; 4]].concat()).unwrap();
    for (flags, status, words) in [
        ("-o out.txt", 2, &["--out", ".flo"][..]),
        ("-o a.png", 2, &["a.png", "twice"]),
        ("-o out.flo --mask mask.jpg", 2, &["--mask", ".png"]),
        ("-o out.flo --init small.flo --method eppm", 2, &["--init", "--method"]),
        ("-o out.flo --set flow.warps=0", 2, &["flow.warps"]),
        ("-o out.flo --init small.flo", 1, &["240x180", "4x3"]),
        ("-o out.flo --init cut.flo", 1, &["cut.flo", "damaged"]),
        ("-o out.flo --init huge.flo", 1, &["huge.flo", "claims"]),
        ("-o out.flo --init a.png", 1, &["a.png", "KITTI"]),
        ("-o out.flo --init none.flo", 1, &["none.flo", "cannot be read"]),
        ("-o nowhere/out.flo", 1, &["cannot be written"]),
    ] {
        pair.run(flags).assert(status, words);
    }
    image::write_grey(pair.path("b.png"), &Image::filled(Size::new(20, 10), 0)).unwrap();
    pair.run("-o out.flo").assert(1, &["b.png", "240x180", "20x10"]);
    assert!(!pair.path("out.flo").exists() && fs::read(pair.path("a.png")).unwrap() == before);
}

/// The mean error on one of the real pairs.
fn real_error_px(name: &str) -> f64 {
    let folder = common::real_data("flow").join(name);
    let pair =
        Pair::of(["frame0.png", "frame1.png"].map(|it| read_colour(folder.join(it)).unwrap()));
    let mut truth = read_flow(folder.join("flow.flo")).unwrap();
    if let Ok(invalid) = read_colour(folder.join("invalid.png")) {
        let both = truth.pixels_mut().iter_mut().zip(invalid.pixels());
        both.filter(|(_, mark)| mark[0] > 0).for_each(|(truth, _)| *truth = [f32::NAN; 2]);
    }
    let error_px = mean_error_px(&pair.flow(""), &truth);
    println!("{name}: {error_px:.3} px");
    error_px
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_middlebury_pairs_have_the_documented_error() {
    let errors_px = ["rubberwhale", "urban2", "venus"].map(real_error_px);
    assert!(errors_px.iter().sum::<f64>() / 3.0 <= 0.2);
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_sintel_pairs_have_the_documented_error() {
    common::assert_near_figure(real_error_px("sintel_clean_cave_2_0002"), 0.78);
    // This is the mean over the seeds of PatchMatch's random search, on which this pair depends.
    common::assert_near_figure(real_error_px("sintel_clean_market_5_0002"), 6.8);
}

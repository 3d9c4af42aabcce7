use crate::geometry::{Calibration, DepthCamera, Intrinsics, Pose, Size};
use crate::image::{Image, RgbdImage};
use crate::pipeline::{Settings, Setup, StandaloneFrame};
use crate::synth::Scene;
use crate::vision::backend::Methods;
use crate::vision::device::Cpu;
use crate::vision::testing::{Rig, SMALL};

const LENS: Intrinsics = Intrinsics::pinhole(260.0, 260.0, 160.0, 120.0);
const BARREL: [f64; 5] = [-0.2, 0.05, 0.002, -0.003, 0.0];

fn prepared<M: Methods>(
    device: &M,
    calibration: &Calibration,
    image: &RgbdImage,
) -> StandaloneFrame<M> {
    let setup = Setup::new(device, &Settings::default(), calibration, image.size()).unwrap();
    setup.prepare_standalone(&mut setup.prepare().unwrap(), image).unwrap()
}

fn image(grey: impl Fn(f64, f64) -> f64, depth_mm: impl Fn(usize, usize) -> u16) -> RgbdImage {
    let colour = Image::from_fn(SMALL, |x, y| [grey(x as f64, y as f64).round() as u8; 3]);
    RgbdImage::new(colour, Image::from_fn(SMALL, depth_mm)).unwrap()
}

fn blob([cx, cy]: [f64; 2], sigma: f64) -> impl Fn(f64, f64) -> f64 {
    move |x, y| {
        40.0 + 180.0 * (-((x - cx).powi(2) + (y - cy).powi(2)) / (2.0 * sigma * sigma)).exp()
    }
}

#[test]
fn a_blob_is_found_between_pixels_and_at_its_scale() {
    for (centre, sigma) in [([100.3, 80.7], 1.8), ([201.6, 130.2], 3.5), ([150.9, 99.4], 7.0)] {
        let frame = prepared(
            &Cpu,
            &Calibration::registered(LENS, 1000.0),
            &image(blob(centre, sigma), |_, _| 1500),
        )
        .frame;
        let best = frame.found[0];
        assert!(
            (f64::from(best.x) - centre[0]).hypot(f64::from(best.y) - centre[1]) < 0.04 * sigma,
            "{best:?}"
        );
        // A difference of Gaussians responds most a sixth of an octave below the blob's scale.
        assert!((f64::from(best.scale_px) / (0.89 * sigma) - 1.0).abs() < 0.12, "{best:?}");
        assert!((best.depth_m - 1.5).abs() < 1e-5);
    }
}

#[test]
fn colour_and_depth_are_undistorted() {
    let lens = LENS.with_distortion(BARREL);
    let seen = lens.project(LENS.unproject([280.0, 200.0]));
    assert!(280.0 - seen[0] > 5.0);
    let near = |x: usize, y: usize| (x as f64 - seen[0]).hypot(y as f64 - seen[1]) < 7.0;
    let image = image(blob(seen, 2.5), |x, y| if near(x, y) { 1000 } else { 3000 });
    let best = prepared(&Cpu, &Calibration::registered(lens, 1000.0), &image).frame.found[0];
    assert!(
        (best.x - 280.0).hypot(best.y - 200.0) < 0.15 && (best.depth_m - 1.0).abs() < 1e-5,
        "{best:?}"
    );
}

fn with_depth_camera(mut calibration: Calibration) -> Calibration {
    let Intrinsics { fx, fy, cx, cy, .. } = calibration.colour;
    let lens = Intrinsics::pinhole(0.8 * fx, 0.8 * fy, cx, cy);
    calibration.depth = Some(DepthCamera::new(lens, &Pose::translation(0.05, 0.0, 0.0)));
    calibration
}

#[test]
fn registration_shifts_near_things_over_far_ones_without_cracks() {
    let image = image(|_, _| 128.0, |x, _| if x < 160 { 1000 } else { 2000 });
    let depth_m = prepared(&Cpu, &with_depth_camera(Calibration::registered(LENS, 1000.0)), &image)
        .pyramid
        .depth_m;
    // At 1 m the baseline is 13 px, so the edge moves from 159.5 to 172.5.
    let row = &depth_m[100 * SMALL.width..][..SMALL.width];
    assert!(row[5..171].iter().all(|z| (z - 1.0).abs() < 1e-5), "{row:?}");
    assert!(row[175..315].iter().all(|z| (z - 2.0).abs() < 1e-5), "{row:?}");
}

/// `image` with only every second row and column of its depth, and the calibration for that.
fn with_coarse_depth(image: &RgbdImage, calibration: Calibration) -> (RgbdImage, Calibration) {
    let size = image.size().halved();
    let Intrinsics { fx, fy, cx, cy, .. } = calibration.colour;
    let depth = DepthCamera::new(
        Intrinsics::pinhole(fx / 2.0, fy / 2.0, cx / 2.0, cy / 2.0),
        &Pose::identity(),
    );
    let coarse = Image::from_fn(size, |x, y| image.depth()[[2 * x, 2 * y]]);
    (
        RgbdImage::unregistered(image.colour().clone(), coarse),
        Calibration { depth: Some(depth.with_size(size)), ..calibration },
    )
}

#[test]
fn depth_of_a_lower_resolution_fills_the_colour_grid() {
    let (image, calibration) = with_coarse_depth(
        &image(|_, _| 128.0, |x, _| 1000 + x as u16),
        Calibration::registered(LENS, 1000.0),
    );
    let depth_m = prepared(&Cpu, &calibration, &image).pyramid.depth_m;
    assert!(
        (5..315).all(|x| (depth_m[101 * SMALL.width + x] - 1.0 - 0.001 * x as f32).abs() < 0.0015)
    );
}

#[test]
fn the_depth_filter_drops_flying_pixels_and_invalid_codes_and_gives_normals() {
    let depth_mm = |x: usize, y: usize| match (x, y) {
        (50, 50) => 1200,
        (60, 60) => u16::MAX,
        (70..80, _) => 20_000,
        _ => 2000,
    };
    let StandaloneFrame { pyramid, frame, .. } =
        prepared(&Cpu, &Calibration::registered(LENS, 1000.0), &image(|_, _| 9.0, depth_mm));
    let at = |x: usize, y: usize| pyramid.depth_m[y * SMALL.width + x];
    assert_eq!([at(50, 50), at(60, 60), at(75, 20)], [0.0; 3]);
    assert!((at(51, 50) - 2.0).abs() < 1e-5);
    assert!(frame.dense[60 * 160 + 100].normal().z < -0.9999);
    assert!(frame.found.is_empty());
}

#[test]
fn keypoints_fill_the_budget_and_spread_even_in_a_dull_image() {
    let rig = Rig::new(&Cpu, Scene::room().with_size(Size::new(640, 480)));
    let bright = rig.scene.render(0);
    let dull = RgbdImage::new(
        bright.colour().map(|pixel| pixel.map(|value| value / 2)),
        bright.depth().clone(),
    )
    .unwrap();
    let found = rig.prepare(&dull).frame.found;
    assert_eq!(found.len(), 1024);
    for cell in 0..12 {
        let count = found
            .iter()
            .filter(|point| point.x as usize / 160 + point.y as usize / 160 * 4 == cell)
            .count();
        assert!(count >= 30, "cell {cell} has {count}");
    }
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn gpu_each_kernel_of_prepare_and_sift_gives_the_bits_of_its_twin() {
    use crate::vision::testing::{AWKWARD_SIZES, gpu};
    let gpu = gpu();
    let mut keypoints = 0;
    for (variant, size) in AWKWARD_SIZES.into_iter().enumerate() {
        let scene = Scene::demo().with_size(size);
        let plain = scene.calibration();
        let distorted =
            Calibration { colour: plain.colour.with_distortion(BARREL.map(|k| -k)), ..plain };
        let image = scene.render(120);
        let mut cases = [plain, distorted, with_depth_camera(distorted)]
            .map(|calibration| (image.clone(), calibration))
            .to_vec();
        cases.extend((size.height >= 64).then(|| with_coarse_depth(&image, plain)));
        // Large sizes get fewer cases, since the sanitizer is slow.
        for (image, calibration) in &cases[variant.saturating_sub(1)..] {
            let setup = Setup::new(&gpu, &Settings::default(), calibration, size).unwrap();
            let mut prepare = setup.prepare().unwrap();
            let empty =
                RgbdImage::unregistered(Image::filled(size, [0; 3]), image.depth().map(|_| 0));
            for image in [image.clone(), empty] {
                let (ours, twin) = (
                    setup.prepare_standalone(&mut prepare, &image).unwrap(),
                    prepared(&Cpu, calibration, &image),
                );
                let count = twin.frame.found.len();
                assert!(
                    ours.pyramid.intensity.to_vec().unwrap() == twin.pyramid.intensity,
                    "intensity at {size}"
                );
                assert!(
                    ours.pyramid.depth_m.to_vec().unwrap() == twin.pyramid.depth_m,
                    "depth at {size}"
                );
                assert!(ours.frame.dense.to_vec().unwrap() == twin.frame.dense, "texels at {size}");
                assert!(
                    ours.frame.thumbnail.to_vec().unwrap() == twin.frame.thumbnail,
                    "thumbnail at {size}"
                );
                assert_eq!(ours.frame.exposure, twin.frame.exposure);
                assert!(ours.frame.found == twin.frame.found, "keypoints at {size}");
                assert!(
                    ours.frame.keypoints.to_vec().unwrap()[..count] == twin.frame.found,
                    "device keypoints at {size}"
                );
                assert!(
                    ours.frame.descriptors.to_vec().unwrap()[..count]
                        == twin.frame.descriptors[..count],
                    "descriptors at {size}"
                );
                keypoints += count;
            }
        }
    }
    assert!(keypoints > 2000);
}

use super::{Deskew, ShutterMotion};
use crate::geometry::{Size, exp};
use crate::image::{Image, RgbdImage};
use crate::synth::Scene;
use crate::vision::backend::Methods;
use crate::vision::device::Cpu;
use crate::vision::frame::{Descriptor, Frame, Keypoint, Texel};
use crate::vision::testing::Rig;
use nalgebra::Vector6;

const MOTION: ShutterMotion = ShutterMotion {
    velocity_m_per_s: [0.5, -0.2, 0.4],
    angular_velocity_rad_per_s: [0.7, 1.2, -0.5],
    readout_s: 0.03,
    depth_delay_s: -0.015,
};

#[derive(Debug, PartialEq)]
struct Deskewed {
    keypoints: Vec<Keypoint>,
    descriptors: Vec<Descriptor>,
    /// Each as its bits, or `None` for NaN, so that they can be compared.
    depth_gradients: Vec<[Option<u32>; 2]>,
    grids: [Vec<Texel>; 2],
}

fn deskew<M: Methods>(rig: &Rig<M>, image: &RgbdImage, motion: &ShutterMotion) -> Deskewed {
    let device = &rig.setup.device;
    let layout = &rig.setup.layout;
    let taken = rig.prepare(image);
    let mut method = M::Shutter::new(device, layout).unwrap();
    let mut frame = Frame::zeroed(device, layout).unwrap();
    let depth_gradients =
        method.run(&taken.frame, &taken.pyramid, motion, &mut frame, || ()).unwrap();
    let count = taken.frame.found.len();
    assert_eq!(device.download(&frame.keypoints).unwrap()[..count], frame.found);
    Deskewed {
        depth_gradients: depth_gradients
            .iter()
            .map(|s| s.map(|s| s.is_finite().then(|| s.to_bits())))
            .collect(),
        descriptors: device.download(&frame.descriptors).unwrap()[..count].to_vec(),
        grids: [&frame.dense, &frame.thumbnail].map(|grid| device.download(grid).unwrap()),
        keypoints: frame.found,
    }
}

/// Frame 0 of `scene` as a rolling shutter takes it during `MOTION`, rendered in bands of rows.
fn rolling_shutter_image(scene: &Scene) -> RgbdImage {
    const BANDS: usize = 20;
    let size = scene.size();
    let start = scene.world_from_camera(0);
    let speeds = [MOTION.velocity_m_per_s, MOTION.angular_velocity_rad_per_s];
    let twist = Vector6::from_row_slice(speeds.as_flattened());
    let bands = |delay_s: f32| {
        let band = |band: usize| {
            let time_s = delay_s + MOTION.readout_s * ((band as f32 + 0.5) / BANDS as f32 - 0.5);
            let pose = start * exp(&(twist * time_s).cast());
            scene.clone().with_camera(move |_| pose).render(0)
        };
        (0..BANDS).map(band).collect::<Vec<_>>()
    };
    let (colour, depth) = (bands(0.0), bands(MOTION.depth_delay_s));
    let band = |y: usize| y * BANDS / size.height;
    RgbdImage::unregistered(
        Image::from_fn(size, |x, y| colour[band(y)].colour()[[x, y]]),
        Image::from_fn(size, |x, y| depth[band(y)].depth()[[x, y]]),
    )
}

/// The mean differences of depth and of intensity, where both have a depth.
fn mean_errors(ours: &[Texel], truth: &[Texel]) -> [f32; 2] {
    let both = || ours.iter().zip(truth).filter(|(a, b)| a.depth_m > 0.0 && b.depth_m > 0.0);
    let count = both().count();
    assert!(10 * count > 8 * truth.len(), "only {count} texels are left");
    let values: [fn(&Texel) -> f32; 2] = [|texel| texel.depth_m, |texel| texel.intensity];
    values.map(|of| both().map(|(a, b)| (of(a) - of(b)).abs()).sum::<f32>() / count as f32)
}

#[test]
fn a_deskewed_frame_comes_close_to_a_global_shutter_one() {
    let rig = Rig::new(&Cpu, Scene::room().with_size(Size::new(320, 240)).without_noise());
    let image = rolling_shutter_image(&rig.scene);
    let truth = rig.frame(0).frame;
    let (skewed, deskewed) = (rig.prepare(&image).frame, deskew(&rig, &image, &MOTION));
    let [before, after] =
        [&skewed.dense, &deskewed.grids[0]].map(|grid| mean_errors(grid, &truth.dense));
    assert!(after[0] < 0.35 * before[0] && after[1] < 0.7 * before[1], "{before:?} to {after:?}");

    let found_again = |keypoints: &[Keypoint]| {
        let is_near = |a: &Keypoint, b: &Keypoint| {
            (a.x - b.x).hypot(a.y - b.y) < 0.6 && (a.depth_m - b.depth_m).abs() < 0.01
        };
        keypoints.iter().filter(|a| truth.found.iter().any(|b| is_near(a, b))).count()
    };
    let [before, after] = [&skewed.found, &deskewed.keypoints].map(|found| found_again(found));
    assert!(after > 10 * before && after > 200, "{before} to {after}");
}

#[test]
fn a_camera_at_rest_changes_nothing() {
    let rig = Rig::new(&Cpu, Scene::room().with_size(Size::new(161, 119)));
    let at_rest = ShutterMotion {
        velocity_m_per_s: [0.0; 3],
        angular_velocity_rad_per_s: [0.0; 3],
        ..MOTION
    };
    let (taken, deskewed) = (rig.frame(0).frame, deskew(&rig, &rig.scene.render(0), &at_rest));
    assert_eq!(deskewed.descriptors, taken.descriptors[..taken.found.len()]);
    assert!(mean_errors(&deskewed.grids[0], &taken.dense).iter().all(|&apart| apart < 1e-5));
    let pixels = |found: &[Keypoint]| found.iter().map(|at| [at.x, at.y]).collect::<Vec<_>>();
    assert_eq!(pixels(&deskewed.keypoints), pixels(&taken.found));
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn gpu_each_kernel_of_the_shutter_gives_the_bits_of_its_twin() {
    use crate::vision::testing::{AWKWARD_SIZES, gpu};
    fn cases<M: Methods>(device: &M, size: Size) -> [Deskewed; 3] {
        let rig = Rig::new(device, Scene::room().with_size(size));
        let wild =
            ShutterMotion { velocity_m_per_s: [30.0, 0.0, -90.0], readout_s: -0.06, ..MOTION };
        let dark = RgbdImage::unregistered(Image::filled(size, [0; 3]), Image::filled(size, 0));
        [(&rig.scene.render(0), MOTION), (&rig.scene.render(9), wild), (&dark, MOTION)]
            .map(|(image, motion)| deskew(&rig, image, &motion))
    }
    for size in AWKWARD_SIZES {
        assert!(cases(&gpu(), size) == cases(&Cpu, size), "at {size}");
    }
}

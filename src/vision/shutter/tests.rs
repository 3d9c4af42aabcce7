use super::{Deskew, ShutterMotion};
use crate::geometry::{Size, exp};
use crate::image::{Image, RgbdImage};
use crate::synth::Scene;
use crate::vision::backend::Methods;
use crate::vision::device::Cpu;
use crate::vision::frame::{Descriptor, Frame, Keypoint, Texel};
use crate::vision::testing::Rig;
use nalgebra::Vector6;

const SWEEP: ShutterMotion = ShutterMotion {
    velocity_m_per_s: [0.5, -0.2, 0.4],
    angular_velocity_rad_per_s: [0.7, 1.2, -0.5],
    readout_s: 0.03,
    depth_delay_s: -0.015,
};

#[derive(Debug, PartialEq)]
struct Straight {
    keypoints: Vec<Keypoint>,
    descriptors: Vec<Descriptor>,
    /// As bits, since some are NaN.
    slopes: Vec<[Option<u32>; 2]>,
    grids: [Vec<Texel>; 2],
}

fn straighten<M: Methods>(rig: &Rig<M>, image: &RgbdImage, sweep: &ShutterMotion) -> Straight {
    let (device, layout, taken) = (&rig.setup.device, &rig.setup.layout, rig.prepare(image));
    let mut method = M::Shutter::new(device, layout).unwrap();
    let mut frame = Frame::zeroed(device, layout).unwrap();
    let slopes = method.run(&taken.frame, &taken.pyramid, sweep, &mut frame, || ()).unwrap();
    let count = taken.frame.found.len();
    assert_eq!(device.download(&frame.keypoints).unwrap()[..count], frame.found);
    Straight {
        slopes: slopes.iter().map(|s| s.map(|s| s.is_finite().then(|| s.to_bits()))).collect(),
        descriptors: device.download(&frame.descriptors).unwrap()[..count].to_vec(),
        grids: [&frame.dense, &frame.thumbnail].map(|grid| device.download(grid).unwrap()),
        keypoints: frame.found,
    }
}

/// Frame 0 of `scene` as a camera takes it during `SWEEP`, in bands of rows.
fn swept(scene: &Scene) -> RgbdImage {
    const BANDS: usize = 20;
    let (size, start) = (scene.size(), scene.world_from_camera(0));
    let speeds = [SWEEP.velocity_m_per_s, SWEEP.angular_velocity_rad_per_s];
    let twist = Vector6::from_row_slice(speeds.as_flattened());
    let bands = |delay_s: f32| {
        let band = |band: usize| {
            let time_s = delay_s + SWEEP.readout_s * ((band as f32 + 0.5) / BANDS as f32 - 0.5);
            let pose = start * exp(&(twist * time_s).cast());
            scene.clone().with_camera(move |_| pose).render(0)
        };
        (0..BANDS).map(band).collect::<Vec<_>>()
    };
    let (colour, depth) = (bands(0.0), bands(SWEEP.depth_delay_s));
    let band = |y: usize| y * BANDS / size.height;
    RgbdImage::unregistered(
        Image::from_fn(size, |x, y| colour[band(y)].colour()[[x, y]]),
        Image::from_fn(size, |x, y| depth[band(y)].depth()[[x, y]]),
    )
}

/// The mean differences of depth and of intensity, where both have a depth.
fn misfit(ours: &[Texel], truth: &[Texel]) -> [f32; 2] {
    let both = || ours.iter().zip(truth).filter(|(a, b)| a.depth_m > 0.0 && b.depth_m > 0.0);
    let count = both().count();
    assert!(10 * count > 8 * truth.len(), "only {count} texels are left");
    let values: [fn(&Texel) -> f32; 2] = [|texel| texel.depth_m, |texel| texel.intensity];
    values.map(|of| both().map(|(a, b)| (of(a) - of(b)).abs()).sum::<f32>() / count as f32)
}

#[test]
fn a_swept_frame_comes_close_to_one_taken_at_once() {
    let rig = Rig::new(&Cpu, Scene::room().with_size(Size::new(320, 240)).without_noise());
    let (image, truth) = (swept(&rig.scene), rig.frame(0).frame);
    let (bent, straight) = (rig.prepare(&image).frame, straighten(&rig, &image, &SWEEP));
    let [before, after] = [&bent.dense, &straight.grids[0]].map(|grid| misfit(grid, &truth.dense));
    assert!(after[0] < 0.35 * before[0] && after[1] < 0.7 * before[1], "{before:?} to {after:?}");

    let found_again = |keypoints: &[Keypoint]| {
        let is_near = |a: &Keypoint, b: &Keypoint| {
            (a.x - b.x).hypot(a.y - b.y) < 0.6 && (a.depth_m - b.depth_m).abs() < 0.01
        };
        keypoints.iter().filter(|a| truth.found.iter().any(|b| is_near(a, b))).count()
    };
    let [before, after] = [&bent.found, &straight.keypoints].map(|found| found_again(found));
    assert!(after > 10 * before && after > 200, "{before} to {after}");
}

#[test]
fn a_camera_at_rest_changes_nothing() {
    let rig = Rig::new(&Cpu, Scene::room().with_size(Size::new(161, 119)));
    let at_rest =
        ShutterMotion { velocity_m_per_s: [0.0; 3], angular_velocity_rad_per_s: [0.0; 3], ..SWEEP };
    let (taken, straight) = (rig.frame(0).frame, straighten(&rig, &rig.scene.render(0), &at_rest));
    assert_eq!(straight.descriptors, taken.descriptors[..taken.found.len()]);
    assert!(misfit(&straight.grids[0], &taken.dense).iter().all(|&apart| apart < 1e-5));
    let pixels = |found: &[Keypoint]| found.iter().map(|at| [at.x, at.y]).collect::<Vec<_>>();
    assert_eq!(pixels(&straight.keypoints), pixels(&taken.found));
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn gpu_each_kernel_of_the_shutter_gives_the_bits_of_its_twin() {
    use crate::vision::testing::{AWKWARD_SIZES, gpu};
    fn cases<M: Methods>(device: &M, size: Size) -> [Straight; 3] {
        let rig = Rig::new(device, Scene::room().with_size(size));
        let wild =
            ShutterMotion { velocity_m_per_s: [30.0, 0.0, -90.0], readout_s: -0.06, ..SWEEP };
        let dark = RgbdImage::unregistered(Image::filled(size, [0; 3]), Image::filled(size, 0));
        [(&rig.scene.render(0), SWEEP), (&rig.scene.render(9), wild), (&dark, SWEEP)]
            .map(|(image, sweep)| straighten(&rig, image, &sweep))
    }
    for size in AWKWARD_SIZES {
        assert!(cases(&gpu(), size) == cases(&Cpu, size), "at {size}");
    }
}

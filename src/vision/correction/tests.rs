use super::{Correct, Correction};
use crate::geometry::{CameraMotion, Part, SensorModel, Size, Timing, exp};
use crate::image::{Image, RgbdImage};
use crate::synth::{Flaws, Scene};
use crate::vision::backend::Methods;
use crate::vision::device::Cpu;
use crate::vision::frame::{Descriptor, Frame, Keypoint, Texel};
use crate::vision::testing::Rig;
use nalgebra::Vector6;

const VELOCITY: Vector6<f64> = Vector6::new(0.5, -0.2, 0.4, 0.7, 1.2, -0.5);
const TIMING: Timing = Timing { readout_s: 0.03, depth_delay_s: -0.015 };

fn at_velocity(model: SensorModel, velocity: Vector6<f64>) -> Correction {
    Correction::new(&model.with_timing(TIMING), &CameraMotion { velocity, stamped_delay_s: 0.0 })
}

/// The model of a camera with these flaws.
fn model_of(flaws: Flaws) -> SensorModel {
    let mut model = SensorModel::faultless();
    model.0[Part::Focal.range().start] = flaws.focal_share;
    model.0[Part::Baseline.range().start] = flaws.baseline_m;
    for (node, at) in Part::DepthBias.range().enumerate() {
        let [x, y] = [(node % 7) as f64 / 3.0 - 1.0, (node / 7) as f64 / 2.0 - 1.0];
        model.0[at] = -flaws.bowl_share / 3.0 * (0.64 * x * x + 0.36 * y * y);
    }
    model
}

#[derive(Debug, PartialEq)]
struct Corrected {
    keypoints: Vec<Keypoint>,
    descriptors: Vec<Descriptor>,
    /// Each as its bits, or `None` for NaN, so that they can be compared.
    observations: Vec<[Option<u32>; 8]>,
    grids: [Vec<Texel>; 2],
}

fn correct<M: Methods>(rig: &Rig<M>, image: &RgbdImage, correction: &Correction) -> Corrected {
    let device = &rig.setup.device;
    let layout = &rig.setup.layout;
    let taken = rig.prepare(image);
    let mut method = M::Corrector::new(device, layout).unwrap();
    let mut frame = Frame::zeroed(device, layout).unwrap();
    let observations =
        method.run(&taken.frame, &taken.pyramid, correction, &mut frame, |_| ()).unwrap();
    let count = taken.frame.found.len();
    assert_eq!(device.download(&frame.keypoints).unwrap()[..count], frame.found);
    Corrected {
        observations: observations
            .iter()
            .map(|&own| {
                bytemuck::cast::<_, [f32; 8]>(own).map(|at| at.is_finite().then(|| at.to_bits()))
            })
            .collect(),
        descriptors: device.download(&frame.descriptors).unwrap()[..count].to_vec(),
        grids: [&frame.dense, &frame.thumbnail].map(|grid| device.download(grid).unwrap()),
        keypoints: frame.found,
    }
}

/// Frame 0 of `scene` as a rolling shutter takes it at `VELOCITY`, rendered in bands of rows.
fn rolling_shutter_image(scene: &Scene) -> RgbdImage {
    const BANDS: usize = 20;
    let size = scene.size();
    let start = scene.world_from_camera(0);
    let bands = |delay_s: f64| {
        let band = |band: usize| {
            let time_s = delay_s + TIMING.readout_s * ((band as f64 + 0.5) / BANDS as f64 - 0.5);
            let pose = start * exp(&(VELOCITY * time_s));
            scene.clone().with_camera(move |_| pose).render(0)
        };
        (0..BANDS).map(band).collect::<Vec<_>>()
    };
    let (colour, depth) = (bands(0.0), bands(TIMING.depth_delay_s));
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
    let (skewed, deskewed) = (
        rig.prepare(&image).frame,
        correct(&rig, &image, &at_velocity(SensorModel::faultless(), VELOCITY)),
    );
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
    let at_rest = at_velocity(SensorModel::faultless(), Vector6::zeros());
    let (taken, deskewed) = (rig.frame(0).frame, correct(&rig, &rig.scene.render(0), &at_rest));
    assert_eq!(deskewed.descriptors, taken.descriptors[..taken.found.len()]);
    assert!(mean_errors(&deskewed.grids[0], &taken.dense).iter().all(|&apart| apart < 1e-3));
    let is_same = |(a, b): (&Keypoint, &Keypoint)| (a.x - b.x).hypot(a.y - b.y) < 1e-3;
    assert!(deskewed.keypoints.iter().zip(&taken.found).all(is_same));
}

#[test]
fn a_flawed_camera_s_frame_comes_close_to_a_faultless_one() {
    let rig = Rig::new(&Cpu, Scene::room().with_size(Size::new(320, 240)).without_noise());
    let flaws = Flaws { depth_delay_s: 0.0, ..Flaws::severe() };
    let image = rig.scene.clone().with_flaws(flaws).render(0);
    let corrected = correct(&rig, &image, &at_velocity(model_of(flaws), Vector6::zeros()));
    let [before, after] = [&rig.prepare(&image).frame.dense, &corrected.grids[0]]
        .map(|grid| mean_errors(grid, &rig.frame(0).frame.dense));
    assert!(after[0] < 0.2 * before[0] && after[1] < 0.5 * before[1], "{before:?} to {after:?}");
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn gpu_each_kernel_of_the_correction_gives_the_bits_of_its_twin() {
    use crate::vision::testing::{AWKWARD_SIZES, gpu};
    fn cases<M: Methods>(device: &M, size: Size) -> [Corrected; 3] {
        let rig = Rig::new(device, Scene::room().with_size(size));
        let usual = at_velocity(model_of(Flaws::severe()), VELOCITY);
        let wild = at_velocity(SensorModel(model_of(Flaws::severe()).0 * 20.0), VELOCITY * 150.0);
        let dark = RgbdImage::unregistered(Image::filled(size, [0; 3]), Image::filled(size, 0));
        [(&rig.scene.render(0), usual), (&rig.scene.render(9), wild), (&dark, usual)]
            .map(|(image, motion)| correct(&rig, image, &motion))
    }
    for size in AWKWARD_SIZES {
        assert!(cases(&gpu(), size) == cases(&Cpu, size), "at {size}");
    }
}

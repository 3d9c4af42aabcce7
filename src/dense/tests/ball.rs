//! Fusion of exact frames.

use crate::dense::{
    Blocks, Exposures, FrameSampler, FusionSettings, PosedFrame, Sampler, Surface, Volume,
};
use crate::geometry::{Calibration, Intrinsics, Pose, Size, Vec3};
use crate::image::{Image, RgbdImage};
use crate::pipeline::{Settings, Setup};
use crate::vision::correction::Correction;
use crate::vision::device::Cpu;
use crate::vision::fusion::{Placement, View};
use std::collections::HashMap;

const SIZE: Size = Size::new(320, 240);
const LENS: Intrinsics = Intrinsics::pinhole(300.0, 300.0, 159.5, 119.5);
const RADIUS_M: f32 = 0.25;
const RED: [u8; 3] = [200, 30, 10];

/// From a metre away, a red ball around the origin if it `is_there`, inside a grey sphere of 2 m.
fn posed_frame(rotation: [f64; 3], is_there: bool) -> PosedFrame {
    let world_from_camera = Pose::rotation(rotation.into()) * Pose::translation(0.0, 0.0, -1.0);
    let hit = |x: usize, y: usize| {
        let [u, v] = LENS.unproject([x as f64, y as f64]);
        let length = u * u + v * v + 1.0;
        let root = |radius: f64| (1.0 - length * (1.0 - radius * radius)).sqrt();
        let ball = Some((1.0 - root(RADIUS_M.into())) / length).filter(|z| is_there && *z > 0.0);
        ball.map_or(((1.0 + root(2.0)) / length, [99; 3]), |depth_m| (depth_m, RED))
    };
    let depth = Image::from_fn(SIZE, |x, y| (hit(x, y).0 * 5000.0).round() as u16);
    let image = RgbdImage::new(Image::from_fn(SIZE, |x, y| hit(x, y).1), depth).unwrap();
    posed(image, world_from_camera)
}

fn from_all_sides() -> Vec<PosedFrame> {
    let quarter = std::f64::consts::FRAC_PI_2;
    let around = (0..8).map(|eighth| [0.0, 0.5 * quarter * f64::from(eighth), 0.0]);
    around
        .chain([[quarter, 0.0, 0.0], [-quarter, 0.0, 0.0]])
        .map(|rotation| posed_frame(rotation, true))
        .collect()
}

fn fuse(frames: &[PosedFrame]) -> Volume {
    fuse_repeatedly(frames, 0.01, 1)
}

/// Integrates each frame `times` times. The depth limit leaves out all but the ball.
fn fuse_repeatedly(frames: &[PosedFrame], voxel_m: f32, times: usize) -> Volume {
    let settings = FusionSettings { voxel_m, max_depth_m: 1.5, ..FusionSettings::default() };
    let setup = Setup::new(&Cpu, &Settings::default(), &frames[0].calibration, SIZE).unwrap();
    let model = settings.model(&setup.settings.noise);
    let sampler = Sampler::new(&setup, &settings, model, false).unwrap();
    let mut sampler = FrameSampler::new(&setup, sampler).unwrap();
    let sampled = Vec::from_iter(frames.iter().map(|frame| {
        let reach_m = sampler.run(frame).unwrap();
        (
            sampler.samples.clone(),
            Placement::new(&sampler.sampler.sampling.grid, &frame.world_from_camera, reach_m),
        )
    }));
    let views = Vec::from_iter(
        sampled.iter().map(|(samples, placement)| View { samples, placement: *placement }),
    );
    let mut blocks = Blocks::new(&Cpu, &model, 0).unwrap();
    views.iter().for_each(|view| _ = blocks.allocate(view).unwrap());
    (0..times).for_each(|_| blocks.integrate(&blocks.regions(), &views, false, |_, _| ()).unwrap());
    blocks.mesh().unwrap()
}

fn posed(image: RgbdImage, world_from_camera: Pose) -> PosedFrame {
    let calibration = Calibration::registered(LENS, 5000.0);
    PosedFrame { image, calibration, world_from_camera, correction: Correction::none(), odds: None }
}

#[test]
fn a_ball_becomes_a_closed_mesh_that_faces_outwards() {
    let volume = fuse(&from_all_sides());
    let Surface { vertices, triangles } = volume.mesh();
    assert_eq!(vertices.len(), volume.cloud().vertices.len());
    for vertex in &vertices {
        let position = Vec3::from(vertex.position_m);
        assert!((position.norm() - RADIUS_M).abs() < 0.002, "{vertex:?}");
        assert!(position.normalize().dot(&Vec3::from(vertex.normal)) > 0.95, "{vertex:?}");
        assert_eq!(vertex.colour, RED);
    }
    let mut crossings = HashMap::new();
    let mut volume_m3 = 0.0;
    for triangle in triangles {
        let [a, b, c] = triangle.map(|number| Vec3::from(vertices[number as usize].position_m));
        volume_m3 += a.dot(&b.cross(&c)) / 6.0;
        for (from, to) in [0, 1, 2].map(|side| (triangle[side], triangle[(side + 1) % 3])) {
            *crossings.entry((from.min(to), from.max(to))).or_insert(0) += from.cmp(&to) as i32;
        }
    }
    assert!(crossings.values().all(|&balance| balance == 0));
    let truth_m3 = 4.0 / 3.0 * std::f32::consts::PI * RADIUS_M.powi(3);
    assert!((volume_m3 / truth_m3 - 1.0).abs() < 0.01, "{volume_m3} for {truth_m3}");
}

#[test]
fn masked_and_carved_surfaces_are_left_out() {
    let points = |frames: &[PosedFrame]| fuse(frames).cloud().vertices.len();
    let [there, gone] = [true, false].map(|is_there| move || posed_frame([0.0; 3], is_there));
    assert!(points(&[there(), there()]) > 1500);
    assert_eq!(points(&[there(), there(), gone()]), 0);
    assert_eq!(points(&[gone(), there(), there()]), 0);

    let odds = Some(Image::from_fn(Size::new(80, 60), |x, _| i8::from(x < 40)));
    let half = fuse(&[PosedFrame { odds, ..there() }]).cloud().vertices;
    assert!(half.len() > 600 && half.iter().all(|vertex| vertex.position_m[0] > 0.0));
}

#[test]
fn a_bar_that_is_too_narrow_for_the_dense_grid_is_kept() {
    let depth = Image::from_fn(SIZE, |x, _| if (157..164).contains(&x) { 6000 } else { 12500 });
    let image = RgbdImage::new(Image::filled(SIZE, RED), depth).unwrap();
    let bar = fuse(&[posed(image, Pose::identity())]);
    let vertices = bar.cloud().vertices;
    assert!(vertices.len() > 80, "{}", vertices.len());
    assert!(vertices.iter().all(|vertex| (vertex.position_m[2] - 1.2).abs() < 0.002));
}

#[test]
fn observation_counts_never_overflow() {
    let points =
        |times| fuse_repeatedly(&[posed_frame([0.0; 3], true)], 0.05, times).cloud().vertices.len();
    assert!(points(1) > 20 && points(256) == points(1));
}

#[test]
fn gains_undo_the_exposure_of_each_frame() {
    let setup =
        Setup::new(&Cpu, &Settings::default(), &Calibration::registered(LENS, 5000.0), SIZE)
            .unwrap();
    let settings = FusionSettings::default();
    let sampler =
        Sampler::new(&setup, &settings, settings.model(&setup.settings.noise), false).unwrap();
    let (mut sampler, mut exposures) =
        (FrameSampler::new(&setup, sampler).unwrap(), Exposures::default());
    let exposed = [1.0, 1.5, 0.8, 1.0 / 1.2];
    for (at, factor) in (0..).zip(exposed) {
        let mut frame = posed_frame([0.0, 0.2 * f64::from(at), 0.0], false);
        frame
            .image
            .images_mut()
            .0
            .pixels_mut()
            .iter_mut()
            .for_each(|own| own[0] = (99.0 * factor) as u8);
        sampler.run(&frame).unwrap();
        let (sampling, samples) = sampler.read().unwrap();
        exposures.add(sampling, samples, &frame.world_from_camera);
    }
    for ([red, green, _], factor) in exposures.gains().into_iter().zip(exposed) {
        assert!(
            (red * factor - 1.0).abs() < 0.02 && (green - 1.0).abs() < 0.01,
            "{red} for {factor}"
        );
    }
}

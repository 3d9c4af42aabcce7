//! What a solver must recover from known scenes.

use super::cpu::CpuFlow;
use super::device::Cpu;
use super::*;
use crate::geometry::{Intrinsics, Pinhole, Size, Vec3};
use crate::image::{Image, read_colour};
use crate::synth::{Fault, Scene};
use crate::vision::pyramid::{level_at_least, levels};

/// Rendered pairs go from this frame back to the one before, as in the pipeline.
const FRAME: usize = 3;

pub(super) struct Pair {
    pub levels: Vec<Level>,
    pub from: Pyramid<Cpu>,
    pub to: Pyramid<Cpu>,
    pub seed: Pose,
}

fn grey(colour: &Image<[u8; 3]>) -> Vec<f32> {
    let luma = |[r, g, b]: [f32; 3]| 0.299 * r + 0.587 * g + 0.114 * b;
    colour.pixels().iter().map(|pixel| luma(pixel.map(f32::from))).collect()
}

impl Pair {
    /// Seeded with the camera's true motion.
    pub fn rendered(scene: &Scene) -> Self {
        let calibration = scene.calibration();
        let levels = levels(Pinhole::new(&calibration.colour, scene.size()));
        let [from, to] = [FRAME, FRAME - 1].map(|frame| {
            let image = scene.render(frame);
            let units = calibration.depth_units_per_metre as f32;
            let depth_m = image.depth().map(|&raw| f32::from(raw) / units);
            Pyramid::from_finest(&levels, &grey(image.colour()), depth_m.pixels())
        });
        let seed = scene.world_from_camera(FRAME - 1).inverse() * scene.world_from_camera(FRAME);
        Self { levels, from, to, seed }
    }

    pub fn solve<D: Device, S: FlowSolver<D>>(
        &self,
        device: &D,
        finest: usize,
        settings: &SceneFlowSettings,
    ) -> Vec<FlowVector> {
        let mut solver =
            S::new(device, &self.levels, finest, settings, &Default::default()).unwrap();
        let mut out = device.zeroed(self.levels[finest].camera.size().area()).unwrap();
        let (from, to) = (self.from.copy_to(device), self.to.copy_to(device));
        solver.solve(&from, &to, &self.seed, &mut out).unwrap();
        device.download(&out).unwrap()
    }

    pub fn solve_on_cpu(&self, finest: usize, settings: &SceneFlowSettings) -> Vec<FlowVector> {
        self.solve::<_, CpuFlow>(&Cpu, finest, settings)
    }

    /// The level that the CPU's pipeline solves at, and its result.
    fn solve_as_pipeline(&self) -> (usize, Vec<FlowVector>) {
        let settings = SceneFlowSettings::default();
        let finest = level_at_least(&self.levels, settings.min_width_cpu);
        (finest, self.solve_on_cpu(finest, &settings))
    }
}

fn median(values: impl Iterator<Item = f32>) -> f32 {
    let mut values: Vec<f32> = values.collect();
    values.sort_by(f32::total_cmp);
    values[values.len() / 2]
}

fn share<T>(items: &[T], holds: impl Fn(&T) -> bool) -> f32 {
    items.iter().filter(|item| holds(item)).count() as f32 / items.len() as f32
}

/// The pixels of a full-size image that lie under those of level `finest`.
fn at_level<P: Copy>(image: &Image<P>, pair: &Pair, finest: usize) -> Vec<P> {
    let size = pair.levels[finest].camera.size();
    Image::from_fn(size, |x, y| image[[x << finest, y << finest]]).pixels().to_vec()
}

/// Checks that a figure's 2 cm a frame is recovered to 10%, and that only it is marked as moving.
pub(super) fn check_figure(solve: impl Fn(&Pair) -> (usize, Vec<FlowVector>)) {
    for step_m in [[0.02, 0.0, 0.0], [0.0, 0.02, 0.0], [0.0, 0.0, 0.02]] {
        let scene = Scene::rigid_figure(step_m);
        let pair = Pair::rendered(&scene);
        let (finest, field) = solve(&pair);
        let truth = at_level(&scene.flow(FRAME, FRAME - 1), &pair, finest);
        let mask = at_level(&scene.moving_mask(FRAME), &pair, finest);
        let (figure, room): (Vec<_>, Vec<_>) = (0..field.len())
            .filter(|&i| field[i].validity != Validity::NO_DEPTH)
            .partition(|&i| mask[i]);
        let error = |&i: &usize| Vec3::from(field[i].motion_m) - Vec3::from(truth[i].motion_m);
        let error_m = median(figure.iter().map(|i| error(i).norm()));
        let residual_m = median(figure.iter().map(|&i| Vec3::from(field[i].residual_m).norm()));
        let [found, false_alarms] =
            [figure, room].map(|all| share(&all, |&i| field[i].moving > 0.5));
        println!("{step_m:?}: off by {error_m} m, {found} marked, and {false_alarms} of the room");
        assert!(error_m < 0.002 && (residual_m - 0.02).abs() < 0.002, "residual {residual_m} m");
        assert!(found > 0.95 && false_alarms < 0.01);
    }
}

#[test]
fn a_figures_motion_is_recovered_along_each_axis() {
    check_figure(Pair::solve_as_pipeline);
}

#[test]
fn a_glance_sees_a_figure_begin_to_move() {
    let settings = SceneFlowSettings::default();
    for step_m in [[0.02, 0.0, 0.0], [0.0, 0.02, 0.0], [0.0, 0.0, 0.02]] {
        let scene = Scene::rigid_figure(step_m);
        let pair = Pair::rendered(&scene);
        let finest = level_at_least(&pair.levels, settings.min_width_cpu);
        let mask = at_level(&scene.moving_mask(FRAME), &pair, finest);
        let mut field = Cpu.zeroed(mask.len()).unwrap();
        CpuFlow::new(&Cpu, &pair.levels, finest, &settings, &Default::default())
            .unwrap()
            .solve_from(
                [&pair.from, &pair.to],
                &pair.seed,
                &Hints::default(),
                Effort::Glance,
                &mut field,
            )
            .unwrap();
        let (figure, room): (Vec<_>, Vec<_>) = (0..field.len()).partition(|&i| mask[i]);
        let [found, false_alarms] =
            [figure, room].map(|all| share(&all, |&i| field[i].moving > 0.5));
        println!("{step_m:?}: {found} marked, and {false_alarms} of the room");
        assert!(found > 0.8 && false_alarms < 0.01);
    }
}

/// The median residual in metres, and the share of pixels marked as moving.
fn residual_and_moving_share(pair: &Pair) -> (f32, f32) {
    let (_, mut field) = pair.solve_as_pipeline();
    field.retain(|pixel| pixel.validity == Validity::SEEN);
    assert!(field.len() > 15_000, "only {} pixels are seen", field.len());
    let residual_m = median(field.iter().map(|pixel| Vec3::from(pixel.residual_m).norm()));
    (residual_m, share(&field, |pixel| pixel.moving > 0.5))
}

#[test]
fn still_room_has_no_residual_despite_a_change_of_exposure() {
    let mut pair = Pair::rendered(&Scene::rigid_figure([0.0; 3]));
    for gain in [1.0, 0.7] {
        pair.to.intensity.iter_mut().for_each(|grey| *grey *= gain);
        let level_params =
            params::level_params(&pair.levels, 3, &Default::default(), &Default::default());
        let mut layer = cpu::SceneFlowLayer::new(level_params[0]);
        layer.prepare(&pair.from, &pair.to, &pair.seed.into(), false);
        layer.start(None);
        assert!((layer.gain * gain - 1.0).abs() < 0.03, "{gain} is undone by {}", layer.gain);
        let (residual_m, marked) = residual_and_moving_share(&pair);
        println!("gain {gain}: residual {residual_m} m, {marked} marked");
        assert!(residual_m < 0.002 && marked < 0.002);
    }
}

#[test]
fn still_room_is_not_marked_for_a_slightly_wrong_seed() {
    let mut pair = Pair::rendered(&Scene::rigid_figure([0.0; 3]));
    pair.seed *= Pose::new([0.003, 0.0, 0.002].into(), [0.0, 0.2f64.to_radians(), 0.0].into());
    let (residual_m, marked) = residual_and_moving_share(&pair);
    println!("residual {residual_m} m, {marked} marked");
    assert!(residual_m > 0.005 && marked < 0.01);
}

#[test]
fn occluded_and_out_of_view_points_are_flagged() {
    let scene = Scene::rigid_figure([0.06, 0.0, 0.0]).with_camera(|frame| {
        let rotation = Pose::rotation([0.0, 0.05 * (frame as f64 - FRAME as f64), 0.0].into());
        Scene::rigid_figure([0.0; 3]).world_from_camera(frame) * rotation
    });
    let pair = Pair::rendered(&scene);
    let (finest, field) = pair.solve_as_pipeline();
    let truth = at_level(&scene.flow(FRAME, FRAME - 1), &pair, finest);
    let with = |validity| (0..field.len()).filter(|&i| field[i].validity == validity).collect();
    for validity in [Validity::OCCLUDED, Validity::OUT_OF_VIEW] {
        let pixels: Vec<_> = with(validity);
        let right = share(&pixels, |&i| !truth[i].visible);
        assert!(pixels.len() > 300 && right > 0.9, "{validity:?}: {right} of {}", pixels.len());
        assert!(pixels.iter().all(|&i| field[i].moving < 0.0));
    }
    assert!(share(&with(Validity::SEEN), |&i| truth[i].visible) > 0.98);
}

#[test]
fn missing_depth_is_no_evidence() {
    let without_depth = |faulty| {
        let fault = move |frame| (frame == faulty).then_some(Fault::NoDepth);
        Pair::rendered(&Scene::rigid_figure([0.0; 3]).with_faults(fault))
    };
    let (_, field) = without_depth(FRAME).solve_as_pipeline();
    let unknown = FlowVector { moving: -1.0, ..FlowVector::zeroed() };
    assert!(field.iter().all(|pixel| *pixel == unknown));
    let (residual_m, marked) = residual_and_moving_share(&without_depth(FRAME - 1));
    assert!(residual_m < 0.002 && marked < 0.01, "residual {residual_m} m, {marked} marked");
}

#[test]
fn awkward_sizes_and_wild_seeds_give_finite_results() {
    for (width, height) in [(16, 16), (17, 33), (65, 19)] {
        let scene = Scene::rigid_figure([0.02; 3]).with_size(Size::new(width, height));
        let mut pair = Pair::rendered(&scene);
        for angle_rad in [0.0, 1.5, 3.1] {
            pair.seed = Pose::rotation([0.0, angle_rad, 0.0].into());
            for pixel in pair.solve_on_cpu(0, &Default::default()) {
                let values = [&pixel.motion_m[..], &pixel.residual_m, &pixel.flow_px].concat();
                assert!(values.iter().all(|v| v.is_finite()) && pixel.moving <= 1.0, "{pixel:?}");
            }
        }
    }
}

#[test]
fn results_depend_on_neither_threads_nor_earlier_solves() {
    let pair = Pair::rendered(&Scene::rigid_figure([0.02; 3]).with_size(Size::new(301, 203)));
    // The last round of iterations is a short one.
    let settings = SceneFlowSettings { iterations: 13, ..Default::default() };
    let solve_twice = || {
        let mut solver =
            CpuFlow::new(&Cpu, &pair.levels, 0, &settings, &Default::default()).unwrap();
        [(); 2].map(|()| {
            let mut out = Cpu.zeroed(301 * 203).unwrap();
            solver.solve(&pair.from, &pair.to, &pair.seed, &mut out).unwrap();
            bytemuck::cast_slice::<FlowVector, u32>(&out).to_vec()
        })
    };
    let all = [1, 3, 16].map(|threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(solve_twice)
    });
    assert!(all.as_flattened().iter().all(|field| *field == all[0][0]));
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_teddy_is_recovered_without_a_seed() {
    let data = std::env::var("BUNDLEFLOW_DATA").expect("BUNDLEFLOW_DATA names the data folder");
    let read = |name: &str| read_colour(format!("{data}/sceneflow/teddy/{name}.png")).unwrap();
    // Two views 5 cm apart stand in for two moments. Disparity is stored in quarter pixels.
    let disparity = |i: usize| read(&format!("disp{i}")).map(|pixel| f32::from(pixel[0]) / 4.0);
    let lens = Intrinsics::pinhole(527.0, 527.0, 224.5, 187.0);
    let (truth, scored) = (disparity(0), read("nonocc"));
    let levels = levels(Pinhole::new(&lens, truth.size()));
    let [from, to] = [0, 1].map(|i| {
        let depth_m = disparity(i).map(|&px| if px > 0.0 { 527.0 * 0.05 / px } else { 0.0 });
        Pyramid::from_finest(&levels, &grey(&read(&format!("color{i}"))), depth_m.pixels())
    });
    let pair = Pair { levels, from, to, seed: Pose::identity() };
    for (settings, max_px) in
        [(Default::default(), 1.0), (SceneFlowSettings::default().thorough(), 0.7)]
    {
        let field = pair.solve_on_cpu(0, &settings);
        let errors: Vec<f32> = (0..field.len())
            .filter(|&i| truth.pixels()[i] > 0.0 && scored.pixels()[i][0] == 255)
            .map(|i| (field[i].flow_px[0] + truth.pixels()[i]).hypot(field[i].flow_px[1]))
            .collect();
        let mean_px = errors.iter().sum::<f32>() / errors.len() as f32;
        println!("mean error {mean_px} px");
        assert!(mean_px < max_px);
    }
}

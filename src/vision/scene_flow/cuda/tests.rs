//! Each kernel against its CPU twin. Every value must be equal.

use super::*;
use crate::geometry::Size;
use crate::synth::Scene;
use crate::vision::device::{Cpu, Device};
use crate::vision::pyramid::level_at_least;
use crate::vision::scene_flow::cpu;
use crate::vision::scene_flow::tests::{Pair, check_figure};

/// Odd sizes, both sides of one tile, and frames without depth.
fn awkward_pairs() -> Vec<Pair> {
    let pair = |(width, height)| {
        Pair::rendered(
            &Scene::rigid_figure([0.05, -0.02, 0.03]).with_size(Size::new(width, height)),
        )
    };
    let mut pairs = Vec::from([(16, 16), (33, 17), (40, 32), (41, 33), (131, 97)].map(pair));
    for (from, to) in [(true, false), (false, true), (true, true)] {
        let mut empty = pair((47, 35));
        for (pyramid, cleared) in [(&mut empty.from, from), (&mut empty.to, to)] {
            if cleared {
                pyramid.depth_m.fill(0.0);
            }
        }
        pairs.push(empty);
    }
    pairs
}

/// Checks all that a layer holds, after the kernel `step`.
fn assert_twins(
    step: &str,
    layer: &SceneFlowLayer,
    memory: &DeviceArray<[f32; 4]>,
    twin: &cpu::SceneFlowLayer,
) {
    let size = layer.params.size();
    let planes = memory.to_vec().unwrap();
    let first = |ptr| (0..=17).find(|plane| memory.ptr_at(plane * size.area()) == ptr).unwrap();
    let [source, target_pixels, flow, terms, state, gain] =
        [layer.source, layer.target_pixels, layer.flow, layer.terms, layer.state, layer.gain]
            .map(first);
    for at in 0..size.area() {
        let (x, y) = (at % size.width, at / size.width);
        let check = |name: &str, plane: usize, expected: &[f32]| {
            let found = &planes[plane * size.area() + at][..expected.len()];
            assert_eq!(found, expected, "{name} after {step}, at ({x}, {y}) of {size}");
        };
        let [seed_x, seed_y, seed_m, grey, depth_m, boundary_weight] = twin.source.get(x, y);
        let [right, down] = twin.links.get(x, y);
        let dual = twin.dual.get(x, y);
        check("seed", source, &[seed_x, seed_y, seed_m, depth_m]);
        check("links", source + 1, &[grey, boundary_weight, right, down]);
        check("intensity", target_pixels, &twin.target_pixels[at][..4]);
        check("depth", target_pixels + 1, &twin.target_pixels[at][4..]);
        check("flow", flow, &twin.flow.get(x, y));
        for (plane, expected) in twin.terms.get(x, y).chunks(4).enumerate() {
            check("terms", terms + plane, expected);
        }
        for (plane, expected) in twin.primal.get(x, y).chunks(3).enumerate() {
            check("primal", state + plane, expected);
        }
        check("dual across", state + 2, &[dual[0], dual[1], dual[2], dual[6]]);
        check("dual down", state + 3, &dual[3..6]);
    }
    if step != "prepare" {
        assert_eq!(planes[gain * size.area()][0], twin.gain, "gain after {step}, at {size}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_each_kernel_equals_its_twin() {
    let gpu = Gpu::open().unwrap();
    let kernels = SceneFlowKernels::new(&gpu).unwrap();
    for (index, pair) in awkward_pairs().into_iter().enumerate() {
        let level_params = level_params(&pair.levels, 0, &Default::default(), &Default::default());
        let (mut layers, memory): (Vec<_>, Vec<_>) =
            level_params.iter().map(|params| SceneFlowLayer::new(&gpu, *params).unwrap()).unzip();
        let (from, to) = (pair.from.copy_to(&gpu), pair.to.copy_to(&gpu));
        let out = gpu.zeroed(level_params[0].size().area()).unwrap();
        let hints = Hints { is_depth_alone: index % 3 == 1, still: Cells::patchwork() };
        let solve_args = gpu
            .upload(&[SolveArgs::new(&level_params, [&from, &to], &pair.seed, &hints, &out)])
            .unwrap();
        let table = gpu.upload(&layers).unwrap();
        kernels.prepare(&layers, table.ptr(), solve_args.ptr()).unwrap();
        let width = level_params[0].size().width;
        let vector = |at: usize| [[f32::NAN; 2], [0.0; 2], [5.3, -2.6], [-9.0, 40.0]][at / 6 % 4];
        let guide_px: Vec<_> = (0..level_params[0].size().area()).map(vector).collect();
        let guide = gpu.upload(&guide_px).unwrap();

        let mut coarser: Option<(SceneFlowLayer, cpu::SceneFlowLayer)> = None;
        for (shift, (layer, memory)) in layers.iter_mut().zip(&memory).enumerate().rev() {
            let check = |step, layer: &SceneFlowLayer, twin: &cpu::SceneFlowLayer| {
                kernels.stream.wait().unwrap();
                assert_twins(step, layer, memory, twin);
            };
            let mut twin = cpu::SceneFlowLayer::new(layer.params);
            twin.prepare(&pair.from, &pair.to, &pair.seed.into(), hints.is_depth_alone);
            check("prepare", layer, &twin);
            kernels.start(*layer, coarser.as_ref().map(|both| both.0)).unwrap();
            twin.start(coarser.as_ref().map(|both| &both.1));
            check("start", layer, &twin);
            kernels.apply_guide(*layer, guide.ptr(), width, shift).unwrap();
            twin.apply_guide(&guide_px, width, shift);
            check("apply_guide", layer, &twin);
            // Both iteration kernels run, with the tiling of a large GPU, a small one, or an
            // arbitrary one.
            for (iterations, rows) in [(1, 1), (13, 2), (13, 1)] {
                let size = layer.params.size();
                let any = Tiling::all(size, iterations).filter(|any| any.pixels_per_thread == rows);
                let tiling = match [Some(1000), None, Some(1), None][index % 4] {
                    Some(multiprocessors) => Tiling::fastest(size, iterations, multiprocessors),
                    None => any.filter(|any| any.halo == 2 + index).last().unwrap(),
                };
                kernels.linearise(*layer).unwrap();
                twin.linearise();
                check("linearise", layer, &twin);
                kernels.iterate(layer, tiling, iterations).unwrap();
                twin.iterate(iterations);
                check("iterate", layer, &twin);
                kernels.median(*layer).unwrap();
                twin.median();
                check("median", layer, &twin);
            }
            coarser = Some((*layer, twin));
        }
        kernels.finish(layers[0], solve_args.ptr()).unwrap();
        kernels.stream.wait().unwrap();
        let mut expected = Cpu.zeroed(level_params[0].size().area()).unwrap();
        assert_eq!(
            coarser.unwrap().1.finish(&hints.still, &mut expected),
            solve_args.to_vec().unwrap()[0].tally
        );
        assert!(out.to_vec().unwrap() == expected, "finish at {}", level_params[0].size());
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_one_graph_serves_any_pyramids_and_equals_the_cpu() {
    let gpu = Gpu::open().unwrap();
    let settings = SceneFlowSettings::default();
    let pairs = [[0.02, 0.0, 0.0], [0.0, 0.03, -0.04]]
        .map(|step_m| Pair::rendered(&Scene::rigid_figure(step_m).with_size(Size::new(333, 241))));
    let levels = &pairs[0].levels;
    for finest in [0, 2] {
        let mut flow = CudaFlow::new(&gpu, levels, finest, &settings, &Default::default()).unwrap();
        let buffers = pairs.each_ref().map(|pair| [&pair.from, &pair.to].map(|p| p.copy_to(&gpu)));
        for (pair, [from, to]) in pairs.iter().zip(&buffers) {
            let mut out = gpu.zeroed(levels[finest].camera.size().area()).unwrap();
            flow.solve(from, to, &pair.seed, &mut out).unwrap();
            assert!(out.to_vec().unwrap() == pair.solve_on_cpu(finest, &settings));
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_figures_motion_is_recovered_along_each_axis() {
    let gpu = Gpu::open().unwrap();
    let settings = SceneFlowSettings::default();
    check_figure(|pair| {
        let finest = level_at_least(&pair.levels, settings.min_width_gpu);
        (finest, pair.solve::<_, CudaFlow>(&gpu, finest, &settings))
    });
}

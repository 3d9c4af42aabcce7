//! Each kernel against its CPU twin. Every value must be equal.

use super::*;
use crate::gpu::DevicePtr;
use crate::vision::device::Cpu;
use crate::vision::flow::FlowSettings;
use crate::vision::flow::cpu::{CpuOpticalFlow, planes::Planes, search::BestMatch};
use crate::vision::flow::tests::{KINDS, Shifted};
use crate::vision::testing::gpu;

/// Checks what `step` wrote.
fn assert_twins(launcher: &Launcher, twin: &CpuOpticalFlow, level: usize, step: Step) {
    let (layer, memory) = (launcher.layers[level], &launcher._memory[level]);
    let twin = &twin.layers[level];
    let size = launcher.plan.sizes[level];
    let all = memory.to_vec().unwrap();
    let from = |ptr: DevicePtr| &all[(0..all.len()).find(|&i| memory.ptr_at(i) == ptr).unwrap()..];
    let place = format!("after {step:?} on level {level}, of {size}");
    fn check<const N: usize>(found: &[[f32; 4]], expected: &Planes<N>, place: &str) {
        let size = expected.size();
        for at in 0..size.area() {
            let found: [f32; N] = std::array::from_fn(|i| found[i / 4 * size.area() + at][i % 4]);
            assert_eq!(found, expected.get(at % size.width, at / size.width), "{at} {place}");
        }
    }
    match step {
        Step::Load | Step::Soften | Step::Halve | Step::Double => (0..2)
            .for_each(|i| check(&from(layer.colour)[i * size.area()..], &twin.colour[i], &place)),
        Step::Describe => {
            let (width, height) = (size.width + 2 * BORDER, size.height + 2 * BORDER);
            let found: &[[u8; 4]] = bytemuck::cast_slice(from(layer.bytes));
            for (at, found) in found[..2 * width * height].iter().enumerate() {
                let x = (at % width).saturating_sub(BORDER).min(size.width - 1);
                let y = (at / width % height).saturating_sub(BORDER).min(size.height - 1);
                let expected = twin.patches[at / (width * height)].bytes.get(x, y);
                assert_eq!(found.map(f32::from), expected, "{at} {place}");
            }
        }
        Step::Search(_) => {
            let found: &[BestMatch] = bytemuck::cast_slice(from(layer.best));
            for (at, (found, expected)) in found.iter().zip(&twin.best.concat()).enumerate() {
                assert_eq!(found, expected, "{at} {place}");
            }
        }
        Step::Priors(_) => check(from(layer.priors), &twin.priors, &place),
        Step::Linearise => check(from(layer.data_terms), &twin.data_terms, &place),
        _ => check(from(layer.field), &twin.field, &place),
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_each_kernel_equals_its_twin() {
    let gpu = gpu();
    let stream = Stream::new(&gpu).unwrap();
    // The sizes are one pixel, less than a patch, and more than a tile of every kernel.
    for ((width, height), sor_iterations) in [((1, 1), 5), ((3, 7), 12), ((67, 45), 5)] {
        let pair = Shifted::new(Size::new(width, height), [3.5, -2.25]);
        let settings = FlowSettings {
            max_search_pixels: 1000,
            warps: 1,
            reweightings: 1,
            sor_iterations,
            ..FlowSettings::default()
        };
        for (method, has_initial) in KINDS {
            let plan = FlowPlan::new(pair.size(), method, has_initial, &settings);
            let mut twin = CpuOpticalFlow::new(&Cpu, plan.clone()).unwrap();
            let mut launcher = Launcher::new(&gpu, plan.clone()).unwrap();
            launcher.stage_input(pair.input(has_initial));
            for (level, step) in plan.steps {
                launcher.step(&stream, level, step).unwrap();
                stream.wait().unwrap();
                twin.step(level, step, pair.input(has_initial));
                assert_twins(&launcher, &twin, level, step);
            }
            let [mut found, mut expected] = [pair.size(); 2].map(Flow::still);
            let mut whole = CudaOpticalFlow::new(&gpu, launcher.plan).unwrap();
            whole.run(pair.input(has_initial), &mut found).unwrap();
            twin.run(pair.input(has_initial), &mut expected).unwrap();
            assert!(found == expected, "{method:?} at {}", pair.size());
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_one_graph_serves_any_images_and_equals_the_cpu() {
    let gpu = gpu();
    let size = Size::new(641, 479);
    let pairs = [[40.3, -25.6], [-2.0, 0.5]].map(|shift_px| Shifted::new(size, shift_px));
    for (method, has_initial) in KINDS {
        let plan = FlowPlan::new(size, method, has_initial, &FlowSettings::default());
        let mut twin = CpuOpticalFlow::new(&Cpu, plan.clone()).unwrap();
        let mut solver = CudaOpticalFlow::new(&gpu, plan).unwrap();
        for pair in &pairs {
            let [mut found, mut expected] = [size; 2].map(Flow::still);
            solver.run(pair.input(has_initial), &mut found).unwrap();
            twin.run(pair.input(has_initial), &mut expected).unwrap();
            assert!(found == expected, "{method:?}");
        }
    }
}

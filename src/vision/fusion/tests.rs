use super::*;
use crate::geometry::{CameraMotion, SensorModel, Size, Timing};
use crate::synth::Scene;
use crate::vision::backend::Methods;
use crate::vision::device::Cpu;
use crate::vision::prepare::Prepare;
use crate::vision::testing::{AWKWARD_SIZES, Rig, SMALL, gpu};
use nalgebra::Vector6;
use std::collections::{BTreeMap, BTreeSet};

type Results = (Vec<Vec<Sample>>, Vec<BlockKey>, Vec<u8>, Vec<BlockVoxels>, Vec<BlockMesh>);

/// Fuses three frames with a figure in two of them, through a lens and a rolling shutter.
fn fuse<M: Methods>(device: &M, size: Size, stride: usize, is_live: u32) -> Results {
    let rig = Rig::new(device, Scene::demo().with_size(size));
    let (layout, noise) = (&rig.setup.layout, rig.setup.settings.noise.depth());
    let model = Model {
        noise,
        voxel_m: 0.04,
        band_m: 0.16,
        band_sigmas: 3.0,
        max_depth_m: 5.0,
        min_frames: 1,
        max_through_share: 0.1,
        is_live,
    };
    let sampling = Sampling::new(layout, model, stride, 3, [0.03, 3.0]);
    let mut lens = rig.scene.calibration().colour;
    lens.distortion[0] = 0.1 * f64::from(is_live);
    let mut sampler = M::Sampler::new(device, &sampling, &lens).unwrap();
    let timing = Timing { readout_s: 0.03, depth_delay_s: 0.01 };
    let motion = CameraMotion { velocity: Vector6::repeat(0.2), stamped_delay_s: 0.0 };
    let correction = Correction::new(&SensorModel::faultless().with_timing(timing), &motion);
    let sampled = [100, 120, 165].map(|index| {
        let (image, mut frame) = (rig.scene.render(index), rig.frame(index));
        frame.pyramid.colour = Some(device.zeroed(size.area()).unwrap());
        rig.setup.prepare().unwrap().run(&image, &mut frame.pyramid, &mut frame.frame).unwrap();
        rig.mask_left(&mut frame, 0.1);
        let (texels, odds) = (&frame.frame.dense, &frame.mask.pixels);
        let mut samples = device.zeroed(sampling.grid.size().area()).unwrap();
        let input = SampleInput { pyramid: &frame.pyramid, texels, odds, correction };
        let reach_m = sampler.run(&input, &mut samples).unwrap();
        let placement =
            Placement::new(&sampling.grid, &rig.scene.world_from_camera(index), reach_m);
        (samples, Placement { gain: [1.1, 1.0, 0.8], frames: 1 + 7 * is_live, ..placement })
    });
    let views =
        sampled.each_ref().map(|(samples, placement)| View { samples, placement: *placement });

    let mut fuser = M::Fuser::new(device, &model).unwrap();
    let keys =
        BTreeSet::from_iter(views.iter().flat_map(|view| fuser.find_blocks(view, || ()).unwrap()));
    let slots = BTreeMap::from_iter(keys.iter().copied().zip(0..));
    let blocks = Vec::from_iter(slots.iter().map(|(&key, &slot)| Block { key, slot }));
    let mut voxels = device.zeroed(blocks.len()).unwrap();
    let mut flags = fuser.integrate(&mut voxels, &blocks, &views[2..], false).unwrap();
    flags.extend(fuser.integrate(&mut voxels, &blocks, &views, true).unwrap());
    let around = |&key: &BlockKey| {
        let other =
            |at: usize| [0, 1, 2].map(|axis| key[axis] + (at / [1, 3, 9][axis] % 3) as i32 - 1);
        Neighbourhood {
            key,
            slots: std::array::from_fn(|at| *slots.get(&other(at)).unwrap_or(&ABSENT)),
        }
    };
    let meshes = fuser.mesh(&voxels, &Vec::from_iter(keys.iter().map(around)), || ()).unwrap();
    let samples = sampled.iter().map(|own| device.download(&own.0).unwrap()).collect();
    (samples, Vec::from_iter(keys), flags, device.download(&voxels).unwrap(), meshes)
}

fn assert_agree(size: Size, stride: usize, is_live: u32) -> usize {
    let (cpu, cuda) = (fuse(&Cpu, size, stride, is_live), fuse(&gpu(), size, stride, is_live));
    let agree =
        [cpu.0 == cuda.0, cpu.1 == cuda.1, cpu.2 == cuda.2, cpu.3 == cuda.3, cpu.4 == cuda.4];
    assert_eq!(agree, [true; 5], "samples, blocks, flags, voxels and meshes at {size}");
    cpu.4.iter().map(|mesh| mesh.triangles.len()).sum()
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_fusion_equals_the_cpus() {
    for (stride, is_live) in [(1, 0), (3, 1)] {
        assert!(assert_agree(SMALL, stride, is_live) > 10_000);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_each_kernel_of_fusion_at_awkward_sizes() {
    let triangles = (0..).zip(AWKWARD_SIZES).map(|(at, size)| assert_agree(size, 2, at % 2));
    assert!(triangles.sum::<usize>() > 10_000);
}

//! Fusion on the CPU.

mod samples;
mod surface_nets;
mod update;

pub(crate) use samples::CpuSampler;

use super::{
    BLOCK_SIDE, Block, BlockKey, BlockMesh, BlockVoxels, CHANGED, Fuse, HAS_SURFACE,
    MAX_BLOCK_INDEX, Model, Neighbourhood, Sample, View,
};
use crate::util::parallel;
use crate::vision::device::{Cpu, Result};
use crate::vision::simd::*;
use bytemuck::Zeroable;
use update::Samples;

pub(crate) struct CpuFuser(Model);

impl Fuse<Cpu> for CpuFuser {
    fn new(_: &Cpu, model: &Model) -> Result<Self> {
        Ok(Self(*model))
    }

    fn find_blocks(
        &mut self,
        view: &View<'_, Cpu>,
        other_work: impl FnOnce(),
    ) -> Result<Vec<BlockKey>> {
        const BAND_ROWS: usize = 16;
        other_work();
        let width = view.placement.camera.size().width;
        let bands = view.samples.chunks(BAND_ROWS * width).enumerate();
        let found = parallel::map(bands, 1, |(band, samples)| {
            blocks_of(&self.0, view, band * BAND_ROWS, samples)
        });
        Ok(found.concat())
    }

    fn integrate(
        &mut self,
        voxels: &mut Vec<BlockVoxels>,
        blocks: &[Block],
        views: &[View<'_, Cpu>],
        afresh: bool,
    ) -> Result<Vec<u8>> {
        let used = blocks.iter().map(|block| block.slot as usize + 1).max().unwrap_or(0);
        let mut slots = Vec::from_iter(voxels[..used].iter_mut().map(Some));
        let own = |block: &Block| {
            (block.key, slots[block.slot as usize].take().expect("no block is given twice"))
        };
        let jobs = Vec::from_iter(blocks.iter().map(own));
        let (model, side_m) = (&self.0, self.0.voxel_m * BLOCK_SIDE as f32);
        let integrate = |(key, voxels): (BlockKey, &mut BlockVoxels)| {
            if afresh {
                voxels.fill(Zeroable::zeroed());
            }
            let seeing =
                views.iter().filter(|own| own.placement.frustum.meets_cube(key, side_m, 0.0));
            match seeing.fold(afresh, |so_far, view| integrate(model, view, key, voxels) | so_far) {
                true if voxels.iter().any(|voxel| voxel.near > 0) => CHANGED | HAS_SURFACE,
                true => CHANGED,
                false => 0,
            }
        };
        Ok(parallel::map(jobs.into_iter(), 16, integrate))
    }

    fn mesh(
        &mut self,
        voxels: &Vec<BlockVoxels>,
        blocks: &[Neighbourhood],
        other_work: impl FnOnce(),
    ) -> Result<Vec<BlockMesh>> {
        other_work();
        let mesh = |block| surface_nets::mesh(&self.0, voxels, block);
        Ok(parallel::map(blocks.iter(), 16, mesh))
    }
}

/// The blocks of some whole rows of samples, from the row `top` on.
fn blocks_of(model: &Model, view: &View<'_, Cpu>, top: usize, samples: &[Sample]) -> Vec<BlockKey> {
    let camera = &view.placement.camera;
    let world_from_camera = view.placement.camera_from_world.inverse();
    let per_m = 1.0 / (model.voxel_m * BLOCK_SIDE as f32);
    let mut boxes = Vec::new();
    // A sample mostly has the box of the one before it, or of the one above.
    let mut above = vec![[[1; 3], [0; 3]]; camera.size().width];
    on_simd!(simd => for (y, row) in (top..).zip(samples.chunks(above.len())) {
        for (left, samples) in (0..).step_by(LANES).zip(row.chunks(LANES)) {
            let samples = Samples::load(simd, model, samples);
            // A mesh needs the voxels on both sides of the surface, wherever noise puts it.
            let reach = (samples.band_m * 0.5 * per_m).min(2.0);
            let points = Points::of_row(camera, [left, y], samples.depth_m);
            let Points { x, y, z } = points.transformed(&world_from_camera);
            let (x, y, z) = (x * per_m, y * per_m, z * per_m);
            let is_inside = x.abs().max(y.abs()).max(z.abs()).simd_lt(MAX_BLOCK_INDEX);
            let (low, high) = ([floor(x - reach), floor(y - reach), floor(z - reach)], [floor(x + reach), floor(y + reach), floor(z + reach)]);
            for lane in set_bits((is_inside & points.z.simd_gt(0.0)).to_bitmask()) {
                let own = [[low[0][lane], low[1][lane], low[2][lane]], [high[0][lane], high[1][lane], high[2][lane]]];
                if std::mem::replace(&mut above[left + lane], own) != own && boxes.last() != Some(&own) {
                    boxes.push(own);
                }
            }
        }
    });
    let mut keys = rustc_hash::FxHashSet::default();
    for [low, high] in boxes {
        for z in low[2]..=high[2] {
            for y in low[1]..=high[1] {
                (low[0]..=high[0]).for_each(|x| _ = keys.insert([x, y, z]));
            }
        }
    }
    Vec::from_iter(keys)
}

#[inline(always)]
fn floor<S: Simd>(values: Floats<S>) -> [i32; LANES] {
    truncate(values.floor()).to_array()
}

/// Returns whether any voxel has changed.
fn integrate(model: &Model, view: &View<'_, Cpu>, key: BlockKey, voxels: &mut BlockVoxels) -> bool {
    let (placement, model) = (&view.placement, *model);
    let [x, y, z] = key.map(|at| at * BLOCK_SIDE);
    let mut has_changed = false;
    on_simd!(simd => for (first, voxels) in (0..).step_by(LANES).zip(voxels.as_chunks_mut().0) {
        let (index, bits) = (simd.iota(first), BLOCK_SIDE.ilog2());
        let points = Points {
            x: to_float((index & (BLOCK_SIDE - 1)) + x) * model.voxel_m,
            y: to_float(((index >> bits) & (BLOCK_SIDE - 1)) + y) * model.voxel_m,
            z: to_float((index >> (2 * bits)) + z) * model.voxel_m,
        };
        let points = points.transformed(&placement.camera_from_world);
        let ([column, row], inside) = points.nearest_pixels(&placement.camera, 0);
        if inside.any_true() {
            let samples = Samples::gather(&model, view.samples, row * placement.camera.width + column);
            has_changed |= update::integrate(voxels, (inside, points.z), &samples, &model, placement);
        }
    });
    has_changed
}

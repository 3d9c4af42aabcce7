//! Fusion on the CPU.

mod occlusion;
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
use occlusion::Occlusion;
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
        let occlusions = parallel::map(views.iter(), 1, |view| Occlusion::new(model, view));
        let integrate = |(key, voxels): (BlockKey, &mut BlockVoxels)| {
            if afresh {
                voxels.fill(Zeroable::zeroed());
            }
            let seeing = views.iter().zip(&occlusions).filter_map(|(view, occlusion)| {
                let is_in_view = view.placement.frustum.meets_cube(key, side_m, 0.0);
                (is_in_view && !occlusion.hides(key)).then_some(view)
            });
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
    let width = camera.size().width;
    // A sample mostly has the box of the one above it, or of the one before.
    let mut above = vec![[[i32::MAX; LANES]; 6]; width.div_ceil(LANES)];
    on_simd!(simd => for (y, row) in (top..).zip(samples.chunks(width)) {
        for (index, above) in above.iter_mut().enumerate() {
            let samples = Samples::load(simd, model, &row[index * LANES..]);
            // A mesh needs the voxels on both sides of the surface, wherever noise puts it.
            let reach = (samples.band_m * 0.5 * per_m).min(2.0);
            let points = Points::of_row(camera, [index * LANES, y], samples.depth_m);
            let Points { x, y, z } = points.transformed(&world_from_camera);
            let (x, y, z) = (x * per_m, y * per_m, z * per_m);
            let is_valid = x.abs().max(y.abs()).max(z.abs()).simd_lt(MAX_BLOCK_INDEX) & points.z.simd_gt(0.0);
            let bounds = [x - reach, y - reach, z - reach, x + reach, y + reach, z + reach];
            let mut differences = simd.ints(0);
            for at in 0..6 {
                let mut bound = truncate(bounds[at].floor());
                if at == 0 {
                    bound = is_valid.select(bound, simd.ints(i32::MAX));
                }
                differences |= bound ^ Ints::load_array(simd, above[at]);
                above[at] = bound.to_array();
            }
            for lane in set_bits((is_valid & differences.simd_ne(0)).to_bitmask()) {
                let [a, b, c, d, e, f] = &*above;
                let own = [[a[lane], b[lane], c[lane]], [d[lane], e[lane], f[lane]]];
                if boxes.last() != Some(&own) {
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

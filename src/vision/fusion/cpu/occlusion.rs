//! Which blocks lie so far behind a view's surface that it changes none of their voxels.

use crate::geometry::{Pinhole, Rigid, Vec3};
use crate::vision::device::Cpu;
use crate::vision::fusion::{BLOCK_SIDE, BlockKey, Model, View};
use crate::vision::simd::*;

/// A tile has [`LANES`] samples across, and this many down.
const TILE_ROWS: usize = 8;
/// A block's voxels are within this many of its middle, with room for rounding.
const RADIUS_VOXELS: f32 = 0.9 * (BLOCK_SIDE - 1) as f32;

/// The largest depth in each tile of a view, of its surface or of its free space.
pub(super) struct Occlusion {
    model: Model,
    camera: Pinhole,
    camera_from_world: Rigid,
    deepest: Vec<u16>,
}

impl Occlusion {
    pub fn new(model: &Model, view: &View<'_, Cpu>) -> Self {
        let (camera, mut deepest) = (view.placement.camera, Vec::new());
        let width = camera.size().width;
        on_simd!(simd => for band in view.samples.chunks(TILE_ROWS * width) {
            for left in (0..width).step_by(LANES) {
                let mut most = simd.ints(0);
                for row in band.chunks(width) {
                    let depths: Ints<_> = simd.load_pairs(bytemuck::cast_slice(&row[left..]))[0].bitcast();
                    most = most.max(depths & 0xffff).max((depths >> 16) & 0xffff);
                }
                deepest.push(most.reduce_max() as u16);
            }
        });
        Self { model: *model, camera, camera_from_world: view.placement.camera_from_world, deepest }
    }

    pub fn hides(&self, key: BlockKey) -> bool {
        let Self { model, camera, .. } = self;
        let middle = key.map(|at| (at * BLOCK_SIDE) as f32 + 0.5 * (BLOCK_SIDE - 1) as f32);
        let middle = self.camera_from_world.apply(Vec3::from(middle) * model.voxel_m);
        let radius_m = RADIUS_VOXELS * model.voxel_m;
        let [near_m, far_m] = [middle.z - radius_m, middle.z + radius_m];
        if near_m <= 0.0 {
            return false;
        }
        let tiles = |at_m: f32, focal_px: f32, centre: f32, (len, side): (i32, usize)| {
            let (low_m, high_m) = (at_m - radius_m, at_m + radius_m);
            let slopes =
                [(low_m / near_m).min(low_m / far_m), (high_m / near_m).max(high_m / far_m)];
            slopes
                .map(|own| ((own * focal_px + centre + 0.5) as usize).min(len as usize - 1) / side)
        };
        let [left, right] = tiles(middle.x, camera.fx, camera.cx, (camera.width, LANES));
        let [top, bottom] = tiles(middle.y, camera.fy, camera.cy, (camera.height, TILE_ROWS));
        let across = camera.size().width.div_ceil(LANES);
        (top..bottom + 1).all(|row| {
            let tiles = &self.deepest[row * across..][left..right + 1];
            tiles.iter().all(|&deepest| model.reach_m(deepest) < near_m)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::{DepthNoise, Intrinsics, Pose, Size};
    use crate::vision::fusion::{BLOCK_VOXELS, Placement, Sample};
    use bytemuck::Zeroable;

    #[test]
    fn no_voxel_of_a_hidden_block_would_have_changed() {
        let model = Model {
            noise: DepthNoise { floor_m: 0.002, at_1m_m: 0.002 },
            voxel_m: 0.02,
            band_m: 0.04,
            band_sigmas: 3.0,
            max_depth_m: 5.0,
            is_live: 1,
            ..Model::zeroed()
        };
        let size = Size::new(150, 101);
        let camera = Pinhole::new(&Intrinsics::pinhole(120.0, 110.0, 70.0, 55.0), size);
        // A wall with pinholes, through which a surface or only free space is seen.
        let sample = |at: usize| {
            let (mut sample, units) = (Sample::zeroed(), |m: f32| (m / model.unit_m()) as u16);
            sample.set_edge(units(if at.is_multiple_of(1871) { 2.4 } else { 1.0 }), 0.3);
            sample.free = units(if at % 2339 == 149 { 2.0 } else { 0.9 });
            sample
        };
        let samples = Vec::from_iter((0..size.area()).map(sample));
        let pose = Pose::new([0.1, -0.2, 0.05].into(), [0.3, -0.4, 0.5].into());
        let view = View { samples: &samples, placement: Placement::new(&camera, &pose, 5.0) };
        let occlusion = Occlusion::new(&model, &view);

        let (mut hidden, mut changed) = (0, 0);
        for key in (0..32 * 32 * 20).map(|at| [at % 32 - 20, at / 32 % 32 - 20, at / 1024 - 2]) {
            if view.placement.frustum.meets_cube(key, 0.16, 0.0) {
                let mut voxels = [Zeroable::zeroed(); BLOCK_VOXELS];
                let has_changed = super::super::integrate(&model, &view, key, &mut voxels);
                assert!(!(has_changed && occlusion.hides(key)), "{key:?}");
                hidden += usize::from(occlusion.hides(key));
                changed += usize::from(has_changed);
            }
        }
        assert!(hidden > 1000 && changed > 200, "{hidden} hidden, {changed} changed");
    }
}

//! TSDF fusion (Curless and Levoy 1996) in blocks of voxels, and its mesh. `dense` decides which
//! blocks there are.
//!
//! A frame is first turned into [`Sample`]s: corrected, without what moves, and no finer than the voxels
//! need. Those can be kept, and integrated again at another pose. Both backends give the same bits.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod frustum;
#[cfg(all(test, feature = "cuda"))]
mod tests;
mod voxel;

pub(crate) use frustum::Frustum;
pub(crate) use voxel::{Model, Sample, Voxel};

use super::correction::Correction;
use super::device::{Device, Result};
use super::frame::{Layout, NORMAL_SCALE, Odds, Texel};
use super::pyramid::Pyramid;
use crate::geometry::{Intrinsics, Pinhole, Pose, Rigid, Vec3};
use bytemuck::{Pod, Zeroable};
use std::sync::Arc;

/// The voxels along a block's edge.
pub(crate) const BLOCK_SIDE: i32 = 8;
pub(crate) const BLOCK_VOXELS: usize = (BLOCK_SIDE * BLOCK_SIDE * BLOCK_SIDE) as usize;
/// A block's mesh has the cells from one before it to its last, so many along an edge.
pub(crate) const CELL_SIDE: i32 = BLOCK_SIDE + 1;
/// The most views of one call of [`Fuse::integrate`].
pub(crate) const MAX_VIEWS: usize = 32;
/// Bounds the coordinates of blocks, so that those of voxels are exact in `f32`.
const MAX_BLOCK_INDEX: f32 = 1e6;
/// The slot of a block that does not exist.
pub(crate) const ABSENT: u32 = u32::MAX;
/// What [`Fuse::integrate`] says of a block: a voxel has changed, and one is near a surface.
pub(crate) const CHANGED: u8 = 1;
pub(crate) const HAS_SURFACE: u8 = 2;

/// The coordinates of a block.
pub(crate) type BlockKey = [i32; 3];
/// By x, then y, then z.
pub(crate) type BlockVoxels = [Voxel; BLOCK_VOXELS];

/// A block, and its place in the array of voxels.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Block {
    pub key: BlockKey,
    pub slot: u32,
}

/// A block, and the slots of the 27 around it and itself, by x, then y, then z.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Neighbourhood {
    pub key: BlockKey,
    pub slots: [u32; 27],
}

/// A vertex of a block's mesh. Twin of `NetVertex` in `fusion_mesh.cu`.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct NetVertex {
    pub position_m: [f32; 3],
    /// Times [`NORMAL_SCALE`].
    pub normal: [i16; 3],
    /// Its cell, by x, then y, then z. A block's vertices are in this order.
    pub cell: u16,
    pub colour: [u8; 3],
    /// How many frames saw it, up to 255.
    pub frames: u8,
}

const _: () = assert!(size_of::<NetVertex>() == 24);

impl NetVertex {
    pub fn normal(&self) -> Vec3 {
        Vec3::from(self.normal.map(f32::from)) / NORMAL_SCALE
    }

    /// Its cell's lowest voxel, relative to the block. A cell with a -1 belongs to another block.
    pub fn voxel(&self) -> [i32; 3] {
        [1, CELL_SIDE, CELL_SIDE * CELL_SIDE]
            .map(|step| i32::from(self.cell) / step % CELL_SIDE - 1)
    }
}

/// The mesh of one block. A clone is cheap.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct BlockMesh {
    pub key: BlockKey,
    pub vertices: Arc<[NetVertex]>,
    pub triangles: Arc<[[u16; 3]]>,
}

/// How one camera's frames are sampled. Twin of `Sampling` in `fusion_sample.cu`.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Sampling {
    pub full: Pinhole,
    pub dense: Pinhole,
    /// The camera of the samples, whose pixel (x, y) lies at the full image's (x, y) times `stride`.
    pub grid: Pinhole,
    stride: i32,
    dense_level: i32,
    mask_margin: i32,
    free_floor_m: f32,
    free_sigmas: f32,
    pub model: Model,
}

impl Sampling {
    /// The free-space margin is `free_floor_m` plus `free_sigmas` of depth's noise.
    pub fn new(
        layout: &Layout,
        model: Model,
        stride: usize,
        mask_margin: usize,
        [free_floor_m, free_sigmas]: [f32; 2],
    ) -> Self {
        Self {
            full: layout.grids.full,
            dense: layout.grids.dense,
            grid: layout.grids.full.strided(stride),
            stride: stride as i32,
            dense_level: layout.dense_level as i32,
            mask_margin: mask_margin as i32,
            free_floor_m,
            free_sigmas,
            model,
        }
    }

    /// For each undistorted pixel, the index of the nearest one as captured. It is empty for a pinhole.
    fn lens_table(&self, lens: &Intrinsics) -> Vec<u32> {
        let Pinhole { width, height, .. } = self.full;
        let entry = |at: i32| {
            let ray = self.full.unproject((at % width) as f32, (at / width) as f32, 1.0);
            let [u, v] = lens.project([ray.x.into(), ray.y.into()]).map(|at| (at + 0.5) as i32);
            (v.clamp(0, height - 1) * width + u.clamp(0, width - 1)) as u32
        };
        (0..if lens.is_pinhole() { 0 } else { width * height }).map(entry).collect()
    }
}

/// What is sampled of a frame.
pub(crate) struct SampleInput<'a, D: Device> {
    /// It must have its colour.
    pub pyramid: &'a Pyramid<D>,
    /// The dense grid after `correction`, and its mask.
    pub texels: &'a D::Array<Texel>,
    pub odds: &'a D::Array<Odds>,
    pub correction: Correction,
}

/// Where some samples are integrated, and how. Twin of `Placement` in `fusion.cuh`.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Placement {
    pub camera_from_world: Rigid,
    pub camera: Pinhole,
    /// It holds every voxel that the samples can change.
    pub frustum: Frustum,
    /// The factors on red, green and blue.
    pub gain: [f32; 3],
    /// For how many frames the samples stand.
    pub frames: u32,
}

const _: () = assert!(size_of::<Placement>() == 168);

impl Placement {
    /// `reach_m` is what [`TakeSamples::run`] returned.
    pub fn new(camera: &Pinhole, world_from_camera: &Pose, reach_m: f32) -> Self {
        let camera_from_world = Rigid::from(world_from_camera.inverse());
        let frustum = Frustum::new(camera, &camera_from_world, reach_m);
        Self { camera_from_world, camera: *camera, frustum, gain: [1.0; 3], frames: 1 }
    }
}

/// Samples at a pose.
pub(crate) struct View<'a, D: Device> {
    pub samples: &'a D::Array<Sample>,
    pub placement: Placement,
}

/// A backend's implementation of sampling.
pub(crate) trait TakeSamples<D: Device>: Send + Sized {
    fn new(device: &D, sampling: &Sampling, lens: &Intrinsics) -> Result<Self>;

    /// Fills `samples`, and returns the depth beyond which they change no voxel.
    fn run(&mut self, input: &SampleInput<'_, D>, samples: &mut D::Array<Sample>) -> Result<f32>;
}

/// A backend's implementation of fusion.
pub(crate) trait Fuse<D: Device>: Send + Sized {
    fn new(device: &D, model: &Model) -> Result<Self>;

    /// The blocks that hold a view's surface, in any order and some more than once. It may leave out
    /// those that it has given before. `other_work` is done meanwhile.
    fn find_blocks(
        &mut self,
        view: &View<'_, D>,
        other_work: impl FnOnce(),
    ) -> Result<Vec<BlockKey>>;

    /// Makes [`Self::find_blocks`] give every block again.
    fn forget_found(&mut self) {}

    /// Integrates `views` in their order into `blocks`, which are first cleared if `afresh`. Returns the
    /// flags of each block.
    fn integrate(
        &mut self,
        voxels: &mut D::Array<BlockVoxels>,
        blocks: &[Block],
        views: &[View<'_, D>],
        afresh: bool,
    ) -> Result<Vec<u8>>;

    /// The surface net (Gibson 1998) of each block: a vertex in each cell of eight voxels in which the
    /// distance changes sign, and a quad around each of the block's own voxel edges on which it does.
    /// `other_work` is done meanwhile, if the device can.
    fn mesh(
        &mut self,
        voxels: &D::Array<BlockVoxels>,
        blocks: &[Neighbourhood],
        other_work: impl FnOnce(),
    ) -> Result<Vec<BlockMesh>>;
}

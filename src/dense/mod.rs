//! Dense reconstruction of the static scene by TSDF fusion, on the CPU.
//!
//! Posed depth frames are integrated into a truncated signed distance field (Curless and Levoy
//! 1996) in sparse blocks of voxels, from which surface nets extract a mesh. Moving objects are
//! kept out by each frame's motion mask, and by free-space carving: a voxel that enough frames saw
//! through holds nothing static. The result does not depend on the number of threads.

mod depth_frame;
mod surface_nets;
#[cfg(test)]
mod tests;
mod tsdf;

pub(crate) use depth_frame::{DepthFrame, DepthFrameBuilder, PosedFrame};
pub use surface_nets::{Surface, Vertex};
pub(crate) use tsdf::BlockAllocator;
pub use tsdf::Volume;

use crate::util::settings::settings;

settings! {
    /// TSDF fusion. The band is the truncation distance.
    FusionSettings in "fusion" {
        voxel_m: f32 = 0.0005..=1.0,
        max_depth_m: f32 = 0.1..=60.0,
        band_voxels: f32 = 1.5..=16.0,
        band_sigmas: f32 = 0.0..=16.0,
        min_views: u8 = 1..=100,
        max_through_share: f32 = 0.0..=1.0,
        mask_margin: usize = 0..=16,
        max_memory_mb: usize = 1..=1_000_000,
    }
}

//! Fusing depth images into the surface of the still scene, on the CPU.
//!
//! The volume is a truncated signed distance field (Curless and Levoy 1996) in sparse blocks of
//! voxels, and the mesh a surface net (Gibson 1998). Two things keep out what moves: each frame's
//! mask, and that a place through which some frames saw holds nothing still. The result does not
//! depend on the number of threads.

mod surface;
#[cfg(test)]
mod tests;
mod view;
mod volume;

pub use surface::{Surface, Vertex};
pub(crate) use view::{PosedFrame, View, Viewer};
pub(crate) use volume::Blocks;
pub use volume::Volume;

use crate::util::settings::settings;

settings! {
    /// How depth images become a surface.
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

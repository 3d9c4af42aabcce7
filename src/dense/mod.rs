//! Dense reconstruction of the static scene. `docs/dense.md` has the method.
//!
//! - `blocks` keeps the blocks of a TSDF, on the device or off it, and their meshes. `vision::fusion` does
//!   the work on their voxels.
//! - `live` fuses a run's frames as they come, and corrects the volume when the map moves. `views` chooses
//!   the frames that are kept for that, and for exports.
//! - `volume` is the result, from which come a `surface`, a `distance`, the `floor` and an `occupancy` grid.
//! - `exposure`, `picture`, `levelling`, `texture` and `tie_points` serve exports.
//!
//! No result depends on the backend, on the number of threads, or on the memory budget.

mod blocks;
mod distance;
mod exposure;
mod floor;
mod levelling;
mod live;
mod occupancy;
mod picture;
mod region;
mod sampler;
mod settings;
mod sight;
mod surface;
#[cfg(test)]
mod tests;
mod texture;
mod tie_points;
mod view_store;
mod views;
mod volume;

pub(crate) use blocks::Blocks;
pub use distance::Distance;
pub(crate) use exposure::Exposures;
pub(crate) use live::{LiveFrame, LiveFusion, MapChange};
pub use occupancy::{Cell, Occupancy, OccupancyGrid};
pub(crate) use picture::{Picture, well_spread};
pub(crate) use sampler::{FrameSampler, PosedFrame, Sampler};
pub use settings::{DenseSettings, FusionSettings};
pub(crate) use sight::Sight;
pub use surface::{Surface, Vertex};
pub use texture::TexturedMesh;
pub(crate) use texture::Texturing;
pub(crate) use tie_points::{Keypoint, TiePoint, tie_points};
pub(crate) use views::{Choice, Moment, Viewpoints};
pub use volume::{Patch, PatchId, Volume};

//! All per-pixel and per-match work. Each method has a folder, with its contract and settings in
//! `mod.rs` and one implementation for each backend in `cpu.rs` and `cuda.rs`.

pub(crate) mod align;
pub(crate) mod backend;
pub(crate) mod cells;
pub(crate) mod correction;
pub(crate) mod device;
pub(crate) mod dots;
pub(crate) mod flow;
pub(crate) mod frame;
pub(crate) mod fusion;
pub(crate) mod host_keyframe;
pub(crate) mod matching;
pub(crate) mod motion;
mod optical_flow;
mod pair;
pub(crate) mod pool;
pub(crate) mod prepare;
pub(crate) mod pyramid;
pub(crate) mod scene_flow;
pub(crate) mod sift;
pub(crate) mod simd;
mod stereo;
#[cfg(test)]
pub(crate) mod testing;
mod texel;
pub(crate) mod verify;

pub use align::AlignSettings;
pub use backend::Backend;
pub use correction::ShutterSettings;
pub use device::VisionError;
pub use flow::{Flow, FlowMethod, FlowSettings};
pub use matching::MatchSettings;
pub use motion::MotionSettings;
pub use optical_flow::{FlowError, OpticalFlow};
pub use prepare::DepthSettings;
pub use scene_flow::SceneFlowSettings;
pub use sift::SiftSettings;
pub use stereo::{StereoDepth, StereoError, StereoMatcher, StereoSettings, disparity_picture};
pub use verify::{Check, Filter, Rejection, VerifySettings};

// Some of these were released under this path.
pub use crate::dense::{
    Cell, DenseSettings, Distance, FusionSettings, Occupancy, OccupancyGrid, Patch, PatchId,
    Surface, TexturedMesh, Vertex, Volume,
};
pub use crate::geometry::Timing;

//! All per-pixel and per-match work: a folder for each method, with its contract and settings in
//! `mod.rs` and one implementation for each backend in `cpu.rs` and `cuda.rs`.

pub(crate) mod device;
pub(crate) mod pyramid;
pub(crate) mod scene_flow;

pub use device::VisionError;

//! The integration tests: one binary, with a module for each subject.
//!
//! They share a process, so none may change its environment, its current folder or rayon's global
//! pool. A test's name begins with `real_` if it needs real data, and `gpu_` if it needs a GPU.

mod bags;
mod camera;
mod common;
mod convert;
mod covers;
mod dense;
mod doors;
mod eval;
mod export;
mod flow;
mod fuzz;
mod inspect;
mod interruptions;
mod library;
mod look_alikes;
mod maps;
mod merge;
mod program;
mod properties;
mod real;
mod released;
mod replay;
#[cfg(feature = "rerun")]
mod rerun;
mod robot;
mod scene_flow;
mod scenes;
mod self_calibration;
mod shutter;
mod sources;
mod stereo;
mod stereo_depth;
mod synth;
mod tracker;
mod trust;

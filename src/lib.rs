//! A real-time RGB-D SLAM front end for CUDA and the CPU.
//!
//! Camera axes are x right, y down, z forward. Lengths are metres, depth is z and 0 means missing,
//! and the centre of the top-left pixel is (0, 0). A transform is named `target_from_source`.
//!
//! To track your own camera, begin at [`Tracker`]. It and the types that it needs are at the root.
//! For a recording, see [`source::open`] and [`pipeline::run`].
//!
//! The library prints nothing. It logs through the `tracing` crate, if a subscriber is installed.
//!
//! What is documented here stays in later releases. Hidden items serve the program, and may change.

/// The version of nalgebra whose types are in the API.
pub use nalgebra;

#[doc(inline)]
pub use {
    geometry::{
        Calibration, ImuCalibration, ImuSample, Intrinsics, OdometrySample, Pose, Size, Stamp,
    },
    image::{Image, RgbdImage},
    pipeline::{
        Caveat, Estimate, FrameReport, LiveVolume, Loss, MapEvent, MovingObject, Options, Outcome,
        PipelineError, PushError, RobotState, SavedMap, Settings, Tracker, Tracking, World,
    },
    vision::Backend,
};

// A folder imports only from those above it.
mod util;

pub mod geometry;

pub mod image;

pub mod eval;

mod optim;

#[cfg(feature = "cuda")]
mod gpu;

pub mod vision;

mod map;

mod estimator;

mod loop_closure;

mod tracking;

mod dense;

pub mod synth;

mod formats;

pub mod source;

pub mod pipeline;

pub mod output;

// The program's benchmarks time private methods, so they are compiled into the library.
#[doc(hidden)]
#[path = "app/bench/mod.rs"]
pub mod bench;

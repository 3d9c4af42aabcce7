//! The only calls to the CUDA driver: the context, kernels, streams, graphs and memory.
//!
//! Each worker waits for its [`Stream`]s before it hands anything on, so a buffer that
//! crosses threads is complete, and one that returns to a pool is no longer being read.

mod context;
mod copiers;
mod dependent_launch;
mod device;
mod driver;
mod error;
mod foreign;
mod green_context;
mod launch;
mod memory;
mod raw_stream;
mod staging;
mod stream;

pub(crate) use device::{Gpu, Kernel, fatbin};
pub(crate) use error::GpuError;
pub(crate) use foreign::read_foreign;
pub(crate) use launch::{Launch, args};
pub(crate) use memory::{DeviceArray, DevicePtr, Mirror, Pinned, Reader};
pub(crate) use staging::Staging;
pub(crate) use stream::{Graph, Graphs, Stream};

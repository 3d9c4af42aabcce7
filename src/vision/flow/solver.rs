//! The interface that each backend implements.

use super::Flow;
use super::plan::FlowPlan;
use crate::image::Image;
use crate::vision::device::Result;

/// Optical flow on one backend. It allocates all its buffers when it is made.
pub(crate) trait FindFlow<D>: Send {
    fn new(device: &D, plan: FlowPlan) -> Result<Self>
    where
        Self: Sized;

    /// The images and `out` must have the plan's size. `input.initial` must be set exactly if the
    /// plan starts from an initial flow.
    fn run(&mut self, input: Input<'_>, out: &mut Flow) -> Result<()>;
}

#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub images: [&'a Image<[u8; 3]>; 2],
    pub initial: Option<&'a Image<[f32; 2]>>,
}

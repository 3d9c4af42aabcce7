//! The frames at which the settings change during a run.

use crate::tracking::Setup;
use crate::vision::VisionError;

/// The setups that a stage has yet to change to, each with the position of its first frame.
pub(super) struct Schedule<'a, M>(pub &'a [(usize, Setup<M>)]);

impl<'a, M> Schedule<'a, M> {
    /// Calls `reconfigure` if the settings change by the frame at `position`.
    pub fn apply(
        &mut self,
        position: usize,
        reconfigure: impl FnOnce(&'a Setup<M>) -> Result<(), VisionError>,
    ) -> Result<(), VisionError> {
        #[cfg(test)]
        super::faults::inject(position)?;
        let (due, later) = self.0.split_at(self.0.partition_point(|(from, _)| position >= *from));
        self.0 = later;
        due.last().map_or(Ok(()), |(_, setup)| reconfigure(setup))
    }
}

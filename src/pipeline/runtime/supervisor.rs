//! Starting threads, and turning the first failure of any into an orderly stop.

use super::control::Stop;
use crate::pipeline::PipelineError;
use crate::vision::StereoError;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::thread::{Builder, JoinHandle, Scope};

/// Keeps the first failure of any stage, and stops the others.
pub(super) struct Supervisor<'a> {
    failure: OnceLock<PipelineError>,
    stop: &'a Stop,
}

impl<'a> Supervisor<'a> {
    pub fn new(stop: &'a Stop) -> Self {
        Self { failure: OnceLock::new(), stop }
    }

    /// Does `work` on this thread, as the stage `name`.
    pub fn guard(&self, name: &'static str, work: impl FnOnce() -> Result<(), PipelineError>) {
        match catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(())) => {}
            Ok(Err(
                PipelineError::Vision(cause) | PipelineError::Stereo(StereoError::Vision(cause)),
            )) => self.fail(PipelineError::Stage(name, cause)),
            Ok(Err(error)) => self.fail(error),
            Err(_) => self.fail(PipelineError::Panicked(name)),
        }
    }

    /// However `work` ends, its channels close, which ends the stages on both sides of it.
    pub fn spawn<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        name: &'static str,
        work: impl FnOnce() -> Result<(), PipelineError> + Send + 's,
    ) {
        // Boxed, so that the code which starts a thread is compiled once and not for each stage.
        let work: Box<dyn FnOnce() + Send + 's> = Box::new(move || self.guard(name, work));
        if let Err(error) = Builder::new().name(name.into()).spawn_scoped(scope, work) {
            self.fail(PipelineError::Thread(error));
        }
    }

    pub fn into_failure(self) -> Option<PipelineError> {
        self.failure.into_inner()
    }

    fn fail(&self, error: PipelineError) {
        self.failure.get_or_init(|| error);
        self.stop.request();
    }
}

/// Starts a thread that may outlive its starter. Its channels tell of its end.
pub(super) fn spawn_detached<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, PipelineError> {
    let work: Box<dyn FnOnce() -> T + Send> = Box::new(work);
    Builder::new().name(name.into()).spawn(work).map_err(PipelineError::Thread)
}

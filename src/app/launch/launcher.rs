//! Executes requests for runs: those of the window, or a single headless one.

use super::inputs;
use super::setup::{RunFlags, RunSetup};
use crate::app::interrupt;
use crate::app::job::{Input, RunObserver, RunRequest};
use bundleflow::pipeline::{Control, Pace};
use bundleflow::vision::Backend;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub struct Launcher {
    /// The input that the flags are for. Another that the window opens shares only the backend.
    input: Option<Input>,
    flags: RunFlags,
    backend: Backend,
    /// Whether a run has used `--out`, `--rerun` and `--record`, which serve only once.
    outputs_claimed: AtomicBool,
}

impl Launcher {
    /// Refuses bad usage, before any window is opened.
    pub fn new(input: Option<Input>, flags: RunFlags) -> anyhow::Result<Self> {
        flags.tracking.settings()?;
        let backend = flags.tracking.settings_flags.backend()?;
        Ok(Self { input, flags, backend, outputs_claimed: AtomicBool::new(false) })
    }

    pub fn execute(
        &self,
        request: &RunRequest,
        observer: Option<Arc<dyn RunObserver>>,
    ) -> anyhow::Result<()> {
        let default_flags = RunFlags::default();
        let is_named_input = self.input.as_ref() == Some(&request.input);
        let is_first = is_named_input && !self.outputs_claimed.load(Ordering::Relaxed);
        inputs::track(&RunSetup {
            flags: if is_named_input { &self.flags } else { &default_flags },
            request,
            backend: &self.backend,
            observer,
            output_claim: is_first.then_some(&self.outputs_claimed),
        })
    }

    fn execute_headless(&self, input: Input) -> anyhow::Result<()> {
        let control = Control::from(interrupt::stop());
        control.set_pace(self.flags.tracking.speed.unwrap_or(Pace::Full));
        self.execute(&RunRequest { input, control, retry: None }, None)
    }

    #[cfg(feature = "gui")]
    pub fn runner(self: &Arc<Self>) -> crate::app::job::Runner {
        let launcher = self.clone();
        Arc::new(move |request, observer| launcher.execute(request, Some(observer)))
    }
}

pub fn can_open_window() -> bool {
    cfg!(feature = "gui") && bundleflow::output::viewing::has_display()
}

/// Tracks `input`, in the window if possible. Without an input, the window offers a choice.
pub fn launch(input: Option<Input>, flags: RunFlags) -> anyhow::Result<()> {
    let launcher = Arc::new(Launcher::new(input.clone(), flags)?);
    #[cfg(feature = "gui")]
    if can_open_window() && !launcher.flags.tracking.headless {
        let speed = launcher.flags.tracking.speed.unwrap_or(Pace::Times(1.0));
        let stop = interrupt::catch().clone();
        match crate::app::ui::show(launcher.runner(), input.clone(), speed, stop) {
            Ok(result) => return result,
            Err(error) if input.is_none() => {
                anyhow::bail!("{error}; `bundleflow --help` lists the commands that need none")
            }
            Err(error) => eprintln!("note: {error}; running as with --headless"),
        }
    }
    input.map_or(Ok(()), |input| launcher.execute_headless(input))
}

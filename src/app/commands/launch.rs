//! How `demo`, `replay` and `live` are carried out: in the window, or without one.

use super::common::TopicFlags;
use super::record::CameraArgs;
use super::track::{self, Attempt};
use crate::app::job::{Input, Order, Watcher};
use bundleflow::pipeline::{Control, Pace};
use bundleflow::vision::Backend;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// The flags of any of those commands.
pub struct Flags {
    pub track: track::Args,
    pub bag: TopicFlags,
    pub camera: CameraArgs,
    pub record: Option<PathBuf>,
}

impl Default for Flags {
    fn default() -> Self {
        fn unset<T: clap::Args>() -> T {
            let matches = T::augment_args(clap::Command::new("")).get_matches_from([""]);
            T::from_arg_matches(&matches).expect("none of these flags is required")
        }
        Self { track: unset(), bag: unset(), camera: unset(), record: None }
    }
}

pub struct Launcher {
    /// The flags are for this input. Any other that the window opens has only the backend.
    input: Option<Input>,
    flags: Flags,
    backend: Backend,
    /// Whether a run has taken the outputs that the flags name.
    has_begun: AtomicBool,
}

impl Launcher {
    /// Refuses bad usage, before any window is opened.
    pub fn new(input: Option<Input>, flags: Flags) -> anyhow::Result<Self> {
        flags.track.settings()?;
        let backend = flags.track.common.backend()?;
        Ok(Self { input, flags, backend, has_begun: AtomicBool::new(false) })
    }

    pub fn carry_out(
        &self,
        order: &Order,
        watcher: Option<Arc<dyn Watcher>>,
    ) -> anyhow::Result<()> {
        let (is_given, unset) = (self.input.as_ref() == Some(&order.input), Flags::default());
        let is_first = is_given && !self.has_begun.load(Ordering::Relaxed);
        let attempt = Attempt {
            flags: if is_given { &self.flags } else { &unset },
            order,
            backend: &self.backend,
            watcher,
            first: is_first.then_some(&self.has_begun),
        };
        match &order.input {
            Input::Demo => super::demo::track(&attempt),
            Input::Recording(path) => super::replay::track(&attempt, path),
            Input::Camera => super::live::track(&attempt),
        }
    }

    fn headless(&self, input: Input) -> anyhow::Result<()> {
        let control = Control::from(super::interrupt::stop());
        control.set_pace(self.flags.track.speed.unwrap_or(Pace::Full));
        self.carry_out(&Order { input, control, retry: None }, None)
    }

    #[cfg(feature = "gui")]
    pub fn runner(self: &Arc<Self>) -> crate::app::job::Runner {
        let launcher = self.clone();
        Arc::new(move |order, watcher| launcher.carry_out(order, Some(watcher)))
    }
}

/// Whether this build can open a window here.
pub fn has_window() -> bool {
    cfg!(feature = "gui") && bundleflow::output::viewing::has_display()
}

/// Without an input, the window offers a choice.
pub fn run(input: Option<Input>, flags: Flags) -> anyhow::Result<()> {
    let launcher = Arc::new(Launcher::new(input, flags)?);
    #[cfg(feature = "gui")]
    if has_window() && !launcher.flags.track.headless {
        let (input, speed) = (launcher.input.clone(), launcher.flags.track.speed);
        let (speed, interrupt) = (speed.unwrap_or(Pace::Times(1.0)), super::interrupt::catch()?);
        match crate::app::ui::show(launcher.runner(), input, speed, interrupt.clone()) {
            Ok(result) => return result,
            Err(error) if launcher.input.is_none() => {
                anyhow::bail!("{error}; `bundleflow --help` lists the commands that need none")
            }
            Err(error) => eprintln!("note: {error}; running as with --headless"),
        }
    }
    launcher.input.clone().map_or(Ok(()), |input| launcher.headless(input))
}

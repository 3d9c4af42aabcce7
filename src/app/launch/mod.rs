//! A run of `demo`, `replay` or `live`, from its flags to its saved results.
//!
//! `launcher` chooses between the window and a headless run, `inputs` opens the source, `setup`
//! does everything else that can fail before the first frame, and `run` tracks and saves.

mod inputs;
mod launcher;
mod progress;
mod run;
mod setup;
mod summary;

pub use launcher::{can_open_window, launch};
pub use setup::RunFlags;
#[cfg(all(test, feature = "gui"))]
pub use {inputs::track_opened_camera, launcher::Launcher, setup::RunSetup};

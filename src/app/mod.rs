//! The program: its commands and its window. They use only the library's public API.

// A module imports only from those above it.
pub mod hints;

pub mod terminal;

mod usage;
mod whole_folder;

mod logging;

mod limits;

mod interrupt;

mod paths;

mod camera;

mod rerun;

mod finished_run;
mod flags;

mod job;

#[cfg(feature = "gui")]
mod ui;

mod launch;

pub mod commands;

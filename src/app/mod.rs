//! The program: its commands and its window. They use only the library's public API.

pub mod hints;

mod job;

#[cfg(feature = "gui")]
mod ui;

pub mod commands;

//! The window. It requests runs, shows their reports, and controls a replay's pace.

// A module imports only from those above it.
mod model;

mod widgets;

mod panels;

mod workspace;

mod app;

mod viewer;

mod window;

#[cfg(test)]
pub use app::App;
pub use viewer::Viewer;
pub use window::{show, view};

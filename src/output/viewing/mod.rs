//! What the window and the rerun log share: a queue that never holds up tracking, colours, and the
//! paths and cloud that follow from the reports.

mod backlog;
mod lens;
mod palette;
mod paths;

pub use backlog::{Backlog, Shed};
pub use lens::{ColouredPoint, Lens};
pub use palette::{Legend, Palette, fate_style, map_colours, state_colour};
pub use paths::{Paths, TrackedFrame};

/// Whether there is anywhere to open a window.
pub fn has_display() -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    !cfg!(target_os = "linux") || is_set("DISPLAY") || is_set("WAYLAND_DISPLAY")
}

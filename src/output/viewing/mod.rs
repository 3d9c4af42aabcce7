//! What the window and the rerun log share: a queue that never holds up tracking, colours, and the
//! paths and cloud that follow from the reports.

mod backlog;
mod lens;
mod palette;
mod paths;

pub use backlog::{Backlog, Shed};
pub use lens::{ColouredPoint, Lens};
pub use palette::{Legend, Palette, fate_style, state_colour};
pub use paths::{Paths, Posed};

//! What the window and the Rerun log share: a queue that never blocks tracking, the colours, and the
//! paths and cloud that follow from the reports.

mod backlog;
mod dense;
mod display;
mod lens;
mod palette;
mod paths;
mod upright;

pub use backlog::{Backlog, Shed};
pub use dense::{FloorPlan, OBJECT_COLOUR, object_label};
pub use display::has_display;
pub use lens::{ColouredPoint, Lens};
pub use palette::{Legend, Palette, fate_style, map_colours, state_colour};
pub use paths::{Paths, TrackedFrame};
pub use upright::upright;

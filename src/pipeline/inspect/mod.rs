//! What a viewer is shown of a frame, beyond its report.
//!
//! The other stages only hand on their buffers. The inspect stage copies them from the device, and
//! leaves pictures out when it is behind. A new picture needs a [`Quantity`] and a line in
//! `InspectStage::pictures`; both viewers then show it.

mod field;
mod inspection;

pub use field::{Agreement, Field, Quantity};
pub use inspection::{
    Comparison, Fate, Graph, Inspection, Line, Link, Mark, Matching, Node, Pictures,
};

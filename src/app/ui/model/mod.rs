//! What the window knows of a run, and which frame it shows. Nothing here draws.

pub mod archive;
pub mod dense;
pub mod history;
pub mod loader;
pub mod playback;
pub mod run;

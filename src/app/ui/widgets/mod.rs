//! Drawing and input that several panels share.

pub mod canvas;
pub mod keys;
pub mod layout;
pub mod legend;
pub mod mesh;
pub mod orbit;
pub mod style;
pub mod texture;

//! Image buffers and image files.

mod buffer;

pub use buffer::{Image, RgbdImage, SizeMismatch};

//! Image buffers and image files.

mod buffer;
mod error;
mod flow;
mod read;
mod rgbd;
mod write;

pub use buffer::Image;
pub use error::{ImageError, ImageFault};
pub use flow::{flow_colour, read_flow, write_kitti_flow};
pub(crate) use read::{MAX_PIXELS, decode_colour, decode_depth};
pub use read::{read_colour, read_depth, read_grey_pair};
pub use rgbd::{RgbdImage, SizeMismatch, StereoPair};
pub use write::{PfmPixel, write_colour, write_depth, write_flo, write_grey, write_pfm};
pub(crate) use write::{fast_depth_png, jpeg};

#[cfg(test)]
mod tests;

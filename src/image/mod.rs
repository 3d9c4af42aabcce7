//! Image buffers and image files.

mod buffer;
mod error;
mod flow;
mod pair;
mod read;
mod write;

pub use buffer::{Image, RgbdImage, SizeMismatch};
pub use error::{ImageError, ImageFault};
pub use flow::{flow_colour, read_flow, write_kitti_flow};
pub use pair::{StereoPair, read_grey_pair};
pub(crate) use read::{MAX_PIXELS, decode_colour, decode_depth};
pub use read::{read_colour, read_depth};
pub use write::{PfmPixel, write_colour, write_depth, write_flo, write_grey, write_pfm};
pub(crate) use write::{jpeg, quick_depth_png};

#[cfg(test)]
mod tests;

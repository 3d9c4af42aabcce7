//! Image buffers and image files.

mod bare;
mod buffer;
mod error;
mod flow;
mod npy;
mod read;
mod resample;
mod rgbd;
mod stored;
mod write;

pub use buffer::Image;
pub(crate) use error::MAX_PIXELS;
pub use error::{ImageError, ImageFault};
pub use flow::{flow_colour, read_flow, write_kitti_flow};
pub(crate) use npy::read_npy_numbers;
pub(crate) use read::{
    decode_colour, decode_deep_colour, decode_depth, read_deep_colour, read_stored_depth,
};
pub use read::{read_colour, read_depth, read_grey_pair};
pub(crate) use resample::resample;
pub use rgbd::{RgbdImage, SizeMismatch, StereoPair};
pub(crate) use stored::{DroppedBits, StoredDepth, quantise_depth};
pub use write::{PfmPixel, write_colour, write_depth, write_flo, write_grey, write_pfm};
pub(crate) use write::{camera_jpeg, fast_depth_png, jpeg};

#[cfg(test)]
mod tests;

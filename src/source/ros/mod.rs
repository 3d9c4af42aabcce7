//! RealSense and ROS recordings as a source, read without the SDK and without ROS.
//!
//! Opening scans the bag once into an index of about 64 bytes an image. It then selects the topics,
//! pairs their images by time and reads the calibration. Pixels are fetched and decompressed only
//! when a frame is decoded. The containers and messages themselves are parsed in `crate::formats`.

mod calibration;
mod clock;
mod decoder;
mod image_message;
mod imu;
mod index;
mod infrared;
mod message;
mod open;
mod pairing;
mod robot;
mod sdk_topics;
mod selection;
mod tf_tree;
mod topic;

pub use message::{ImageMessage, MessageError, MessageLens};
pub(super) use open::Bag;
pub use selection::Topics;

#[cfg(test)]
mod tests;

//! Decodes image messages into colour and depth images.

pub(super) mod colour;
pub(super) mod depth;
mod message;

pub(super) use message::{ImageHeader, ImageMessage, pixel_encoding};

//! Single ROS 2 messages as a subscriber gets them, read as those of a bag are.

use super::calibration::read_message;
use super::image_message::{self, Carrier, ImageHeader};
use crate::formats::ros::{Payload, Serialization};
use crate::geometry::{Intrinsics, Size, Stamp};
use crate::image::{DroppedBits, Image, StoredDepth};
use crate::source::pixels::{colour, depth};
use nalgebra::UnitQuaternion;

/// Why a message cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct MessageError(String);

/// A `sensor_msgs/Image` or `CompressedImage` in CDR, whose pixels are not yet decoded.
pub struct ImageMessage<'a> {
    header: ImageHeader<'a>,
    payload: Payload<'a>,
    carrier: Carrier,
}

impl<'a> ImageMessage<'a> {
    /// Reads the header. `is_compressed` says which of the two types the message has.
    pub fn parse(cdr: &'a [u8], is_compressed: bool) -> Result<Self, MessageError> {
        let payload = Payload::new(cdr, Serialization::Cdr).map_err(MessageError)?;
        let carrier = if is_compressed { Carrier::CompressedImage } else { Carrier::Image };
        let header = ImageHeader::decode(payload, carrier).map_err(MessageError)?;
        Ok(Self { header, payload, carrier })
    }

    /// The stamp of its header.
    pub fn stamp(&self) -> Stamp {
        Stamp::from_nanos(self.header.stamp_ns)
    }

    /// The frame that its header names.
    pub fn frame_id(&self) -> &'a str {
        self.header.frame_id
    }

    /// Its pixels as RGB. A 16-bit channel keeps its high byte.
    pub fn colour(&self) -> Result<Image<[u8; 3]>, MessageError> {
        let pixels = image_message::pixels(self.payload, self.carrier);
        pixels.and_then(|own| colour::decode(&own, DroppedBits::LOW_BYTE)).map_err(MessageError)
    }

    /// Its pixels as raw depth. Whole numbers are kept, and floats are metres that get this scale.
    pub fn depth(&self, units_per_metre: f64) -> Result<Image<u16>, MessageError> {
        let pixels = image_message::pixels(self.payload, self.carrier);
        Ok(match pixels.and_then(|own| depth::decode(&own)).map_err(MessageError)? {
            StoredDepth::Steps(steps) => steps,
            floats => floats.quantised(units_per_metre),
        })
    }
}

/// What a `sensor_msgs/CameraInfo` states.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct MessageLens {
    /// The lens of the images.
    pub intrinsics: Intrinsics,
    /// The rotation from the frame that they name to that of their pixels, which rectifying turns.
    pub image_from_frame: UnitQuaternion<f64>,
    /// What of the message was ignored or adapted.
    pub warnings: Vec<String>,
}

impl MessageLens {
    /// Reads a message in CDR from the topic `origin`, for images of `size` that are raw or rectified.
    pub fn parse(
        cdr: &[u8],
        origin: &str,
        size: Size,
        is_rectified: bool,
    ) -> Result<Self, MessageError> {
        let payload = Payload::new(cdr, Serialization::Cdr).map_err(MessageError)?;
        let lens = read_message(origin, payload, is_rectified).map_err(MessageError)?;
        let mut warnings = Vec::new();
        let intrinsics = lens.stated.intrinsics(size, &mut warnings).map_err(MessageError)?;
        Ok(Self { intrinsics, image_from_frame: lens.image_from_frame, warnings })
    }
}

//! Fetches and decodes the images of a frame, on any thread.

use super::images::{ImageMessage, colour, depth};
use super::infrared::RightCamera;
use super::pairing::ImagePair;
use super::topic::{ImageEntry, Topic};
use crate::formats::Parsed;
use crate::formats::bag::{BagReader, MAX_RECORD_BYTES, decompress_message};
use crate::formats::ros::{Payload, Serialization};
use crate::geometry::Size;
use crate::image::{Image, RgbdImage, StereoPair};
use crate::source::BagFault;
use crate::source::calibration::Sizes;
use crate::source::sdk::units_per_metre;

/// What decoding needs to know of a topic, once the index is gone.
struct ImageTopic {
    name: String,
    serialization: Serialization,
    is_compressed: bool,
    /// The size that every image must have, once the first frame is known.
    size: Option<Size>,
}

impl ImageTopic {
    fn new(topic: &Topic) -> Self {
        Self {
            name: topic.name.clone(),
            serialization: topic.serialization.expect("only ROS messages are indexed as images"),
            is_compressed: topic.is_compressed(),
            size: None,
        }
    }
}

pub(super) struct FrameDecoder {
    reader: BagReader,
    colour: ImageTopic,
    /// With stereo, this is the left infrared topic.
    depth: ImageTopic,
    right: Option<(ImageTopic, RightCamera)>,
    /// Stored depth is multiplied by this.
    pub depth_gain: f64,
    /// A depth image that states its own unit is converted to this scale instead.
    pub common_units_per_metre: Option<f64>,
}

impl FrameDecoder {
    pub fn new(reader: BagReader, colour: &Topic, depth: &Topic) -> Self {
        Self {
            reader,
            colour: ImageTopic::new(colour),
            depth: ImageTopic::new(depth),
            right: None,
            depth_gain: 1.0,
            common_units_per_metre: None,
        }
    }

    /// Makes frames carry a stereo pair, whose left image is that of the depth topic.
    pub fn use_stereo(&mut self, right: &Topic, camera: RightCamera) {
        self.right = Some((ImageTopic::new(right), camera));
    }

    /// Makes an image of any other size an error.
    pub fn require_sizes(&mut self, sizes: Sizes) {
        self.colour.size = Some(sizes.colour);
        self.depth.size = Some(sizes.depth);
        if let Some((right, _)) = &mut self.right {
            right.size = Some(sizes.depth);
        }
    }

    /// Decodes the first frame that can be decoded. If none can, the error is the first frame's.
    pub fn first_readable(&self, pairs: &[ImagePair]) -> Result<RgbdImage, BagFault> {
        let later = || pairs[1..].iter().find_map(|pair| self.decode(pair).ok());
        self.decode(&pairs[0]).or_else(|fault| later().ok_or(fault))
    }

    pub fn decode(&self, pair: &ImagePair) -> Result<RgbdImage, BagFault> {
        let colour = self.image(&self.colour, &pair.colour, colour::decode)?;
        let frame = if let Some((right_topic, camera)) = &self.right {
            let left = self.image(&self.depth, &pair.depth, colour::decode)?.to_grey();
            let right = camera.partner_of(&pair.depth);
            let right = self.image(right_topic, right, colour::decode)?.to_grey();
            RgbdImage::stereo(colour, StereoPair::new([left, right], camera.baseline_m))
        } else {
            let gain = match (self.common_units_per_metre, units_per_metre(pair.depth.unit_m)) {
                (Some(common), Some(own)) => common / own,
                _ => self.depth_gain,
            };
            let depth = self.image(&self.depth, &pair.depth, |image| depth::decode(image, gain))?;
            RgbdImage::unregistered(colour, depth)
        };
        Ok(frame.with_depth_delay_s(pair.depth.stamp().seconds_since(pair.colour.stamp())))
    }

    fn image<P>(
        &self,
        topic: &ImageTopic,
        entry: &ImageEntry,
        decode: impl FnOnce(&ImageMessage<'_>) -> Parsed<Image<P>>,
    ) -> Result<Image<P>, BagFault> {
        let image = self.reader.fetch(entry.file, entry.location).and_then(|stored| {
            let bytes = decompress_message(&stored, topic.serialization, MAX_RECORD_BYTES)?;
            let payload = Payload::new(&bytes, topic.serialization)?;
            let image = decode(&ImageMessage::decode(payload, topic.is_compressed)?)?;
            match topic.size {
                Some(size) if size != image.size() => {
                    Err(format!("it is {}, but the first was {size}", image.size()))
                }
                _ => Ok(image),
            }
        });
        let stamp = entry.stamp();
        image.map_err(|cause| BagFault::Image { topic: topic.name.clone(), stamp, cause })
    }
}

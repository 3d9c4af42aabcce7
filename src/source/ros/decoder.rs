//! Fetches and decodes the images of a frame, on any thread.

use super::calibration::LensHistory;
use super::image_message::{self, Carrier};
use super::infrared::RightCamera;
use super::pairing::ImagePair;
use super::topic::{ImageEntry, Topic};
use crate::formats::Parsed;
use crate::formats::bag::{BagReader, MAX_RECORD_BYTES, decompress_message};
use crate::formats::ros::{Payload, Serialization};
use crate::geometry::{Calibration, Size};
use crate::image::{DroppedBits, Image, RgbdImage, StereoPair, StoredDepth};
use crate::source::BagFault;
use crate::source::calibration::Sizes;
use crate::source::pixels::{Pixels, colour, depth};
use crate::source::sdk::units_per_metre;

/// What decoding needs to know of a topic, once the index is gone.
pub(super) struct ImageTopic {
    name: String,
    serialization: Serialization,
    carrier: Carrier,
    dropped: DroppedBits,
    /// The size that every image must have, once the first frame is known.
    size: Option<Size>,
}

impl ImageTopic {
    /// `topic` has images.
    pub fn new(topic: &Topic) -> Self {
        Self {
            name: topic.name.clone(),
            serialization: topic.serialization.expect("only ROS messages are indexed as images"),
            carrier: topic.carrier.expect("a topic with images has a carrier"),
            dropped: DroppedBits::LOW_BYTE,
            size: None,
        }
    }

    fn sized<P>(&self, image: Image<P>) -> Parsed<Image<P>> {
        match self.size {
            Some(size) if size != image.size() => {
                Err(format!("it is {}, but the first was {size}", image.size()))
            }
            _ => Ok(image),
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
    /// The calibration that frames are resampled to, and how the colour and the depth lens change.
    pub lenses: Option<(Calibration, [LensHistory; 2])>,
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
            lenses: None,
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

    /// Chooses how 16-bit channels are fitted into bytes, from the images of these frames.
    pub fn fit_levels(&mut self, frames: [&ImagePair; 2]) {
        let fitting = |topic: &ImageTopic, entries: [&ImageEntry; 2]| {
            let of = |entry| {
                DroppedBits::fitting(|bits| {
                    self.read(topic, entry, |p| colour::decode(p, bits)).ok()
                })
            };
            entries.into_iter().filter_map(of).max().unwrap_or(topic.dropped)
        };
        let of_colour = fitting(&self.colour, frames.map(|frame| &frame.colour));
        let of_pair =
            self.right.as_ref().map(|_| fitting(&self.depth, frames.map(|frame| &frame.depth)));
        self.colour.dropped = of_colour;
        if let (Some((right, _)), Some(dropped)) = (&mut self.right, of_pair) {
            (self.depth.dropped, right.dropped) = (dropped, dropped);
        }
    }

    pub fn stored_depth(&self, pair: &ImagePair) -> Result<StoredDepth, BagFault> {
        self.read(&self.depth, &pair.depth, depth::decode)
    }

    pub fn decode(&self, pair: &ImagePair) -> Result<RgbdImage, BagFault> {
        let colour = self.picture(&self.colour, &pair.colour)?;
        let mut frame = if let Some((right_topic, camera)) = &self.right {
            let left = self.picture(&self.depth, &pair.depth)?.to_grey();
            let right = self.picture(right_topic, camera.partner_of(&pair.depth))?.to_grey();
            RgbdImage::stereo(colour, StereoPair::new([left, right], camera.baseline_m))
        } else {
            let gain = match (self.common_units_per_metre, units_per_metre(pair.depth.unit_m)) {
                (Some(common), Some(own)) => common / own,
                _ => self.depth_gain,
            };
            let decode =
                |pixels: &Pixels<'_>| self.depth.sized(depth::decode(pixels)?.quantised(gain));
            RgbdImage::unregistered(colour, self.read(&self.depth, &pair.depth, decode)?)
        };
        if let Some((first, [of_colour, of_depth])) = &self.lenses {
            let mut actual = *first;
            actual.colour = of_colour.lens_at(pair.colour.stamp_ns, &first.colour);
            if let Some(depth) = &mut actual.depth {
                depth.intrinsics = of_depth.lens_at(pair.depth.stamp_ns, &depth.intrinsics);
            }
            frame = frame.refocused(&actual, first);
        }
        Ok(frame.with_depth_delay_s(pair.depth.stamp().seconds_since(pair.colour.stamp())))
    }

    /// Decodes a colour or an infrared image of any topic.
    pub fn picture(
        &self,
        topic: &ImageTopic,
        entry: &ImageEntry,
    ) -> Result<Image<[u8; 3]>, BagFault> {
        self.read(topic, entry, |pixels| topic.sized(colour::decode(pixels, topic.dropped)?))
    }

    fn read<T>(
        &self,
        topic: &ImageTopic,
        entry: &ImageEntry,
        decode: impl FnOnce(&Pixels<'_>) -> Parsed<T>,
    ) -> Result<T, BagFault> {
        let image = self.reader.fetch(entry.file, entry.location).and_then(|stored| {
            let bytes = decompress_message(&stored, topic.serialization, MAX_RECORD_BYTES)?;
            let payload = Payload::new(&bytes, topic.serialization)?;
            decode(&image_message::pixels(payload, topic.carrier)?)
        });
        let stamp = entry.stamp();
        image.map_err(|cause| BagFault::Image { topic: topic.name.clone(), stamp, cause })
    }
}

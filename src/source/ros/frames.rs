//! Fetches and decodes the images of a frame, on any thread.

use super::catalogue::{Shot, Topic};
use super::container::{MAX_BYTES, Store, unzstd};
use super::error::Parsed;
use super::infrared::RightCamera;
use super::picture::Picture;
use super::timeline::Pair;
use super::wire::Dialect;
use super::{colour, depth};
use crate::geometry::{Size, Stamp};
use crate::image::{Image, RgbdImage, StereoPair};
use crate::source::BagFault;
use crate::source::sdk::units_per_metre;

struct Stream {
    topic: String,
    dialect: Dialect,
    compressed: bool,
}

pub(super) struct Decoder {
    store: Store,
    /// Colour and depth, or colour and the left and right images.
    streams: Vec<Stream>,
    right: Option<RightCamera>,
    /// What stored depth is multiplied by.
    pub gain: f64,
    /// The steps in a metre to which an image with a unit of its own is brought.
    pub common_units: Option<f64>,
    /// The sizes of colour and depth, once they are known.
    pub sizes: Option<[Size; 2]>,
}

impl Decoder {
    pub fn new(store: Store, topics: [&Topic; 2], right: Option<(&Topic, RightCamera)>) -> Self {
        let (right_topic, right) = right.unzip();
        let streams = topics.into_iter().chain(right_topic).map(|topic| Stream {
            topic: topic.name.clone(),
            dialect: topic.dialect.unwrap_or(Dialect::Packed),
            compressed: topic.is_compressed(),
        });
        Self {
            store,
            streams: streams.collect(),
            right,
            gain: 1.0,
            common_units: None,
            sizes: None,
        }
    }

    pub fn frame(&self, pair: &Pair) -> Result<RgbdImage, BagFault> {
        let [colour, depth] = pair.each_ref().map(|shot| Stamp::from_nanos(shot.stamp_ns));
        Ok(self.images(pair)?.with_depth_delay_s(depth.seconds_since(colour)))
    }

    fn images(&self, pair: &Pair) -> Result<RgbdImage, BagFault> {
        let units = self.common_units.zip(units_per_metre(pair[1].unit_m));
        let gain = units.map_or(self.gain, |(common, own)| common / own);
        let colour = self.image(0, &pair[0], colour::decode)?;
        if let Some(camera) = &self.right {
            let grey =
                |index, shot| self.image(index, shot, colour::decode).map(|image| image.to_grey());
            let images = [grey(1, &pair[1])?, grey(2, camera.shot(&pair[1]))?];
            return Ok(RgbdImage::stereo(colour, StereoPair::new(images, camera.baseline_m)));
        }
        let depth = self.image(1, &pair[1], |picture| depth::decode(picture, gain))?;
        Ok(RgbdImage::unregistered(colour, depth))
    }

    fn image<P>(
        &self,
        index: usize,
        shot: &Shot,
        decode: impl FnOnce(&Picture<'_>) -> Parsed<Image<P>>,
    ) -> Result<Image<P>, BagFault> {
        let Stream { topic, dialect, compressed } = &self.streams[index];
        let image = self.store.fetch(shot.file, shot.place).and_then(|stored| {
            let unpacked =
                if *dialect == Dialect::Cdr { unzstd(&stored, MAX_BYTES)? } else { None };
            let image =
                decode(&Picture::read(&unpacked.unwrap_or(stored), *dialect, *compressed)?)?;
            match self.sizes.map(|sizes| sizes[index.min(1)]).filter(|&size| size != image.size()) {
                Some(size) => Err(format!("it is {}, but the first was {size}", image.size())),
                None => Ok(image),
            }
        });
        let stamp = Stamp::from_nanos(shot.stamp_ns);
        image.map_err(|cause| BagFault::Image { topic: topic.clone(), stamp, cause })
    }
}

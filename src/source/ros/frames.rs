//! Fetches and decodes the images of a frame, on any thread.

use super::catalogue::{Shot, Topic};
use super::container::{MAX_BYTES, Store, unzstd};
use super::error::{BagFault, Parsed};
use super::picture::Picture;
use super::timeline::Pair;
use super::wire::Dialect;
use super::{colour, depth};
use crate::geometry::{Size, Stamp};
use crate::image::{Image, RgbdImage};
use crate::source::sdk::units_per_metre;

struct Stream {
    topic: String,
    dialect: Dialect,
    compressed: bool,
}

pub(super) struct Decoder {
    store: Store,
    streams: [Stream; 2],
    /// What stored depth is multiplied by.
    pub gain: f64,
    /// The steps in a metre to which an image with a unit of its own is brought.
    pub common_units: Option<f64>,
    /// The sizes of colour and depth, once they are known.
    pub sizes: Option<[Size; 2]>,
}

impl Decoder {
    pub fn new(store: Store, topics: [&Topic; 2]) -> Self {
        let streams = topics.map(|topic| Stream {
            topic: topic.name.clone(),
            dialect: topic.dialect.unwrap_or(Dialect::Packed),
            compressed: topic.is_compressed(),
        });
        Self { store, streams, gain: 1.0, common_units: None, sizes: None }
    }

    pub fn frame(&self, pair: &Pair) -> Result<RgbdImage, BagFault> {
        let units = self.common_units.zip(units_per_metre(pair[1].unit_m));
        let gain = units.map_or(self.gain, |(common, own)| common / own);
        let colour = self.image(0, &pair[0], colour::decode)?;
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
            match self.sizes.map(|sizes| sizes[index]).filter(|&size| size != image.size()) {
                Some(size) => Err(format!("it is {}, but the first was {size}", image.size())),
                None => Ok(image),
            }
        });
        let stamp = Stamp::from_nanos(shot.stamp_ns);
        image.map_err(|cause| BagFault::Image { topic: topic.clone(), stamp, cause })
    }
}

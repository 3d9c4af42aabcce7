//! Pairs colour with depth by capture time, whatever order they arrive in.

use crate::geometry::Stamp;
use crate::image::{Image, RgbdImage, StereoPair};
use std::collections::VecDeque;
use std::sync::Arc;

/// Unsynchronised sensors are at most half a period apart; the rest allows for jitter.
const MAX_SKEW_PERIODS: f64 = 0.55;
/// The infrared cameras are exposed together.
const MAX_STEREO_SKEW_PERIODS: f64 = 0.25;
/// How many images of one stream may wait for the other stream.
const MAX_QUEUED: usize = 8;

pub(super) struct FramePair {
    pub stamp: Stamp,
    /// How long after the colour image the depth image was taken.
    pub skew_s: f64,
    colour: Arc<Image<[u8; 3]>>,
    depth: DepthInput,
}

/// The camera's own depth, or the left and right images and their baseline in metres.
pub(super) enum DepthInput {
    Sensor(Arc<Image<u16>>),
    Stereo([Arc<Image<u8>>; 2], f64),
}

impl FramePair {
    pub fn into_image(self) -> RgbdImage {
        let colour = Arc::unwrap_or_clone(self.colour);
        let image = match self.depth {
            DepthInput::Sensor(depth) => {
                RgbdImage::unregistered(colour, Arc::unwrap_or_clone(depth))
            }
            DepthInput::Stereo(images, baseline_m) => RgbdImage::stereo(
                colour,
                StereoPair::new(images.map(Arc::unwrap_or_clone), baseline_m),
            ),
        };
        image.with_depth_delay_s(self.skew_s)
    }
}

/// The images of one stream that have no partner yet.
pub(super) struct ImageQueue<T> {
    images: VecDeque<(Stamp, T)>,
    /// How many images were discarded without a partner.
    pub unpaired: u64,
}

impl<T> ImageQueue<T> {
    fn new() -> Self {
        Self { images: VecDeque::new(), unpaired: 0 }
    }

    pub fn push(&mut self, stamp: Stamp, image: T) {
        if self.images.len() == MAX_QUEUED {
            self.discard(1);
        }
        self.images.push_back((stamp, image));
    }

    fn discard(&mut self, count: usize) {
        self.unpaired += self.images.drain(..count).len() as u64;
    }

    fn clear(&mut self) {
        self.discard(self.images.len());
    }

    /// Pops the oldest image that has a partner in `other`, and discards older ones. Returns its
    /// stamp, the partner's delay in seconds, the image and the partner.
    fn pop_with<U>(
        &mut self,
        other: &mut ImageQueue<U>,
        max_skew_s: f64,
    ) -> Option<(Stamp, f64, T, U)> {
        loop {
            let stamp = self.images.front()?.0;
            let skew_s = other.images.front()?.0.seconds_since(stamp);
            if skew_s > max_skew_s {
                self.discard(1);
            } else if skew_s < -max_skew_s {
                other.discard(1);
            } else {
                return Some((
                    stamp,
                    skew_s,
                    self.images.pop_front()?.1,
                    other.images.pop_front()?.1,
                ));
            }
        }
    }
}

pub(super) struct Pairing {
    period_s: f64,
    /// The baseline, if the infrared pair is delivered in place of depth.
    pub baseline_m: Option<f64>,
    pub colour: ImageQueue<Arc<Image<[u8; 3]>>>,
    pub depth: ImageQueue<DepthInput>,
    pub infrared: [ImageQueue<Arc<Image<u8>>>; 2],
}

impl Pairing {
    /// `rate_hz` is the rate of the faster stream.
    pub fn new(rate_hz: u32, baseline_m: Option<f64>) -> Self {
        Self {
            period_s: 1.0 / f64::from(rate_hz),
            baseline_m,
            colour: ImageQueue::new(),
            depth: ImageQueue::new(),
            infrared: [ImageQueue::new(), ImageQueue::new()],
        }
    }

    pub fn set_rate(&mut self, rate_hz: u32) {
        self.period_s = 1.0 / f64::from(rate_hz);
    }

    /// Pops the oldest complete pair. No image is used twice.
    pub fn pop(&mut self) -> Option<FramePair> {
        if let Some(baseline_m) = self.baseline_m {
            let [left, right] = &mut self.infrared;
            let max_skew_s = MAX_STEREO_SKEW_PERIODS * self.period_s;
            while let Some((stamp, _, left, right)) = left.pop_with(right, max_skew_s) {
                self.depth.push(stamp, DepthInput::Stereo([left, right], baseline_m));
            }
        }
        let (stamp, skew_s, colour, depth) =
            self.colour.pop_with(&mut self.depth, MAX_SKEW_PERIODS * self.period_s)?;
        Some(FramePair { stamp, skew_s, colour, depth })
    }

    /// Discards every queued image, for when the camera has stopped.
    pub fn clear(&mut self) {
        self.colour.clear();
        self.depth.clear();
        self.infrared.iter_mut().for_each(ImageQueue::clear);
    }
}

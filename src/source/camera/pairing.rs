//! Pairs colour with depth by capture time, whatever order they arrive in.

use crate::geometry::Stamp;
use crate::image::{Image, RgbdImage, StereoPair};
use std::collections::VecDeque;
use std::sync::Arc;

/// Cameras that run freely are at most half a period apart; the rest allows for jitter.
const MOST_SKEW_PERIODS: f64 = 0.55;
/// The infrared cameras are exposed together.
const MOST_STEREO_SKEW_PERIODS: f64 = 0.25;
/// How many images of one stream wait for the other.
const MOST_WAITING: usize = 8;

pub(super) struct Pair {
    pub stamp: Stamp,
    /// How much later depth was taken.
    pub skew_s: f64,
    colour: Arc<Image<[u8; 3]>>,
    depth: Depth,
}

/// The camera's own depth, or the left and right images and their baseline in metres.
pub(super) enum Depth {
    Sensor(Arc<Image<u16>>),
    Stereo([Arc<Image<u8>>; 2], f64),
}

impl Pair {
    pub fn into_image(self) -> RgbdImage {
        let colour = Arc::unwrap_or_clone(self.colour);
        let image = match self.depth {
            Depth::Sensor(depth) => RgbdImage::unregistered(colour, Arc::unwrap_or_clone(depth)),
            Depth::Stereo(images, baseline_m) => RgbdImage::stereo(
                colour,
                StereoPair::new(images.map(Arc::unwrap_or_clone), baseline_m),
            ),
        };
        image.with_depth_delay_s(self.skew_s)
    }
}

/// The images of one stream that have no partner yet.
pub(super) struct Waiting<T> {
    images: VecDeque<(Stamp, T)>,
    /// How many never found one.
    pub unpaired: u64,
}

impl<T> Waiting<T> {
    fn new() -> Self {
        Self { images: VecDeque::new(), unpaired: 0 }
    }

    pub fn push(&mut self, stamp: Stamp, image: T) {
        if self.images.len() == MOST_WAITING {
            self.give_up(1);
        }
        self.images.push_back((stamp, image));
    }

    fn give_up(&mut self, count: usize) {
        self.unpaired += self.images.drain(..count).len() as u64;
    }

    fn clear(&mut self) {
        self.give_up(self.images.len());
    }

    /// The oldest image that has a partner: its stamp, how much later that was taken, and both.
    fn pop_with<U>(
        &mut self,
        other: &mut Waiting<U>,
        most_skew_s: f64,
    ) -> Option<(Stamp, f64, T, U)> {
        loop {
            let stamp = self.images.front()?.0;
            let skew_s = other.images.front()?.0.seconds_since(stamp);
            if skew_s > most_skew_s {
                self.give_up(1);
            } else if skew_s < -most_skew_s {
                other.give_up(1);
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
    /// Given if the infrared pair stands in for depth.
    pub baseline_m: Option<f64>,
    pub colour: Waiting<Arc<Image<[u8; 3]>>>,
    pub depth: Waiting<Depth>,
    pub infrared: [Waiting<Arc<Image<u8>>>; 2],
}

impl Pairing {
    /// For streams of which the faster runs at `rate_hz`.
    pub fn new(rate_hz: u32, baseline_m: Option<f64>) -> Self {
        Self {
            period_s: 1.0 / f64::from(rate_hz),
            baseline_m,
            colour: Waiting::new(),
            depth: Waiting::new(),
            infrared: [Waiting::new(), Waiting::new()],
        }
    }

    /// The oldest pair there is. No image is used twice.
    pub fn pop(&mut self) -> Option<Pair> {
        let ([left, right], together_s) =
            (&mut self.infrared, MOST_STEREO_SKEW_PERIODS * self.period_s);
        while let Some(((stamp, _, left, right), baseline_m)) =
            left.pop_with(right, together_s).zip(self.baseline_m)
        {
            self.depth.push(stamp, Depth::Stereo([left, right], baseline_m));
        }
        let (stamp, skew_s, colour, depth) =
            self.colour.pop_with(&mut self.depth, MOST_SKEW_PERIODS * self.period_s)?;
        Some(Pair { stamp, skew_s, colour, depth })
    }

    /// Gives up on all that waits, since the camera has stopped.
    pub fn clear(&mut self) {
        self.colour.clear();
        self.depth.clear();
        self.infrared.iter_mut().for_each(Waiting::clear);
    }
}

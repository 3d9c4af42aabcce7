//! Pairs colour with depth by capture time, whatever order they arrive in.

use crate::geometry::Stamp;
use crate::image::Image;
use std::collections::VecDeque;
use std::sync::Arc;

/// Cameras that run freely are at most half a period apart; the rest allows for jitter.
const MOST_SKEW_PERIODS: f64 = 0.55;
/// How many images of one stream wait for the other.
const MOST_WAITING: usize = 8;

pub(super) struct Pair {
    pub stamp: Stamp,
    /// How much later depth was taken.
    pub skew_s: f64,
    pub colour: Arc<Image<[u8; 3]>>,
    pub depth: Arc<Image<u16>>,
}

/// The images of one stream that have no partner yet.
pub(super) struct Waiting<P> {
    images: VecDeque<(Stamp, Arc<Image<P>>)>,
    /// How many never found one.
    pub unpaired: u64,
}

impl<P> Waiting<P> {
    fn new() -> Self {
        Self { images: VecDeque::new(), unpaired: 0 }
    }

    pub fn push(&mut self, stamp: Stamp, image: Arc<Image<P>>) {
        if self.images.len() == MOST_WAITING {
            self.give_up(1);
        }
        self.images.push_back((stamp, image));
    }

    fn give_up(&mut self, count: usize) {
        self.unpaired += self.images.drain(..count).len() as u64;
    }
}

pub(super) struct Pairing {
    most_skew_s: f64,
    pub colour: Waiting<[u8; 3]>,
    pub depth: Waiting<u16>,
}

impl Pairing {
    /// For streams of which the faster runs at `rate_hz`.
    pub fn new(rate_hz: u32) -> Self {
        let most_skew_s = MOST_SKEW_PERIODS / f64::from(rate_hz);
        Self { most_skew_s, colour: Waiting::new(), depth: Waiting::new() }
    }

    /// The oldest pair there is. No image is used twice.
    pub fn pop(&mut self) -> Option<Pair> {
        loop {
            let stamp = self.colour.images.front()?.0;
            let skew_s = self.depth.images.front()?.0.seconds_since(stamp);
            if skew_s > self.most_skew_s {
                self.colour.give_up(1);
            } else if skew_s < -self.most_skew_s {
                self.depth.give_up(1);
            } else {
                let (colour, depth) = (&mut self.colour.images, &mut self.depth.images);
                let (colour, depth) = (colour.pop_front()?.1, depth.pop_front()?.1);
                return Some(Pair { stamp, skew_s, colour, depth });
            }
        }
    }

    /// Gives up on all that waits, since the camera has stopped.
    pub fn clear(&mut self) {
        self.colour.give_up(self.colour.images.len());
        self.depth.give_up(self.depth.images.len());
    }
}

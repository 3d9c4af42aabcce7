//! Taking out of a captured image what would mislead tracking: ignored pixels, a projector's dots,
//! and a stream that has frozen.

use crate::image::{Image, RgbdImage};
use crate::pipeline::Repeats;
use crate::tracking::Screened;
use crate::vision::dots::{shows_projector_dots, without_dots};
use std::sync::Arc;

/// A stream that has changed in so many frames in a row has a sensor's noise, and so cannot repeat
/// unless it is frozen. A rendered one may.
const NOISY_FRAMES: usize = 10;

pub(super) struct Screen {
    ignored: Option<Arc<Image<bool>>>,
    is_registered: bool,
    had_dots: bool,
    /// The last image, whatever was frozen in it.
    previous: Option<Arc<RgbdImage>>,
    /// For colour and for depth, in how many frames in a row it has changed. It stops at the limit.
    changes: [usize; 2],
}

pub(super) struct Passed {
    pub image: Arc<RgbdImage>,
    pub screened: Screened,
    pub repeats: Option<Repeats>,
    pub image_to_free: Option<Arc<RgbdImage>>,
}

impl Screen {
    pub fn new(ignored: Option<Arc<Image<bool>>>, is_registered: bool) -> Self {
        Self { ignored, is_registered, had_dots: false, previous: None, changes: [0; 2] }
    }

    pub fn pass(&mut self, mut image: RgbdImage) -> Passed {
        self.clean(&mut image);
        let mut image = Arc::new(image);
        let image_to_free = self.previous.replace(image.clone());
        let repeated = image_to_free.as_ref().map_or([false; 2], |before| {
            [is_repeat(before.colour(), image.colour()), is_repeat(before.depth(), image.depth())]
        });
        for (changes, is_repeat) in self.changes.iter_mut().zip(repeated) {
            if *changes < NOISY_FRAMES {
                *changes = if is_repeat { 0 } else { *changes + 1 };
            }
        }
        let [colour_is_noisy, depth_is_noisy] = self.changes.map(|changes| changes == NOISY_FRAMES);
        // The other sense goes on alone.
        match repeated {
            [true, false] if colour_is_noisy => {
                Arc::make_mut(&mut image).images_mut().0.pixels_mut().fill([0; 3])
            }
            [false, true] if depth_is_noisy => {
                Arc::make_mut(&mut image).images_mut().1.pixels_mut().fill(0)
            }
            _ => {}
        }
        let repeats = match repeated {
            [true, true] => Some(Repeats::Both),
            [true, false] => Some(Repeats::Colour),
            [false, true] => Some(Repeats::Depth),
            [false, false] => None,
        };
        let screened = Screened { had_dots: self.had_dots, is_repeat: repeated == [true; 2] };
        Passed { image, screened, repeats, image_to_free }
    }

    fn clean(&mut self, image: &mut RgbdImage) {
        let (colour, depth) = image.images_mut();
        let ignored = self.ignored.iter().flat_map(|mask| mask.pixels().iter().enumerate());
        for (at, _) in ignored.filter(|(_, is_ignored)| **is_ignored) {
            colour.pixels_mut()[at] = [0; 3];
            if self.is_registered {
                depth.pixels_mut()[at] = 0;
            }
        }
        self.had_dots = shows_projector_dots(colour, self.had_dots);
        if self.had_dots {
            *colour = without_dots(colour);
        }
    }
}

/// A stream that is blank is absent, and not frozen.
fn is_repeat<P: PartialEq + Default>(before: &Image<P>, now: &Image<P>) -> bool {
    before == now && now.pixels().iter().any(|pixel| *pixel != P::default())
}

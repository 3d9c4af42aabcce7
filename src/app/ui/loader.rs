//! Fetches the frame that is to be shown, on a thread of its own so that the window never waits.

use super::archive::Record;
use super::run::Shared;
use bundleflow::image::{Image, RgbdImage};
use bundleflow::output::viewing::Lens;
use bundleflow::pipeline::inspect::{Comparison, Matching};
use crossbeam::channel::{Sender, unbounded};
use eframe::egui::{ColorImage, Context};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;

/// Enough for a frame and all that it was compared with.
const KEPT_IMAGES: usize = 12;

/// What to fetch.
#[derive(Clone, Copy, PartialEq)]
pub struct Wish {
    pub position: usize,
    /// Whether the other image of a pair is needed.
    pub with_pair: bool,
    /// The frame that the user chose to compare with.
    pub target: Option<Target>,
}

/// A position in the recording, or with `true` an index among a saved map's keyframes.
pub type Target = (usize, bool);

pub fn target_of(pair: &Comparison) -> Target {
    (pair.report.target, pair.report.is_loaded)
}

/// A frame's images, or why there are none.
pub type Photo = Result<Arc<Images>, String>;

pub struct Images {
    pub captured: Arc<RgbdImage>,
    pub undistorted: Arc<ColorImage>,
}

/// All that is shown of one frame.
pub struct Shot {
    pub position: usize,
    pub record: Record,
    pub photo: Photo,
    /// An index into the record's pairs, with the other frame's images.
    pub pair: Option<(usize, Photo)>,
}

pub struct Loader {
    wishes: Sender<(Wish, Arc<Lens>)>,
    wished: Option<Wish>,
    latest: Arc<Mutex<Option<Arc<Shot>>>>,
}

impl Loader {
    pub fn new(window: &Context, run: Arc<Shared>) -> Self {
        let ((wishes, waiting), latest) = (unbounded::<(Wish, Arc<Lens>)>(), Arc::default());
        let (window, slot): (_, Arc<Mutex<_>>) = (window.clone(), Arc::clone(&latest));
        // Without the thread, the panes go on saying that they are loading.
        let _ = std::thread::Builder::new().name("loader".into()).spawn(move || {
            let mut kept = VecDeque::new();
            while let Ok(oldest) = waiting.recv() {
                let (wish, lens) = waiting.try_iter().last().unwrap_or(oldest);
                let shot = load(&run, &lens, wish, &mut kept);
                *slot.lock() = Some(Arc::new(shot));
                window.request_repaint();
            }
        });
        Self { wishes, wished: None, latest }
    }

    /// The last frame that was fetched, which is soon the one of `wish`.
    pub fn get(&mut self, wish: Wish, lens: &Arc<Lens>) -> Option<Arc<Shot>> {
        if self.wished.replace(wish) != Some(wish) {
            let _ = self.wishes.send((wish, lens.clone()));
        }
        self.latest.lock().clone()
    }
}

fn load(run: &Shared, lens: &Lens, wish: Wish, kept: &mut VecDeque<(Target, Photo)>) -> Shot {
    let mut photo = |target: Target| {
        let known = kept.iter().position(|(at, _)| *at == target).and_then(|i| kept.remove(i));
        let (_, photo) = known.unwrap_or_else(|| {
            let images = |captured: Arc<RgbdImage>| {
                if captured.size() != lens.size() {
                    return Err(format!("This image is {}, not {}.", captured.size(), lens.size()));
                }
                let undistorted = Arc::new(to_egui(&lens.undistort(captured.colour())));
                Ok(Arc::new(Images { captured, undistorted }))
            };
            let captured = match target {
                (position, false) => run.archive.image(position),
                (keyframe, true) => run.saved_image(keyframe),
            };
            (target, captured.and_then(images))
        });
        kept.push_front((target, photo.clone()));
        kept.truncate(KEPT_IMAGES);
        photo
    };
    let record = run.archive.record(wish.position);
    let matching = record.matching.as_deref().filter(|_| wish.with_pair);
    let pair = matching.and_then(|matching| choose(matching, wish.target));
    let pair = pair.map(|(index, pair)| (index, photo(target_of(pair))));
    Shot { position: wish.position, photo: photo((wish.position, false)), record, pair }
}

/// The pair with `target`, or else the one that came furthest, a keyframe's before another.
fn choose(matching: &Matching, target: Option<Target>) -> Option<(usize, &Comparison)> {
    matching.pairs.iter().enumerate().max_by_key(|(_, pair)| {
        let report = pair.report;
        let passed = pair.checks.iter().take_while(|check| check.passes()).count();
        (Some(target_of(pair)) == target, passed, pair.is_keyframe, report.rigid, report.target)
    })
}

pub fn to_egui(image: &Image<[u8; 3]>) -> ColorImage {
    ColorImage::from_rgb([image.size().width, image.size().height], image.pixels().as_flattened())
}

//! Fetches the frame that is to be shown, on a thread of its own so that the window never waits.

use super::archive::DebugRecord;
use super::run::RunState;
use bundleflow::image::{Image, RgbdImage};
use bundleflow::output::viewing::Lens;
use bundleflow::pipeline::inspect::{Comparison, Matching};
use crossbeam::channel::{Sender, unbounded};
use eframe::egui::{ColorImage, Context};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;

/// This is enough for a frame and all those that it was matched with.
const CACHED_IMAGES: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub struct FetchRequest {
    pub position: usize,
    /// Whether the other image of a pair is needed.
    pub with_pair: bool,
    /// The frame that the user chose to compare with.
    pub target: Option<FrameId>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FrameId {
    /// A position in this run's recording.
    Position(usize),
    /// An index among the keyframes of the saved map.
    MapKeyframe(usize),
}

impl FrameId {
    /// The other frame of a pair.
    pub fn target_of(pair: &Comparison) -> Self {
        let target = pair.report.target;
        if pair.report.is_loaded { Self::MapKeyframe(target) } else { Self::Position(target) }
    }

    pub fn label(self) -> String {
        match self {
            Self::Position(position) => format!("frame {position}"),
            Self::MapKeyframe(index) => format!("map keyframe {index}"),
        }
    }
}

pub struct FrameImages {
    pub captured: Arc<RgbdImage>,
    pub undistorted: Arc<ColorImage>,
}

/// A frame's images, or a sentence that says why there are none.
pub type MaybeImages = Result<Arc<FrameImages>, String>;

/// The parts of a frame that are too large to keep in the history.
pub struct FetchedFrame {
    pub position: usize,
    pub record: DebugRecord,
    pub images: MaybeImages,
    /// An index into the record's pairs, with the other frame's images.
    pub pair: Option<(usize, MaybeImages)>,
}

pub struct Loader {
    requests: Sender<(FetchRequest, Arc<Lens>)>,
    last_request: Option<FetchRequest>,
    latest: Arc<Mutex<Option<Arc<FetchedFrame>>>>,
}

impl Loader {
    pub fn new(window: &Context, run: Arc<RunState>) -> Self {
        let (requests, waiting) = unbounded::<(FetchRequest, Arc<Lens>)>();
        let latest = Arc::new(Mutex::new(None));
        let slot = Arc::clone(&latest);
        let window = window.clone();
        // If the thread cannot start, the panes go on saying that they are waiting.
        let _ = std::thread::Builder::new().name("loader".into()).spawn(move || {
            let mut fetcher = Fetcher { run, cache: VecDeque::new() };
            while let Ok(oldest) = waiting.recv() {
                let (request, lens) = waiting.try_iter().last().unwrap_or(oldest);
                let fetched = fetcher.fetch(request, &lens);
                *slot.lock() = Some(Arc::new(fetched));
                window.request_repaint();
            }
        });
        Self { requests, last_request: None, latest }
    }

    /// Asks for a frame without blocking, and returns the last one fetched, which may be another.
    pub fn get(&mut self, request: FetchRequest, lens: &Arc<Lens>) -> Option<Arc<FetchedFrame>> {
        if self.last_request.replace(request) != Some(request) {
            let _ = self.requests.send((request, lens.clone()));
        }
        self.latest.lock().clone()
    }
}

struct Fetcher {
    run: Arc<RunState>,
    /// The most recently used comes first.
    cache: VecDeque<(FrameId, MaybeImages)>,
}

impl Fetcher {
    fn fetch(&mut self, request: FetchRequest, lens: &Lens) -> FetchedFrame {
        let FetchRequest { position, with_pair, target } = request;
        let record = self.run.archive.record(position);
        let pair = match &record.matching {
            Some(matching) if with_pair => choose_pair(matching, target),
            _ => None,
        };
        let pair = pair.map(|(index, pair)| (index, self.images(FrameId::target_of(pair), lens)));
        let images = self.images(FrameId::Position(position), lens);
        FetchedFrame { position, record, images, pair }
    }

    fn images(&mut self, frame: FrameId, lens: &Lens) -> MaybeImages {
        let index = self.cache.iter().position(|(cached, _)| *cached == frame);
        let images = match index.and_then(|index| self.cache.remove(index)) {
            Some((_, images)) => images,
            None => self.read(frame, lens),
        };
        self.cache.push_front((frame, images.clone()));
        self.cache.truncate(CACHED_IMAGES);
        images
    }

    fn read(&self, frame: FrameId, lens: &Lens) -> MaybeImages {
        let captured = match frame {
            FrameId::Position(position) => {
                self.run.archive.image(position, self.run.is_stereo())?
            }
            FrameId::MapKeyframe(index) => self.run.saved_image(index)?,
        };
        if captured.size() != lens.size() {
            return Err(format!("This image is {}, not {}.", captured.size(), lens.size()));
        }
        let undistorted = Arc::new(to_egui(&lens.undistort(captured.colour())));
        Ok(Arc::new(FrameImages { captured, undistorted }))
    }
}

/// The pair with `target`, or else the one that passed the most filters, preferring a keyframe.
fn choose_pair(matching: &Matching, target: Option<FrameId>) -> Option<(usize, &Comparison)> {
    matching.pairs.iter().enumerate().max_by_key(|(_, pair)| {
        let is_chosen = Some(FrameId::target_of(pair)) == target;
        let passed = pair.checks.iter().take_while(|check| check.passes()).count();
        (is_chosen, passed, pair.is_keyframe, pair.report.rigid, pair.report.target)
    })
}

pub fn to_egui(image: &Image<[u8; 3]>) -> ColorImage {
    ColorImage::from_rgb([image.size().width, image.size().height], image.pixels().as_flattened())
}

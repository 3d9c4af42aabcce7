//! Keeping the map on disk as a run goes. Tracking only takes snapshots; other threads encode and write.
//!
//! A keyframe's full images stay in memory until a checkpoint has them, and are from then on copied
//! from each file to the next.

use super::history::History;
use super::refine::Refiner;
use crate::geometry::Calibration;
use crate::image::RgbdImage;
use crate::map::file::{Head, MapFault, MapWriter, SavedMap, Stored, encode_photo};
use crate::map::{FusedKeypoints, KeyId, Map, MapSettings, Snapshot};
use crate::pipeline::messages::{Labels, Shared};
use crate::pipeline::{PipelineError, Setup};
use crate::vision::backend::Methods;
use crate::vision::device::Device;
use crate::vision::frame::Grids;
use crate::vision::host_keyframe::HostKeyframe;
use crate::vision::shutter::ShutterMotion;
use crossbeam::channel::{Receiver, Sender, TryRecvError, bounded};
use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// Tracking waits if more keyframes than this are yet to be encoded.
const MOST_WAITING: usize = 64;
/// After a checkpoint, the disk rests for this many times as long as that took.
const REST: u32 = 4;
const STOPPED: PipelineError = PipelineError::Panicked("map saving");

type Encoding = (Arc<RgbdImage>, Option<ShutterMotion>, Sender<io::Result<Vec<u8>>>);
type Encoded = Receiver<io::Result<Vec<u8>>>;

/// The map at one moment.
pub(super) struct Checkpoint<D: Device> {
    graph: Snapshot,
    /// The keyframes that have not been evicted.
    kept: BTreeMap<KeyId, Shared<D>>,
    fused: BTreeMap<KeyId, Arc<FusedKeypoints>>,
}

impl<M: Methods> Checkpoint<M> {
    pub fn of(map: &Map, labels: &Labels, history: &History<M>, refiner: &Refiner<M>) -> Self {
        let (kept, fused) = (history.keyframes().clone(), refiner.fused().clone());
        Self { graph: map.snapshot(&labels.stamps), kept, fused }
    }
}

/// Its threads end when it is dropped.
pub(super) struct Saver<D: Device> {
    to_encode: Sender<Encoding>,
    /// Since the last checkpoint began.
    fresh: BTreeMap<KeyId, Encoded>,
    to_write: Sender<(Checkpoint<D>, BTreeMap<KeyId, Encoded>)>,
    /// The time that each took.
    written: Receiver<Result<Duration, PipelineError>>,
    thread: JoinHandle<()>,
    began: Instant,
    /// When the next may begin, unless one is being written.
    due: Option<Instant>,
    /// That of the map in the last one.
    revision: usize,
}

impl<M: Methods> Saver<M> {
    pub fn start(
        setup: &Setup<M>,
        path: PathBuf,
        continued: Option<&SavedMap>,
    ) -> Result<Self, PipelineError> {
        if continued.is_some_and(|map| map.is_at(&path)) {
            return Err(MapFault::InUse.of(&path).into());
        }
        let ((to_encode, images), calibration) = (bounded(MOST_WAITING), setup.calibration);
        for images in vec![images; (rayon::current_num_threads() / 4).clamp(1, 4)] {
            spawn("encode", move || encode(images, &calibration))?;
        }
        let stored = continued.into_iter().flat_map(SavedMap::stored_photos);
        let photos = stored.map(|(&key, stored)| (key, Photo::InFile(stored.clone()))).collect();
        let (grids, mut reader) = (setup.layout.grids, setup.device.reader()?);
        let mut writer = Writer { path, grids, photos };
        let ((to_write, checkpoints), (done, written)) = (bounded(1), bounded(1));
        let thread = spawn("checkpoint", move || {
            for (checkpoint, fresh) in checkpoints {
                let began = Instant::now();
                _ = done
                    .send(writer.write(checkpoint, fresh, &mut reader).map(|()| began.elapsed()));
            }
        })?;
        let (began, fresh) = (Instant::now(), BTreeMap::new());
        Ok(Self {
            to_encode,
            fresh,
            to_write,
            written,
            thread,
            began,
            due: Some(began),
            revision: 0,
        })
    }

    /// Takes in a new keyframe's images.
    pub fn add(&mut self, key: KeyId, image: Arc<RgbdImage>, sweep: Option<ShutterMotion>) {
        let (reply, encoded) = bounded(1);
        // If the encoders have gone, the writer learns so from `encoded`.
        _ = self.to_encode.send((image, sweep, reply));
        self.fresh.insert(key, encoded);
    }

    pub fn forget(&mut self, evicted: KeyId) {
        self.fresh.remove(&evicted);
    }

    /// Whether to [`Self::write`] a map of this `revision`. It never waits.
    pub fn is_due(
        &mut self,
        revision: usize,
        settings: &MapSettings,
    ) -> Result<bool, PipelineError> {
        match self.written.try_recv() {
            Ok(took) => {
                // A young run's are closer together, so that it never has much to lose.
                let pause_s =
                    self.began.elapsed().as_secs_f64().max(1.0).min(settings.checkpoint_s);
                let rest = took.as_ref().map_or(Duration::ZERO, |&took| took * REST);
                self.due = Some(Instant::now() + rest.max(Duration::from_secs_f64(pause_s)));
                took?;
            }
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => return Err(STOPPED),
        }
        let is_due = revision != self.revision && self.due.is_some_and(|due| due <= Instant::now());
        self.revision = if is_due { revision } else { self.revision };
        Ok(is_due)
    }

    /// Begins to write.
    pub fn write(&mut self, checkpoint: Checkpoint<M>) {
        self.due = None;
        // If the writer has gone, `written` says so.
        _ = self.to_write.send((checkpoint, std::mem::take(&mut self.fresh)));
    }

    /// Writes the final map, and waits until it is on the disk.
    pub fn finish(mut self, last: Checkpoint<M>) -> Result<(), PipelineError> {
        if self.due.is_none() {
            // Whatever became of that one, this one takes its place.
            _ = self.written.recv();
        }
        self.write(last);
        let written = self.written.recv();
        // It holds device memory, which must not be freed while the program exits.
        drop(self.to_write);
        _ = self.thread.join();
        written.or(Err(STOPPED))?.map(drop)
    }
}

fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>, PipelineError> {
    std::thread::Builder::new().name(name.into()).spawn(work).map_err(PipelineError::Thread)
}

fn encode(images: Receiver<Encoding>, calibration: &Calibration) {
    for (image, sweep, reply) in images {
        // Nobody waits for it if the keyframe has been evicted.
        _ = reply.send(encode_photo(&image, calibration, sweep));
    }
}

enum Photo {
    InMemory(Vec<u8>),
    InFile(Stored),
}

struct Writer {
    path: PathBuf,
    grids: Grids,
    photos: BTreeMap<KeyId, Photo>,
}

impl Writer {
    fn write<D: Device>(
        &mut self,
        Checkpoint { graph, kept, fused }: Checkpoint<D>,
        fresh: BTreeMap<KeyId, Encoded>,
        reader: &mut D::Reader,
    ) -> Result<(), PipelineError> {
        for (key, encoded) in fresh {
            let payload =
                encoded.recv().or(Err(STOPPED))?.map_err(MapWriter::failure(&self.path))?;
            self.photos.insert(key, Photo::InMemory(payload));
        }
        let (Grids { full: camera, dense: grid, .. }, edges) = (self.grids, graph.edges());
        let head = Head { camera, grid, keyframes: graph.keyframes.len(), edges: edges.len() };
        let (mut file, mut photos) = (MapWriter::create(&self.path, &head)?, BTreeMap::new());
        for (key, keyframe) in graph.keyframes.iter().enumerate() {
            file.keyframe(keyframe)?;
            let Some(shared) = kept.get(&key) else { continue };
            let keypoints = fused.get(&key).map_or(&*shared.frame.found, |fused| fused.keypoints());
            file.view(&HostKeyframe::of(shared.view(), keypoints, &self.grids, reader)?)?;
            let stored = match self.photos.get(&key) {
                Some(Photo::InMemory(payload)) => file.photo(payload)?,
                Some(Photo::InFile(stored)) => file.copy_photo(stored)?,
                None => continue,
            };
            photos.insert(key, Photo::InFile(stored));
        }
        edges.into_iter().try_for_each(|edge| file.edge(&edge))?;
        file.finish()?;
        self.photos = photos;
        Ok(())
    }
}

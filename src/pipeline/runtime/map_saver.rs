//! Keeping the map on disk as a run goes. Tracking only takes snapshots; other threads encode the
//! keyframes' images and write the file.

use super::map_writer::SnapshotWriter;
use super::supervisor::spawn_detached;
use crate::geometry::Calibration;
use crate::image::RgbdImage;
use crate::map::KeyframeId;
use crate::map::file::{MapFault, MapWriter, SavedMap, ShutterMotion, encode_photo};
use crate::pipeline::PipelineError;
use crate::tracking::{FrameTracker, MapSnapshot, Setup};
use crate::vision::backend::Methods;
use crate::vision::device::Device;
use crossbeam::channel::{Receiver, Sender, TryRecvError, bounded};
use std::collections::BTreeMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// Tracking waits if more keyframes than this are yet to be encoded.
const MAX_WAITING_KEYFRAMES: usize = 64;
/// The pause after a checkpoint is at least this many times as long as writing it took.
const PAUSE_FACTOR: u32 = 4;
const STOPPED: PipelineError = PipelineError::Panicked("map saving");

struct EncodeJob {
    image: Arc<RgbdImage>,
    motion: Option<ShutterMotion>,
    reply: Sender<io::Result<Vec<u8>>>,
}

struct WriteJob<D: Device> {
    snapshot: MapSnapshot<D>,
    new_images: BTreeMap<KeyframeId, Encoded>,
    path: PathBuf,
    is_checkpoint: bool,
    reply: Sender<Result<Duration, PipelineError>>,
}

type Encoded = Receiver<io::Result<Vec<u8>>>;
/// Where the time that writing took will arrive.
type Written = Receiver<Result<Duration, PipelineError>>;

/// The file that is written now and then during a run, and at its end.
struct Checkpoints {
    path: PathBuf,
    run_began: Instant,
    next_due: Instant,
    /// The checkpoint that is being written, if one is.
    writing: Option<Written>,
    /// The map's revision at the last checkpoint.
    revision: usize,
}

/// Its threads end when it is dropped.
pub(super) struct MapSaver<D: Device> {
    continued: Option<SavedMap>,
    checkpoints: Option<Checkpoints>,
    to_encoders: Sender<EncodeJob>,
    /// The images of the keyframes that were added since the last write began.
    new_images: BTreeMap<KeyframeId, Encoded>,
    to_writer: Sender<WriteJob<D>>,
    writer: JoinHandle<()>,
}

impl<M: Methods> MapSaver<M> {
    /// Without a `checkpoint_path`, it writes only when [`Self::save_as`] is called.
    pub fn start(
        setup: &Setup<M>,
        checkpoint_path: Option<PathBuf>,
        continued: Option<SavedMap>,
    ) -> Result<Self, PipelineError> {
        if let Some(path) = &checkpoint_path {
            refuse_to_overwrite(continued.as_ref(), path)?;
        }
        let (to_encoders, encode_jobs) = bounded(MAX_WAITING_KEYFRAMES);
        let calibration = setup.calibration;
        for jobs in vec![encode_jobs; (rayon::current_num_threads() / 4).clamp(1, 4)] {
            spawn_detached("encode", move || encode_loop(jobs, &calibration))?;
        }
        let (to_writer, write_jobs) = bounded(1);
        let writer =
            SnapshotWriter::new(setup.layout.grids, setup.device.reader()?, continued.as_slice());
        let writer = spawn_detached("checkpoint", move || write_loop(write_jobs, writer))?;
        let now = Instant::now();
        let checkpoints = checkpoint_path.map(|path| Checkpoints {
            path,
            run_began: now,
            next_due: now,
            writing: None,
            revision: 0,
        });
        let new_images = BTreeMap::new();
        Ok(Self { continued, checkpoints, to_encoders, new_images, to_writer, writer })
    }

    /// Takes in a new keyframe's images, and the motion with which they were corrected.
    pub fn add(&mut self, key: KeyframeId, image: Arc<RgbdImage>, motion: Option<ShutterMotion>) {
        let (reply, encoded) = bounded(1);
        // If encoding fails, the writer learns so from `encoded`.
        _ = self.to_encoders.send(EncodeJob { image, motion, reply });
        self.new_images.insert(key, encoded);
    }

    pub fn forget(&mut self, evicted: KeyframeId) {
        self.new_images.remove(&evicted);
    }

    /// Begins a checkpoint if the map has changed and one is due. It never waits.
    pub fn checkpoint_if_due(&mut self, tracker: &FrameTracker<M>) -> Result<(), PipelineError> {
        let checkpoints = self.checkpoints.take_if(|own| own.may_write(tracker));
        let Some(mut checkpoints) = checkpoints else { return Ok(()) };
        let revision = tracker.mapper.map().revision();
        let is_due = checkpoints.is_due(revision, tracker.mapper.settings().checkpoint_s);
        if let Ok(true) = is_due {
            checkpoints.revision = revision;
            checkpoints.writing = Some(self.write(tracker, &checkpoints.path, true));
        }
        self.checkpoints = Some(checkpoints);
        is_due.map(drop)
    }

    /// Writes the map as it is now to `path`, and waits until it is on the disk.
    pub fn save_as(&mut self, tracker: &FrameTracker<M>, path: &Path) -> Result<(), PipelineError> {
        refuse_to_overwrite(self.continued.as_ref(), path)?;
        if tracker.mapper.map().keyframes().is_empty() {
            return Err(PipelineError::EmptyMap);
        }
        wait_for(self.write(tracker, path, false))
    }

    /// Writes the last checkpoint, and waits until it is on the disk.
    pub fn finish(mut self, tracker: &FrameTracker<M>) -> Result<(), PipelineError> {
        let map = tracker.mapper.map();
        let mut written = Ok(());
        if let Some(Checkpoints { path, .. }) =
            self.checkpoints.take_if(|own| own.may_write(tracker))
            && !map.keyframes().is_empty()
        {
            written = wait_for(self.write(tracker, &path, true));
        }
        // The writer holds device memory, which must not be freed while the program exits.
        drop(self.to_writer);
        _ = self.writer.join();
        written
    }

    fn write(&mut self, tracker: &FrameTracker<M>, path: &Path, is_checkpoint: bool) -> Written {
        let (reply, written) = bounded(1);
        let new_images = std::mem::take(&mut self.new_images);
        let snapshot = tracker.snapshot();
        let job = WriteJob { snapshot, new_images, path: path.into(), is_checkpoint, reply };
        // If the writer has gone, `written` says so.
        _ = self.to_writer.send(job);
        written
    }
}

impl Checkpoints {
    /// A run that has tracked nothing must not replace another's map with the one that it loaded.
    fn may_write<M: Methods>(&self, tracker: &FrameTracker<M>) -> bool {
        self.revision != 0 || tracker.mapper.map().has_tracked_frames() || !self.path.exists()
    }

    /// Whether to write a map of this `revision` now. Fails if the last checkpoint did.
    fn is_due(&mut self, revision: usize, interval_s: f64) -> Result<bool, PipelineError> {
        if let Some(writing) = &self.writing {
            let took = match writing.try_recv() {
                Err(TryRecvError::Empty) => return Ok(false),
                Err(TryRecvError::Disconnected) => Err(STOPPED),
                Ok(took) => took,
            };
            self.writing = None;
            // A young run's checkpoints are closer together, so that it never has much to lose.
            let interval_s = self.run_began.elapsed().as_secs_f64().max(1.0).min(interval_s);
            let pause = Duration::from_secs_f64(interval_s).max(took? * PAUSE_FACTOR);
            self.next_due = Instant::now() + pause;
        }
        Ok(revision != self.revision && self.next_due <= Instant::now())
    }
}

fn refuse_to_overwrite(continued: Option<&SavedMap>, path: &Path) -> Result<(), PipelineError> {
    if continued.is_some_and(|map| map.is_at(path)) {
        return Err(MapFault::InUse.of(path).into());
    }
    Ok(())
}

fn wait_for(written: Written) -> Result<(), PipelineError> {
    written.recv().or(Err(STOPPED))?.map(drop)
}

// Both loops outlive a panic, since a job that was left in its channel would never be answered.

fn encode_loop(jobs: Receiver<EncodeJob>, calibration: &Calibration) {
    for EncodeJob { image, motion, reply } in jobs {
        if let Ok(encoded) = catch_unwind(|| encode_photo(&image, calibration, motion)) {
            // Nobody waits for it if the keyframe has been evicted.
            _ = reply.send(encoded);
        }
    }
}

fn write_loop<D: Device>(jobs: Receiver<WriteJob<D>>, mut writer: SnapshotWriter<D>) {
    for WriteJob { snapshot, new_images, path, is_checkpoint, reply } in jobs {
        let began = Instant::now();
        let write = || {
            // One keyframe's failure must not cost the later saves the images of the others.
            let mut first_failure = Ok(());
            for (key, encoded) in new_images {
                let encoded = (encoded.recv().or(Err(STOPPED)))
                    .and_then(|encoded| Ok(encoded.map_err(MapWriter::failure(&path))?));
                first_failure =
                    first_failure.and(encoded.map(|bytes| writer.add_images(key, bytes)));
            }
            first_failure.and_then(|()| writer.write(snapshot, &path, is_checkpoint))
        };
        let written = catch_unwind(AssertUnwindSafe(write)).unwrap_or(Err(STOPPED));
        // Nobody waits for a checkpoint that the last one has overtaken.
        _ = reply.send(written.map(|()| began.elapsed()));
    }
}

//! Keeps earlier frames for inspection: their debug records on disk, and their images in the
//! recording or, for a camera, in a ring buffer. The disk and the ring both evict the oldest.

use crate::app::hints;
use bundleflow::image::RgbdImage;
use bundleflow::pipeline::FrameReport;
use bundleflow::pipeline::inspect::{Matching, Pictures};
use bundleflow::source::PendingFrame;
use parking_lot::Mutex;
use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub struct Limits {
    /// The size of each of the two spill files. The older is deleted when the newer is full.
    file_bytes: u64,
    /// The size of a camera's ring. Its keyframes have a second one, since pairs go on needing them.
    ring_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { file_bytes: 2 << 30, ring_bytes: 128 << 20 }
    }
}

/// This much of the disk is left free, since the results and a recording matter more.
const SPARE_DISK_BYTES: u64 = 512 << 20;
/// The newest records are also in memory, so that following a run reads nothing.
const RECENT_FRAMES: usize = 4;

/// A frame's keypoints, matches and debug images.
#[derive(Clone, Default)]
pub struct DebugRecord {
    pub matching: Option<Arc<Matching>>,
    pub pictures: Option<Arc<Pictures>>,
}

/// A file of compressed records. It has no name, so it disappears however the program ends.
struct SpillFile {
    file: File,
    bytes: u64,
    /// The offset and length of each position's record.
    index: BTreeMap<usize, (u64, usize)>,
}

#[derive(Default)]
struct InMemory {
    recent: VecDeque<(usize, DebugRecord, Option<Arc<RgbdImage>>)>,
    /// A recording's frames, which can be decoded again.
    rereadable: BTreeMap<usize, PendingFrame>,
    /// A camera's latest images: those of all frames, and those of keyframes.
    rings: [VecDeque<(usize, Arc<RgbdImage>)>; 2],
}

#[derive(Default)]
pub struct Archive {
    limits: Limits,
    /// The capture thread takes this lock, so nothing slow is done under it.
    memory: Mutex<InMemory>,
    spills: Mutex<VecDeque<SpillFile>>,
}

impl Archive {
    pub fn add_source_frame(&self, frame: &PendingFrame) {
        self.memory
            .lock()
            .rereadable
            .extend(frame.try_clone().map(|frame| (frame.position, frame)));
    }

    /// Keeps a frame in memory until newer ones displace it.
    pub fn hold(&self, report: &FrameReport) {
        let Some(inspection) = &report.inspection else { return };
        let record = DebugRecord {
            matching: inspection.matching.clone(),
            pictures: inspection.pictures.clone(),
        };
        let position = report.position;
        let memory = &mut *self.memory.lock();
        memory.recent.push_front((position, record, inspection.image.clone()));
        memory.recent.truncate(RECENT_FRAMES);
        if memory.rereadable.is_empty()
            && let Some(image) = &inspection.image
        {
            let bytes = 3 * image.size().area() + 2 * image.depth().size().area();
            for ring in &mut memory.rings[..1 + usize::from(report.is_keyframe)] {
                ring.push_front((position, image.clone()));
                ring.truncate(self.limits.ring_bytes / bytes);
            }
        }
    }

    /// Appends a frame's record to a spill file in `folder`.
    pub fn write(&self, report: &FrameReport, folder: &Path) -> io::Result<()> {
        let Some(inspection) = &report.inspection else { return Ok(()) };
        if fs4::available_space(folder).is_ok_and(|free| free < SPARE_DISK_BYTES) {
            self.spills.lock().clear();
            return Err(io::Error::other("the disk is nearly full"));
        }
        let record = (inspection.matching.as_deref(), inspection.pictures.as_deref());
        let bytes = postcard::to_stdvec(&record).map_err(io::Error::other)?;
        let bytes = zstd::bulk::compress(&bytes, 1)?;

        let mut spills = self.spills.lock();
        if spills.front().is_none_or(|newest| newest.bytes >= self.limits.file_bytes) {
            spills.truncate(1);
            let file = tempfile::tempfile_in(folder)?;
            spills.push_front(SpillFile { file, bytes: 0, index: BTreeMap::new() });
        }
        let spill = &mut spills[0];
        spill.file.seek(SeekFrom::Start(spill.bytes))?;
        spill.file.write_all(&bytes)?;
        spill.index.insert(report.position, (spill.bytes, bytes.len()));
        spill.bytes += bytes.len() as u64;
        Ok(())
    }

    /// The record is empty if the frame never had one, or if it has been evicted.
    pub fn record(&self, position: usize) -> DebugRecord {
        let recent =
            self.memory.lock().recent.iter().find(|f| f.0 == position).map(|f| f.1.clone());
        recent.or_else(|| self.read(position)).unwrap_or_default()
    }

    fn read(&self, position: usize) -> Option<DebugRecord> {
        let bytes = self.spills.lock().iter_mut().find_map(|spill| {
            let &(offset, length) = spill.index.get(&position)?;
            let mut bytes = vec![0; length];
            spill.file.seek(SeekFrom::Start(offset)).ok()?;
            spill.file.read_exact(&mut bytes).ok().map(|()| bytes)
        })?;
        let (matching, pictures): (Option<Matching>, Option<Pictures>) =
            postcard::from_bytes(&zstd::decode_all(&*bytes).ok()?).ok()?;
        Some(DebugRecord { matching: matching.map(Arc::new), pictures: pictures.map(Arc::new) })
    }

    /// A frame's images, or why there are none. Tracking has replaced a stereo pair with depth, so a frame
    /// `with_pair` is read again if it can be.
    pub fn image(&self, position: usize, with_pair: bool) -> Result<Arc<RgbdImage>, String> {
        let memory = self.memory.lock();
        let recent = memory.recent.iter().filter_map(|(at, _, image)| Some((at, image.as_ref()?)));
        let ringed = memory.rings.iter().flatten().map(|(at, image)| (at, image));
        let rereadable = memory.rereadable.get(&position).and_then(PendingFrame::try_clone);
        if let Some((_, image)) = recent.chain(ringed).find(|&(&at, _)| at == position)
            && !(with_pair && rereadable.is_some())
        {
            return Ok(image.clone());
        }
        drop(memory);
        let rereadable = rereadable
            .ok_or("A camera's images are held for a few seconds. Record to keep them.")?;
        rereadable.decode().map(Arc::new).map_err(|error| hints::error(&error.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bundleflow::geometry::Size;
    use bundleflow::pipeline::{self, Control, Options, Pace, Settings};
    use bundleflow::source::Generated;
    use bundleflow::synth::Scene;
    use bundleflow::vision::Backend;

    #[test]
    fn records_read_back_the_same_and_the_oldest_are_evicted() {
        let mut reports = Vec::new();
        let mut settings = Settings::default();
        settings.capture.end_frame = 12;
        let mut options = Options::default();
        options.inspect = true;
        let source = &mut Generated::new(Scene::demo().with_size(Size::new(160, 120)));
        // The run is stepped a frame at a time, so that each keeps its pictures.
        let control = Control::default();
        control.set_pace(Pace::Paused);
        control.step();
        let keep = |report| {
            reports.push(report);
            control.step();
        };
        pipeline::run(source, &Backend::cpu(), &settings, options, control.clone(), keep).unwrap();

        let folder = tempfile::tempdir().unwrap();
        let filled = |limits| {
            let archive = Archive { limits, ..Archive::default() };
            for report in &reports {
                archive.hold(report);
                archive.write(report, folder.path()).unwrap();
            }
            archive
        };
        let old = reports[1].position;
        let inspection = reports[1].inspection.as_ref().unwrap();
        assert!(inspection.pictures.is_some() && reports.len() > RECENT_FRAMES + 1);
        let roomy = filled(Limits::default());
        let DebugRecord { matching, pictures } = roomy.record(old);
        assert!(matching == inspection.matching && pictures == inspection.pictures);
        assert_eq!(roomy.image(old, false).ok(), inspection.image);

        let tight = filled(Limits { file_bytes: 1, ring_bytes: 0 });
        assert!(tight.record(old).matching.is_none() && tight.image(old, false).is_err());
        assert_eq!(tight.spills.lock().len(), 2);
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}

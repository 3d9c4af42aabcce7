//! Where earlier frames are found: their records on disk, and their images in the recording or,
//! for a camera, in a ring. Both the disk and the ring forget the oldest.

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

/// How much is kept.
#[derive(Clone, Copy)]
pub struct Room {
    /// In each of two files, of which the older goes when the newer is full.
    file_bytes: u64,
    /// Of a camera's images; and as many again of its keyframes', which pairs go on needing.
    ring_bytes: usize,
}

impl Default for Room {
    fn default() -> Self {
        Self { file_bytes: 2 << 30, ring_bytes: 128 << 20 }
    }
}

/// The results and a recording need the disk more than the window does.
const SPARE_DISK_BYTES: u64 = 512 << 20;
/// The newest records are also in memory, so that following a run reads nothing.
const FRESH: usize = 4;

/// What the tracker made of a frame.
#[derive(Clone, Default)]
pub struct Record {
    pub matching: Option<Arc<Matching>>,
    pub pictures: Option<Arc<Pictures>>,
}

/// A file without a name, so that it goes however the program ends.
struct Volume {
    file: File,
    bytes: u64,
    /// The offset and length of each position's record.
    index: BTreeMap<usize, (u64, usize)>,
}

#[derive(Default)]
struct Held {
    fresh: VecDeque<(usize, Record, Option<Arc<RgbdImage>>)>,
    stored: BTreeMap<usize, PendingFrame>,
    /// Of all frames, and of keyframes.
    rings: [VecDeque<(usize, Arc<RgbdImage>)>; 2],
}

#[derive(Default)]
pub struct Archive {
    room: Room,
    /// The capture thread takes this lock, so nothing slow is done under it.
    held: Mutex<Held>,
    volumes: Mutex<VecDeque<Volume>>,
}

impl Archive {
    pub fn list(&self, frame: &PendingFrame) {
        self.held.lock().stored.extend(frame.try_clone().map(|frame| (frame.position, frame)));
    }

    /// Keeps a frame in memory for now.
    pub fn hold(&self, report: &FrameReport) {
        let Some(inspection) = &report.inspection else { return };
        let record =
            Record { matching: inspection.matching.clone(), pictures: inspection.pictures.clone() };
        let (position, held) = (report.position, &mut *self.held.lock());
        held.fresh.push_front((position, record, inspection.image.clone()));
        held.fresh.truncate(FRESH);
        if let Some(image) = inspection.image.as_ref().filter(|_| held.stored.is_empty()) {
            let bytes = 3 * image.size().area() + 2 * image.depth().size().area();
            for ring in &mut held.rings[..1 + usize::from(report.is_keyframe)] {
                ring.push_front((position, image.clone()));
                ring.truncate(self.room.ring_bytes / bytes);
            }
        }
    }

    /// Writes its record into `folder`.
    pub fn write(&self, report: &FrameReport, folder: &Path) -> io::Result<()> {
        let Some(inspection) = &report.inspection else { return Ok(()) };
        if fs4::available_space(folder).is_ok_and(|free| free < SPARE_DISK_BYTES) {
            self.volumes.lock().clear();
            return Err(io::Error::other("the disk is nearly full"));
        }
        let record = (inspection.matching.as_deref(), inspection.pictures.as_deref());
        let bytes = postcard::to_stdvec(&record).map_err(io::Error::other)?;
        let bytes = zstd::bulk::compress(&bytes, 1)?;

        let mut volumes = self.volumes.lock();
        if volumes.front().is_none_or(|newest| newest.bytes >= self.room.file_bytes) {
            volumes.truncate(1);
            let file = tempfile::tempfile_in(folder)?;
            volumes.push_front(Volume { file, bytes: 0, index: BTreeMap::new() });
        }
        let volume = &mut volumes[0];
        volume.file.seek(SeekFrom::RunStart(volume.bytes))?;
        volume.file.write_all(&bytes)?;
        volume.index.insert(report.position, (volume.bytes, bytes.len()));
        volume.bytes += bytes.len() as u64;
        Ok(())
    }

    /// Empty if the frame has none, or no longer has.
    pub fn record(&self, position: usize) -> Record {
        let fresh = self.held.lock().fresh.iter().find(|f| f.0 == position).map(|f| f.1.clone());
        fresh.or_else(|| self.read(position)).unwrap_or_default()
    }

    fn read(&self, position: usize) -> Option<Record> {
        let bytes = self.volumes.lock().iter_mut().find_map(|volume| {
            let &(offset, length) = volume.index.get(&position)?;
            let mut bytes = vec![0; length];
            volume.file.seek(SeekFrom::RunStart(offset)).ok()?;
            volume.file.read_exact(&mut bytes).ok().map(|()| bytes)
        })?;
        let (matching, pictures): (Option<Matching>, Option<Pictures>) =
            postcard::from_bytes(&zstd::decode_all(&*bytes).ok()?).ok()?;
        Some(Record { matching: matching.map(Arc::new), pictures: pictures.map(Arc::new) })
    }

    /// A frame's images, or why there are none.
    pub fn image(&self, position: usize) -> Result<Arc<RgbdImage>, String> {
        let held = self.held.lock();
        let fresh = held.fresh.iter().filter_map(|(at, _, image)| Some((at, image.as_ref()?)));
        let ringed = held.rings.iter().flatten().map(|(at, image)| (at, image));
        if let Some((_, image)) = fresh.chain(ringed).find(|&(&at, _)| at == position) {
            return Ok(image.clone());
        }
        let stored = held.stored.get(&position).and_then(PendingFrame::try_clone);
        drop(held);
        let stored =
            stored.ok_or("A camera's images are held for a few seconds. Record to keep them.")?;
        stored.decode().map(Arc::new).map_err(|error| crate::app::hints::error(&error.into()))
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
    fn records_read_back_the_same_and_the_oldest_are_forgotten() {
        let (size, mut reports) = (Size::new(160, 120), Vec::new());
        let (mut settings, mut options) = (Settings::default(), Options::default());
        (settings.capture.end_frame, options.inspect) = (12, true);
        // A frame at a time, so that each has its pictures.
        let (source, control) =
            (&mut Generated::new(Scene::demo().with_size(size)), Control::default());
        control.set_pace(Pace::Paused);
        control.step();
        let keep = |report| {
            reports.push(report);
            control.step();
        };
        pipeline::run(source, &Backend::cpu(), &settings, options, control.clone(), keep).unwrap();

        let folder = tempfile::tempdir().unwrap();
        let filled = |room| {
            let archive = Archive { room, ..Archive::default() };
            for report in &reports {
                archive.hold(report);
                archive.write(report, folder.path()).unwrap();
            }
            archive
        };
        let (old, inspection) = (reports[1].position, reports[1].inspection.as_ref().unwrap());
        assert!(inspection.pictures.is_some() && reports.len() > FRESH + 1);
        let roomy = filled(Room::default());
        let Record { matching, pictures } = roomy.record(old);
        assert!(matching == inspection.matching && pictures == inspection.pictures);
        assert_eq!(roomy.image(old).ok(), inspection.image);

        let tight = filled(Room { file_bytes: 1, ring_bytes: 0 });
        assert!(tight.record(old).matching.is_none() && tight.image(old).is_err());
        assert_eq!(tight.volumes.lock().len(), 2);
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}

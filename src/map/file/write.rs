//! Writing a map. It takes its name only once all of it is on the disk.

use super::records::{Head, SavedEdge, SavedKeyframe, encode_view};
use super::sections::{
    self, EDGE, FRAME_BYTES, HEAD, KEYFRAME, LAST, PHOTO, Payload, Stored, Tag, VIEW,
};
use super::{MAGIC, MapError, MapFault, VERSION, require};
use crate::vision::host_keyframe::HostKeyframe;
use parking_lot::Mutex;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Takes each keyframe, followed by its view and its photo if it has them, and then the edges.
/// Dropped before it is finished, it leaves any earlier file as it was.
pub(crate) struct MapWriter {
    path: PathBuf,
    partial: Partial,
    out: BufWriter<File>,
    /// For reading back, once it is finished.
    file: Arc<Mutex<File>>,
    offset: u64,
    sums: crc32fast::Hasher,
}

struct Partial(PathBuf);

impl Drop for Partial {
    fn drop(&mut self) {
        // Once renamed, it is no longer there.
        let _ = fs::remove_file(&self.0);
    }
}

impl MapWriter {
    pub fn create(path: &Path, head: &Head) -> Result<Self, MapError> {
        let mut partial = path.as_os_str().to_owned();
        partial.push(".partial");
        let begun = File::create(&partial).and_then(|file| {
            let (partial, mut out) =
                (Partial(partial.into()), BufWriter::with_capacity(1 << 20, file));
            out.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
            let (file, offset) =
                (Arc::new(Mutex::new(File::open(&partial.0)?)), MAGIC.len() as u64 + 4);
            Ok(Self { path: path.into(), partial, out, file, offset, sums: Default::default() })
        });
        let mut writer = begun.map_err(Self::failure(path))?;
        writer.section(HEAD, &head.encode().0).map(|_| writer)
    }

    pub fn failure(path: &Path) -> impl FnOnce(io::Error) -> MapError {
        move |cause| MapFault::Write(cause).of(path)
    }

    pub fn keyframe(&mut self, keyframe: &SavedKeyframe) -> Result<(), MapError> {
        self.require_finite(keyframe.world_from_camera.to_matrix().as_slice())?;
        self.section(KEYFRAME, &keyframe.encode().0).map(drop)
    }

    pub fn view(&mut self, view: &HostKeyframe) -> Result<(), MapError> {
        self.section(VIEW, &encode_view(view).0).map(drop)
    }

    /// The result can be read once the file is finished.
    pub fn photo(&mut self, payload: &[u8]) -> Result<Stored, MapError> {
        self.section(PHOTO, payload)
    }

    /// As [`Self::photo`], from an earlier file.
    pub fn copy_photo(&mut self, stored: &Stored) -> Result<Stored, MapError> {
        let lost = |fault| io::Error::other(format!("the map that it continues {fault}"));
        self.photo(&stored.payload().map_err(lost).map_err(Self::failure(&self.path))?)
    }

    pub fn edge(&mut self, edge: &SavedEdge) -> Result<(), MapError> {
        self.require_finite(edge.target_from_source.to_matrix().as_slice())?;
        self.require_finite(edge.information.as_slice())?;
        self.section(EDGE, &edge.encode().0).map(drop)
    }

    /// Or a file that cannot be opened would replace one that can.
    fn require_finite(&self, numbers: &[f64]) -> Result<(), MapError> {
        let is_finite = numbers.iter().all(|number| number.is_finite());
        require(is_finite, "a pose or an edge is not finite").map_err(|fault| fault.of(&self.path))
    }

    pub fn finish(mut self) -> Result<(), MapError> {
        let length = self.offset + FRAME_BYTES + 12;
        self.section(
            LAST,
            &Payload::default().with([length]).with([self.sums.clone().finalize()]).0,
        )?;
        let synced = self.out.flush().and_then(|()| self.out.get_ref().sync_all());
        synced
            .and_then(|()| fs::rename(&self.partial.0, &self.path))
            .map_err(Self::failure(&self.path))?;
        // Not every system can sync a folder. After a power cut, the file before is then still whole.
        let _ =
            self.path.parent().map(|folder| File::open(folder).and_then(|open| open.sync_all()));
        Ok(())
    }

    pub(super) fn section(&mut self, tag: Tag, payload: &[u8]) -> Result<Stored, MapError> {
        let sum =
            sections::write(&mut self.out, tag, payload).map_err(Self::failure(&self.path))?;
        let (offset, bytes) = (self.offset, FRAME_BYTES + payload.len() as u64);
        self.sums.update(&sum.to_le_bytes());
        self.offset += bytes;
        Ok(Stored { file: self.file.clone(), offset, bytes, sum })
    }
}

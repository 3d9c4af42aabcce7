//! Writing a map, atomically.

use super::photo::encode_correction;
use super::records::{Head, SavedEdge, SavedKeyframe, encode_gravity, encode_view};
use super::sections::{
    self, CORRECTION, EDGE, FRAMING_BYTES, GRAVITY, HEAD, KEYFRAME, LAST, LAST_BYTES, PHOTO,
    Payload, SENSOR, Stored, Tag, VIEW,
};
use super::sensor::SavedSensor;
use super::{MAGIC, MapError, MapFault, PREAMBLE_BYTES, VERSION, require};
use crate::util::atomic::AtomicFile;
use crate::vision::correction::Correction;
use crate::vision::host_keyframe::HostKeyframe;
use parking_lot::Mutex;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Takes each keyframe, followed by its view and its photo if it has them, and then the edges.
/// If it is dropped before [`Self::finish`], any earlier file stays as it was.
pub(crate) struct MapWriter {
    path: PathBuf,
    out: AtomicFile,
    /// A handle to the same file, through which each [`Stored`] section is read back.
    reader: Arc<Mutex<File>>,
    offset: u64,
    checksums: crc32fast::Hasher,
}

impl MapWriter {
    pub fn create(path: &Path, head: &Head) -> Result<Self, MapError> {
        let mut writer = Self::start(path).map_err(Self::failure(path))?;
        writer.section(HEAD, &head.encode().0)?;
        Ok(writer)
    }

    fn start(path: &Path) -> io::Result<Self> {
        let mut out = AtomicFile::create(path)?;
        out.write_all(&MAGIC)?;
        out.write_all(&VERSION.to_le_bytes())?;
        Ok(Self {
            path: path.into(),
            reader: Arc::new(Mutex::new(out.reader()?)),
            out,
            offset: PREAMBLE_BYTES,
            checksums: crc32fast::Hasher::new(),
        })
    }

    pub fn failure(path: &Path) -> impl FnOnce(io::Error) -> MapError {
        move |cause| MapFault::Write(cause).of(path)
    }

    pub fn sensor(&mut self, sensor: &SavedSensor) -> Result<(), MapError> {
        self.section(SENSOR, &sensor.encode().0).map(drop)
    }

    pub fn keyframe(&mut self, keyframe: &SavedKeyframe) -> Result<(), MapError> {
        self.require_finite(keyframe.world_from_camera.to_matrix().as_slice())?;
        self.section(KEYFRAME, &keyframe.encode().0)?;
        let Some(gravity) = &keyframe.gravity else { return Ok(()) };
        self.require_finite(gravity.down.as_slice())?;
        self.section(GRAVITY, &encode_gravity(gravity).0).map(drop)
    }

    pub fn view(&mut self, view: &HostKeyframe) -> Result<(), MapError> {
        self.section(VIEW, &encode_view(view).0).map(drop)
    }

    /// Writes a keyframe's encoded images. The section can be read once the file is finished.
    pub fn photo(&mut self, payload: &[u8]) -> Result<Stored, MapError> {
        self.section(PHOTO, payload)
    }

    /// Copies a keyframe's encoded images from an earlier file.
    pub fn copy_photo(&mut self, stored: &Stored) -> Result<Stored, MapError> {
        let lost = |fault| io::Error::other(format!("the map that it continues {fault}"));
        self.photo(&stored.payload().map_err(lost).map_err(Self::failure(&self.path))?)
    }

    /// Writes how the images that were written last are corrected.
    pub fn correction(&mut self, correction: &Correction) -> Result<(), MapError> {
        self.section(CORRECTION, &encode_correction(correction).0).map(drop)
    }

    pub fn edge(&mut self, edge: &SavedEdge) -> Result<(), MapError> {
        self.require_finite(edge.target_from_source.to_matrix().as_slice())?;
        self.require_finite(edge.information.as_slice())?;
        self.section(EDGE, &edge.encode().0).map(drop)
    }

    /// The reader refuses such numbers, so writing them would replace a good map with a useless
    /// one.
    fn require_finite(&self, numbers: &[f64]) -> Result<(), MapError> {
        let is_finite = numbers.iter().all(|number| number.is_finite());
        require(is_finite, "a pose or an edge is not finite").map_err(|fault| fault.of(&self.path))
    }

    pub fn finish(mut self) -> Result<(), MapError> {
        let length = self.offset + LAST_BYTES;
        let checksum = self.checksums.clone().finalize();
        self.section(LAST, &Payload::default().with([length]).with([checksum]).0)?;
        self.out.commit().map_err(Self::failure(&self.path))
    }

    fn section(&mut self, tag: Tag, payload: &[u8]) -> Result<Stored, MapError> {
        let sum =
            sections::write(&mut self.out, tag, payload).map_err(Self::failure(&self.path))?;
        let offset = self.offset;
        let bytes = FRAMING_BYTES + payload.len() as u64;
        self.checksums.update(&sum.to_le_bytes());
        self.offset += bytes;
        Ok(Stored { file: self.reader.clone(), offset, bytes, sum })
    }
}

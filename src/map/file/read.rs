//! Opening a map. The whole file is checked at once, but only the pose graph is kept in memory.

use super::photo::{EncodedPhoto, Photo, decode_correction};
use super::records::{Head, SavedEdge, SavedKeyframe, decode_gravity, decode_view};
use super::sections::{
    self, CORRECTION, EDGE, FRAMING_BYTES, GRAVITY, HEAD, KEYFRAME, LAST, LAST_BYTES, PHOTO,
    PayloadReader, SENSOR, Stored, VIEW,
};
use super::sensor::SavedSensor;
use super::{MAGIC, MapError, MapFault, PREAMBLE_BYTES, Result, VERSION, require};
use crate::geometry::{Calibration, Pinhole, Size};
use crate::map::{KeyframeId, MapSettings};
use crate::vision::correction::Correction;
use crate::vision::host_keyframe::HostKeyframe;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Another camera can use a map if each edge of its field of view is within this share of the
/// map's field of view from the same edge there.
const MAX_FIELD_OF_VIEW_SHIFT: f32 = 0.1;

/// An open `map.bfmap`. It needs no device, and clones share it.
#[derive(Clone)]
pub struct SavedMap(Arc<Contents>);

struct Contents {
    path: PathBuf,
    head: Head,
    sensor: Option<SavedSensor>,
    keyframes: Vec<SavedKeyframe>,
    edges: Vec<SavedEdge>,
    views: BTreeMap<KeyframeId, Stored>,
    photos: BTreeMap<KeyframeId, Stored>,
    corrections: BTreeMap<KeyframeId, Correction>,
}

impl std::fmt::Debug for SavedMap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("SavedMap").field(&self.0.path).finish()
    }
}

impl SavedMap {
    /// The name of a run's map in its folder.
    pub const FILE_NAME: &str = "map.bfmap";

    /// Opens a map's file, or the map in a run's folder, and checks every byte. Images are read
    /// when they are asked for, from the file as it was even if a run has since replaced it.
    pub fn open(path: impl AsRef<Path>) -> std::result::Result<Self, MapError> {
        let path = path.as_ref();
        let path = if path.is_dir() { path.join(Self::FILE_NAME) } else { path.into() };
        Contents::read(&path).map(|contents| Self(Arc::new(contents))).map_err(|e| e.of(&path))
    }

    /// The map's file.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Whether `path` leads to the map's file.
    #[doc(hidden)]
    pub fn is_at(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|other| self.path().canonicalize().ok() == Some(other))
    }

    /// The image size of the last run that added to the map.
    pub fn size(&self) -> Size {
        self.0.head.camera.size()
    }

    /// All keyframes in the order of their creation, including evicted ones.
    pub fn keyframes(&self) -> &[SavedKeyframe] {
        &self.0.keyframes
    }

    /// How many keyframes have not been evicted.
    pub fn kept_keyframes(&self) -> usize {
        self.0.views.len()
    }

    /// How many constraints there are between keyframes.
    pub fn edge_count(&self) -> usize {
        self.0.edges.len()
    }

    /// Reads and decodes the images of the keyframe with this index, unless it was evicted.
    pub fn photo(&self, keyframe: usize) -> std::result::Result<Option<Photo>, MapError> {
        let (Some(stored), Some(view)) = (self.0.photos.get(&keyframe), self.view(keyframe)?)
        else {
            return Ok(None);
        };
        let photo = stored.payload().and_then(|payload| {
            EncodedPhoto::new(PayloadReader(&payload))?.decode(&view.odds, &self.0.head.grid)
        });
        let photo = photo.map_err(|fault| fault.of(self.path()))?;
        Ok(Some(Photo {
            correction: self.correction(keyframe).unwrap_or(photo.correction),
            ..photo
        }))
    }

    /// Checks that a run can use the map: its camera must have about the same field of view, and
    /// its budget must have room for the keyframes.
    pub fn check(
        &self,
        settings: &MapSettings,
        calibration: &Calibration,
        size: Size,
    ) -> std::result::Result<(), MapError> {
        let own = self.0.head.camera;
        let other = Pinhole::new(&calibration.colour, size);
        let is_similar = field_of_view(&own).into_iter().zip(field_of_view(&other)).all(
            |([from, to], [a, b])| {
                (a - from).abs().max((b - to).abs()) <= MAX_FIELD_OF_VIEW_SHIFT * (to - from)
            },
        );
        if !is_similar {
            return Err(MapFault::OtherCamera(describe(&own), describe(&other)).of(self.path()));
        }
        if self.kept_keyframes() > settings.max_keyframes {
            return Err(MapFault::OverBudget(self.kept_keyframes()).of(self.path()));
        }
        Ok(())
    }

    pub(crate) fn head(&self) -> &Head {
        &self.0.head
    }

    pub(in crate::map) fn edges(&self) -> &[SavedEdge] {
        &self.0.edges
    }

    pub(in crate::map) fn has_view(&self, key: KeyframeId) -> bool {
        self.0.views.contains_key(&key)
    }

    pub(crate) fn view(
        &self,
        key: KeyframeId,
    ) -> std::result::Result<Option<HostKeyframe>, MapError> {
        let read = |stored: &Stored| decode_view(PayloadReader(&stored.payload()?), &self.0.head);
        self.0.views.get(&key).map(read).transpose().map_err(|fault| fault.of(self.path()))
    }

    pub(crate) fn sensor(&self) -> Option<SavedSensor> {
        self.0.sensor
    }

    pub(crate) fn correction(&self, key: KeyframeId) -> Option<Correction> {
        self.0.corrections.get(&key).copied()
    }

    pub(crate) fn stored_photos(&self) -> &BTreeMap<KeyframeId, Stored> {
        &self.0.photos
    }
}

/// Where the edges of the image lie at a depth of 1: left and right, then top and bottom.
fn field_of_view(camera: &Pinhole) -> [[f32; 2]; 2] {
    [(camera.width, camera.cx, camera.fx), (camera.height, camera.cy, camera.fy)]
        .map(|(side, centre, focal)| [0.0, side as f32].map(|at| (at - 0.5 - centre) / focal))
}

fn describe(camera: &Pinhole) -> String {
    let [across, down] =
        field_of_view(camera).map(|[from, to]| (to.atan() - from.atan()).to_degrees());
    let Pinhole { fx, fy, cx, cy, .. } = camera;
    format!("{across:.0} by {down:.0} degrees ({}, {fx:.1},{fy:.1},{cx:.1},{cy:.1})", camera.size())
}

/// Checks the preamble and the `LAST` section, so that a wrong or truncated file is refused at
/// once. Returns the offset of `LAST`, and the checksum that it holds.
fn check_ends(mut file: &File) -> Result<(u64, u32)> {
    let length = file.metadata().map_err(MapFault::Read)?.len();
    let mut start = Vec::new();
    file.take(PREAMBLE_BYTES).read_to_end(&mut start).map_err(MapFault::Read)?;
    let version = PayloadReader(start.strip_prefix(&MAGIC).ok_or(MapFault::NotAMap)?).one::<u32>();
    const CUT: &str = "it is cut short, or has something after its end";
    require(length >= start.len() as u64 + LAST_BYTES, CUT)?;
    match version? {
        0 => require(false, "its version is 0")?,
        1..=VERSION => {}
        later => return Err(MapFault::TooNew(format!("version {later} of the format"))),
    }
    let end = length - LAST_BYTES;
    let mut last = Vec::new();
    file.seek(SeekFrom::Start(end)).map_err(MapFault::Read)?;
    require(
        sections::read(&mut file, LAST_BYTES, &mut last).is_ok_and(|(tag, _)| tag == LAST),
        CUT,
    )?;
    let mut fields = PayloadReader(&last);
    require(fields.one::<u64>()? == length, "a part of it is missing or added")?;
    Ok((end, fields.one()?))
}

impl Contents {
    fn read(path: &Path) -> Result<Self> {
        // Opening a pipe would wait for ever.
        if !path.metadata().map_err(MapFault::Read)?.is_file() {
            return Err(MapFault::NotAMap);
        }
        let file = File::open(path).map_err(MapFault::Read)?;
        let (end, expected_checksum) = check_ends(&file)?;
        let mut reader = BufReader::new(file.try_clone().map_err(MapFault::Read)?);
        let mut offset = reader.seek(SeekFrom::Start(PREAMBLE_BYTES)).map_err(MapFault::Read)?;
        let file = Arc::new(Mutex::new(file));
        let mut checksums = crc32fast::Hasher::new();
        let mut contents = None::<Self>;
        let mut payload = Vec::new();
        while offset < end {
            let (tag, sum) = sections::read(&mut reader, end - offset, &mut payload)?;
            let bytes = FRAMING_BYTES + payload.len() as u64;
            match &mut contents {
                Some(contents) => contents.add(
                    tag,
                    PayloadReader(&payload),
                    Stored { file: file.clone(), offset, bytes, sum },
                )?,
                None => {
                    require(tag == HEAD, "it has no head")?;
                    contents = Some(Self {
                        path: path.into(),
                        head: Head::decode(PayloadReader(&payload))?,
                        sensor: None,
                        keyframes: Vec::new(),
                        edges: Vec::new(),
                        views: BTreeMap::new(),
                        photos: BTreeMap::new(),
                        corrections: BTreeMap::new(),
                    });
                }
            }
            checksums.update(&sum.to_le_bytes());
            offset += bytes;
        }
        require(
            checksums.finalize() == expected_checksum,
            "its sections are not those that were written",
        )?;
        let is_complete = |read: &Self| {
            (read.keyframes.len(), read.edges.len()) == (read.head.keyframes, read.head.edges)
        };
        contents
            .filter(is_complete)
            .ok_or(MapFault::Damaged("keyframes or edges are missing".into()))
    }

    fn add(&mut self, tag: sections::Tag, fields: PayloadReader<'_>, stored: Stored) -> Result<()> {
        const MISPLACED: &str = "a section is out of place";
        let latest = self.keyframes.len().checked_sub(1);
        match tag {
            KEYFRAME if self.keyframes.len() < self.head.keyframes => {
                self.keyframes.push(SavedKeyframe::decode(fields)?);
            }
            GRAVITY => {
                let gravity = decode_gravity(fields)?;
                let latest = self.keyframes.last_mut();
                require(
                    latest.is_some_and(|own| own.gravity.replace(gravity).is_none()),
                    MISPLACED,
                )?;
            }
            VIEW => {
                decode_view(fields, &self.head)?;
                require(
                    latest.is_some_and(|key| self.views.insert(key, stored).is_none()),
                    MISPLACED,
                )?;
            }
            PHOTO => {
                EncodedPhoto::new(fields)?;
                let key = latest.filter(|key| self.views.contains_key(key));
                require(
                    key.is_some_and(|key| self.photos.insert(key, stored).is_none()),
                    MISPLACED,
                )?;
            }
            SENSOR => {
                require(self.sensor.replace(SavedSensor::decode(fields)?).is_none(), MISPLACED)?
            }
            CORRECTION => {
                let correction = decode_correction(fields)?;
                let key = latest.filter(|key| self.photos.contains_key(key));
                let is_new = |key| self.corrections.insert(key, correction).is_none();
                require(key.is_some_and(is_new), MISPLACED)?;
            }
            EDGE if self.edges.len() < self.head.edges => {
                self.edges.push(SavedEdge::decode(fields, &self.keyframes)?);
            }
            HEAD | KEYFRAME | EDGE | LAST => require(false, MISPLACED)?,
            // A lower-case tag marks an optional section, which a reader may skip.
            [first, ..] if first.is_ascii_lowercase() => {}
            _ => return Err(MapFault::TooNew(format!("a section `{}`", tag.escape_ascii()))),
        }
        Ok(())
    }
}

//! Opening a map. All of it is checked at once, but only the graph is kept in memory.

use super::photo::{Photo, Undecoded};
use super::records::{Head, SavedEdge, SavedKeyframe, decode_view};
use super::sections::{self, EDGE, FRAME_BYTES, Fields, HEAD, KEYFRAME, LAST, PHOTO, Stored, VIEW};
use super::{MAGIC, MapError, MapFault, Result, VERSION, require};
use crate::geometry::{Calibration, Pinhole, Size};
use crate::map::{KeyId, MapSettings};
use crate::vision::host_keyframe::HostKeyframe;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Another camera can use a map if no edge of its view lies further from the map's than this share
/// of the whole.
const MOST_VIEW_SHIFT: f32 = 0.1;
/// `LAST` holds the file's length, and a checksum of all checksums.
const LAST_BYTES: u64 = FRAME_BYTES + 12;

/// An open `map.bfmap`. It needs no device, and clones share it.
#[derive(Clone)]
pub struct SavedMap(Arc<Contents>);

struct Contents {
    path: PathBuf,
    head: Head,
    keyframes: Vec<SavedKeyframe>,
    edges: Vec<SavedEdge>,
    views: BTreeMap<KeyId, Stored>,
    photos: BTreeMap<KeyId, Stored>,
}

impl std::fmt::Debug for SavedMap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("SavedMap").field(&self.0.path).finish()
    }
}

impl SavedMap {
    /// The name of a run's map in its folder.
    pub const FILE_NAME: &str = "map.bfmap";

    /// Opens a map, or that in a run's folder, and checks every byte of it. Images are read when
    /// they are asked for, from the file as it was even if a run has since replaced it.
    pub fn open(path: impl AsRef<Path>) -> std::result::Result<Self, MapError> {
        let path = path.as_ref();
        let path = if path.is_dir() { path.join(Self::FILE_NAME) } else { path.into() };
        Contents::read(&path).map(|contents| Self(Arc::new(contents))).map_err(|e| e.of(&path))
    }

    /// Its file.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Whether `path` leads to that file.
    #[doc(hidden)]
    pub fn is_at(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|other| self.path().canonicalize().ok() == Some(other))
    }

    /// The size of the images of the last run that added to it.
    pub fn size(&self) -> Size {
        self.0.head.camera.size()
    }

    /// In the order in which they were made, evicted ones too.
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
            Undecoded::new(Fields(&payload))?.decode(&view.odds, &self.0.head.grid)
        });
        photo.map(Some).map_err(|fault| fault.of(self.path()))
    }

    /// Refuses a run that could not use it: one whose camera has another view, or whose budget of
    /// keyframes is too small.
    pub fn check(
        &self,
        settings: &MapSettings,
        calibration: &Calibration,
        size: Size,
    ) -> std::result::Result<(), MapError> {
        let (own, other) = (self.0.head.camera, Pinhole::new(&calibration.colour, size));
        let is_alike = field(&own).into_iter().zip(field(&other)).all(|([from, to], [a, b])| {
            (a - from).abs().max((b - to).abs()) <= MOST_VIEW_SHIFT * (to - from)
        });
        if !is_alike {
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

    pub(in crate::map) fn has_view(&self, key: KeyId) -> bool {
        self.0.views.contains_key(&key)
    }

    pub(crate) fn view(&self, key: KeyId) -> std::result::Result<Option<HostKeyframe>, MapError> {
        let read = |stored: &Stored| decode_view(Fields(&stored.payload()?), &self.0.head);
        self.0.views.get(&key).map(read).transpose().map_err(|fault| fault.of(self.path()))
    }

    pub(crate) fn stored_photos(&self) -> &BTreeMap<KeyId, Stored> {
        &self.0.photos
    }
}

/// Where the edges of the image lie at a depth of 1: left and right, then top and bottom.
fn field(camera: &Pinhole) -> [[f32; 2]; 2] {
    [(camera.width, camera.cx, camera.fx), (camera.height, camera.cy, camera.fy)]
        .map(|(side, centre, focal)| [0.0, side as f32].map(|at| (at - 0.5 - centre) / focal))
}

fn describe(camera: &Pinhole) -> String {
    let [across, down] = field(camera).map(|[from, to]| (to.atan() - from.atan()).to_degrees());
    let Pinhole { fx, fy, cx, cy, .. } = camera;
    format!("{across:.0} by {down:.0} degrees ({}, {fx:.1},{fy:.1},{cx:.1},{cy:.1})", camera.size())
}

/// Checks both ends of a file before any of its bulk. Returns where `LAST` begins, and its sum.
fn check_ends(mut file: &File) -> Result<(u64, u32)> {
    let (length, mut start) = (file.metadata().map_err(MapFault::Read)?.len(), Vec::new());
    file.take(MAGIC.len() as u64 + 4).read_to_end(&mut start).map_err(MapFault::Read)?;
    let version = Fields(start.strip_prefix(&MAGIC).ok_or(MapFault::NotAMap)?).one::<u32>();
    const CUT: &str = "it is cut short, or has something after its end";
    require(length >= start.len() as u64 + LAST_BYTES, CUT)?;
    match version? {
        0 => require(false, "its version is 0")?,
        1..=VERSION => {}
        later => return Err(MapFault::TooNew(format!("version {later} of the format"))),
    }
    let (end, mut last) = (length - LAST_BYTES, Vec::new());
    file.seek(SeekFrom::Start(end)).map_err(MapFault::Read)?;
    require(
        sections::read(&mut file, LAST_BYTES, &mut last).is_ok_and(|(tag, _)| tag == LAST),
        CUT,
    )?;
    let mut fields = Fields(&last);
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
        let (end, expected_sum) = check_ends(&file)?;
        let mut reader = BufReader::new(file.try_clone().map_err(MapFault::Read)?);
        let mut offset =
            reader.seek(SeekFrom::Start(MAGIC.len() as u64 + 4)).map_err(MapFault::Read)?;
        let (file, mut sums) = (Arc::new(Mutex::new(file)), crc32fast::Hasher::new());
        let (mut contents, mut payload) = (None::<Self>, Vec::new());
        while offset < end {
            let (tag, sum) = sections::read(&mut reader, end - offset, &mut payload)?;
            let bytes = FRAME_BYTES + payload.len() as u64;
            match &mut contents {
                Some(contents) => contents.add(
                    tag,
                    Fields(&payload),
                    Stored { file: file.clone(), offset, bytes, sum },
                )?,
                None => {
                    require(tag == HEAD, "it has no head")?;
                    contents = Some(Self {
                        path: path.into(),
                        head: Head::decode(Fields(&payload))?,
                        keyframes: Vec::new(),
                        edges: Vec::new(),
                        views: BTreeMap::new(),
                        photos: BTreeMap::new(),
                    });
                }
            }
            sums.update(&sum.to_le_bytes());
            offset += bytes;
        }
        require(sums.finalize() == expected_sum, "its sections are not those that were written")?;
        let is_whole = |read: &Self| {
            (read.keyframes.len(), read.edges.len()) == (read.head.keyframes, read.head.edges)
        };
        contents.filter(is_whole).ok_or(MapFault::Damaged("keyframes or edges are missing".into()))
    }

    fn add(&mut self, tag: sections::Tag, fields: Fields<'_>, stored: Stored) -> Result<()> {
        const ASTRAY: &str = "a section is out of place";
        let latest = self.keyframes.len().checked_sub(1);
        match tag {
            KEYFRAME if self.keyframes.len() < self.head.keyframes => {
                self.keyframes.push(SavedKeyframe::decode(fields)?);
            }
            VIEW => {
                decode_view(fields, &self.head)?;
                require(
                    latest.is_some_and(|key| self.views.insert(key, stored).is_none()),
                    ASTRAY,
                )?;
            }
            PHOTO => {
                Undecoded::new(fields)?;
                let key = latest.filter(|key| self.views.contains_key(key));
                require(key.is_some_and(|key| self.photos.insert(key, stored).is_none()), ASTRAY)?;
            }
            EDGE if self.edges.len() < self.head.edges => {
                self.edges.push(SavedEdge::decode(fields, &self.keyframes)?);
            }
            HEAD | KEYFRAME | EDGE | LAST => require(false, ASTRAY)?,
            [first, ..] if first.is_ascii_lowercase() => {}
            _ => return Err(MapFault::TooNew(format!("a section `{}`", tag.escape_ascii()))),
        }
        Ok(())
    }
}

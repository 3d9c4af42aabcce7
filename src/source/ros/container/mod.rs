//! The files that hold messages: ROS 1 bags, MCAP and SQLite.
//!
//! Each is read once from the start, trusting no index, so a killed or cut file needs no repair.
//! That pass hands every message to the catalogue with the [`Place`] from which to fetch it again.

mod block;
mod files;
mod mcap;
mod pages;
mod ros1;
mod scan;
mod sqlite;

pub(super) use block::{MAX_BYTES, unzstd};
pub(super) use files::{Files, Kind};

use super::catalogue::Catalogue;
use super::error::Parsed;
use block::{Block, RecentBlocks};
use parking_lot::Mutex;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Where a message lies in its file.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Place {
    Plain {
        at: u64,
        len: u32,
    },
    Packed {
        block: Block,
        at: u32,
        len: u32,
    },
    Row(i64),
    /// A row of a damaged database, by the offset of its cell.
    Cell(u64),
}

/// One file, open for reading only.
struct Part {
    path: PathBuf,
    kind: Kind,
    len: u64,
    file: Mutex<File>,
    database: Mutex<Option<rusqlite::Connection>>,
}

impl Part {
    fn open(path: &Path, kind: Kind) -> std::io::Result<Self> {
        let file = File::open(path)?;
        let len = file.metadata()?.len();
        Ok(Self { path: path.into(), kind, len, file: file.into(), database: None.into() })
    }

    /// Checks the length before it allocates.
    fn read(&self, at: u64, len: u64) -> Parsed<Vec<u8>> {
        if len > MAX_BYTES {
            return Err(format!("a length claims {len} bytes, which no record has"));
        }
        if len > self.len.saturating_sub(at) {
            return Err("the file ends inside a record".into());
        }
        let mut bytes = vec![0; len as usize];
        let mut file = self.file.lock();
        let read = file.seek(SeekFrom::Start(at)).and_then(|_| file.read_exact(&mut bytes));
        read.map(|()| bytes).map_err(|error| error.to_string())
    }

    fn read_at_most(&self, at: u64, len: u64) -> Parsed<Vec<u8>> {
        self.read(at, len.min(self.len.saturating_sub(at)))
    }
}

/// The files of one recording.
pub(super) struct Store {
    /// Only one file is open at a time, since a recording may be split into thousands.
    open: Mutex<Option<(u32, Arc<Part>)>>,
    files: Vec<(PathBuf, Kind)>,
    recent: RecentBlocks,
}

impl Store {
    /// Reads every file into `catalogue`. What is lost becomes its warnings.
    pub fn scan(files: Vec<(PathBuf, Kind)>, catalogue: &mut Catalogue) -> Parsed<Self> {
        for (index, (path, kind)) in files.iter().enumerate() {
            catalogue.begin_file(index as u32);
            let part = Part::open(path, *kind).map_err(|error| error.to_string());
            let losses = part.and_then(|part| match part.kind {
                Kind::Ros1 => Ok(ros1::scan(&part, catalogue)),
                Kind::Mcap => Ok(mcap::scan(&part, catalogue)),
                Kind::Sqlite => sqlite::scan(&part, catalogue),
                Kind::Zstd => Err("is compressed as a whole; unpack it with `zstd -d`".into()),
                Kind::Unknown => Err("is empty, or its start is damaged".into()),
            });
            let losses = match losses {
                Err(cause) if files.len() == 1 => return Err(cause),
                losses => losses.unwrap_or_else(|cause| vec![format!("{cause}; it is left out")]),
            };
            let named = losses.iter().map(|loss| format!("{}: {loss}", path.display()));
            catalogue.warnings.extend(named);
        }
        Ok(Self { open: None.into(), files, recent: RecentBlocks::default() })
    }

    fn part(&self, file: u32) -> Parsed<Arc<Part>> {
        let mut open = self.open.lock();
        if let Some((_, part)) = open.as_ref().filter(|(index, _)| *index == file) {
            return Ok(part.clone());
        }
        let (path, kind) = &self.files[file as usize];
        let part = Part::open(path, *kind).map_err(|error| error.to_string())?;
        Ok(open.insert((file, part.into())).1.clone())
    }

    /// A message as the scan saw it.
    pub fn fetch(&self, file: u32, place: Place) -> Parsed<Vec<u8>> {
        let part = self.part(file)?;
        match place {
            Place::Plain { at, len } => part.read(at, len.into()),
            Place::Packed { block, at, len } => {
                self.recent.copy(file, &part, block, at as usize..at as usize + len as usize)
            }
            Place::Row(id) => sqlite::fetch(&part, id),
            Place::Cell(at) => pages::fetch(&part, at),
        }
    }
}

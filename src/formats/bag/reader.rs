//! Scans the files of a bag, and then fetches single messages from them on any thread.

use super::chunk::ChunkCache;
use super::discovery::{BagFiles, Container};
use super::file::BagFile;
use super::visitor::{Location, Visitor};
use super::{mcap, ros1, sqlite, sqlite_pages};
use crate::formats::Parsed;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub struct BagReader {
    paths: Vec<PathBuf>,
    /// The open file and its index. Only one is open, since a bag may be split into thousands.
    current: Mutex<Option<(u32, Arc<BagFile>)>>,
    /// The unpacked copies of compressed files, by index. They have no name, so they stay open.
    unpacked: BTreeMap<u32, Arc<BagFile>>,
    chunks: ChunkCache,
}

impl BagReader {
    /// Shows every file to `visitor`. An unreadable file is an error only if it is the only one.
    pub fn scan(files: BagFiles, visitor: &mut dyn Visitor) -> Parsed<Self> {
        let BagFiles { parts, warnings } = files;
        for warning in warnings {
            visitor.warn(warning);
        }
        let mut unpacked = BTreeMap::new();
        for (index, (path, container)) in (0..).zip(&parts) {
            visitor.begin_file(index);
            let scanned = BagFile::open(path).and_then(BagFile::unpacked).and_then(|file| {
                let losses = scan_file(&file, *container, visitor)?;
                if file.is_unpacked {
                    unpacked.insert(index, Arc::new(file));
                }
                Ok(losses)
            });
            let losses = match scanned {
                Ok(losses) => losses,
                Err(cause) if parts.len() == 1 => return Err(cause),
                Err(cause) => vec![format!("{cause}; it is left out")],
            };
            for loss in losses {
                visitor.warn(format!("{}: {loss}", path.display()));
            }
        }
        let paths = parts.into_iter().map(|(path, _)| path).collect();
        Ok(Self { paths, current: None.into(), unpacked, chunks: ChunkCache::default() })
    }

    /// Reads the bytes of a message again, as the scan delivered them.
    pub fn fetch(&self, file_index: u32, location: Location) -> Parsed<Vec<u8>> {
        let file = self.open(file_index)?;
        match location {
            Location::Uncompressed { offset, len } => file.read(offset, len.into()),
            Location::InChunk { chunk, offset, len } => {
                let range = offset as usize..offset as usize + len as usize;
                self.chunks.read(file_index, &file, chunk, range)
            }
            Location::Row(id) => sqlite::fetch(&file, id),
            Location::Cell(offset) => sqlite_pages::fetch(&file, offset),
        }
    }

    fn open(&self, file_index: u32) -> Parsed<Arc<BagFile>> {
        if let Some(file) = self.unpacked.get(&file_index) {
            return Ok(file.clone());
        }
        let mut current = self.current.lock();
        if let Some((index, file)) = &*current
            && *index == file_index
        {
            return Ok(file.clone());
        }
        let file = Arc::new(BagFile::open(&self.paths[file_index as usize])?);
        *current = Some((file_index, file.clone()));
        Ok(file)
    }
}

/// Returns what is lost. Each loss, like the error, continues a sentence whose subject is the file.
fn scan_file(
    file: &BagFile,
    container: Container,
    visitor: &mut dyn Visitor,
) -> Parsed<Vec<String>> {
    match container {
        Container::Ros1 => Ok(ros1::scan(file, visitor)),
        Container::Mcap => Ok(mcap::scan(file, visitor)),
        Container::Sqlite => sqlite::scan(file, visitor),
        Container::Unknown => Err("is empty, or its start is damaged".into()),
    }
}

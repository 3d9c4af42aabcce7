//! Recognises a bag by its first bytes, and finds the parts of a split one.

use super::file::ZSTD_MAGIC;
use super::ros1;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Container {
    Ros1,
    Mcap,
    Sqlite,
    Unknown,
}

impl Container {
    /// The container in a file, which rosbag2 may have compressed as a whole.
    fn of(path: &Path) -> Self {
        let start = |reader: &mut dyn Read| {
            let mut start = Vec::new();
            // A file that cannot be read is unknown. The scan opens it again, and reports the error.
            _ = reader.take(16).read_to_end(&mut start);
            start
        };
        let open = || if path.is_file() { File::open(path).ok() } else { None };
        let mut bytes = open().map_or(Vec::new(), |mut file| start(&mut file));
        if bytes.starts_with(ZSTD_MAGIC)
            && let Some(mut unpacked) = open().and_then(|file| zstd::Decoder::new(file).ok())
        {
            bytes = start(&mut unpacked);
        }
        if bytes.starts_with(ros1::MAGIC) {
            Self::Ros1
        } else if bytes.starts_with(mcap::MAGIC) {
            Self::Mcap
        } else if bytes.starts_with(b"SQLite format 3\0") {
            Self::Sqlite
        } else {
            Self::Unknown
        }
    }
}

/// The files of one bag.
pub struct BagFiles {
    /// The files in order. There is at least one.
    pub(super) parts: Vec<(PathBuf, Container)>,
    pub(super) warnings: Vec<String>,
}

impl BagFiles {
    /// Returns `None` if `path` is neither a bag nor a folder with the parts of one.
    pub fn find(path: &Path) -> Option<Self> {
        if path.is_dir() {
            return Self::in_folder(path);
        }
        let container = Container::of(path);
        let is_bag = container != Container::Unknown
            || (bag_stem(path).is_some() && path.is_file() && File::open(path).is_ok());
        is_bag.then(|| Self { parts: vec![(path.into(), container)], warnings: Vec::new() })
    }

    /// The container of the first part that was recognised.
    pub fn container(&self) -> Container {
        let mut containers = self.parts.iter().map(|&(_, container)| container);
        containers.find(|&container| container != Container::Unknown).unwrap_or(Container::Unknown)
    }

    fn in_folder(folder: &Path) -> Option<Self> {
        let entries: Vec<_> = folder.read_dir().ok()?.flatten().map(|entry| entry.path()).collect();
        let mut parts: Vec<_> = entries.iter().filter(|path| bag_stem(path).is_some()).collect();
        parts.sort_by_key(|&path| (series_and_number(path), path));
        // The compressed original of a part may still lie beside its decompressed copy.
        parts.dedup_by_key(|path| bag_stem(path));

        let series_of = |path: &Path| series_and_number(path).map(|(series, _)| series);
        let series = series_of(parts.first()?);
        let is_one_series = parts.iter().all(|path| series_of(path) == series);
        let holds_nothing_else = entries.iter().all(|entry| {
            let name = entry.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            name.starts_with('.') || series.as_ref().is_some_and(|series| name.starts_with(series))
        });
        // A killed recorder leaves no metadata, but then the folder holds nothing but its parts.
        let warnings = match std::fs::read_to_string(folder.join("metadata.yaml")) {
            Ok(metadata) => missing_part_warnings(&metadata, &parts),
            Err(_) if is_one_series && holds_nothing_else => Vec::new(),
            Err(_) => return None,
        };
        let parts = parts.into_iter().map(|path| (path.clone(), Container::of(path))).collect();
        Some(Self { parts, warnings })
    }
}

fn missing_part_warnings(metadata: &str, parts: &[&PathBuf]) -> Vec<String> {
    let present: Vec<_> = parts.iter().filter_map(|path| bag_stem(path)).collect();
    let list_items = metadata.lines().filter_map(|line| line.trim().strip_prefix("- "));
    list_items
        .filter(|item| !item.contains(": "))
        .map(|item| item.trim_matches(['"', '\'']))
        .filter(|name| bag_stem(Path::new(name)).is_some_and(|stem| !present.contains(&stem)))
        .map(|name| format!("metadata.yaml lists {name}, which is absent; its frames are lost"))
        .collect()
}

/// The file's name in lower case and without its extension, if it has a bag's extension.
fn bag_stem(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let suffixes = [".zstd", ".zst", ".active"];
    let name = suffixes.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(&name);
    let (stem, extension) = name.rsplit_once('.')?;
    (matches!(extension, "mcap" | "db3" | "bag") && !stem.starts_with('.')).then(|| stem.to_owned())
}

/// Splits a name such as `walk_3.mcap` into `walk` and 3.
fn series_and_number(path: &Path) -> Option<(String, u64)> {
    let stem = bag_stem(path)?;
    let (series, number) = stem.rsplit_once('_')?;
    Some((series.to_owned(), number.parse().ok()?))
}

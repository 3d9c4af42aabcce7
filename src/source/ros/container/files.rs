//! Recognises a recording by its first bytes, and finds the parts of a split one.

use std::io::Read;
use std::path::{Path, PathBuf};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in super::super) enum Kind {
    Ros1,
    Mcap,
    Sqlite,
    /// One of those, compressed as a whole by rosbag2.
    Zstd,
    Unknown,
}

impl Kind {
    fn of(path: &Path) -> Self {
        let mut start = Vec::new();
        // Whatever cannot be read is unknown, and whoever opens it next says why.
        if path.is_file() {
            let _ = std::fs::File::open(path).and_then(|f| f.take(16).read_to_end(&mut start));
        }
        let begins = |magic: &[u8]| start.starts_with(magic);
        if begins(super::ros1::MAGIC) {
            Self::Ros1
        } else if begins(mcap::MAGIC) {
            Self::Mcap
        } else if begins(b"SQLite format 3\0") {
            Self::Sqlite
        } else if begins(super::block::ZSTD_MAGIC) && stem(path).is_some() {
            Self::Zstd
        } else {
            Self::Unknown
        }
    }
}

/// The name without its extension, if that is one of a recording.
fn stem(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let name = name.strip_suffix(".zstd").or(name.strip_suffix(".active")).unwrap_or(&name);
    let (stem, extension) = name.rsplit_once('.')?;
    (matches!(extension, "mcap" | "db3" | "bag") && !stem.starts_with('.')).then(|| stem.to_owned())
}

/// The name of the whole, and this part's number.
fn numbered(path: &Path) -> Option<(String, u64)> {
    let stem = stem(path)?;
    let (whole, number) = stem.rsplit_once('_')?;
    Some((whole.to_owned(), number.parse().ok()?))
}

/// The files of one recording, in order. There is at least one.
pub(in super::super) struct Files {
    pub parts: Vec<(PathBuf, Kind)>,
    pub warnings: Vec<String>,
}

impl Files {
    /// `None` if `path` is something else.
    pub fn find(path: &Path) -> Option<Self> {
        if !path.is_dir() {
            let kind = Kind::of(path);
            let readable = || path.is_file() && std::fs::File::open(path).is_ok();
            return (kind != Kind::Unknown || (stem(path).is_some() && readable()))
                .then(|| Self { parts: vec![(path.into(), kind)], warnings: Vec::new() });
        }
        let entries: Vec<_> = path.read_dir().ok()?.flatten().map(|entry| entry.path()).collect();
        let mut parts: Vec<_> = entries.iter().filter(|path| stem(path).is_some()).collect();
        parts.sort_by_key(|&path| (numbered(path), path));
        // Of a part that was unpacked, the compressed original may still lie beside it.
        parts.dedup_by_key(|path| stem(path));
        let whole = numbered(parts.first()?).map(|(whole, _)| whole);
        let one_series = parts.iter().all(|path| numbered(path).map(|(whole, _)| whole) == whole);
        // A killed recorder leaves no metadata, but then the folder holds nothing but its parts.
        let metadata = std::fs::read_to_string(path.join("metadata.yaml")).ok();
        let bare = entries.iter().all(|entry| {
            let name = entry.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            name.starts_with('.') || whole.as_ref().is_some_and(|whole| name.starts_with(whole))
        });
        if metadata.is_none() && !(one_series && bare) {
            return None;
        }

        let present: Vec<_> = parts.iter().filter_map(|path| stem(path)).collect();
        let listed = metadata.iter().flat_map(|text| text.lines());
        let listed = listed.filter_map(|line| line.trim().strip_prefix("- "));
        let warnings = listed
            .filter(|name| !name.contains(": "))
            .map(|name| name.trim_matches(['"', '\'']))
            .filter(|name| stem(Path::new(name)).is_some_and(|stem| !present.contains(&stem)))
            .map(|name| format!("metadata.yaml lists {name}, which is absent; its frames are lost"))
            .collect();
        let parts = parts.into_iter().map(|path| (path.clone(), Kind::of(path))).collect();
        Some(Self { parts, warnings })
    }
}

//! Finds files by name whatever its case, since recordings pass through case-insensitive systems.

use crate::source::SourceError;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

/// The entries of one folder.
#[derive(Clone)]
pub struct Folder {
    pub path: PathBuf,
    /// The paths, by their names in lower case.
    entries: BTreeMap<String, PathBuf>,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self, SourceError> {
        let listed = std::fs::read_dir(path).and_then(|entries| {
            entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>()
        });
        let mut paths = listed.map_err(|cause| SourceError::Open { path: path.into(), cause })?;
        // Of names that differ only in case, the one in lower case sorts last, and so is kept.
        paths.sort();
        let entries = paths.into_iter().map(|path| (lower_case_name(&path), path)).collect();
        Ok(Self { path: path.to_owned(), entries })
    }

    /// The entry whose name in lower case is `name`.
    pub fn find(&self, name: &str) -> Option<&Path> {
        self.entries.get(name).map(PathBuf::as_path)
    }

    /// The first entry that is not hidden and whose name in lower case satisfies `wanted`.
    pub fn find_by(&self, wanted: impl Fn(&str) -> bool) -> Option<&Path> {
        self.entries()
            .find(|(name, _)| !name.starts_with('.') && wanted(name))
            .map(|(_, path)| path)
    }

    /// The entry called `name` in this folder, or else in the one above.
    pub fn find_here_or_above(&self, name: &str) -> Option<PathBuf> {
        let find = |folder: &Self| folder.find(name).map(Path::to_owned);
        find(self)
            .or_else(|| self.aliases().find_map(|path| find(&Self::open(path.parent()?).ok()?)))
    }

    /// The entry called `name`, or the path that it should have.
    pub fn path_of(&self, name: &str) -> PathBuf {
        self.find(name).map_or_else(|| self.path.join(name), Path::to_owned)
    }

    /// The folder called `name` in this one.
    pub fn child(&self, name: &str) -> Result<Self, SourceError> {
        Self::open(&self.path_of(name))
    }

    /// Each name in lower case, with its path.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.entries.iter().map(|(name, path)| (name.as_str(), path.as_path()))
    }

    /// What it holds, in words: its commonest kinds of file, and its first few folders.
    pub fn summary(&self) -> String {
        const MAX_NAMED: usize = 5;
        let mut folders = Vec::new();
        let mut counts = BTreeMap::new();
        for (name, path) in self.entries().filter(|(name, _)| !name.starts_with('.')) {
            match name.rsplit_once('.') {
                _ if path.is_dir() => folders.push(format!("{name}/")),
                Some((_, extension)) => *counts.entry(extension).or_insert(0) += 1,
                None => *counts.entry("").or_insert(0) += 1,
            }
        }
        let mut kinds = Vec::new();
        while let Some((&extension, &count)) = counts.iter().max_by_key(|&(_, count)| count) {
            counts.remove(extension);
            kinds.push(format!("{count} .{extension} file(s)").replace(" . ", " other "));
            if kinds.len() == MAX_NAMED {
                break;
            }
        }
        if folders.len() > MAX_NAMED {
            let others = folders.split_off(MAX_NAMED).len();
            folders.push(format!("{others} more folder(s)"));
        }
        match [folders, kinds].concat() {
            parts if parts.is_empty() => "is empty".into(),
            parts => format!("holds {}", parts.join(", ")),
        }
    }

    /// Its absolute path as given, then with links and `..` resolved. The data set may be named
    /// by either.
    pub fn aliases(&self) -> impl Iterator<Item = PathBuf> {
        let given = std::path::absolute(&self.path).ok().filter(|path| path.file_name().is_some());
        given.into_iter().chain(self.path.canonicalize())
    }
}

pub fn lower_case_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Resolves the relative paths in a list, ignoring case. It reads each folder at most once.
pub struct PathResolver<'a> {
    root: &'a Path,
    folders: HashMap<PathBuf, Option<Folder>>,
}

impl<'a> PathResolver<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self { root, folders: HashMap::new() }
    }

    /// The file that `listed` refers to, if it exists.
    pub fn resolve(&mut self, listed: &str) -> Option<PathBuf> {
        let listed = PathBuf::from(listed.replace('\\', "/"));
        let exact = self.root.join(&listed);
        if exact.exists() {
            return Some(exact);
        }
        listed.components().try_fold(self.root.to_owned(), |parent, part| {
            let exact = parent.join(part);
            if exact.exists() {
                return Some(exact);
            }
            let folder = self.folders.entry(parent).or_insert_with_key(|p| Folder::open(p).ok());
            folder.as_ref()?.find(&lower_case_name(&exact)).map(Path::to_owned)
        })
    }
}

//! Checks on the paths that a command is given, made before it writes anything.

use super::usage::BadUsage;
use std::path::{Component, Path, PathBuf};

/// The extensions of the recordings that are files and not folders.
pub const RECORDING_EXTENSIONS: &[&str] = &["bag", "db3", "mcap", "mkv", "sens", "zstd"];

/// The files that `export` writes into a run's folder if no output is named.
pub const DEFAULT_EXPORTS: [&str; 2] = ["cloud.ply", "mesh.ply"];

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    extensions.iter().any(|known| path.extension().is_some_and(|e| e.eq_ignore_ascii_case(known)))
}

/// Refuses an output that is also an input, or another output.
pub fn check_distinct<'a>(
    inputs: impl IntoIterator<Item = &'a PathBuf>,
    outputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<(), BadUsage> {
    let resolved = |path: &PathBuf| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    let mut taken: Vec<_> = inputs.into_iter().map(resolved).collect();
    for path in outputs {
        if taken.contains(&resolved(path)) {
            return Err(BadUsage(format!("{} is given twice: choose another", path.display())));
        }
        taken.push(resolved(path));
    }
    Ok(())
}

/// Refuses an output that has no folder to go in, or that exists and may not be replaced.
pub fn check_free(path: &Path, replace: bool) -> anyhow::Result<()> {
    let shown = path.display();
    let folder = path.parent().filter(|parent| parent != &Path::new(""));
    anyhow::ensure!(!path.is_dir(), "{shown} is a folder: give the name of a file");
    anyhow::ensure!(
        replace || !path.is_file(),
        "{shown} is already there: choose another name, or pass --force"
    );
    anyhow::ensure!(folder.is_none_or(Path::is_dir), "{shown} cannot be written: make its folder");
    Ok(())
}

/// Whether `path`, which need not exist yet, is `root` or lies under it.
pub fn lies_in(path: &Path, root: &Path) -> bool {
    // Components are resolved one by one, since `..` can lead out of a folder that is yet to be made.
    let mut reached = PathBuf::new();
    for part in std::path::absolute(path).unwrap_or_default().components() {
        match part {
            Component::ParentDir => _ = reached.pop(),
            part => reached.push(part),
        }
        reached = reached.canonicalize().unwrap_or(reached);
    }
    root.canonicalize().is_ok_and(|root| reached.starts_with(root))
}

//! Writes a folder whole or not at all.

use anyhow::{Context, bail};
use bundleflow::output::{RecordingError, Unfinished};
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

/// Has `fill` make a temporary folder, which then becomes `out`. That must be new or empty.
pub fn write_whole_folder<T>(
    out: &Path,
    fill: impl FnOnce(&Path) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let failure = || format!("cannot write {}", out.display());
    // A path such as `new/../old` resolves only once its parents exist.
    out.parent().map(fs::create_dir_all).transpose().with_context(failure)?;
    match fs::read_dir(out).map(|mut entries| entries.next().is_none()) {
        Err(absent) if absent.kind() == ErrorKind::NotFound => {
            let partial = Unfinished::beside(out.components().as_path());
            let filled = fill(partial.path())?;
            partial.rename_to(out).with_context(failure)?;
            Ok(filled)
        }
        // An empty folder may be a mount point, or some shell's current folder, so it stays.
        Ok(true) => {
            let partial = Unfinished::beside(&out.join("recording"));
            let filled = fill(partial.path())?;
            for entry in fs::read_dir(partial.path())?.collect::<Result<Vec<_>, _>>()? {
                fs::rename(entry.path(), out.join(entry.file_name())).with_context(failure)?;
            }
            Ok(filled)
        }
        Ok(false) => bail!(RecordingError::NotEmpty(out.into())),
        Err(cause) => bail!("cannot use {}: {cause}; give a new or empty folder", out.display()),
    }
}

//! Files that appear whole or not at all.

use super::OutputError;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

/// Writes beside `path` and then renames, so that a full disk leaves no torn file under that name.
pub(super) fn write_whole(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), OutputError> {
    // Renaming would put a file in the place of a link, or of a device such as /dev/stdout.
    let is_plain = !fs::symlink_metadata(path).is_ok_and(|found| !found.is_file());
    let mut partial = path.as_os_str().to_owned();
    partial.push(if is_plain { ".partial" } else { "" });
    let written = File::create(&partial).map(BufWriter::new).and_then(|mut file| {
        fill(&mut file)?;
        file.flush()?;
        if is_plain { fs::rename(&partial, path) } else { Ok(()) }
    });
    if written.is_err() && is_plain {
        _ = fs::remove_file(&partial);
    }
    written.map_err(|cause| OutputError::Write { path: path.into(), cause })
}

/// Writes text. A file that is there is replaced, but only by a whole one.
pub fn write_text(path: impl AsRef<Path>, text: &str) -> Result<(), OutputError> {
    write_whole(path.as_ref(), |file| file.write_all(text.as_bytes()))
}

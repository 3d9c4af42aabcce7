//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

/// Writes beside `path` and then renames, so that a full disk leaves no torn file under that name.
pub(crate) fn write_atomically(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    // Renaming would put a file in the place of a link, or of a device such as /dev/stdout.
    let is_plain = !fs::symlink_metadata(path).is_ok_and(|found| !found.is_file());
    let mut partial = path.as_os_str().to_owned();
    partial.push(if is_plain { ".partial" } else { "" });
    let written = File::create(&partial).map(BufWriter::new).and_then(|mut file| {
        fill(&mut file)?;
        let file = file.into_inner()?;
        if is_plain { file.sync_all().and_then(|()| fs::rename(&partial, path)) } else { Ok(()) }
    });
    if written.is_err() && is_plain {
        _ = fs::remove_file(&partial);
    }
    written
}

//! Atomic writes: a file is written under a temporary name beside its path, synced, and renamed.
//! A crash or a full disk thus leaves either the earlier file or the new one, never a torn one.

use parking_lot::Mutex;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

/// Appended to a file's name while it is being written.
pub(crate) const PARTIAL_SUFFIX: &str = ".partial";
const BUFFER_BYTES: usize = 1 << 20;

/// The path of every [`Unfinished`] that is alive.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// A file or folder that is being written. It is removed when this is dropped, unless it was kept.
#[derive(Debug)]
pub struct Unfinished(PathBuf);

impl Unfinished {
    /// Takes charge of `path`, which need not exist yet.
    pub fn new(path: PathBuf) -> Self {
        UNFINISHED.lock().push(path.clone());
        Self(path)
    }

    /// A name beside `path` that no other process uses, to write to before [`Self::rename_to`].
    pub fn beside(path: &Path) -> Self {
        Self::with_suffix(path, &format!(".{}{PARTIAL_SUFFIX}", std::process::id()))
    }

    fn with_suffix(path: &Path, suffix: &str) -> Self {
        let mut partial = path.as_os_str().to_owned();
        partial.push(suffix);
        Self::new(partial.into())
    }

    /// Where to write.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Leaves what was written where it is.
    pub fn keep(self) {
        self.release();
    }

    /// Syncs it if it is a file, and puts it in the place of whatever is at `path`.
    pub fn rename_to(self, path: &Path) -> io::Result<()> {
        if self.0.is_file() {
            File::options().append(true).open(&self.0)?.sync_all()?;
        }
        fs::rename(&self.0, path)?;
        // Syncing the folder makes the rename survive a power cut. Where a system cannot do that,
        // the worst outcome is the earlier file, so a failure is ignored.
        _ = File::open(path.with_file_name(".")).and_then(|folder| folder.sync_all());
        self.keep();
        Ok(())
    }

    /// Removes all that is unfinished, and keeps any more from being begun or kept. It is for a
    /// program that exits next.
    pub fn remove_all_for_exit() {
        let paths = UNFINISHED.lock();
        paths.iter().for_each(|path| remove(path));
        std::mem::forget(paths);
    }

    /// Returns whether the path was still unfinished.
    fn release(&self) -> bool {
        let mut paths = UNFINISHED.lock();
        let place = paths.iter().position(|path| *path == self.0);
        place.map(|place| paths.swap_remove(place)).is_some()
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if self.release() {
            remove(&self.0);
        }
    }
}

fn remove(path: &Path) {
    // Another thread may still be adding files to a folder.
    for _ in 0..10 {
        if !path.is_dir() || fs::remove_dir_all(path).is_ok() {
            break;
        }
    }
    _ = fs::remove_file(path);
}

/// A buffered file that replaces its path on [`Self::commit`], and is removed if dropped before.
pub(crate) struct AtomicFile {
    path: PathBuf,
    writer: BufWriter<File>,
    partial: Unfinished,
}

impl AtomicFile {
    /// Whatever is at `path`, even a link, stays untouched until the commit replaces it.
    pub fn create(path: &Path) -> io::Result<Self> {
        let partial = Unfinished::with_suffix(path, PARTIAL_SUFFIX);
        let writer = match File::create(partial.path()) {
            Ok(file) => BufWriter::with_capacity(BUFFER_BYTES, file),
            Err(error) => {
                // Whatever is in the way is not ours to remove.
                partial.keep();
                return Err(error);
            }
        };
        Ok(Self { path: path.into(), writer, partial })
    }

    /// Opens this file for reading. The handle sees all that was written once it is committed, and
    /// still does after another file has taken the name.
    pub fn reader(&self) -> io::Result<File> {
        File::open(self.partial.path())
    }

    pub fn commit(mut self) -> io::Result<()> {
        self.writer.flush()?;
        self.partial.rename_to(&self.path)
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

/// Writes a file with `fill`, atomically. A link, or a device such as `/dev/stdout`, is written
/// through instead, since a rename would replace it with a plain file.
pub(crate) fn write_atomically(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    if fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()) {
        let mut writer = BufWriter::new(File::create(path)?);
        fill(&mut writer)?;
        return writer.flush();
    }
    let mut file = AtomicFile::create(path)?;
    fill(&mut file)?;
    file.commit()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_only_the_earlier_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        write_atomically(&path, |out| out.write_all(b"earlier")).unwrap();
        let failed = write_atomically(&path, |out| {
            out.write_all(b"torn")?;
            out.flush()?;
            Err(io::ErrorKind::StorageFull.into())
        });
        assert_eq!(failed.unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(fs::read(&path).unwrap(), b"earlier");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_reader_keeps_its_file_after_the_name_is_taken() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let mut file = AtomicFile::create(&path).unwrap();
        let reader = file.reader().unwrap();
        file.write_all(b"first").unwrap();
        assert!(!path.exists());
        file.commit().unwrap();
        write_atomically(&path, |out| out.write_all(b"second")).unwrap();
        assert_eq!(io::read_to_string(reader).unwrap(), "first");
        assert_eq!(fs::read(&path).unwrap(), b"second");
    }

    #[cfg(unix)]
    #[test]
    fn a_link_is_written_through() {
        let folder = tempfile::tempdir().unwrap();
        let [link, target] = ["link", "target"].map(|name| folder.path().join(name));
        std::os::unix::fs::symlink(&target, &link).unwrap();
        write_atomically(&link, |out| out.write_all(b"text")).unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(&target).unwrap(), b"text");
    }
}

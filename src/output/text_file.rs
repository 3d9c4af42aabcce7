//! Writes a text file atomically.

use super::error::{OutputError, writing};
use crate::util::atomic::write_atomically;
use std::path::Path;

/// Writes `text` atomically, so that an existing file is only ever replaced by a complete one.
#[doc(hidden)]
pub fn write_text(path: impl AsRef<Path>, text: &str) -> Result<(), OutputError> {
    write_atomically(path.as_ref(), |file| file.write_all(text.as_bytes()))
        .map_err(writing(path.as_ref()))
}

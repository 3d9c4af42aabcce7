//! What is made of a finished run: its surface, that with a texture, and sets of posed photos.

mod error;
mod frames;
mod fusion;
mod photo_set;

pub use error::ScanError;
pub use frames::Scan;
pub use fusion::Reconstruction;
pub use photo_set::PhotoSetKind;

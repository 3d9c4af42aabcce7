//! File and message formats. Readers and writers here take and return plain values.

pub mod bag;
pub mod bytes;
pub mod colmap;
pub mod g2o;
pub mod glb;
pub mod matroska;
pub mod nerfstudio;
pub mod obj;
pub mod ply;
pub mod ros;
pub mod yaml;

/// The result of parsing untrusted bytes. The error says what is wrong with them, for the user.
pub type Parsed<T> = Result<T, String>;

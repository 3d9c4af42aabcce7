//! The result of parsing a bag's bytes.

/// Bytes that are not what they should be, in words.
pub(super) type Parsed<T> = Result<T, String>;

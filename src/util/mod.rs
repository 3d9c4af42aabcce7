//! Plumbing that knows nothing of SLAM.

pub(crate) mod atomic;
pub(crate) mod columns;
#[cfg(test)]
pub(crate) mod properties;
pub(crate) mod settings;
#[cfg(any(feature = "cuda", has_realsense))]
pub(crate) mod shared_library;
pub(crate) mod text;

/// The value that `share` of the others lie below, if there is any.
pub(crate) fn quantile(values: impl Iterator<Item = f32>, share: f32) -> Option<f32> {
    let mut values = Vec::from_iter(values);
    let rank = (share * values.len().checked_sub(1)? as f32).round() as usize;
    Some(*values.select_nth_unstable_by(rank, f32::total_cmp).1)
}

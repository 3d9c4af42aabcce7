//! Plumbing that knows nothing of SLAM.

pub(crate) mod atomic;
pub(crate) mod columns;
pub(crate) mod instruction_set;
pub(crate) mod parallel;
#[cfg(test)]
pub(crate) mod properties;
pub(crate) mod settings;
#[cfg(any(feature = "cuda", has_realsense))]
pub(crate) mod shared_library;
pub(crate) mod text;

pub(crate) use instruction_set::on_simd;

/// The value that `share` of the others lie below, if there is any.
pub(crate) fn quantile(values: impl Iterator<Item = f32>, share: f32) -> Option<f32> {
    let (given, mut values) = (values, Vec::new());
    values.reserve(given.size_hint().1.unwrap_or(0));
    values.extend(given);
    let rank = (share * values.len().checked_sub(1)? as f32).round() as usize;
    Some(*values.select_nth_unstable_by(rank, f32::total_cmp).1)
}

/// Sorts by a number of each item, least first and stably.
///
/// `sort_by` is compiled anew for each caller, and `sort_by_cached_key` once for each type of key. So
/// the crate prefers that, even for a cheap key.
pub(crate) fn sort_by_value<T>(items: &mut [T], value: impl Fn(&T) -> f64) {
    items.sort_by_cached_key(|item| {
        // These bits are in the order of `f64::total_cmp`.
        let bits = value(item).to_bits().cast_signed();
        if bits < 0 { bits ^ i64::MAX } else { bits }
    });
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn sorting_by_value_is_the_stable_total_order(values: Vec<f64>) {
        let mut ours = Vec::from_iter(values.iter().chain(&values).copied().enumerate());
        let mut plain = ours.clone();
        sort_by_value(&mut ours, |own| own.1);
        plain.sort_by(|a, b| a.1.total_cmp(&b.1));
        assert_eq!(ours, plain);
    }
}

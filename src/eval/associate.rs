//! Data association of two streams by timestamp.

use crate::geometry::Stamp;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

/// The largest difference at which the TUM RGB-D benchmark pairs two stamps.
pub const MAX_DIFF_S: f64 = 0.02;

/// The TUM benchmark's rule: closest pairs first, each stamp used once, ties to the earlier.
///
/// The stamps of both streams must increase strictly. Returns indices into them, in the order of
/// `first`.
pub(crate) fn associate(
    first: impl IntoIterator<Item = Stamp>,
    second: impl IntoIterator<Item = Stamp>,
    max_diff_s: f64,
) -> Vec<(usize, usize)> {
    /// A stamp, its stream, and its index there.
    type Entry = (Stamp, usize, usize);
    let max_diff_ns = (max_diff_s * 1e9).round() as u64;
    let candidate = |(early, late): (&Entry, &Entry)| {
        let diff_ns = early.0.nanos.abs_diff(late.0.nanos);
        (early.1 != late.1 && diff_ns <= max_diff_ns).then_some(Reverse((diff_ns, *early, *late)))
    };

    // The closest pair is always two neighbours among the unused stamps of both streams, so the
    // cost does not grow with `max_diff_s`.
    let mut unused: BTreeSet<Entry> = (first.into_iter().enumerate().map(|(i, at)| (at, 0, i)))
        .chain(second.into_iter().enumerate().map(|(i, at)| (at, 1, i)))
        .collect();
    let mut candidates: BinaryHeap<_> =
        unused.iter().zip(unused.iter().skip(1)).filter_map(candidate).collect();
    let mut pairs = Vec::new();
    while let Some(Reverse((_, early, late))) = candidates.pop() {
        if unused.contains(&early) && unused.contains(&late) {
            unused.remove(&early);
            unused.remove(&late);
            pairs.push(if early.1 == 0 { (early.2, late.2) } else { (late.2, early.2) });
            let neighbours = unused.range(..early).next_back().zip(unused.range(late..).next());
            candidates.extend(neighbours.and_then(candidate));
        }
    }
    pairs.sort_unstable();
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::btree_set;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn by_definition(first: &[Stamp], second: &[Stamp], max_ns: u64) -> Vec<(usize, usize)> {
        let mut all: Vec<_> = (0..first.len())
            .flat_map(|i| (0..second.len()).map(move |j| (i, j)))
            .map(|(i, j)| (first[i].nanos.abs_diff(second[j].nanos), i, j))
            .filter(|&(diff, ..)| diff <= max_ns)
            .collect();
        all.sort_unstable();
        let mut pairs: Vec<(usize, usize)> = Vec::new();
        for (_, i, j) in all {
            if pairs.iter().all(|&(a, b)| a != i && b != j) {
                pairs.push((i, j));
            }
        }
        pairs.sort_unstable();
        pairs
    }

    /// The stamps lie close together, so that many differences tie.
    fn stream() -> impl Strategy<Value = Vec<Stamp>> {
        btree_set(0..120i64, 0..40).prop_map(|all| all.into_iter().map(Stamp::from_nanos).collect())
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(0),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn equals_sorting_every_pair_even_with_ties(first in stream(), second in stream()) {
            for max_ns in [0, 2, 7, 1000] {
                let pairs = associate(first.clone(), second.clone(), max_ns as f64 * 1e-9);
                prop_assert_eq!(pairs, by_definition(&first, &second, max_ns));
            }
        }
    }
}

//! How property tests are run.

use proptest::test_runner::{Config, RngSeed};

/// So many cases from a fixed seed, so that a failure repeats.
pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}

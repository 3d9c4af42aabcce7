//! The methods of tracking on one or two frames, outside a run.

mod features;
mod pair_flow;
mod prepare;

pub use features::{Feature, FeatureMatch, PairMatch, features, pair_match};
pub use pair_flow::{PairFlow, Seed, pair_flow};

//! Trajectories, and their errors against a reference.

mod associate;
mod metrics;
mod trajectory;

pub use crate::util::text::TextError;
pub use associate::MAX_DIFF_S;
pub(crate) use associate::associate;
pub use metrics::{EvalError, Evaluation, GAP_IN_STEPS, PosePair, Statistics, evaluate};
pub use trajectory::Trajectory;

//! Trajectories, their file formats, and their errors against a reference (ATE and RPE).

mod associate;
mod metrics;
mod stamped_rows;
mod trajectory;

pub use crate::util::text::TextError;
pub use associate::MAX_DIFF_S;
pub(crate) use associate::associate;
pub use metrics::{EvalError, Evaluation, GAP_IN_STEPS, PosePair, Statistics, evaluate};
pub(crate) use stamped_rows::{TimeUnit, in_time_order};
pub use trajectory::Trajectory;

//! The IMU. `docs/imu.md` has the model and its sources.
//!
//! - `stream` keeps the readings, without those that are frozen or saturated.
//! - `mounting` says how readings map to the camera's axes and clock, and `alignment` tests that
//!   against the camera's own motion, and mends it.
//! - `preintegration` sums the readings between two moments.
//! - `filter` is the Kalman filter that predicts each frame, and `fusion` decides when to believe it.
//! - `chain` is the IMU's cost over the poses of a window.

mod alignment;
mod chain;
mod fault;
mod filter;
mod fusion;
mod mounting;
mod navigation;
mod preintegration;
mod settings;
mod stream;
#[cfg(test)]
mod tests;

pub(crate) use chain::{InertialChain, InertialRecord};
pub use fusion::ImuEstimate;
pub(crate) use fusion::{Forecast, Inertial};
pub(crate) use navigation::Navigation;
pub use settings::ImuSettings;
pub(crate) use stream::{ImuStream, MAX_OFFSET_S};

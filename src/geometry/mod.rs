//! Poses, timestamps, camera models, the sensor's noise and the rigid fit.

mod calibration;
mod imu;
mod lens;
mod noise;
mod pinhole;
mod pose;
#[cfg(test)]
mod properties;
mod rectification;
mod rigid_fit;
mod size;
mod stamp;

pub use calibration::{Calibration, CalibrationError, DepthCamera};
pub use imu::{ImuCalibration, ImuNoise, ImuSample};
pub use lens::{Intrinsics, LensModel};
pub(crate) use noise::DepthNoise;
pub use noise::NoiseSettings;
pub(crate) use pinhole::Pinhole;
pub use pose::Pose;
pub(crate) use pose::{Rigid, Vec3, adjoint, exp, log};
pub(crate) use rectification::Rectification;
pub(crate) use rigid_fit::RigidFit;
pub use size::Size;
pub use stamp::Stamp;

//! Poses, timestamps, camera models, the sensor model with its noise, and the rigid fit.

mod calibration;
mod imu;
mod lens;
mod noise;
mod odometry;
mod pinhole;
mod pose;
#[cfg(test)]
mod properties;
mod rectification;
mod rigid_fit;
mod sensor;
mod size;
mod stamp;

pub(crate) use calibration::{BIAS_COLUMNS, BIAS_ROWS, MAX_TIMING_S};
pub use calibration::{Calibration, CalibrationError, DepthCamera, Timing};
pub(crate) use imu::GRAVITY_M_PER_S2;
pub use imu::{ImuCalibration, ImuNoise, ImuSample};
pub use lens::{Intrinsics, LensModel};
pub(crate) use noise::DepthNoise;
pub use noise::NoiseSettings;
pub use odometry::{OdometryCalibration, OdometrySample};
pub(crate) use pinhole::Pinhole;
pub use pose::Pose;
pub(crate) use pose::{Rigid, Vec3, adjoint, exp, log, twist};
pub(crate) use rectification::Rectification;
pub(crate) use rigid_fit::RigidFit;
pub(crate) use sensor::{
    CameraMotion, PARAMETERS, Part, SHARED_PARAMETERS, SensorModel, bias_nodes,
};
pub use size::Size;
pub use stamp::Stamp;

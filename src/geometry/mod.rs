//! Camera models, poses, the rigid fit and the depth-noise model.

mod camera;
mod lens;
mod noise;
mod pose;
mod rigid_fit;

pub(crate) use camera::Pinhole;
pub use camera::{Calibration, CalibrationError, DepthCamera, Size};
pub use lens::{Intrinsics, LensModel};
pub use noise::NoiseSettings;
pub use pose::{Pose, Stamp};
pub(crate) use pose::{Rigid, Vec3, adjoint, exp, log};
pub(crate) use rigid_fit::RigidFit;

//! The groups of flags that several commands share.

mod calibration;
mod camera;
mod recording;
mod settings;
mod topics;
mod tracking;
pub mod values;

pub use camera::CameraFlags;
pub use recording::RecordingFlags;
pub use settings::{BackendFlags, MethodFlags, SettingsFlags, apply_config, defaults_for};
pub use topics::TopicFlags;
pub use tracking::{DepthChoice, TrackingFlags};

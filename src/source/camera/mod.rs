//! Live cameras.
//!
//! A [`Driver`] only lists devices and hands over what they measure. All else is written once,
//! above it: choosing a mode, mending the clock, pairing, counting drops and reconnecting.

mod choose;
mod clock;
mod driver;
mod error;
mod live;
mod pairing;
mod reader;
#[cfg(feature = "realsense")]
mod realsense;
mod session;

pub use super::camera_report::{CameraReport, StreamReport};
pub use super::raw::{Domain, Stream};
pub use choose::{Preset, Request};
pub use driver::{Camera, Control, Device, Driver, Mode, Plan, Sample, Started};
pub use error::CameraError;
pub use live::{Event, Live, Opened, open};

use std::path::Path;
use std::sync::Arc;

/// The driver of RealSense cameras. With a `bag`, its one device is the SDK's playback of that file.
pub fn realsense(bag: Option<&Path>) -> Result<Arc<dyn Driver>, CameraError> {
    #[cfg(feature = "realsense")]
    return Ok(Arc::new(realsense::RealSense::new(bag)?));
    #[cfg(not(feature = "realsense"))]
    Err(CameraError::NotBuilt { bag: bag.map(Into::into) })
}

/// Whether an SDK serves bindings that were made for another version. Each is major, minor, patch.
#[doc(hidden)]
pub fn check_sdk(installed: [u32; 3], bindings: [u32; 3]) -> Result<(), CameraError> {
    if installed[0] == bindings[0] && installed[1] >= bindings[1] {
        Ok(())
    } else {
        Err(CameraError::Version { installed: dotted(installed), bindings: dotted(bindings) })
    }
}

fn dotted([major, minor, patch]: [u32; 3]) -> String {
    format!("{major}.{minor}.{patch}")
}

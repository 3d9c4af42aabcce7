//! Live cameras.
//!
//! A [`Driver`] only lists devices and delivers their samples. Everything else is common to all
//! drivers: choosing a mode, correcting stamps, pairing colour with depth, counting drops and
//! reconnecting.
//!
//! ```text
//! driver -> reader thread -> session thread (clock, pairing, rates) -> Live, which is the Source
//! ```

mod clock;
mod driver;
mod error;
mod imu;
mod live;
mod pairing;
mod rates;
mod reader;
#[cfg(has_realsense)]
mod realsense;
mod recovery;
mod request;
mod sdk_version;
mod session;

pub use super::camera_report::{CameraReport, StreamReport};
pub use super::raw::{Domain, Stream};
pub use driver::{Camera, Control, Device, Driver, Mode, Plan, Preset, Sample, Started};
pub use error::CameraError;
pub use live::{Live, Opened, open};
pub use request::Request;
#[doc(hidden)]
pub use sdk_version::check_sdk;
pub use session::Event;

use std::path::Path;
use std::sync::Arc;

/// The driver of RealSense cameras. With a `bag`, its one device is the SDK's playback of that file.
pub fn realsense(bag: Option<&Path>) -> Result<Arc<dyn Driver>, CameraError> {
    #[cfg(has_realsense)]
    return Ok(Arc::new(realsense::RealSense::new(bag)?));
    #[cfg(not(has_realsense))]
    Err(CameraError::NotBuilt { bag: bag.map(Into::into) })
}

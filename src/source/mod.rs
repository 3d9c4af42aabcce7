//! Where frames come from: data sets, ROS and RealSense bags, live cameras and generated scenes.
//!
//! Each of them is a [`Source`]. [`open`] recognises a recording's format from its path, and
//! [`camera::open`] opens a camera.

// The trait, its values and its errors.
mod bag_fault;
mod camera_report;
mod error;
mod interface;
mod raw;
mod stream;

// What the sources share.
mod calibration;
mod checks;
mod pixels;
mod recorded;
mod sdk;
mod units;
mod unpaired;

// The sources. A new data set goes in `datasets`.
pub mod camera;
mod datasets;
mod generated;
mod ros;

// Chooses the source for a path.
mod detect;

pub use bag_fault::BagFault;
pub(crate) use calibration::CalibrationFile;
pub use calibration::{CalibrationOverride, CameraModel, Unknown, read_calibration};
pub(crate) use checks::off_centre_warnings;
pub use detect::{frame_stamps, open, open_topics, recognise, reference, survey};
pub use error::SourceError;
pub use generated::Generated;
pub(crate) use interface::ImageToCome;
pub use interface::{PendingFrame, Source, SourceInfo};
pub use raw::{Raw, RawCalibration};
pub use ros::{ImageMessage, MessageError, MessageLens, Topics};
pub use stream::{StreamInfo, StreamKind};
pub use units::{measured_depths, raw_depth, rescale_depth};

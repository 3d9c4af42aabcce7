//! The traits that a camera's driver implements, and the values that they exchange.

use super::{CameraError, Domain, Stream};
use crate::geometry::{Calibration, ImuCalibration, Size};
use crate::source::{Raw, RawCalibration};
use std::fmt;
use std::time::Duration;

/// Finds and opens cameras.
pub trait Driver: Send + Sync {
    /// The name and version of the SDK that it uses.
    fn version(&self) -> String;

    /// The devices that are plugged in now.
    fn devices(&self) -> Result<Vec<Device>, CameraError>;

    /// Starts the streams of `plan`. Dropping the camera stops them.
    fn open(&self, plan: &Plan) -> Result<(Box<dyn Camera>, Started), CameraError>;

    /// Resets the hardware of a device that opens but stays silent. It may then vanish for a while.
    fn reset(&self, _serial: &str) -> Result<(), CameraError> {
        Ok(())
    }
}

/// A camera that is streaming.
pub trait Camera {
    /// Returns the samples that have arrived, each stream in order, or none after `timeout`. It may
    /// repeat samples, and may block for longer, since it has a thread of its own. An error means
    /// that the camera is gone.
    fn wait(&mut self, timeout: Duration) -> Result<Vec<Sample>, CameraError>;

    /// A fault that does not stop the images, such as a failed IMU. It is polled after each wait.
    fn warning(&mut self) -> Option<String> {
        None
    }
}

/// A resolution and rate at which a stream can run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mode {
    /// Which stream.
    pub stream: Stream,
    /// The size of its images; 0x0 for the IMU.
    pub size: Size,
    /// Samples a second.
    pub rate_hz: u32,
}

impl Mode {
    /// A mode, for a [`Driver`] to offer.
    pub const fn new(stream: Stream, size: Size, rate_hz: u32) -> Self {
        Self { stream, size, rate_hz }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {} Hz", self.size, self.rate_hz)
    }
}

/// A camera that is plugged in.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Device {
    /// Its model, such as "Intel RealSense D435".
    pub name: String,
    /// Its serial number.
    pub serial: String,
    /// The version of its firmware.
    pub firmware: Option<String>,
    /// The USB version of its link, such as "3.2".
    pub usb: Option<String>,
    /// The modes that it offers on that link.
    pub modes: Vec<Mode>,
    /// Whether it plays a file, so that silence is its end and not a fault.
    pub is_playback: bool,
}

impl Device {
    /// Whether its link is slower than USB 3, and so offers fewer modes.
    pub(super) fn has_slow_link(&self) -> bool {
        !self.is_playback && self.usb.as_ref().is_some_and(|usb| usb.starts_with(['1', '2']))
    }

    /// The modes of one stream, as in "640x480 at 15, 30 Hz; 1280x720 at 6 Hz".
    pub fn describe_modes(&self, stream: Stream) -> String {
        describe_modes(self.modes.iter().filter(|mode| mode.stream == stream).copied().collect())
    }
}

pub(super) fn describe_modes(mut modes: Vec<Mode>) -> String {
    modes.sort_by_key(|mode| (mode.size.width, mode.size.height, mode.rate_hz));
    modes.dedup();
    let sizes = modes.chunk_by(|a, b| a.size == b.size).map(|same_size| {
        let rates: Vec<_> = same_size.iter().map(|mode| mode.rate_hz.to_string()).collect();
        let size = if same_size[0].size.area() > 0 {
            format!("{} at ", same_size[0].size)
        } else {
            "".into()
        };
        format!("{size}{} Hz", rates.join(", "))
    });
    sizes.collect::<Vec<_>>().join("; ")
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (serial {}", self.name, self.serial)?;
        match &self.usb {
            _ if self.is_playback => write!(f, ", played from a file)"),
            Some(usb) => write!(f, ", on USB {usb})"),
            None => write!(f, ")"),
        }
    }
}

/// The manufacturer's depth presets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preset {
    /// Clean edges, for general use.
    Default,
    /// Sparser depth, with fewer outliers.
    HighAccuracy,
    /// Denser depth, with more outliers.
    HighDensity,
    /// Between those two.
    MediumDensity,
}

/// A setting of the camera itself.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Control {
    /// The manufacturer's depth preset.
    Preset(Preset),
    /// Whether the projector lights the scene.
    Emitter(bool),
    /// The colour camera's exposure, or `None` for automatic.
    ColourExposure(Option<Duration>),
    /// The infrared cameras' exposure, or `None` for automatic.
    DepthExposure(Option<Duration>),
    /// Whether automatic exposure may lower the colour rate in dim light.
    AutoExposurePriority(bool),
}

/// The device, stream modes and controls that a driver is to start.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Plan {
    /// Which device.
    pub serial: String,
    /// One of the device's modes for each stream: colour, depth, then any others.
    pub modes: Vec<Mode>,
    /// The controls to set, in this order. One that the camera refuses gives a warning.
    pub controls: Vec<Control>,
}

impl Plan {
    /// The mode of a stream, if it is to run.
    pub fn mode(&self, stream: Stream) -> Option<Mode> {
        self.modes.iter().find(|mode| mode.stream == stream).copied()
    }

    pub(super) fn colour(&self) -> Mode {
        self.modes[0]
    }

    pub(super) fn depth(&self) -> Mode {
        self.modes[1]
    }
}

/// What a camera reports once it is streaming.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Started {
    /// The calibration of colour and depth, in the modes that run.
    pub calibration: Calibration,
    /// The calibration of the infrared pair, if that runs.
    pub infrared: Option<RawCalibration>,
    /// The calibration of the IMU, if that runs.
    pub imu: Option<ImuCalibration>,
    /// The parts of the plan that it refused.
    pub warnings: Vec<String>,
}

impl Started {
    /// A report with no infrared pair, no IMU and no warnings.
    pub fn new(calibration: Calibration) -> Self {
        Self { calibration, infrared: None, imu: None, warnings: Vec::new() }
    }
}

/// A measurement as the driver gives it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Sample {
    /// The measurement, with its stamp as the device gave it.
    pub raw: Raw,
    /// The camera's frame counter for this stream.
    pub number: u64,
    /// The clock of its stamp.
    pub domain: Domain,
}

impl Sample {
    /// The `number`th measurement of its stream, stamped by the clock `domain`.
    pub fn new(raw: Raw, number: u64, domain: Domain) -> Self {
        Self { raw, number, domain }
    }
}

//! The flags that choose and set up a camera, for `live` and `record`.

use super::values::{parse_camera_size, parse_duration};
use crate::app::camera::RecordTarget;
use bundleflow::geometry::Size;
use bundleflow::source::CalibrationOverride;
use bundleflow::source::camera::{self, Opened, Preset, Request};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum PresetChoice {
    Default,
    HighAccuracy,
    HighDensity,
    MediumDensity,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Camera")]
pub struct CameraFlags {
    /// Which camera, if there are several; `bundleflow doctor` lists them with their modes
    #[arg(long)]
    serial: Option<String>,
    /// The size of the colour images [default: the nearest to 640x480]
    #[arg(long, value_name = "WxH", value_parser = parse_camera_size)]
    resolution: Option<Size>,
    /// Frames a second [default: the nearest to 30]
    #[arg(long)]
    fps: Option<NonZeroU32>,
    /// The infrared projector, which gives depth on blank surfaces
    #[arg(long, value_enum, default_value = "on")]
    emitter: Switch,
    /// The colour camera's exposure in milliseconds [default: automatic]
    #[arg(long, value_name = "MS", value_parser = |text: &str| parse_duration(text, 1e-3))]
    exposure: Option<Duration>,
    /// The infrared cameras' exposure in milliseconds [default: automatic]
    #[arg(long, value_name = "MS", value_parser = |text: &str| parse_duration(text, 1e-3))]
    depth_exposure: Option<Duration>,
    /// The camera's visual preset for depth [default: leave it unchanged]
    #[arg(long, value_enum)]
    depth_preset: Option<PresetChoice>,
    /// Record the infrared pair too
    #[arg(long)]
    pub infrared: bool,
    /// Do not start the IMU, so that it is neither recorded nor fused
    #[arg(long)]
    no_imu: bool,
    /// Let the SDK play a RealSense .bag in place of a camera; frames can be lost, unlike in `replay`
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["emitter", "exposure", "depth_exposure", "depth_preset"])]
    from_bag: Option<PathBuf>,
}

impl CameraFlags {
    /// Accepts `path` as the file to record to, unless it is the one that `--from-bag` plays.
    pub fn record_target<'a>(
        &self,
        path: &'a Path,
        force: bool,
    ) -> anyhow::Result<RecordTarget<'a>> {
        RecordTarget::new(path, force, self.from_bag.as_deref())
    }

    /// Opens the camera. Its IMU runs only if something `wants_imu`.
    pub fn open(
        &self,
        calibration: CalibrationOverride,
        stereo: bool,
        wants_imu: bool,
    ) -> anyhow::Result<Opened> {
        let mut request = Request::default();
        request.serial.clone_from(&self.serial);
        request.size = self.resolution;
        request.rate_hz = self.fps.map(NonZeroU32::get);
        request.stereo = stereo;
        request.infrared = self.infrared;
        request.imu = wants_imu && !self.no_imu;
        request.colour_exposure = self.exposure;
        request.depth_exposure = self.depth_exposure;
        request.emitter = self.emitter == Switch::On;
        request.calibration = calibration;
        request.preset = self.depth_preset.map(|preset| match preset {
            PresetChoice::Default => Preset::Default,
            PresetChoice::HighAccuracy => Preset::HighAccuracy,
            PresetChoice::HighDensity => Preset::HighDensity,
            PresetChoice::MediumDensity => Preset::MediumDensity,
        });
        Ok(camera::open(camera::realsense(self.from_bag.as_deref())?, &request)?)
    }
}

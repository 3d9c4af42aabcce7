//! The flags of `demo`, `replay` and `live`.

use super::settings::SettingsFlags;
use super::values::parse_pose;
use crate::app::rerun::RerunTarget;
use crate::app::usage::BadUsage;
use bundleflow::geometry::Pose;
use bundleflow::pipeline::{Pace, Settings, World};
use bundleflow::source::SourceInfo;
use std::num::NonZeroUsize;
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum DepthChoice {
    /// The sensor's depth images
    Sensor,
    /// Semi-global matching of a RealSense's infrared pair, or of a folder of rectified pairs
    Stereo,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ImuChoice {
    /// Fuse an IMU that the source has
    Auto,
    /// Track without it
    Off,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum WorldChoice {
    /// The first camera's frame: x right, y down, z forward
    Camera,
    /// z up and the origin on the first pose, by the IMU or else by the floor and walls
    Level,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("named_outputs").args(["out", "rerun"]).multiple(true))]
pub struct TrackingFlags {
    /// The folder for the results [default: a new one, runs/N]
    #[arg(short, long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Replace the results of an earlier run in that folder, and the file of --rerun
    #[arg(long, requires = "named_outputs")]
    pub force: bool,
    /// Open no window; implied where there is no display
    #[arg(long)]
    pub headless: bool,
    /// Log to Rerun: to a file, to a new viewer, or to a running one
    #[arg(long, value_name = "FILE.rrd|spawn|URL")]
    pub rerun: Option<RerunTarget>,
    /// Replay at most this many times as fast as recorded, dropping nothing [default: 1 in the window, else full]
    #[arg(long, value_name = "X|full", value_parser = parse_speed, conflicts_with = "realtime")]
    pub speed: Option<Pace>,
    /// Use the frames from position A up to but not including B; either may be left out
    #[arg(long, value_name = "A..B", value_parser = parse_range)]
    frames: Option<(usize, Option<usize>)>,
    /// Use every Nth frame
    #[arg(long, value_name = "N")]
    stride: Option<NonZeroUsize>,
    /// Where depth comes from [default: the sensor, or stereo if there is only a pair]
    #[arg(long, value_enum)]
    pub depth: Option<DepthChoice>,
    /// Pace the frames by their stamps, and drop those there is no time for, as with a camera
    #[arg(long)]
    pub realtime: bool,
    /// Write each frame's per-pixel probability of moving to masks/
    #[arg(long)]
    pub save_masks: bool,
    /// Never use the pixels that are not black in this image, which has the size of the colour images
    #[arg(long, value_name = "FILE.png")]
    pub ignore: Option<PathBuf>,
    /// Whether to fuse the IMU [default: auto]
    #[arg(long, value_enum)]
    imu: Option<ImuChoice>,
    /// The frame of reference of the map and the poses
    #[arg(long, value_enum, default_value = "camera")]
    world: WorldChoice,
    /// Give the poses of the robot's base, on which the colour camera has this pose
    #[arg(long, value_name = "X,Y,Z,QX,QY,QZ,QW", value_parser = parse_pose, allow_hyphen_values = true)]
    base_from_camera: Option<Pose>,
    /// Give the poses of this frame of a bag's tf, such as base_link
    #[arg(long, value_name = "NAME", conflicts_with = "base_from_camera")]
    base_frame: Option<String>,
    /// Keep a live dense map, and write it as mesh_live.ply [default: in the window on a GPU]
    #[arg(long)]
    pub dense: bool,
    /// Keep none, even there
    #[arg(long, conflicts_with = "dense")]
    pub no_dense: bool,
    /// Print a line of JSON for each frame, with its pose, odometry, velocity and covariances
    #[arg(long)]
    pub stream: bool,
    /// Relocalise in a saved map and extend it; give a map.bfmap or the folder of a run
    #[arg(long, value_name = "FILE")]
    pub map: Option<PathBuf>,
    /// Track in that map without changing it, and save none
    #[arg(long, alias = "localise-only", requires = "map")]
    pub localize_only: bool,
    #[command(flatten)]
    pub settings_flags: SettingsFlags,
}

/// Returns the first position, and the end if one is given.
fn parse_range(text: &str) -> Result<(usize, Option<usize>), &'static str> {
    const SYNTAX: &str = "give positions as in 100..200, 100.. or ..200";
    let bound = |text: &str| match text {
        "" => Ok(None),
        number => number.parse::<usize>().map(Some).map_err(|_| SYNTAX),
    };
    let (first, end) = text.split_once("..").ok_or(SYNTAX)?;
    let first = bound(first)?.unwrap_or(0);
    let end = bound(end)?;
    if end.is_some_and(|end| end <= first) {
        return Err("B must be above A");
    }
    Ok((first, end))
}

fn parse_speed(text: &str) -> Result<Pace, &'static str> {
    let times = text.parse().ok().filter(|times| (0.001..=1000.0).contains(times));
    let pace = if text == "full" { Some(Pace::Full) } else { times.map(Pace::Times) };
    pace.ok_or("give a number from 0.001 to 1000, or `full`")
}

impl TrackingFlags {
    /// The settings that these flags give, without a camera's preset.
    pub fn settings(&self) -> anyhow::Result<Settings> {
        self.apply(Settings::default())
    }

    pub fn world(&self) -> World {
        if self.world == WorldChoice::Level { World::Level } else { World::Camera }
    }

    /// The camera's pose on the base that poses are wanted of, if that is not the camera.
    pub fn base_from_camera(&self, info: &SourceInfo) -> Result<Option<Pose>, BadUsage> {
        let Some(name) = &self.base_frame else { return Ok(self.base_from_camera) };
        let known = Vec::from_iter(info.mounts.keys().map(String::as_str)).join(", ");
        let found = info.mounts.get(name.trim_start_matches('/')).copied();
        found.map(Some).ok_or_else(|| {
            BadUsage(match &known[..] {
                "" => "--base-frame needs a bag whose tf has the colour images' frame; give --base-from-camera".into(),
                _ => format!("--base-frame: no frame `{name}` is fixed to the camera; these are: {known}"),
            })
        })
    }

    pub fn apply(&self, defaults: Settings) -> anyhow::Result<Settings> {
        let mut settings = self.settings_flags.apply(defaults)?;
        if let Some((first, end)) = self.frames {
            settings.capture.first_frame = first;
            settings.capture.end_frame = end.unwrap_or(0);
        }
        if let Some(stride) = self.stride {
            settings.capture.stride = stride.get();
        }
        if let Some(depth) = self.depth {
            settings.capture.stereo = depth == DepthChoice::Stereo;
        }
        if let Some(imu) = self.imu {
            settings.imu.fuse = imu == ImuChoice::Auto;
        }
        settings.validate().map_err(|error| BadUsage(error.to_string()))?;
        Ok(settings)
    }
}

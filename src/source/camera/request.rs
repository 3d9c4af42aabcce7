//! Turns a [`Request`] into a device, and a list of plans to try on it.

use super::driver::describe_modes;
use super::{CameraError, Control, Device, Mode, Plan, Preset, Stream};
use crate::geometry::Size;
use crate::source::CalibrationOverride;
use crate::util::sort_by_value;
use std::time::Duration;

/// The size and rate that the default settings were tuned for.
const DEFAULT_MODE: Mode = Mode { stream: Stream::Colour, size: Size::new(640, 480), rate_hz: 30 };
/// A link may refuse modes that it lists, so several are tried. Each try takes about a second.
const MAX_PLANS: usize = 4;
const PREFERRED_IMU_RATE_HZ: u32 = 200;

/// Which camera to open, and how.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Request {
    /// The camera's serial number, which is needed only if there are several.
    pub serial: Option<String>,
    /// The exact colour resolution. By default it is the nearest to 640x480 that works.
    pub size: Option<Size>,
    /// The exact frame rate. By default it is the nearest to 30 Hz that works.
    pub rate_hz: Option<u32>,
    /// Stream the infrared pair too.
    pub infrared: bool,
    /// Stream that pair, and deliver it in place of the camera's own depth.
    pub stereo: bool,
    /// Stream the IMU too, if there is one.
    pub imu: bool,
    /// Whether the projector lights the scene.
    pub emitter: bool,
    /// The colour camera's exposure, unless it is automatic.
    pub colour_exposure: Option<Duration>,
    /// The infrared cameras' exposure, unless it is automatic.
    pub depth_exposure: Option<Duration>,
    /// The depth preset. By default the camera keeps the one that it has.
    pub preset: Option<Preset>,
    /// Values that take precedence over the camera's own calibration.
    pub calibration: CalibrationOverride,
    /// The stall timeout: how long colour or depth may be silent before the camera is reopened. A
    /// camera that is starting gets three times as long.
    pub patience: Duration,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            serial: None,
            size: None,
            rate_hz: None,
            infrared: false,
            stereo: false,
            imu: false,
            emitter: true,
            colour_exposure: None,
            depth_exposure: None,
            preset: None,
            calibration: CalibrationOverride::default(),
            patience: Duration::from_secs(2),
        }
    }
}

/// The log-ratio distance between two modes. Halving the rate counts as quartering the pixels.
fn distance(one: &Mode, other: &Mode) -> f64 {
    let ratio = |a: usize, b: usize| (a as f64 / b as f64).ln().abs();
    ratio(one.size.width, other.size.width)
        + ratio(one.size.height, other.size.height)
        + 2.0 * ratio(one.rate_hz as usize, other.rate_hz as usize)
}

/// The load that a plan puts on the link, measured by its colour pixels a second.
fn pixel_rate(plan: &Plan) -> usize {
    plan.colour().size.area() * plan.colour().rate_hz as usize
}

impl Request {
    pub(super) fn choose_device(&self, mut devices: Vec<Device>) -> Result<Device, CameraError> {
        let all = devices.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        match &self.serial {
            _ if devices.is_empty() => Err(CameraError::NoCamera),
            Some(serial) => devices
                .into_iter()
                .find(|device| device.serial == *serial)
                .ok_or(CameraError::UnknownSerial { serial: serial.clone(), found: all }),
            None if devices.len() > 1 => Err(CameraError::Several(all)),
            None => Ok(devices.remove(0)),
        }
    }

    fn needs_infrared(&self) -> bool {
        self.infrared || self.stereo
    }

    /// The colour mode to use if the device has it.
    pub(super) fn preferred_mode(&self) -> Mode {
        let size = self.size.unwrap_or(DEFAULT_MODE.size);
        Mode { size, rate_hz: self.rate_hz.unwrap_or(DEFAULT_MODE.rate_hz), ..DEFAULT_MODE }
    }

    /// The plans to try: the nearest to the preferred mode first, then ever lighter ones.
    pub(super) fn plans(&self, device: &Device) -> Vec<Plan> {
        let mut plans = self.feasible_plans(device);
        plans.retain(|plan| {
            self.size.is_none_or(|size| size == plan.colour().size)
                && self.rate_hz.is_none_or(|rate| rate == plan.colour().rate_hz)
        });
        let preferred = self.preferred_mode();
        sort_by_value(&mut plans, |plan| distance(&plan.colour(), &preferred));
        let mut lightest = usize::MAX;
        plans.retain(|plan| {
            let is_lighter = pixel_rate(plan) < lightest;
            lightest = lightest.min(pixel_rate(plan));
            is_lighter
        });
        plans.truncate(MAX_PLANS);
        plans
    }

    /// A plan for each colour mode that the other requested streams can run with.
    fn feasible_plans(&self, device: &Device) -> Vec<Plan> {
        let modes_of = |stream| device.modes.iter().copied().filter(move |m| m.stream == stream);
        let infrared_pair = |depth: Mode| {
            [Stream::InfraredLeft, Stream::InfraredRight].map(|stream| Mode { stream, ..depth })
        };
        let plan = |colour: Mode| {
            // A file has one mode for each stream, and their rates need not agree.
            let depth = modes_of(Stream::Depth)
                .filter(|depth| device.is_playback || depth.rate_hz == colour.rate_hz)
                .filter(|&depth| {
                    !self.needs_infrared()
                        || infrared_pair(depth).iter().all(|mode| device.modes.contains(mode))
                })
                .min_by(|a, b| distance(a, &colour).total_cmp(&distance(b, &colour)))?;
            let mut modes = vec![colour, depth];
            if self.needs_infrared() {
                modes.extend(infrared_pair(depth));
            }
            if self.imu {
                let rate_error = |mode: &Mode| mode.rate_hz.abs_diff(PREFERRED_IMU_RATE_HZ);
                modes.extend(modes_of(Stream::Gyro).min_by_key(rate_error));
                modes.extend(modes_of(Stream::Accel).min_by_key(rate_error));
            }
            Some(Plan { serial: device.serial.clone(), modes, controls: self.controls(device) })
        };
        modes_of(Stream::Colour).filter_map(plan).collect()
    }

    /// A camera keeps what the last program set, so the defaults are set too.
    fn controls(&self, device: &Device) -> Vec<Control> {
        if device.is_playback {
            return Vec::new();
        }
        // The preset goes first, since it resets the others.
        let others = [
            Control::Emitter(self.emitter),
            Control::DepthExposure(self.depth_exposure),
            Control::ColourExposure(self.colour_exposure),
            Control::AutoExposurePriority(false),
        ];
        self.preset.map(Control::Preset).into_iter().chain(others).collect()
    }

    /// The error for when no plan worked. `cause` is why the first of `refused` failed.
    pub(super) fn unavailable(
        &self,
        device: &Device,
        refused: &[Plan],
        cause: Option<CameraError>,
    ) -> CameraError {
        let mut wanted = String::from("colour and depth");
        wanted.extend(self.needs_infrared().then_some(" with infrared"));
        wanted.extend(self.size.map(|size| format!(" of {size}")));
        wanted.extend(self.rate_hz.map(|rate| format!(" at {rate} Hz")));
        wanted.extend(cause.as_ref().map(|cause| format!(" ({cause})")));

        let mut advice = Vec::new();
        if device.has_slow_link() {
            advice.push("this link offers few modes, so use a USB 3 port and cable".to_owned());
        }
        if cause.is_some() && !device.is_playback {
            advice.push("close any other program that uses it".into());
        }
        let mut others = self.feasible_plans(device);
        let refused_rate = refused.last().map_or(usize::MAX, pixel_rate);
        others.retain(|plan| pixel_rate(plan) < refused_rate);
        if !others.is_empty() {
            let modes = describe_modes(others.iter().map(Plan::colour).collect());
            advice.push(format!("`Request::size` and `Request::rate_hz` can choose {modes}"));
        } else if self.needs_infrared() {
            advice.push("leave out `Request::infrared`".into());
        } else if refused.is_empty() {
            advice.push("tracking needs both, in formats that docs/camera.md lists".into());
        } else if device.is_playback {
            advice.push("`source::open` reads the file without the SDK".into());
        }
        CameraError::Unavailable { device: device.to_string(), wanted, advice: advice.join("; ") }
    }
}

//! Turns what the user asks for into a device and plans to try on it.

use super::driver::describe;
use super::{CameraError, Control, Device, Mode, Plan, Stream};
use crate::geometry::Size;
use crate::source::CalibrationOverride;
use std::time::Duration;

/// The size and rate that the default settings were measured at.
const USUAL: Mode = Mode { stream: Stream::Colour, size: Size::new(640, 480), rate_hz: 30 };
/// A link may refuse modes that it lists, but each try takes about a second.
const MOST_PLANS: usize = 4;

/// The maker's tunings of depth.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preset {
    /// Clean edges, for general use.
    Default,
    /// Fewer pixels, and fewer wrong ones.
    HighAccuracy,
    /// More pixels, and more wrong ones.
    HighDensity,
    /// Between those two.
    MediumDensity,
}

/// Which camera to open, and how.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Request {
    /// Needed only if there are several.
    pub serial: Option<String>,
    /// The size of colour, exactly. Without one, the nearest to 640x480 that works.
    pub size: Option<Size>,
    /// The rate, exactly. Without one, the nearest to 30 Hz that works.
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
    /// Without one, the camera keeps the tuning that it has.
    pub preset: Option<Preset>,
    /// What wins over the camera's own calibration.
    pub calibration: CalibrationOverride,
    /// How long colour or depth may be silent before the camera is opened anew. A camera that is
    /// starting gets three times as long.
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

/// How unlike two modes are. Halving the rate counts as much as quartering the pixels.
fn distance(one: &Mode, other: &Mode) -> f64 {
    let ratio = |a: usize, b: usize| (a as f64 / b as f64).ln().abs();
    ratio(one.size.width, other.size.width)
        + ratio(one.size.height, other.size.height)
        + 2.0 * ratio(one.rate_hz as usize, other.rate_hz as usize)
}

fn pixel_rate(mode: &Mode) -> usize {
    mode.size.area() * mode.rate_hz as usize
}

impl Request {
    pub(super) fn device(&self, mut devices: Vec<Device>) -> Result<Device, CameraError> {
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

    /// The colour mode that is best if it works.
    pub(super) fn wanted(&self) -> Mode {
        let (size, rate_hz) = (self.size.unwrap_or(USUAL.size), self.rate_hz);
        Mode { size, rate_hz: rate_hz.unwrap_or(USUAL.rate_hz), ..USUAL }
    }

    /// The best plan first, then ones that ask ever less of the link.
    pub(super) fn plans(&self, device: &Device) -> Vec<Plan> {
        let mut plans = self.possible(device);
        plans.retain(|plan| {
            self.size.is_none_or(|size| size == plan.modes[0].size)
                && self.rate_hz.is_none_or(|rate| rate == plan.modes[0].rate_hz)
        });
        let wanted = self.wanted();
        plans.sort_by(|a, b| {
            distance(&a.modes[0], &wanted).total_cmp(&distance(&b.modes[0], &wanted))
        });
        let mut least = usize::MAX;
        plans.retain(|plan| {
            let (load, before) = (pixel_rate(&plan.modes[0]), least);
            least = least.min(load);
            load < before
        });
        plans.truncate(MOST_PLANS);
        plans
    }

    /// A plan for each colour mode that the other streams can go with.
    fn possible(&self, device: &Device) -> Vec<Plan> {
        let of = |stream| device.modes.iter().copied().filter(move |mode| mode.stream == stream);
        let pair = |depth: Mode| {
            [Stream::InfraredLeft, Stream::InfraredRight].map(|stream| Mode { stream, ..depth })
        };
        let plan = |colour: Mode| {
            // A file has one mode of each, and they need not agree.
            let depth = of(Stream::Depth)
                .filter(|depth| device.is_playback || depth.rate_hz == colour.rate_hz)
                .filter(|&depth| {
                    !self.needs_infrared()
                        || pair(depth).iter().all(|mode| device.modes.contains(mode))
                })
                .min_by(|a, b| distance(a, &colour).total_cmp(&distance(b, &colour)))?;
            let mut modes = vec![colour, depth];
            modes.extend(pair(depth).into_iter().filter(|_| self.needs_infrared()));
            for stream in [Stream::Gyro, Stream::Accel].into_iter().filter(|_| self.imu) {
                modes.extend(of(stream).min_by_key(|mode| mode.rate_hz.abs_diff(200)));
            }
            Some(Plan { serial: device.serial.clone(), modes, controls: self.controls(device) })
        };
        of(Stream::Colour).filter_map(plan).collect()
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

    /// Says what to try, given the plans that were `refused` and why the first was.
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
        let mut others = self.possible(device);
        let too_much = refused.last().map_or(usize::MAX, |plan| pixel_rate(&plan.modes[0]));
        others.retain(|plan| pixel_rate(&plan.modes[0]) < too_much);
        if !others.is_empty() {
            let modes = describe(others.iter().map(|plan| plan.modes[0]).collect());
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

//! A camera driver that follows a script, in place of the RealSense SDK.
//!
//! The window's unit tests include this file too, so it imports nothing from its siblings.

use bundleflow::geometry::{Calibration, Intrinsics, Size, Stamp};
use bundleflow::image::Image;
use bundleflow::source::camera::{
    Camera, CameraError, Device, Domain, Driver, Mode, Plan, Request, Sample, Started, Stream,
};
use bundleflow::source::{Raw, RawCalibration};
use bundleflow::synth::Scene;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// The driver error with which a playback ends, so that no test waits for the watchdog.
pub const END_OF_SCRIPT: &str = "the script has ended";
pub const SIZE: Size = Size::new(320, 240);
pub const PERIOD_US: i64 = 33_333;
pub const CALIBRATION: Calibration =
    Calibration::registered(Intrinsics::pinhole(260.0, 260.0, 160.0, 120.0), 1000.0);

pub enum Step {
    /// One batch. Its samples share an arrival time, however loaded the machine is.
    Deliver(Vec<Sample>),
    /// Blocks, whatever timeout was asked for.
    Block(Duration),
    /// Returns a driver error with this text.
    Fail(&'static str),
    /// Reports a fault that does not stop the images.
    Warn(&'static str),
}

/// What happens from one opening of the camera to its end.
pub struct Take {
    pub calibration: Calibration,
    pub steps: Vec<Step>,
}

impl From<Vec<Step>> for Take {
    fn from(steps: Vec<Step>) -> Self {
        Self { calibration: CALIBRATION, steps }
    }
}

#[derive(Default)]
pub struct Scripted {
    pub devices: Mutex<Vec<Device>>,
    pub takes: Mutex<VecDeque<Take>>,
    /// Every plan that was tried.
    pub plans: Mutex<Vec<Plan>>,
    /// How often the devices have been listed.
    pub listings: AtomicUsize,
    /// How often the hardware has been reset.
    pub resets: AtomicUsize,
    /// The link refuses colour above this many pixels a second, although it lists such modes.
    pub bandwidth: Option<usize>,
}

/// A device with colour, depth and infrared in each of `modes`: width, height and rate.
pub fn device(serial: &str, usb: &str, modes: &[(usize, usize, u32)]) -> Device {
    let mut device = Device::default();
    device.name = "Intel RealSense D435".into();
    device.serial = serial.into();
    device.usb = Some(usb.into());
    for stream in [Stream::Colour, Stream::Depth, Stream::InfraredLeft, Stream::InfraredRight] {
        let mode = |&(w, h, rate_hz)| Mode::new(stream, Size::new(w, h), rate_hz);
        device.modes.extend(modes.iter().map(mode));
    }
    device
}

impl Scripted {
    pub fn new(devices: Vec<Device>, takes: Vec<Take>) -> Self {
        Self { devices: devices.into(), takes: Mutex::new(takes.into()), ..Self::default() }
    }

    /// One camera on USB 3, with the one mode of `SIZE` at 30 Hz.
    pub fn single(takes: Vec<Take>) -> Arc<Self> {
        Arc::new(Self::new(vec![device("1", "3.2", &[(SIZE.width, SIZE.height, 30)])], takes))
    }

    /// The playback of a file from that camera, so that the source ends with the script.
    pub fn playback(take: impl Into<Take>) -> Arc<Self> {
        let mut take = take.into();
        take.steps.push(Step::Fail(END_OF_SCRIPT));
        let scripted = Self::single(vec![take]);
        scripted.devices.lock().unwrap()[0].is_playback = true;
        scripted
    }
}

impl Driver for Scripted {
    fn version(&self) -> String {
        "a script".into()
    }

    fn devices(&self) -> Result<Vec<Device>, CameraError> {
        self.listings.fetch_add(1, Ordering::SeqCst);
        Ok(self.devices.lock().unwrap().clone())
    }

    fn reset(&self, _: &str) -> Result<(), CameraError> {
        self.resets.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }

    fn open(&self, plan: &Plan) -> Result<(Box<dyn Camera>, Started), CameraError> {
        self.plans.lock().unwrap().push(plan.clone());
        let colour = plan.mode(Stream::Colour).unwrap();
        if self.bandwidth.is_some_and(|most| colour.size.area() * colour.rate_hz as usize > most) {
            return Err(CameraError::Driver("Couldn't resolve requests".into()));
        }
        let take = self.takes.lock().unwrap().pop_front().ok_or(CameraError::NoCamera)?;
        let mut started = Started::new(take.calibration);
        let pair = RawCalibration::new(take.calibration.colour, Scene::BASELINE_M);
        started.infrared = plan.mode(Stream::InfraredRight).map(|_| pair);
        Ok((Box::new(ScriptedCamera { steps: take.steps.into_iter(), warning: None }), started))
    }
}

struct ScriptedCamera {
    steps: std::vec::IntoIter<Step>,
    warning: Option<String>,
}

impl Camera for ScriptedCamera {
    fn wait(&mut self, timeout: Duration) -> Result<Vec<Sample>, CameraError> {
        match self.steps.next().unwrap_or(Step::Block(timeout)) {
            Step::Deliver(samples) => return Ok(samples),
            Step::Block(time) => std::thread::sleep(time),
            Step::Fail(error) => return Err(CameraError::Driver(error.into())),
            Step::Warn(warning) => self.warning = Some(warning.into()),
        }
        Ok(Vec::new())
    }

    fn warning(&mut self) -> Option<String> {
        self.warning.take()
    }
}

/// The camera's frame counter, its timestamp in microseconds, and the clock domain of that.
#[derive(Clone, Copy)]
pub struct Tick(pub u64, pub i64, pub Domain);

impl Tick {
    pub fn steady(frame: usize) -> Self {
        Self(frame as u64, 5_000_000 + frame as i64 * PERIOD_US, Domain::Hardware)
    }

    pub fn sample(self, raw: impl FnOnce(Stamp) -> Raw) -> Sample {
        Sample::new(raw(Stamp::from_nanos(self.1 * 1000)), self.0, self.2)
    }

    pub fn colour(self, image: Image<[u8; 3]>) -> Sample {
        self.sample(|stamp| Raw::Colour { stamp, image: image.into() })
    }

    pub fn depth(self, image: Image<u16>) -> Sample {
        self.sample(|stamp| Raw::Depth { stamp, image: image.into() })
    }

    /// A colour image of one pixel, whose value is `frame`.
    pub fn numbered_colour(self, frame: usize) -> Sample {
        self.colour(Image::filled(Size::new(1, 1), [frame as u8, (frame >> 8) as u8, 0]))
    }

    /// A depth image of one pixel, whose value is `frame`.
    pub fn numbered_depth(self, frame: usize) -> Sample {
        self.depth(Image::filled(Size::new(1, 1), frame as u16))
    }

    pub fn numbered_pair(self, frame: usize) -> [Sample; 2] {
        [self.numbered_colour(frame), self.numbered_depth(frame)]
    }
}

/// A request whose watchdog soon takes a silent camera for an outage.
pub fn request() -> Request {
    let mut request = Request::default();
    request.patience = Duration::from_millis(700);
    request
}

//! A camera that follows a script, behind the interface of the real one.

use bundleflow::geometry::{Calibration, Intrinsics, Size, Stamp};
use bundleflow::image::Image;
use bundleflow::source::camera::{
    self, Camera, CameraError, CameraReport, Device, Domain, Driver, Event, Live, Mode, Plan,
    Request, Sample, Started, Stream,
};
use bundleflow::source::{Raw, RawCalibration, Source};
use bundleflow::synth::Scene;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub const SIZE: Size = Size::new(320, 240);
pub const PERIOD_US: i64 = 33_333;
pub const CALIBRATION: Calibration =
    Calibration::registered(Intrinsics::pinhole(260.0, 260.0, 160.0, 120.0), 1000.0);

pub enum Step {
    Deliver(Vec<Sample>),
    /// Blocks, whatever timeout was asked for.
    Block(Duration),
    Unplug,
    /// A fault that the images outlive.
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
    /// The link refuses colour with more pixels a second, although it lists such modes.
    pub bandwidth: Option<usize>,
}

/// A device with colour, depth and infrared in each of `modes`: width, height and rate.
pub fn device(serial: &str, usb: &str, modes: &[(usize, usize, u32)]) -> Device {
    let mut device = Device::default();
    (device.name, device.serial) = ("Intel RealSense D435".into(), serial.into());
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

    /// The same as a file, so that the source ends with the script.
    pub fn once(take: impl Into<Take>) -> Arc<Self> {
        let scripted = Self::single(vec![take.into()]);
        scripted.devices.lock().unwrap()[0].is_playback = true;
        scripted
    }
}

impl Driver for Scripted {
    fn version(&self) -> String {
        "a script".into()
    }

    fn devices(&self) -> Result<Vec<Device>, CameraError> {
        Ok(self.devices.lock().unwrap().clone())
    }

    fn open(&self, plan: &Plan) -> Result<(Box<dyn Camera>, Started), CameraError> {
        self.plans.lock().unwrap().push(plan.clone());
        let colour = plan.mode(Stream::Colour).unwrap();
        if self.bandwidth.is_some_and(|most| colour.size.area() * colour.rate_hz as usize > most) {
            return Err(CameraError::Driver("Couldn't resolve requests".into()));
        }
        let take = self.takes.lock().unwrap().pop_front().ok_or(CameraError::NoCamera)?;
        let (mut started, intrinsics) = (Started::new(take.calibration), take.calibration.colour);
        let pair = RawCalibration::new(intrinsics, Scene::BASELINE_M);
        started.infrared = plan.mode(Stream::InfraredRight).map(|_| pair);
        Ok((Box::new(Playing(take.steps.into_iter(), None)), started))
    }
}

struct Playing(std::vec::IntoIter<Step>, Option<String>);

impl Camera for Playing {
    fn wait(&mut self, timeout: Duration) -> Result<Vec<Sample>, CameraError> {
        match self.0.next().unwrap_or(Step::Block(timeout)) {
            Step::Deliver(samples) => return Ok(samples),
            Step::Block(time) => std::thread::sleep(time),
            Step::Unplug => return Err(CameraError::Driver("No device connected".into())),
            Step::Warn(warning) => self.1 = Some(warning.into()),
        }
        Ok(Vec::new())
    }

    fn warning(&mut self) -> Option<String> {
        self.1.take()
    }
}

/// A frame's count, and its time in microseconds on a clock.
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

    /// A colour image of one pixel, which tells its `frame`.
    pub fn marked_colour(self, frame: usize) -> Sample {
        self.colour(Image::filled(Size::new(1, 1), [frame as u8, (frame >> 8) as u8, 0]))
    }

    pub fn marked_depth(self, frame: usize) -> Sample {
        self.depth(Image::filled(Size::new(1, 1), frame as u16))
    }

    /// Both, and then a pause for the reader to take them.
    pub fn marked(self, frame: usize) -> [Step; 2] {
        paced(vec![self.marked_colour(frame), self.marked_depth(frame)])
    }
}

pub fn paced(samples: Vec<Sample>) -> [Step; 2] {
    [Step::Deliver(samples), Step::Block(Duration::from_millis(4))]
}

pub fn request() -> Request {
    let mut request = Request::default();
    request.patience = Duration::from_millis(700);
    request
}

/// All that a listener was told.
#[derive(Clone, Default)]
pub struct Heard(Arc<Mutex<Vec<Event>>>);

impl Heard {
    pub fn start(driver: Arc<Scripted>, request: &Request) -> (Live, Self) {
        let heard = Self::default();
        let events = heard.0.clone();
        let opened = camera::open(driver, request).unwrap();
        (opened.start(move |event| events.lock().unwrap().push(event)).unwrap(), heard)
    }

    pub fn warnings(&self) -> Vec<String> {
        let events = self.0.lock().unwrap();
        let warning = |event: &Event| match event {
            Event::Warning(warning) => Some(warning.clone()),
            _ => None,
        };
        events.iter().filter_map(warning).collect()
    }

    pub fn raw(&self) -> Vec<Raw> {
        let events = self.0.lock().unwrap();
        let raw = |event: &Event| match event {
            Event::Raw(raw) => Some(raw.clone()),
            _ => None,
        };
        events.iter().filter_map(raw).collect()
    }
}

/// A pair of marked images: its stamp, and the frames that its colour and depth tell.
pub type Marks = (Stamp, usize, usize);

/// Plays marked images to the end. A busy machine can cost pairs, which the report counts.
pub fn play(steps: Vec<Step>) -> (Vec<Marks>, CameraReport, Heard) {
    let (mut live, heard) = Heard::start(Scripted::once(steps), &request());
    let mut pairs = Vec::new();
    while let Some(frame) = live.next_frame() {
        let (stamp, image) = (frame.stamp, frame.decode().unwrap());
        let [low, high, _] = image.colour().pixels()[0];
        pairs.push((
            stamp,
            u16::from_le_bytes([low, high]).into(),
            image.depth().pixels()[0].into(),
        ));
    }
    let report = live.close();
    assert_eq!(pairs.len() as u64 + report.overtaken, report.pairs);
    assert!(pairs.is_sorted_by(|a: &Marks, b| a.0 < b.0), "{pairs:?}");
    (pairs, report, heard)
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(15), "it never came about that {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_says(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "`{word}` is not in: {text}");
    }
}

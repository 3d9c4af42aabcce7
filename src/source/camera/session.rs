//! The session thread: corrects, counts and pairs the reader's samples, and reopens the camera
//! when it stops.

use super::clock::MonotonicClock;
use super::imu::{ImuMonitor, silence_warning};
use super::pairing::{DepthInput, FramePair, Pairing};
use super::rates::{LowRate, RateMonitor};
use super::reader::{Batch, OPEN_TIMEOUT, POLL_PERIOD, Reader, no_answer_error};
use super::recovery::{Remedy, remedy};
use super::{
    CameraError, CameraReport, Device, Driver, Plan, Sample, Started, Stream, StreamReport,
};
use crate::geometry::{ImuSample, Stamp};
use crate::image::Image;
use crate::source::units::{implausible_depth, measured_depths, rescale_depth};
use crate::source::{Raw, SourceInfo};
use crossbeam::channel::{Receiver, RecvTimeoutError, Sender};
use parking_lot::Mutex;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// How often a missing camera is looked for.
const RETRY_PERIOD: Duration = Duration::from_millis(250);
/// The depth scale is checked on the first image with this many valid pixels. A camera that is
/// starting or covered has fewer, and their median means nothing.
const MIN_VALID_DEPTHS: usize = 1000;

/// The IMU's samples wait to be taken for about twenty seconds.
const MAX_QUEUED_IMU_SAMPLES: usize = 1 << 14;

/// What a running camera tells its listener.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A new measurement with its stamp corrected, before any pairing or dropping.
    Raw(Raw),
    /// A problem, and what to do about it.
    Warning(String),
    /// The camera is back after an outage of this length.
    Reconnected(Duration),
}

/// Everything that is needed to reopen the same camera in the same mode.
pub(super) struct CameraSetup {
    pub driver: Arc<dyn Driver>,
    pub device: Device,
    pub plan: Plan,
    /// What the camera reported when it was first opened.
    pub started: Started,
    pub stall_timeout: Duration,
    /// Whether a silent camera may be run at a lower rate.
    pub may_slow_down: bool,
    pub max_depth_m: Option<f64>,
}

/// The state that the session thread shares with the source.
pub(super) struct SessionState {
    report: Mutex<CameraReport>,
    imu: Mutex<VecDeque<ImuSample>>,
    should_quit: AtomicBool,
}

impl SessionState {
    pub fn report(&self) -> CameraReport {
        self.report.lock().clone()
    }

    pub fn take_imu(&self, until: Stamp) -> Vec<ImuSample> {
        let mut queued = self.imu.lock();
        let count = queued.partition_point(|sample| sample.stamp <= until);
        queued.drain(..count).collect()
    }

    /// The two sensors arrive a little out of turn, so the sample is placed by its stamp.
    fn queue_imu(&self, sample: ImuSample) {
        let mut queued = self.imu.lock();
        if queued.len() == MAX_QUEUED_IMU_SAMPLES {
            queued.pop_front();
        }
        let place = queued.partition_point(|other| other.stamp <= sample.stamp);
        queued.insert(place, sample);
    }

    pub fn request_quit(&self) {
        self.should_quit.store(true, Ordering::Relaxed);
    }

    fn should_quit(&self) -> bool {
        self.should_quit.load(Ordering::Relaxed)
    }
}

/// The intervals between a stream's samples, outages aside.
#[derive(Default)]
struct StreamTiming {
    /// The stamp and the arrival time of the last sample since the camera was opened.
    last: Option<(Stamp, Instant)>,
    intervals: u64,
    total_s: f64,
}

/// A time without frames, which ends with the next pair.
#[derive(Clone, Copy)]
struct Outage {
    began: Instant,
    /// The total duration of the earlier outages.
    earlier_s: f64,
}

impl Outage {
    fn total_s(self) -> f64 {
        self.earlier_s + self.began.elapsed().as_secs_f64()
    }
}

enum StopCause {
    Failed(CameraError),
    Silent(Stream),
}

pub(super) struct Session {
    setup: CameraSetup,
    listener: Box<dyn FnMut(Event) + Send>,
    to_source: Sender<FramePair>,
    /// The other end of `to_source`, for dropping the oldest pair when the queue is full.
    queued: Receiver<FramePair>,
    state: Arc<SessionState>,
    clock: MonotonicClock,
    pairing: Pairing,
    rates: RateMonitor,
    imu: ImuMonitor,
    report: CameraReport,
    timings: BTreeMap<Stream, StreamTiming>,
    warned_topics: Vec<String>,
    outage: Option<Outage>,
    /// How often the camera has fallen silent since the last pair.
    silences: usize,
    /// Converts depth to the scale that the camera had when it was first opened.
    depth_gain: f64,
    /// The run's depth scale, until an image has shown whether it is plausible.
    unchecked_units_per_metre: Option<f64>,
}

impl Session {
    pub fn new(
        setup: CameraSetup,
        info: &SourceInfo,
        listener: Box<dyn FnMut(Event) + Send>,
        to_source: Sender<FramePair>,
        queued: Receiver<FramePair>,
    ) -> Self {
        let CameraSetup { device, plan, .. } = &setup;
        let report = CameraReport {
            name: device.name.clone(),
            serial: device.serial.clone(),
            usb: device.usb.clone(),
            streams: plan.modes.iter().map(|mode| (mode.stream, StreamReport::default())).collect(),
            ..CameraReport::default()
        };
        let state = SessionState {
            report: Mutex::new(report.clone()),
            imu: Mutex::default(),
            should_quit: false.into(),
        };
        Self {
            state: Arc::new(state),
            clock: MonotonicClock::new(plan),
            pairing: Pairing::new(plan.colour().rate_hz.max(plan.depth().rate_hz), info.baseline_m),
            rates: RateMonitor::new(plan),
            imu: ImuMonitor::new(plan),
            silences: 0,
            timings: BTreeMap::new(),
            warned_topics: Vec::new(),
            outage: None,
            depth_gain: 1.0,
            unchecked_units_per_metre: Some(info.calibration.depth_units_per_metre),
            setup,
            listener,
            to_source,
            queued,
            report,
        }
    }

    pub fn state(&self) -> Arc<SessionState> {
        self.state.clone()
    }

    pub fn run(mut self, mut reader: Reader) {
        while let Some(cause) = self.read_until_stopped(&reader) {
            if self.setup.device.is_playback {
                if let StopCause::Failed(error) = cause {
                    self.warn_once("playback", format!("the playback failed: {error}"));
                }
                break;
            }
            let is_silent = matches!(cause, StopCause::Silent(_));
            self.begin_outage(cause);
            drop(reader);
            let needs_reset = is_silent && self.choose_remedy();
            match self.reopen(needs_reset) {
                Some(reopened) => reader = reopened,
                None => return self.publish_report(),
            }
        }
        self.pairing.clear();
        self.publish_report();
    }

    /// Processes samples until the camera stops. Returns `None` if the source is closed first.
    fn read_until_stopped(&mut self, reader: &Reader) -> Option<StopCause> {
        let began = Instant::now();
        while !self.state.should_quit() {
            match reader.batches.recv_timeout(POLL_PERIOD) {
                Ok(Ok(Batch { arrival, samples, warning })) => {
                    if let Some(warning) = warning {
                        self.warn_once(&warning, warning.clone());
                    }
                    samples.into_iter().for_each(|sample| self.process(sample, arrival));
                }
                Ok(Err(error)) => return Some(StopCause::Failed(error)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(crashed) => return Some(StopCause::Failed(no_answer_error(crashed))),
            }
            self.publish_report();
            if let Some(stream) = self.silent_stream(began)
                && reader.batches.is_empty()
            {
                return Some(StopCause::Silent(stream));
            }
        }
        None
    }

    /// A stream that frames need and that has stalled. Reading `began` at the given time.
    fn silent_stream(&self, began: Instant) -> Option<Stream> {
        let timeout = self.setup.stall_timeout;
        let is_silent = |&stream: &Stream| match self.last_arrival(stream) {
            // Samples that queued up before reading began say nothing about the camera now.
            Some(arrival) => arrival.max(began).elapsed() > timeout,
            None => began.elapsed() > 3 * timeout,
        };
        let needed: &[Stream] = match self.pairing.baseline_m {
            Some(_) => {
                &[Stream::Depth, Stream::Colour, Stream::InfraredLeft, Stream::InfraredRight]
            }
            None => &[Stream::Depth, Stream::Colour],
        };
        needed.iter().copied().find(is_silent)
    }

    fn has_delivered(&self, stream: Stream) -> bool {
        self.report.streams.get(&stream).is_some_and(|own| own.clock.is_some())
    }

    fn last_arrival(&self, stream: Stream) -> Option<Instant> {
        let (_, arrival) = self.timings.get(&stream)?.last?;
        Some(arrival)
    }

    fn process(&mut self, sample: Sample, arrival: Instant) {
        let Some(stamp) = self.correct_and_count(&sample, arrival) else { return };
        let mut raw = sample.raw;
        raw.set_stamp(stamp);
        let is_depth = matches!(raw, Raw::Depth { .. });
        let is_stereo = self.pairing.baseline_m.is_some();
        match &mut raw {
            Raw::Colour { image, .. } => self.pairing.colour.push(stamp, image.clone()),
            Raw::Depth { image, .. } => {
                if self.depth_gain != 1.0 {
                    *image = Arc::new(rescale_depth(image, self.depth_gain));
                }
                self.check_depth_scale(image);
                if !is_stereo {
                    self.pairing.depth.push(stamp, DepthInput::Sensor(image.clone()));
                }
            }
            Raw::Infrared { index, image, .. } if is_stereo => {
                self.pairing.infrared[usize::from(*index == 2)].push(stamp, image.clone());
            }
            _ => {}
        }
        if let Some(sample) = raw.imu_sample() {
            self.imu.note(Stream::of(&raw), stamp);
            self.state.queue_imu(sample);
        }
        (self.listener)(Event::Raw(raw));
        while let Some(pair) = self.pairing.pop() {
            self.deliver(pair);
        }
        if is_depth {
            self.check_streams(stamp);
        }
    }

    fn check_streams(&mut self, now: Stamp) {
        if let Some(LowRate { advice, warning }) = self.rates.check(now, &self.report) {
            self.warn_once(advice, warning);
        }
        for warning in self.imu.check(now, &self.report) {
            self.warn_once(&warning, warning.clone());
        }
    }

    /// Updates the counters of the sample's stream. Returns its corrected stamp, unless it repeats.
    fn correct_and_count(&mut self, sample: &Sample, arrival: Instant) -> Option<Stamp> {
        let stream = Stream::of(&sample.raw);
        let counts = self.report.streams.entry(stream).or_default();
        let Some(corrected) = self.clock.correct(sample, arrival) else {
            counts.repeated += 1;
            return None;
        };
        counts.received += 1;
        counts.missed += corrected.missed;
        counts.clock = Some(sample.domain);
        let timing = self.timings.entry(stream).or_default();
        if let Some((previous, _)) = timing.last.replace((corrected.stamp, arrival)) {
            timing.intervals += 1;
            timing.total_s += corrected.stamp.seconds_since(previous);
            counts.rate_hz = timing.intervals as f64 / timing.total_s;
        }
        Some(corrected.stamp)
    }

    fn check_depth_scale(&mut self, depth: &Image<u16>) {
        let Some(units_per_metre) = self.unchecked_units_per_metre else { return };
        if measured_depths(depth).count() < MIN_VALID_DEPTHS {
            return;
        }
        self.unchecked_units_per_metre = None;
        if let Some(warning) = implausible_depth(depth, units_per_metre, self.setup.max_depth_m) {
            self.warn_once("depth scale", warning);
        }
    }

    fn deliver(&mut self, pair: FramePair) {
        self.silences = 0;
        if let Some(outage) = self.outage.take() {
            self.report.away_s = outage.total_s();
            self.report.reconnections += 1;
            (self.listener)(Event::Reconnected(outage.began.elapsed()));
        }
        let report = &mut self.report;
        report.pairs += 1;
        report.skew_ms += (1e3 * pair.skew_s.abs() - report.skew_ms) / report.pairs as f64;
        if self.to_source.is_full() {
            report.overtaken += u64::from(self.queued.try_recv().is_ok());
        }
        // This cannot block or fail: only this thread sends, and it holds a receiver itself.
        let _ = self.to_source.send(pair);
    }

    /// Passes `warning` to the listener, unless it has had one on this `topic`.
    fn warn_once(&mut self, topic: &str, warning: String) {
        if !self.warned_topics.iter().any(|known| known == topic) {
            self.warned_topics.push(topic.into());
            (self.listener)(Event::Warning(warning));
        }
    }

    fn publish_report(&mut self) {
        let report = &mut self.report;
        report.clock_wraps = self.clock.wraps;
        report.clock_steps = self.clock.steps;
        report.streams.entry(Stream::Colour).or_default().unpaired = self.pairing.colour.unpaired;
        report.streams.entry(Stream::Depth).or_default().unpaired = self.pairing.depth.unpaired;
        if let Some(outage) = self.outage {
            report.away_s = outage.total_s();
        }
        self.state.report.lock().clone_from(report);
    }

    fn begin_outage(&mut self, cause: StopCause) {
        // A camera that was reopened but gave no pair is still in the same outage.
        if self.outage.is_none() {
            let arrivals = [Stream::Colour, Stream::Depth].map(|stream| self.last_arrival(stream));
            let began = arrivals.into_iter().flatten().min().unwrap_or_else(Instant::now);
            self.outage = Some(Outage { began, earlier_s: self.report.away_s });
            self.report.outages += 1;
            let cause = match cause {
                StopCause::Failed(error) => error.to_string(),
                StopCause::Silent(stream) => format!("no {stream} arrives"),
            };
            let device = &self.setup.device;
            let warning = format!("{device} has stopped ({cause}); waiting for it to come back");
            (self.listener)(Event::Warning(warning));
        }
        self.timings.values_mut().for_each(|timing| timing.last = None);
        self.rates.reset();
        self.imu = ImuMonitor::new(&self.setup.plan);
        self.clock.reset_counters();
        self.pairing.clear();
    }

    /// Counts a silence, and changes the plan if that is its remedy. Returns whether a reset is.
    fn choose_remedy(&mut self) -> bool {
        // The SDK holds back every image until each stream has delivered once.
        let mut streams = self.setup.plan.modes.iter().map(|mode| mode.stream);
        if let Some(silent) = streams.find(|own| own.is_imu() && !self.has_delivered(*own)) {
            (self.listener)(Event::Warning(silence_warning(silent)));
            self.setup.plan.modes.retain(|mode| !mode.stream.is_imu());
            self.imu = ImuMonitor::new(&self.setup.plan);
            self.rates = RateMonitor::new(&self.setup.plan);
            return false;
        }
        self.silences += 1;
        let CameraSetup { plan, device, may_slow_down, .. } = &self.setup;
        match remedy(self.silences, self.report.pairs > 0, plan, device, *may_slow_down) {
            Remedy::Reopen => false,
            Remedy::Reset => {
                self.warn_once("reset", "the camera is still silent, so it is reset".into());
                true
            }
            Remedy::Slower(slower) => {
                let (old, new) = (plan.colour(), slower.colour());
                let warning =
                    format!("{device} offers {old} but delivers nothing, so it runs {new}");
                (self.listener)(Event::Warning(warning));
                self.clock.set_rates(&slower);
                self.pairing.set_rate(new.rate_hz);
                self.rates = RateMonitor::new(&slower);
                self.setup.plan = slower;
                false
            }
        }
    }

    /// Retries until the camera runs its plan. Returns `None` if the source is closed first.
    fn reopen(&mut self, mut needs_reset: bool) -> Option<Reader> {
        loop {
            let pause = Instant::now();
            while pause.elapsed() < RETRY_PERIOD {
                self.poll()?;
                std::thread::sleep(POLL_PERIOD);
            }
            let opened = self.try_to_open(std::mem::take(&mut needs_reset))?;
            match opened.and_then(|(reader, started)| self.resume(started).map(|()| reader)) {
                Ok(reader) => return Some(reader),
                Err(CameraError::NoCamera) => {}
                Err(error) => {
                    let warning = format!("cannot reopen the camera yet: {error}");
                    self.warn_once(&error.to_string(), warning);
                }
            }
        }
    }

    /// Keeps the report current during an outage. Returns `None` once the source is closed.
    fn poll(&mut self) -> Option<()> {
        self.publish_report();
        (!self.state.should_quit()).then_some(())
    }

    /// Makes one attempt on a new reader thread. Returns `None` if the source is closed first.
    fn try_to_open(&mut self, only_resets: bool) -> Option<Result<(Reader, Started), CameraError>> {
        let driver = self.setup.driver.clone();
        let plan = self.setup.plan.clone();
        let spawned = Reader::spawn(move || {
            if only_resets {
                // It is gone until it has started again.
                return driver.reset(&plan.serial).and(Err(CameraError::NoCamera));
            }
            let device = driver.devices()?.into_iter().find(|device| device.serial == plan.serial);
            let device = device.ok_or(CameraError::NoCamera)?;
            match plan.modes.iter().find(|mode| !device.modes.contains(mode)) {
                None => driver.open(&plan),
                Some(mode) => Err(CameraError::Unavailable {
                    device: device.to_string(),
                    wanted: format!("{} of {mode} as before", mode.stream),
                    advice: "plug it into the port that it was in".into(),
                }),
            }
        });
        let (reader, opening) = match spawned {
            Ok(spawned) => spawned,
            Err(error) => return Some(Err(error)),
        };
        let began = Instant::now();
        loop {
            match opening.recv_timeout(POLL_PERIOD) {
                Ok(started) => return Some(started.map(|started| (reader, started))),
                Err(RecvTimeoutError::Timeout) if began.elapsed() < OPEN_TIMEOUT => {}
                Err(error) => return Some(Err(no_answer_error(error))),
            }
            self.poll()?;
        }
    }

    /// Accepts a reopened camera. One that lost power may come back with another depth scale, but
    /// the run and the recording must keep the first.
    fn resume(&mut self, reopened: Started) -> Result<(), CameraError> {
        reopened.calibration.validate(self.setup.plan.colour().size)?;
        self.depth_gain = self.setup.started.calibration.depth_units_per_metre
            / reopened.calibration.depth_units_per_metre;
        for warning in reopened.warnings {
            if !self.setup.started.warnings.contains(&warning) {
                self.warn_once(&warning, warning.clone());
            }
        }
        Ok(())
    }
}

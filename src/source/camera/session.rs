//! The capture thread: takes what the reader delivers, and opens the camera anew when it stops.

use super::clock::Clock;
use super::live::{Chosen, OPENING};
use super::pairing::{Depth, Pair, Pairing};
use super::reader::{Batch, Reader, TICK, no_answer};
use super::{CameraError, CameraReport, Event, Sample, Started, Stream, StreamReport};
use crate::geometry::{Calibration, Stamp};
use crate::source::units::{implausible_depth, measured_depths, rescale_depth};
use crate::source::{Raw, SourceInfo};
use crossbeam::channel::{Receiver, RecvTimeoutError, Sender};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// How often an absent camera is looked for.
const RETRY: Duration = Duration::from_millis(250);
/// Rates are judged over this long, so that one hiccup is no warning.
const WINDOW_S: f64 = 2.0;
/// Fewer pairs than this share of the mode's rate are a warning.
const LEAST_RATE_SHARE: f64 = 0.75;
/// A camera that is starting or covered measures fewer, and their median means nothing.
const LEAST_DEPTHS: usize = 1000;

/// What the capture thread and the source both see.
#[derive(Default)]
pub(super) struct Shared {
    report: Mutex<CameraReport>,
    quit: AtomicBool,
}

impl Shared {
    pub fn report(&self) -> CameraReport {
        self.report.lock().clone()
    }

    pub fn request_quit(&self) {
        self.quit.store(true, Ordering::Relaxed);
    }

    fn quits(&self) -> bool {
        self.quit.load(Ordering::Relaxed)
    }
}

/// The gaps between a stream's samples, outages aside.
#[derive(Default)]
struct Pace {
    last: Option<(Stamp, Instant)>,
    gaps: u64,
    total_s: f64,
}

pub(super) struct Session {
    chosen: Chosen,
    listener: Box<dyn FnMut(Event) + Send>,
    to_source: Sender<Pair>,
    waiting: Receiver<Pair>,
    shared: Arc<Shared>,
    clock: Clock,
    pairing: Pairing,
    report: CameraReport,
    paces: BTreeMap<Stream, Pace>,
    /// When the rates began to be judged, and the counts then.
    window: Option<(Stamp, CameraReport)>,
    warned: Vec<String>,
    /// Since when there has been no pair, during an outage, and the time away before it.
    away: Option<(Instant, f64)>,
    /// Takes depth to the units that the camera had at first.
    depth_factor: f64,
    /// The depth scale of the run, until an image has been held against it.
    unchecked_units: Option<f64>,
}

impl Session {
    pub fn new(
        chosen: Chosen,
        info: &SourceInfo,
        listener: Box<dyn FnMut(Event) + Send>,
        to_source: Sender<Pair>,
        waiting: Receiver<Pair>,
    ) -> Self {
        let (device, modes) = (&chosen.device, &chosen.plan.modes);
        let report = CameraReport {
            name: device.name.clone(),
            serial: device.serial.clone(),
            usb: device.usb.clone(),
            streams: modes.iter().map(|mode| (mode.stream, StreamReport::default())).collect(),
            ..CameraReport::default()
        };
        Self {
            shared: Arc::new(Shared { report: Mutex::new(report.clone()), ..Shared::default() }),
            clock: Clock::new(&chosen.plan),
            pairing: Pairing::new(modes[0].rate_hz.max(modes[1].rate_hz), info.baseline_m),
            paces: BTreeMap::new(),
            window: None,
            warned: Vec::new(),
            away: None,
            depth_factor: 1.0,
            unchecked_units: Some(info.calibration.depth_units_per_metre),
            chosen,
            listener,
            to_source,
            waiting,
            report,
        }
    }

    pub fn shared(&self) -> Arc<Shared> {
        self.shared.clone()
    }

    pub fn run(mut self, mut reader: Reader) {
        while let Some(cause) = self.stream(&reader) {
            if self.chosen.device.is_playback {
                if let Stopped::Failed(error) = cause {
                    self.warn("playback", format!("the playback failed: {error}"));
                }
                break;
            }
            self.begin_outage(cause);
            drop(reader);
            match self.reopen() {
                Some(reopened) => reader = reopened,
                None => return self.publish(),
            }
        }
        self.pairing.clear();
        self.publish();
    }

    /// Takes samples until the camera stops, or with `None` until the source is closed.
    fn stream(&mut self, reader: &Reader) -> Option<Stopped> {
        let (began, patience) = (Instant::now(), self.chosen.patience);
        while !self.shared.quits() {
            match reader.batches.recv_timeout(TICK) {
                Ok(Ok(Batch { arrival, samples, warning })) => {
                    warning.into_iter().for_each(|warning| self.warn(&warning.clone(), warning));
                    samples.into_iter().for_each(|sample| self.take(sample, arrival));
                }
                Ok(Err(error)) => return Some(Stopped::Failed(error)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(crashed) => return Some(Stopped::Failed(no_answer(crashed))),
            }
            self.publish();
            let is_silent = |stream: &Stream| match self.paces.get(stream).and_then(|p| p.last) {
                // What waited for the listener to start tells nothing of the camera now.
                Some((_, arrival)) => arrival.max(began).elapsed() > patience,
                None => began.elapsed() > 3 * patience,
            };
            let needed =
                [Stream::Depth, Stream::Colour, Stream::InfraredLeft, Stream::InfraredRight];
            let count = if self.pairing.baseline_m.is_some() { 4 } else { 2 };
            let silent = needed.into_iter().take(count).find(is_silent);
            if let Some(stream) = silent.filter(|_| reader.batches.is_empty()) {
                return Some(Stopped::Silent(stream));
            }
        }
        None
    }

    fn take(&mut self, sample: Sample, arrival: Instant) {
        let stream = Stream::of(&sample.raw);
        let counts = self.report.streams.entry(stream).or_default();
        let Some(fresh) = self.clock.admit(&sample, arrival) else {
            counts.repeated += 1;
            return;
        };
        counts.received += 1;
        counts.missed += fresh.missed;
        counts.clock = Some(sample.domain);
        let pace = self.paces.entry(stream).or_default();
        if let Some((before, _)) = pace.last.replace((fresh.stamp, arrival)) {
            pace.gaps += 1;
            pace.total_s += fresh.stamp.seconds_since(before);
            counts.rate_hz = pace.gaps as f64 / pace.total_s;
        }

        let mut raw = sample.raw;
        let (Raw::Colour { stamp, .. }
        | Raw::Depth { stamp, .. }
        | Raw::Infrared { stamp, .. }
        | Raw::Gyro { stamp, .. }
        | Raw::Accel { stamp, .. }) = &mut raw;
        *stamp = fresh.stamp;
        match &mut raw {
            Raw::Colour { image, .. } => self.pairing.colour.push(fresh.stamp, image.clone()),
            Raw::Depth { image, .. } => {
                if self.depth_factor != 1.0 {
                    *image = Arc::new(rescale_depth(image, self.depth_factor));
                }
                let has_scene = |_: &mut f64| measured_depths(image).count() >= LEAST_DEPTHS;
                if let Some(units) = self.unchecked_units.take_if(has_scene)
                    && let Some(warning) = implausible_depth(image, units)
                {
                    self.warn("depth scale", warning);
                }
                if self.pairing.baseline_m.is_none() {
                    self.pairing.depth.push(fresh.stamp, Depth::Sensor(image.clone()));
                }
            }
            Raw::Infrared { index, image, .. } if self.pairing.baseline_m.is_some() => {
                self.pairing.infrared[usize::from(*index == 2)].push(fresh.stamp, image.clone());
            }
            _ => {}
        }
        (self.listener)(Event::Raw(raw));
        while let Some(pair) = self.pairing.pop() {
            self.deliver(pair);
        }
        if stream == Stream::Depth {
            self.judge_rates(fresh.stamp);
        }
    }

    fn deliver(&mut self, pair: Pair) {
        if let Some((since, before_s)) = self.away.take() {
            self.report.away_s = before_s + since.elapsed().as_secs_f64();
            self.report.reconnections += 1;
            (self.listener)(Event::Reconnected(since.elapsed()));
        }
        let report = &mut self.report;
        report.pairs += 1;
        report.skew_ms += (1e3 * pair.skew_s.abs() - report.skew_ms) / report.pairs as f64;
        if self.to_source.is_full() {
            report.overtaken += u64::from(self.waiting.try_recv().is_ok());
        }
        // There is room, since only this thread sends; and it holds a receiver itself.
        let _ = self.to_source.send(pair);
    }

    fn judge_rates(&mut self, now: Stamp) {
        let (since, before) = self.window.get_or_insert_with(|| (now, self.report.clone()));
        let span_s = now.seconds_since(*since);
        if span_s < WINDOW_S {
            return;
        }
        let [(colour_hz, colour_missed_hz), (depth_hz, depth_missed_hz)] =
            [Stream::Colour, Stream::Depth].map(|stream| {
                let (now, then) = (self.report.streams[&stream], before.streams[&stream]);
                let rate = |count: u64| count as f64 / span_s;
                (rate(now.received - then.received), rate(now.missed - then.missed))
            });
        let pairs_hz = (self.report.pairs - before.pairs) as f64 / span_s;
        self.window = None;
        let modes = &self.chosen.plan.modes;
        let rate_hz = f64::from(modes[0].rate_hz.min(modes[1].rate_hz));
        let least_hz = LEAST_RATE_SHARE * rate_hz;
        if pairs_hz >= least_hz {
            return;
        }
        let advice = if colour_hz.min(depth_hz) >= least_hz {
            "their capture times do not agree; check the camera's firmware and kernel driver"
        } else if colour_missed_hz + depth_missed_hz > 0.1 * rate_hz {
            "frames are lost on the way; try another port or cable, or a lower `Request::size` or `Request::rate_hz`"
        } else {
            "the light may be too dim for this rate; add light, or fix `Request::colour_exposure`"
        };
        let rates = format!("colour comes at {colour_hz:.0} Hz and depth at {depth_hz:.0} Hz");
        self.warn(
            advice,
            format!("{rates}, for {pairs_hz:.0} pairs a second of {rate_hz}: {advice}"),
        );
    }

    /// Each `topic` is warned of once.
    fn warn(&mut self, topic: &str, warning: String) {
        if !self.warned.iter().any(|known| known == topic) {
            self.warned.push(topic.into());
            (self.listener)(Event::Warning(warning));
        }
    }

    fn publish(&mut self) {
        let report = &mut self.report;
        (report.clock_wraps, report.clock_steps) = (self.clock.wraps, self.clock.steps);
        report.streams.entry(Stream::Colour).or_default().unpaired = self.pairing.colour.unpaired;
        report.streams.entry(Stream::Depth).or_default().unpaired = self.pairing.depth.unpaired;
        if let Some((since, before_s)) = self.away {
            report.away_s = before_s + since.elapsed().as_secs_f64();
        }
        self.shared.report.lock().clone_from(report);
    }

    fn begin_outage(&mut self, cause: Stopped) {
        let arrivals = [Stream::Colour, Stream::Depth].map(|s| Some(self.paces.get(&s)?.last?.1));
        if self.away.is_none() {
            let since = arrivals.into_iter().flatten().min().unwrap_or_else(Instant::now);
            self.away = Some((since, self.report.away_s));
            self.report.outages += 1;
            let cause = match cause {
                Stopped::Failed(error) => error.to_string(),
                Stopped::Silent(stream) => format!("no {stream} arrives"),
            };
            let device = &self.chosen.device;
            let warning = format!("{device} has stopped ({cause}); waiting for it to come back");
            (self.listener)(Event::Warning(warning));
        }
        self.paces.values_mut().for_each(|pace| pace.last = None);
        self.window = None;
        self.clock.forget_counters();
        self.pairing.clear();
    }

    /// Tries until the camera runs as it did before, or with `None` until the source is closed.
    fn reopen(&mut self) -> Option<Reader> {
        loop {
            let pause = Instant::now();
            while pause.elapsed() < RETRY {
                self.tick()?;
                std::thread::sleep(TICK);
            }
            match self.try_to_open()?.and_then(|(reader, now)| self.adopt(now).map(|()| reader)) {
                Ok(reader) => return Some(reader),
                Err(CameraError::NoCamera) => {}
                Err(error) => {
                    self.warn(&error.to_string(), format!("cannot reopen the camera yet: {error}"));
                }
            }
        }
    }

    /// `None` once the source is closed.
    fn tick(&mut self) -> Option<()> {
        self.publish();
        (!self.shared.quits()).then_some(())
    }

    fn try_to_open(&mut self) -> Option<Result<(Reader, Started), CameraError>> {
        let (driver, plan) = (self.chosen.driver.clone(), self.chosen.plan.clone());
        let spawned = Reader::spawn(move || {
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
            match opening.recv_timeout(TICK) {
                Ok(started) => return Some(started.map(|started| (reader, started))),
                Err(RecvTimeoutError::Timeout) if began.elapsed() < OPENING => {}
                Err(error) => return Some(Err(no_answer(error))),
            }
            self.tick()?;
        }
    }

    /// A camera that lost power forgets its depth unit, but the run and the recording have one.
    fn adopt(&mut self, now: Started) -> Result<(), CameraError> {
        now.calibration.validate(self.chosen.plan.modes[0].size)?;
        let units = |calibration: &Calibration| calibration.depth_units_per_metre;
        self.depth_factor = units(&self.chosen.started.calibration) / units(&now.calibration);
        for warning in now.warnings {
            if !self.chosen.started.warnings.contains(&warning) {
                self.warn(&warning, warning.clone());
            }
        }
        Ok(())
    }
}

enum Stopped {
    Failed(CameraError),
    Silent(Stream),
}

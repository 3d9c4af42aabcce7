//! Opens a camera, and presents it as a [`Source`].

use super::pairing::FramePair;
use super::reader::{OPEN_TIMEOUT, Reader, no_answer_error};
use super::session::{CameraSetup, Event, Session, SessionState};
use super::{Camera, CameraError, CameraReport, Driver, Request, Stream};
use crate::geometry::{ImuCalibration, ImuSample, Stamp};
use crate::source::calibration::{Sizes, join};
use crate::source::{PendingFrame, RawCalibration, Source, SourceInfo, StreamInfo, StreamKind};
use crossbeam::channel::{Receiver, bounded};
use std::convert::Infallible;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

/// Two are queued, so that a brief stall of the consumer loses none.
const QUEUED_PAIRS: usize = 2;
const ORIGIN: &str = "the camera";

/// A camera that is open and has given its calibration, but does not yet deliver frames.
pub struct Opened {
    info: SourceInfo,
    setup: CameraSetup,
    reader: Reader,
}

/// Opens the camera that `request` asks for, in the nearest mode that works.
pub fn open(driver: Arc<dyn Driver>, request: &Request) -> Result<Opened, CameraError> {
    let owned_request = request.clone();
    let (reader, opening) = Reader::spawn(move || open_first_working_plan(driver, &owned_request))?;
    let setup = opening.recv_timeout(OPEN_TIMEOUT).map_err(no_answer_error)??;
    Ok(Opened { info: source_info(&setup, request)?, setup, reader })
}

fn open_first_working_plan(
    driver: Arc<dyn Driver>,
    request: &Request,
) -> Result<(Box<dyn Camera>, CameraSetup), CameraError> {
    let device = request.choose_device(driver.devices()?)?;
    let plans = request.plans(&device);
    let mut first_error = None;
    for plan in &plans {
        match driver.open(plan) {
            Ok((camera, started)) => {
                let setup = CameraSetup {
                    driver,
                    device,
                    plan: plan.clone(),
                    started,
                    stall_timeout: request.patience,
                    may_slow_down: request.rate_hz.is_none(),
                    max_depth_m: request.calibration.max_depth_m,
                };
                return Ok((camera, setup));
            }
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(request.unavailable(&device, &plans, first_error))
}

fn source_info(setup: &CameraSetup, request: &Request) -> Result<SourceInfo, CameraError> {
    let CameraSetup { device, plan, started, .. } = setup;
    let colour = plan.colour();
    let own = started.calibration;
    let overrides = &request.calibration;
    let sizes = Sizes { colour: colour.size, depth: plan.depth().size };
    let mut warnings = started.warnings.clone();
    let Ok(units) = overrides
        .units::<Infallible>(|_| Ok((own.depth_units_per_metre, ORIGIN.into())), &mut warnings);
    let Ok(lenses) =
        overrides.lenses::<Infallible>(sizes, |_| Ok((own, ORIGIN.into())), &mut warnings);
    let (calibration, calibration_origin) = join(lenses, units);
    calibration.validate(colour.size)?;
    if calibration.depth_size(colour.size) != plan.depth().size {
        return Err(CameraError::Unavailable {
            device: device.to_string(),
            wanted: format!("depth that fits the calibration from {calibration_origin}"),
            advice: format!("its depth is {}; use its own calibration", plan.depth().size),
        });
    }

    let stereo_pair = if request.stereo { started.infrared } else { None };
    let baseline_m = stereo_pair.map(|pair| pair.baseline_m).filter(|&metres| metres > 0.0);
    if request.stereo && baseline_m.is_none() {
        return Err(CameraError::Unavailable {
            device: device.to_string(),
            wanted: "the baseline of its infrared pair".into(),
            advice: "turn `Request::stereo` off".into(),
        });
    }
    let preferred = request.preferred_mode();
    if colour != preferred && !device.is_playback {
        warnings.push(format!("{device} cannot deliver {preferred}, so it runs {colour}"));
    }
    if device.has_slow_link() {
        warnings
            .push("a USB 2 link has few modes and loses frames; use a USB 3 port and cable".into());
    }
    if request.infrared && !request.stereo && request.emitter && !device.is_playback {
        warnings.push(
            "the projector's dots will be in the infrared images, and move with the camera: good \
             for stereo, but turn `Request::emitter` off if features are to be tracked in them"
                .into(),
        );
    }
    let streams = plan.modes.iter().map(|mode| {
        let kind = match mode.stream {
            Stream::Colour => StreamKind::Colour,
            Stream::Depth => StreamKind::Depth,
            Stream::InfraredLeft | Stream::InfraredRight => StreamKind::Infrared,
            Stream::Gyro => StreamKind::Gyro,
            Stream::Accel => StreamKind::Accel,
        };
        StreamInfo {
            size: (!mode.stream.is_imu()).then_some(mode.size),
            rate_hz: Some(mode.rate_hz.into()),
            ..StreamInfo::new(mode.stream.to_string(), kind)
        }
    });
    let has_imu = plan.modes.iter().any(|mode| mode.stream.is_imu());
    Ok(SourceInfo {
        has_colour: true,
        odometry: None,
        mounts: Default::default(),
        imu: started.imu.or(has_imu.then(ImuCalibration::default)),
        infrared: None,
        format: format!("{device} at {} Hz", colour.rate_hz),
        size: colour.size,
        calibration,
        calibration_origin,
        baseline_m,
        camera: Some(device.name.clone()),
        frames: None,
        unpaired: [0; 2],
        streams: streams.collect(),
        warnings,
    })
}

impl Opened {
    /// Its mode and calibration.
    pub fn info(&self) -> &SourceInfo {
        &self.info
    }

    /// As [`Self::info`], but with the camera's own calibration. A recording stores
    /// this one, since overrides can be given again on replay.
    pub fn own_info(&self) -> SourceInfo {
        let calibration = self.setup.started.calibration;
        SourceInfo { calibration, calibration_origin: ORIGIN.into(), ..self.info.clone() }
    }

    /// The calibration of the infrared pair, if that was asked for.
    pub fn infrared(&self) -> Option<RawCalibration> {
        self.setup.started.infrared
    }

    /// Begins to deliver frames. `listener` is called on the session thread, and must not block.
    pub fn start(self, listener: impl FnMut(Event) + Send + 'static) -> Result<Live, CameraError> {
        let Self { info, setup, reader } = self;
        let (to_source, pairs) = bounded(QUEUED_PAIRS);
        let session = Session::new(setup, &info, Box::new(listener), to_source, pairs.clone());
        let state = session.state();
        let thread = std::thread::Builder::new().name("watchdog".into());
        let thread = thread.spawn(move || session.run(reader)).map_err(CameraError::Thread)?;
        Ok(Live { info, pairs, ready: None, position: 0, state, thread: Some(thread) })
    }
}

/// A running camera. Its frames end only if it plays a file. During an outage they pause.
pub struct Live {
    info: SourceInfo,
    pairs: Receiver<FramePair>,
    ready: Option<FramePair>,
    position: usize,
    state: Arc<SessionState>,
    thread: Option<JoinHandle<()>>,
}

impl Live {
    /// Closes the camera, drops the listener, and gives the final counters. This takes at most
    /// about a second, even if the driver is stuck.
    pub fn close(self) -> CameraReport {
        let state = self.state.clone();
        drop(self);
        state.report()
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.state.request_quit();
        // A panic on that thread has already been printed, and has ended the frames.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Source for Live {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        let pair = self.ready.take().or_else(|| self.pairs.recv().ok())?;
        self.position += 1;
        Some(PendingFrame::new(self.position - 1, pair.stamp, move || Ok(pair.into_image())))
    }

    fn wait(&mut self, timeout: Duration) -> bool {
        if self.ready.is_none() {
            match self.pairs.recv_timeout(timeout) {
                Ok(pair) => self.ready = Some(pair),
                Err(error) => return error.is_disconnected(),
            }
        }
        true
    }

    fn take_imu(&mut self, until: Stamp) -> Vec<ImuSample> {
        self.state.take_imu(until)
    }

    fn camera_report(&self) -> Option<CameraReport> {
        Some(self.state.report())
    }
}

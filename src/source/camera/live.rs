//! A camera as a source.

use super::pairing::Pair;
use super::reader::{Reader, no_answer};
use super::session::{Session, Shared};
use super::{Camera, CameraError, CameraReport, Device, Driver, Plan, Request, Started, Stream};
use crate::source::calibration::Sizes;
use crate::source::calibration::join;
use crate::source::{
    PendingFrame, Raw, RawCalibration, Source, SourceInfo, StreamInfo, StreamKind,
};
use crossbeam::channel::{Receiver, bounded};
use std::convert::Infallible;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

/// How long a driver may take to open a camera, all its tries together.
pub(super) const OPENING: Duration = Duration::from_secs(30);
/// Two, so that a pair survives a hiccup of the thread that takes them.
const WAITING_PAIRS: usize = 2;
const ORIGIN: &str = "the camera";

/// What a running camera tells its listener.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A new measurement with its stamp mended, before any pairing or dropping.
    Raw(Raw),
    /// Something is wrong, and what to do about it.
    Warning(String),
    /// The camera is back after an outage, and after how long.
    Reconnected(Duration),
}

/// A camera that has answered with its calibration.
pub struct Opened {
    info: SourceInfo,
    chosen: Chosen,
    reader: Reader,
}

/// All that is needed to open the same camera in the same way again.
pub(super) struct Chosen {
    pub driver: Arc<dyn Driver>,
    pub device: Device,
    pub plan: Plan,
    pub started: Started,
    pub patience: Duration,
}

/// Opens the camera that `request` asks for, in the nearest mode that works.
pub fn open(driver: Arc<dyn Driver>, request: &Request) -> Result<Opened, CameraError> {
    let asked = request.clone();
    let (reader, opening) = Reader::spawn(move || first_that_works(driver, &asked))?;
    let chosen = opening.recv_timeout(OPENING).map_err(no_answer)??;
    Ok(Opened { info: describe(&chosen, request)?, chosen, reader })
}

fn first_that_works(
    driver: Arc<dyn Driver>,
    request: &Request,
) -> Result<(Box<dyn Camera>, Chosen), CameraError> {
    let device = request.device(driver.devices()?)?;
    let (plans, mut cause) = (request.plans(&device), None);
    for plan in &plans {
        match driver.open(plan) {
            Ok((camera, started)) => {
                let (plan, patience) = (plan.clone(), request.patience);
                return Ok((camera, Chosen { driver, device, plan, started, patience }));
            }
            Err(error) => cause = cause.or(Some(error)),
        }
    }
    Err(request.unavailable(&device, &plans, cause))
}

fn describe(chosen: &Chosen, request: &Request) -> Result<SourceInfo, CameraError> {
    let Chosen { device, plan, started, .. } = chosen;
    let (colour, wanted) = (plan.modes[0], request.wanted());
    let (own, given) = (started.calibration, &request.calibration);
    let sizes = Sizes { colour: colour.size, depth: plan.modes[1].size };
    let mut warnings = started.warnings.clone();
    let Ok(units) = given
        .units::<Infallible>(|_| Ok((own.depth_units_per_metre, ORIGIN.into())), &mut warnings);
    let Ok(lenses) = given.lenses::<Infallible>(sizes, |_| Ok((own, ORIGIN.into())), &mut warnings);
    let (calibration, calibration_origin) = join(lenses, units);
    calibration.validate(colour.size)?;
    if calibration.depth_size(colour.size) != plan.modes[1].size {
        return Err(CameraError::Unavailable {
            device: device.to_string(),
            wanted: format!("depth that fits the calibration from {calibration_origin}"),
            advice: format!("its depth is {}; use its own calibration", plan.modes[1].size),
        });
    }

    let baseline_m =
        started.infrared.map(|pair| pair.baseline_m).filter(|&m| request.stereo && m > 0.0);
    if request.stereo && baseline_m.is_none() {
        return Err(CameraError::Unavailable {
            device: device.to_string(),
            wanted: "the baseline of its infrared pair".into(),
            advice: "turn `Request::stereo` off".into(),
        });
    }
    if colour != wanted && !device.is_playback {
        warnings.push(format!("{device} cannot deliver {wanted}, so it runs {colour}"));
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
            size: (!mode.stream.is_motion()).then_some(mode.size),
            rate_hz: Some(mode.rate_hz.into()),
            ..StreamInfo::new(mode.stream.to_string(), kind)
        }
    });
    Ok(SourceInfo {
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
    /// What is known of it.
    pub fn info(&self) -> &SourceInfo {
        &self.info
    }

    /// The same with the camera's own calibration, whatever the user gave. A recording keeps this
    /// one, since it cannot be had again, whereas the user's can be given again on replay.
    pub fn own_info(&self) -> SourceInfo {
        let calibration = self.chosen.started.calibration;
        SourceInfo { calibration, calibration_origin: ORIGIN.into(), ..self.info.clone() }
    }

    /// The calibration of the infrared pair, if that was asked for.
    pub fn infrared(&self) -> Option<RawCalibration> {
        self.chosen.started.infrared
    }

    /// Begins to deliver frames. `listener` is called on the capture thread, and must not block.
    pub fn start(self, listener: impl FnMut(Event) + Send + 'static) -> Result<Live, CameraError> {
        let Self { info, chosen, reader } = self;
        let (to_source, pairs) = bounded(WAITING_PAIRS);
        let session = Session::new(chosen, &info, Box::new(listener), to_source, pairs.clone());
        let shared = session.shared();
        let thread = std::thread::Builder::new().name("watchdog".into());
        let thread = thread.spawn(move || session.run(reader)).map_err(CameraError::Thread)?;
        Ok(Live { info, pairs, ready: None, position: 0, shared, thread: Some(thread) })
    }
}

/// A running camera. It ends only if it plays a file; through an outage it just has no frame.
pub struct Live {
    info: SourceInfo,
    pairs: Receiver<Pair>,
    ready: Option<Pair>,
    position: usize,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Live {
    /// Closes the camera, drops the listener, and gives the final counts. This takes at most
    /// about a second, even if the driver is stuck.
    pub fn close(self) -> CameraReport {
        let shared = self.shared.clone();
        drop(self);
        shared.report()
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.shared.request_quit();
        // A panic there has already been printed, and has ended the frames.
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

    fn camera_report(&self) -> Option<CameraReport> {
        Some(self.shared.report())
    }
}

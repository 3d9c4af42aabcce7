//! The driver of RealSense cameras, through `realsense-rust`.

mod controls;
mod convert;

use super::{Camera, CameraError, Device, Driver, Mode, Plan, Sample, Started, check_sdk, dotted};
use crossbeam::channel::{Receiver, bounded};
use realsense_rust::config::Config;
use realsense_rust::context::Context;
use realsense_rust::device::Device as Hardware;
use realsense_rust::kind::{Rs2CameraInfo, Rs2Format};
use realsense_rust::pipeline::{ActivePipeline, FrameWaitError, InactivePipeline};
use std::collections::HashSet;
use std::ffi::CString;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};
use std::thread::JoinHandle;
use std::time::Duration;

/// Readings that may wait for the next images: seconds of them.
const WAITING_READINGS: usize = 2048;

fn failed(error: impl Display) -> CameraError {
    CameraError::Driver(format!("librealsense: {error}"))
}

/// The versions of the SDK that is loaded, and of the one that the bindings were made for.
fn versions() -> [[u32; 3]; 2] {
    // SAFETY: it only returns a constant, and the SDK takes null for "report no error".
    let installed = unsafe { realsense_sys::rs2_get_api_version(std::ptr::null_mut()) };
    [installed as u32, realsense_sys::RS2_API_VERSION].map(|v| [v / 10_000, v / 100 % 100, v % 100])
}

pub(super) struct RealSense {
    bag: Option<PathBuf>,
}

impl RealSense {
    pub fn new(bag: Option<&Path>) -> Result<Self, CameraError> {
        let [installed, bindings] = versions();
        check_sdk(installed, bindings)?;
        // Deleting the last context waits 2 s for the SDK's device watcher, so one is never deleted.
        static KEPT: Once = Once::new();
        KEPT.call_once(|| std::mem::forget(Context::new()));
        Ok(Self { bag: bag.map(Into::into) })
    }

    fn hardware(&self, context: &mut Context) -> Result<Vec<Hardware>, CameraError> {
        let Some(bag) = &self.bag else {
            // Webcams are listed too, but have no firmware version.
            let mut all = context.query_devices(HashSet::new());
            all.retain(|device| device.supports_info(Rs2CameraInfo::FirmwareVersion));
            return Ok(all);
        };
        let unplayable = |why: String| CameraError::Driver(format!("{}: {why}", bag.display()));
        std::fs::File::open(bag)
            .map_err(|cause| unplayable(format!("cannot be opened: {cause}")))?;
        context.add_device(bag).map(|device| vec![device]).map_err(|cause| {
            unplayable(format!("the SDK cannot play it ({cause}); `source::open` reads more files"))
        })
    }

    /// Starts a pipeline for `modes`, in the best formats of those `offered`.
    fn start(
        &self,
        context: &Context,
        serial: &str,
        modes: &[Mode],
        offered: &[(Mode, Rs2Format)],
    ) -> Result<Running, CameraError> {
        let mut config = Config::new();
        if let Some(bag) = &self.bag {
            config.enable_device_from_file(bag, false).map_err(failed)?;
        } else {
            let serial = CString::new(serial).map_err(failed)?;
            config.enable_device_from_serial(&serial).map_err(failed)?;
        }
        for mode in modes {
            let (kind, index, formats) = convert::in_sdk_terms(mode.stream);
            let format = formats.iter().find(|&&format| offered.contains(&(*mode, format)));
            let format = format.ok_or_else(|| failed(format!("no {} of {mode}", mode.stream)))?;
            let (size, rate) = (mode.size, mode.rate_hz as usize);
            config
                .enable_stream(kind, index, size.width, size.height, *format, rate)
                .map_err(failed)?;
        }
        let pipeline = InactivePipeline::try_from(context).map_err(failed)?;
        Ok(Running(pipeline.start(Some(config)).map_err(failed)?))
    }

    /// In a pipeline with images, the SDK keeps only one reading for each image. So the IMU gets
    /// a pipeline and a thread of its own.
    fn start_imu(
        &self,
        context: &Context,
        serial: &str,
        modes: &[Mode],
        offered: &[(Mode, Rs2Format)],
    ) -> Result<Imu, CameraError> {
        // A context plays a file only once.
        let own = self.bag.as_ref().map(|_| Context::new()).transpose().map_err(failed)?;
        let mut running = self.start(own.as_ref().unwrap_or(context), serial, modes, offered)?;
        let ((to_camera, readings), unwanted) = (bounded(WAITING_READINGS), Arc::default());
        let (tell, failure) = bounded(1);
        let mut imu = Imu { readings, failure, unwanted, thread: None };
        let unwanted = imu.unwanted.clone();
        let read = move || {
            let mut newest = Vec::new();
            while !unwanted.load(Ordering::Relaxed) {
                let samples = match running.wait(Duration::from_millis(100)) {
                    Ok(samples) => samples,
                    Err(error) => return drop(tell.send(error)),
                };
                // By design, a set repeats the last reading of the sensor that has no new one.
                for sample in samples.iter().filter(|sample| !newest.contains(*sample)) {
                    // One that finds no room shows as a gap in the count.
                    let _ = to_camera.try_send(sample.clone());
                }
                newest = samples;
            }
        };
        let thread = std::thread::Builder::new().name("imu".into()).spawn(read);
        imu.thread = Some(thread.map_err(CameraError::Thread)?);
        Ok(imu)
    }
}

fn info(device: &Hardware, what: Rs2CameraInfo) -> Option<String> {
    device.info(what).map(|text| text.to_string_lossy().into_owned())
}

fn serial(device: &Hardware) -> String {
    info(device, Rs2CameraInfo::SerialNumber).unwrap_or("unknown".into())
}

fn offered(device: &Hardware) -> Vec<(Mode, Rs2Format)> {
    let sensors = device.sensors();
    let profiles = sensors.iter().flat_map(|sensor| sensor.stream_profiles());
    profiles.filter_map(|profile| Some((convert::mode(&profile)?, profile.format()))).collect()
}

impl Driver for RealSense {
    fn version(&self) -> String {
        let [installed, bindings] = versions().map(dotted);
        format!("librealsense {installed}, with bindings for {bindings}")
    }

    fn devices(&self) -> Result<Vec<Device>, CameraError> {
        let mut context = Context::new().map_err(failed)?;
        let describe = |device: &Hardware| Device {
            name: info(device, Rs2CameraInfo::Name).unwrap_or("RealSense".into()),
            serial: serial(device),
            firmware: info(device, Rs2CameraInfo::FirmwareVersion),
            usb: info(device, Rs2CameraInfo::UsbTypeDescriptor),
            modes: offered(device).into_iter().map(|(mode, _)| mode).collect(),
            is_playback: self.bag.is_some(),
        };
        Ok(self.hardware(&mut context)?.iter().map(describe).collect())
    }

    fn open(&self, plan: &Plan) -> Result<(Box<dyn Camera>, Started), CameraError> {
        let (offered, mut warnings) = {
            let mut context = Context::new().map_err(failed)?;
            let all = self.hardware(&mut context)?;
            let device = all.iter().find(|device| serial(device) == plan.serial);
            let device = device.ok_or(CameraError::NoCamera)?;
            // Before streaming, so that the first frames are like the rest.
            (offered(device), controls::apply(device, &plan.controls))
        };
        let context = Context::new().map_err(failed)?;
        let (motion, images): (Vec<Mode>, Vec<Mode>) =
            plan.modes.iter().partition(|mode| mode.stream.is_motion());
        let images = self.start(&context, &plan.serial, &images, &offered)?;
        let started = convert::calibration(images.0.profile())?;
        let imu = (!motion.is_empty())
            .then(|| self.start_imu(&context, &plan.serial, &motion, &offered))
            .transpose()
            .unwrap_or_else(|error| {
                warnings.push(format!(
                    "the IMU does not start ({error}); check the permissions of its device files"
                ));
                None
            });
        Ok((
            Box::new(Streaming { imu, images, _context: context }),
            Started { warnings, ..started },
        ))
    }
}

/// A pipeline, which stops when it is dropped.
struct Running(ActivePipeline);

impl Running {
    fn wait(&mut self, timeout: Duration) -> Result<Vec<Sample>, CameraError> {
        match self.0.wait(Some(timeout)) {
            Ok(set) => Ok(convert::samples(&set)),
            Err(FrameWaitError::DidTimeoutBeforeFrameArrival) => Ok(Vec::new()),
            Err(error) => Err(failed(error)),
        }
    }
}

struct Imu {
    readings: Receiver<Sample>,
    /// Why the thread ended early.
    failure: Receiver<CameraError>,
    unwanted: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Imu {
    fn drop(&mut self) {
        self.unwanted.store(true, Ordering::Relaxed);
        // A panic there has been printed, and has cost only readings.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Streaming {
    imu: Option<Imu>,
    images: Running,
    _context: Context,
}

impl Camera for Streaming {
    fn wait(&mut self, timeout: Duration) -> Result<Vec<Sample>, CameraError> {
        let mut samples = self.images.wait(timeout)?;
        samples.extend(self.imu.iter().flat_map(|imu| imu.readings.try_iter()));
        Ok(samples)
    }

    fn warning(&mut self) -> Option<String> {
        let error = self.imu.as_ref()?.failure.try_recv().ok()?;
        Some(format!("the IMU has stopped ({error}); the images go on without it"))
    }
}

//! The driver of RealSense cameras, through `realsense-rust`.

mod controls;
mod convert;
mod error;

use super::sdk_version::{check_sdk, dotted};
use super::{Camera, CameraError, Device, Driver, Mode, Plan, Sample, Started};
use crossbeam::channel::{Receiver, bounded};
use error::sdk_error;
use realsense_rust::config::Config;
use realsense_rust::context::Context;
use realsense_rust::device::Device as SdkDevice;
use realsense_rust::kind::{Rs2CameraInfo, Rs2Format};
use realsense_rust::pipeline::{ActivePipeline, FrameWaitError, InactivePipeline};
use std::collections::HashSet;
use std::ffi::CString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};
use std::thread::JoinHandle;
use std::time::Duration;

/// How many IMU readings may queue for the next images, which is several seconds' worth.
const MAX_QUEUED_READINGS: usize = 2048;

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
        static LEAK_CONTEXT: Once = Once::new();
        LEAK_CONTEXT.call_once(|| std::mem::forget(Context::new()));
        Ok(Self { bag: bag.map(Into::into) })
    }

    fn sdk_devices(&self, context: &mut Context) -> Result<Vec<SdkDevice>, CameraError> {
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
    ) -> Result<RunningPipeline, CameraError> {
        let mut config = Config::new();
        if let Some(bag) = &self.bag {
            config.enable_device_from_file(bag, false).map_err(sdk_error)?;
        } else {
            let serial = CString::new(serial).map_err(sdk_error)?;
            config.enable_device_from_serial(&serial).map_err(sdk_error)?;
        }
        for mode in modes {
            let (kind, index, formats) = convert::in_sdk_terms(mode.stream);
            let format = formats.iter().find(|&&format| offered.contains(&(*mode, format)));
            let format =
                format.ok_or_else(|| sdk_error(format!("no {} of {mode}", mode.stream)))?;
            let (size, rate) = (mode.size, mode.rate_hz as usize);
            config
                .enable_stream(kind, index, size.width, size.height, *format, rate)
                .map_err(sdk_error)?;
        }
        let pipeline = InactivePipeline::try_from(context).map_err(sdk_error)?;
        Ok(RunningPipeline(pipeline.start(Some(config)).map_err(sdk_error)?))
    }

    /// In a pipeline with images, the SDK keeps only one reading for each image. So the IMU gets
    /// a pipeline and a thread of its own.
    fn start_imu(
        &self,
        context: &Context,
        serial: &str,
        modes: &[Mode],
        offered: &[(Mode, Rs2Format)],
    ) -> Result<ImuThread, CameraError> {
        // A context plays a file only once.
        let own_context =
            self.bag.as_ref().map(|_| Context::new()).transpose().map_err(sdk_error)?;
        let mut running =
            self.start(own_context.as_ref().unwrap_or(context), serial, modes, offered)?;
        let (to_camera, readings) = bounded(MAX_QUEUED_READINGS);
        let (report_failure, failure) = bounded(1);
        let mut imu = ImuThread { readings, failure, should_stop: Arc::default(), thread: None };
        let should_stop = imu.should_stop.clone();
        let read = move || {
            let mut previous_set = Vec::new();
            while !should_stop.load(Ordering::Relaxed) {
                let samples = match running.wait(Duration::from_millis(100)) {
                    Ok(samples) => samples,
                    Err(error) => return drop(report_failure.send(error)),
                };
                // By design, a frameset repeats the last reading of the sensor that has no new one.
                for sample in samples.iter().filter(|sample| !previous_set.contains(*sample)) {
                    // A reading that finds the queue full shows as a gap in the frame counter.
                    let _ = to_camera.try_send(sample.clone());
                }
                previous_set = samples;
            }
        };
        let thread = std::thread::Builder::new().name("imu".into()).spawn(read);
        imu.thread = Some(thread.map_err(CameraError::Thread)?);
        Ok(imu)
    }
}

fn info(device: &SdkDevice, what: Rs2CameraInfo) -> Option<String> {
    device.info(what).map(|text| text.to_string_lossy().into_owned())
}

fn serial(device: &SdkDevice) -> String {
    info(device, Rs2CameraInfo::SerialNumber).unwrap_or("unknown".into())
}

fn offered(device: &SdkDevice) -> Vec<(Mode, Rs2Format)> {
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
        let mut context = Context::new().map_err(sdk_error)?;
        let describe = |device: &SdkDevice| Device {
            name: info(device, Rs2CameraInfo::Name).unwrap_or("RealSense".into()),
            serial: serial(device),
            firmware: info(device, Rs2CameraInfo::FirmwareVersion),
            usb: info(device, Rs2CameraInfo::UsbTypeDescriptor),
            modes: offered(device).into_iter().map(|(mode, _)| mode).collect(),
            is_playback: self.bag.is_some(),
        };
        Ok(self.sdk_devices(&mut context)?.iter().map(describe).collect())
    }

    fn open(&self, plan: &Plan) -> Result<(Box<dyn Camera>, Started), CameraError> {
        let (offered, mut warnings) = {
            let mut context = Context::new().map_err(sdk_error)?;
            let all = self.sdk_devices(&mut context)?;
            let device = all.iter().find(|device| serial(device) == plan.serial);
            let device = device.ok_or(CameraError::NoCamera)?;
            // Controls are set before streaming, so that they apply to the first frames too.
            (offered(device), controls::apply(device, &plan.controls))
        };
        let context = Context::new().map_err(sdk_error)?;
        let (imu_modes, image_modes): (Vec<Mode>, Vec<Mode>) =
            plan.modes.iter().partition(|mode| mode.stream.is_imu());
        let images = self.start(&context, &plan.serial, &image_modes, &offered)?;
        let started = convert::calibration(images.0.profile())?;
        let imu = (!imu_modes.is_empty())
            .then(|| self.start_imu(&context, &plan.serial, &imu_modes, &offered))
            .transpose()
            .unwrap_or_else(|error| {
                warnings.push(format!(
                    "the IMU does not start ({error}); check the permissions of its device files"
                ));
                None
            });
        Ok((
            Box::new(RealSenseCamera { imu, images, _context: context }),
            Started { warnings, ..started },
        ))
    }
}

/// A pipeline, which stops when it is dropped.
struct RunningPipeline(ActivePipeline);

impl RunningPipeline {
    fn wait(&mut self, timeout: Duration) -> Result<Vec<Sample>, CameraError> {
        match self.0.wait(Some(timeout)) {
            Ok(set) => Ok(convert::samples(&set)),
            Err(FrameWaitError::DidTimeoutBeforeFrameArrival) => Ok(Vec::new()),
            Err(error) => Err(sdk_error(error)),
        }
    }
}

struct ImuThread {
    readings: Receiver<Sample>,
    /// Why the thread ended early.
    failure: Receiver<CameraError>,
    should_stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for ImuThread {
    fn drop(&mut self) {
        self.should_stop.store(true, Ordering::Relaxed);
        // A panic on that thread has been printed, and has lost only IMU readings.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct RealSenseCamera {
    imu: Option<ImuThread>,
    images: RunningPipeline,
    _context: Context,
}

impl Camera for RealSenseCamera {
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

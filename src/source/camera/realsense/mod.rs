//! The driver of RealSense cameras, through `realsense-rust` and the SDK's own calls.

mod calibration;
mod controls;
mod frames;
mod library;
mod pipeline;
mod sdk;
mod streams;

use super::sdk_version::{check_sdk, dotted};
use super::{Camera, CameraError, Device, Driver, Mode, Plan, Started};
use pipeline::{Pipeline, Target};
use realsense_rust::kind::{Rs2CameraInfo, Rs2Format};
use sdk::{Context, Result, SdkDevice, SdkSensor};
use std::path::{Path, PathBuf};
use std::sync::Once;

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
    pub fn new(bag: Option<&Path>) -> Result<Self> {
        library::SDK
            .load()
            .map_err(|cause| CameraError::NoSdk { cause, bag: bag.map(Into::into) })?;
        let [installed, bindings] = versions();
        check_sdk(installed, bindings)?;
        // Deleting the last context waits 2 s for the SDK's device watcher, so one is never deleted.
        static LEAK_CONTEXT: Once = Once::new();
        LEAK_CONTEXT.call_once(|| std::mem::forget(Context::new()));
        Ok(Self { bag: bag.map(Into::into) })
    }

    fn sdk_devices(&self, context: &Context) -> Result<Vec<SdkDevice>> {
        let Some(bag) = &self.bag else {
            // Webcams are listed too, but have no firmware version.
            let mut all = context.devices()?;
            all.retain(|device| device.info(Rs2CameraInfo::FirmwareVersion).is_some());
            return Ok(all);
        };
        let unplayable = |why: String| CameraError::Driver(format!("{}: {why}", bag.display()));
        std::fs::File::open(bag)
            .map_err(|cause| unplayable(format!("cannot be opened: {cause}")))?;
        context.playback(bag).map(|device| vec![device]).map_err(|cause| {
            unplayable(format!("the SDK cannot play it ({cause}); `source::open` reads more files"))
        })
    }

    fn sdk_device(&self, context: &Context, serial: &str) -> Result<SdkDevice> {
        let mut all = self.sdk_devices(context)?.into_iter();
        all.find(|device| device.serial() == serial).ok_or(CameraError::NoCamera)
    }
}

fn offered(sensors: &[SdkSensor]) -> Vec<(Mode, Rs2Format)> {
    let profiles = sensors.iter().flat_map(|sensor| sensor.profiles.iter());
    profiles.filter_map(|profile| Some((calibration::mode(profile)?, profile.format()))).collect()
}

impl Driver for RealSense {
    fn version(&self) -> String {
        let [installed, bindings] = versions().map(dotted);
        format!("librealsense {installed}, with bindings for {bindings}")
    }

    fn devices(&self) -> Result<Vec<Device>> {
        let context = Context::new()?;
        let describe = |device: &SdkDevice| {
            let modes = offered(&device.sensors().unwrap_or_default());
            Device {
                name: device.info(Rs2CameraInfo::Name).unwrap_or("RealSense".into()),
                serial: device.serial(),
                firmware: device.info(Rs2CameraInfo::FirmwareVersion),
                usb: device.info(Rs2CameraInfo::UsbTypeDescriptor),
                modes: modes.into_iter().map(|(mode, _)| mode).collect(),
                is_playback: self.bag.is_some(),
            }
        };
        Ok(self.sdk_devices(&context)?.iter().map(describe).collect())
    }

    fn open(&self, plan: &Plan) -> Result<(Box<dyn Camera>, Started)> {
        // This handle on the device must be gone before the pipeline claims it.
        let (offered, mut warnings) = {
            let context = Context::new()?;
            let device = self.sdk_device(&context, &plan.serial)?;
            let mut sensors = device.sensors()?;
            if self.bag.is_none() {
                controls::share_clock(&mut sensors);
            }
            // Controls are set before streaming, so that they apply to the first frames too.
            (offered(&sensors), controls::apply(&mut sensors, &plan.controls))
        };
        let target = self.bag.as_deref().map_or(Target::Serial(&plan.serial), Target::Bag);
        let pipeline = Pipeline::start(target, &plan.modes, &offered).or_else(|error| {
            let mut images = plan.modes.clone();
            images.retain(|mode| !mode.stream.is_imu());
            if images.len() == plan.modes.len() {
                return Err(error);
            }
            warnings.push(format!(
                "the IMU does not start ({error}); check the permissions of its device files"
            ));
            Pipeline::start(target, &images, &offered)
        })?;
        let started = calibration::calibration(&pipeline)?;
        Ok((Box::new(pipeline), Started { warnings, ..started }))
    }

    fn reset(&self, serial: &str) -> Result<()> {
        self.sdk_device(&Context::new()?, serial)?.reset()
    }
}

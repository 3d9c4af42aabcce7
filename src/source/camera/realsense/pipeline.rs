//! The one pipeline of the SDK through which all streams come.
//!
//! It has a callback, since a polled one keeps a single frameset and so loses IMU samples. A second
//! pipeline for the IMU cannot start with the SDK's libusb build, where the first holds the device.

use super::frames::samples;
use super::sdk::{Context, Handle, Profiles, Result, SdkDevice, c_string, call, sdk_error};
use super::streams::in_sdk_terms;
use crate::source::camera::{Camera, Mode, Sample};
use crossbeam::channel::{Receiver, Sender, bounded};
use realsense_rust::kind::Rs2Format;
use realsense_sys as sys;
use std::ffi::c_void;
use std::path::Path;
use std::time::Duration;

/// Each queue holds about a second of framesets, or twenty of IMU readings. A sample that finds it
/// full shows as a gap in the frame counter.
const QUEUED_FRAMESETS: usize = 30;
const QUEUED_READINGS: usize = 1 << 14;

/// Which device a pipeline runs on.
#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Serial(&'a str),
    Bag(&'a Path),
}

/// What the SDK's threads write to.
struct Queues {
    framesets: Sender<Vec<Sample>>,
    readings: Sender<Sample>,
}

/// It stops when it is dropped.
pub(super) struct Pipeline {
    framesets: Receiver<Vec<Sample>>,
    readings: Receiver<Sample>,
    profile: Handle<sys::rs2_pipeline_profile>,
    pipeline: Handle<sys::rs2_pipeline>,
    /// The callback reads this until the pipeline above is gone.
    _queues: Box<Queues>,
    _context: Context,
}

impl Pipeline {
    /// Starts `modes`, each in the best of the formats that are `offered`.
    pub fn start(
        target: Target<'_>,
        modes: &[Mode],
        offered: &[(Mode, Rs2Format)],
    ) -> Result<Self> {
        let context = Context::new()?;
        let config = configure(target, modes, offered)?;
        let (to_framesets, framesets) = bounded(QUEUED_FRAMESETS);
        let (to_readings, readings) = bounded(QUEUED_READINGS);
        let queues = Box::new(Queues { framesets: to_framesets, readings: to_readings });
        let user = std::ptr::from_ref(&*queues).cast_mut().cast();
        // SAFETY: both calls return new objects, and `queues` outlives the pipeline.
        let (pipeline, profile) = unsafe {
            let create = |e| sys::rs2_create_pipeline(context.0.get(), e);
            let pipeline = Handle::new(create, sys::rs2_delete_pipeline)?;
            let start = |e| {
                sys::rs2_pipeline_start_with_config_and_callback(
                    pipeline.get(),
                    config.get(),
                    Some(on_frame),
                    user,
                    e,
                )
            };
            let profile = Handle::new(start, sys::rs2_delete_pipeline_profile)?;
            (pipeline, profile)
        };
        Ok(Self { framesets, readings, profile, pipeline, _queues: queues, _context: context })
    }

    pub fn streams(&self) -> Result<Profiles> {
        // SAFETY: the profile is alive, and the call returns a new list.
        unsafe { Profiles::new(|e| sys::rs2_pipeline_profile_get_streams(self.profile.get(), e)) }
    }

    pub fn device(&self) -> Result<SdkDevice> {
        // SAFETY: the profile is alive, and the call returns a new device.
        unsafe { SdkDevice::new(|e| sys::rs2_pipeline_profile_get_device(self.profile.get(), e)) }
    }
}

fn configure(
    target: Target<'_>,
    modes: &[Mode],
    offered: &[(Mode, Rs2Format)],
) -> Result<Handle<sys::rs2_config>> {
    // SAFETY: the configuration is new and stays alive, and it copies the names.
    unsafe {
        let config = Handle::new(|e| sys::rs2_create_config(e), sys::rs2_delete_config)?;
        match target {
            Target::Serial(serial) => {
                let serial = c_string(serial.as_bytes())?;
                call(|e| sys::rs2_config_enable_device(config.get(), serial.as_ptr(), e))?;
            }
            Target::Bag(path) => {
                let path = c_string(path.as_os_str().as_encoded_bytes())?;
                call(|e| {
                    sys::rs2_config_enable_device_from_file_repeat_option(
                        config.get(),
                        path.as_ptr(),
                        0,
                        e,
                    )
                })?;
            }
        }
        for mode in modes {
            let (kind, index, formats) = in_sdk_terms(mode.stream);
            let format = formats.iter().find(|&&format| offered.contains(&(*mode, format)));
            let format =
                *format.ok_or_else(|| sdk_error(format!("no {} of {mode}", mode.stream)))?;
            let [width, height] = [mode.size.width, mode.size.height].map(|side| side as i32);
            let (index, rate) = (index.unwrap_or(-1), mode.rate_hz as i32);
            call(|e| {
                sys::rs2_config_enable_stream(
                    config.get(),
                    kind as _,
                    index,
                    width,
                    height,
                    format as _,
                    rate,
                    e,
                )
            })?;
        }
        Ok(config)
    }
}

/// The SDK calls this on its own threads, with a frameset of images or with one IMU reading.
unsafe extern "C" fn on_frame(frame: *mut sys::rs2_frame, user: *mut c_void) {
    // SAFETY: `user` is the pipeline's queues, and the SDK gives up the frame.
    let (queues, samples) = unsafe { (&*user.cast::<Queues>(), samples(frame)) };
    let (readings, images): (Vec<_>, _) =
        samples.into_iter().partition(|sample| sample.raw.imu_sample().is_some());
    readings.into_iter().for_each(|reading| _ = queues.readings.try_send(reading));
    if !images.is_empty() {
        _ = queues.framesets.try_send(images);
    }
}

impl Camera for Pipeline {
    fn wait(&mut self, timeout: Duration) -> Result<Vec<Sample>> {
        let images = self.framesets.recv_timeout(timeout).unwrap_or_default();
        Ok(self.readings.try_iter().chain(images).collect())
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        // SAFETY: the pipeline is alive. Stopping fails only if the camera is gone.
        _ = call(|e| unsafe { sys::rs2_pipeline_stop(self.pipeline.get(), e) });
    }
}

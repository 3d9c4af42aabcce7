//! The calls that `realsense-rust` does not offer, or offers only in a form that panics.
//!
//! That crate has no pipeline with a callback, and it panics on a kind of stream that a newer SDK
//! lists. So the handles are owned here, and the crate wraps only what it is known to understand.

use crate::source::camera::CameraError;
use realsense_rust::device::Device;
use realsense_rust::kind::Rs2CameraInfo;
use realsense_rust::sensor::Sensor;
use realsense_rust::stream_profile::StreamProfile;
use realsense_sys as sys;
use std::ffi::{CStr, CString};
use std::fmt::Display;
use std::path::Path;
use std::ptr::{NonNull, null_mut};

pub(super) type Result<T> = std::result::Result<T, CameraError>;

pub(super) fn sdk_error(error: impl Display) -> CameraError {
    CameraError::Driver(format!("librealsense: {error}"))
}

/// Makes a call that takes the SDK's error as its last argument.
pub(super) fn call<T>(function: impl FnOnce(*mut *mut sys::rs2_error) -> T) -> Result<T> {
    let mut error = null_mut();
    let value = function(&mut error);
    if error.is_null() {
        return Ok(value);
    }
    // SAFETY: the SDK made this error, whose message is a terminated string until it is freed.
    unsafe {
        let message = CStr::from_ptr(sys::rs2_get_error_message(error)).to_string_lossy();
        let failure = sdk_error(message);
        sys::rs2_free_error(error);
        Err(failure)
    }
}

/// An object of the SDK's, which is deleted when this is dropped.
pub(super) struct Handle<T> {
    pub pointer: NonNull<T>,
    delete: unsafe extern "C" fn(*mut T),
}

impl<T> Handle<T> {
    /// # Safety
    /// `create` must give up an object that `delete` frees.
    pub unsafe fn new(
        create: impl FnOnce(*mut *mut sys::rs2_error) -> *mut T,
        delete: unsafe extern "C" fn(*mut T),
    ) -> Result<Self> {
        let pointer = NonNull::new(call(create)?).ok_or_else(|| sdk_error("it made nothing"))?;
        Ok(Self { pointer, delete })
    }

    pub fn get(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: the object is ours, and this is its deleter.
        unsafe { (self.delete)(self.get()) }
    }
}

pub(super) fn c_string(bytes: &[u8]) -> Result<CString> {
    CString::new(bytes).map_err(sdk_error)
}

pub(super) struct Context(pub Handle<sys::rs2_context>);

impl Context {
    pub fn new() -> Result<Self> {
        let version = sys::RS2_API_VERSION as i32;
        // SAFETY: it returns a new context.
        unsafe { Handle::new(|e| sys::rs2_create_context(version, e), sys::rs2_delete_context) }
            .map(Self)
    }

    /// A device that cannot be made, as when another program holds it, is left out.
    pub fn devices(&self) -> Result<Vec<SdkDevice>> {
        let any = sys::RS2_PRODUCT_LINE_ANY as i32;
        // SAFETY: the context and the list are alive, and each index is within the list.
        unsafe {
            let query = |e| sys::rs2_query_devices_ex(self.0.get(), any, e);
            let list = Handle::new(query, sys::rs2_delete_device_list)?;
            let count = call(|e| sys::rs2_get_device_count(list.get(), e))?;
            let device =
                |index| SdkDevice::new(|e| sys::rs2_create_device(list.get(), index, e)).ok();
            Ok((0..count).filter_map(device).collect())
        }
    }

    /// The device that plays a file.
    pub fn playback(&self, bag: &Path) -> Result<SdkDevice> {
        let path = c_string(bag.as_os_str().as_encoded_bytes())?;
        // SAFETY: the context and the path are alive, and the call returns a new device.
        unsafe { SdkDevice::new(|e| sys::rs2_context_add_device(self.0.get(), path.as_ptr(), e)) }
    }
}

pub(super) struct SdkDevice {
    /// It owns what `pointer` points to.
    device: Device,
    pointer: NonNull<sys::rs2_device>,
}

impl SdkDevice {
    /// # Safety
    /// `create` must give up a device.
    pub unsafe fn new(
        create: impl FnOnce(*mut *mut sys::rs2_error) -> *mut sys::rs2_device,
    ) -> Result<Self> {
        let pointer = NonNull::new(call(create)?).ok_or_else(|| sdk_error("it made no device"))?;
        Ok(Self { device: pointer.into(), pointer })
    }

    pub fn info(&self, what: Rs2CameraInfo) -> Option<String> {
        self.device.info(what).map(|text| text.to_string_lossy().into_owned())
    }

    pub fn serial(&self) -> String {
        self.info(Rs2CameraInfo::SerialNumber).unwrap_or("unknown".into())
    }

    pub fn reset(self) -> Result<()> {
        // SAFETY: the device is alive, and is only dropped afterwards.
        call(|e| unsafe { sys::rs2_hardware_reset(self.pointer.as_ptr(), e) })
    }

    pub fn sensors(&self) -> Result<Vec<SdkSensor>> {
        // SAFETY: the device and the list are alive, each index is within the list, and each call
        // returns a new object.
        unsafe {
            let query = |e| sys::rs2_query_sensors(self.pointer.as_ptr(), e);
            let list = Handle::new(query, sys::rs2_delete_sensor_list)?;
            let sensor = |index| {
                let create = |e| sys::rs2_create_sensor(list.get(), index, e);
                let handle = Handle::new(create, sys::rs2_delete_sensor)?;
                let profiles = Profiles::new(|e| sys::rs2_get_stream_profiles(handle.get(), e))?;
                Ok(SdkSensor { options: handle.pointer.into(), profiles, _handle: handle })
            };
            (0..call(|e| sys::rs2_get_sensors_count(list.get(), e))?).map(sensor).collect()
        }
    }
}

pub(super) struct SdkSensor {
    /// For the sensor's options alone. Its `stream_profiles` can panic.
    pub options: Sensor,
    pub profiles: Profiles,
    _handle: Handle<sys::rs2_sensor>,
}

/// Those profiles of a list whose stream and format are read.
pub(super) struct Profiles {
    readable: Vec<StreamProfile>,
    _list: Handle<sys::rs2_stream_profile_list>,
}

impl Profiles {
    /// # Safety
    /// `create` must give up a list.
    pub unsafe fn new(
        create: impl FnOnce(*mut *mut sys::rs2_error) -> *mut sys::rs2_stream_profile_list,
    ) -> Result<Self> {
        // SAFETY: the list is ours, each index is within it, and it outlives its profiles here.
        unsafe {
            let list = Handle::new(create, sys::rs2_delete_stream_profiles_list)?;
            let profile = |index| {
                let pointer = call(|e| sys::rs2_get_stream_profile(list.get(), index, e)).ok()?;
                super::streams::stream_of(pointer)?;
                StreamProfile::try_from(NonNull::new(pointer.cast_mut())?).ok()
            };
            let count = call(|e| sys::rs2_get_stream_profiles_count(list.get(), e))?;
            Ok(Self { readable: (0..count).filter_map(profile).collect(), _list: list })
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &StreamProfile> {
        self.readable.iter()
    }
}

//! Laid over librealsense, it makes a playback behave as some real cameras do.
//!
//! - As in the SDK's libusb build, a pipeline cannot start while another holds the device.
//! - The right infrared stream has a kind that only newer SDKs know.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

type Handle = *mut c_void;

const RTLD_NEXT: Handle = usize::MAX as Handle;
const INFRARED: c_int = 3;
const NEWER_KIND: c_int = 42;

static IS_CLAIMED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn dlsym(library: Handle, name: *const c_char) -> Handle;
}

/// # Safety
/// `F` must be the type of the SDK's function of this name.
unsafe fn real<F: Copy>(name: &CStr) -> F {
    // SAFETY: the name is terminated, and the caller vouches for the type.
    unsafe { std::mem::transmute_copy(&dlsym(RTLD_NEXT, name.as_ptr())) }
}

fn claim(error: &mut Handle) -> bool {
    let was_free = !IS_CLAIMED.swap(true, Ordering::SeqCst);
    eprintln!("shim: a pipeline {}", if was_free { "starts" } else { "is refused" });
    if !was_free {
        type Create = extern "C" fn(*const c_char, *const c_char, *const c_char, c_int) -> Handle;
        // SAFETY: that is its type.
        let create: Create = unsafe { real(c"rs2_create_error") };
        *error = create(c"failed to set power state".as_ptr(), c"".as_ptr(), c"".as_ptr(), 0);
    }
    was_free
}

// SAFETY: it takes the place of the SDK's call of this name, and has its signature.
#[unsafe(no_mangle)]
extern "C" fn rs2_pipeline_start_with_config(
    pipeline: Handle,
    config: Handle,
    error: &mut Handle,
) -> Handle {
    type Start = extern "C" fn(Handle, Handle, &mut Handle) -> Handle;
    // SAFETY: that is its type.
    let start: Start = unsafe { real(c"rs2_pipeline_start_with_config") };
    if claim(error) { start(pipeline, config, error) } else { std::ptr::null_mut() }
}

// SAFETY: as above.
#[unsafe(no_mangle)]
extern "C" fn rs2_pipeline_start_with_config_and_callback(
    pipeline: Handle,
    config: Handle,
    callback: Handle,
    user: Handle,
    error: &mut Handle,
) -> Handle {
    type Start = extern "C" fn(Handle, Handle, Handle, Handle, &mut Handle) -> Handle;
    // SAFETY: that is its type.
    let start: Start = unsafe { real(c"rs2_pipeline_start_with_config_and_callback") };
    if claim(error) { start(pipeline, config, callback, user, error) } else { std::ptr::null_mut() }
}

// SAFETY: as above.
#[unsafe(no_mangle)]
extern "C" fn rs2_pipeline_stop(pipeline: Handle, error: Handle) {
    // SAFETY: that is its type.
    let stop: extern "C" fn(Handle, Handle) = unsafe { real(c"rs2_pipeline_stop") };
    stop(pipeline, error);
    IS_CLAIMED.store(false, Ordering::SeqCst);
}

// SAFETY: as above.
#[unsafe(no_mangle)]
extern "C" fn rs2_get_stream_profile_data(
    profile: Handle,
    kind: &mut c_int,
    format: Handle,
    index: &mut c_int,
    id: Handle,
    rate: Handle,
    error: Handle,
) {
    type Get = extern "C" fn(Handle, &mut c_int, Handle, &mut c_int, Handle, Handle, Handle);
    // SAFETY: that is its type.
    let get: Get = unsafe { real(c"rs2_get_stream_profile_data") };
    get(profile, kind, format, index, id, rate, error);
    if (*kind, *index) == (INFRARED, 2) {
        *kind = NEWER_KIND;
        eprintln!("shim: a stream of a newer kind is listed");
    }
}

//! Laid over the toolkit's stub, it is a driver with one card that loads no kernels.
//! `SHIM_CAPABILITY` is the card's, as in 61, and `SHIM_DRIVER` the driver's version, as in 11040.

use std::ffi::{c_char, c_int, c_uint, c_void};

const NO_BINARY_FOR_GPU: c_int = 209;
const CAPABILITY_MAJOR: c_int = 75;
const CAPABILITY_MINOR: c_int = 76;

fn setting(name: &str) -> c_int {
    std::env::var(name).unwrap().parse().unwrap()
}

/// Defines calls that do something to their arguments and succeed.
macro_rules! succeed {
    ($($name:ident($($argument:ident: $kind:ty),*) $body:block)*) => {$(
        // SAFETY: it takes the place of the driver's call of this name, and has its signature.
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $kind),*) -> c_int {
            $body;
            0
        }
    )*};
}

succeed! {
    cuInit(_flags: c_uint) {}
    cuDriverGetVersion(version: &mut c_int) { *version = setting("SHIM_DRIVER") }
    cuGetErrorString(_error: c_int, text: &mut *const c_char) { *text = c"no kernel image".as_ptr() }
    cuDeviceGetCount(count: &mut c_int) { *count = 1 }
    cuDeviceGet(device: &mut c_int, index: c_int) { *device = index }
    cuDeviceGetName(name: &mut [c_char; 9], _length: c_int, _device: c_int) {
        *name = b"Old Card\0".map(|byte| byte as c_char)
    }
    cuDeviceGetAttribute(value: &mut c_int, attribute: c_int, _device: c_int) {
        *value = match attribute {
            CAPABILITY_MAJOR => setting("SHIM_CAPABILITY") / 10,
            CAPABILITY_MINOR => setting("SHIM_CAPABILITY") % 10,
            _ => 1,
        }
    }
    cuCtxCreate_v2(context: &mut usize, _flags: c_uint, _device: c_int) { *context = 1 }
    cuCtxSetLimit(_limit: c_int, _value: usize) {}
    cuCtxPopCurrent_v2(_context: *mut c_void) {}
    cuStreamCreateWithPriority(stream: &mut usize, _flags: c_uint, _priority: c_int) { *stream = 1 }
    cuStreamDestroy_v2(_stream: *mut c_void) {}
}

// SAFETY: it takes the place of the driver's call of this name, whose arguments it ignores.
#[unsafe(no_mangle)]
extern "C" fn cuModuleLoadDataEx() -> c_int {
    NO_BINARY_FOR_GPU
}

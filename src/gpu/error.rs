//! The driver's errors.

use cust::sys::{self, CUresult};
use std::ffi::CStr;

/// A failed driver call.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{action} failed: {cause}")]
pub(crate) struct GpuError {
    pub(super) action: String,
    pub(super) cause: String,
}

/// Turns a raw status into an error with the driver's description of it.
pub(super) fn check(status: CUresult, action: &str) -> Result<(), GpuError> {
    let code = status as i32;
    if code == 0 {
        return Ok(());
    }
    let mut text = std::ptr::null();
    // SAFETY: the driver leaves `text` null or points it at a static, terminated string.
    let cause = unsafe {
        sys::cuGetErrorString(status, &mut text);
        if text.is_null() {
            format!("CUDA error {code}")
        } else {
            format!("{} (CUDA error {code})", CStr::from_ptr(text).to_string_lossy())
        }
    };
    Err(GpuError { action: action.into(), cause })
}

/// Converts an error of `cust`, naming the action that failed.
pub(super) fn during(action: &str) -> impl Fn(cust::error::CudaError) -> GpuError {
    move |error| GpuError { action: action.into(), cause: error.to_string() }
}

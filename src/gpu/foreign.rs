//! Reading memory that another library of the process has on a device.

use super::driver::start_driver;
use super::error::{GpuError, check};
use cust::sys;
use std::ptr::null_mut;

/// Copies from `address`, after the work that is queued on the default stream of the device's primary
/// context. The thread keeps the context that it had.
///
/// # Safety
/// `address` must be that of as many bytes as `to` has.
pub(crate) unsafe fn read_foreign(index: u32, address: u64, to: &mut [u8]) -> Result<(), GpuError> {
    const ACTION: &str = "copying an array from the GPU";
    start_driver()?;
    let (mut device, mut context) = (0, null_mut());
    // SAFETY: the caller vouches for the range, and each step that succeeded is undone.
    unsafe {
        check(sys::cuDeviceGet(&mut device, index as i32), ACTION)?;
        check(sys::cuDevicePrimaryCtxRetain(&mut context, device), ACTION)?;
        let copied = check(sys::cuCtxPushCurrent_v2(context), ACTION).and_then(|()| {
            let status = sys::cuMemcpyDtoH_v2(to.as_mut_ptr().cast(), address, to.len());
            sys::cuCtxPopCurrent_v2(&mut context);
            check(status, ACTION)
        });
        sys::cuDevicePrimaryCtxRelease_v2(device);
        copied
    }
}

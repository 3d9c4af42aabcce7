//! NVIDIA's driver, which is loaded when a device is first asked for.

use super::error::{GpuError, check};
use crate::util::shared_library::{SharedLibrary, forward};

static DRIVER: SharedLibrary = SharedLibrary::new("BUNDLEFLOW_CUDA_LIBRARY", || {
    vec![if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" }.into()]
});

pub(super) fn start_driver() -> Result<(), GpuError> {
    let action = "loading the NVIDIA driver".into();
    DRIVER.load().map_err(|cause| GpuError { action, cause })?;
    // SAFETY: `cuInit` may be called at any time, and 0 is its only valid argument.
    check(unsafe { cust::sys::cuInit(0) }, "starting the NVIDIA driver")
}

/// A call that is newer than the bindings, as it was in `version`, if the driver is that new.
///
/// # Safety
/// `F` must be the type of a pointer to that function.
pub(super) unsafe fn find_call<F>(name: &std::ffi::CStr, version: i32) -> Option<F> {
    let (mut driver, mut address) = (0, std::ptr::null_mut());
    // SAFETY: each call writes only its result, which stays zero if it fails.
    unsafe {
        cust::sys::cuDriverGetVersion(&mut driver);
        if driver >= version {
            cust::sys::cuGetProcAddress(name.as_ptr(), &mut address, version, 0);
        }
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

// Every call that this crate reaches, through `cust` or not. With one missing, the program would
// again need the driver to start, and CI would fail.
forward! { DRIVER:
    cuCtxCreate_v2 cuCtxDestroy_v2 cuCtxGetCurrent cuCtxGetLimit cuCtxPopCurrent_v2
    cuCtxPushCurrent_v2 cuCtxSetCurrent cuCtxSetLimit cuDeviceGet cuDeviceGetAttribute
    cuDeviceGetCount cuDeviceGetName cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxRetain
    cuDriverGetVersion cuEventCreate cuEventDestroy_v2 cuEventRecord cuFuncGetAttribute
    cuGetErrorString cuGetProcAddress cuGraphDestroy cuGraphExecDestroy
    cuGraphInstantiateWithFlags cuGraphLaunch
    cuInit cuLaunchKernel cuMemAlloc_v2 cuMemFreeHost cuMemFree_v2 cuMemGetInfo_v2
    cuMemHostAlloc cuMemHostGetDevicePointer_v2 cuMemcpyAsync cuMemcpyDtoHAsync_v2 cuMemcpyDtoH_v2
    cuMemcpyHtoDAsync_v2 cuMemsetD8Async cuModuleGetFunction cuModuleLoadDataEx cuModuleUnload
    cuStreamBeginCapture_v2 cuStreamCreateWithPriority cuStreamDestroy_v2 cuStreamEndCapture
    cuStreamSynchronize cuStreamWaitEvent
}

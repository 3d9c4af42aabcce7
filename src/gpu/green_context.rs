//! A green context: one whose kernels run on only some of the device's multiprocessors.
//!
//! It confines this process alone, and changes nothing on the device. The bindings predate it, so
//! its calls are looked up at run time and its types are declared here.

use super::driver::find_call;
use super::error::{GpuError, check};
use cust::sys::{CUcontext, CUdevice, CUresult};
use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

const ACTION: &str = "confining the work to some multiprocessors";
/// The first driver that has green contexts.
const DRIVER_VERSION: i32 = 12040;
const MULTIPROCESSORS: u32 = 1;
const WITH_DEFAULT_STREAM: u32 = 1;

/// `CUdevResource`, of multiprocessors.
#[repr(C, align(8))]
struct Resource {
    header: [u32; 24],
    count: u32,
    rest: [u32; 11],
}

const NO_RESOURCE: Resource = Resource { header: [0; 24], count: 0, rest: [0; 11] };

type Handle = *mut c_void;
type GetResource = unsafe extern "C" fn(CUdevice, *mut Resource, u32) -> CUresult;
type Split =
    unsafe extern "C" fn(*mut Resource, *mut u32, &Resource, *mut Resource, u32, u32) -> CUresult;
type Describe = unsafe extern "C" fn(*mut Handle, *mut Resource, u32) -> CUresult;
type Create = unsafe extern "C" fn(*mut Handle, Handle, CUdevice, u32) -> CUresult;
type Convert = unsafe extern "C" fn(*mut CUcontext, Handle) -> CUresult;
type Destroy = unsafe extern "C" fn(Handle) -> CUresult;

pub(super) struct GreenContext {
    handle: Handle,
    destroy: Destroy,
    /// It is what was asked for, rounded up to the device's groups.
    pub multiprocessors: usize,
}

/// # Safety
/// `F` must be the type of the call.
unsafe fn call<F>(name: &CStr) -> Result<F, GpuError> {
    let cause = "it needs a driver for CUDA 12.4 or later".into();
    // SAFETY: the caller vouches for the type.
    unsafe { find_call(name, DRIVER_VERSION) }.ok_or(GpuError { action: ACTION.into(), cause })
}

impl GreenContext {
    /// Also returns it as a context that can be made current, for as long as it lives.
    pub fn new(device: CUdevice, multiprocessors: u32) -> Result<(Self, CUcontext), GpuError> {
        let (mut all, mut part, mut parts) = (NO_RESOURCE, NO_RESOURCE, 1);
        let (mut description, mut handle, mut context) = (null_mut(), null_mut(), null_mut());
        // SAFETY: the types are those of cuda.h, and each call writes only its results.
        unsafe {
            let get = call::<GetResource>(c"cuDeviceGetDevResource")?;
            check(get(device, &mut all, MULTIPROCESSORS), ACTION)?;
            if multiprocessors > all.count {
                let cause = format!("the device has only {}", all.count);
                return Err(GpuError { action: ACTION.into(), cause });
            }
            let split = call::<Split>(c"cuDevSmResourceSplitByCount")?;
            check(split(&mut part, &mut parts, &all, null_mut(), 0, multiprocessors), ACTION)?;
            let describe = call::<Describe>(c"cuDevResourceGenerateDesc")?;
            check(describe(&mut description, &mut part, 1), ACTION)?;
            let (create, destroy) =
                (call::<Create>(c"cuGreenCtxCreate")?, call(c"cuGreenCtxDestroy")?);
            check(create(&mut handle, description, device, WITH_DEFAULT_STREAM), ACTION)?;
            let green = Self { handle, destroy, multiprocessors: part.count as usize };
            check(call::<Convert>(c"cuCtxFromGreenCtx")?(&mut context, handle), ACTION)?;
            Ok((green, context))
        }
    }
}

impl Drop for GreenContext {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and everything in the context holds it alive.
        unsafe { (self.destroy)(self.handle) };
    }
}

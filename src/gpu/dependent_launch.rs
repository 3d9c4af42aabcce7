//! Programmatic dependent launch: on Hopper and later, a kernel can start while the previous one
//! runs.
//!
//! Such a kernel calls `await_earlier` of `common.cuh` before it touches the previous kernel's
//! data. The bindings predate `cuLaunchKernelEx`, so it is looked up at run time and its types are
//! declared here.

use super::Launch;
use super::driver::find_call;
use cust::sys::{self, CUfunction, CUfunction_attribute, CUresult, CUstream};
use std::ffi::c_void;
use std::ptr::null_mut;

/// The first driver that can record such a launch in a graph.
const DRIVER_VERSION: i32 = 12030;
const PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;

/// `CUlaunchAttribute`.
#[repr(C, align(8))]
struct Attribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

/// `CUlaunchConfig`.
#[repr(C)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: CUstream,
    attributes: *const Attribute,
    attribute_count: u32,
}

type LaunchKernelEx =
    unsafe extern "C" fn(*const Config, CUfunction, *mut *mut c_void, *mut *mut c_void) -> CUresult;

#[derive(Clone, Copy)]
pub(super) struct DependentLaunch(LaunchKernelEx);

impl DependentLaunch {
    /// Returns `None` unless the driver supports it and `function` was compiled with the wait.
    pub fn find(function: CUfunction) -> Option<Self> {
        let mut compiled_for = 0;
        let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION;
        // SAFETY: the first call writes only its result, and the type is that of cuda.h.
        let call = unsafe {
            sys::cuFuncGetAttribute(&mut compiled_for, attribute, function);
            find_call(c"cuLaunchKernelEx", DRIVER_VERSION).filter(|_| compiled_for >= 90)
        };
        call.map(Self)
    }

    /// # Safety
    /// `arguments` must match the kernel's parameters, and what they address must outlive the
    /// launch.
    pub unsafe fn launch(
        self,
        function: CUfunction,
        Launch { grid, block: [width, height] }: Launch,
        stream: CUstream,
        arguments: *mut *mut c_void,
    ) -> CUresult {
        let mut allowed =
            Attribute { id: PROGRAMMATIC_STREAM_SERIALIZATION, padding: 0, value: [0; 16] };
        allowed.value[0] = 1;
        let config = Config {
            grid: grid.map(|n| n as u32),
            block: [width as u32, height as u32, 1],
            shared_bytes: 0,
            stream,
            attributes: &allowed,
            attribute_count: 1,
        };
        // SAFETY: the caller vouches for the arguments, and the driver copies all before returning.
        unsafe { self.0(&config, function, arguments, null_mut()) }
    }
}

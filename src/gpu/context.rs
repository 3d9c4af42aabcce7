//! A CUDA context of our own, which is current on a thread only during our calls.
//!
//! The device's primary context belongs to whatever else is in the process, such as PyTorch. Its
//! limits must not change, and a thread must come back from us with the context that it had.

use super::error::{GpuError, check};
use super::green_context::GreenContext;
use cust::sys;
use parking_lot::Mutex;
use std::ptr::null_mut;
use std::sync::{Arc, Weak};

pub(super) struct Context {
    handle: sys::CUcontext,
    device: sys::CUdevice,
    /// What `handle` stands for, if the context is confined.
    pub green: Option<GreenContext>,
}

// SAFETY: a context may be current on any number of threads.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

/// While this lives, our context is current on the thread that made it.
pub(super) struct Bound {
    /// What to make current again, unless that was ours already.
    previous: Option<sys::CUcontext>,
}

impl Context {
    /// A context costs time and memory, so all backends on one device share it.
    pub fn of(device: sys::CUdevice) -> Result<Arc<Self>, GpuError> {
        static OPEN: Mutex<Vec<Weak<Context>>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock();
        open.retain(|context| context.strong_count() > 0);
        if let Some(shared) = open.iter().filter_map(Weak::upgrade).find(|c| c.device == device) {
            return Ok(shared);
        }
        let context = Arc::new(Self::create(device)?);
        open.push(Arc::downgrade(&context));
        Ok(context)
    }

    /// A context that is not shared, and has only so many multiprocessors.
    pub fn confined(device: sys::CUdevice, multiprocessors: u32) -> Result<Arc<Self>, GpuError> {
        let (green, handle) = GreenContext::new(device, multiprocessors)?;
        Ok(Arc::new(Self { handle, device, green: Some(green) }))
    }

    fn create(device: sys::CUdevice) -> Result<Self, GpuError> {
        const ACTION: &str = "making a CUDA context";
        let mut handle = null_mut();
        // SAFETY: creating pushes the new context on this thread's stack, and popping undoes that.
        unsafe {
            check(sys::cuCtxCreate_v2(&mut handle, 0, device), ACTION)?;
            let context = Self { handle, device, green: None };
            // The driver sets a stack aside for every thread that the device could hold, which
            // comes to hundreds of megabytes. From a limit of 0, it grows to what the kernels need.
            let limited = sys::cuCtxSetLimit(sys::CUlimit::CU_LIMIT_STACK_SIZE, 0);
            check(sys::cuCtxPopCurrent_v2(&mut handle), ACTION)?;
            check(limited, ACTION).map(|()| context)
        }
    }

    /// It can fail only once the driver has, which the next call then reports.
    pub fn bind(&self) -> Bound {
        let mut current = null_mut();
        // SAFETY: the first call only writes its result, and the context is alive.
        unsafe {
            sys::cuCtxGetCurrent(&mut current);
            if current == self.handle {
                return Bound { previous: None };
            }
            sys::cuCtxSetCurrent(self.handle);
        }
        Bound { previous: Some(current) }
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        if let Some(previous) = self.previous {
            // SAFETY: it was this thread's context, or is null for none.
            unsafe { sys::cuCtxSetCurrent(previous) };
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.green.is_none() {
            // SAFETY: everything in the context holds it alive, so all that is gone.
            unsafe { sys::cuCtxDestroy_v2(self.handle) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::Size;
    use crate::image::Image;
    use crate::vision::{Backend, StereoMatcher, StereoSettings};
    use cust::context::{CurrentContext, ResourceLimit};

    fn current() -> sys::CUcontext {
        let mut context = null_mut();
        // SAFETY: it only writes its result.
        unsafe { sys::cuCtxGetCurrent(&mut context) };
        context
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn gpu_work_leaves_the_primary_context_current_and_unchanged() {
        cust::init(cust::CudaFlags::empty()).unwrap();
        let _primary = cust::context::Context::new(cust::device::Device::get_device(0).unwrap());
        CurrentContext::set_resource_limit(ResourceLimit::StackSize, 2048).unwrap();
        let theirs = current();

        let backend = Backend::cuda_device(0).unwrap();
        let image = Image::from_fn(Size::new(160, 40), |x, y| (x * x + y) as u8);
        let mut matcher =
            StereoMatcher::new(&backend, image.size(), &StereoSettings::default()).unwrap();
        matcher.disparity_px(&image, &image).unwrap();
        assert_eq!(current(), theirs);
        drop((matcher, backend));
        assert!(!theirs.is_null() && current() == theirs);
        assert_eq!(CurrentContext::get_resource_limit(ResourceLimit::StackSize), Ok(2048));

        let absent = Backend::cuda_device(99).unwrap_err().to_string();
        assert!(absent.contains("CUDA device 99"), "{absent}");
    }
}

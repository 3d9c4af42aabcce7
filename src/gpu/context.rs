//! The device, its kernels, and the driver's errors.

use super::copiers::Copiers;
use super::early::Early;
use cust::context::{Context, CurrentContext, ResourceLimit};
use cust::device::{Device, DeviceAttribute};
use cust::module::Module;
use cust::sys::{self, CUresult};
use parking_lot::Mutex;
use std::ffi::CStr;
use std::sync::{Arc, OnceLock};

/// A failed driver call.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{action} failed: {cause}")]
pub(crate) struct GpuError {
    action: String,
    cause: String,
}

/// Turns a raw status into an error with the driver's own words for it.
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

pub(super) fn during(action: &str) -> impl Fn(cust::error::CudaError) -> GpuError {
    move |error| GpuError { action: action.into(), cause: error.to_string() }
}

/// The machine code that `build.rs` made of `kernels/<name>.cu`.
macro_rules! fatbin {
    ($name:literal) => {
        ($name, include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".fatbin")).as_slice())
    };
}
pub(crate) use fatbin;

struct Shared {
    modules: Mutex<Vec<(&'static str, Module)>>,
    context: Context,
    copiers: OnceLock<Copiers>,
    name: String,
    multiprocessors: usize,
}

impl Drop for Shared {
    fn drop(&mut self) {
        // The modules unload next, which needs the context on this thread.
        let _ = CurrentContext::set_current(&self.context);
    }
}

/// The first visible CUDA device. Clones share its context.
#[derive(Clone)]
pub(crate) struct Gpu(Arc<Shared>);

impl Gpu {
    pub fn open() -> Result<Self, GpuError> {
        // SAFETY: `cuInit` may be called at any time, and 0 is its only valid argument.
        check(unsafe { sys::cuInit(0) }, "starting the NVIDIA driver")?;
        let failed = during("opening the first CUDA device");
        let device = Device::get_device(0).map_err(&failed)?;
        let count = device.get_attribute(DeviceAttribute::MultiprocessorCount).map_err(&failed)?;
        let context = Context::new(device).map_err(&failed)?;
        // The driver sets a stack aside for every thread that the device could hold, which comes to
        // hundreds of megabytes. From none, it grows to what the kernels need.
        CurrentContext::set_resource_limit(ResourceLimit::StackSize, 0).map_err(&failed)?;
        Ok(Self(Arc::new(Shared {
            modules: Mutex::default(),
            context,
            name: device.name().map_err(&failed)?,
            multiprocessors: count as usize,
            copiers: OnceLock::new(),
        })))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn multiprocessors(&self) -> usize {
        self.0.multiprocessors
    }

    /// In bytes, on the whole device.
    pub fn memory_in_use(&self) -> Result<usize, GpuError> {
        self.bind()?;
        let (free, total) =
            cust::memory::mem_get_info().map_err(during("asking for the free memory"))?;
        Ok(total - free)
    }

    /// Makes the context current on this thread, as every driver call needs.
    pub(super) fn bind(&self) -> Result<(), GpuError> {
        CurrentContext::set_current(&self.0.context).map_err(during("binding the CUDA context"))
    }

    pub(super) fn copiers(&self) -> &Copiers {
        self.0.copiers.get_or_init(|| Copiers::new(rayon::current_num_threads()))
    }

    /// Shortens an upload that begins within a moment, at the cost of some idle cores' time.
    pub fn expect_upload(&self) {
        self.copiers().rouse();
    }

    /// Finds the kernel `name` in a [`fatbin!`], which is loaded on first use.
    pub fn kernel(
        &self,
        (file, code): (&'static str, &[u8]),
        name: &'static str,
    ) -> Result<Kernel, GpuError> {
        self.bind()?;
        let mut modules = self.0.modules.lock();
        let loaded = modules.iter().position(|(known, _)| *known == file);
        if loaded.is_none() {
            let failed = during(
                "loading the kernels (if this card is not among those built for, rebuild with its \
                 compute capability in BUNDLEFLOW_CUDA_ARCHS)",
            );
            modules.push((file, Module::from_fatbin(code, &[]).map_err(failed)?));
        }
        let module = &modules[loaded.unwrap_or(modules.len() - 1)].1;
        let function = module.get_function(name).map_err(during(name))?.to_raw();
        Ok(Kernel { function, name, early: None, _gpu: self.clone() })
    }
}

/// A kernel, which keeps its module loaded.
pub(crate) struct Kernel {
    pub(super) function: sys::CUfunction,
    pub(super) name: &'static str,
    pub(super) early: Option<Early>,
    pub(super) _gpu: Gpu,
}

// SAFETY: a function handle belongs to the context, not to a thread.
unsafe impl Send for Kernel {}

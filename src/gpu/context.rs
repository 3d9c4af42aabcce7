//! The device, its context, and its kernels.

use super::copiers::{Copiers, PIECE_BYTES};
use super::dependent_launch::DependentLaunch;
use super::error::{GpuError, check, during};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use cust::context::{Context, CurrentContext, ResourceLimit};
use cust::device::{Device, DeviceAttribute};
use cust::module::Module;
use cust::sys;
use parking_lot::Mutex;
use std::convert::Infallible;
use std::sync::{Arc, OnceLock};

/// The machine code that `build.rs` made of `kernels/<name>.cu`.
macro_rules! fatbin {
    ($name:literal) => {
        ($name, include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".fatbin")).as_slice())
    };
}
pub(crate) use fatbin;

struct OpenDevice {
    modules: Mutex<Vec<(&'static str, Module)>>,
    context: Context,
    copiers: OnceLock<Copiers>,
    name: String,
    multiprocessors: usize,
}

impl Drop for OpenDevice {
    fn drop(&mut self) {
        // The modules unload next, which needs the context on this thread.
        let _ = CurrentContext::set_current(&self.context);
    }
}

/// The first visible CUDA device. Clones share its context.
#[derive(Clone)]
pub(crate) struct Gpu(Arc<OpenDevice>);

impl Gpu {
    pub fn open() -> Result<Self, GpuError> {
        // SAFETY: `cuInit` may be called at any time, and 0 is its only valid argument.
        check(unsafe { sys::cuInit(0) }, "starting the NVIDIA driver")?;
        let failed = during("opening the first CUDA device");
        let device = Device::get_device(0).map_err(&failed)?;
        let count = device.get_attribute(DeviceAttribute::MultiprocessorCount).map_err(&failed)?;
        let context = Context::new(device).map_err(&failed)?;
        // The driver sets a stack aside for every thread that the device could hold, which comes to
        // hundreds of megabytes. From a limit of 0, it grows to what the kernels need.
        CurrentContext::set_resource_limit(ResourceLimit::StackSize, 0).map_err(&failed)?;
        Ok(Self(Arc::new(OpenDevice {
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

    /// The bytes that all programs use on the device.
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

    /// Wakes the copying threads, which speeds up an upload that begins within a moment.
    pub fn expect_upload(&self) {
        self.copiers().wake();
    }

    /// Copies within host memory, such as to and from pinned buffers, on several cores.
    pub fn copy_on_host<T: Pod>(&self, to: &mut [T], from: &[T]) {
        assert_eq!(to.len(), from.len());
        let to: &mut [u8] = cast_slice_mut(to);
        let from: &[u8] = cast_slice(from);
        let pieces = to.chunks_mut(PIECE_BYTES).zip(from.chunks(PIECE_BYTES));
        let Ok(()) = self.copiers().copy(pieces, from.len(), |_| Ok::<_, Infallible>(()));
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
        Ok(Kernel { function, name, dependent_launch: None, _gpu: self.clone() })
    }
}

/// A kernel, which keeps its module loaded.
pub(crate) struct Kernel {
    pub(super) function: sys::CUfunction,
    pub(super) name: &'static str,
    pub(super) dependent_launch: Option<DependentLaunch>,
    _gpu: Gpu,
}

impl Kernel {
    /// Lets each launch start before the previous kernel ends, where the driver and the card allow
    /// it. The kernel must call `await_earlier`.
    pub fn early(self) -> Self {
        Self { dependent_launch: DependentLaunch::find(self.function), ..self }
    }
}

// SAFETY: a function handle belongs to the context, not to a thread.
unsafe impl Send for Kernel {}

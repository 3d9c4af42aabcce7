//! The device and its kernels.

use super::context::{Bound, Context};
use super::copiers::{Copiers, Origin, PIECE_BYTES};
use super::dependent_launch::DependentLaunch;
use super::driver::start_driver;
use super::error::{GpuError, during};
use super::raw_stream::{RawStream, URGENT};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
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
    context: Arc<Context>,
    memory_stream: Arc<RawStream>,
    device: Device,
    copiers: OnceLock<Copiers>,
    name: String,
    multiprocessors: usize,
}

impl Drop for OpenDevice {
    fn drop(&mut self) {
        let _bound = self.context.bind();
        self.modules.get_mut().clear();
    }
}

/// A CUDA device. Clones share its context.
#[derive(Clone)]
pub(crate) struct Gpu {
    open: Arc<OpenDevice>,
    pub(super) only_stream: Option<Arc<RawStream>>,
}

impl Gpu {
    #[cfg(test)]
    pub fn open() -> Result<Self, GpuError> {
        Self::open_device(0)
    }

    pub fn open_device(index: u32) -> Result<Self, GpuError> {
        start_driver()?;
        let action =
            format!("opening CUDA device {index} of {}", Device::num_devices().unwrap_or(0));
        let failed = during(&action);
        let device = Device::get_device(index).map_err(&failed)?;
        let count = device.get_attribute(DeviceAttribute::MultiprocessorCount).map_err(&failed)?;
        Self::new(
            Context::of(device.as_raw())?,
            device,
            device.name().map_err(&failed)?,
            count as usize,
        )
    }

    /// The same device, with the kernels on at least so many of its multiprocessors and no others.
    pub fn confined(&self, multiprocessors: u32) -> Result<Self, GpuError> {
        let context = Context::confined(self.open.device.as_raw(), multiprocessors)?;
        let multiprocessors = context.green.as_ref().map_or(0, |green| green.multiprocessors);
        let name = format!("{}, on {multiprocessors} multiprocessors", self.name());
        Self::new(context, self.open.device, name, multiprocessors)
    }

    /// The same device, with one stream for all methods that are made with it. One thread uses those.
    /// It is urgent, since such methods are short, and their thread waits for each.
    pub fn in_order(&self) -> Result<Self, GpuError> {
        Ok(Self { only_stream: Some(RawStream::new(self.context(), URGENT)?), ..self.clone() })
    }

    fn new(
        context: Arc<Context>,
        device: Device,
        name: String,
        multiprocessors: usize,
    ) -> Result<Self, GpuError> {
        let open = OpenDevice {
            modules: Mutex::default(),
            memory_stream: RawStream::new(&context, 0)?,
            context,
            device,
            name,
            multiprocessors,
            copiers: OnceLock::new(),
        };
        Ok(Self { open: Arc::new(open), only_stream: None })
    }

    /// Loads a kernel, which fails on a card or a driver that is too old. The error says which.
    pub fn check_kernels_load(&self) -> Result<(), String> {
        let Err(error) = self.kernel(fatbin!("transfer"), "transfer") else { return Ok(()) };
        let attribute = |which| self.open.device.get_attribute(which).unwrap_or(0);
        let capability = 10 * attribute(DeviceAttribute::ComputeCapabilityMajor)
            + attribute(DeviceAttribute::ComputeCapabilityMinor);
        let mut driver = 0;
        // SAFETY: it only writes its result.
        unsafe { sys::cuDriverGetVersion(&mut driver) };
        let cause = why_kernels_fail(capability, driver, env!("BUNDLEFLOW_BUILT_FOR"));
        Err(format!("the {} {cause} ({error})", self.name()))
    }

    pub fn name(&self) -> &str {
        &self.open.name
    }

    pub fn multiprocessors(&self) -> usize {
        self.open.multiprocessors
    }

    /// The bytes that all programs use on the device.
    pub fn memory_in_use(&self) -> Result<usize, GpuError> {
        let _bound = self.bind();
        let (free, total) =
            cust::memory::mem_get_info().map_err(during("asking for the free memory"))?;
        Ok(total - free)
    }

    /// Makes the context current on this thread, as every driver call needs.
    #[must_use]
    pub(super) fn bind(&self) -> Bound {
        self.open.context.bind()
    }

    pub(super) fn context(&self) -> &Arc<Context> {
        &self.open.context
    }

    pub(super) fn memory_stream(&self) -> &Arc<RawStream> {
        &self.open.memory_stream
    }

    pub(super) fn copiers(&self) -> &Copiers {
        self.open.copiers.get_or_init(|| Copiers::new(rayon::current_num_threads()))
    }

    /// Wakes the copying threads, which speeds up an upload that begins within a moment.
    pub fn expect_upload(&self) {
        self.copiers().wake();
    }

    /// Copies within host memory, such as to a pinned buffer, on several cores.
    pub fn copy_on_host<T: Pod>(&self, to: &mut [T], from: &[T]) {
        self.copy_all_on_host([(cast_slice_mut(to), cast_slice(from))]);
    }

    /// Likewise each `(to, from)` of equal lengths.
    pub fn copy_all_on_host<const N: usize>(&self, copies: [(&mut [u8], &[u8]); N]) {
        self.copy_pieces(copies, Origin::Host);
    }

    /// Likewise from a pinned buffer into which the device has downloaded.
    pub fn copy_downloaded<T: Pod>(&self, to: &mut [T], from: &[T]) {
        self.copy_pieces([(cast_slice_mut(to), cast_slice(from))], Origin::Device);
    }

    fn copy_pieces<const N: usize>(&self, copies: [(&mut [u8], &[u8]); N], origin: Origin) {
        let pieces = copies.into_iter().flat_map(|(to, from)| {
            assert_eq!(to.len(), from.len());
            to.chunks_mut(PIECE_BYTES).zip(from.chunks(PIECE_BYTES))
        });
        let Ok(()) = self.copiers().copy(pieces, origin, usize::MAX, |_| Ok::<_, Infallible>(()));
    }

    /// Finds the kernel `name` in a [`fatbin!`], which is loaded on first use.
    pub fn kernel(
        &self,
        (file, code): (&'static str, &[u8]),
        name: &'static str,
    ) -> Result<Kernel, GpuError> {
        let _bound = self.bind();
        let mut modules = self.open.modules.lock();
        let loaded = modules.iter().position(|(known, _)| *known == file);
        if loaded.is_none() {
            let failed = during("loading the kernels");
            modules.push((file, Module::from_fatbin(code, &[]).map_err(failed)?));
        }
        let module = &modules[loaded.unwrap_or(modules.len() - 1)].1;
        let function = module.get_function(name).map_err(during(name))?.to_raw();
        Ok(Kernel { function, name, dependent_launch: None, gpu: self.clone() })
    }
}

/// `capability` is 75 for 7.5, `driver` is 13000 for CUDA 13.0, and `built_for` lists capabilities.
fn why_kernels_fail(capability: i32, driver: i32, built_for: &str) -> String {
    /// The oldest cards that the kernels are written for: Turing.
    const MIN_CAPABILITY: i32 = 75;
    let oldest = built_for.split(',').filter_map(|arch| arch.trim().parse::<i32>().ok()).min();
    let dotted = format!("{}.{}", capability / 10, capability % 10);
    if capability < MIN_CAPABILITY {
        format!("has compute capability {dotted}, but the kernels need 7.5 (Turing) or later")
    } else if oldest.is_some_and(|oldest| capability < oldest) {
        format!(
            "has compute capability {dotted}, but this build is for {built_for}; rebuild with \
             {capability} in BUNDLEFLOW_CUDA_ARCHS"
        )
    } else {
        let version = format!("{}.{}", driver / 1000, driver % 1000 / 10);
        format!(
            "has a driver for CUDA {version} that cannot load these kernels; update the driver, or \
             rebuild with a toolkit no newer than {version} and {capability} in BUNDLEFLOW_CUDA_ARCHS"
        )
    }
}

/// A kernel, which keeps its module loaded.
pub(crate) struct Kernel {
    pub(super) function: sys::CUfunction,
    pub(super) name: &'static str,
    pub(super) dependent_launch: Option<DependentLaunch>,
    gpu: Gpu,
}

impl Kernel {
    /// Lets each launch start before the previous kernel ends, where the driver and the card allow
    /// it. The kernel must call `await_earlier`.
    pub fn early(self) -> Self {
        let _bound = self.gpu.bind();
        Self { dependent_launch: DependentLaunch::find(self.function), ..self }
    }
}

// SAFETY: a function handle belongs to the context, not to a thread.
unsafe impl Send for Kernel {}

//! The backend, CPU or CUDA, which selects one implementation of every method.

use super::device::{Cpu, Device, Result, VisionError};
use super::scene_flow::SceneFlowSettings;
use super::{align, correction, flow, fusion, matching, motion, prepare, scene_flow};
use std::fmt;

/// A device with its implementation of each method. The pipeline is generic over this.
pub(crate) trait Methods: Device {
    type Prepare: prepare::Prepare<Self>;
    type Matcher: matching::MatchPairs<Self>;
    type Aligner: align::Align<Self>;
    type SceneFlow: scene_flow::FlowSolver<Self>;
    type OpticalFlow: flow::FindFlow<Self>;
    type Motion: motion::FindMotion<Self>;
    type Corrector: correction::Correct<Self>;
    type Sampler: fusion::TakeSamples<Self>;
    type Fuser: fusion::Fuse<Self>;

    /// The smallest width at which the pipeline solves scene flow.
    fn scene_flow_width(settings: &SceneFlowSettings) -> usize;

    /// This device as a [`Backend`], which the library's public types take.
    fn backend(&self) -> Backend;
}

impl Methods for Cpu {
    type Prepare = prepare::cpu::CpuPrepare;
    type Matcher = matching::cpu::CpuMatcher;
    type Aligner = align::cpu::CpuAligner;
    type SceneFlow = scene_flow::cpu::CpuFlow;
    type OpticalFlow = flow::cpu::CpuOpticalFlow;
    type Motion = motion::cpu::CpuMotion;
    type Corrector = correction::cpu::CpuCorrector;
    type Sampler = fusion::cpu::CpuSampler;
    type Fuser = fusion::cpu::CpuFuser;

    fn scene_flow_width(settings: &SceneFlowSettings) -> usize {
        settings.min_width_cpu
    }

    fn backend(&self) -> Backend {
        Backend::cpu()
    }
}

#[cfg(feature = "cuda")]
impl Methods for crate::gpu::Gpu {
    type Prepare = prepare::cuda::CudaPrepare;
    type Matcher = matching::cuda::CudaMatcher;
    type Aligner = align::cuda::CudaAligner;
    type SceneFlow = scene_flow::cuda::CudaFlow;
    type OpticalFlow = flow::cuda::CudaOpticalFlow;
    type Motion = motion::cuda::CudaMotion;
    type Corrector = correction::cuda::CudaCorrector;
    type Sampler = fusion::cuda::CudaSampler;
    type Fuser = fusion::cuda::CudaFuser;

    fn scene_flow_width(settings: &SceneFlowSettings) -> usize {
        settings.min_width_gpu
    }

    fn backend(&self) -> Backend {
        Backend(Opened::Cuda(self.clone()))
    }
}

/// Where the per-pixel and per-match work runs.
#[derive(Clone)]
pub struct Backend(pub(crate) Opened);

#[derive(Clone)]
pub(crate) enum Opened {
    Cpu(Cpu),
    #[cfg(feature = "cuda")]
    Cuda(crate::gpu::Gpu),
}

/// Evaluates an expression that is generic over [`Methods`] with a backend's device.
macro_rules! on_device {
    ($backend:expr, $device:ident => $work:expr) => {
        match &$backend.0 {
            $crate::vision::backend::Opened::Cpu($device) => $work,
            #[cfg(feature = "cuda")]
            $crate::vision::backend::Opened::Cuda($device) => $work,
        }
    };
}
pub(crate) use on_device;

impl Backend {
    /// The CPU, on the threads of rayon's global pool.
    pub fn cpu() -> Self {
        Self(Opened::Cpu(Cpu))
    }

    /// The first visible CUDA device.
    pub fn cuda() -> Result<Self> {
        Self::cuda_device(0)
    }

    /// The visible CUDA device with this index. The backend has a context of its own there, and
    /// leaves each thread's current one as it finds it, so it can share a process with PyTorch.
    pub fn cuda_device(index: u32) -> Result<Self> {
        #[cfg(feature = "cuda")]
        {
            let no_device = |error: crate::gpu::GpuError| VisionError::NoDevice(error.to_string());
            let gpu = crate::gpu::Gpu::open_device(index).map_err(no_device)?;
            gpu.check_kernels_load().map_err(VisionError::Unsupported)?;
            Ok(Self(Opened::Cuda(gpu)))
        }
        #[cfg(not(feature = "cuda"))]
        {
            _ = index;
            Err(VisionError::CudaNotBuilt)
        }
    }

    /// This CUDA backend on only so many of the device's multiprocessors, or the next larger number
    /// that the device can set apart. Other programs are not affected, and results stay the same.
    pub fn confined(&self, multiprocessors: std::num::NonZeroU32) -> Result<Self> {
        match &self.0 {
            Opened::Cpu(_) => Err(VisionError::NoMultiprocessors(multiprocessors.get())),
            #[cfg(feature = "cuda")]
            Opened::Cuda(gpu) => Ok(Self(Opened::Cuda(gpu.confined(multiprocessors.get())?))),
        }
    }

    /// Copies what another library, such as PyTorch, has on the CUDA device with this index. It follows
    /// the work on the default stream of that device's primary context.
    ///
    /// # Safety
    /// `address` must be that of as many bytes as `to` has.
    pub unsafe fn read_cuda_memory(index: u32, address: u64, to: &mut [u8]) -> Result<()> {
        #[cfg(feature = "cuda")]
        // SAFETY: the caller vouches for the range.
        return Ok(unsafe { crate::gpu::read_foreign(index, address, to) }?);
        #[cfg(not(feature = "cuda"))]
        {
            _ = (index, address, to);
            Err(VisionError::CudaNotBuilt)
        }
    }

    /// The backend's name: `cpu` or `cuda`.
    pub fn name(&self) -> &'static str {
        match self.0 {
            Opened::Cpu(_) => "cpu",
            #[cfg(feature = "cuda")]
            Opened::Cuda(_) => "cuda",
        }
    }

    /// A description of the hardware.
    pub fn device(&self) -> String {
        on_device!(self, device => Device::name(device))
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name(), self.device())
    }
}

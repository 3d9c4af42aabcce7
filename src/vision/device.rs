//! The memory of a backend: host vectors for the CPU, and device arrays for CUDA.

use bytemuck::Pod;
use std::ops::Range;

/// Why work on a backend failed.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum VisionError {
    /// CUDA was requested, but this build does not have the `cuda` feature.
    #[error(
        "this build has no CUDA backend: rebuild with the `cuda` feature as the README shows, \
         or use `Backend::cpu`"
    )]
    CudaNotBuilt,
    /// The driver offers no usable device.
    #[error(
        "no CUDA device can be used: {0}. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, \
         or use `Backend::cpu`"
    )]
    NoDevice(String),
    /// A driver call failed.
    #[error("CUDA: {0}")]
    Cuda(String),
    /// There is a device, but it cannot run this build's kernels, for this reason.
    #[error("the CUDA device cannot be used: {0}; or use `Backend::cpu`")]
    Unsupported(String),
    /// The CPU backend was to be confined to this many multiprocessors.
    #[error("only CUDA can be confined to {0} multiprocessors; on the CPU, use fewer threads")]
    NoMultiprocessors(u32),
    /// The host refused this many bytes.
    #[error("out of memory, at a request for {} MB; use smaller images, or allow more memory", .0 >> 20)]
    OutOfMemory(usize),
}

pub(crate) type Result<T> = std::result::Result<T, VisionError>;

/// Memory of one backend. Whatever a method returns is complete, and any thread may read it.
pub(crate) trait Device: Clone + Send + Sync + 'static {
    type Array<T: Pod + Send + Sync>: Send + Sync;
    /// The staging buffer of [`Self::read`], which is reused from one array to the next.
    type Reader: Send + Sync;

    /// Whether the work runs on the host's cores.
    const WORKS_ON_HOST: bool;

    /// A description of the hardware.
    fn name(&self) -> String;

    /// The memory that all programs use on the device, if it has memory of its own.
    fn bytes_in_use(&self) -> Option<usize> {
        None
    }

    fn zeroed<T: Pod + Send + Sync>(&self, len: usize) -> Result<Self::Array<T>>;

    fn upload<T: Pod + Send + Sync>(&self, values: &[T]) -> Result<Self::Array<T>>;

    /// Copies an array to the host. It allocates, so per-frame work uses [`Self::read`].
    fn download<T: Pod + Send + Sync>(&self, array: &Self::Array<T>) -> Result<Vec<T>>;

    /// This device, for methods that one thread uses and that run in the order of their calls. A method
    /// that is called as another's `other_work` may then read that one's result on the device.
    fn in_order(&self) -> Result<Self> {
        Ok(self.clone())
    }

    /// A hint that a frame is about to be prepared, and that there are idle cores.
    fn expect_frame(&self) {}

    /// Copies each `(to, from)` of equal lengths within host memory.
    fn copy_all<const N: usize>(&self, copies: [(&mut [u8], &[u8]); N]) {
        copies.into_iter().for_each(|(to, from)| to.copy_from_slice(from));
    }

    fn reader(&self) -> Result<Self::Reader>;

    /// An array's values on the host, until the reader is used again.
    fn read<'a, T: Pod + Send + Sync>(
        reader: &'a mut Self::Reader,
        array: &'a Self::Array<T>,
    ) -> Result<&'a [T]>;

    /// The same for a `part` of it.
    fn read_part<'a, T: Pod + Send + Sync>(
        reader: &'a mut Self::Reader,
        array: &'a Self::Array<T>,
        part: Range<usize>,
    ) -> Result<&'a [T]>;

    /// Replaces the elements of an array from `first` on.
    fn write<T: Pod + Send + Sync>(
        reader: &mut Self::Reader,
        array: &mut Self::Array<T>,
        first: usize,
        values: &[T],
    ) -> Result<()>;
}

/// Host memory, with work spread over rayon's threads.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cpu;

impl Device for Cpu {
    type Array<T: Pod + Send + Sync> = Vec<T>;
    type Reader = ();

    const WORKS_ON_HOST: bool = true;

    fn name(&self) -> String {
        format!("{} CPU, {} threads", std::env::consts::ARCH, rayon::current_num_threads())
    }

    fn zeroed<T: Pod + Send + Sync>(&self, len: usize) -> Result<Vec<T>> {
        bytemuck::try_zeroed_vec(len).map_err(|()| VisionError::OutOfMemory(len * size_of::<T>()))
    }

    fn upload<T: Pod + Send + Sync>(&self, values: &[T]) -> Result<Vec<T>> {
        Ok(values.to_vec())
    }

    fn download<T: Pod + Send + Sync>(&self, array: &Vec<T>) -> Result<Vec<T>> {
        Ok(array.clone())
    }

    fn reader(&self) -> Result<()> {
        Ok(())
    }

    fn read<'a, T: Pod + Send + Sync>(_: &'a mut (), array: &'a Vec<T>) -> Result<&'a [T]> {
        Ok(array)
    }

    fn read_part<'a, T: Pod + Send + Sync>(
        _: &'a mut (),
        array: &'a Vec<T>,
        part: Range<usize>,
    ) -> Result<&'a [T]> {
        Ok(&array[part])
    }

    fn write<T: Pod + Send + Sync>(
        _: &mut (),
        array: &mut Vec<T>,
        first: usize,
        values: &[T],
    ) -> Result<()> {
        array[first..][..values.len()].copy_from_slice(values);
        Ok(())
    }
}

#[cfg(feature = "cuda")]
mod cuda {
    use super::{Device, Pod, Result, VisionError};
    use crate::gpu::{DeviceArray, Gpu, GpuError, Reader};

    impl From<GpuError> for VisionError {
        fn from(error: GpuError) -> Self {
            let mut cause = error.to_string();
            if cause.contains("out of memory") {
                cause += "; close other programs on the GPU, or lower `map.max_keyframes`";
            }
            Self::Cuda(cause)
        }
    }

    impl Device for Gpu {
        type Array<T: Pod + Send + Sync> = DeviceArray<T>;
        type Reader = Reader;

        const WORKS_ON_HOST: bool = false;

        fn name(&self) -> String {
            Gpu::name(self).into()
        }

        fn bytes_in_use(&self) -> Option<usize> {
            self.memory_in_use().ok()
        }

        fn zeroed<T: Pod + Send + Sync>(&self, len: usize) -> Result<DeviceArray<T>> {
            Ok(DeviceArray::zeroed(self, len)?)
        }

        fn upload<T: Pod + Send + Sync>(&self, values: &[T]) -> Result<DeviceArray<T>> {
            Ok(DeviceArray::from_slice(self, values)?)
        }

        fn download<T: Pod + Send + Sync>(&self, array: &DeviceArray<T>) -> Result<Vec<T>> {
            Ok(array.to_vec()?)
        }

        fn copy_all<const N: usize>(&self, copies: [(&mut [u8], &[u8]); N]) {
            self.copy_all_on_host(copies);
        }

        fn in_order(&self) -> Result<Self> {
            Ok(Gpu::in_order(self)?)
        }

        fn expect_frame(&self) {
            self.expect_upload();
        }

        fn reader(&self) -> Result<Reader> {
            Ok(Reader::new(self)?)
        }

        fn read<'a, T: Pod + Send + Sync>(
            reader: &'a mut Reader,
            array: &'a DeviceArray<T>,
        ) -> Result<&'a [T]> {
            Ok(reader.read(array, 0..array.len())?)
        }

        fn read_part<'a, T: Pod + Send + Sync>(
            reader: &'a mut Reader,
            array: &'a DeviceArray<T>,
            part: std::ops::Range<usize>,
        ) -> Result<&'a [T]> {
            Ok(reader.read(array, part)?)
        }

        fn write<T: Pod + Send + Sync>(
            reader: &mut Reader,
            array: &mut DeviceArray<T>,
            first: usize,
            values: &[T],
        ) -> Result<()> {
            Ok(reader.write(array, first, values)?)
        }
    }
}

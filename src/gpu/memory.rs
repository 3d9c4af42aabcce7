//! Device memory, and its pinned copy on the host.

use super::context::{check, during};
use super::{Gpu, GpuError, Stream};
use bytemuck::{Pod, Zeroable};
use cust::memory::{DeviceBuffer, LockedBuffer};
use cust::sys;
use std::marker::PhantomData;

/// An address on the device, as a kernel's pointer argument or a field of one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct DevicePtr(pub(super) u64);

/// Zero-initialised device memory.
pub(crate) struct DeviceArray<T> {
    bytes: DeviceBuffer<u8>,
    len: usize,
    gpu: Gpu,
    element: PhantomData<T>,
}

impl<T: Pod> DeviceArray<T> {
    pub fn zeroed(gpu: &Gpu, len: usize) -> Result<Self, GpuError> {
        gpu.bind()?;
        // SAFETY: the bytes are cleared below, before anything can read them.
        let bytes = unsafe { DeviceBuffer::uninitialized((len * size_of::<T>()).max(1)) };
        let bytes = bytes.map_err(during("allocating device memory"))?;
        let array = Self { bytes, len, gpu: gpu.clone(), element: PhantomData };
        let stream = Stream::new(gpu)?;
        stream.clear(&array)?;
        stream.wait()?;
        Ok(array)
    }

    pub fn from_slice(gpu: &Gpu, values: &[T]) -> Result<Self, GpuError> {
        let array = Self::zeroed(gpu, values.len())?;
        let stream = Stream::new(gpu)?;
        let (from, bytes) = (values.as_ptr().cast(), array.byte_len());
        // SAFETY: both sides hold `bytes` bytes, and outlive the wait.
        let status = unsafe { sys::cuMemcpyHtoDAsync_v2(array.ptr().0, from, bytes, stream.raw()) };
        check(status, "copying to the device")?;
        stream.wait()?;
        Ok(array)
    }

    /// A copy on the host. It allocates and waits, so per-frame work uses a [`Mirror`].
    pub fn to_vec(&self) -> Result<Vec<T>, GpuError> {
        let mut values = vec![T::zeroed(); self.len];
        let stream = Stream::new(&self.gpu)?;
        let (to, bytes) = (values.as_mut_ptr().cast(), self.byte_len());
        // SAFETY: both sides hold `bytes` bytes and outlive the wait, and any bytes are a `T`.
        let status = unsafe { sys::cuMemcpyDtoHAsync_v2(to, self.ptr().0, bytes, stream.raw()) };
        check(status, "copying from the device")?;
        stream.wait()?;
        Ok(values)
    }

    pub fn ptr(&self) -> DevicePtr {
        self.ptr_at(0)
    }

    /// The address of element `index`.
    pub fn ptr_at(&self, index: usize) -> DevicePtr {
        assert!(index <= self.len, "element {index} of {}", self.len);
        DevicePtr(self.bytes.as_device_ptr().as_raw() + (index * size_of::<T>()) as u64)
    }

    pub(super) fn byte_len(&self) -> usize {
        self.len * size_of::<T>()
    }
}

impl<T> Drop for DeviceArray<T> {
    fn drop(&mut self) {
        // The buffer is freed next, which needs the context on this thread.
        let _ = self.gpu.bind();
    }
}

/// Device memory with a pinned host copy at a fixed address, so that graphs can hold transfers.
///
/// Write the host side before queuing an upload, and read it after the stream's wait.
pub(crate) struct Mirror<T> {
    host: LockedBuffer<u8>,
    device: DeviceArray<T>,
}

// SAFETY: pinned memory is ordinary host memory that this value owns.
unsafe impl<T: Send> Send for Mirror<T> {}

impl<T: Pod> Mirror<T> {
    pub fn zeroed(gpu: &Gpu, len: usize) -> Result<Self, GpuError> {
        let device = DeviceArray::zeroed(gpu, len)?;
        Ok(Self { host: pinned(device.byte_len())?, device })
    }

    pub fn host(&self) -> &[T] {
        bytemuck::cast_slice(&self.host[..self.device.byte_len()])
    }

    pub fn host_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.host[..self.device.byte_len()])
    }

    pub fn ptr(&self) -> DevicePtr {
        self.device.ptr()
    }

    /// Queues a copy of the first `len` elements to the device.
    pub fn upload(&self, stream: &Stream, len: usize) -> Result<(), GpuError> {
        let (from, bytes) = (self.host.as_ptr().cast(), size_of_val(&self.host()[..len]));
        // SAFETY: both sides hold `bytes` bytes, and freeing either waits for queued copies.
        let status = unsafe { sys::cuMemcpyHtoDAsync_v2(self.ptr().0, from, bytes, stream.raw()) };
        check(status, "copying to the device")
    }

    /// Queues a copy of the first `len` elements to the host.
    pub fn download(&mut self, stream: &Stream, len: usize) -> Result<(), GpuError> {
        let (to, bytes) = (self.host.as_mut_ptr().cast(), size_of_val(&self.host()[..len]));
        // SAFETY: as for `upload`; any bytes are a `T`.
        let status = unsafe { sys::cuMemcpyDtoHAsync_v2(to, self.ptr().0, bytes, stream.raw()) };
        check(status, "copying from the device")
    }
}

impl<T> Drop for Mirror<T> {
    fn drop(&mut self) {
        // The pinned side is freed first, which needs the context on this thread.
        let _ = self.device.gpu.bind();
    }
}

/// Pinned memory into which any array can be read, several times as fast as into a new `Vec`.
pub(crate) struct Reader {
    host: LockedBuffer<u8>,
    stream: Stream,
    gpu: Gpu,
}

// SAFETY: pinned memory is ordinary host memory that this value owns.
unsafe impl Send for Reader {}

impl Reader {
    pub fn new(gpu: &Gpu) -> Result<Self, GpuError> {
        Ok(Self { stream: Stream::new(gpu)?, host: pinned(1)?, gpu: gpu.clone() })
    }

    /// Allocates only for an array that is larger than any before.
    pub fn read<T: Pod>(&mut self, array: &DeviceArray<T>) -> Result<&[T], GpuError> {
        let (stream, bytes) = (self.stream.raw(), array.byte_len());
        if bytes > self.host.len() {
            self.host = pinned(bytes)?;
        }
        let to = self.host.as_mut_ptr().cast();
        // SAFETY: both sides hold `bytes` bytes, and outlive the wait.
        let status = unsafe { sys::cuMemcpyDtoHAsync_v2(to, array.ptr().0, bytes, stream) };
        check(status, "copying from the device")?;
        self.stream.wait()?;
        Ok(bytemuck::cast_slice(&self.host[..bytes]))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // The pinned memory is freed first, which needs the context on this thread.
        let _ = self.gpu.bind();
    }
}

/// The context must be current.
fn pinned(bytes: usize) -> Result<LockedBuffer<u8>, GpuError> {
    LockedBuffer::new(&0, bytes.max(1)).map_err(during("allocating pinned memory"))
}

//! Device memory, and its pinned copy on the host.

use super::error::{check, during};
use super::{Gpu, GpuError, Kernel, Launch, Stream, args, fatbin};
use bytemuck::{Pod, Zeroable};
use cust::memory::{DeviceBuffer, LockedBuffer};
use cust::sys;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Range;

/// A transfer up to this size is done by a kernel, which saves the microseconds of switching to a
/// copy engine and back. For a larger one the engine is faster, and leaves the multiprocessors
/// free.
const MAX_KERNEL_COPY_BYTES: usize = 1 << 20;

/// An address on the device, as a kernel's pointer argument or a field of one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct DevicePtr(pub(super) u64);

impl DevicePtr {
    pub(super) fn offset(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}

/// Zero-initialised device memory.
pub(crate) struct DeviceArray<T> {
    bytes: ManuallyDrop<DeviceBuffer<u8>>,
    len: usize,
    gpu: Gpu,
    element: PhantomData<T>,
}

impl<T: Pod> DeviceArray<T> {
    pub fn zeroed(gpu: &Gpu, len: usize) -> Result<Self, GpuError> {
        let _bound = gpu.bind();
        // SAFETY: the bytes are cleared below, before anything can read them.
        let bytes = unsafe { DeviceBuffer::uninitialized((len * size_of::<T>()).max(1)) };
        let bytes = ManuallyDrop::new(bytes.map_err(during("allocating device memory"))?);
        let mut array = Self { bytes, len, gpu: gpu.clone(), element: PhantomData };
        let stream = Stream::for_memory(gpu);
        array.clear(&stream)?;
        stream.wait()?;
        Ok(array)
    }

    pub fn from_slice(gpu: &Gpu, values: &[T]) -> Result<Self, GpuError> {
        let array = Self::zeroed(gpu, values.len())?;
        let stream = Stream::for_memory(gpu);
        let from = values.as_ptr().cast();
        let bytes = array.byte_len();
        // SAFETY: both sides hold `bytes` bytes, and outlive the wait.
        let status =
            unsafe { sys::cuMemcpyHtoDAsync_v2(array.ptr().0, from, bytes, stream.bound().handle) };
        check(status, "copying to the device")?;
        stream.wait()?;
        Ok(array)
    }

    /// A copy on the host. It allocates and waits, so per-frame work uses a [`Mirror`].
    pub fn to_vec(&self) -> Result<Vec<T>, GpuError> {
        let mut values = vec![T::zeroed(); self.len];
        let stream = Stream::for_memory(&self.gpu);
        let to = values.as_mut_ptr().cast();
        let bytes = self.byte_len();
        // SAFETY: both sides hold `bytes` bytes and outlive the wait, and any bytes are a `T`.
        let status =
            unsafe { sys::cuMemcpyDtoHAsync_v2(to, self.ptr().0, bytes, stream.bound().handle) };
        check(status, "copying from the device")?;
        stream.wait()?;
        Ok(values)
    }

    /// Queues setting every byte to zero.
    pub fn clear(&mut self, stream: &Stream) -> Result<(), GpuError> {
        // SAFETY: the range is the array's own, and freeing it waits for queued work.
        let status = unsafe {
            sys::cuMemsetD8Async(self.ptr().0, 0, self.byte_len(), stream.bound().handle)
        };
        check(status, "clearing device memory")
    }

    /// Queues filling the array from elsewhere on the device.
    ///
    /// # Safety
    /// `from` must hold as many bytes, and both must live as [`Stream::launch`] asks.
    pub unsafe fn copy_from(&self, stream: &Stream, from: DevicePtr) -> Result<(), GpuError> {
        // SAFETY: the caller vouches for both ranges.
        let status = unsafe {
            sys::cuMemcpyAsync(self.ptr().0, from.0, self.byte_len(), stream.bound().handle)
        };
        check(status, "copying")
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn ptr(&self) -> DevicePtr {
        self.ptr_at(0)
    }

    /// The address of element `index`.
    pub fn ptr_at(&self, index: usize) -> DevicePtr {
        assert!(index <= self.len, "element {index} of {}", self.len);
        DevicePtr(self.bytes.as_device_ptr().as_raw() + (index * size_of::<T>()) as u64)
    }

    fn byte_len(&self) -> usize {
        self.len * size_of::<T>()
    }
}

impl<T> Drop for DeviceArray<T> {
    fn drop(&mut self) {
        let _bound = self.gpu.bind();
        // SAFETY: the buffer is not used again.
        unsafe { ManuallyDrop::drop(&mut self.bytes) };
    }
}

/// Pinned host memory that kernels address directly. It suits data that they read or write only
/// once.
///
/// Write it before queuing the work, and read it after the stream's wait.
pub(crate) struct Pinned<T> {
    bytes: ManuallyDrop<LockedBuffer<u8>>,
    len: usize,
    ptr: DevicePtr,
    gpu: Gpu,
    element: PhantomData<T>,
}

// SAFETY: pinned memory is ordinary host memory that this value owns.
unsafe impl<T: Send> Send for Pinned<T> {}

impl<T: Pod> Pinned<T> {
    pub fn zeroed(gpu: &Gpu, len: usize) -> Result<Self, GpuError> {
        Self::with_flags(gpu, len, 0)
    }

    fn with_flags(gpu: &Gpu, len: usize, flags: u32) -> Result<Self, GpuError> {
        const ACTION: &str = "allocating pinned memory";
        let _bound = gpu.bind();
        let size = (len * size_of::<T>()).max(1);
        let mut host = std::ptr::null_mut();
        let mut device = 0;
        // SAFETY: the driver gives `size` bytes, which are cleared, and freed as the buffer frees.
        let bytes = unsafe {
            check(
                sys::cuMemHostAlloc(&mut host, size, flags | sys::CU_MEMHOSTALLOC_DEVICEMAP),
                ACTION,
            )?;
            host.cast::<u8>().write_bytes(0, size);
            LockedBuffer::from_raw_parts(host.cast(), size)
        };
        // SAFETY: `host` was allocated as mapped.
        check(unsafe { sys::cuMemHostGetDevicePointer_v2(&mut device, host, 0) }, ACTION)?;
        let bytes = ManuallyDrop::new(bytes);
        Ok(Self { bytes, len, ptr: DevicePtr(device), gpu: gpu.clone(), element: PhantomData })
    }

    pub fn host(&self) -> &[T] {
        bytemuck::cast_slice(&self.bytes[..self.len * size_of::<T>()])
    }

    pub fn host_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.bytes[..self.len * size_of::<T>()])
    }

    pub fn ptr(&self) -> DevicePtr {
        self.ptr
    }
}

impl<T> Drop for Pinned<T> {
    fn drop(&mut self) {
        let _bound = self.gpu.bind();
        // SAFETY: the buffer is not used again.
        unsafe { ManuallyDrop::drop(&mut self.bytes) };
    }
}

/// Device memory with a pinned host copy at a fixed address, so that graphs can hold transfers.
///
/// Write the host side before queuing an upload, and read it after the stream's wait.
pub(crate) struct Mirror<T> {
    host: Pinned<T>,
    device: DeviceArray<T>,
    transfer: Kernel,
}

impl<T: Pod> Mirror<T> {
    pub fn zeroed(gpu: &Gpu, len: usize) -> Result<Self, GpuError> {
        Self::over(gpu, Pinned::zeroed(gpu, len)?)
    }

    /// The host side is write-combined: it bypasses the caches, which speeds up uploads.
    pub fn write_only(gpu: &Gpu, len: usize) -> Result<Self, GpuError> {
        Self::over(gpu, Pinned::with_flags(gpu, len, sys::CU_MEMHOSTALLOC_WRITECOMBINED)?)
    }

    fn over(gpu: &Gpu, host: Pinned<T>) -> Result<Self, GpuError> {
        let transfer = gpu.kernel(fatbin!("transfer"), "transfer")?.early();
        Ok(Self { device: DeviceArray::zeroed(gpu, host.len)?, host, transfer })
    }

    pub fn host(&self) -> &[T] {
        self.host.host()
    }

    pub fn host_mut(&mut self) -> &mut [T] {
        self.host.host_mut()
    }

    pub fn ptr(&self) -> DevicePtr {
        self.device.ptr()
    }

    /// The host side, for a kernel that reads it only once.
    pub fn host_ptr(&self) -> DevicePtr {
        self.host.ptr
    }

    /// Queues a copy of the first `len` elements to the device.
    pub fn upload(&self, stream: &Stream, len: usize) -> Result<(), GpuError> {
        let transfer =
            Transfer::new(&self.transfer, self.host.ptr, self.ptr(), self.device.byte_len());
        transfer.queue(stream, 0..len * size_of::<T>())
    }

    /// Queues a copy of the first `len` elements to the host.
    pub fn download(&mut self, stream: &Stream, len: usize) -> Result<(), GpuError> {
        let transfer =
            Transfer::new(&self.transfer, self.ptr(), self.host.ptr, self.device.byte_len());
        transfer.queue(stream, 0..len * size_of::<T>())
    }

    /// The host side, and a way to upload one part of it while another is being written.
    pub(super) fn split(&mut self) -> (&mut [T], Transfer<'_>) {
        let transfer =
            Transfer::new(&self.transfer, self.host.ptr, self.ptr(), self.device.byte_len());
        (self.host.host_mut(), transfer)
    }
}

/// The copy from one side of a [`Mirror`] to the other.
pub(super) struct Transfer<'a> {
    transfer: &'a Kernel,
    from: DevicePtr,
    to: DevicePtr,
    len: usize,
}

impl<'a> Transfer<'a> {
    fn new(transfer: &'a Kernel, from: DevicePtr, to: DevicePtr, len: usize) -> Self {
        Self { transfer, from, to, len }
    }

    /// Queues a copy of these bytes, which must begin at a multiple of 16.
    pub fn queue(&self, stream: &Stream, bytes: Range<usize>) -> Result<(), GpuError> {
        assert!(
            bytes.start.is_multiple_of(16) && bytes.end <= self.len,
            "{bytes:?} of {}",
            self.len
        );
        let from = self.from.offset(bytes.start);
        let to = self.to.offset(bytes.start);
        let len = bytes.len();
        // SAFETY: both sides hold the range, and freeing either waits for queued work.
        unsafe {
            if len > MAX_KERNEL_COPY_BYTES {
                return check(
                    sys::cuMemcpyAsync(to.0, from.0, len, stream.bound().handle),
                    "copying",
                );
            }
            stream.launch(
                self.transfer,
                Launch::items(len.div_ceil(16)),
                args![from, to, len as i32],
            )
        }
    }
}

/// Pinned memory into which any array can be read, several times as fast as into a new `Vec`.
pub(crate) struct Reader {
    host: Pinned<u8>,
    stream: Stream,
}

impl Reader {
    pub fn new(gpu: &Gpu) -> Result<Self, GpuError> {
        Ok(Self { stream: Stream::new(gpu)?, host: Pinned::zeroed(gpu, 1)? })
    }

    /// Uploads `values` to the elements of `array` from `first` on.
    pub fn write<T: Pod>(
        &mut self,
        array: &mut DeviceArray<T>,
        first: usize,
        values: &[T],
    ) -> Result<(), GpuError> {
        assert!(first + values.len() <= array.len, "past the end of {} elements", array.len);
        let (to, from) = (array.ptr_at(first).0, values.as_ptr().cast());
        // SAFETY: both sides hold the values, and outlive the wait.
        let status = unsafe {
            sys::cuMemcpyHtoDAsync_v2(to, from, size_of_val(values), self.stream.bound().handle)
        };
        check(status, "copying to the device")?;
        self.stream.wait()
    }

    /// Downloads a part of `array`. It allocates only for a part that is larger than any before.
    pub fn read<T: Pod>(
        &mut self,
        array: &DeviceArray<T>,
        part: Range<usize>,
    ) -> Result<&[T], GpuError> {
        assert!(part.end <= array.len, "{part:?} of {} elements", array.len);
        let (from, bytes) = (array.ptr_at(part.start).0, part.len() * size_of::<T>());
        if bytes > self.host.len {
            self.host = Pinned::zeroed(&self.host.gpu, bytes)?;
        }
        let to = self.host.host_mut().as_mut_ptr().cast();
        // SAFETY: both sides hold `bytes` bytes, and outlive the wait.
        let status =
            unsafe { sys::cuMemcpyDtoHAsync_v2(to, from, bytes, self.stream.bound().handle) };
        check(status, "copying from the device")?;
        self.stream.wait()?;
        Ok(bytemuck::cast_slice(&self.host.host()[..bytes]))
    }
}

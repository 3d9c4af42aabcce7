//! Uploading images from ordinary memory.
//!
//! The device reads only pinned memory, and one core copies a frame there in five times the time
//! that the bus takes. So several cores share the copy, and each piece travels as soon as it can.

use super::{DevicePtr, Gpu, GpuError, Mirror, Stream};
use crossbeam::queue::ArrayQueue;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::sync::atomic::{AtomicBool, Ordering};

/// What one thread copies at a time: about 4 µs of work.
const CHUNK_BYTES: usize = 32 << 10;
/// The chunks that are worth a call to the driver.
const BATCH_CHUNKS: usize = 12;
/// Beyond these, the bus is the limit.
const MOST_HELPERS: usize = 6;
const ALIGNMENT: usize = 256;

/// Device memory for `N` images of fixed sizes.
pub(crate) struct Staging<const N: usize> {
    mirror: Mirror<u8>,
    starts: [usize; N],
    /// Its own, since a job in the global pool may wait behind a long one. `None` on few cores.
    helpers: Option<ThreadPool>,
}

impl<const N: usize> Staging<N> {
    pub fn new(gpu: &Gpu, bytes: [usize; N]) -> Result<Self, GpuError> {
        let mut len = 0;
        let starts = bytes.map(|bytes| {
            let end = len + bytes.next_multiple_of(ALIGNMENT);
            std::mem::replace(&mut len, end)
        });
        let count = (rayon::current_num_threads().saturating_sub(2) / 2).min(MOST_HELPERS);
        let pool = ThreadPoolBuilder::new().num_threads(count).thread_name(|_| "upload".into());
        // Helpers only save time, so a system that refuses threads is no reason to fail.
        let helpers = (count > 0).then(|| pool.build().ok()).flatten();
        Ok(Self { mirror: Mirror::write_only(gpu, len)?, starts, helpers })
    }

    /// Where each image arrives.
    pub fn ptrs(&self) -> [DevicePtr; N] {
        self.starts.map(|start| self.mirror.ptr().offset(start))
    }

    /// Queues uploading `images`, then calls `work`, which must wait for the stream.
    pub fn upload(
        &mut self,
        stream: &Stream,
        images: [&[u8]; N],
        work: impl FnOnce() -> Result<(), GpuError>,
    ) -> Result<(), GpuError> {
        let (mut free, uploader) = self.mirror.split();
        let count = images.iter().map(|image| image.len().div_ceil(CHUNK_BYTES)).sum::<usize>();
        let (chunks, mut bounds) = (ArrayQueue::new(count.max(1)), Vec::with_capacity(count + 1));
        let total = free.len();
        for (image, start) in images.into_iter().zip(self.starts) {
            assert_eq!(start, total - free.len(), "an image changed its size");
            let own;
            (own, free) = free.split_at_mut(image.len().next_multiple_of(ALIGNMENT));
            let both = own[..image.len()].chunks_mut(CHUNK_BYTES).zip(image.chunks(CHUNK_BYTES));
            for (index, (to, from)) in both.enumerate() {
                _ = chunks.push((bounds.len(), to, from));
                bounds.push(start + index * CHUNK_BYTES);
            }
        }
        bounds.push(total);
        let copied: Vec<AtomicBool> = (0..count).map(|_| false.into()).collect();
        let copy_next = || {
            let (index, to, from): (usize, &mut [u8], _) = chunks.pop()?;
            to.copy_from_slice(from);
            // A swap, unlike a store, also drains the core's write-combining buffers.
            Some(copied[index].swap(true, Ordering::SeqCst))
        };
        let lead = || {
            let mut sent = 0;
            while sent < count {
                let is_copied = |flag: &&AtomicBool| flag.load(Ordering::Acquire);
                let ready = sent + copied[sent..].iter().take_while(is_copied).count();
                if ready == count || ready >= sent + BATCH_CHUNKS {
                    uploader.queue(stream, bounds[sent]..bounds[ready])?;
                    sent = ready;
                } else if copy_next().is_none() {
                    std::thread::yield_now();
                }
            }
            work()
        };
        match &self.helpers {
            None => lead(),
            // `work` runs inside the scope, so that a helper who wakes late holds up nothing.
            Some(pool) => pool.in_place_scope(|scope| {
                scope.spawn_broadcast(|_, _| while copy_next().is_some() {});
                lead()
            }),
        }
    }
}

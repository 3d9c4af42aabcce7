//! Threads that share a copy to or from pinned memory. On one core, that copy takes ten times as
//! long as the transfer over the bus.
//!
//! The requesting thread copies too, and never waits for a thread that has not started: on a busy
//! machine that could take milliseconds.

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// With more threads, the bus is the limit.
const MAX_THREADS: usize = 8;
/// What one thread copies at a time: about 8 µs of work.
pub(super) const PIECE_BYTES: usize = 32 << 10;
/// Fewer pieces than this are copied in less time than a thread needs to wake.
const MIN_SHARED_PIECES: usize = 8;
/// How long the threads spin after [`Copiers::wake`], waiting for the copy.
const SPIN_TIME: Duration = Duration::from_micros(500);

/// Copies that are further apart than this are of a camera's frames. Waking the threads for each would
/// take several times the processor time that it saves in latency, unless it has this many pieces.
const MAX_IDLE_TO_SHARE: Duration = Duration::from_millis(5);
const ALWAYS_SHARED_PIECES: usize = 256;

pub(super) struct Copiers {
    /// A separate pool, since a job in the global one may wait behind a long one. `None` on few
    /// cores.
    pool: Option<ThreadPool>,
    copies_started: Arc<AtomicUsize>,
    last_copy: Mutex<Instant>,
}

/// What the pieces of a copy are read from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Host,
    /// Pinned memory that the device will write again. That takes five times as long while the cores'
    /// caches hold it.
    Device,
}

/// Takes `bytes` out of the caches, where the processor has a quick way.
fn evict(bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::{asm, x86_64::__cpuid_count};
        static HAS_CLFLUSHOPT: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            __cpuid_count(0, 0).eax >= 7 && __cpuid_count(7, 0).ebx >> 23 & 1 == 1
        });
        for line in bytes.chunks(64).filter(|_| *HAS_CLFLUSHOPT) {
            // SAFETY: the processor has the instruction, and it changes no value.
            unsafe {
                asm!("clflushopt [{}]", in(reg) line.as_ptr(), options(nostack, preserves_flags))
            };
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = bytes;
}

struct Piece {
    to: *mut [u8],
    from: *const [u8],
    is_copied: AtomicBool,
}

// SAFETY: only the one thread that takes a piece follows its pointers, as if it had been sent the
// slices.
unsafe impl Send for Piece {}
// SAFETY: the other threads read only the atomic flag.
unsafe impl Sync for Piece {}

struct CopyJob {
    pieces: Vec<Piece>,
    origin: Origin,
    taken: AtomicUsize,
}

impl CopyJob {
    fn copy_next(&self) -> bool {
        let Some(piece) = self.pieces.get(self.taken.fetch_add(1, Ordering::Relaxed)) else {
            return false;
        };
        // SAFETY: nobody else takes this piece, and `Copiers::copy` keeps both slices borrowed
        // until it is marked.
        let (to, from) = unsafe { (&mut *piece.to, &*piece.from) };
        to.copy_from_slice(from);
        if self.origin == Origin::Device {
            evict(from);
        }
        // A swap, unlike a store, also drains the core's write-combining buffers.
        piece.is_copied.swap(true, Ordering::SeqCst);
        true
    }
}

/// The requesting thread's part. Dropping it waits until every piece is copied, so the borrowed
/// slices outlive the copy even after an error or a panic.
struct Requester {
    work: Arc<CopyJob>,
    /// All pieces before this one are copied.
    ready: usize,
}

impl Requester {
    fn work_until(&mut self, count: usize) {
        loop {
            let rest = self.work.pieces[self.ready..].iter();
            self.ready += rest.take_while(|piece| piece.is_copied.load(Ordering::Acquire)).count();
            if self.ready >= count.min(self.work.pieces.len()) {
                return;
            } else if !self.work.copy_next() {
                std::hint::spin_loop();
            }
        }
    }
}

impl Drop for Requester {
    fn drop(&mut self) {
        self.work_until(usize::MAX);
    }
}

impl Copiers {
    /// Starts as many threads as `cores` leave room for.
    pub fn new(cores: usize) -> Self {
        let count = if cores > 2 { (cores / 2).min(MAX_THREADS) } else { 0 };
        let pool = ThreadPoolBuilder::new().num_threads(count).thread_name(|_| "upload".into());
        // They only save time, so a system that refuses threads is no reason to fail.
        Self {
            pool: (count > 0).then(|| pool.build().ok()).flatten(),
            copies_started: Arc::default(),
            last_copy: Instant::now().into(),
        }
    }

    /// Wakes the threads ahead of a copy, since waking takes longer than their share of it.
    pub fn wake(&self) {
        let Some(pool) = self.pool.as_ref().filter(|_| self.is_busy()) else { return };
        let copies_started = self.copies_started.clone();
        let woken = Instant::now();
        let before = copies_started.load(Ordering::Acquire);
        pool.spawn_broadcast(move |_| {
            while copies_started.load(Ordering::Acquire) == before && woken.elapsed() < SPIN_TIME {
                std::hint::spin_loop();
            }
        });
    }

    /// Copies each `(to, from)` of equal lengths. Whenever at least `batch` more are complete, and
    /// at the end, it tells `on_ready` how many are, counting from the first.
    pub fn copy<'a, E>(
        &self,
        pieces: impl Iterator<Item = (&'a mut [u8], &'a [u8])>,
        origin: Origin,
        batch: usize,
        mut on_ready: impl FnMut(usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let piece = |(to, from): (&mut [u8], &[u8])| {
            assert_eq!(to.len(), from.len());
            Piece { to, from, is_copied: false.into() }
        };
        let work =
            Arc::new(CopyJob { pieces: pieces.map(piece).collect(), origin, taken: 0.into() });
        let mut requester = Requester { work: work.clone(), ready: 0 };
        if let Some(pool) = &self.pool
            && work.pieces.len()
                >= if self.is_busy() { MIN_SHARED_PIECES } else { ALWAYS_SHARED_PIECES }
        {
            pool.spawn_broadcast(move |_| while work.copy_next() {});
            self.copies_started.fetch_add(1, Ordering::Release);
        }
        while requester.ready < requester.work.pieces.len() {
            requester.work_until(requester.ready + batch);
            on_ready(requester.ready)?;
        }
        *self.last_copy.lock() = Instant::now();
        Ok(())
    }

    fn is_busy(&self) -> bool {
        self.last_copy.lock().elapsed() < MAX_IDLE_TO_SHARE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_piece_is_copied_on_return_even_after_an_error() {
        let from: Vec<u8> = (0..100_000).map(|at| (at % 251) as u8 + 1).collect();
        for copiers in [1, 16].map(Copiers::new) {
            for round in 0..20 {
                let mut to = vec![0; from.len()];
                let mut told = vec![0];
                let fails = round % 2 == 1;
                let origin = if round % 3 == 0 { Origin::Device } else { Origin::Host };
                if round % 4 < 2 {
                    copiers.wake();
                }
                let result =
                    copiers.copy(to.chunks_mut(1000).zip(from.chunks(1000)), origin, 12, |ready| {
                        assert!(ready >= (told[told.len() - 1] + 12).min(100));
                        told.push(ready);
                        if fails { Err(()) } else { Ok(()) }
                    });
                assert!(to == from && result.is_err() == fails);
                assert!(if fails { told.len() == 2 } else { told.ends_with(&[100]) });
            }
        }
    }
}

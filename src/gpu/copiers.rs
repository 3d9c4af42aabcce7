//! Threads that share a copy to or from pinned memory, which takes one core ten times as long as the bus.
//!
//! Whoever asks for a copy works on it too, and never waits for a thread that has not begun: on a
//! busy machine that could take milliseconds.

use super::Gpu;
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// Beyond these, the bus is the limit.
const MOST_THREADS: usize = 8;
/// What one thread copies at a time: about 8 µs of work.
pub(super) const PIECE_BYTES: usize = 32 << 10;
/// Fewer are copied sooner than a thread wakes.
const FEWEST_SHARED: usize = 8;
/// How long they stay awake for a copy that they have been told is coming.
const VIGIL: Duration = Duration::from_micros(500);

pub(super) struct Copiers {
    /// Their own, since a job in the global pool may wait behind a long one. `None` on few cores.
    pool: Option<ThreadPool>,
    begun: Arc<AtomicUsize>,
}

struct Piece {
    to: *mut [u8],
    from: *const [u8],
    is_copied: AtomicBool,
}

// SAFETY: only the one thread that takes a piece follows its pointers, as if it had been sent the slices.
unsafe impl Send for Piece {}
// SAFETY: as above.
unsafe impl Sync for Piece {}

struct Work {
    pieces: Vec<Piece>,
    taken: AtomicUsize,
}

impl Work {
    fn copy_next(&self) -> bool {
        let Some(piece) = self.pieces.get(self.taken.fetch_add(1, Ordering::Relaxed)) else {
            return false;
        };
        // SAFETY: nobody else takes this piece, and `Copiers::copy` keeps both slices borrowed
        // until it is marked.
        unsafe { (*piece.to).copy_from_slice(&*piece.from) };
        // A swap, unlike a store, also drains the core's write-combining buffers.
        piece.is_copied.swap(true, Ordering::SeqCst);
        true
    }
}

/// The asking thread's part. However that leaves, it does so only when every piece is copied.
struct Lead {
    work: Arc<Work>,
    /// All pieces before this one are copied.
    ready: usize,
}

impl Lead {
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

impl Drop for Lead {
    fn drop(&mut self) {
        self.work_until(usize::MAX);
    }
}

impl Copiers {
    /// As many as `cores` leave room for.
    pub fn new(cores: usize) -> Self {
        let count = if cores > 2 { (cores / 2).min(MOST_THREADS) } else { 0 };
        let pool = ThreadPoolBuilder::new().num_threads(count).thread_name(|_| "upload".into());
        // They only save time, so a system that refuses threads is no reason to fail.
        Self { pool: (count > 0).then(|| pool.build().ok()).flatten(), begun: Arc::default() }
    }

    /// Wakes them ahead of a copy, since waking takes longer than their share of it.
    pub fn rouse(&self) {
        let Some(pool) = &self.pool else { return };
        let (begun, roused) = (self.begun.clone(), Instant::now());
        let before = begun.load(Ordering::Acquire);
        pool.spawn_broadcast(move |_| {
            while begun.load(Ordering::Acquire) == before && roused.elapsed() < VIGIL {
                std::hint::spin_loop();
            }
        });
    }

    /// Copies each `(to, from)` of equal lengths. Whenever at least `batch` more are complete, and at
    /// the end, it tells `on_ready` how many are, counting from the first.
    pub fn copy<'a, E>(
        &self,
        pieces: impl Iterator<Item = (&'a mut [u8], &'a [u8])>,
        batch: usize,
        mut on_ready: impl FnMut(usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let piece = |(to, from): (&mut [u8], &[u8])| {
            assert_eq!(to.len(), from.len());
            Piece { to, from, is_copied: false.into() }
        };
        let work = Arc::new(Work { pieces: pieces.map(piece).collect(), taken: 0.into() });
        let mut lead = Lead { work: work.clone(), ready: 0 };
        if let Some(pool) = self.pool.as_ref().filter(|_| work.pieces.len() >= FEWEST_SHARED) {
            pool.spawn_broadcast(move |_| while work.copy_next() {});
            self.begun.fetch_add(1, Ordering::Release);
        }
        while lead.ready < lead.work.pieces.len() {
            lead.work_until(lead.ready + batch);
            on_ready(lead.ready)?;
        }
        Ok(())
    }
}

impl Gpu {
    /// Copies within the host, as to and from pinned memory, on as many cores as is worth it.
    pub fn copy_on_host<T: Pod>(&self, to: &mut [T], from: &[T]) {
        assert_eq!(to.len(), from.len());
        let (to, from): (&mut [u8], &[u8]) = (cast_slice_mut(to), cast_slice(from));
        let pieces = to.chunks_mut(PIECE_BYTES).zip(from.chunks(PIECE_BYTES));
        let Ok(()) = self.copiers().copy(pieces, from.len(), |_| Ok::<_, Infallible>(()));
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
                let (mut to, mut told, fails) = (vec![0; from.len()], vec![0], round % 2 == 1);
                if round % 4 < 2 {
                    copiers.rouse();
                }
                let result =
                    copiers.copy(to.chunks_mut(1000).zip(from.chunks(1000)), 12, |ready| {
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

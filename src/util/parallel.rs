//! Loops that the calling thread shares with those of the current rayon pool.
//!
//! Threads take the items of a plain iterator in order, `grain` at a time. They do so under a lock, so
//! the iterator itself must be cheap. The caller begins at once, and never waits for a thread that has
//! not begun: waking one can take longer than a whole loop. Rayon's own iterators would wait, and would
//! compile its scheduler again for each loop.

use parking_lot::{Condvar, Mutex};
use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Each thread wakes so many others before it begins.
const WOKEN_BY_EACH: usize = 2;
/// The caller waits awake for so long for the others' last items.
const SPIN_TIME: Duration = Duration::from_micros(100);

/// Calls `work` with each item. A loop of less than two grains stays on this thread.
pub(crate) fn for_each<I>(items: I, grain: usize, work: impl Fn(I::Item) + Sync)
where
    I: ExactSizeIterator + Send,
{
    for_each_with(items, grain, || (), |(), item| work(item));
}

/// As [`for_each`], with buffers that each thread makes once.
pub(crate) fn for_each_with<I, Buffers>(
    items: I,
    grain: usize,
    buffers: impl Fn() -> Buffers + Sync,
    work: impl Fn(&mut Buffers, I::Item) + Sync,
) where
    I: ExactSizeIterator + Send,
{
    let grain = grain.clamp(1, items.len().max(1));
    let threads = (items.len() / grain).min(rayon::current_num_threads());
    let items = Mutex::new(items);
    on_threads(threads, &|| {
        let (mut own, mut taken) = (None, Vec::with_capacity(grain));
        loop {
            let mut items = items.lock();
            while taken.len() < grain
                && let Some(item) = items.next()
            {
                taken.push(item);
            }
            drop(items);
            if taken.is_empty() {
                return;
            }
            for item in taken.drain(..) {
                work(own.get_or_insert_with(&buffers), item);
            }
        }
    });
}

/// What `work` makes of each item, in their order.
pub(crate) fn map<I, T>(items: I, grain: usize, work: impl Fn(I::Item) -> T + Sync) -> Vec<T>
where
    I: ExactSizeIterator + Send,
    T: Send,
{
    let mut made = Vec::from_iter((0..items.len()).map(|_| None));
    for_each(items.zip(&mut made), grain, |(item, made)| *made = Some(work(item)));
    made.into_iter().flatten().collect()
}

/// The results of both, which may be made at the same time.
pub(crate) fn join<A: Send, B: Send>(
    first: impl FnOnce() -> A + Send,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    let (mut a, mut b) = (None, None);
    let (mut first, mut second) = (Some(first), Some(second));
    both([&mut || a = first.take().map(|own| own()), &mut || b = second.take().map(|own| own())]);
    a.zip(b).expect("both have been called")
}

fn both(works: [&mut (dyn FnMut() + Send); 2]) {
    for_each(works.into_iter(), 1, |work| work());
}

/// What the threads of one loop share.
#[derive(Default)]
struct Team {
    state: Mutex<TeamState>,
    is_done: Condvar,
}

#[derive(Default)]
struct TeamState {
    /// It is taken away once a thread has found no more items, or has panicked.
    work: Option<&'static (dyn Fn() + Sync)>,
    unwoken: usize,
    at_work: usize,
    panic: Option<Box<dyn Any + Send>>,
}

impl Team {
    fn take_part(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let Some(work) = state.work else { return };
        let woken = state.unwoken.min(WOKEN_BY_EACH);
        (state.unwoken, state.at_work) = (state.unwoken - woken, state.at_work + 1);
        drop(state);
        let result = catch_unwind(AssertUnwindSafe(move || {
            for _ in 0..woken {
                let team = self.clone();
                rayon::spawn(move || team.take_part());
            }
            work();
        }));
        let mut state = self.state.lock();
        state.work = None;
        state.at_work -= 1;
        state.panic = state.panic.take().or(result.err());
        if state.at_work == 0 {
            self.is_done.notify_one();
        }
    }
}

/// Calls `work` on this thread, and on those of `count - 1` others that begin before it has returned.
fn on_threads(count: usize, work: &(dyn Fn() + Sync)) {
    if count <= 1 {
        return work();
    }
    // SAFETY: a thread uses `work` only while it counts in `at_work`, and can begin only while the state
    // holds it. `take_part` takes it away and never unwinds, and we then wait for the count to be zero.
    let work =
        unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(work) };
    let team = Arc::new(Team::default());
    *team.state.lock() = TeamState { work: Some(work), unwoken: count - 1, ..TeamState::default() };
    team.take_part();
    let began = Instant::now();
    while team.state.lock().at_work > 0 && began.elapsed() < SPIN_TIME {
        std::thread::yield_now();
    }
    let mut state = team.state.lock();
    team.is_done.wait_while(&mut state, |state| state.at_work > 0);
    if let Some(panic) = state.panic.take() {
        resume_unwind(panic);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_item_is_done_once_and_keeps_its_place() {
        for (threads, len, grain) in
            [(1, 9, 2), (3, 0, 1), (3, 5, 8), (3, 1000, 7), (8, 3, 0), (2, 9, usize::MAX)]
        {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let squares = pool.install(|| super::map(0..len, grain, |at: usize| at * at));
            assert_eq!(squares, Vec::from_iter((0..len).map(|at| at * at)));
        }
    }

    #[test]
    fn a_loop_ends_while_every_other_thread_is_busy() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
        let (began, ended) = (std::sync::Barrier::new(2), std::sync::Barrier::new(2));
        let sums = pool.broadcast(|thread| {
            began.wait();
            let sum = (thread.index() == 0).then(|| super::join(|| 1, || 2));
            ended.wait();
            sum
        });
        assert_eq!(sums, [Some((1, 2)), None]);
    }

    #[test]
    fn a_panic_on_either_thread_reaches_the_caller_after_the_other_has_ended() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
        for faulty in 0..2 {
            let (both_began, ended) = (std::sync::Barrier::new(2), super::Mutex::new(0));
            let work = |item: usize| {
                both_began.wait();
                if item == faulty {
                    std::panic::resume_unwind(Box::new("as planned"));
                }
                std::thread::sleep(20 * super::SPIN_TIME);
                *ended.lock() += 1;
            };
            let run = || pool.install(|| super::for_each(0..2, 1, work));
            assert!(std::panic::catch_unwind(super::AssertUnwindSafe(run)).is_err());
            assert_eq!(*ended.lock(), 1);
        }
    }
}

//! Loops that are shared among the threads of the current rayon pool.
//!
//! Threads take the items of a plain iterator in order, `grain` at a time. They do so under a lock, so
//! the iterator itself must be cheap. Rayon's own iterators would compile its scheduler again for each loop.

use parking_lot::Mutex;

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

fn on_threads(count: usize, work: &(dyn Fn() + Sync)) {
    if count > 1 {
        rayon::join(|| on_threads(count / 2, work), || on_threads(count - count / 2, work));
    } else {
        work();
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
}

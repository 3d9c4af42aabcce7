//! The channel between two stages, and the loop that passes frames from one to the next.

use crate::pipeline::{FrameReport, PipelineError};
use crossbeam::channel::{Receiver, Sender, TryRecvError, bounded, never, select_biased};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// How long a stage spins for a frame after it has been woken for it.
const SPIN_TIME: Duration = Duration::from_millis(2);

/// Frames that come further apart than this are a camera's. No stage spins for those.
pub(super) const MAX_IDLE_TO_SPIN: Duration = Duration::from_millis(4);

/// A frame on its way, or the report of one that will not be tracked, which keeps its turn.
pub(super) type Passing<T> = Result<T, Box<FrameReport>>;

pub(super) struct Outlet<T> {
    frames: Sender<Passing<T>>,
    wake_up: Option<Sender<()>>,
}

pub(super) struct Inlet<T> {
    pub frames: Receiver<Passing<T>>,
    wake_ups: Receiver<()>,
}

/// A channel for `capacity` frames. If it `wakes_early`, its reader is woken when a frame enters the
/// first stage, and not when it arrives: on a GPU, waking a thread takes as long as some stages do.
pub(super) fn channel<T>(capacity: usize, wakes_early: bool) -> (Outlet<T>, Inlet<T>) {
    let (sender, frames) = bounded(capacity);
    let (wake_up, wake_ups) = wakes_early.then(|| bounded(1)).unzip();
    (Outlet { frames: sender, wake_up }, Inlet { frames, wake_ups: wake_ups.unwrap_or_else(never) })
}

/// Where a stage's frames come from.
pub(super) trait Arrivals<T> {
    /// Calls `wake_next` once, as soon as a frame is known to be on its way.
    fn next(&mut self, wake_next: impl FnOnce()) -> Option<Passing<T>>;
}

impl<T, I: Iterator<Item = Passing<T>>> Arrivals<T> for I {
    fn next(&mut self, wake_next: impl FnOnce()) -> Option<Passing<T>> {
        Iterator::next(self).inspect(|_| wake_next())
    }
}

impl<T> Arrivals<T> for Inlet<T> {
    fn next(&mut self, wake_next: impl FnOnce()) -> Option<Passing<T>> {
        select_biased! {
            recv(self.wake_ups) -> _ => wake_next(),
            recv(self.frames) -> frame => return frame.ok().inspect(|_| wake_next()),
        }
        let woken = Instant::now();
        loop {
            match self.frames.try_recv() {
                Err(TryRecvError::Empty) if woken.elapsed() < SPIN_TIME => std::thread::yield_now(),
                // That wake-up may have been a stale one, so this frame's own is discarded.
                Err(_) => return self.frames.recv().ok().inspect(|_| _ = self.wake_ups.try_recv()),
                Ok(frame) => return Some(frame),
            }
        }
    }
}

/// Receives what is about to be sent, without the time that going to sleep and waking take.
pub(super) fn receive_soon<T>(from: &Receiver<T>) -> Option<T> {
    let began = Instant::now();
    while from.is_empty() && began.elapsed() < SPIN_TIME {
        std::thread::yield_now();
    }
    from.recv().ok()
}

/// Passes each frame through `stage`, and counts it in `passed`, until either side closes.
pub(super) fn stage_loop<In, Out>(
    input: impl Arrivals<In>,
    mut stage: impl FnMut(In) -> Result<Out, PipelineError>,
    output: Outlet<Out>,
    passed: &AtomicUsize,
) -> Result<(), PipelineError> {
    stage_loop_with_follow_up(input, &mut (), |(), frame| stage(frame), |()| Ok(()), output, passed)
}

/// As [`stage_loop`], with work that is done after each frame has been passed on. Both get `state`.
pub(super) fn stage_loop_with_follow_up<State, In, Out>(
    mut input: impl Arrivals<In>,
    state: &mut State,
    mut stage: impl FnMut(&mut State, In) -> Result<Out, PipelineError>,
    mut follow_up: impl FnMut(&mut State) -> Result<(), PipelineError>,
    output: Outlet<Out>,
    passed: &AtomicUsize,
) -> Result<(), PipelineError> {
    loop {
        let idle_since = Instant::now();
        let wake_next = || {
            let wake_up =
                output.wake_up.as_ref().filter(|_| idle_since.elapsed() < MAX_IDLE_TO_SPIN);
            wake_up.into_iter().for_each(|wake_up| _ = wake_up.try_send(()));
        };
        let Some(passing) = input.next(wake_next) else { break };
        let passing = match passing {
            Ok(frame) => Ok(stage(state, frame)?),
            Err(report) => Err(report),
        };
        passed.fetch_add(1, Ordering::Relaxed);
        let is_closed = output.frames.send(passing).is_err();
        follow_up(state)?;
        if is_closed {
            break;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waking_early_loses_no_frame_whether_it_comes_at_once_or_after_the_spin() {
        let (first, middle) = channel(1, true);
        let (second, mut last) = channel(1, true);
        let slow_at_times = |number: u32| {
            std::thread::sleep(SPIN_TIME * (number % 4) / 2);
            Ok(number)
        };
        let passed = &AtomicUsize::default();
        std::thread::scope(|scope| {
            scope.spawn(move || stage_loop((0..40).map(Ok), slow_at_times, first, passed));
            scope.spawn(move || stage_loop(middle, slow_at_times, second, passed));
            let frames = std::iter::from_fn(|| last.next(|| ()));
            assert!(frames.map(Result::unwrap).eq(0..40));
        });
    }
}

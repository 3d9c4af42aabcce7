//! The channel between two stages, and the loop that passes frames from one to the next.

use crate::pipeline::{FrameReport, PipelineError};
use crossbeam::channel::{Receiver, Sender, TryRecvError, bounded};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// Frames that come further apart than this are a camera's. No stage spins for those, and none for longer.
pub(super) const MAX_IDLE_TO_SPIN: Duration = Duration::from_millis(4);

/// A frame on its way, or the report of one that will not be tracked, which keeps its turn.
pub(super) type Passing<T> = Result<T, Box<FrameReport>>;

pub(super) type Outlet<T> = Sender<Passing<T>>;

pub(super) struct Inlet<T> {
    pub frames: Receiver<Passing<T>>,
    may_spin: bool,
    /// Whether it waits awake for the next frame.
    spins: bool,
}

/// A channel for `capacity` frames. If its reader `may_spin`, that stays awake while frames come close
/// together: on a GPU, waking a thread takes as long as some stages do.
pub(super) fn channel<T>(capacity: usize, may_spin: bool) -> (Outlet<T>, Inlet<T>) {
    let (outlet, frames) = bounded(capacity);
    (outlet, Inlet { frames, may_spin, spins: false })
}

impl<T> Iterator for Inlet<T> {
    type Item = Passing<T>;

    fn next(&mut self) -> Option<Passing<T>> {
        let idle_since = Instant::now();
        let frame = if self.spins { receive_soon(&self.frames) } else { self.frames.recv().ok() };
        self.spins = self.may_spin && idle_since.elapsed() < MAX_IDLE_TO_SPIN;
        frame
    }
}

/// Receives what is about to be sent, without the time that going to sleep and waking take.
pub(super) fn receive_soon<T>(from: &Receiver<T>) -> Option<T> {
    let began = Instant::now();
    while began.elapsed() < MAX_IDLE_TO_SPIN {
        match from.try_recv() {
            Err(TryRecvError::Empty) => std::thread::yield_now(),
            received => return received.ok(),
        }
    }
    from.recv().ok()
}

/// Passes each frame through `stage`, and counts it in `passed`, until either side closes.
pub(super) fn stage_loop<In, Out>(
    input: impl Iterator<Item = Passing<In>>,
    mut stage: impl FnMut(In) -> Result<Out, PipelineError>,
    output: Outlet<Out>,
    passed: &AtomicUsize,
) -> Result<(), PipelineError> {
    stage_loop_with_follow_up(input, &mut (), |(), frame| stage(frame), |()| Ok(()), output, passed)
}

/// As [`stage_loop`], with work that is done after each frame has been passed on. Both get `state`.
pub(super) fn stage_loop_with_follow_up<State, In, Out>(
    input: impl Iterator<Item = Passing<In>>,
    state: &mut State,
    mut stage: impl FnMut(&mut State, In) -> Result<Out, PipelineError>,
    mut follow_up: impl FnMut(&mut State) -> Result<(), PipelineError>,
    output: Outlet<Out>,
    passed: &AtomicUsize,
) -> Result<(), PipelineError> {
    for passing in input {
        let passing = match passing {
            Ok(frame) => Ok(stage(state, frame)?),
            Err(report) => Err(report),
        };
        passed.fetch_add(1, Ordering::Relaxed);
        let is_closed = output.send(passing).is_err();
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
    fn a_reader_spins_only_after_a_short_wait_and_loses_no_frame_that_comes_later() {
        let (outlet, mut inlet) = channel(1000, true);
        (0..1000).for_each(|number| outlet.send(Ok(number)).unwrap());
        // On a busy machine, even taking a frame that is there may be slow.
        assert!((0..1000).any(|_| inlet.next().is_some() && inlet.spins));
        inlet.frames.try_iter().for_each(drop);
        std::thread::spawn(move || {
            std::thread::sleep(100 * MAX_IDLE_TO_SPIN);
            outlet.send(Ok(1000)).unwrap();
        });
        assert_eq!(inlet.next().unwrap().unwrap(), 1000);
        assert!(!inlet.spins && inlet.next().is_none());
    }
}

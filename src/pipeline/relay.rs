//! The channel between two stages, and the loop that passes frames from one to the next.

use super::PipelineError;
use super::messages::Passing;
use crossbeam::channel::{Receiver, Sender, TryRecvError, bounded, never, select_biased};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// How long a stage stays awake for a frame that it has been told is coming.
const VIGIL: Duration = Duration::from_millis(2);

pub(super) struct Outlet<T> {
    frames: Sender<Passing<T>>,
    herald: Option<Sender<()>>,
}

pub(super) struct Inlet<T> {
    pub frames: Receiver<Passing<T>>,
    heralds: Receiver<()>,
}

/// A channel with `room` for frames. If it `is_heralded`, its reader is woken when a frame enters
/// the first stage, and not when it arrives: on a GPU, waking a thread takes as long as some stages.
pub(super) fn link<T>(room: usize, is_heralded: bool) -> (Outlet<T>, Inlet<T>) {
    let (sender, frames) = bounded(room);
    let (herald, heralds) = is_heralded.then(|| bounded(1)).unzip();
    (Outlet { frames: sender, herald }, Inlet { frames, heralds: heralds.unwrap_or_else(never) })
}

/// Where a stage's frames come from.
pub(super) trait Arrivals<T> {
    /// Calls `herald` once, as soon as a frame is known to be on its way.
    fn next(&mut self, herald: impl FnOnce()) -> Option<Passing<T>>;
}

impl<T, I: Iterator<Item = Passing<T>>> Arrivals<T> for I {
    fn next(&mut self, herald: impl FnOnce()) -> Option<Passing<T>> {
        Iterator::next(self).inspect(|_| herald())
    }
}

impl<T> Arrivals<T> for Inlet<T> {
    fn next(&mut self, herald: impl FnOnce()) -> Option<Passing<T>> {
        select_biased! {
            recv(self.heralds) -> _ => herald(),
            recv(self.frames) -> frame => return frame.ok().inspect(|_| herald()),
        }
        let woken = Instant::now();
        loop {
            match self.frames.try_recv() {
                Err(TryRecvError::Empty) if woken.elapsed() < VIGIL => std::thread::yield_now(),
                // That herald may have been a stale one, and this frame's own would be the next.
                Err(_) => return self.frames.recv().ok().inspect(|_| _ = self.heralds.try_recv()),
                Ok(frame) => return Some(frame),
            }
        }
    }
}

/// Passes each frame through `stage`, and counts it as `passed`, until either side closes.
pub(super) fn relay<In, Out, E>(
    input: impl Arrivals<In>,
    mut stage: impl FnMut(In) -> Result<Out, E>,
    output: (Outlet<Out>, &AtomicUsize),
) -> Result<(), PipelineError>
where
    PipelineError: From<E>,
{
    relay_and_tidy(input, &mut stage, |stage, frame| stage(frame), |_| Ok(()), output)
}

/// As [`relay`], for a stage that has work which its frame need not wait for.
pub(super) fn relay_and_tidy<Stage, In, Out, E>(
    mut input: impl Arrivals<In>,
    stage: &mut Stage,
    mut run: impl FnMut(&mut Stage, In) -> Result<Out, E>,
    tidy: impl Fn(&mut Stage) -> Result<(), E>,
    (output, passed): (Outlet<Out>, &AtomicUsize),
) -> Result<(), PipelineError>
where
    PipelineError: From<E>,
{
    let herald = || _ = output.herald.as_ref().map(|herald| herald.try_send(()));
    while let Some(passing) = input.next(herald) {
        let passing = match passing {
            Ok(frame) => Ok(run(stage, frame)?),
            Err(report) => Err(report),
        };
        passed.fetch_add(1, Ordering::Relaxed);
        let is_closed = output.frames.send(passing).is_err();
        tidy(stage)?;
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
    fn heralds_lose_no_frame_whether_it_comes_at_once_or_after_the_vigil() {
        let ((first, middle), (second, mut last)) = (link(1, true), link(1, true));
        let slow_at_times = |number: u32| {
            std::thread::sleep(VIGIL * (number % 4) / 2);
            Ok::<_, PipelineError>(number)
        };
        let passed = &AtomicUsize::default();
        std::thread::scope(|scope| {
            scope.spawn(move || relay((0..40).map(Ok), slow_at_times, (first, passed)));
            scope.spawn(move || relay(middle, slow_at_times, (second, passed)));
            let frames = std::iter::from_fn(|| last.next(|| ()));
            assert!(frames.map(Result::unwrap).eq(0..40));
        });
    }
}

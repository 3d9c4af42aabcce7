//! The channel between two stages, and the loop that passes frames from one to the next.

use super::PipelineError;
use super::messages::Passing;
use crossbeam::channel::{Receiver, Sender, TryRecvError, bounded, never, select_biased};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// How long a stage stays awake for a frame that it has been told is coming.
const VIGIL: Duration = Duration::from_millis(1);

pub(super) struct Outlet<T> {
    frames: Sender<Passing<T>>,
    herald: Option<Sender<()>>,
}

pub(super) struct Inlet<T> {
    pub frames: Receiver<Passing<T>>,
    heralds: Receiver<()>,
}

/// A channel with `room` for frames. If it `is_heralded`, its reader is woken when work on a frame
/// begins, and not when that ends: on a GPU, waking a thread takes a good part of a stage's time.
pub(super) fn link<T>(room: usize, is_heralded: bool) -> (Outlet<T>, Inlet<T>) {
    let (sender, frames) = bounded(room);
    let (herald, heralds) = is_heralded.then(|| bounded(1)).unzip();
    (Outlet { frames: sender, herald }, Inlet { frames, heralds: heralds.unwrap_or_else(never) })
}

impl<T> Iterator for Inlet<T> {
    type Item = Passing<T>;

    fn next(&mut self) -> Option<Passing<T>> {
        select_biased! {
            recv(self.heralds) -> _ => {}
            recv(self.frames) -> frame => return frame.ok(),
        }
        let woken = Instant::now();
        loop {
            match self.frames.try_recv() {
                Err(TryRecvError::Empty) if woken.elapsed() < VIGIL => std::thread::yield_now(),
                Err(_) => return self.frames.recv().ok(),
                Ok(frame) => return Some(frame),
            }
        }
    }
}

/// Passes each frame through `stage`, and counts it as `passed`, until either side closes.
pub(super) fn relay<In, Out, E>(
    input: impl IntoIterator<Item = Passing<In>>,
    mut stage: impl FnMut(In) -> Result<Out, E>,
    (output, passed): (Outlet<Out>, &AtomicUsize),
) -> Result<(), PipelineError>
where
    PipelineError: From<E>,
{
    for passing in input {
        _ = output.herald.as_ref().map(|herald| herald.try_send(()));
        let passing = match passing {
            Ok(frame) => Ok(stage(frame)?),
            Err(report) => Err(report),
        };
        passed.fetch_add(1, Ordering::Relaxed);
        if output.frames.send(passing).is_err() {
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
        let (outlet, inlet) = link(1, true);
        let slow_at_times = |number: u32| {
            std::thread::sleep(VIGIL * (number % 4));
            Ok::<_, PipelineError>(number)
        };
        let passed = &AtomicUsize::default();
        std::thread::scope(|scope| {
            scope.spawn(move || relay((0..40).map(Ok), slow_at_times, (outlet, passed)));
            assert!(inlet.map(Result::unwrap).eq(0..40));
        });
    }
}

//! The capture stage: chooses frames, decodes them on a pool, and delivers them in order.

use super::channel::Passing;
use super::control::{Control, POLL_INTERVAL, Stop};
use super::samples::SampleOutlet;
use crate::geometry::{Calibration, Size, Stamp};
use crate::pipeline::stages::Captured;
use crate::pipeline::{CaptureSettings, FrameReport, PipelineError};
use crate::source::{ImageToCome, PendingFrame, Source, SourceError};
use crate::tracking::Tracking;
use crossbeam::channel::{Receiver, Sender, bounded};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// A frame, after the reports of those before it that will not be tracked.
pub(super) type Delivery = Vec<Passing<Captured>>;

/// Where one frame will arrive once it is decoded. Tickets queue in the frames' order.
type Ticket = Receiver<Passing<Captured>>;
type Job = (PendingFrame, Sender<Passing<Captured>>);

impl CaptureSettings {
    /// How many frames are chosen of a recording that has `frames`.
    pub fn count(&self, frames: usize) -> usize {
        self.end().min(frames).saturating_sub(self.first_frame).div_ceil(self.stride.max(1))
    }

    fn end(&self) -> usize {
        if self.end_frame == 0 { usize::MAX } else { self.end_frame }
    }
}

/// How many threads decode.
pub(crate) fn decoders() -> usize {
    rayon::current_num_threads().min(16)
}

/// Takes the chosen frames from `source`, and hands each to the decoders.
pub(super) fn list(
    source: &mut dyn Source,
    settings: CaptureSettings,
    stop: &Stop,
    samples: SampleOutlet,
    jobs: Sender<Job>,
    tickets: Sender<Ticket>,
) {
    let chosen = |frame: &PendingFrame| {
        frame
            .position
            .checked_sub(settings.first_frame)
            .is_some_and(|after| after % settings.stride == 0)
    };
    let frames = std::iter::from_fn(|| {
        while !stop.is_requested() {
            if source.wait(POLL_INTERVAL) {
                let frame = source.next_frame()?;
                if chosen(&frame) {
                    samples.take(source, &frame);
                }
                return Some(frame);
            }
        }
        None
    });
    for frame in frames.take_while(|frame| frame.position < settings.end()).filter(chosen) {
        let (reply, ticket) = bounded(1);
        if tickets.send(ticket).is_err() || jobs.send((frame, reply)).is_err() {
            return;
        }
    }
}

/// Decodes frames until there are no more. Calls `on_idle` after a frame that no other is waiting behind, as with a camera.
pub(super) fn decode(
    jobs: Receiver<Job>,
    size: Size,
    calibration: &Calibration,
    passed: &AtomicUsize,
    on_idle: impl Fn(),
) -> Result<(), PipelineError> {
    for (frame, reply) in &jobs {
        let began = Instant::now();
        let PendingFrame { position, stamp, .. } = frame;
        let image = match frame.into_imminent() {
            Ok(image) => Ok(image),
            Err(frame) => match frame.decode() {
                Err(gone @ SourceError::Changed(_)) => {
                    return Err(PipelineError::Source(gone.into()));
                }
                decoded => decoded.map_err(|error| error.to_string()).and_then(|image| {
                    image.check_sizes(size, calibration)?;
                    Ok(Box::new(|| image) as ImageToCome)
                }),
            },
        };
        passed.fetch_add(1, Ordering::Relaxed);
        // Nobody waits for it if the run has stopped.
        let _ = reply.send(match image {
            Ok(image) => Ok(Captured { position, stamp, image, decode_time: began.elapsed() }),
            Err(reason) => {
                Err(Box::new(FrameReport::new(position, stamp, Tracking::Skipped(reason))))
            }
        });
        if jobs.is_empty() {
            on_idle();
        }
    }
    Ok(())
}

fn in_order<'a>(
    tickets: &'a Receiver<Ticket>,
    stop: &'a Stop,
) -> impl Iterator<Item = Passing<Captured>> + 'a {
    // A decoder that fails may leave jobs in their channel, whose tickets are never answered.
    let redeem = |ticket: Ticket| loop {
        match ticket.recv_timeout(POLL_INTERVAL) {
            Err(error) if error.is_timeout() && !stop.is_requested() => {}
            received => return received.ok(),
        }
    };
    tickets.iter().map_while(redeem).take_while(|_| !stop.is_requested())
}

/// Waits whenever the next stage is busy, and so loses nothing.
pub(super) fn deliver_all(tickets: Receiver<Ticket>, control: &Control, out: Sender<Delivery>) {
    let is_admitted = |frame: &Passing<Captured>| {
        let (position, stamp) = position_and_stamp(frame);
        control.admit(position, stamp)
    };
    let mut admitted = in_order(&tickets, control.stop()).take_while(is_admitted);
    let _ = admitted.try_for_each(|frame| out.send(vec![frame]));
}

fn position_and_stamp(frame: &Passing<Captured>) -> (usize, Stamp) {
    match frame {
        Ok(frame) => (frame.position, frame.stamp),
        Err(report) => (report.position, report.stamp),
    }
}

/// Delivers each frame at its own time, which for a live camera is at once. One that is still
/// `waiting` in the channel, which has room for one, is then dropped.
pub(super) fn deliver_paced(
    tickets: Receiver<Ticket>,
    stop: &Stop,
    out: Sender<Delivery>,
    waiting: Receiver<Delivery>,
    is_live: bool,
) {
    let mut origin = None;
    for frame in in_order(&tickets, stop) {
        let (_, stamp) = position_and_stamp(&frame);
        let (began, first) = *origin.get_or_insert((Instant::now(), stamp));
        let due = Duration::from_secs_f64(stamp.seconds_since(first).max(0.0));
        while !is_live && !stop.is_requested() && began.elapsed() < due {
            std::thread::sleep(due.saturating_sub(began.elapsed()).min(POLL_INTERVAL));
        }
        let stale = waiting.try_recv().unwrap_or_default().into_iter();
        let dropped = stale.map(|old| {
            old.and_then(|old| {
                Err(Box::new(FrameReport::new(old.position, old.stamp, Tracking::Dropped)))
            })
        });
        // This cannot fail, since `waiting` has made room and keeps the channel open.
        _ = out.try_send(dropped.chain([frame]).collect());
    }
}

//! The inspect stage's thread. It leaves pictures out when it is behind, so tracking never waits.

use super::channel::{Inlet, Outlet, stage_loop};
use super::schedule::Schedule;
use crate::pipeline::PipelineError;
use crate::pipeline::stages::{InspectStage, Reported};
use crate::tracking::Setup;
use crate::vision::backend::Methods;
use crossbeam::channel::{Receiver, Select};
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

/// With this many frames waiting, only keyframes and frames in trouble get pictures.
const ORDINARY_BACKLOG: usize = 2;
/// With this many waiting, no frame does.
const NOTABLE_BACKLOG: usize = 6;
/// About the most frames that the stage holds.
pub(super) const HELD_FRAMES: usize = 2 * NOTABLE_BACKLOG;
/// The capacity of its channel: enough that the accumulate stage never waits for it.
pub(super) const CAPACITY: usize = 4 * NOTABLE_BACKLOG;
/// Ordinary frames get pictures no more often, since copying them contends with tracking's own
/// transfers, and no viewer would show more.
const PICTURE_PERIOD: Duration = Duration::from_millis(10);

pub(super) fn inspect_loop<'a, M: Methods>(
    setup: &'a Setup<M>,
    mut schedule: Schedule<'a, M>,
    input: Inlet<Reported<M>>,
    output: Outlet<Reported<M>>,
) -> Result<(), PipelineError> {
    let mut stage = InspectStage::new(setup)?;
    let mut pacer = PicturePacer { waiting: input.frames.clone(), next: Instant::now() };
    let inspect = |frame: Reported<M>| {
        schedule.apply(frame.report.position, |setup| {
            stage.reconfigure(setup);
            Ok(())
        })?;
        let is_notable = frame.report.is_notable();
        Ok(stage.run(frame, || pacer.has_time(is_notable))?.into())
    };
    stage_loop(input, inspect, output, &AtomicUsize::default())
}

struct PicturePacer<T> {
    waiting: Receiver<T>,
    /// When an ordinary frame may next have pictures.
    next: Instant,
}

impl<T> PicturePacer<T> {
    fn has_time(&mut self, is_notable: bool) -> bool {
        let has_time = if is_notable {
            self.waiting.len() < NOTABLE_BACKLOG
        } else {
            self.waiting.len() < ORDINARY_BACKLOG && self.wait_for_turn()
        };
        if has_time {
            self.next = Instant::now() + PICTURE_PERIOD;
        }
        has_time
    }

    /// Waits out the period, unless a newer frame comes. So the last before a pause has pictures.
    fn wait_for_turn(&self) -> bool {
        let mut newer = Select::new();
        newer.recv(&self.waiting);
        _ = newer.ready_deadline(self.next);
        self.waiting.is_empty() || Instant::now() >= self.next
    }
}

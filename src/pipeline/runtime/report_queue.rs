//! The reports that a [`Tracker`](crate::Tracker)'s caller has yet to take.
//!
//! Tracking must not wait for a caller who takes none, and memory must not grow without bound. So an
//! old report loses its pictures, and past a budget the oldest reports are dropped.

use crate::pipeline::FrameReport;
use crate::pipeline::inspect::Inspection;
use crate::tracking::Estimate;
use parking_lot::{Condvar, Mutex};
use std::collections::VecDeque;
use std::mem::size_of_val;
use std::time::Duration;

/// This holds about 90,000 plain reports, which is most of an hour at 30 Hz.
pub(super) const BUDGET_BYTES: usize = 256 << 20;
/// Only this many of the newest reports keep the images and matches of their inspections.
const FULLY_INSPECTED: usize = 64;

pub(in crate::pipeline) struct ReportQueue {
    state: Mutex<State>,
    changed: Condvar,
    budget_bytes: usize,
}

#[derive(Default)]
struct State {
    reports: VecDeque<FrameReport>,
    bytes: usize,
    /// How many reports have ever been added.
    added: usize,
    dropped: usize,
    is_closed: bool,
}

impl ReportQueue {
    pub(super) fn new(budget_bytes: usize) -> Self {
        Self { state: Mutex::default(), changed: Condvar::new(), budget_bytes }
    }

    pub(super) fn add(&self, report: FrameReport) {
        let mut state = self.state.lock();
        state.bytes += bytes_of(&report);
        state.added += 1;
        state.reports.push_back(report);
        if let Some(old) = state.reports.iter_mut().nth_back(FULLY_INSPECTED)
            && let Some(Inspection { anchor, graph, .. }) = old.inspection.take()
        {
            old.inspection = Some(Inspection { anchor, graph, ..Inspection::default() });
        }
        while state.bytes > self.budget_bytes && state.reports.len() > 1 {
            if state.dropped == 0 {
                tracing::warn!("reports are not being taken, so the oldest are dropped");
            }
            state.dropped += 1;
            state.take(VecDeque::pop_front);
        }
        self.changed.notify_all();
    }

    /// Says that no more reports will come.
    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_all();
    }

    pub fn take_oldest(&self) -> Option<FrameReport> {
        self.state.lock().take(VecDeque::pop_front)
    }

    pub fn take_newest(&self) -> Option<FrameReport> {
        self.state.lock().take(VecDeque::pop_back)
    }

    /// Waits until there is a report to take, unless all of `expected` have come and been taken.
    pub fn wait_for_any(&self, expected: usize) {
        self.changed.wait_while(&mut self.state.lock(), |state| {
            state.reports.is_empty() && state.added < expected && !state.is_closed
        });
    }

    /// Waits up to `timeout` for a report to take, or for the end of the run.
    pub fn wait_a_while(&self, timeout: Duration) {
        let is_idle = |state: &mut State| state.reports.is_empty() && !state.is_closed;
        self.changed.wait_while_for(&mut self.state.lock(), is_idle, timeout);
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    /// Waits until `expected` reports have come. False if the queue was closed first.
    pub fn wait_for_all(&self, expected: usize) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.added < expected && !state.is_closed);
        state.added >= expected
    }

    pub fn dropped(&self) -> usize {
        self.state.lock().dropped
    }
}

impl State {
    fn take(
        &mut self,
        pop: fn(&mut VecDeque<FrameReport>) -> Option<FrameReport>,
    ) -> Option<FrameReport> {
        let report = pop(&mut self.reports)?;
        self.bytes -= bytes_of(&report);
        Some(report)
    }
}

/// About the memory that a report holds once its inspection has been thinned.
fn bytes_of(report: &FrameReport) -> usize {
    let mask = report.mask.as_ref().map_or(0, |mask| mask.pixels().len());
    let graph = report.inspection.as_ref().and_then(|inspection| inspection.graph.as_ref());
    let graph =
        graph.map_or(0, |graph| size_of_val(&*graph.keyframes) + size_of_val(&*graph.links));
    let lists = size_of_val(&*report.pairs) + size_of_val(&*report.map_events);
    let robot = report
        .robot
        .as_deref()
        .map_or(0, |own| size_of_val(own) + size_of_val(&*own.odometry_between));
    // A kept frame has colour and depth.
    let kept = report.kept.as_ref().map_or(0, |own| 5 * own.image.size().area());
    let objects = size_of_val(&*report.objects);
    size_of::<FrameReport>() + size_of::<Estimate>() + lists + mask + graph + robot + kept + objects
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::{Size, Stamp};
    use crate::image::Image;
    use crate::tracking::Tracking;
    use std::sync::Arc;

    fn report(position: usize) -> FrameReport {
        let mut report = FrameReport::new(position, Stamp::default(), Tracking::Dropped);
        report.mask = Some(Image::filled(Size::new(160, 120), 0));
        report.inspection =
            Some(Inspection { pictures: Some(Arc::default()), ..Default::default() });
        report
    }

    #[test]
    fn past_the_budget_the_oldest_reports_go_and_are_counted() {
        let queue = ReportQueue::new(100 * bytes_of(&report(0)));
        (0..250).for_each(|position| queue.add(report(position)));
        assert_eq!(queue.dropped(), 150);
        let kept: Vec<_> = std::iter::from_fn(|| queue.take_oldest()).collect();
        assert!(kept.iter().map(|report| report.position).eq(150..250));
        let has_pictures =
            |report: &&FrameReport| report.inspection.as_ref().unwrap().pictures.is_some();
        let with_pictures = kept.iter().filter(has_pictures).map(|report| report.position);
        assert!(with_pictures.eq(250 - FULLY_INSPECTED..250));

        (250..350).for_each(|position| queue.add(report(position)));
        assert_eq!(queue.dropped(), 150);
    }

    #[test]
    fn closing_ends_every_wait() {
        let queue = ReportQueue::new(BUDGET_BYTES);
        queue.add(report(0));
        assert!(queue.wait_for_all(1));
        std::thread::scope(|scope| {
            scope.spawn(|| queue.close());
            assert!(!queue.wait_for_all(2));
        });
    }
}

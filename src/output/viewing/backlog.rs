//! The queue of reports that a viewer has yet to show.

use crate::pipeline::FrameReport;
use crate::pipeline::inspect::Inspection;
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::VecDeque;
use std::sync::Arc;

/// How many of the newest waiting frames keep their pictures, and how many notable ones besides.
const WITH_PICTURES: usize = 8;
const NOTABLE_WITH_PICTURES: usize = 32;
/// How many of the newest keep their keypoints and matches.
const WITH_MATCHING: usize = 512;
/// The most reports that wait at all. Without pictures and matches, each is about a kilobyte.
const MAX_REPORTS: usize = 1 << 16;

/// How many frames lost data because a viewer fell behind.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shed {
    /// Frames that lost their pictures.
    pub pictures: usize,
    /// Frames that were left out altogether.
    pub frames: usize,
}

#[derive(Default)]
struct Queue {
    reports: VecDeque<FrameReport>,
    /// How many reports have been popped. A report's sequence number is this plus its index.
    popped: usize,
    /// The sequence numbers of the notable frames that keep their pictures beyond the usual age.
    spared: VecDeque<usize>,
    /// The sequence number of the report that holds the newest graph.
    with_graph: Option<usize>,
    shed: Shed,
    is_closed: bool,
}

impl Queue {
    fn get(&mut self, number: usize) -> Option<&mut FrameReport> {
        self.reports.get_mut(number.checked_sub(self.popped)?)
    }

    fn pop(&mut self) -> Option<FrameReport> {
        self.reports.pop_front().inspect(|_| self.popped += 1)
    }

    fn inspection(&mut self, number: Option<usize>) -> Option<&mut Inspection> {
        self.get(number?)?.inspection.as_mut()
    }

    fn push(&mut self, report: FrameReport) {
        let number = self.popped + self.reports.len();
        if let Some(inspection) = &report.inspection {
            self.shed.pictures += usize::from(inspection.pictures.is_none());
            if inspection.graph.is_some() {
                let outdated = self.with_graph.replace(number);
                if let Some(old) = self.inspection(outdated) {
                    old.graph = None;
                }
            }
        }
        self.reports.push_back(report);

        let mut aged = number.checked_sub(WITH_PICTURES);
        if let Some(notable) = aged.filter(|&aged| self.get(aged).is_some_and(|r| r.is_notable())) {
            self.spared.push_back(notable);
            let is_full = self.spared.len() > NOTABLE_WITH_PICTURES;
            aged = if is_full { self.spared.pop_front() } else { None };
        }
        if let Some(old) = self.inspection(aged) {
            old.image = None;
            let had_pictures = old.pictures.take().is_some();
            self.shed.pictures += usize::from(had_pictures);
        }
        if let Some(old) = self.inspection(number.checked_sub(WITH_MATCHING)) {
            old.matching = None;
        }
        if self.reports.len() > MAX_REPORTS {
            self.pop();
            self.shed.frames += 1;
        }
    }
}

/// A queue of reports whose writer never blocks. As it grows, the older reports lose their pictures,
/// then their matches, and are finally dropped. Clones share the queue.
#[derive(Clone, Default)]
pub struct Backlog(Arc<(Mutex<Queue>, Condvar)>);

impl Backlog {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.0.0.lock()
    }

    /// Adds a report.
    pub fn offer(&self, report: &FrameReport) {
        // The mask is left out: the pictures hold it too, and they can be dropped.
        let report = FrameReport { mask: None, kept: None, ..report.clone() };
        self.lock().push(report);
        self.0.1.notify_one();
    }

    /// Marks the end of the reports.
    pub fn close(&self) {
        self.lock().is_closed = true;
        self.0.1.notify_all();
    }

    /// Waits for the oldest report. `None` once it is closed and empty.
    pub fn take(&self) -> Option<FrameReport> {
        let is_idle = |queue: &mut Queue| queue.reports.is_empty() && !queue.is_closed;
        let mut queue = self.lock();
        self.0.1.wait_while(&mut queue, is_idle);
        queue.pop()
    }

    /// What has been lost so far, here or in the pipeline.
    pub fn shed(&self) -> Shed {
        self.lock().shed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::Stamp;
    use crate::pipeline::{Estimate, Tracking};

    #[test]
    fn a_queue_that_is_never_drained_keeps_the_newest_and_stays_bounded() {
        let backlog = Backlog::default();
        let offered = MAX_REPORTS + 100;
        let tracking = Tracking::Tracked(Box::new(Estimate {
            is_localised: false,
            caveat: None,
            segment: 0,
            world_from_camera: Default::default(),
            covariance: Default::default(),
            weak_directions: Vec::new(),
        }));
        for position in 0..offered {
            let mut report = FrameReport::new(position, Stamp::default(), tracking.clone());
            report.is_keyframe = position % 10 == 0;
            report.inspection = Some(Inspection {
                graph: report.is_keyframe.then(Arc::default),
                matching: Some(Arc::default()),
                pictures: Some(Arc::default()),
                ..Inspection::default()
            });
            backlog.offer(&report);
        }
        backlog.close();
        let left: Vec<_> = std::iter::from_fn(|| backlog.take()).collect();
        assert!(left.iter().map(|report| report.position).eq(100..offered));
        let count = |has: fn(&Inspection) -> bool| {
            left.iter().filter(|report| has(report.inspection.as_ref().unwrap())).count()
        };
        let pictures = WITH_PICTURES + NOTABLE_WITH_PICTURES;
        assert_eq!(count(|kept| kept.pictures.is_some()), pictures);
        assert_eq!(count(|kept| kept.matching.is_some()), WITH_MATCHING);
        assert_eq!(count(|kept| kept.graph.is_some()), 1);
        assert!(left[MAX_REPORTS - 1].inspection.as_ref().unwrap().pictures.is_some());
        assert_eq!(backlog.shed(), Shed { pictures: offered - pictures, frames: 100 });
    }
}

//! Counting the frames that wait for each stage.

use crate::pipeline::QueueDepths;
use std::sync::atomic::{AtomicUsize, Ordering};

/// How many frames have passed each stage.
#[derive(Default)]
pub(super) struct Passed {
    pub decode: AtomicUsize,
    pub prepare: AtomicUsize,
    pub matching: AtomicUsize,
    pub scene_flow: AtomicUsize,
    pub accumulate: AtomicUsize,
}

impl Passed {
    pub fn queued(&self, reported: usize) -> QueueDepths {
        // The later stages are read first, so that none seems to be ahead of the one before it.
        let [accumulate, scene_flow, matching, prepare, decode] =
            [&self.accumulate, &self.scene_flow, &self.matching, &self.prepare, &self.decode]
                .map(|count| count.load(Ordering::Relaxed));
        QueueDepths {
            prepare: decode.saturating_sub(prepare),
            matching: prepare.saturating_sub(matching),
            scene_flow: matching.saturating_sub(scene_flow),
            accumulate: scene_flow.saturating_sub(accumulate),
            output: accumulate.saturating_sub(reported),
        }
    }
}

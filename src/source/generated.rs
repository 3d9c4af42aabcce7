//! Frames rendered from a generated scene.

use super::{PendingFrame, Source, SourceInfo};
use crate::synth::Scene;
use std::ops::Range;

/// A [`Scene`] as a source. A frame is rendered by whichever thread decodes it.
#[derive(Debug)]
pub struct Generated {
    scene: Scene,
    info: SourceInfo,
    remaining: Range<usize>,
}

impl Generated {
    /// All the frames of `scene`.
    pub fn new(scene: Scene) -> Self {
        let info = SourceInfo {
            format: "generated scene".into(),
            size: scene.size(),
            calibration: scene.calibration(),
            calibration_origin: "the generated camera".into(),
            camera: None,
            frames: Some(scene.frames()),
            unpaired: [0; 2],
            streams: Vec::new(),
            warnings: Vec::new(),
        };
        Self { remaining: 0..scene.frames(), scene, info }
    }
}

impl Source for Generated {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        let (frame, scene) = (self.remaining.next()?, self.scene.clone());
        Some(PendingFrame::stored(frame, scene.stamp(frame), move || Ok(scene.render(frame))))
    }
}

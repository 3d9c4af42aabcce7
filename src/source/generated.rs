//! Frames rendered from a generated scene.

use super::{PendingFrame, Source, SourceInfo};
use crate::geometry::{ImuCalibration, ImuSample, Stamp};
use crate::synth::Scene;
use std::ops::Range;

/// A [`Scene`] as a source. A frame is rendered by whichever thread decodes it.
#[derive(Debug)]
pub struct Generated {
    scene: Scene,
    info: SourceInfo,
    remaining: Range<usize>,
    /// How many of the IMU's samples have been taken.
    imu_taken: usize,
}

impl Generated {
    /// All the frames of `scene`.
    pub fn new(scene: Scene) -> Self {
        let info = SourceInfo {
            calibration_origin: "the generated camera".into(),
            frames: Some(scene.frames()),
            imu: scene.imu().map(|imu| ImuCalibration::new(Some(imu.colour_from_imu))),
            ..SourceInfo::new("generated scene", scene.size(), scene.calibration())
        };
        Self { remaining: 0..scene.frames(), scene, info, imu_taken: 0 }
    }

    /// All the frames of `scene`, with a stereo pair in place of the sensor's depth.
    pub fn stereo(scene: Scene) -> Self {
        let mut source = Self::new(scene);
        source.info.baseline_m = Some(Scene::BASELINE_M);
        source
    }
}

impl Source for Generated {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        let frame = self.remaining.next()?;
        let scene = self.scene.clone();
        let render =
            if self.info.baseline_m.is_some() { Scene::render_stereo } else { Scene::render };
        Some(PendingFrame::stored(frame, scene.stamp(frame), move || Ok(render(&scene, frame))))
    }

    fn take_imu(&mut self, until: Stamp) -> Vec<ImuSample> {
        // The samples end a little after the frames, however late `until` is.
        let until = until.min(self.scene.stamp(self.scene.frames() + 15));
        let samples = (self.imu_taken..).map_while(|index| self.scene.imu_sample(index));
        let samples = Vec::from_iter(samples.take_while(|sample| sample.stamp <= until));
        self.imu_taken += samples.len();
        samples
    }
}

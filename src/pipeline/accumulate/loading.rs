//! Beginning a run in a saved map.

use super::AccumulateStage;
use crate::pipeline::messages::{KeyChange, Label, Shared};
use crate::pipeline::{PipelineError, Setup};
use crate::vision::backend::Methods;
use crate::vision::pool::Pooled;
use std::sync::Arc;

impl<M: Methods> AccumulateStage<M> {
    /// Puts the keyframes of the saved map, if there is one, on the device. Returns what the match stage must know of them.
    pub fn load(&mut self, setup: &Setup<M>) -> Result<Vec<KeyChange<M>>, PipelineError> {
        let Some(saved) = &self.options.map else {
            return if self.options.localize_only {
                Err(PipelineError::NoMap)
            } else {
                Ok(Vec::new())
            };
        };
        saved.check(&setup.settings.map, &setup.calibration, self.grids.full.size())?;
        self.map.load(saved, self.options.localize_only);
        for (key, keyframe) in saved.keyframes().iter().enumerate() {
            let label = Label { id: key, position: key, stamp: keyframe.stamp, is_loaded: true };
            self.labels.push(label);
            let Some(view) = saved.view(key)? else { continue };
            let view = view.through([saved.head().camera, saved.head().grid], &self.grids);
            let (frame, mask) = view.upload(&self.device, &setup.layout)?;
            let (frame, mask) = (Arc::new(Pooled::alone(frame)), Arc::new(Pooled::alone(mask)));
            self.history.keep(key, Shared { label, frame, mask });
        }
        let changed = self.map.take_changes();
        Ok(self.history.follow(&self.map, &changed))
    }
}

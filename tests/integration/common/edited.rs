//! Tracking a generated scene whose frames are changed, or partly missing.

use super::tracked::Tracked;
use bundleflow::image::RgbdImage;
use bundleflow::pipeline::Options;
use bundleflow::source::{Generated, PendingFrame, Source, SourceInfo};
use bundleflow::synth::Scene;
use std::sync::Arc;

type Edit = dyn Fn(&Scene, usize) -> RgbdImage + Send + Sync;

/// A scene's frames, each as `edit` makes it. Those that are not `kept` are missing.
struct Edited {
    scene: Scene,
    info: SourceInfo,
    kept: std::vec::IntoIter<usize>,
    edit: Arc<Edit>,
}

impl Source for Edited {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        let frame = self.kept.next()?;
        let (scene, edit) = (self.scene.clone(), self.edit.clone());
        Some(PendingFrame::stored(frame, scene.stamp(frame), move || Ok(edit(&scene, frame))))
    }
}

pub fn edited(
    scene: Scene,
    kept: impl Iterator<Item = usize>,
    options: Options,
    edit: impl Fn(&Scene, usize) -> RgbdImage + Send + Sync + 'static,
) -> Tracked {
    let info = Generated::new(scene.clone()).info().clone();
    let kept = Vec::from_iter(kept).into_iter();
    let mut source = Edited { scene: scene.clone(), info, kept, edit: Arc::new(edit) };
    Tracked::with_options(&mut source, scene, &[], options)
}

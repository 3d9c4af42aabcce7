//! The frame that the panels show, and its run.

use crate::app::ui::model::history::{FrameRow, RunHistory};
use crate::app::ui::model::loader::FetchedFrame;
use eframe::egui::{Vec2, vec2};

pub struct PanelData<'a> {
    pub history: &'a RunHistory,
    /// The run before the last change of settings.
    pub earlier: Option<&'a RunHistory>,
    pub row: &'a FrameRow,
    pub fetched: &'a FetchedFrame,
    /// Whether replaying up to this frame would bring back its pictures.
    pub may_fetch: bool,
}

impl PanelData<'_> {
    pub fn image_size(&self) -> Vec2 {
        let size = self.history.lens.size();
        vec2(size.width as f32, size.height as f32)
    }

    /// Explains why the frame has no debug record, or no pictures in it.
    pub fn why_missing(&self) -> &'static str {
        match self.row.stats {
            None => "This frame never reached the tracker.",
            Some(_) => {
                "These pictures were discarded, so as not to slow tracking or fill the disk."
            }
        }
    }
}

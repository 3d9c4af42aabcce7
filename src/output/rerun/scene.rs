//! All that is logged of a run.

use super::camera::{self, Camera};
use super::sheet::Sheet;
use super::sink::Outlet;
use super::text::{self, Events};
use super::world::World;
use super::{RerunError, layout, plots};
use crate::eval::Trajectory;
use crate::output::viewing::{Lens, Paths};
use crate::pipeline::inspect::Quantity;
use crate::pipeline::{FrameReport, Outcome};
use crate::source::SourceInfo;
use rerun::blueprint::components::PlayState;
use std::sync::Arc;

/// The fields that have a view from the start. Any other gets one when it first comes.
const EXPECTED: [Quantity; 6] = [
    Quantity::Depth,
    Quantity::Normal,
    Quantity::Moving,
    Quantity::SceneFlow,
    Quantity::ResidualFlow,
    Quantity::Agreement,
];

/// Dropping it hands the last rows to the outlet, and waits for that.
pub(super) struct Scene {
    sheet: Sheet,
    lens: Lens,
    world: World,
    events: Events,
    laid_out: Vec<Quantity>,
    has_reference: bool,
    play: PlayState,
}

impl Scene {
    pub fn new(
        outlet: &Arc<Outlet>,
        source: &SourceInfo,
        reference: Option<&Trajectory>,
    ) -> Result<Self, RerunError> {
        let sheet = Sheet::new(outlet.stream(&format!("{}, {}", source.format, source.size))?);
        plots::name_series(&sheet);
        camera::hide_axes(&sheet);
        let scene = Self {
            lens: Lens::new(&source.calibration.colour, source.size),
            world: World::new(&sheet, Paths::new(reference)),
            events: Events::default(),
            laid_out: EXPECTED.into(),
            has_reference: reference.is_some(),
            play: if outlet.is_file() { PlayState::Playing } else { PlayState::Following },
            sheet,
        };
        scene.lay_out().map(|()| scene)
    }

    fn lay_out(&self) -> Result<(), RerunError> {
        layout::send(&self.sheet, self.lens.size(), &self.laid_out, self.has_reference, self.play)
    }

    pub fn frame(&mut self, report: &FrameReport) {
        let Self { sheet, lens, world, events, laid_out, .. } = self;
        sheet.begin_frame(report.position, report.stamp);
        events.frame(sheet, report);
        world.frame(sheet, lens, report);
        Camera { sheet, lens }.frame(report);
        plots::frame(sheet, world.paths(), report);
        text::account(sheet, report);
        sheet.end_frame();

        let pictures = report.inspection.iter().flat_map(|inspection| &inspection.pictures);
        let quantities = pictures.flat_map(|all| &all.fields).map(|field| field.quantity());
        let new: Vec<_> = quantities.filter(|quantity| !laid_out.contains(quantity)).collect();
        if !new.is_empty() {
            laid_out.extend(new);
            if let Err(error) = self.lay_out() {
                self.note(&error.to_string());
            }
        }
    }

    pub fn note(&self, warning: &str) {
        text::warn(&self.sheet, warning);
    }

    /// The final poses stand at the time of the last frame.
    pub fn finish(mut self, outcome: Option<&Outcome>) {
        if let Some(outcome) = outcome {
            self.world.finish(&self.sheet, outcome);
        }
    }
}

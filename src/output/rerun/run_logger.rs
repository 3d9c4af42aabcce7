//! Logs each part of a frame's report, and keeps the layout up to date.

use super::camera::{self, CameraLogger};
use super::frame_logger::FrameLogger;
use super::sink::Destination;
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
const INITIAL_VIEWS: [Quantity; 6] = [
    Quantity::Depth,
    Quantity::Normal,
    Quantity::Moving,
    Quantity::SceneFlow,
    Quantity::ResidualFlow,
    Quantity::Agreement,
];

/// Dropping this flushes the last rows to the destination, and waits for that.
pub(super) struct RunLogger {
    logger: FrameLogger,
    lens: Lens,
    world: World,
    events: Events,
    with_views: Vec<Quantity>,
    has_reference: bool,
    play: PlayState,
}

impl RunLogger {
    pub fn new(
        destination: &Arc<Destination>,
        source: &SourceInfo,
        reference: Option<&Trajectory>,
    ) -> Result<Self, RerunError> {
        let logger =
            FrameLogger::new(destination.stream(&format!("{}, {}", source.format, source.size))?);
        plots::name_series(&logger);
        camera::hide_axes(&logger);
        let run_logger = Self {
            lens: Lens::new(&source.calibration.colour, source.size),
            world: World::new(&logger, Paths::new(reference)),
            events: Events::default(),
            with_views: INITIAL_VIEWS.into(),
            has_reference: reference.is_some(),
            play: if destination.is_file() { PlayState::Playing } else { PlayState::Following },
            logger,
        };
        run_logger.lay_out().map(|()| run_logger)
    }

    fn lay_out(&self) -> Result<(), RerunError> {
        layout::send(
            &self.logger,
            self.lens.size(),
            &self.with_views,
            self.has_reference,
            self.play,
        )
    }

    pub fn frame(&mut self, report: &FrameReport) {
        let Self { logger, lens, world, events, with_views, .. } = self;
        logger.begin_frame(report.position, report.stamp);
        events.frame(logger, report);
        world.frame(logger, lens, report);
        CameraLogger { logger, lens }.frame(report);
        plots::frame(logger, world.paths(), report);
        text::frame_summary(logger, report);
        logger.end_frame();

        let pictures = report.inspection.iter().flat_map(|inspection| &inspection.pictures);
        let quantities = pictures.flat_map(|all| &all.fields).map(|field| field.quantity());
        let new: Vec<_> = quantities.filter(|quantity| !with_views.contains(quantity)).collect();
        if !new.is_empty() {
            with_views.extend(new);
            if let Err(error) = self.lay_out() {
                self.note(&error.to_string());
            }
        }
    }

    pub fn note(&self, warning: &str) {
        text::warn(&self.logger, warning);
    }

    /// The final poses stand at the time of the last frame.
    pub fn finish(mut self, outcome: Option<&Outcome>) {
        if let Some(outcome) = outcome {
            self.world.finish(&self.logger, outcome);
        }
    }
}

//! Logs each part of a frame's report, and keeps the layout up to date.

use super::camera::{self, CameraLogger};
use super::dense::{DenseLogger, objects};
use super::frame_logger::FrameLogger;
use super::layout::Choices;
use super::sink::Destination;
use super::text::{self, Events};
use super::world::World;
use super::{RerunError, layout, plots};
use crate::eval::Trajectory;
use crate::geometry::Pose;
use crate::output::viewing::{Lens, Paths, upright};
use crate::pipeline::inspect::Quantity;
use crate::pipeline::{FrameReport, Outcome};
use crate::source::SourceInfo;
use rerun::ViewCoordinates;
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
    pub dense: Option<DenseLogger>,
    with_views: Vec<Quantity>,
    choices: Choices,
    /// The first pose of the run.
    first: Option<Pose>,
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
            dense: None,
            with_views: INITIAL_VIEWS.into(),
            choices: Choices {
                has_reference: reference.is_some(),
                has_imu: source.imu.is_some(),
                world_from_view: Pose::identity(),
                play: if destination.is_file() { PlayState::Playing } else { PlayState::Following },
            },
            first: None,
            logger,
        };
        run_logger.lay_out().map(|()| run_logger)
    }

    fn lay_out(&self) -> Result<(), RerunError> {
        layout::send(&self.logger, self.lens.size(), &self.with_views, &self.choices)
    }

    pub fn frame(&mut self, report: &FrameReport) {
        let Self { logger, lens, world, events, with_views, dense, .. } = self;
        logger.begin_frame(report.position, report.stamp);
        events.frame(logger, report);
        world.frame(logger, lens, report);
        dense.iter_mut().for_each(|own| own.frame(logger));
        objects(logger, report);
        CameraLogger { logger, lens }.frame(report);
        plots::frame(logger, world.paths(), report);
        text::frame_summary(logger, report);
        logger.end_frame();

        let pictures = report.inspection.iter().flat_map(|inspection| &inspection.pictures);
        let quantities = pictures.flat_map(|all| &all.fields).map(|field| field.quantity());
        let new: Vec<_> = quantities.filter(|quantity| !with_views.contains(quantity)).collect();
        let has_new_views = !new.is_empty();
        with_views.extend(new);
        if (self.stand_upright(report) || has_new_views)
            && let Err(error) = self.lay_out()
        {
            self.note(&error.to_string());
        }
    }

    /// Turns the 3D view if it is tilted by much, and says so. A new layout resets the user's own view.
    fn stand_upright(&mut self, report: &FrameReport) -> bool {
        const NOTABLE_RAD: f64 = 0.05;
        let Some(estimate) = report.tracking.estimate() else { return false };
        let first = *self.first.get_or_insert(estimate.world_from_camera);
        let down = report.robot.as_ref().and_then(|robot| robot.gravity).map(|own| own.down);
        let rotation = upright(&first, down);
        if rotation.angle_to(&self.choices.world_from_view.rotation) <= NOTABLE_RAD {
            return false;
        }
        self.choices.world_from_view = Pose::from_parts(first.translation, rotation);
        let is_level = down.is_some_and(|down| -down.z > NOTABLE_RAD.cos());
        self.logger.log_static(
            "world",
            &if is_level { ViewCoordinates::FLU() } else { ViewCoordinates::RDF() },
        );
        true
    }

    pub fn note(&self, warning: &str) {
        text::warn(&self.logger, warning);
    }

    /// The final poses stand at the time of the last frame.
    pub fn finish(mut self, outcome: Option<&Outcome>) {
        if let Some(outcome) = outcome {
            self.world.finish(&self.logger, outcome);
            self.dense.iter_mut().for_each(|own| own.log(&self.logger));
        }
    }
}

//! The views that a log opens with, and the legend of their colours.

use super::blueprint::{Tile, ViewSpec};
use super::camera::{self, ARROW_FRAMES, COLOUR, DEPTH, IMAGE, STILL_KEYPOINT};
use super::convert::colour;
use super::frame_logger::FrameLogger;
use super::plots::{self, Plot};
use super::{RerunError, text, world};
use crate::geometry::{Pose, Size};
use crate::output::viewing::{Legend, Palette, fate_style};
use crate::pipeline::inspect::{Fate, Quantity};
use nalgebra::{Point3, Vector3};
use rerun::blueprint::components::{BackgroundKind, Corner2D, PlayState};
use rerun::blueprint::datatypes::{TextLogColumn, TextLogColumnKind};
use rerun::datatypes::Range2D;
use rerun::external::re_sdk_types::blueprint::archetypes::{
    Background, EyeControls3D, LineGrid3D, PlotLegend, ScalarAxis, TextLogColumns, VisualBounds2D,
};
use rerun::{Points2D, Radius};

const LEGEND: &str = "key";
/// The size of one entry of the legend, in the units of its 2D view.
const LEGEND_CELL: [f32; 2] = [100.0, 46.0];
const BACKGROUND: [u8; 3] = [16, 18, 20];

/// What the layout depends on, besides the pictures.
pub(super) struct Choices {
    pub has_reference: bool,
    pub has_imu: bool,
    /// The level view from the first camera.
    pub world_from_view: Pose,
    pub play: PlayState,
}

pub(super) fn send(
    logger: &FrameLogger,
    image: Size,
    quantities: &[Quantity],
    &Choices { has_reference, has_imu, world_from_view, play }: &Choices,
) -> Result<(), RerunError> {
    let world = ViewSpec::new("3D", "World", "world")
        .without(DEPTH)
        .without(COLOUR)
        .without(&format!("{IMAGE}/keypoints"))
        .without(&format!("{IMAGE}/matches"))
        .with("Background", background())
        // There is no grid, since the world need not be level, and its origin is not on the floor.
        .with("LineGrid3D", LineGrid3D::new().with_visible(false))
        .with("EyeControls3D", behind(&world_from_view));
    let matches = |title, other: &str| {
        ViewSpec::new("2D", title, IMAGE)
            .without(&format!("{IMAGE}/matches/{other}"))
            .with("VisualBounds2D", bounds([image.width as f32, image.height as f32]))
    };
    let colour =
        [matches("Matches to a keyframe", "previous"), matches("To the last frame", "keyframe")];
    let frame_summary = ViewSpec::new("TextDocument", "This frame", text::FRAME_SUMMARY);
    let texts = Tile::column([(3.0, Tile::View(frame_summary)), (2.0, Tile::View(events()))]);
    let top = Tile::row([
        (5.0, Tile::tabs([world, legend(logger, quantities)])),
        (4.5, Tile::tabs(colour)),
        (3.5, texts),
    ]);

    let pictures = Tile::row(quantities.iter().map(|&quantity| {
        let view = ViewSpec::new("2D", Palette::name(quantity).0, &camera::entity_of(quantity));
        (1.0, Tile::View(view))
    }));
    let error = has_reference.then_some(plots::ERROR);
    let rows = ScalarAxis::new().with_range([-0.5, plots::STATES.len() as f64 - 0.5]);
    let bottom = [
        (1.0, Tile::View(plot(plots::STATE).with("ScalarAxis", rows))),
        (1.0, Tile::tabs([plots::MATCHES, plots::MOVING].map(plot))),
        (1.0, Tile::tabs(error.into_iter().chain([plots::RESIDUAL, plots::SIGMA]).map(plot))),
        (1.0, Tile::tabs([plots::TIMES, plots::QUEUES].map(plot))),
    ];
    let bottom = Tile::row(
        bottom.into_iter().chain(has_imu.then(|| (1.0, Tile::tabs(plots::IMU.map(plot))))),
    );
    Tile::column([(6.0, top), (2.5, pictures), (2.5, bottom)]).send(logger.stream(), play)
}

fn events() -> ViewSpec {
    let columns = [TextLogColumnKind::LogLevel, TextLogColumnKind::Body]
        .map(|kind| TextLogColumn { visible: true.into(), kind });
    ViewSpec::new("TextLog", "Events", text::EVENTS)
        .with("TextLogColumns", TextLogColumns::new().with_text_log_columns(columns))
}

fn background() -> Background {
    Background::new(BackgroundKind::SolidColor).with_color(colour(BACKGROUND))
}

fn behind(world_from_view: &Pose) -> EyeControls3D {
    let view = world_from_view.cast::<f32>();
    EyeControls3D::new()
        .with_position(<[f32; 3]>::from(view * Point3::new(0.6, -0.8, -1.4)))
        .with_look_target(<[f32; 3]>::from(view * Point3::new(0.0, 0.0, 1.2)))
        .with_eye_up(<[f32; 3]>::from(view * -Vector3::y()))
}

fn bounds([width, height]: [f32; 2]) -> VisualBounds2D {
    let [x_range, y_range] = [width, height].map(|side| [0.0, f64::from(side)].into());
    VisualBounds2D::new(Range2D { x_range, y_range })
}

fn plot(plot: Plot) -> ViewSpec {
    let legend = PlotLegend::new().with_corner(Corner2D::LeftBottom);
    ViewSpec::new("TimeSeries", plot.title, plot.entity)
        .with("PlotLegend", legend.with_visible(plot.series.len() > 1))
}

/// Logs a row of labelled dots for each use of colour, and returns their view.
fn legend(logger: &FrameLogger, quantities: &[Quantity]) -> ViewSpec {
    let named = |(name, rgb): (&str, [u8; 3])| (rgb, name.to_owned());
    let mut lines = Vec::from(world::LINE_STYLES.map(|style| named((style.name, style.colour))));
    lines.push((fate_style(Fate::Moving).1, format!("flow x {ARROW_FRAMES}")));
    let fates = [Fate::Kept, Fate::Moving, Fate::Rejected, Fate::Outlier].map(fate_style);
    let matches = [("keypoint", STILL_KEYPOINT)].into_iter().chain(fates).map(named).collect();
    let mut rows = vec![("World", lines), ("Matches", matches)];
    // The viewer colours depth itself, and gives its value under the pointer.
    for &quantity in quantities.iter().filter(|&&quantity| quantity != Quantity::Depth) {
        let swatches = match Palette::default().legend(quantity) {
            Legend::Swatches(swatches) => swatches,
            Legend::Ramp(ramp, ends) => {
                [ramp[0], ramp[ramp.len() - 1]].into_iter().zip(ends).collect()
            }
        };
        rows.push((Palette::name(quantity).0, swatches));
    }

    let mut dots = Vec::new();
    let mut columns = 0;
    for (row, (title, swatches)) in rows.iter().enumerate() {
        let heading = ([255; 3], format!("{title}:"));
        for (column, (rgb, name)) in [&heading].into_iter().chain(swatches).enumerate() {
            let at = [(column as f32 + 0.6) * LEGEND_CELL[0], (row as f32 + 0.3) * LEGEND_CELL[1]];
            dots.push((at, colour(*rgb), if column == 0 { 0.0 } else { 6.0 }, name.clone()));
            columns = columns.max(column + 1);
        }
    }
    let points = Points2D::new(dots.iter().map(|dot| dot.0))
        .with_colors(dots.iter().map(|dot| dot.1))
        .with_radii(dots.iter().map(|dot| Radius::new_ui_points(dot.2)))
        .with_labels(dots.iter().map(|dot| dot.3.as_str()))
        .with_show_labels(true);
    logger.log_static(LEGEND, &points);
    let size = [(columns as f32 + 0.2) * LEGEND_CELL[0], rows.len() as f32 * LEGEND_CELL[1]];
    ViewSpec::new("2D", "Key to the colours", LEGEND)
        .with("Background", background())
        .with("VisualBounds2D", bounds(size))
}

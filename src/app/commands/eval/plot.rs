//! Draws estimates over their reference, beside their errors over time.

use crate::app::paths::check_free;
use anyhow::{Context, anyhow};
use bundleflow::eval::{Evaluation, PosePair};
use bundleflow::geometry::{Pose, Size};
use bundleflow::image::{Image, write_colour};
use plotters::coord::Shift;
use plotters::prelude::*;
use std::path::PathBuf;

const PANEL_PX: u32 = 640;
const MARGIN_PX: u32 = 20;
const LABELS_PX: u32 = 60;
const FONT: (&str, u32) = ("sans-serif", 18);
/// Those of Okabe and Ito, which people with any colour vision tell apart. Further runs repeat them, thinner.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
const REFERENCE: RGBColor = RGBColor(150, 150, 150);

/// The least range of an axis, so that a camera at rest still gets one.
const MIN_EXTENT_M: f64 = 0.001;

/// No real trajectory is this large. Near the limits of `f64`, the search for axis ticks never ends.
const MAX_COORDINATE_M: f64 = 1e9;

/// An estimate's name, and how it scored.
type Run<'a> = (&'a str, &'a Evaluation);

#[derive(Clone)]
pub enum PlotFile {
    Svg(PathBuf),
    Png(PathBuf),
}

impl PlotFile {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let path = PathBuf::from(text);
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("svg") => Ok(Self::Svg(path)),
            Some("png") => Ok(Self::Png(path)),
            _ => Err("end the name in .svg or .png"),
        }
    }

    pub fn write(&self, runs: &[Run<'_>], replace: bool) -> anyhow::Result<()> {
        let (Self::Svg(path) | Self::Png(path)) = self;
        check_free(path, replace)?;
        // The font is compiled in, so that the plot needs none on the machine.
        plotters::style::register_font(
            FONT.0,
            FontStyle::Normal,
            epaint_default_fonts::UBUNTU_LIGHT,
        )
        .map_err(|_| anyhow!("the built-in font is unreadable"))?;
        let size = (2 * PANEL_PX, PANEL_PX);
        match self {
            Self::Svg(path) => {
                let mut svg = String::new();
                draw(SVGBackend::with_string(&mut svg, size), runs)?;
                std::fs::write(path, svg)
                    .with_context(|| format!("{}: cannot be written", path.display()))
            }
            Self::Png(path) => {
                let mut image = Image::filled(Size::new(size.0 as usize, size.1 as usize), [0; 3]);
                let samples = image.pixels_mut().as_flattened_mut();
                draw(BitMapBackend::with_buffer(samples, size), runs)?;
                Ok(write_colour(path, &image)?)
            }
        }
    }
}

type Drawn<B> = Result<(), DrawingAreaErrorKind<<B as DrawingBackend>::ErrorType>>;

fn draw<B: DrawingBackend>(backend: B, runs: &[Run<'_>]) -> anyhow::Result<()> {
    let within = |pose: &Pose| pose.translation.vector.amax() < MAX_COORDINATE_M;
    anyhow::ensure!(
        all_pairs(runs).all(|pair| within(&pair.estimate) && within(&pair.reference)),
        "the positions are too large to plot; give them in metres"
    );
    let page = backend.into_drawing_area();
    let (left, right) = page.split_horizontally(PANEL_PX);
    (page.fill(&WHITE))
        .and_then(|()| draw_paths(&left, runs))
        .and_then(|()| draw_errors(&right, runs))
        .and_then(|()| page.present())
        .map_err(|error| anyhow!("cannot draw the plot: {error}"))
}

fn all_pairs<'a>(runs: &'a [Run<'_>]) -> impl Iterator<Item = &'a PosePair> {
    runs.iter().flat_map(|(_, evaluation)| &evaluation.pairs)
}

fn style_of(run: usize) -> ShapeStyle {
    COLOURS[run % COLOURS.len()].stroke_width(if run < COLOURS.len() { 2 } else { 1 })
}

/// A square chart, so that equal ranges give equal scales.
fn chart<'a, 'b, B: DrawingBackend>(panel: &'a DrawingArea<B, Shift>) -> ChartBuilder<'a, 'b, B> {
    let mut chart = ChartBuilder::on(panel);
    chart.margin(MARGIN_PX).x_label_area_size(LABELS_PX).y_label_area_size(LABELS_PX);
    chart
}

/// The runs of poses between gaps. No line is drawn across a gap.
fn stretches(pairs: &[PosePair]) -> impl Iterator<Item = &[PosePair]> {
    pairs.chunk_by(|_, next| !next.after_gap)
}

/// Projects the paths along the axis on which they move least, since no axis is known to be up.
fn draw_paths<B: DrawingBackend>(panel: &DrawingArea<B, Shift>, runs: &[Run<'_>]) -> Drawn<B> {
    let positions = all_pairs(runs).flat_map(|pair| [pair.estimate, pair.reference]);
    let first = runs[0].1.pairs[0].reference.translation.vector;
    let (low, high) = positions.fold((first, first), |(low, high), pose| {
        (low.inf(&pose.translation.vector), high.sup(&pose.translation.vector))
    });
    let [across, up] = [[1, 2], [0, 2], [0, 1]][(high - low).imin()];
    let centre = (low + high) / 2.0;
    let half_m = 0.55 * (high - low).max().max(MIN_EXTENT_M);
    let range = |axis: usize| centre[axis] - half_m..centre[axis] + half_m;
    let name = |axis: usize| ["x (m)", "y (m)", "z (m)"][axis];

    let mut chart = chart(panel).build_cartesian_2d(range(across), range(up))?;
    (chart.configure_mesh().max_light_lines(0).label_style(FONT))
        .x_desc(name(across))
        .y_desc(name(up))
        .draw()?;
    let point = |pose: Pose| (pose.translation.vector[across], pose.translation.vector[up]);
    let lines = |pairs, pose: fn(&PosePair) -> Pose, style: ShapeStyle| {
        let line = move |own: &[PosePair]| LineSeries::new(own.iter().map(pose).map(point), style);
        stretches(pairs).flat_map(line)
    };
    let key = |style: ShapeStyle| move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style);
    let grey = REFERENCE.stroke_width(2);
    let reference = runs.iter().flat_map(|(_, own)| lines(&own.pairs, |pair| pair.reference, grey));
    chart.draw_series(reference)?.label("reference").legend(key(grey));
    for (index, (name, own)) in runs.iter().enumerate() {
        let path = lines(&own.pairs, |pair| pair.estimate, style_of(index));
        let label = format!("{name}, RMSE {:.2} cm", own.ate_m.rmse * 100.0);
        chart.draw_series(path)?.label(label).legend(key(style_of(index)));
    }
    (chart.configure_series_labels().position(SeriesLabelPosition::UpperRight))
        .label_font(FONT)
        .background_style(WHITE.mix(0.8))
        .draw()
}

fn draw_errors<B: DrawingBackend>(panel: &DrawingArea<B, Shift>, runs: &[Run<'_>]) -> Drawn<B> {
    let first = all_pairs(runs).fold(runs[0].1.pairs[0].stamp, |first, pair| first.min(pair.stamp));
    let point = |pair: &PosePair| (pair.stamp.seconds_since(first), pair.error_m() * 100.0);
    let (duration_s, top_cm) = (all_pairs(runs).map(point))
        .fold((0.0, 100.0 * MIN_EXTENT_M), |(x, y), own| (own.0.max(x), own.1.max(y)));
    let mut chart = chart(panel).build_cartesian_2d(0.0..duration_s, 0.0..1.1 * top_cm)?;
    (chart.configure_mesh().max_light_lines(0).label_style(FONT))
        .x_desc("time (s)")
        .y_desc("error of position after alignment (cm)")
        .draw()?;
    for (index, (_, own)) in runs.iter().enumerate() {
        let line = |own: &[PosePair]| LineSeries::new(own.iter().map(point), style_of(index));
        chart.draw_series(stretches(&own.pairs).flat_map(line))?;
    }
    Ok(())
}

//! Figures over the frames of a run.

use super::app::{Action, Scene};
use super::log::{Figures, Log, Row};
use super::look;
use eframe::egui::{Color32, Ui, vec2};
use egui_plot::{GridInput, GridMark, HoverPosition, Line, Plot, VLine};

/// A longer run is drawn by the largest value of each so many frames, which keeps its spikes.
const MOST_POINTS: usize = 1500;
const COLOURS: [Color32; 5] =
    [look::KEYFRAME, look::LIVE, look::OPTIMISED, look::EARLIER, look::NOTE];

#[derive(Clone, Copy, PartialEq)]
pub enum Chart {
    Matches,
    Error,
    Residual,
    Uncertainty,
    Moving,
    Drops,
    Times,
    Queues,
}

struct Series {
    name: &'static str,
    colour: Color32,
    /// By position in the recording. `None` is a gap.
    points: Vec<Option<[f64; 2]>>,
}

fn series(
    log: &Log,
    name: &'static str,
    colour: Color32,
    value: impl Fn(&Row) -> Option<f64>,
) -> Series {
    let chunks = log.rows.chunks(log.rows.len().div_ceil(MOST_POINTS).max(1));
    let points = chunks.map(|rows| {
        let points = rows.iter().filter_map(|row| Some([row.position as f64, value(row)?]));
        points.max_by(|a, b| a[1].total_cmp(&b[1]))
    });
    Series { name, colour, points: points.collect() }
}

fn optimised_error(log: &Log, name: &'static str, colour: Color32) -> Series {
    let (paths, frames) = (&log.paths, log.paths.frames());
    let points = log.rows.chunks(log.rows.len().div_ceil(MOST_POINTS).max(1)).map(|rows| {
        let position = rows.iter().find(|row| row.error_m.is_some())?.position;
        let frame = &frames[frames.binary_search_by_key(&position, |frame| frame.position).ok()?];
        Some([position as f64, 100.0 * paths.error_m(frame.stamp, paths.optimised(frame))?])
    });
    Series { name, colour, points: points.collect() }
}

impl Chart {
    /// Those that a run has, the most telling first.
    pub fn all(log: &Log) -> Vec<Self> {
        use Chart::*;
        let has = |chart: &Self| *chart != Error || log.start.reference.is_some();
        [Matches, Error, Uncertainty, Residual, Moving, Drops, Times, Queues]
            .into_iter()
            .filter(has)
            .collect()
    }

    fn title(self) -> (&'static str, &'static str) {
        match self {
            Self::Matches => {
                ("Matches", "Keypoints, and the matches and still inliers of the best pair")
            }
            Self::Error => (
                "Drift, cm",
                "Distance from the reference, joined at each segment's first pose; the ATE fits it better",
            ),
            Self::Residual => {
                ("Residual, px", "By how much the best pair's rigid fit misses its inliers")
            }
            Self::Uncertainty => {
                ("Uncertainty, mm", "Of the position, relative to the keyframes in view")
            }
            Self::Moving => ("Moving, %", "The share of the pixels with depth that is masked"),
            Self::Drops => (
                "Drops, frames so far",
                "Dropped by tracking, or tracked but left without pictures",
            ),
            Self::Times => ("Stage times, ms", "The time that each stage worked on a frame"),
            Self::Queues => ("Queues, frames", "The frames waiting for each stage, or in it"),
        }
    }

    fn series(self, scene: &Scene) -> Vec<Series> {
        type Part = (&'static str, fn(&Figures) -> Option<f64>);
        fn ms(time: std::time::Duration) -> Option<f64> {
            Some(1000.0 * time.as_secs_f64())
        }
        let log = scene.log;
        let parts: &[Part] = match self {
            Self::Matches => &[
                ("keypoints", |f| Some(f.keypoints as f64)),
                ("matches", |f| Some(f.matches as f64)),
                ("inliers", |f| Some(f.inliers as f64)),
            ],
            Self::Residual => &[("best pair", |f| f.residual_px.map(f64::from))],
            Self::Uncertainty => &[("one sigma", |f| Some(1000.0 * f.sigma_m?))],
            Self::Moving => &[("masked", |f| Some(100.0 * f64::from(f.moving_share)))],
            Self::Times => &[
                ("prepare", |f| ms(f.times.prepare)),
                ("match", |f| ms(f.times.matching)),
                ("scene flow", |f| ms(f.times.scene_flow)),
                ("accumulate", |f| ms(f.times.accumulate)),
                ("decode", |f| ms(f.times.decode)),
            ],
            Self::Queues => &[
                ("prepare", |f| Some(f.queued.prepare as f64)),
                ("match", |f| Some(f.queued.matching as f64)),
                ("scene flow", |f| Some(f.queued.scene_flow as f64)),
                ("accumulate", |f| Some(f.queued.accumulate as f64)),
                ("files", |f| Some(f.queued.output as f64)),
            ],
            Self::Drops => {
                return vec![
                    series(log, "without pictures", COLOURS[0], |row| {
                        Some(row.without_pictures as f64)
                    }),
                    series(log, "dropped", look::BAD, |row| Some(row.dropped as f64)),
                ];
            }
            Self::Error => {
                let earlier =
                    scene.earlier.map(|old| optimised_error(old, "earlier run", look::EARLIER));
                let live = series(log, "live", look::LIVE, |row| Some(100.0 * row.error_m?));
                return earlier
                    .into_iter()
                    .chain([live, optimised_error(log, "optimised", look::OPTIMISED)])
                    .collect();
            }
        };
        let part = |(&(name, value), colour): (&Part, _)| {
            series(log, name, colour, |row| value(row.figures.as_ref()?))
        };
        parts.iter().zip(COLOURS).map(part).collect()
    }

    /// The largest value to show. A few slow frames, such as the first, must not flatten the rest.
    fn top(self, series: &[Series]) -> f64 {
        let percent = if self == Self::Times { 97 } else { 100 };
        let top = |one: &Series| {
            let mut values: Vec<f64> = one.points.iter().flatten().map(|point| point[1]).collect();
            let rank = values.len().checked_sub(1)? * percent / 100;
            Some(*values.select_nth_unstable_by(rank, f64::total_cmp).1)
        };
        series.iter().filter_map(top).reduce(f64::max).filter(|&top| top > 0.0).unwrap_or(1.0)
    }

    /// Fills `ui`. A click goes to that frame.
    pub fn ui(self, ui: &mut Ui, scene: &Scene) -> Option<Action> {
        let ((title, help), series, log) = (self.title(), self.series(scene), scene.log);
        ui.horizontal(|ui| {
            ui.strong(title).on_hover_text(help);
            look::legend(ui, &look::swatches(series.iter().map(|one| (one.colour, one.name))));
        });
        let (top, size) = (self.top(&series), ui.available_size());
        let plot = Plot::new(title)
            .include_x(log.position(0) as f64)
            .include_x(log.position(log.length().saturating_sub(1).max(1)) as f64)
            .set_margin_fraction(vec2(14.0 / size.x.max(100.0), 0.0))
            .min_size(vec2(32.0, 24.0))
            .x_grid_spacer(move |input| round_marks(input, size.x / 90.0, 1.0))
            .y_grid_spacer(move |input| round_marks(input, size.y / 34.0, 0.0))
            .y_axis_min_width(38.0)
            .x_axis_formatter(move |mark, shown| {
                let room = (shown.end() - mark.value) / (shown.end() - shown.start());
                // At the very edge a label would be cut to another number.
                if room * f64::from(size.x) > 20.0 {
                    format!("{:.0}", mark.value)
                } else {
                    String::new()
                }
            })
            .y_axis_formatter(|mark, _| (mark.value as f32).to_string())
            .grid_color(Color32::from_gray(52))
            .allow_zoom([true, false])
            .allow_drag([true, false])
            .allow_scroll([true, false])
            .label_formatter(|hover| match hover {
                HoverPosition::NearDataPoint { plot_name, position, .. } => {
                    Some(format!("{plot_name} {:.2}\nframe {:.0}", position.y, position.x))
                }
                HoverPosition::Elsewhere { position } => Some(format!("frame {:.0}", position.x)),
            });
        let shown = plot.show(ui, |plot| {
            plot.set_plot_bounds_y(-0.08 * top..=1.12 * top);
            for Series { name, colour, points } in series {
                for stretch in points.split(Option::is_none).filter(|stretch| !stretch.is_empty()) {
                    let stretch: Vec<_> = stretch.iter().flatten().copied().collect();
                    plot.line(Line::new(name, stretch).color(colour).width(1.3));
                }
            }
            plot.vline(
                VLine::new("this frame", scene.row.position as f64)
                    .color(Color32::WHITE)
                    .allow_hover(false),
            );
            plot.pointer_coordinate()
        });
        shown
            .inner
            .filter(|_| shown.response.clicked())
            .map(|at| Action::Seek(at.x.round() as usize))
    }
}

/// At most `most` marks, at a round step of no less than `least_step`.
fn round_marks(
    GridInput { bounds: (low, high), .. }: GridInput,
    most: f32,
    least_step: f64,
) -> Vec<GridMark> {
    let step = look::round_step(((high - low) / f64::from(most.max(3.0))).max(least_step));
    if !step.is_normal() {
        return Vec::new();
    }
    // The plot fades the labels of marks that it takes to be close, so they claim a tenfold step.
    let mark = |count: i64| GridMark { value: count as f64 * step, step_size: 10.0 * step };
    ((low / step).ceil() as i64..=(high / step).floor() as i64).map(mark).collect()
}

/// `charts` in a grid of `columns` that fills `ui`.
pub fn grid(ui: &mut Ui, scene: &Scene, charts: &[Chart], columns: usize) -> Option<Action> {
    let cells = look::cells(ui.max_rect(), columns, charts.len().div_ceil(columns));
    let shown = cells
        .zip(charts)
        .map(|(cell, chart)| look::within(ui, cell, *chart as usize, |ui| chart.ui(ui, scene)));
    shown.flatten().last()
}

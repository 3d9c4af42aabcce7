//! Plots of the per-frame statistics over a run.

use super::action::Action;
use super::data::PanelData;
use crate::app::ui::model::history::{FrameRow, FrameStats, RunHistory};
use crate::app::ui::widgets::{layout, legend, style};
use eframe::egui::{Color32, Ui, vec2};
use egui_plot::{GridInput, GridMark, HoverPosition, Line, Plot, VLine};

/// A longer run is split into this many chunks, each drawn by its largest value, which keeps spikes.
const MAX_POINTS: usize = 1500;
const COLOURS: [Color32; 5] =
    [style::KEYFRAME, style::LIVE, style::OPTIMISED, style::EARLIER, style::NOTE];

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
    Gyro,
    Accel,
    GyroBias,
    AccelBias,
}

struct Series {
    name: &'static str,
    colour: Color32,
    /// Each point's x is a position in the recording. `None` is a gap.
    points: Vec<Option<[f64; 2]>>,
}

fn series(
    history: &RunHistory,
    name: &'static str,
    colour: Color32,
    value: impl Fn(&FrameRow) -> Option<f64>,
) -> Series {
    let chunks = history.rows.chunks(history.rows.len().div_ceil(MAX_POINTS).max(1));
    let points = chunks.map(|rows| {
        let points = rows.iter().filter_map(|row| Some([row.position as f64, value(row)?]));
        points.max_by(|a, b| a[1].abs().total_cmp(&b[1].abs()))
    });
    Series { name, colour, points: points.collect() }
}

fn optimised_error(history: &RunHistory, name: &'static str, colour: Color32) -> Series {
    let paths = &history.paths;
    let frames = paths.frames();
    let points = history.rows.chunks(history.rows.len().div_ceil(MAX_POINTS).max(1)).map(|rows| {
        let position = rows.iter().find(|row| row.error_m.is_some())?.position;
        let frame = &frames[frames.binary_search_by_key(&position, |frame| frame.position).ok()?];
        Some([position as f64, 100.0 * paths.error_m(frame.stamp, paths.optimised(frame))?])
    });
    Series { name, colour, points: points.collect() }
}

impl Chart {
    /// In the order of a frame's vectors of the IMU.
    pub const OF_IMU: [Self; 4] = [Self::Gyro, Self::Accel, Self::GyroBias, Self::AccelBias];

    /// The charts that a run has, the most useful first.
    pub fn all(history: &RunHistory) -> Vec<Self> {
        use Chart::*;
        let has = |chart: &Self| *chart != Error || history.start.reference.is_some();
        [Matches, Error, Uncertainty, Residual, Moving, Drops, Times, Queues]
            .into_iter()
            .filter(has)
            .collect()
    }

    fn title(self) -> (&'static str, &'static str) {
        match self {
            Self::Matches => {
                ("Matches", "Keypoints, and the matches and static inliers of the best pair")
            }
            Self::Error => (
                "Drift, cm",
                "Distance from the reference, aligned at each segment's first pose; the ATE aligns all poses",
            ),
            Self::Residual => {
                ("Residual, px", "The residual of the best pair's inliers after its rigid fit")
            }
            Self::Uncertainty => (
                "Uncertainty, mm",
                "The standard deviation of the position, relative to the keyframes in view",
            ),
            Self::Moving => ("Moving, %", "The share of the pixels with depth that is masked"),
            Self::Drops => (
                "Drops, frames so far",
                "Dropped by tracking, or tracked but left without pictures",
            ),
            Self::Times => ("Stage times, ms", "The time that each stage worked on a frame"),
            Self::Queues => ("Queues, frames", "The frames waiting for each stage, or in it"),
            Self::Gyro => ("Gyro, rad/s", "The reading at each frame, along the IMU's own axes"),
            Self::Accel => ("Accelerometer, m/s²", "The reading at each frame, gravity included"),
            Self::GyroBias => ("Gyro bias, rad/s", "What the gyro is estimated to read at rest"),
            Self::AccelBias => {
                ("Accelerometer bias, m/s²", "What it is estimated to read in free fall")
            }
        }
    }

    fn series(self, data: &PanelData) -> Vec<Series> {
        type Part = (&'static str, fn(&FrameStats) -> Option<f64>);
        fn ms(time: std::time::Duration) -> Option<f64> {
            Some(1000.0 * time.as_secs_f64())
        }
        let history = data.history;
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
            Self::Gyro | Self::Accel | Self::GyroBias | Self::AccelBias => {
                let vector =
                    Self::OF_IMU.iter().position(|&chart| chart == self).unwrap_or_default();
                let along = |axis: usize| {
                    series(history, ["x", "y", "z"][axis], COLOURS[axis], |row| {
                        Some(row.stats.as_ref()?.imu?[vector][axis].into())
                    })
                };
                return (0..3).map(along).collect();
            }
            Self::Drops => {
                return vec![
                    series(history, "without pictures", COLOURS[0], |row| {
                        Some(row.without_pictures as f64)
                    }),
                    series(history, "dropped", style::BAD, |row| Some(row.dropped as f64)),
                ];
            }
            Self::Error => {
                let earlier =
                    data.earlier.map(|old| optimised_error(old, "earlier run", style::EARLIER));
                let live = series(history, "live", style::LIVE, |row| Some(100.0 * row.error_m?));
                return earlier
                    .into_iter()
                    .chain([live, optimised_error(history, "optimised", style::OPTIMISED)])
                    .collect();
            }
        };
        let part = |(&(name, value), colour): (&Part, _)| {
            series(history, name, colour, |row| value(row.stats.as_ref()?))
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
    pub fn ui(self, ui: &mut Ui, data: &PanelData) -> Option<Action> {
        let (title, help) = self.title();
        let series = self.series(data);
        let history = data.history;
        ui.horizontal(|ui| {
            ui.strong(title).on_hover_text(help);
            legend::show(ui, &legend::swatches(series.iter().map(|one| (one.colour, one.name))));
        });
        let top = self.top(&series);
        let values = series.iter().flat_map(|one| one.points.iter().flatten());
        let bottom = values.map(|point| point[1]).fold(0.0, f64::min);
        let size = ui.available_size();
        let plot = Plot::new(title)
            .include_x(history.position(0) as f64)
            .include_x(history.position(history.length().saturating_sub(1).max(1)) as f64)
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
            plot.set_plot_bounds_y(bottom - 0.08 * (top - bottom)..=top + 0.12 * (top - bottom));
            for Series { name, colour, points } in series {
                for stretch in points.split(Option::is_none).filter(|stretch| !stretch.is_empty()) {
                    let stretch: Vec<_> = stretch.iter().flatten().copied().collect();
                    plot.line(Line::new(name, stretch).color(colour).width(1.3));
                }
            }
            plot.vline(
                VLine::new("this frame", data.row.position as f64)
                    .color(Color32::WHITE)
                    .allow_hover(false),
            );
            plot.pointer_coordinate()
        });
        if shown.response.clicked() {
            shown.inner.map(|at| Action::Seek(at.x.round() as usize))
        } else {
            None
        }
    }
}

/// At most `max_marks` marks, at a round step of no less than `min_step`.
fn round_marks(
    GridInput { bounds: (low, high), .. }: GridInput,
    max_marks: f32,
    min_step: f64,
) -> Vec<GridMark> {
    let step = layout::round_step(((high - low) / f64::from(max_marks.max(3.0))).max(min_step));
    if !step.is_normal() {
        return Vec::new();
    }
    // The plot fades the labels of marks that it takes to be close, so they claim a tenfold step.
    let mark = |count: i64| GridMark { value: count as f64 * step, step_size: 10.0 * step };
    ((low / step).ceil() as i64..=(high / step).floor() as i64).map(mark).collect()
}

/// Draws `charts` in a grid of `columns` that fills `ui`.
pub fn grid(ui: &mut Ui, data: &PanelData, charts: &[Chart], columns: usize) -> Option<Action> {
    let cells = layout::cells(ui.max_rect(), columns, charts.len().div_ceil(columns));
    let shown = cells
        .zip(charts)
        .map(|(cell, chart)| layout::within(ui, cell, *chart as usize, |ui| chart.ui(ui, data)));
    shown.flatten().last()
}

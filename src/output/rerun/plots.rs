//! The numbers of each frame. A plot is one entity, whose row holds a value for each series.

use super::convert::colour;
use super::frame_logger::FrameLogger;
use crate::output::viewing::{Paths, state_colour};
use crate::pipeline::{FrameReport, QueueDepths, StageTimes};
use rerun::{Scalars, SeriesLines, SeriesPoints};

/// These follow the Okabe-Ito palette.
const COLOURS: [[u8; 3]; 6] =
    [[86, 180, 233], [230, 159, 0], [0, 190, 135], [220, 121, 200], [240, 228, 66], [200; 3]];

/// Each state has an entity under [`STATE`], and a row of dots at its index.
pub(super) const STATES: [&str; 9] = [
    "dropped",
    "skipped",
    "lost",
    "predicted",
    "weak",
    "tracked",
    "origin",
    "unlocalised",
    "suspect",
];

pub(super) struct Plot {
    pub entity: &'static str,
    pub title: &'static str,
    pub series: &'static [&'static str],
}

const fn plot(entity: &'static str, title: &'static str, series: &'static [&'static str]) -> Plot {
    Plot { entity, title, series }
}

pub(super) const STATE: Plot = plot("plots/state", "State", &STATES);
pub(super) const MATCHES: Plot =
    plot("plots/matches", "Matches", &["keypoints", "raw, best pair", "still, best pair"]);
pub(super) const MOVING: Plot = plot("plots/moving_percent", "Moving, %", &["of the pixels"]);
pub(super) const ERROR: Plot =
    plot("plots/error_cm", "Live error, cm", &["live, from the reference"]);
pub(super) const RESIDUAL: Plot = plot("plots/residual_px", "Residual, px", &["best pair"]);
pub(super) const SIGMA: Plot = plot("plots/sigma_mm", "Sigma, mm", &["of the position"]);
pub(super) const TIMES: Plot = plot(
    "plots/time_ms",
    "Time, ms",
    &["decode", "prepare", "match", "scene flow", "accumulate", "latency"],
);
pub(super) const QUEUES: Plot =
    plot("plots/queues", "Queues", &["prepare", "match", "scene flow", "accumulate", "output"]);

/// In the order of an estimate's vectors.
pub(super) const IMU: [Plot; 4] = [
    plot("plots/imu/gyro", "Gyro, rad/s", &["x", "y", "z"]),
    plot("plots/imu/accel", "Accelerometer, m/s²", &["x", "y", "z"]),
    plot("plots/imu/gyro_bias", "Gyro bias", &["x", "y", "z"]),
    plot("plots/imu/accel_bias", "Accelerometer bias", &["x", "y", "z"]),
];

pub(super) fn name_series(logger: &FrameLogger) {
    for state in STATES {
        let dots = SeriesPoints::new().with_colors([colour(state_colour(state))]);
        logger.log_static(&format!("{}/{state}", STATE.entity), &dots.with_marker_sizes([2.0]));
    }
    let all = [MATCHES, MOVING, ERROR, RESIDUAL, SIGMA, TIMES, QUEUES].into_iter().chain(IMU);
    for Plot { entity, series, .. } in all {
        let lines = SeriesLines::new().with_names(series.iter().copied());
        logger.log_static(entity, &lines.with_colors(COLOURS.map(colour)[..series.len()].to_vec()));
    }
}

/// What a frame lacks is cleared, which leaves a gap in the line.
pub(super) fn frame(logger: &mut FrameLogger, paths: &Paths, report: &FrameReport) {
    let state = report.tracking.state();
    let row = STATES.iter().position(|&known| known == state).unwrap_or_default();
    logger.log(&format!("{}/{state}", STATE.entity), &Scalars::single(row as f64));

    let mut show = |plot: Plot, values: &[f64]| {
        logger.show(plot.entity, &Scalars::new(values.iter().copied()))
    };
    let QueueDepths { prepare, matching, scene_flow, accumulate, output } = report.queued;
    show(QUEUES, &[prepare, matching, scene_flow, accumulate, output].map(|frames| frames as f64));
    // A frame that was skipped or dropped has no measurements.
    let Some(inspection) = &report.inspection else { return };

    let StageTimes { decode, prepare, matching, scene_flow, accumulate } = report.times;
    let times = [decode, prepare, matching, scene_flow, accumulate, report.latency];
    show(TIMES, &times.map(|time| 1000.0 * time.as_secs_f64()));
    if let Some(imu) = report.robot.as_ref().and_then(|robot| robot.imu) {
        IMU.into_iter().zip(imu.vectors()).for_each(|(plot, vector)| show(plot, &vector));
    }
    show(MOVING, &[100.0 * f64::from(report.moving_share)]);
    let best = report.best_pair();
    let (raw, still) = best.map_or((0, 0), |(_, pair)| (pair.raw, pair.still));
    show(MATCHES, &[report.keypoints, raw, still].map(|count| count as f64));
    let matching = inspection.matching.as_ref();
    if let Some(residual_px) = best.and_then(|(index, _)| matching?.pairs[index].residual_px) {
        show(RESIDUAL, &[residual_px.into()]);
    }
    let Some(estimate) = report.tracking.estimate() else { return };
    show(SIGMA, &[1000.0 * estimate.sigma_m()]);
    let live = (estimate.segment, estimate.world_from_camera);
    if let Some(error_m) = paths.error_m(report.stamp, live) {
        show(ERROR, &[100.0 * error_m]);
    }
}

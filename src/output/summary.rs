//! The figures of a whole run, as `report.json` has them.

use super::percentiles::{Histogram, Percentiles};
use super::stream::pose_numbers;
use crate::eval::{MAX_DIFF_S, Trajectory, evaluate};
use crate::geometry::Size;
use crate::pipeline::{
    FrameReport, GravitySource, Outcome, Segment, StageTimes, Tracking, decoders,
};
use crate::vision::Backend;
use crate::vision::Timing;
use serde::Serialize;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// The figures of a run. Each frame is counted in `frames` and under one state.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Frames that were reported.
    pub frames: usize,
    /// Frames whose pose was measured.
    pub tracked: usize,
    /// Tracked frames that have an unconstrained direction.
    pub weak: usize,
    /// Tracked frames whose depth did not show what their colour showed, or whose images were frozen.
    pub suspect: usize,
    /// Tracked frames that were measured against a keyframe of a saved map.
    pub localised: usize,
    /// Frames whose pose was only predicted.
    pub predicted: usize,
    /// Frames without a pose, and each that began a segment which no other frame joined.
    pub lost: usize,
    /// Frames that could not be read.
    pub skipped: usize,
    /// Frames that a paced run had no time for.
    pub dropped: usize,
    /// Keyframes, in all segments.
    pub keyframes: usize,
    /// Keyframes that came from a saved map.
    pub loaded_keyframes: usize,
    /// Loops that were closed.
    pub loops: usize,
    /// Image pairs that the pose-graph optimisation rejected as outliers.
    pub pruned_pairs: usize,
    /// The number of frames in each segment, that of `trajectory.txt` first.
    pub segments: Vec<usize>,
    /// The ID of each of those segments.
    pub segment_ids: Vec<usize>,
    /// Frames with an image identical to the one before.
    pub repeated: usize,
    /// The rolling-shutter readout time and the depth delay, as tracking estimated them.
    pub shutter: Timing,
    /// Whether the run was interrupted, or failed.
    pub stopped: bool,
    /// The size of the colour images.
    pub size: Size,
    /// The backend: `cpu` or `cuda`.
    pub backend: String,
    /// The name of the processor or the GPU.
    pub device: String,
    /// Frames that were read and not dropped, over the time from start to last report.
    pub fps: f64,
    /// The share of that time in which the decoding threads, one for each core, were at work.
    pub decoding_share: f64,
    /// Whether `decoding_share` is over half, so that decoding limits `fps`.
    pub bound_by_decoding: bool,
    /// The time from the start of preparing a frame to its pose.
    pub latency_ms: Percentiles,
    /// The time that each stage worked on a frame.
    pub stage_ms: BTreeMap<&'static str, Percentiles>,
    /// The absolute trajectory error (ATE) of `trajectory.txt` after rigid alignment, if there is a reference.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ate_cm: Option<f64>,
    /// The rotational relative pose error (RPE) over 15 frames, as an RMSE.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_error_deg: Option<f64>,
    /// The camera's rates and losses, if the source was live.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub camera: Option<crate::source::camera::CameraReport>,
    /// What was tracked, such as a recording's path, if the run was told.
    pub input: Option<String>,
    /// The commit that the library was built from.
    pub commit: String,
    /// The source's warnings at the start of the run, and then the run's own.
    pub warnings: Vec<String>,
    /// The unit vector down in the world of `trajectory.txt`, if that is known.
    pub gravity: Option<[f64; 3]>,
    /// What showed it.
    pub gravity_source: Option<GravitySource>,
    /// The standard deviation of its direction.
    pub gravity_sigma_deg: Option<f64>,
    /// What was known of the IMU at the end, if one was aligned with the camera.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imu: Option<ImuSummary>,
    /// If poses are of a robot's base, the camera's pose on it, as `x, y, z, qx, qy, qz, qw`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_from_camera: Option<[f64; 7]>,
    /// Why the run ended early, if it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

/// The lasting part of an [`ImuEstimate`](crate::pipeline::ImuEstimate).
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are those of the estimate")]
pub struct ImuSummary {
    pub is_fused: bool,
    pub gyro_bias_rad_per_s: [f64; 3],
    pub accel_bias_m_per_s2: [f64; 3],
    pub time_offset_s: f64,
    /// As `x, y, z, qx, qy, qz, qw`.
    pub colour_from_imu: [f64; 7],
}

/// Gathers a [`Summary`] frame by frame.
pub(super) struct SummaryBuilder {
    summary: Summary,
    began: Instant,
    elapsed: Duration,
    decoding: Duration,
    latency: Histogram,
    stages: BTreeMap<&'static str, Histogram>,
}

fn by_name(times: StageTimes) -> [(&'static str, Duration); 5] {
    [
        ("decode", times.decode),
        ("prepare", times.prepare),
        ("match", times.matching),
        ("scene_flow", times.scene_flow),
        ("accumulate", times.accumulate),
    ]
}

impl SummaryBuilder {
    pub fn start(backend: &Backend, size: Size) -> Self {
        let summary = Summary {
            size,
            backend: backend.name().into(),
            device: backend.device(),
            commit: env!("BUNDLEFLOW_COMMIT").into(),
            ..Summary::default()
        };
        let stages = by_name(StageTimes::default()).map(|(name, _)| (name, Histogram::default()));
        Self {
            summary,
            began: Instant::now(),
            elapsed: Duration::ZERO,
            decoding: Duration::ZERO,
            latency: Histogram::default(),
            stages: stages.into(),
        }
    }

    pub fn with_warnings(mut self, warnings: &[String]) -> Self {
        self.summary.warnings = warnings.into();
        self
    }

    pub fn set_input(&mut self, input: String) {
        self.summary.input = Some(input);
    }

    pub fn add(&mut self, report: &FrameReport) {
        let summary = &mut self.summary;
        summary.frames += 1;
        summary.repeated += usize::from(report.repeats.is_some());
        match &report.tracking {
            Tracking::Tracked(estimate) => {
                summary.tracked += 1;
                summary.localised += usize::from(estimate.is_localised);
                summary.suspect += usize::from(report.tracking.state() == "suspect");
                summary.weak += usize::from(!estimate.weak_directions.is_empty());
            }
            Tracking::Predicted { .. } => summary.predicted += 1,
            Tracking::Lost(_) => summary.lost += 1,
            Tracking::Skipped(_) => summary.skipped += 1,
            Tracking::Dropped => summary.dropped += 1,
        }
        if !matches!(report.tracking, Tracking::Skipped(_) | Tracking::Dropped) {
            self.latency.add(report.latency);
            for (name, time) in by_name(report.times) {
                self.stages.entry(name).or_default().add(time);
            }
        }
        self.decoding += report.times.decode;
        self.elapsed = self.began.elapsed();
        let offered_s = self.elapsed.as_secs_f64().max(1e-9) * decoders() as f64;
        self.summary.decoding_share = self.decoding.as_secs_f64() / offered_s;
        self.summary.bound_by_decoding = self.summary.decoding_share > 0.5;
    }

    pub fn finish(self, outcome: &Outcome, reference: Option<&Trajectory>) -> Summary {
        let scored = outcome.segments.first().zip(reference);
        let errors = scored
            .and_then(|(main, reference)| evaluate(&main.trajectory, reference, MAX_DIFF_S).ok());
        let is_lone = |segment: &&Segment| matches!((segment.trajectory.poses(), &segment.keyframes[..]), ([pose], [key]) if pose.0 == key.0);
        // A run of one frame has nothing to measure it against.
        let lone = if self.summary.frames > 1 {
            outcome.segments.iter().filter(is_lone).count()
        } else {
            0
        };
        let gravity = outcome.segments.first().and_then(|main| main.gravity);
        Summary {
            gravity: gravity.map(|own| own.down.into()),
            gravity_source: gravity.map(|own| own.source),
            gravity_sigma_deg: gravity.map(|own| own.sigma_rad.to_degrees()),
            imu: outcome.imu.map(|own| ImuSummary {
                is_fused: own.is_fused,
                gyro_bias_rad_per_s: own.gyro_bias_rad_per_s,
                accel_bias_m_per_s2: own.accel_bias_m_per_s2,
                time_offset_s: own.time_offset_s,
                colour_from_imu: pose_numbers(&own.colour_from_imu),
            }),
            base_from_camera: outcome.base_from_camera.as_ref().map(pose_numbers),
            tracked: self.summary.tracked.saturating_sub(lone),
            lost: self.summary.lost + lone,
            keyframes: outcome.graph.keyframes.len(),
            loaded_keyframes: outcome.graph.keyframes.partition_point(|key| key.is_loaded),
            loops: outcome.loops,
            pruned_pairs: outcome.pruned_pairs,
            shutter: outcome.timing,
            segments: outcome
                .segments
                .iter()
                .map(|segment| segment.trajectory.poses().len())
                .collect(),
            segment_ids: outcome.segments.iter().map(|segment| segment.id).collect(),
            stopped: outcome.stopped,
            fps: self.latency.count() as f64 / self.elapsed.as_secs_f64().max(1e-9),
            latency_ms: self.latency.percentiles(),
            stage_ms: self
                .stages
                .iter()
                .map(|(&name, times)| (name, times.percentiles()))
                .collect(),
            ate_cm: errors.as_ref().map(|errors| 100.0 * errors.ate_m.rmse),
            turn_error_deg: errors.and_then(|errors| Some(errors.turn_error_deg?.rmse)),
            camera: outcome.camera.clone(),
            failure: outcome.failure.as_ref().map(ToString::to_string),
            warnings: [&self.summary.warnings[..], &outcome.warnings].concat(),
            ..self.summary
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::Stamp;

    #[test]
    fn a_run_is_bound_by_decoding_if_that_keeps_most_decoders_busy() {
        for (busy, is_bound) in [(0.1, false), (0.9, true)] {
            let mut builder = SummaryBuilder::start(&Backend::cpu(), Size::default());
            builder.began -= Duration::from_secs(10);
            let mut report = FrameReport::new(0, Stamp::default(), Tracking::Dropped);
            report.times.decode = Duration::from_secs_f64(10.0 * busy * decoders() as f64);
            builder.add(&report);
            let summary = builder.finish(&Outcome::default(), None);
            assert!((summary.decoding_share / busy - 1.0).abs() < 0.3, "{summary:?}");
            assert_eq!(summary.bound_by_decoding, is_bound);
        }
    }
}

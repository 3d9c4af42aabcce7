//! The rows that time whole frames, through the pipeline's own threads.

use super::clip::Clip;
use super::error::{BenchError, require};
use super::timing::Row;
use crate::geometry::{ImuSample, Pose, Stamp};
use crate::image::RgbdImage;
use crate::output::Percentiles;
use crate::pipeline::{self, CaptureSettings, FrameReport, LiveVolume, Options, Settings, Stop};
use crate::source::{PendingFrame, Source, SourceInfo};
use crate::vision::Backend;
use crossbeam::channel::{Receiver, unbounded};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// These frames are not timed: they capture the CUDA graphs and raise the clock rates.
const WARM_UP_FRAMES: usize = 5;

/// A source of decoded frames that releases one for each permit.
struct GatedSource {
    info: SourceInfo,
    frames: std::iter::Enumerate<std::vec::IntoIter<(Stamp, RgbdImage)>>,
    imu: VecDeque<ImuSample>,
    permits: Receiver<()>,
}

impl Source for GatedSource {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        let (position, (stamp, image)) = self.frames.next()?;
        Some(PendingFrame::new(position, stamp, move || Ok(image)))
    }

    fn take_imu(&mut self, until: Stamp) -> Vec<ImuSample> {
        self.imu.drain(..self.imu.partition_point(|sample| sample.stamp <= until)).collect()
    }

    fn wait(&mut self, timeout: Duration) -> bool {
        self.frames.len() == 0 || self.permits.recv_timeout(timeout).is_ok()
    }
}

/// Tracks with at most `in_flight` frames under way. Returns each report after the warm-up, with
/// the time at which it arrived.
fn track(
    clip: &Clip,
    backend: &Backend,
    settings: &Settings,
    in_flight: usize,
    is_dense: bool,
) -> Result<Vec<(FrameReport, Instant)>, BenchError> {
    let (grant, permits) = unbounded();
    let permit = || grant.send(()).unwrap_or_default();
    (0..in_flight).for_each(|_| permit());
    let mut source = GatedSource {
        info: clip.info.clone(),
        frames: clip.frames.clone().into_iter().enumerate(),
        imu: clip.imu.clone().into(),
        permits,
    };
    let mut reports = Vec::new();
    let settings = Settings { capture: CaptureSettings::default(), ..settings.clone() };
    let options = Options { dense: is_dense.then(LiveVolume::default), ..Options::default() };
    let outcome =
        pipeline::run(&mut source, backend, &settings, options, &Stop::default(), |report| {
            reports.push((report, Instant::now()));
            permit();
        })?;
    outcome.failure.map_or(Ok(()), Err)?;
    let tracked = reports.iter().filter(|(report, _)| report.tracking.estimate().is_some()).count();
    let all = clip.frames.len();
    require(tracked * 10 >= all * 9, || format!("tracking placed only {tracked} of {all} frames"))?;
    Ok(reports.split_off(WARM_UP_FRAMES))
}

/// Also returns the pose of each frame that was timed.
pub(super) fn time(
    clip: &Clip,
    backend: &Backend,
    settings: &Settings,
) -> Result<(Vec<Row>, Vec<Option<Pose>>), BenchError> {
    let mut without_flow = settings.clone();
    without_flow.tracking.scene_flow = false;
    let alone = [
        track(clip, backend, &without_flow, 1, false)?,
        track(clip, backend, settings, 1, false)?,
        track(clip, backend, settings, 1, true)?,
    ];
    let all = clip.frames.len();
    let (reports, dense) =
        (track(clip, backend, settings, all, false)?, track(clip, backend, settings, all, true)?);
    let repeats = |other: &[(FrameReport, _)]| {
        reports.iter().zip(other).all(|(a, b)| a.0.tracking == b.0.tracking)
    };
    require(repeats(&alone[1]), || {
        "tracking found other poses with the stages overlapping".into()
    })?;
    require(repeats(&dense), || "tracking found other poses with the live volume on".into())?;
    let [tracking, full, full_dense] =
        alone.map(|reports| Percentiles::of(reports.iter().map(|(report, _)| report.latency)));
    let steps = reports.len() - 1;
    let [pipelined_ms, dense_ms] = [&reports, &dense]
        .map(|own| (own[steps].1 - own[0].1).as_secs_f64() * 1000.0 / steps as f64);
    let row = |key: &str, milliseconds, work: &str| Row {
        key: key.into(),
        milliseconds,
        work: work.into(),
    };
    let rows = vec![
        row(
            "frame_tracking",
            tracking.median,
            "one frame alone, host memory to pose, scene flow off",
        ),
        row("frame_full", full.median, "the same with everything on"),
        row("frame_full_p99", full.p99, "its 99th percentile, waits for the solver included"),
        row(
            "frame_pipelined",
            pipelined_ms,
            &format!("the mean over {steps} frames with the stages overlapping"),
        ),
        row("frame_full_dense", full_dense.median, "one frame alone with the live volume on"),
        row("frame_dense", dense_ms, "the mean with the stages overlapping and the live volume on"),
    ];
    let poses = reports.iter().map(|own| Some(own.0.tracking.estimate()?.world_from_camera));
    Ok((rows, [None; WARM_UP_FRAMES].into_iter().chain(poses).collect()))
}

//! The cost of tracking in a large map and in a long run, on generated scenes.

use super::error::{BenchError, require};
use crate::eval::{MAX_DIFF_S, evaluate};
use crate::geometry::Size;
use crate::image::RgbdImage;
use crate::output::Percentiles;
use crate::pipeline::{self, CaptureSettings, FrameReport, Options, Outcome, Settings, Stop};
use crate::source::{Generated, PendingFrame, Source, SourceInfo};
use crate::synth::{Scene, facing, sway};
use crate::vision::Backend;
use crate::vision::backend::on_device;
use crate::vision::device::Device;
use crossbeam::channel::{Receiver, unbounded};
use serde::Serialize;
use std::time::Duration;

/// While the map is grown only every so many frames are used, which makes each a keyframe.
const GROWING_STRIDE: usize = 20;
/// These frames follow the growing untimed, until the velocity and the free-space reference frames
/// are those of the full frame rate.
const WARM_UP_FRAMES: usize = 20;
const TIMED_FRAMES: usize = 300;
/// A long run is measured this many times.
const PARTS: usize = 10;

/// What tracking cost at one point of a run.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Cost {
    /// The frames so far.
    pub frames: usize,
    /// The keyframes so far.
    pub keyframes: usize,
    /// From the start of preparing a frame to its pose, over the frames that were timed.
    pub frame_ms: Percentiles,
    /// The resident memory of the process, where the system tells it.
    pub host_mb: Option<f64>,
    /// What is in use on the whole device, CUDA's own context included.
    pub device_mb: Option<f64>,
    /// At the end of a run: the edges between keyframes.
    pub edges: Option<usize>,
    /// At the end of a run: the time that optimising the whole pose graph took.
    pub solve_ms: Option<f64>,
    /// At the end of a run: the ATE of the final trajectory.
    pub ate_cm: Option<f64>,
}

/// Grows a map to `keyframes`, and times frames alone as they go on over new ground.
pub fn in_large_map(
    keyframes: usize,
    size: Size,
    backend: &Backend,
    settings: &Settings,
) -> Result<Cost, BenchError> {
    let grown = keyframes * GROWING_STRIDE;
    let untimed = keyframes + WARM_UP_FRAMES;
    let scene = Scene::yard(grown + WARM_UP_FRAMES + TIMED_FRAMES).with_size(size);
    pipeline::check(settings, &scene.calibration(), size)?;
    // Rendering between the timed frames would give the solver time that is not counted.
    let last: Vec<_> = (grown..scene.frames()).map(|at| scene.render(at)).collect();
    let held_mb = (last.len() * scene.size().area() * size_of::<([u8; 3], [u8; 2])>()) as f64 / 1e6;
    let mut settings = settings.clone();
    settings.map.max_keyframes = settings.map.max_keyframes.max(untimed + TIMED_FRAMES);

    let info = Generated::new(scene.clone()).info().clone();
    let (grant, permits) = unbounded();
    let mut source = GrowingSource { scene: &scene, info, next: 0, last: &last, permits };
    let mut meter = Meter::default();
    let outcome = track(&mut source, backend, &settings, |report| {
        meter.add(&report);
        if meter.frames == untimed {
            meter.latencies.clear();
        }
        if meter.frames == untimed + TIMED_FRAMES {
            meter.read(backend);
        }
        if meter.frames >= keyframes {
            _ = grant.send(());
        }
    })?;
    let cost = meter.finish(&scene, &outcome)?;
    require(cost.keyframes * 10 >= keyframes * 9, || {
        format!("the map grew to only {} keyframes", cost.keyframes)
    })?;
    Ok(Cost { host_mb: cost.host_mb.map(|all_mb| all_mb - held_mb), ..cost })
}

/// Tracks `frames` frames in one room, along a path that never repeats, and measures each tenth.
/// The last is returned, once all have been checked; `on_tenth` has the others as they come.
pub fn in_long_run(
    frames: usize,
    size: Size,
    backend: &Backend,
    settings: &Settings,
    mut on_tenth: impl FnMut(Cost),
) -> Result<Cost, BenchError> {
    let scene = Scene::room().with_size(size).with_frames(frames).with_camera(|frame| {
        let wave = |period: f64| (std::f64::consts::TAU * frame as f64 / period).sin();
        let eye = [0.7 * wave(419.3), 0.5 * wave(331.7), 1.4 + 0.1 * wave(257.9)];
        facing(eye, 0.02 * frame as f64 + 0.4 * wave(211.1), -0.2 + 0.1 * wave(173.3)) * sway(frame)
    });
    let mut meter = Meter::default();
    let outcome = track(&mut Generated::new(scene.clone()), backend, settings, |report| {
        meter.add(&report);
        if meter.frames * PARTS / frames > (meter.frames - 1) * PARTS / frames {
            let cost = meter.read(backend);
            if cost.frames < frames {
                on_tenth(cost);
            }
        }
    })?;
    meter.finish(&scene, &outcome)
}

fn track(
    source: &mut dyn Source,
    backend: &Backend,
    settings: &Settings,
    on_frame: impl FnMut(FrameReport),
) -> Result<Outcome, BenchError> {
    let settings = Settings { capture: CaptureSettings::default(), ..settings.clone() };
    let mut outcome =
        pipeline::run(source, backend, &settings, Options::default(), &Stop::default(), on_frame)?;
    Ok(outcome.failure.take().map_or(Ok(outcome), Err)?)
}

/// Gives a scene's frames in strides, and then its `last` frames, one for each permit.
struct GrowingSource<'a> {
    scene: &'a Scene,
    info: SourceInfo,
    next: usize,
    last: &'a [RgbdImage],
    permits: Receiver<()>,
}

impl Source for GrowingSource<'_> {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        let position = self.next;
        let scene = self.scene.clone();
        let stamp = scene.stamp(position);
        let Some(index) = position.checked_sub(scene.frames() - self.last.len()) else {
            self.next += GROWING_STRIDE;
            return Some(PendingFrame::new(position, stamp, move || Ok(scene.render(position))));
        };
        let image = self.last.get(index)?.clone();
        self.next += 1;
        Some(PendingFrame::new(position, stamp, move || Ok(image)))
    }

    fn wait(&mut self, timeout: Duration) -> bool {
        let end = self.scene.frames();
        !(end - self.last.len()..end).contains(&self.next)
            || self.permits.recv_timeout(timeout).is_ok()
    }
}

#[derive(Default)]
struct Meter {
    frames: usize,
    keyframes: usize,
    /// The latencies since the last reading.
    latencies: Vec<Duration>,
    reading: Cost,
}

impl Meter {
    fn add(&mut self, report: &FrameReport) {
        self.frames += 1;
        self.keyframes += usize::from(report.is_keyframe);
        self.latencies.push(report.latency);
    }

    fn read(&mut self, backend: &Backend) -> Cost {
        let device_bytes = on_device!(backend, device => device.bytes_in_use());
        self.reading = Cost {
            frames: self.frames,
            keyframes: self.keyframes,
            frame_ms: Percentiles::of(self.latencies.drain(..)),
            host_mb: resident_mb(),
            device_mb: device_bytes.map(|bytes| bytes as f64 / 1e6),
            ..Cost::default()
        };
        self.reading.clone()
    }

    /// The last reading, if the final trajectory has 99% of the frames within 1% of its extent.
    fn finish(self, scene: &Scene, outcome: &Outcome) -> Result<Cost, BenchError> {
        let nothing = Default::default();
        let all = self.frames;
        let main = outcome.segments.first().unwrap_or(&nothing);
        let placed = main.trajectory.poses().len();
        require(placed * 100 >= all * 99, || {
            format!("tracking placed only {placed} of {all} frames in one map")
        })?;
        let truth = scene.trajectory();
        let errors = evaluate(&main.trajectory, &truth, MAX_DIFF_S);
        let ate_m = errors.map_or(f64::INFINITY, |errors| errors.ate_m.rmse);
        let radii_m = truth.poses().iter().map(|(_, pose)| pose.translation.vector.xy().norm());
        let extent_m = 2.0 * radii_m.fold(0.5, f64::max);
        require(ate_m < 0.01 * extent_m, || {
            format!("tracking erred by {ate_m:.3} m over ground {extent_m:.1} m across")
        })?;
        Ok(Cost {
            edges: Some(main.edges.len()),
            solve_ms: Some(outcome.last_solve.as_secs_f64() * 1000.0),
            ate_cm: Some(100.0 * ate_m),
            ..self.reading
        })
    }
}

fn resident_mb() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0 / 1e6)
}

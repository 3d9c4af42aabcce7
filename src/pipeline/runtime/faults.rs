//! Every way out of a run ends it in order, names the stage, and keeps the poses so far.

use crate::geometry::Size;
use crate::pipeline::{FrameReport, Options, Outcome, Settings, Stop, run};
use crate::source::{PendingFrame, Source, SourceInfo};
use crate::synth::Scene;
use crate::vision::{Backend, VisionError};
use std::sync::Arc;
use std::time::Duration;

const STAGES: [&str; 9] = [
    "prepare",
    "match",
    "scene flow",
    "accumulate",
    "inspect",
    "keypoints",
    "capture",
    "decode",
    "output",
];
/// A position from this one on names a stage and whether it panics, so no other test is touched.
const FAULT_POSITIONS: usize = 1 << 30;
/// The frames before the faulty one.
const SOUND_FRAMES: usize = 8;

/// Called by each stage with each frame.
pub(super) fn inject(position: usize) -> Result<(), VisionError> {
    inject_in(std::thread::current().name().unwrap_or_default(), position)
}

fn inject_in(stage: &str, position: usize) -> Result<(), VisionError> {
    match position.checked_sub(FAULT_POSITIONS).filter(|code| STAGES[code / 2] == stage) {
        Some(code) if code % 2 == 1 => std::panic::resume_unwind(Box::new("as planned")),
        Some(_) => Err(VisionError::Cuda("out of memory".into())),
        None => Ok(()),
    }
}

/// The room without end. A run that does not stop by itself never does.
struct Endless {
    scene: Scene,
    info: SourceInfo,
    faulty_position: usize,
    next: usize,
}

impl Endless {
    fn new(faulty_position: usize) -> Self {
        let scene = Scene::room().with_size(Size::new(160, 120));
        let info = SourceInfo::new("endless", scene.size(), scene.calibration());
        Self { scene, info, faulty_position, next: 0 }
    }
}

impl Source for Endless {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        let (frame, scene) = (self.next, self.scene.clone());
        let position = if frame < SOUND_FRAMES { frame } else { self.faulty_position };
        self.next += 1;
        _ = inject_in("capture", if frame < 100 { 0 } else { position });
        Some(PendingFrame::new(position, scene.stamp(frame), move || {
            _ = inject(if frame < 100 { 0 } else { position });
            Ok(scene.render(frame))
        }))
    }
}

/// Fails if the run has not ended within a minute or two.
fn outcome_of(work: impl FnOnce() -> Outcome + Send + 'static) -> Outcome {
    let (done, outcome) = crossbeam::channel::bounded(1);
    std::thread::spawn(move || _ = done.send(work()));
    outcome.recv_timeout(Duration::from_secs(120)).expect("the run hangs")
}

#[test]
fn a_stage_that_fails_or_panics_is_named_and_the_poses_so_far_are_kept() {
    let settings = Arc::new(Settings::default());
    for (code, realtime) in (0..2 * STAGES.len()).flat_map(|code| [(code, false), (code, true)]) {
        let (index, panics, settings) = (code / 2, code % 2 == 1, settings.clone());
        // The last three have no device to fail.
        if index >= 6 && !panics {
            continue;
        }
        let outcome = outcome_of(move || {
            let options = Options { realtime, inspect: index == 4, ..Options::default() };
            let on_frame = |report: FrameReport| _ = inject_in("output", report.position);
            let (source, backend) = (&mut Endless::new(FAULT_POSITIONS + code), &Backend::cpu());
            let threads = if STAGES[index] == "keypoints" { 8 } else { 2 };
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| run(source, backend, &settings, options, &Stop::default(), on_frame))
                .unwrap()
        });
        let said = outcome.failure.expect("a failure").to_string();
        assert!(said.starts_with(&format!("the {} stage", STAGES[index])), "{code}: {said}");
        assert!(said.ends_with(if panics { "this is a bug" } else { "out of memory" }), "{said}");
        let poses = outcome.segments.first().map_or(0, |main| main.trajectory.poses().len());
        assert!(
            outcome.stopped && (poses >= SOUND_FRAMES || realtime),
            "{said}, with {poses} poses"
        );
    }
}

/// It takes all of the device's memory, so no other test may run beside it.
#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn gpu_alone_running_out_of_device_memory_ends_a_run_in_order() {
    use crate::vision::backend::Methods;
    use crate::vision::device::Device;
    let outcome = outcome_of(|| {
        let (gpu, mut settings, mut hoard) =
            (crate::vision::testing::gpu(), Settings::default(), Vec::new());
        settings.set(&["map.keyframe_overlap=1.0"]).unwrap();
        let mut source = crate::source::Generated::new(Scene::long_loop());
        let on_frame = |_| {
            for bytes in (16..=32).rev().map(|power| 1 << power) {
                hoard.extend(std::iter::from_fn(|| gpu.zeroed::<u8>(bytes).ok()));
            }
        };
        let (backend, stop) = (gpu.backend(), Stop::default());
        run(&mut source, &backend, &settings, Options::default(), &stop, on_frame).unwrap()
    });
    let said = outcome.failure.expect("a failure").to_string();
    assert!(said.contains(" stage failed") && said.contains("map.max_keyframes"), "{said}");
    assert!(outcome.segments[0].trajectory.poses().len() > 10);
}

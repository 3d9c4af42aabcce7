//! Paced runs and interrupted ones. No test here needs the machine to be fast or idle.

use super::{copy_of_sample, list, listed};
use crate::common;
use crate::common::program::{Ended, Run, bundleflow};
use crate::common::waiting::eventually;
use bundleflow::pipeline::{self, Options, Settings, Stop, Tracking};
use bundleflow::source::{self, PendingFrame, Source, SourceInfo};
use std::time::{Duration, Instant};

/// The sample, played forwards and backwards for `frames` frames.
fn retimed(frames: usize, interval_s: f64) -> tempfile::TempDir {
    let copy = copy_of_sample();
    for kind in ["rgb", "depth"] {
        let names = listed(copy.path(), kind);
        let back_and_forth = names.iter().chain(names.iter().rev()).cycle();
        list(copy.path(), kind, back_and_forth.take(frames).cloned(), interval_s);
    }
    std::fs::remove_file(copy.path().join("groundtruth.txt")).unwrap();
    copy
}

#[test]
fn realtime_keeps_the_recording_s_pace() {
    let recording = retimed(4, 1.0);
    let began = Instant::now();
    let run = Run::of(recording.path(), "--realtime");
    assert!(began.elapsed() >= Duration::from_secs(3), "{:?}", began.elapsed());
    assert!(run.report()["fps"].as_f64().unwrap() <= 4.0 / 3.0);
    assert_eq!(run.count("tracked") + run.count("dropped"), 4, "{}", run.report());
    assert_eq!(run.measured().last(), Some(&3), "the newest frame is never dropped");
    run.assert_consistent();
}

#[test]
fn frames_that_come_too_fast_are_all_accounted_for_and_only_realtime_may_drop_them() {
    let recording = retimed(60, 1e-5);
    let paced = Run::of(recording.path(), "--realtime --threads 8");
    println!("{} of 60 frames were dropped", paced.count("dropped"));
    assert!(paced.count("tracked") > 0 && !paced.frames_in(&["dropped"]).contains(&59));
    let positions = paced.rows().into_iter().map(|row| row["frame"].parse::<usize>().unwrap());
    assert!(positions.eq(0..60));
    paced.assert_consistent();
    assert_eq!(Run::of(recording.path(), "--frames ..20").measured(), Vec::from_iter(0..20));
}

/// A source that signals when its last frame has been taken.
struct SignalsItsEnd {
    source: Box<dyn Source>,
    ended: Stop,
}

impl Source for SignalsItsEnd {
    fn info(&self) -> &SourceInfo {
        self.source.info()
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        self.source.next_frame().or_else(|| {
            self.ended.request();
            None
        })
    }
}

#[test]
fn a_stalled_consumer_does_not_hold_up_the_camera_and_every_drop_is_counted() {
    let recording = retimed(300, 0.005);
    let ended = Stop::default();
    let source = source::open(recording.path(), &Default::default()).unwrap();
    let mut source = SignalsItsEnd { source, ended: ended.clone() };
    let mut options = Options::default();
    let mut reports = Vec::new();
    options.realtime = true;
    let backend = common::backend();
    let settings = Settings::default();
    let stop = Stop::default();
    let mut drained = None;
    let outcome = pipeline::run(&mut source, &backend, &settings, options, &stop, |report| {
        drained.get_or_insert_with(|| eventually(|| ended.is_requested()));
        reports.push(report);
    });
    let outcome = outcome.unwrap();
    assert!(drained == Some(true) && outcome.failure.is_none(), "{:?}", outcome.failure);
    assert!(reports.iter().map(|report| report.position).eq(0..300));
    let dropped = reports.iter().filter(|report| report.tracking == Tracking::Dropped).count();
    println!("{dropped} of 300 frames were dropped");
    assert!(dropped >= 150, "the channels hold {} frames", 300 - dropped);
    assert_ne!(reports[299].tracking, Tracking::Dropped, "the oldest frame goes, not the newest");
    let posed: usize = outcome.segments.iter().map(|part| part.trajectory.poses().len()).sum();
    assert_eq!(posed, reports.iter().filter_map(|report| report.tracking.estimate()).count());
}

#[cfg(unix)]
mod signals {
    use super::*;
    use crate::common::program::Ended;
    use std::process::{Command, Stdio};

    const FRAMES: usize = 20_000;

    /// Sends `signal` to a long replay once it has written `poses` poses.
    fn signalled(signal: &str, poses: usize, interval_s: f64, flags: &str) -> (Run, Ended) {
        let recording = retimed(FRAMES, interval_s);
        let run = Run::new();
        let mut command = run.command(recording.path(), flags);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let live = run.path.join("trajectory_live.txt");
        let written = || std::fs::read_to_string(&live).is_ok_and(|t| t.lines().count() > poses);
        let send = format!("kill -{signal} {}", child.id());
        let has_news = eventually(|| written() || child.try_wait().unwrap().is_some());
        let ended = has_news
            && child.try_wait().unwrap().is_none()
            && written()
            && Command::new("sh").args(["-c", &send]).status().unwrap().success()
            && eventually(|| child.try_wait().unwrap().is_some());
        child.kill().unwrap();
        let output = Ended::from(child.wait_with_output().unwrap());
        assert!(ended, "the run did not get going, or ignored SIG{signal}: {output:?}");
        (run, output)
    }

    #[test]
    fn ctrl_c_and_sigterm_save_the_run_and_succeed() {
        for (signal, poses) in [("INT", 0), ("INT", 1), ("INT", 45), ("TERM", 5)] {
            let (run, ended) = signalled(signal, poses, 1.0 / 30.0, "");
            ended.assert(0, &["interrupted", "saved"]);
            run.assert_consistent();
            assert!((poses..FRAMES).contains(&run.trajectory("trajectory.txt").poses().len()));
            assert_eq!(run.text("graph.g2o").matches("VERTEX").count(), run.count("keyframes"));
        }
    }

    #[test]
    fn ctrl_c_does_not_wait_for_a_paced_frame() {
        // Stamps that are much further apart would be read as microseconds.
        let (run, ended) = signalled("INT", 1, 600.0, "--realtime");
        ended.assert(0, &["interrupted"]);
        assert_eq!(run.measured()[0], 0);
        run.assert_consistent();
    }

    #[test]
    fn a_killed_run_leaves_its_live_poses() {
        let (run, ended) = signalled("KILL", 10, 1.0 / 30.0, "");
        assert_eq!(ended.status, None);
        let poses = run.trajectory("trajectory_live.txt").poses().len();
        assert!(poses >= 10 && run.text("trajectory_live.txt").ends_with('\n'));
        assert!(poses.abs_diff(run.measured().len()) <= 1);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_the_bench_passes_its_own_checks_and_times_every_row() {
    let keys = "frame_tracking frame_full frame_full_p99 frame_pipelined sift match_10 match_100 \
                match_1000 scene_flow_320 scene_flow_640 stereo flow";
    let ended = Ended::of(bundleflow().arg("bench").arg(common::sample()).args([
        "--backend",
        "cuda",
        "--json",
    ]));
    let times: serde_json::Value = serde_json::from_str(&ended.assert(0, &[]).stdout).unwrap();
    for key in keys.split(' ') {
        assert!(times[key].as_f64().is_some_and(|ms| ms > 0.0), "{key} in {times}");
    }
    assert!(times["device"].is_string() && times["commit"].is_string());
}

#[test]
fn only_a_gpu_can_be_confined_to_some_multiprocessors() {
    let flags = ["--backend", "cpu", "--sms", "16"];
    Ended::of(bundleflow().arg("bench").arg(common::sample()).args(flags))
        .assert(1, &["only CUDA can be confined"]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_the_bench_on_a_few_multiprocessors_says_so_and_is_slower() {
    let bench = |flags: &[&str]| {
        let mut command = bundleflow();
        command.arg("bench").arg(common::sample()).args(["--backend", "cuda", "--json"]);
        Ended::of(command.args(flags))
    };
    let [all, few] = [&[][..], &["--sms", "8"]].map(|flags| {
        serde_json::from_str::<serde_json::Value>(&bench(flags).assert(0, &[]).stdout).unwrap()
    });
    assert!(few["device"].as_str().unwrap().ends_with("on 8 multiprocessors"), "{few}");
    assert!(few["match_1000"].as_f64() > all["match_1000"].as_f64(), "{few} and {all}");
    bench(&["--sms", "5000"]).assert(1, &["the device has only"]);
}

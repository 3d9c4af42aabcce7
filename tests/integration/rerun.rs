//! `--rerun`, through the binary. `.ci/rrd.py` has Rerun's own reader check what a file holds.
//!
//! Every URL is that of a listener which the test itself has bound.

use crate::common::program::{Ended, Run, subcommand};
use crate::common::sample;
use crate::common::waiting::without_hanging;
use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

const RESULTS: [&str; 4] = ["trajectory.txt", "trajectory_live.txt", "frames.csv", "graph.g2o"];

fn replay_to_rerun(run: &Run, flags: &str, target: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = run.command(&sample(), flags);
    command.arg("--rerun").arg(target);
    command
}

fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("rerun+http://{}/proxy", listener.local_addr().unwrap());
    (listener, url)
}

/// The install hint. It names the version that `.ci/rrd.py` reads with, so that the two stay equal.
fn install_command() -> String {
    let pins = fs::read_to_string(".ci/requirements.txt").unwrap();
    format!("pip install {}", pins.lines().find(|pin| pin.starts_with("rerun-sdk==")).unwrap())
}

fn is_a_log(path: &Path) -> bool {
    fs::read(path).is_ok_and(|bytes| bytes.starts_with(b"RRF") && bytes.len() > 100_000)
}

#[test]
fn no_sink_changes_a_result() {
    let plain = Run::of(&sample(), "");
    let assert_same = |run: &Run| {
        RESULTS.iter().for_each(|name| assert_eq!(run.text(name), plain.text(name), "{name}"));
    };

    let to_file = Run::new();
    let file = to_file.path.join("logs/run.rrd");
    // The SDK's own switch must not empty a file that was asked for.
    Ended::of(replay_to_rerun(&to_file, "", &file).env("RERUN", "off")).assert(0, &[]);
    assert!(is_a_log(&file));
    assert_same(&to_file);

    let stalled = Run::new();
    let (listener, url) = listen();
    std::thread::spawn(move || listener.incoming().take(16).collect::<Vec<_>>());
    let mut replay = replay_to_rerun(&stalled, "", &url);
    without_hanging(move || Ended::of(&mut replay))
        .assert(0, &["warning: the viewer", &url, "stopped reading"]);
    assert_same(&stalled);

    let abandoned = Run::new();
    let (listener, url) = listen();
    std::thread::spawn(move || listener.incoming().take(16).for_each(drop));
    Ended::of(&mut replay_to_rerun(&abandoned, "", &url))
        .assert(0, &["warning: the viewer", &url, "has gone"]);
    assert_same(&abandoned);
}

#[test]
fn a_file_is_replaced_only_by_force_and_a_refused_run_leaves_none() {
    let run = Run::new();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("old.rrd");
    fs::write(&file, "precious").unwrap();
    Ended::of(&mut replay_to_rerun(&run, "", &file)).assert(1, &["old.rrd exists", "--force"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), "precious");
    assert!(!run.path.exists());

    Ended::of(&mut replay_to_rerun(&run, "--force --frames ..5", &file)).assert(0, &[]);
    assert!(is_a_log(&file));

    let other = folder.path().join("new.rrd");
    let mut under_a_file = subcommand("replay", "--headless");
    under_a_file.arg("--out").arg(file.join("run")).arg(sample()).arg("--rerun").arg(&other);
    Ended::of(&mut under_a_file).assert(1, &["cannot write"]);
    assert!(!other.exists());
}

#[test]
#[cfg(target_os = "linux")]
fn a_write_that_fails_midway_is_reported_and_costs_no_result() {
    let run = Run::new();
    let replay = replay_to_rerun(&run, "", run.path.join("run.rrd"));
    // Past a limit on the size of files, a write fails as on a full disk. The map fits.
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"trap "" XFSZ; ulimit -f 4000; exec "$@""#, "sh"]);
    limited.arg(replay.get_program()).args(replay.get_args());
    Ended::of(&mut limited).assert(1, &["cannot write", "run.rrd", "too large"]);
    assert_eq!(run.count("tracked"), 30);
    run.assert_consistent();
}

#[test]
fn a_wrong_target_is_refused_with_the_accepted_forms() {
    let (_listener, url) = listen();
    for target in ["run.txt", "", &url.replace("rerun+http", "ftp"), &url.replace("proxy", "x/y")] {
        Ended::of(&mut replay_to_rerun(&Run::new(), "", target))
            .assert(2, &[".rrd", "spawn", "/proxy"]);
    }
}

#[test]
fn a_url_where_nothing_listens_any_more_is_refused_before_the_run() {
    let run = Run::new();
    let (listener, url) = listen();
    drop(listener);
    Ended::of(&mut replay_to_rerun(&run, "", &url))
        .assert(1, &["no viewer", &url, &install_command()]);
    assert!(!run.path.exists());
}

#[test]
#[cfg(target_os = "linux")]
fn a_missing_mismatched_or_failing_viewer_is_told_apart() {
    let path = tempfile::tempdir().unwrap();
    let install = install_command();
    let spawn = |display: &str| {
        let run = Run::new();
        let mut command = replay_to_rerun(&run, "", "spawn");
        command.env("PATH", path.path()).env("DISPLAY", display).env_remove("WAYLAND_DISPLAY");
        let ended = Ended::of(&mut command);
        assert!(!run.path.exists());
        ended
    };
    // Another process writes the script, since a file that a fork of this one holds open cannot run.
    let install_mock_viewer = |version: &str| {
        let script = format!("#!/bin/sh\necho rerun-cli {version}\n[ $1 = --version ] || exit 7");
        let mut write = Command::new("sh");
        write.args(["-c", r#"printf '%s\n' "$0" > rerun && chmod +x rerun"#, &script]);
        assert!(write.current_dir(path.path()).status().unwrap().success());
    };
    spawn("unused").assert(1, &["no `rerun` viewer", &install]);
    install_mock_viewer("0.21.0");
    spawn("unused").assert(1, &["version 0.21.0", &install]);
    install_mock_viewer(install.rsplit('=').next().unwrap());
    spawn("").assert(1, &["needs a display", "FILE.rrd"]);
    spawn("unused").assert(1, &["did not start", "status: 7", &install]);
}

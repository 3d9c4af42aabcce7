//! The program's version, help and completions, and its behaviour on a full disk or a closed pipe.

use crate::common::program::{Ended, Run, bundleflow};
use crate::common::waiting::eventually;
use std::path::Path;
use std::process::{Command, Stdio};

fn stdout_of(words: &str) -> String {
    Ended::of(bundleflow().args(words.split(' '))).assert(0, &[]).stdout
}

fn sample() -> &'static Path {
    Path::new("recordings/sample")
}

#[test]
fn the_version_names_the_features_and_the_help_has_examples() {
    let version = stdout_of("--version");
    assert!(
        version.starts_with(concat!("bundleflow ", env!("CARGO_PKG_VERSION"), " (")),
        "{version}"
    );
    assert_eq!(version.contains("cuda"), cfg!(feature = "cuda"));
    assert_eq!(version.contains("gui"), cfg!(feature = "gui"));
    assert!(stdout_of("--help").contains("\n  bundleflow demo\n"));
    assert!(stdout_of("export -h").contains("\n  bundleflow export run\n"));
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = stdout_of("completions bash")
        + "COMP_WORDS=(bundleflow replay --loc); COMP_CWORD=2; _bundleflow bundleflow --loc replay
           echo ${COMPREPLY[@]}";
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("try.sh"), script).unwrap();
    let ended = Ended::of(Command::new("bash").arg(folder.path().join("try.sh"))).assert(0, &[]);
    assert_eq!(ended.stdout, "--localize-only\n");
    assert!(stdout_of("completions zsh").starts_with("#compdef bundleflow"));
}

#[test]
fn a_run_is_saved_even_if_its_output_pipe_is_closed() {
    let run = Run::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = run.command(sample(), "--frames ..5");
    let status =
        command.stdout(writer.try_clone().unwrap()).stderr(writer).stdin(Stdio::null()).status();
    assert_eq!(status.unwrap().code(), Some(0));
    assert_eq!(run.count("tracked"), 5);
}

/// Every later release must accept it, since `export` and `--config` read those of old runs.
#[test]
fn the_configuration_of_the_first_release_still_runs() {
    let run = Run::of(sample(), "--config tests/released/config-0.1.toml");
    assert_eq!(run.count("tracked"), 2);
}

#[test]
fn a_run_that_is_under_way_is_never_replaced() {
    let run = Run::new();
    let mut slow = run.command(sample(), "--speed 0.001").stderr(Stdio::null()).spawn().unwrap();
    let has_begun =
        eventually(|| run.path.join("frames.csv").exists() || slow.try_wait().unwrap().is_some());
    let second = run.replay(sample(), "--force --frames ..2");
    slow.kill().and_then(|()| slow.wait()).unwrap();
    assert!(has_begun);
    second.assert(1, &["another run is still writing"]);
    std::fs::write(run.path.join("mesh.ply"), "").unwrap();
    run.replay(sample(), "--force --frames ..2").assert(0, &["mesh.ply is of an earlier run"]);
}

/// A limit on the size of files stands in for the full disk.
fn with_room_for(kilobytes: usize, command: &Command) -> Ended {
    let limited = format!("trap '' XFSZ; ulimit -f {kilobytes}; exec \"$@\"");
    let mut bash = Command::new("bash");
    bash.args(["-c", &limited, "bash"]).arg(command.get_program()).args(command.get_args());
    Ended::of(&mut bash)
}

#[test]
fn a_full_disk_leaves_only_complete_rows() {
    let folder = tempfile::tempdir().unwrap();
    let mapped = Run::new();
    let run = Run::new();
    Ended::of(bundleflow().arg("synth").arg(folder.path()).args(["--size", "128x96"]))
        .assert(0, &[]);
    mapped.replay(folder.path(), "--frames ..60").assert(0, &[]);
    let mut command = run.command(folder.path(), "--localize-only");
    with_room_for(12, command.arg("--map").arg(&mapped.path)).assert(1, &["File too large"]);
    let rows = run.rows().len();
    let poses = run.trajectory("trajectory_live.txt").poses().len();
    assert!((10..300).contains(&rows) && (10..300).contains(&poses), "{rows} and {poses}");
    assert!(
        ["frames.csv", "trajectory_live.txt"].iter().all(|name| run.text(name).ends_with('\n'))
    );
}

#[test]
fn a_full_disk_stops_the_run_with_the_file_s_name_and_leaves_no_partial_file() {
    for (kilobytes, file) in [(1, "config.toml"), (64, "map.bfmap")] {
        let run = Run::new();
        with_room_for(kilobytes, &run.command(sample(), ""))
            .assert(1, &[file, "File too large", "has room"]);
        let left = std::fs::read_dir(&run.path).unwrap().map(|entry| entry.unwrap().file_name());
        assert!(
            left.into_iter()
                .all(|name| name != file && !name.to_string_lossy().ends_with("partial"))
        );
        if kilobytes > 1 {
            run.assert_consistent();
        }
    }
}

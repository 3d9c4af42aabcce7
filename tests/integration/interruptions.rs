//! Signals, limits and inputs that vanish. Earlier results survive, and nothing half-made stays.

use crate::common::program::{Ended, Run, bundleflow};
use crate::common::waiting::eventually;
use crate::common::{assert_says, sample};
use bundleflow::geometry::Size;
use bundleflow::image::{Image, write_colour, write_depth};
use bundleflow::output::RunFolder;
use bundleflow::source::{self, SourceError};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// `command`, under the flags of the shell's `ulimit`.
fn limited(limit: &str, command: &Command) -> Ended {
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(format!("ulimit {limit}; exec \"$@\"")).arg("sh");
    Ended::of(shell.arg(command.get_program()).args(command.get_args()))
}

fn start(command: &mut Command) -> Child {
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn signal(child: Child, name: &str) -> Ended {
    let line = format!("kill -{name} {}", child.id());
    assert!(Command::new("sh").arg("-c").arg(line).status().unwrap().success());
    child.wait_with_output().unwrap().into()
}

fn names_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into());
    let mut names: Vec<_> = entries.collect();
    names.sort();
    names
}

/// Lists the sample's first frame many times over, so that no command on it ends soon.
fn long_recording() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (from, to) in [("rgb/2.733333.jpg", "rgb"), ("depth/2.733333.png", "depth")] {
        let name = format!("{to}.image");
        fs::copy(sample().join(from), folder.path().join(&name)).unwrap();
        let rows = (0..50_000).map(|frame| format!("{:.3} {name}\n", f64::from(frame) / 25.0));
        fs::write(folder.path().join(format!("{to}.txt")), rows.collect::<String>()).unwrap();
    }
    fs::copy(sample().join("calibration.toml"), folder.path().join("calibration.toml")).unwrap();
    folder
}

/// A folder of one black frame.
fn black_recording(size: Size) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    write_colour(path("frame-000000.color.png"), &Image::filled(size, [0; 3])).unwrap();
    write_depth(path("frame-000000.depth.png"), &Image::filled(size, 0)).unwrap();
    let [cx, cy] = [size.width / 2, size.height / 2];
    fs::write(path("K.txt"), format!("{cx} 0 {cx}\n0 {cx} {cy}\n0 0 1\n")).unwrap();
    folder
}

#[test]
fn convert_leaves_the_old_file_alone_on_a_full_disk_and_when_interrupted() {
    let scratch = tempfile::tempdir().unwrap();
    let file = scratch.path().join("scan.mcap");
    fs::write(&file, "precious").unwrap();
    let input = long_recording();
    for out in [&file, &scratch.path().join("folder")] {
        let mut convert = bundleflow();
        convert.arg("convert").arg(input.path()).arg(out).arg("--force");
        limited("-f 20", &convert).assert(1, &["is left as it was"]);
        assert_eq!(names_in(scratch.path()), [Path::new("scan.mcap")]);
        let child = start(&mut convert);
        assert!(eventually(|| names_in(scratch.path()).len() > 1));
        signal(child, "INT").assert(130, &[]);
        assert_eq!(names_in(scratch.path()), [Path::new("scan.mcap")]);
    }
    assert_eq!(fs::read(&file).unwrap(), b"precious");
}

#[test]
fn an_interrupted_export_leaves_no_partial_file() {
    let scratch = tempfile::tempdir().unwrap();
    let run = Run::of(&sample(), "");
    let mut export = bundleflow();
    export.arg("export").arg(&run.path).arg("--from").arg(sample());
    let child =
        start(export.arg("--mesh").arg(scratch.path().join("a.ply")).args(["--voxel", "0.008"]));
    assert!(eventually(|| !names_in(scratch.path()).is_empty()));
    signal(child, "INT");
    // On a loaded machine, the signal may come only when the file is whole.
    let left = names_in(scratch.path());
    assert!(left.is_empty() || left == [Path::new("a.ply")], "{left:?}");
}

#[test]
fn force_keeps_the_earlier_run_until_the_new_one_has_a_pose() {
    let run = Run::of(&sample(), "--frames ..5");
    let contents = || {
        Vec::from_iter(
            names_in(&run.path).iter().map(|name| fs::read(run.path.join(name)).unwrap()),
        )
    };
    let before = contents();
    run.replay(black_recording(Size::new(160, 120)).path(), "--force").assert(1, &["earlier run"]);
    assert!(contents() == before);
    let other = Run::of(&sample(), "--frames 20..22");
    let black = black_recording(Size::new(288, 216));
    let mut continued = run.command(black.path(), "--force");
    Ended::of(continued.args(["--intrinsics", "236,236,144,108", "--map"]).arg(&other.path))
        .assert(1, &["earlier run"]);
    assert!(contents() == before);
    let map = || fs::read(run.path.join("map.bfmap")).unwrap();
    let earlier_map = map();
    limited("-f 40", &run.command(&sample(), "--frames ..4 --force")).assert(1, &["too large"]);
    assert!(map() == earlier_map);
    run.replay(&sample(), "--frames ..3 --force").assert(0, &[]);
    assert_eq!(run.count("frames"), 3);
}

#[test]
fn an_input_that_vanishes_is_a_failure_and_the_poses_so_far_are_kept() {
    let input = long_recording();
    let run = Run::new();
    let child = start(&mut run.command(input.path(), ""));
    assert!(eventually(|| run.live_poses_written() > 2));
    fs::remove_file(input.path().join("depth.image")).unwrap();
    Ended::from(child.wait_with_output().unwrap()).assert(1, &["was deleted or changed"]);
    assert!(run.trajectory("trajectory.txt").poses().len() > 2);
}

#[test]
fn a_bag_that_is_cut_while_it_is_read_says_so() {
    let scratch = tempfile::tempdir().unwrap();
    let file = scratch.path().join("scan.mcap");
    Ended::of(bundleflow().arg("convert").arg(sample()).arg(&file)).assert(0, &[]);
    let mut source = source::open(&file, &Default::default()).unwrap();
    fs::File::options().write(true).open(&file).unwrap().set_len(1000).unwrap();
    let mut errors = std::iter::from_fn(|| source.next_frame()).filter_map(|f| f.decode().err());
    assert!(matches!(errors.next(), Some(SourceError::Changed(_))));
}

#[test]
fn the_limits_of_memory_and_of_file_size_give_a_message() {
    let large = black_recording(Size::new(3840, 2160));
    let run = Run::new();
    let replay = run.command(large.path(), "--backend cpu --threads 1");
    limited("-v 400000", &replay).assert(1, &["out of memory", "ulimit -v"]);
    let run = Run::new();
    limited("-f 20", &run.command(&sample(), "--frames ..5")).assert(1, &["too large"]);
}

#[test]
fn a_folder_in_use_is_refused_and_a_killed_run_points_to_its_live_poses() {
    let input = long_recording();
    let run = Run::new();
    let child = start(&mut run.command(input.path(), ""));
    assert!(eventually(|| run.live_poses_written() > 2));
    for flags in ["", "--force"] {
        run.replay(&sample(), flags).assert(1, &["in use"]);
    }
    assert_says(&RunFolder::check(&run.path, true).unwrap_err().to_string(), &["in use"]);
    signal(child, "KILL");
    let mut eval = bundleflow();
    eval.arg("eval").arg(run.path.join("trajectory.txt")).arg(sample().join("groundtruth.txt"));
    Ended::of(&mut eval).assert(1, &["was killed", "trajectory_live.txt"]);
    run.replay(&sample(), "--frames ..3 --force").assert(0, &[]);
}

#[test]
fn convert_goes_on_after_a_hangup_under_nohup_and_spares_a_file_with_a_like_name() {
    let scratch = tempfile::tempdir().unwrap();
    let [file, alike] = ["a.mcap", "a.mcap.partial"].map(|name| scratch.path().join(name));
    fs::write(&alike, "precious").unwrap();
    let mut nohup = Command::new("nohup");
    let child =
        start(nohup.arg(bundleflow().get_program()).arg("convert").arg(sample()).arg(&file));
    assert!(eventually(|| names_in(scratch.path()).len() > 1));
    signal(child, "HUP").assert(0, &[]);
    assert!(file.exists() && fs::read(alike).unwrap() == b"precious");
}

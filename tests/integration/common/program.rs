//! Running the binary, and reading its output files.

use bundleflow::eval::Trajectory;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

/// The binary under test.
pub fn bundleflow() -> Command {
    let given = std::env::var_os("BUNDLEFLOW_BIN").map(|path| std::path::absolute(path).unwrap());
    let mut command = Command::new(given.unwrap_or(env!("CARGO_BIN_EXE_bundleflow").into()));
    // Otherwise each test would open a window on a desktop.
    command.env_remove("DISPLAY").env_remove("WAYLAND_DISPLAY");
    command
}

/// A subcommand on the backend under test, unless `flags` name another.
pub fn subcommand(name: &str, flags: &str) -> Command {
    let mut command = bundleflow();
    command.arg(name).args(flags.split_whitespace());
    if !flags.contains("--backend") {
        command.args(["--backend", super::backend_name()]);
    }
    command
}

/// What a process printed, and how it ended.
#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ended {
    fn from(output: Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!stderr.contains("panicked"), "{stderr}");
        Self { status: output.status.code(), stdout, stderr }
    }
}

impl Ended {
    /// Runs `command` to its end.
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    /// Asserts this exit status, and each of `words` on standard error.
    #[track_caller]
    pub fn assert(self, status: i32, words: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        for word in words {
            assert!(self.stderr.contains(word), "`{word}` is not in: {}", self.stderr);
        }
        self
    }
}

/// A row of `frames.csv`, by column name.
pub type Row = HashMap<String, String>;

/// A temporary folder for one run's `--out`.
pub struct Run {
    pub path: PathBuf,
    _parent: tempfile::TempDir,
}

impl Run {
    /// Chooses a path, but does not create the folder.
    pub fn new() -> Self {
        let parent = tempfile::tempdir().unwrap();
        Self { path: parent.path().join("run"), _parent: parent }
    }

    /// A replay that must succeed.
    #[track_caller]
    pub fn of(recording: &Path, flags: &str) -> Self {
        let run = Self::new();
        run.replay(recording, flags).assert(0, &[]);
        run
    }

    pub fn command(&self, recording: &Path, flags: &str) -> Command {
        let mut command = subcommand("replay", flags);
        command.arg(recording).arg("--headless").arg("--out").arg(&self.path);
        command
    }

    pub fn replay(&self, recording: &Path, flags: &str) -> Ended {
        Ended::of(&mut self.command(recording, flags))
    }

    pub fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path.join(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn trajectory(&self, name: &str) -> Trajectory {
        Trajectory::read(self.path.join(name)).unwrap()
    }

    /// How many poses a run that is under way has written so far.
    pub fn live_poses_written(&self) -> usize {
        let text = fs::read_to_string(self.path.join("trajectory_live.txt")).unwrap_or_default();
        text.lines().filter(|line| !line.starts_with('#')).count()
    }

    pub fn report(&self) -> serde_json::Value {
        serde_json::from_str(&self.text("report.json")).unwrap()
    }

    /// An integer from `report.json`.
    pub fn count(&self, key: &str) -> usize {
        self.report()[key].as_u64().unwrap_or_else(|| panic!("the report has no {key}")) as usize
    }

    pub fn rows(&self) -> Vec<Row> {
        let mut reader = csv::Reader::from_path(self.path.join("frames.csv")).unwrap();
        reader.deserialize().map(Result::unwrap).collect()
    }

    /// The positions of the frames whose state is one of `states`.
    pub fn frames_in(&self, states: &[&str]) -> Vec<usize> {
        let rows = self.rows().into_iter().filter(|row| states.contains(&row["state"].as_str()));
        rows.map(|row| row["frame"].parse().unwrap()).collect()
    }

    /// The positions of the frames whose pose was measured.
    pub fn measured(&self) -> Vec<usize> {
        self.frames_in(&["tracked", "weak", "origin", "unlocalised", "suspect"])
    }

    /// Asserts that `report.json`, `frames.csv` and the trajectories agree in their counts.
    #[track_caller]
    pub fn assert_consistent(&self) {
        let measured = self.measured().len();
        assert_eq!(self.trajectory("trajectory_live.txt").poses().len(), measured);
        let segments = self.report()["segments"].as_array().unwrap().clone();
        let lone =
            segments.iter().filter(|frames| **frames == 1 && self.count("frames") > 1).count();
        let mut frames = measured - lone;
        assert_eq!(self.count("tracked"), frames);
        for state in ["predicted", "lost", "skipped", "dropped"] {
            let counted_too = if state == "lost" { lone } else { 0 };
            assert_eq!(self.count(state), self.frames_in(&[state]).len() + counted_too, "{state}");
            frames += self.count(state);
        }
        assert_eq!((self.count("frames"), self.rows().len()), (frames, frames));
        let largest = self.report()["segments"][0].as_u64().unwrap_or(0) as usize;
        assert_eq!(self.trajectory("trajectory.txt").poses().len(), largest);
    }
}

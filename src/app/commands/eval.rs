//! `eval`: scores one or more trajectories against a reference.

mod plot;

use crate::app::paths::{RECORDING_EXTENSIONS, has_extension};
use crate::app::terminal::print;
use anyhow::Context;
use bundleflow::eval::{Evaluation, MAX_DIFF_S, Statistics, Trajectory, evaluate};
use bundleflow::geometry::Stamp;
use bundleflow::source;
use std::path::{Path, PathBuf};

// Only the last positional argument may repeat, or no flag could stand between two of them.
#[derive(clap::Args)]
#[command(override_usage = "bundleflow eval [OPTIONS] <ESTIMATE>... <REFERENCE>")]
pub struct Args {
    /// A trajectory in TUM format, or the folder of a run; several are compared in one table
    estimate: PathBuf,
    /// After any further estimates, one trajectory in TUM format, or a recording with reference poses
    #[arg(required = true, value_name = "REFERENCE")]
    rest: Vec<PathBuf>,
    /// Print the figures as JSON: an object, or for several estimates an array of them
    #[arg(long)]
    json: bool,
    /// The largest difference of time stamps at which two poses are associated
    #[arg(long, value_name = "SECONDS", default_value_t = MAX_DIFF_S, value_parser = parse_seconds)]
    max_diff: f64,
    /// Draw the paths, and the error over time, into a .svg or .png file
    #[arg(long, value_name = "FILE", value_parser = plot::PlotFile::parse)]
    plot: Option<plot::PlotFile>,
    /// Replace that file if it is there
    #[arg(long, requires = "plot")]
    force: bool,
}

#[derive(serde::Serialize)]
struct Scores {
    /// The estimate as it was given, if it is one of several.
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<String>,
    #[serde(flatten)]
    evaluation: Evaluation,
    /// Present when the reference is a recording.
    #[serde(flatten)]
    frames: Option<FrameCounts>,
}

#[derive(serde::Serialize)]
struct FrameCounts {
    frames: usize,
    frames_with_pose: usize,
}

fn parse_seconds(text: &str) -> Result<f64, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..f64::INFINITY).contains(seconds));
    seconds.ok_or("give zero or more seconds, such as 0.02")
}

fn is_recording(path: &Path) -> bool {
    path.is_dir() || has_extension(path, RECORDING_EXTENSIONS)
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (reference, others) = args.rest.split_last().expect("clap requires one");
    let paths = || [&args.estimate].into_iter().chain(others);
    let estimates = paths().map(|path| read_estimate(path));
    let estimates = estimates.collect::<anyhow::Result<Vec<_>>>()?;
    let (reference, stamps) = read_reference(reference)?;
    let score = |(path, estimate): (&PathBuf, &Trajectory)| {
        let run = (estimates.len() > 1).then(|| path.display().to_string());
        let evaluation = match (evaluate(estimate, &reference, args.max_diff), &run) {
            (evaluation, Some(run)) => evaluation.with_context(|| run.clone())?,
            (evaluation, None) => evaluation?,
        };
        let frames = stamps.as_ref().map(|stamps| FrameCounts {
            frames: stamps.len(),
            frames_with_pose: estimate.frames_with_pose(stamps),
        });
        Ok(Scores { run, evaluation, frames })
    };
    let all = paths().zip(&estimates).map(score).collect::<anyhow::Result<Vec<_>>>()?;

    let text = match (&all[..], args.json) {
        ([one], true) => serde_json::to_string_pretty(one)?,
        ([one], false) => table(one),
        (_, true) => serde_json::to_string_pretty(&all)?,
        (_, false) => comparison(&all),
    };
    print(&(text + "\n"))?;
    let runs = all.iter().map(|own| (own.run.as_deref().unwrap_or("estimate"), &own.evaluation));
    args.plot.map_or(Ok(()), |target| target.write(&Vec::from_iter(runs), args.force))
}

fn read_estimate(path: &Path) -> anyhow::Result<Trajectory> {
    let path = if path.is_dir() { path.join("trajectory.txt") } else { path.into() };
    let live = path.with_file_name("trajectory_live.txt");
    anyhow::ensure!(
        path.exists() || !path.ends_with("trajectory.txt") || !live.exists(),
        "{} is absent, so the run was killed or is still going; its poses so far are in {}, which \
         can be scored in its place",
        path.display(),
        live.display()
    );
    let estimate = Trajectory::read(&path)?;
    if std::fs::read_to_string(&path).is_ok_and(|text| text.contains("\n# segment ")) {
        eprintln!(
            "warning: {} changes its frame of reference at each `# segment` line, so one alignment cannot fit it",
            path.display()
        );
    }
    Ok(estimate)
}

/// A recording also gives the stamps of its frames.
fn read_reference(path: &Path) -> anyhow::Result<(Trajectory, Option<Vec<Stamp>>)> {
    if !is_recording(path) {
        return Ok((Trajectory::read(path)?, None));
    }
    let reference = source::reference(path);
    anyhow::ensure!(
        reference.is_ok() || !path.join("trajectory_live.txt").is_file(),
        "{0} is a run, but the last path is the reference; add a recording, or give {0}/trajectory.txt",
        path.display()
    );
    let reference = reference?.with_context(|| {
        format!("{}: has no reference poses; give a TUM trajectory file instead", path.display())
    })?;
    // The poses can be scored even where the images have been deleted.
    let stamps = source::frame_stamps(path)
        .inspect_err(|error| eprintln!("warning: frames are not counted: {error}"));
    Ok((reference, stamps.ok()))
}

/// A row for each run. Coverage stands beside the errors, since a run that lost half its frames may have the lowest.
fn comparison(all: &[Scores]) -> String {
    let heads = ["ATE cm", "max cm", "RPE cm", "turn deg", "matched", "coverage", "frames"];
    let row = |Scores { run, evaluation, frames }: &Scores| {
        let figure = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.4}"));
        let cells = [
            figure(Some(100.0 * evaluation.ate_m.rmse)),
            figure(Some(100.0 * evaluation.ate_m.max)),
            figure(evaluation.rpe_m.map(|own| 100.0 * own.rmse)),
            figure(evaluation.turn_error_deg.map(|own| own.rmse)),
            format!("{}/{}", evaluation.matched, evaluation.poses),
            format!("{:.1}%", 100.0 * evaluation.coverage),
            frames
                .as_ref()
                .map_or("-".into(), |own| format!("{}/{}", own.frames_with_pose, own.frames)),
        ];
        (cells, run.clone().unwrap_or_default())
    };
    let rows = std::iter::once((heads.map(String::from), "run".into())).chain(all.iter().map(row));
    let lines = rows.map(|(cells, run)| {
        format!("{} {run}\n", cells.map(|cell| format!("{cell:>11} ")).concat())
    });
    let step = all[0].evaluation.rpe_step;
    lines.collect::<String>()
        + &format!("ATE, RPE and turn error are root mean squares, the last two over {step} poses")
}

fn table(Scores { evaluation, frames, .. }: &Scores) -> String {
    let step = evaluation.rpe_step;
    let row = |name: String, errors: Option<Statistics>, scale: f64| match errors {
        Some(Statistics { rmse, mean, median, max, .. }) => {
            let cells = [rmse, mean, median, max].map(|value| format!(" {:9.4}", value * scale));
            format!("{name:<32}{}", cells.concat())
        }
        None => format!("{name:<32} needs more than {step} poses"),
    };
    let mut lines = vec![
        format!("{:<32} {:>9} {:>9} {:>9} {:>9}", "", "rmse", "mean", "median", "max"),
        row("ATE (cm)".into(), Some(evaluation.ate_m), 100.0),
        row(format!("RPE over {step} poses (cm)"), evaluation.rpe_m, 100.0),
        row(format!("Turn error over {step} poses (deg)"), evaluation.turn_error_deg, 1.0),
        format!(
            "{} of {} poses have a reference, and cover {:.1}% of its duration",
            evaluation.matched,
            evaluation.poses,
            evaluation.coverage * 100.0
        ),
    ];
    if let Some(FrameCounts { frames, frames_with_pose }) = frames {
        lines.push(format!("{frames_with_pose} of {frames} frames have a pose"));
    }
    lines.join("\n")
}

//! `eval`: scores a trajectory against a reference.

mod plot;

use crate::app::paths::{RECORDING_EXTENSIONS, has_extension};
use crate::app::terminal::print;
use anyhow::Context;
use bundleflow::eval::{Evaluation, MAX_DIFF_S, Statistics, Trajectory, evaluate};
use bundleflow::source;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// A trajectory in TUM format, or the folder of a run
    estimate: PathBuf,
    /// A trajectory in TUM format, or a recording with reference poses
    reference: PathBuf,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    /// The largest difference of time stamps at which two poses are associated
    #[arg(long, value_name = "SECONDS", default_value_t = MAX_DIFF_S, value_parser = parse_seconds)]
    max_diff: f64,
    /// Draw both paths, and the error over time, into a .svg or .png file
    #[arg(long, value_name = "FILE", value_parser = plot::PlotFile::parse)]
    plot: Option<plot::PlotFile>,
    /// Replace that file if it is there
    #[arg(long, requires = "plot")]
    force: bool,
}

#[derive(serde::Serialize)]
struct Scores {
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

fn is_recording(path: &std::path::Path) -> bool {
    path.is_dir() || has_extension(path, RECORDING_EXTENSIONS)
}

pub fn run(mut args: Args) -> anyhow::Result<()> {
    if args.estimate.is_dir() {
        args.estimate.push("trajectory.txt");
    }
    let live = args.estimate.with_file_name("trajectory_live.txt");
    anyhow::ensure!(
        args.estimate.exists() || !args.estimate.ends_with("trajectory.txt") || !live.exists(),
        "{} is absent, so the run was killed or is still going; its poses so far are in {}, which \
         can be scored in its place",
        args.estimate.display(),
        live.display()
    );
    let estimate = Trajectory::read(&args.estimate)?;
    if std::fs::read_to_string(&args.estimate).is_ok_and(|text| text.contains("\n# segment ")) {
        eprintln!(
            "warning: the estimate changes its frame of reference at each `# segment` line, so one alignment cannot fit it"
        );
    }
    let (reference, frames) = if is_recording(&args.reference) {
        let reference = source::reference(&args.reference)?.with_context(|| {
            let recording = args.reference.display();
            format!("{recording}: has no reference poses; give a TUM trajectory file instead")
        })?;
        // The poses can be scored even where the images have been deleted.
        let stamps = source::frame_stamps(&args.reference)
            .inspect_err(|error| eprintln!("warning: frames are not counted: {error}"));
        let frames = stamps.ok().map(|stamps| FrameCounts {
            frames: stamps.len(),
            frames_with_pose: estimate.frames_with_pose(&stamps),
        });
        (reference, frames)
    } else {
        (Trajectory::read(&args.reference)?, None)
    };
    let scores = Scores { evaluation: evaluate(&estimate, &reference, args.max_diff)?, frames };

    let text = if args.json { serde_json::to_string_pretty(&scores)? } else { table(&scores) };
    print(&(text + "\n"))?;
    args.plot.map_or(Ok(()), |target| target.write(&scores.evaluation, args.force))
}

fn table(Scores { evaluation, frames }: &Scores) -> String {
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

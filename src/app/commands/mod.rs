//! The command line, with a file for each subcommand.
//!
//! Results go to standard output, progress and warnings to standard error. The exit status is 0
//! when done, 1 on failure and 2 for bad usage.

mod bench;
mod convert;
mod demo;
mod doctor;
mod eval;
mod export;
mod flow;
mod help;
mod info;
mod input_images;
mod live;
mod merge;
mod record;
mod replay;
mod scene_flow;
mod stereo;
mod synth;
#[cfg(all(test, feature = "gui"))]
mod tests;
mod view;

use super::flags::TrackingFlags;
use super::launch::{RunFlags, can_open_window, launch};
use super::terminal::print;
use super::usage::BadUsage;
use super::{interrupt, limits, logging};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use std::process::ExitCode;

#[derive(Parser)]
#[command(about)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Track a generated room with a moving figure; needs no file
    Demo(TrackingFlags),
    /// Track a recording
    Replay(replay::Args),
    /// Track a RealSense camera
    Live(live::Args),
    /// Write a RealSense camera's streams to an MCAP file
    Record(record::Args),
    /// Check the GPU, the camera SDK and the cameras, and say what to do about any that is missing
    Doctor,
    /// Estimate the disparity or the depth of a rectified stereo pair
    Stereo(stereo::Args),
    /// Estimate the optical flow between two images
    Flow(flow::Args),
    /// Estimate the scene flow (3D motion) between two RGB-D frames
    SceneFlow(scene_flow::Args),
    /// Time tracking and its parts
    Bench(bench::Args),
    /// Print every setting with its default and its explanation
    Config,
    /// Score a trajectory against a reference: ATE, RPE, and rotational RPE ("turn error")
    Eval(eval::Args),
    /// Make a cloud, a mesh, posed photos or a Nav2 map of a run, or convert its trajectory
    Export(export::Args),
    /// Open a finished run's surface and path in the window
    View(view::Args),
    /// Join two maps that overlap
    Merge(merge::Args),
    /// Describe a recording: its streams, frames, gaps and calibration
    Info(info::Args),
    /// Rewrite a recording as an MCAP file or a TUM folder
    Convert(convert::Args),
    /// Write a generated scene as a recording, with its ground truth
    Synth(synth::Args),
    /// Print the script with which a shell completes commands and flags
    Completions { shell: clap_complete::Shell },
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Demo(args) => demo::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Live(args) => live::run(args),
        Command::Record(args) => record::run(args),
        Command::Doctor => doctor::run(),
        Command::Stereo(args) => stereo::run(args),
        Command::Flow(args) => flow::run(args),
        Command::SceneFlow(args) => scene_flow::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Config => print(bundleflow::pipeline::Settings::DEFAULT_TOML),
        Command::Eval(args) => eval::run(args),
        Command::Export(args) => export::run(args),
        Command::View(args) => view::run(args),
        Command::Merge(args) => merge::run(args),
        Command::Info(args) => info::run(args),
        Command::Convert(args) => convert::run(args),
        Command::Synth(args) => synth::run(args),
        Command::Completions { shell } => help::completions(shell, self::command()),
    }
}

fn command() -> clap::Command {
    help::with_examples(Cli::command())
}

pub fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&command().get_matches()).unwrap_or_else(|error| error.exit());
    limits::survive_file_size_limit();
    let set_up = || logging::install().and_then(|()| interrupt::install());
    let result = match cli.command {
        Some(command) => set_up().and_then(|()| run(command)),
        None if can_open_window() => set_up().and_then(|()| launch(None, RunFlags::default())),
        None => {
            eprintln!("{}", command().render_help());
            return ExitCode::from(2);
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", super::hints::error(&error));
            ExitCode::from(if error.is::<BadUsage>() { 2 } else { 1 })
        }
    }
}

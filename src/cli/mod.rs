//! The command line, with a file for each subcommand. It uses only the library's public API.
//!
//! Results go to standard output, progress and warnings to standard error. The exit status is 0
//! when done, 1 on failure and 2 for bad usage.

mod eval;
mod synth;

use clap::{Parser, Subcommand};
use std::process::ExitCode;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Score a trajectory against a reference
    Eval(eval::Args),
    /// Write a generated scene as a recording, with its truth
    Synth(synth::Args),
}

/// Marks an error as a fault of the command line, for the exit status.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadUsage(String);

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Eval(args) => eval::run(args),
        Command::Synth(args) => synth::run(args),
    }
}

pub fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(if error.is::<BadUsage>() { 2 } else { 1 })
        }
    }
}

//! The `bundleflow` command.

// A module imports only from the library, and from those above it.
mod job;

#[cfg(feature = "gui")]
mod ui;

mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}

//! The `bundleflow` command.

/// Shadows the standard macro, which would tear a progress bar and panic on a closed pipe. This one
/// also puts flags in place of the library's names.
macro_rules! eprintln {
($($arguments:tt)*) => {
$crate::app::terminal::print_to_stderr(&$crate::app::hints::with_flags(&format!($($arguments)*)))
    };
}

mod app;

fn main() -> std::process::ExitCode {
    app::commands::main()
}

//! The `bundleflow` command.

/// Shadows the standard macro, which would tear a progress bar and panic on a closed pipe.
macro_rules! eprintln {
    ($($arguments:tt)*) => {
        $crate::app::terminal::print_to_stderr(&format!($($arguments)*))
    };
}

mod app;

fn main() -> std::process::ExitCode {
    app::commands::main()
}

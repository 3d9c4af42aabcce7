//! The `bundleflow` command.

/// Unlike the standard one, this puts flags in place of the library's names, and does not panic
/// when the reader has gone, so a run is still saved.
macro_rules! eprintln {
    ($($words:tt)*) => {{
        let line = $crate::app::hints::with_flags(&format!($($words)*)) + "\n";
        _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}

mod app;

fn main() -> std::process::ExitCode {
    app::commands::main()
}

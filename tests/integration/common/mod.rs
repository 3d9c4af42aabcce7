//! What the tests share. These environment variables configure them:
//!
//! - `BUNDLEFLOW_TEST_BACKEND`: `cpu` (the default) or `cuda`, for every end-to-end test.
//! - `BUNDLEFLOW_BIN`: the binary to test, when the tests were built on another machine.
//! - `BUNDLEFLOW_DATA`: the folder of real data, for the `real_` tests.
//! - `BUNDLEFLOW_FUZZ`: how many times as many mutations to try.

pub mod capture;
pub mod edited;
pub mod mutate;
pub mod program;
pub mod scripted;
pub mod tracked;
pub mod waiting;

use bundleflow::vision::Backend;
use std::path::{Path, PathBuf};

/// The backend under test, as `--backend` takes it.
pub fn backend_name() -> &'static str {
    match std::env::var("BUNDLEFLOW_TEST_BACKEND").as_deref() {
        Ok("cuda") => "cuda",
        Ok("cpu" | "") | Err(_) => "cpu",
        Ok(other) => panic!("BUNDLEFLOW_TEST_BACKEND is `{other}`, but must be cpu or cuda"),
    }
}

/// The backend under test.
pub fn backend() -> Backend {
    if backend_name() == "cuda" { Backend::cuda().unwrap() } else { Backend::cpu() }
}

/// A path in the real data.
pub fn real_data(path: &str) -> PathBuf {
    let data = std::env::var_os("BUNDLEFLOW_DATA").expect("set BUNDLEFLOW_DATA");
    let path = Path::new(&data).join(path);
    path.canonicalize().unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The sample recording. Tests run in the checkout's root, wherever they were built.
pub fn sample() -> PathBuf {
    Path::new("recordings/sample").canonicalize().expect("run the tests in the checkout's root")
}

#[track_caller]
pub fn assert_says(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "`{word}` is not in: {text}");
    }
}

/// Holds an error on real data to 1.15 times `figure`, which is what the manual gives for it on the
/// worse backend. Switching off the rolling-shutter correction costs more than that margin.
#[track_caller]
pub fn assert_near_figure(error: f64, figure: f64) {
    assert!(error <= 1.15 * figure, "{error:.3} is over 1.15 times the documented {figure}");
}

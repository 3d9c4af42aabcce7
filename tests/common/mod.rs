//! What the tests share. Three environment variables steer them:
//!
//! - `BUNDLEFLOW_TEST_BACKEND`: `cpu` (the default) or `cuda`, for every end-to-end test.
//! - `BUNDLEFLOW_BIN`: the binary to test, when the tests were built on another machine.
//! - `BUNDLEFLOW_DATA`: the folder of real data, for the `real_` tests.

#![allow(dead_code, reason = "each test binary uses only a part")]

pub mod tracked;

use bundleflow::vision::Backend;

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

//! The interface between the window, which requests and observes runs, and `launch`, which runs them.

#![cfg_attr(not(feature = "gui"), allow(dead_code, reason = "only the window reads these"))]

mod observer;
mod request;

pub use observer::{ObservedSource, RunObserver, RunStart};
pub use request::{Input, RunRequest, StoppedBeforeStart};
#[cfg(feature = "gui")]
pub use request::{Retry, Runner};

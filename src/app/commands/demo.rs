//! `demo`: tracks the generated room.

use crate::app::flags::TrackingFlags;
use crate::app::job::Input;
use crate::app::launch::{RunFlags, launch};

pub fn run(tracking: TrackingFlags) -> anyhow::Result<()> {
    launch(Some(Input::Demo), RunFlags { tracking, ..RunFlags::default() })
}

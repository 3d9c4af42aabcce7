//! `replay`: tracks a recording.

use crate::app::flags::{TopicFlags, TrackingFlags};
use crate::app::job::Input;
use crate::app::launch::{RunFlags, launch};
use std::path::PathBuf;

#[derive(clap::Args)]
#[group(id = "replay")]
pub struct Args {
    /// A .bag, .db3, .mcap, .mkv or .sens file, or a folder of images
    recording: PathBuf,
    #[command(flatten)]
    tracking: TrackingFlags,
    #[command(flatten)]
    bag: TopicFlags,
}

impl Args {
    pub fn into_parts(self) -> (Input, RunFlags) {
        let Self { recording, tracking, bag } = self;
        (Input::Recording(recording), RunFlags { tracking, bag, ..RunFlags::default() })
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (input, flags) = args.into_parts();
    launch(Some(input), flags)
}

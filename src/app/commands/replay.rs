//! `replay`: tracks a recording.

use super::launch::{self, Flags};
use super::track::Attempt;
use crate::app::job::Input;
use bundleflow::source;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[group(id = "replay")]
pub struct Args {
    /// A .bag, .db3, .mcap or .sens file, or a folder of images
    recording: PathBuf,
    #[command(flatten)]
    track: super::track::Args,
    #[command(flatten)]
    bag: super::common::TopicFlags,
}

impl Args {
    pub fn into_parts(self) -> (Input, Flags) {
        (
            Input::Recording(self.recording),
            Flags { track: self.track, bag: self.bag, ..Flags::default() },
        )
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (input, flags) = args.into_parts();
    launch::run(Some(input), flags)
}

pub fn track(attempt: &Attempt, recording: &Path) -> anyhow::Result<()> {
    let Flags { track, bag, .. } = attempt.flags;
    let settings = attempt.settings()?;
    let calibration = track.common.calibration(&settings);
    let topics = bag.topics().with_stereo(settings.capture.stereo);
    let mut source = source::open_topics(recording, &calibration, &topics)?;
    let reference = source::reference(recording).unwrap_or_else(|error| {
        let warning = format!("the run will not be scored: {error}");
        eprintln!("warning: {warning}");
        attempt.watcher.iter().for_each(|watcher| watcher.note(&warning));
        None
    });
    attempt.track(source.as_mut(), reference)
}

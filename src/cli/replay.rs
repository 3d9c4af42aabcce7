//! `replay`: tracks a recording.

use bundleflow::source;
use std::path::PathBuf;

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

pub fn run(args: Args) -> anyhow::Result<()> {
    let settings = args.track.settings()?;
    let calibration = args.track.common.calibration(&settings);
    let mut source = source::open_topics(&args.recording, &calibration, &args.bag.topics())?;
    let reference = source::reference(&args.recording).unwrap_or_else(|error| {
        eprintln!("warning: the run will not be scored: {error}");
        None
    });
    args.track.track(source.as_mut(), reference.as_ref())
}

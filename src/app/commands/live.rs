//! `live`: tracks a camera.

use super::BadUsage;
use super::launch::{self, Flags};
use super::record::{self, CameraArgs, Target};
use super::track::Attempt;
use crate::app::job::{Input, Tape};
use bundleflow::source::camera::Opened;
use clap::builder::Resettable;
use std::path::PathBuf;

#[derive(clap::Args)]
#[group(id = "live")]
#[command(mut_arg("realtime", |flag| flag.hide(true)), mut_arg("speed", |flag| flag.hide(true)))]
#[command(mut_arg("force", |flag| {
    flag.requires(Resettable::Reset).help("Replace an earlier run in --out, and the files of --record and --rerun")
}))]
pub struct Args {
    /// Also write the camera's streams to this .mcap file
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    #[command(flatten)]
    track: super::track::Args,
    #[command(flatten)]
    camera: CameraArgs,
}

pub fn run(Args { record, track, camera }: Args) -> anyhow::Result<()> {
    if camera.infrared && record.is_none() && (track.headless || !launch::has_window()) {
        anyhow::bail!(BadUsage("--infrared needs --record, since tracking uses colour".into()));
    }
    launch::run(Some(Input::Camera), Flags { track, camera, record, ..Flags::default() })
}

pub fn track(attempt: &Attempt) -> anyhow::Result<()> {
    let Flags { track, camera, record, .. } = attempt.flags;
    let settings = attempt.settings()?;
    let calibration = track.common.calibration(&settings);
    let path = record.as_ref().filter(|_| attempt.first.is_some());
    let target = path.map(|path| camera.target(path, track.force)).transpose()?;
    // Before an earlier run is replaced.
    target.iter().try_for_each(|target| target.check(track.out.as_deref()))?;
    // The window has a record button.
    let opened = camera.open(
        calibration,
        settings.capture.stereo,
        target.is_some() || attempt.watcher.is_some(),
    )?;
    track_opened(attempt, opened, target.as_ref())
}

pub fn track_opened(
    attempt: &Attempt,
    opened: Opened,
    target: Option<&Target>,
) -> anyhow::Result<()> {
    let tape = Tape::new(&opened);
    let run = attempt.begin(opened.info(), None, Some(tape.clone()))?;
    let mut live = record::start(opened, &tape, target, run.voice())?;
    let tracked = run.track(&mut live, |outcome| {
        let dropped =
            tape.close().iter().map(|take| take.status.dropped as u64).reduce(|a, b| a + b);
        outcome.camera.iter_mut().for_each(|camera| camera.unrecorded = dropped);
    });
    tape.close().iter().map(record::conclude).fold(tracked, Result::and)
}

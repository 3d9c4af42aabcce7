//! `live`: tracks a camera.

use super::BadUsage;
use super::record::{self, CameraArgs};
use clap::builder::Resettable;
use std::path::PathBuf;

#[derive(clap::Args)]
#[group(id = "live")]
#[command(mut_arg("realtime", |flag| flag.hide(true)))]
#[command(mut_arg("force", |flag| {
    flag.requires(Resettable::Reset).help("Replace an earlier run in --out, and the file of --record")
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

pub fn run(args: Args) -> anyhow::Result<()> {
    let calibration = args.track.common.calibration(&args.track.settings()?);
    let target = args.record.as_ref().map(|path| args.camera.target(path, args.track.force));
    let target = target.transpose()?;
    // Before an earlier run is replaced.
    target.iter().try_for_each(|target| target.check(args.track.out.as_deref()))?;
    if args.camera.infrared && target.is_none() {
        anyhow::bail!(BadUsage("--infrared needs --record, since tracking uses colour".into()));
    }
    let opened = args.camera.open(calibration, target.is_some())?;
    let run = args.track.begin(opened.info())?;
    let (mut live, recorder) = record::start(opened, target.as_ref(), run.bar())?;
    let mut status = None;
    let tracked = run.track(&mut live, None, |outcome| {
        status = recorder.map(|recorder| recorder.finish());
        if let Some((camera, status)) = outcome.camera.as_mut().zip(status.as_ref()) {
            camera.unrecorded = Some(status.dropped as u64);
        }
    });
    let recorded = status.zip(target).map(|(status, target)| record::conclude(&status, &target));
    tracked.and(recorded.unwrap_or(Ok(())))
}

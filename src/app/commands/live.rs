//! `live`: tracks a camera.

use crate::app::flags::{CameraFlags, TrackingFlags};
use crate::app::job::Input;
use crate::app::launch::{RunFlags, can_open_window, launch};
use crate::app::usage::BadUsage;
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
    tracking: TrackingFlags,
    #[command(flatten)]
    camera: CameraFlags,
}

pub fn run(Args { record, tracking, camera }: Args) -> anyhow::Result<()> {
    let has_record_button = !tracking.headless && can_open_window();
    if camera.infrared && record.is_none() && !has_record_button {
        anyhow::bail!(BadUsage("--infrared needs --record, since tracking uses colour".into()));
    }
    launch(Some(Input::Camera), RunFlags { tracking, camera, record, ..RunFlags::default() })
}

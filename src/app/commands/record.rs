//! `record`: writes a camera's streams to a file.

use crate::app::camera::{self, CameraRecorder, RecordedFile};
use crate::app::flags::CameraFlags;
use crate::app::flags::values::parse_duration;
use crate::app::interrupt;
use crate::app::terminal::{print, progress_bar};
use anyhow::bail;
use bundleflow::output::RecorderStatus;
use bundleflow::source::{CalibrationOverride, Source};
use indicatif::{HumanBytes, ProgressStyle};
use std::path::PathBuf;
use std::time::{Duration, Instant};

#[derive(clap::Args)]
#[group(id = "recording")]
pub struct Args {
    /// The file to write, ending in .mcap
    file: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// Stop after this long [default: at Ctrl-C]
    #[arg(long, value_name = "S", value_parser = |text: &str| parse_duration(text, 1.0))]
    seconds: Option<Duration>,
    #[command(flatten)]
    camera: CameraFlags,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let target = args.camera.record_target(&args.file, args.force)?;
    target.check_writable(None)?;
    let opened = args.camera.open(CalibrationOverride::default(), false, true)?;
    eprintln!("{}, {}; Ctrl-C ends the recording", opened.info().format, opened.info().size);
    opened.info().warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    let stop = interrupt::catch();
    let bar = progress_bar(None);
    bar.set_style(ProgressStyle::with_template("{elapsed_precise} {wide_msg}")?);
    let recorder = CameraRecorder::new(&opened);
    let mut live = camera::start(opened, &recorder, Some(&target), |line| eprintln!("{line}"))?;

    let began = Instant::now();
    while !stop.is_requested() && args.seconds.is_none_or(|limit| began.elapsed() < limit) {
        let has_ended = live.wait(Duration::from_millis(50)) && live.next_frame().is_none();
        let RecorderStatus { frames, dropped, bytes_per_s, free_bytes, stopped, .. } =
            recorder.current().expect("it was started above").status;
        if has_ended || stopped.is_some() {
            break;
        }
        let free =
            free_bytes.map(|free| format!(", {} free", HumanBytes(free))).unwrap_or_default();
        let rate = HumanBytes(bytes_per_s as u64);
        bar.set_message(format!("{frames} frames, {dropped} dropped, {rate} a second{free}"));
    }
    let mut report = live.close();
    let files = recorder.close();
    bar.finish_and_clear();
    // This counts frames that the tracker was too slow for. The recorder had them all the same.
    report.overtaken = 0;
    print(&report.to_string())?;
    files.iter().try_for_each(RecordedFile::print_summary)?;
    if report.pairs == 0 && !stop.is_requested() {
        bail!("no colour image came with a depth image of the same moment");
    }
    Ok(())
}

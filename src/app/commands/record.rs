//! `record`: writes a camera's streams to a file. `live` shares its flags and its recording.

mod notices;

use super::BadUsage;
use crate::app::job::{Take, Tape};
use anyhow::{Context, bail};
use bundleflow::geometry::Size;
use bundleflow::output::{RecorderStatus, RecordingError};
use bundleflow::source::camera::{self, Event, Live, Opened, Preset, Request};
use bundleflow::source::{CalibrationOverride, Source};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use notices::Notices;
use std::fs::{self, File};
use std::io::Write;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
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
    camera: CameraArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum PresetChoice {
    Default,
    HighAccuracy,
    HighDensity,
    MediumDensity,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Camera")]
pub struct CameraArgs {
    /// Which camera, if there are several; `bundleflow doctor` lists them with their modes
    #[arg(long)]
    serial: Option<String>,
    /// The size of the colour images [default: the nearest to 640x480]
    #[arg(long, value_name = "WxH", value_parser = parse_size)]
    resolution: Option<Size>,
    /// Frames a second [default: the nearest to 30]
    #[arg(long)]
    fps: Option<NonZeroU32>,
    /// The infrared projector, which gives depth on blank surfaces
    #[arg(long, value_enum, default_value = "on")]
    emitter: Switch,
    /// The colour camera's exposure in milliseconds [default: automatic]
    #[arg(long, value_name = "MS", value_parser = |text: &str| parse_duration(text, 1e-3))]
    exposure: Option<Duration>,
    /// The infrared cameras' exposure in milliseconds [default: automatic]
    #[arg(long, value_name = "MS", value_parser = |text: &str| parse_duration(text, 1e-3))]
    depth_exposure: Option<Duration>,
    /// The camera's own tuning of depth [default: as it is]
    #[arg(long, value_enum)]
    depth_preset: Option<PresetChoice>,
    /// Record the infrared pair too
    #[arg(long)]
    pub infrared: bool,
    /// Leave the IMU out of the recording
    #[arg(long)]
    no_imu: bool,
    /// Let the SDK play a RealSense .bag in place of a camera; frames can be lost, unlike in `replay`
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["emitter", "exposure", "depth_exposure", "depth_preset"])]
    from_bag: Option<PathBuf>,
}

fn parse_size(text: &str) -> Result<Size, String> {
    let side =
        |text: &str| text.trim().parse().ok().filter(|&side: &u16| side > 0).map(usize::from);
    text.split_once(['x', 'X'])
        .and_then(|(width, height)| Some(Size::new(side(width)?, side(height)?)))
        .ok_or("give width and height, such as 848x480".into())
}

fn parse_duration(text: &str, unit_s: f64) -> Result<Duration, String> {
    let given = text.parse::<f64>().ok().and_then(|n| Duration::try_from_secs_f64(n * unit_s).ok());
    given.filter(|time| !time.is_zero()).ok_or("give a number above 0".into())
}

/// Where to record, checked before the camera is opened.
pub struct Target<'a> {
    path: &'a Path,
    force: bool,
}

impl Target<'_> {
    /// Finds out, changing nothing, whether the file can be written once `new_folder` is made.
    pub fn check(&self, new_folder: Option<&Path>) -> anyhow::Result<()> {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_default();
        let folder = absolute(self.path).with_file_name("");
        if !folder.exists() && new_folder.is_some_and(|new| absolute(new).starts_with(&folder)) {
            return Ok(());
        }
        let tried = match self.path.exists() {
            true => File::options().append(true).open(self.path).map(drop),
            false => File::create_new(self.path).and_then(|_| fs::remove_file(self.path)),
        };
        Ok(tried.map_err(|cause| RecordingError::Write { path: self.path.into(), cause })?)
    }
}

impl CameraArgs {
    pub fn target<'a>(&self, path: &'a Path, force: bool) -> anyhow::Result<Target<'a>> {
        if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("mcap")) {
            bail!(BadUsage(format!("{}: a recording's name must end in .mcap", path.display())));
        }
        let existing = path.canonicalize().ok();
        if existing.is_some()
            && existing == self.from_bag.as_ref().and_then(|p| p.canonicalize().ok())
        {
            bail!(BadUsage(format!("{} is the file being played", path.display())));
        }
        if existing.is_some() && !force {
            bail!(RecordingError::Exists(path.into()));
        }
        Ok(Target { path, force })
    }

    /// The IMU runs only for a `recording`, since tracking does not use it.
    pub fn open(
        &self,
        calibration: CalibrationOverride,
        stereo: bool,
        recording: bool,
    ) -> anyhow::Result<Opened> {
        let mut request = Request::default();
        request.stereo = stereo;
        request.serial.clone_from(&self.serial);
        (request.size, request.rate_hz) = (self.resolution, self.fps.map(NonZeroU32::get));
        (request.infrared, request.imu) = (self.infrared, recording && !self.no_imu);
        (request.colour_exposure, request.depth_exposure) = (self.exposure, self.depth_exposure);
        (request.emitter, request.calibration) = (self.emitter == Switch::On, calibration);
        request.preset = self.depth_preset.map(|preset| match preset {
            PresetChoice::Default => Preset::Default,
            PresetChoice::HighAccuracy => Preset::HighAccuracy,
            PresetChoice::HighDensity => Preset::HighDensity,
            PresetChoice::MediumDensity => Preset::MediumDensity,
        });
        Ok(camera::open(camera::realsense(self.from_bag.as_deref())?, &request)?)
    }
}

/// Starts the camera, with its streams offered to `tape` and its warnings given to `print`.
pub fn start(
    opened: Opened,
    tape: &Tape,
    target: Option<&Target>,
    print: impl FnMut(String) + Send + 'static,
) -> anyhow::Result<Live> {
    target.iter().try_for_each(|target| tape.start(target.path, target.force))?;
    let (tape, notices) = (tape.clone(), Notices::start(print).context("cannot start a thread")?);
    let say = move |line: String| notices.post(crate::app::hints::with_flags(&line));
    let live = opened.start(move |event| match event {
        Event::Raw(raw) => {
            tape.offer(raw).iter().for_each(|warning| say(format!("warning: {warning}")))
        }
        Event::Warning(warning) => say(format!("warning: {warning}")),
        Event::Reconnected(after) => {
            say(format!("the camera is back after {:.1} s", after.as_secs_f64()));
        }
        _ => {}
    })?;
    Ok(live)
}

/// The line of a closing summary. A recording that ended early is then an error.
pub fn conclude(Take { path, status }: &Take) -> anyhow::Result<()> {
    let (frames, bytes, path) = (status.frames, HumanBytes(status.bytes), path.display());
    let dropped = match status.dropped {
        0 => String::new(),
        count => format!(", {count} images or readings dropped before the disk"),
    };
    super::print(&format!("recording  {path}: {frames} frames, {bytes}{dropped}\n"))?;
    match &status.stopped {
        Some(why) => bail!("the recording stopped early, but what it holds can be read: {why}"),
        None => Ok(()),
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let target = args.camera.target(&args.file, args.force)?;
    target.check(None)?;
    let opened = args.camera.open(CalibrationOverride::default(), false, true)?;
    eprintln!("{}, {}; Ctrl-C ends the recording", opened.info().format, opened.info().size);
    opened.info().warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    let stop = super::interrupt::catch()?;
    let bar = ProgressBar::no_length();
    bar.set_style(ProgressStyle::with_template("{elapsed_precise} {wide_msg}")?);
    let (tape, above) = (Tape::new(&opened), bar.clone());
    // The camera goes on even if nobody reads this any more.
    let print = move |line: String| _ = above.suspend(|| writeln!(std::io::stderr(), "{line}"));
    let mut live = start(opened, &tape, Some(&target), print)?;

    let began = Instant::now();
    while !stop.is_requested() && args.seconds.is_none_or(|most| began.elapsed() < most) {
        let has_ended = live.wait(Duration::from_millis(50)) && live.next_frame().is_none();
        let RecorderStatus { frames, dropped, bytes_per_s, free_bytes, stopped, .. } =
            tape.current().expect("it was started above").status;
        if has_ended || stopped.is_some() {
            break;
        }
        let free =
            free_bytes.map(|free| format!(", {} free", HumanBytes(free))).unwrap_or_default();
        let rate = HumanBytes(bytes_per_s as u64);
        bar.set_message(format!("{frames} frames, {dropped} dropped, {rate} a second{free}"));
    }
    let mut report = live.close();
    let takes = tape.close();
    bar.finish_and_clear();
    // The recording branches off before that, so it has lost nothing by it.
    report.overtaken = 0;
    super::print(&report.to_string())?;
    takes.iter().try_for_each(conclude)?;
    if report.pairs == 0 && !stop.is_requested() {
        bail!("no colour image came with a depth image of the same moment");
    }
    Ok(())
}

//! `convert`: rewrites a recording as an MCAP file or a TUM folder, whole or not at all.

use crate::app::flags::RecordingFlags;
use crate::app::flags::values::parse_depth_scale;
use crate::app::paths::{check_free, lies_in};
use crate::app::terminal::{print, progress_bar};
use crate::app::usage::BadUsage;
use crate::app::whole_folder::write_whole_folder;
use anyhow::{Context, bail};
use bundleflow::eval::Trajectory;
use bundleflow::geometry::Stamp;
use bundleflow::image::RgbdImage;
use bundleflow::output::{McapWriter, TumWriter, Unfinished};
use bundleflow::pipeline::Settings;
use bundleflow::source::{
    self, PendingFrame, Raw, Source, SourceError, SourceInfo, StreamKind, measured_depths,
    rescale_depth,
};
use bundleflow::vision::{Backend, StereoDepth, StereoSettings};
use rayon::prelude::*;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// How many frames are in memory at once.
const BATCH: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: RecordingFlags,
    #[command(flatten)]
    output: OutputFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
struct OutputFlags {
    /// A file ending in .mcap, or else a new or empty folder for the TUM layout
    out: PathBuf,
    /// Replace an existing .mcap file
    #[arg(long)]
    force: bool,
    /// The format of a folder's colour images
    #[arg(long, value_name = "FORMAT", default_value = "png", value_parser = ["png", "jpg", "jpeg"])]
    colour: String,
    /// Round depth to this unit, for programs that assume 1000 or 5000 [default: keep it exact]
    #[arg(long, value_name = "UNITS_PER_METRE", value_parser = parse_depth_scale)]
    out_depth_scale: Option<f64>,
}

pub fn run(Args { input, output: args }: Args) -> anyhow::Result<()> {
    let recording = &input.recording;
    let out = &args.out;
    let to_mcap = match out.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some(other @ ("bag" | "db3" | "sens")) => {
            bail!(BadUsage(format!(".{other} cannot be written; give a .mcap file or a folder")))
        }
        extension => extension == Some("mcap"),
    };
    if lies_in(out, recording) {
        bail!(BadUsage(format!("{} is or lies in the input; write elsewhere", out.display())));
    }
    if to_mcap {
        check_free(out, args.force)?;
    }
    let mut source = input.open(&input.calibration()?)?;
    let mut info = source.info().clone();
    info.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    let reference = source::reference(recording).unwrap_or_else(|error| {
        eprintln!("warning: the reference poses are left out: {error}");
        None
    });
    anyhow::ensure!(
        info.has_colour,
        "{}: has no colour images, which both formats need",
        recording.display()
    );
    let stored = info.calibration.depth_units_per_metre;
    let units = args.out_depth_scale.unwrap_or(stored);
    info.calibration.depth_units_per_metre = units;
    let copier = FrameCopier { depth_gain: units / stored, out_of_range: AtomicUsize::new(0) };

    let written = match to_mcap {
        true => write_mcap(source.as_mut(), &info, &copier, out),
        false => write_folder(source.as_mut(), &info, &copier, &args, reference.as_ref()),
    };
    let frames = written.with_context(|| format!("{} is left as it was", out.display()))?;

    if let count @ 1.. = copier.out_of_range.into_inner() {
        eprintln!(
            "warning: {count} depth values do not fit 16 bits at that scale, and are now missing"
        );
    }
    if !to_mcap && units != 5000.0 && args.out_depth_scale.is_none() {
        eprintln!(
            "note: depth keeps its {units} units a metre; for programs that assume 5000, pass \
             --out-depth-scale 5000"
        );
    }
    let is_kept = |kind| match kind {
        StreamKind::Colour | StreamKind::Depth => true,
        StreamKind::Infrared => to_mcap && info.infrared.is_some(),
        StreamKind::Gyro | StreamKind::Accel | StreamKind::Imu => to_mcap,
        _ => false,
    };
    let left_out = info.streams.iter().filter(|stream| !is_kept(stream.kind));
    let is_calibration = |name: &&str| name.ends_with("camera_info") || *name == "/tf_static";
    let left_out: Vec<_> =
        left_out.map(|stream| &*stream.name).filter(|name| !is_calibration(name)).collect();
    if !left_out.is_empty() {
        eprintln!("note: these streams are not converted: {}", left_out.join(", "));
    }
    if info.baseline_m.is_some() {
        eprintln!("note: the stereo pair is converted to depth, with the default settings");
    }
    if to_mcap && (info.calibration.timing.is_some() || info.calibration.depth_bias_per_m.is_some())
    {
        eprintln!(
            "note: the calibration's timing and depth bias are not in the MCAP file; replay it with --calibration"
        );
    }
    if to_mcap && reference.is_some() {
        eprintln!(
            "note: the reference poses are not in the MCAP file; `eval` takes them from the input"
        );
    }
    print(&format!("wrote {} {} frames to {}\n", frames, info.size, out.display()))
}

/// Returns the number of frames.
fn write_mcap(
    source: &mut dyn Source,
    info: &SourceInfo,
    copier: &FrameCopier,
    out: &Path,
) -> anyhow::Result<usize> {
    // A link is kept, and its target replaced.
    let out = &out.canonicalize().unwrap_or(out.into());
    let partial = Unfinished::beside(out);
    let mut file = McapWriter::create(partial.path(), true, info, info.infrared)?;
    let frames = copier.copy(source, |source, batch| {
        for (stamp, image) in batch {
            write_other_streams(&mut file, source, stamp)?;
            file.write(&Raw::Colour { stamp, image: Arc::new(image.colour().clone()) })?;
            let stamp = image.depth_stamp(stamp);
            file.write(&Raw::Depth { stamp, image: Arc::new(image.depth().clone()) })?;
        }
        Ok(())
    })?;
    write_other_streams(&mut file, source, Stamp::from_nanos(i64::MAX))?;
    file.finish()?;
    partial.rename_to(out).with_context(|| format!("cannot write {}", out.display()))?;
    Ok(frames)
}

fn write_other_streams(
    file: &mut McapWriter,
    source: &mut dyn Source,
    until: Stamp,
) -> anyhow::Result<()> {
    for raw in source.take_imu(until).into_iter().flat_map(Raw::of_imu) {
        file.write(&raw)?;
    }
    while let Some(image) = source.take_infrared(until) {
        match image {
            Ok(raw) => file.write(&raw)?,
            Err(gone @ SourceError::Changed(_)) => bail!(gone),
            Err(error) => eprintln!("warning: an infrared image is left out: {error}"),
        }
    }
    Ok(())
}

/// Returns the number of frames.
fn write_folder(
    source: &mut dyn Source,
    info: &SourceInfo,
    copier: &FrameCopier,
    args: &OutputFlags,
    reference: Option<&Trajectory>,
) -> anyhow::Result<usize> {
    write_whole_folder(&args.out, |path| {
        let folder = TumWriter::create(path, &args.colour)?.with_camera(info.camera.clone());
        let frames = copier.copy(source, |_, batch| {
            Ok(batch.par_iter().try_for_each(|(stamp, image)| folder.write(*stamp, image))?)
        })?;
        folder.finish(&info.calibration, reference)?;
        Ok(frames)
    })
}

struct FrameCopier {
    /// The factor from the input's raw depth to the output's.
    depth_gain: f64,
    /// How many depth values overflowed 16 bits.
    out_of_range: AtomicUsize,
}

impl FrameCopier {
    /// Passes every readable frame to `write`, in order, and returns their number.
    fn copy(
        &self,
        source: &mut dyn Source,
        mut write: impl FnMut(&mut dyn Source, Vec<(Stamp, RgbdImage)>) -> anyhow::Result<()>,
    ) -> anyhow::Result<usize> {
        let progress = progress_bar(Some(source.info().frames.unwrap_or(0)));
        let mut count = 0;
        let min_confidence = Settings::default().depth.min_confidence;
        let mut calibration = source.info().calibration;
        calibration.depth_units_per_metre *= self.depth_gain;
        let mut stereo =
            StereoDepth::new(&Backend::cpu(), &StereoSettings::default(), &calibration);
        loop {
            let pending: Vec<_> = std::iter::from_fn(|| source.next_frame()).take(BATCH).collect();
            if pending.is_empty() {
                progress.finish_and_clear();
                return Ok(count);
            }
            progress.inc(pending.len() as u64);
            let decode = |frame: PendingFrame| {
                let convert =
                    |image: RgbdImage| self.rescaled(image.with_confident_depth(min_confidence));
                (frame.position, frame.stamp, frame.decode().map(convert))
            };
            let mut batch = Vec::new();
            for (position, stamp, image) in pending.into_par_iter().map(decode).collect::<Vec<_>>()
            {
                match image {
                    Ok(image) => batch.push((stamp, stereo.complete(image)?)),
                    Err(gone @ SourceError::Changed(_)) => bail!(gone),
                    Err(error) => eprintln!("warning: frame {position} is left out: {error}"),
                }
            }
            count += batch.len();
            write(source, batch)?;
        }
    }

    fn rescaled(&self, image: RgbdImage) -> RgbdImage {
        if self.depth_gain == 1.0 || image.pair().is_some() {
            return image;
        }
        let depth = rescale_depth(image.depth(), self.depth_gain);
        let lost = measured_depths(image.depth()).count() - measured_depths(&depth).count();
        self.out_of_range.fetch_add(lost, Ordering::Relaxed);
        RgbdImage::unregistered(image.colour().clone(), depth)
            .with_depth_delay_s(image.depth_delay_s())
    }
}

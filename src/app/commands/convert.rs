//! `convert`: rewrites a recording's frames as an MCAP file or a TUM folder.

use crate::app::flags::RecordingFlags;
use crate::app::flags::values::parse_depth_scale;
use crate::app::paths::lies_in;
use crate::app::terminal::{print, progress_bar};
use crate::app::usage::BadUsage;
use anyhow::{Context, bail};
use bundleflow::geometry::Stamp;
use bundleflow::image::RgbdImage;
use bundleflow::output::{McapWriter, TumWriter};
use bundleflow::source::{
    self, PendingFrame, Raw, Source, StreamKind, measured_depths, rescale_depth,
};
use bundleflow::vision::{Backend, StereoDepth, StereoSettings};
use rayon::prelude::*;
use std::path::PathBuf;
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
    let source = input.open(&input.calibration()?)?;
    let mut info = source.info().clone();
    info.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    let reference = source::reference(recording).unwrap_or_else(|error| {
        eprintln!("warning: the reference poses are left out: {error}");
        None
    });
    let stored = info.calibration.depth_units_per_metre;
    let units = args.out_depth_scale.unwrap_or(stored);
    info.calibration.depth_units_per_metre = units;
    let copier = FrameCopier { depth_gain: units / stored, out_of_range: AtomicUsize::new(0) };

    let stamps = if to_mcap {
        if args.force && out.is_file() {
            // The file is unlinked, since writing into it would also change its hard links.
            std::fs::remove_file(out)
                .with_context(|| format!("cannot replace {}", out.display()))?;
        }
        let mut file = McapWriter::create(out, args.force, &info, None)?;
        let stamps = copier.copy(source, |batch| {
            for (stamp, image) in batch {
                file.write(&Raw::Colour { stamp, image: Arc::new(image.colour().clone()) })?;
                let stamp = image.depth_stamp(stamp);
                file.write(&Raw::Depth { stamp, image: Arc::new(image.depth().clone()) })?;
            }
            Ok(())
        });
        let finished = file.finish();
        let stamps = stamps.and_then(|stamps| Ok(finished.map(|_| stamps)?));
        stamps.with_context(|| format!("{} is incomplete", out.display()))?
    } else {
        let folder = TumWriter::create(out, &args.colour)?.with_camera(info.camera.clone());
        let stamps = copier.copy(source, |batch| {
            Ok(batch.par_iter().try_for_each(|(stamp, image)| folder.write(*stamp, image))?)
        })?;
        folder.finish(&info.calibration, reference.as_ref())?;
        stamps
    };

    if let count @ 1.. = copier.out_of_range.into_inner() {
        eprintln!(
            "warning: {count} depth values do not fit 16 bits at that scale, and are now missing"
        );
    }
    let customary = if to_mcap { 1000.0 } else { 5000.0 };
    if (units / customary - 1.0).abs() > 1e-6 && args.out_depth_scale.is_none() {
        eprintln!(
            "note: depth keeps its {units} units a metre; for programs that assume {customary}, \
             pass --out-depth-scale {customary}"
        );
    }
    if info.streams.iter().any(|s| !matches!(s.kind, StreamKind::Colour | StreamKind::Depth)) {
        eprintln!("note: only colour and depth are converted");
    }
    if info.baseline_m.is_some() {
        eprintln!("note: the stereo pair is converted to depth, with the default settings");
    }
    if to_mcap && reference.is_some() {
        eprintln!(
            "note: the reference poses are not in the MCAP file; `eval` takes them from the input"
        );
    }
    print(&format!("wrote {} {} frames to {}\n", stamps.len(), info.size, out.display()))
}

struct FrameCopier {
    /// The factor from the input's raw depth to the output's.
    depth_gain: f64,
    /// How many depth values overflowed 16 bits.
    out_of_range: AtomicUsize,
}

impl FrameCopier {
    /// Passes every readable frame to `write`, in order, and returns their stamps.
    fn copy(
        &self,
        mut source: Box<dyn Source>,
        mut write: impl FnMut(Vec<(Stamp, RgbdImage)>) -> anyhow::Result<()>,
    ) -> anyhow::Result<Vec<Stamp>> {
        let progress = progress_bar(Some(source.info().frames.unwrap_or(0)));
        let mut stamps = Vec::new();
        let mut calibration = source.info().calibration;
        calibration.depth_units_per_metre *= self.depth_gain;
        let mut stereo =
            StereoDepth::new(&Backend::cpu(), &StereoSettings::default(), &calibration);
        loop {
            let pending: Vec<_> = std::iter::from_fn(|| source.next_frame()).take(BATCH).collect();
            if pending.is_empty() {
                progress.finish_and_clear();
                return Ok(stamps);
            }
            progress.inc(pending.len() as u64);
            let decode = |frame: PendingFrame| {
                (frame.position, frame.stamp, frame.decode().map(|image| self.rescaled(image)))
            };
            let mut batch = Vec::new();
            for (position, stamp, image) in pending.into_par_iter().map(decode).collect::<Vec<_>>()
            {
                match image {
                    Ok(image) => batch.push((stamp, stereo.complete(image)?)),
                    Err(error) => eprintln!("warning: frame {position} is left out: {error}"),
                }
            }
            stamps.extend(batch.iter().map(|&(stamp, _)| stamp));
            write(batch)?;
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

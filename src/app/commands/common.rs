//! The flags that several commands share.

use super::BadUsage;
use anyhow::Context;
use bundleflow::geometry::Intrinsics;
use bundleflow::pipeline::Settings;
use bundleflow::source::{CalibrationOverride, SourceInfo, Topics};
use bundleflow::vision::{Backend, VisionError};
use std::num::NonZeroU16;
use std::path::{Component, Path, PathBuf};

#[derive(Clone, Copy, clap::ValueEnum)]
enum BackendChoice {
    /// CUDA if this build and this machine have it, and otherwise the CPU
    Auto,
    Cpu,
    /// Never falls back to the CPU
    Cuda,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Settings")]
pub struct Common {
    /// Where the work runs
    #[arg(long, value_enum, default_value = "auto")]
    backend: BackendChoice,
    /// Threads for decoding and for the CPU backend [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU16>,
    /// A TOML file of settings, such as the config.toml of an earlier run
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Change one setting; `bundleflow config` lists them
    #[arg(long = "set", value_name = "KEY=VALUE")]
    changes: Vec<String>,
    #[command(flatten)]
    calibration: CalibrationFlags,
}

#[derive(clap::Args)]
pub struct CalibrationFlags {
    /// The camera as a pinhole, in pixels; this clears any distortion
    #[arg(long, value_name = "FX,FY,CX,CY", value_parser = parse_intrinsics, allow_hyphen_values = true)]
    intrinsics: Option<Intrinsics>,
    /// Depth units in a metre: 1000 for millimetres, 5000 for TUM
    #[arg(long, value_name = "UNITS_PER_METRE", value_parser = parse_units)]
    depth_scale: Option<f64>,
}

impl CalibrationFlags {
    /// The flags, over the calibration of `settings`.
    pub fn over(&self, settings: &Settings) -> CalibrationOverride {
        CalibrationOverride::NONE
            .with_intrinsics(self.intrinsics)
            .with_depth_units_per_metre(self.depth_scale)
            .with_calibration(settings.calibration)
    }
}

#[derive(clap::Args)]
pub struct TopicFlags {
    /// The topic of the colour images; `bundleflow info` lists them [default: by content]
    #[arg(long, alias = "color-topic", value_name = "TOPIC", help_heading = "Bags")]
    colour_topic: Option<String>,
    /// The topic of the depth images [default: by content, aligned depth first]
    #[arg(long, value_name = "TOPIC", help_heading = "Bags")]
    depth_topic: Option<String>,
}

impl TopicFlags {
    pub fn topics(&self) -> Topics {
        Topics::default()
            .with_colour(self.colour_topic.clone())
            .with_depth(self.depth_topic.clone())
    }
}

pub fn parse_units(text: &str) -> Result<f64, &'static str> {
    let units = text.parse().ok().filter(|units| (1.0..=1e7).contains(units));
    units.ok_or("give units per metre, such as 1000 for millimetres")
}

pub fn parse_intrinsics(text: &str) -> Result<Intrinsics, String> {
    let values: Result<Vec<f64>, _> = text.split(',').map(|value| value.trim().parse()).collect();
    match values.as_deref() {
        Ok(&[fx, fy, cx, cy]) if fx > 0.0 && fy > 0.0 => Ok(Intrinsics::pinhole(fx, fy, cx, cy)),
        _ => Err("give four numbers with fx and fy above 0, such as 525,525,319.5,239.5".into()),
    }
}

/// `settings`, changed by the file of `--config` if there is one.
pub fn configured(mut settings: Settings, config: Option<&Path>) -> Result<Settings, BadUsage> {
    if let Some(path) = config {
        let unusable = |error| BadUsage(format!("--config {}: {error}", path.display()));
        settings.merge_file(path).map_err(unusable)?;
    }
    Ok(settings)
}

/// The defaults, with the preset of the source's camera if there is one.
pub fn defaults_for(source: &SourceInfo) -> Settings {
    let Some((camera, (name, settings))) =
        source.camera.as_deref().and_then(|camera| Some((camera, Settings::preset(camera)?)))
    else {
        return Settings::default();
    };
    eprintln!("the {name} preset applies, for the {camera}");
    settings
}

impl Common {
    /// `settings`, changed by the file and then by each `--set`.
    pub fn apply(&self, settings: Settings) -> anyhow::Result<Settings> {
        let mut settings = configured(settings, self.config.as_deref())?;
        if !self.changes.is_empty() {
            settings.set(&self.changes).map_err(|error| BadUsage(format!("--set: {error}")))?;
        }
        Ok(settings)
    }

    pub fn calibration(&self, settings: &Settings) -> CalibrationOverride {
        self.calibration.over(settings)
    }

    pub fn backend(&self) -> anyhow::Result<Backend> {
        use_threads(self.threads)?;
        Ok(match self.backend {
            BackendChoice::Cpu => Backend::cpu(),
            BackendChoice::Cuda => Backend::cuda()?,
            BackendChoice::Auto => Backend::cuda().unwrap_or_else(|error| {
                match error {
                    VisionError::CudaNotBuilt if !Path::new("/dev/nvidiactl").exists() => {}
                    VisionError::CudaNotBuilt => {
                        eprintln!("note: this machine has an NVIDIA driver, but {error}")
                    }
                    _ => eprintln!("note: running on the CPU, since {error}"),
                }
                Backend::cpu()
            }),
        })
    }
}

pub fn use_threads(threads: Option<NonZeroU16>) -> anyhow::Result<()> {
    let Some(threads) = threads else { return Ok(()) };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.get().into());
    pool.build_global().context("cannot start the threads")
}

pub fn ends_in(path: &Path, extensions: &[&str]) -> bool {
    extensions.iter().any(|known| path.extension().is_some_and(|e| e.eq_ignore_ascii_case(known)))
}

/// Refuses an output that is also an input, or another output.
pub fn check_distinct<'a>(
    inputs: impl IntoIterator<Item = &'a PathBuf>,
    outputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<(), BadUsage> {
    let resolved = |path: &PathBuf| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    let mut taken: Vec<_> = inputs.into_iter().map(resolved).collect();
    for path in outputs {
        if taken.contains(&resolved(path)) {
            return Err(BadUsage(format!("{} is given twice: choose another", path.display())));
        }
        taken.push(resolved(path));
    }
    Ok(())
}

/// Refuses an output that is there unless it may be replaced, or that has no folder to go in.
pub fn check_free(path: &Path, replace: bool) -> anyhow::Result<()> {
    let (shown, folder) = (path.display(), path.parent().filter(|up| up != &Path::new("")));
    anyhow::ensure!(!path.is_dir(), "{shown} is a folder: give the name of a file");
    anyhow::ensure!(
        replace || !path.is_file(),
        "{shown} is already there: choose another name, or pass --force"
    );
    anyhow::ensure!(folder.is_none_or(Path::is_dir), "{shown} cannot be written: make its folder");
    Ok(())
}

/// Whether `path`, which need not exist yet, is `root` or lies under it.
pub fn lies_in(path: &Path, root: &Path) -> bool {
    // A part at a time, since `..` can lead out of a folder that is yet to be made.
    let mut reached = PathBuf::new();
    for part in std::path::absolute(path).unwrap_or_default().components() {
        match part {
            Component::ParentDir => _ = reached.pop(),
            part => reached.push(part),
        }
        reached = reached.canonicalize().unwrap_or(reached);
    }
    root.canonicalize().is_ok_and(|root| reached.starts_with(root))
}

//! The flags that choose the settings and the backend.

use super::calibration::CalibrationFlags;
use crate::app::usage::BadUsage;
use anyhow::Context;
use bundleflow::pipeline::Settings;
use bundleflow::source::{CalibrationOverride, SourceInfo};
use bundleflow::vision::{Backend, VisionError};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, clap::ValueEnum)]
enum BackendChoice {
    /// CUDA if this build and this machine have it, and otherwise the CPU
    Auto,
    Cpu,
    /// Never falls back to the CPU
    Cuda,
}

#[derive(clap::Args)]
pub struct BackendFlags {
    /// Where the work runs
    #[arg(long, value_enum, default_value = "auto")]
    backend: BackendChoice,
    /// Which of the visible CUDA devices to use
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: u32,
    /// Threads for decoding and for the CPU backend [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU16>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Settings")]
pub struct MethodFlags {
    #[command(flatten)]
    backend: BackendFlags,
    /// A TOML file of settings, such as the config.toml of an earlier run
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Change one setting; `bundleflow config` lists them
    #[arg(long = "set", value_name = "KEY=VALUE")]
    changes: Vec<String>,
}

/// Those flags, and the ones that describe a recording's camera.
#[derive(clap::Args)]
#[command(next_help_heading = "Settings")]
pub struct SettingsFlags {
    #[command(flatten)]
    methods: MethodFlags,
    #[command(flatten)]
    calibration: CalibrationFlags,
}

/// Applies the file of `--config`, if there is one.
pub fn apply_config(mut settings: Settings, config: Option<&Path>) -> Result<Settings, BadUsage> {
    if let Some(path) = config {
        let unusable = |error| BadUsage(format!("--config {}: {error}", path.display()));
        settings.merge_file(path).map_err(unusable)?;
    }
    Ok(settings)
}

/// The defaults, with the preset of the source's camera if there is one.
pub fn defaults_for(source: &SourceInfo) -> Settings {
    if let Some(camera) = source.camera.as_deref()
        && let Some((name, settings)) = Settings::preset(camera)
    {
        eprintln!("the {name} preset applies, for the {camera}");
        return settings;
    }
    Settings::default()
}

impl SettingsFlags {
    pub fn apply(&self, settings: Settings) -> anyhow::Result<Settings> {
        self.methods.apply(settings)
    }

    pub fn calibration(&self, settings: &Settings) -> CalibrationOverride {
        self.calibration.over(settings)
    }

    pub fn backend(&self) -> anyhow::Result<Backend> {
        self.methods.backend()
    }
}

impl MethodFlags {
    /// Applies the file of `--config`, and then each `--set`.
    pub fn apply(&self, settings: Settings) -> anyhow::Result<Settings> {
        let mut settings = apply_config(settings, self.config.as_deref())?;
        if !self.changes.is_empty() {
            settings.set(&self.changes).map_err(|error| BadUsage(format!("--set: {error}")))?;
        }
        Ok(settings)
    }

    pub fn backend(&self) -> anyhow::Result<Backend> {
        self.backend.backend()
    }
}

impl BackendFlags {
    pub fn backend(&self) -> anyhow::Result<Backend> {
        use_threads(self.threads)?;
        Ok(match self.backend {
            BackendChoice::Cpu => Backend::cpu(),
            BackendChoice::Cuda => Backend::cuda_device(self.device)?,
            BackendChoice::Auto => Backend::cuda_device(self.device).unwrap_or_else(|error| {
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

fn use_threads(threads: Option<NonZeroU16>) -> anyhow::Result<()> {
    let count = threads.map_or(0, |threads| threads.get().into());
    match rayon::ThreadPoolBuilder::new().num_threads(count).build_global() {
        // An error without a cause says that the default pool is running already.
        Err(error) if threads.is_none() && std::error::Error::source(&error).is_none() => Ok(()),
        started => started.context("cannot start the threads"),
    }
}

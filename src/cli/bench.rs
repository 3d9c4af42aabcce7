//! `bench`: times tracking and its parts.

use super::common::Common;
use bundleflow::pipeline::Settings;
use bundleflow::source::{self, Generated, Source};
use bundleflow::synth::Scene;
use serde_json::{Map, Value};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The recording to time on [default: the generated room]
    recording: Option<PathBuf>,
    /// Print one JSON object of milliseconds, with the device and the commit
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    common: Common,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let settings = args.common.apply(Settings::default())?;
    let mut source: Box<dyn Source> = match &args.recording {
        Some(path) => source::open(path, &args.common.calibration(&settings))?,
        None => Box::new(Generated::new(Scene::demo())),
    };
    let settings = args.common.apply(super::common::defaults_for(source.info()))?;
    let backend = args.common.backend()?;
    eprintln!("timing on {backend:?}, with a {} at {}", source.info().format, source.info().size);
    let rows = bundleflow::bench::run(source.as_mut(), &backend, &settings)?;
    if !args.json {
        let lines = rows
            .iter()
            .map(|row| format!("{:16}{:9.3} ms   {}\n", row.key, row.milliseconds, row.work));
        return super::print(&lines.collect::<String>());
    }
    let mut object: Map<String, Value> =
        rows.into_iter().map(|row| (row.key, row.milliseconds.into())).collect();
    object.insert("device".into(), backend.device().into());
    object.insert("commit".into(), env!("BUNDLEFLOW_COMMIT").into());
    super::print(&format!("{:#}\n", Value::Object(object)))
}

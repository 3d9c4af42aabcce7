//! `bench`: times tracking and its parts.

mod growth;

use super::input_images::{read_flow_pair, read_rgbd};
use crate::app::flags::values::{parse_depth_scale, parse_intrinsics};
use crate::app::flags::{SettingsFlags, defaults_for};
use crate::app::terminal::print;
use bundleflow::bench::Pairs;
use bundleflow::geometry::{Calibration, Intrinsics};
use bundleflow::image::read_grey_pair;
use bundleflow::pipeline::Settings;
use bundleflow::source::{self, Generated, Source};
use bundleflow::synth::Scene;
use bundleflow::vision::Backend;
use clap::ArgAction::Set;
use serde_json::{Map, Value};
use std::num::NonZeroU32;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The recording to time on [default: the generated room]
    recording: Option<PathBuf>,
    /// Print one JSON object of milliseconds, with the device and the commit
    #[arg(long)]
    json: bool,
    /// Use only so many of the GPU's multiprocessors, as a proxy for a smaller GPU
    #[arg(long, value_name = "N")]
    sms: Option<NonZeroU32>,
    #[command(flatten)]
    growth: growth::GrowthFlags,
    #[command(flatten)]
    pairs: PairFlags,
    #[command(flatten)]
    settings_flags: SettingsFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Images for the dense methods [default: the generated room's]")]
struct PairFlags {
    /// A rectified pair for the stereo row
    #[arg(long, num_args = 2, action = Set, value_names = ["LEFT", "RIGHT"])]
    stereo_pair: Vec<PathBuf>,
    /// Two images for the flow row
    #[arg(long, num_args = 2, action = Set, value_names = ["A", "B"])]
    flow_pair: Vec<PathBuf>,
    /// Two RGB-D frames for the scene flow rows
    #[arg(long, num_args = 4, action = Set, value_names = ["COLOR0", "DEPTH0", "COLOR1", "DEPTH1"])]
    #[arg(requires_all = ["pair_intrinsics", "pair_depth_scale"])]
    scene_flow_pair: Vec<PathBuf>,
    /// The camera of those frames, in pixels
    #[arg(long, value_name = "FX,FY,CX,CY", value_parser = parse_intrinsics, requires = "scene_flow_pair")]
    pair_intrinsics: Option<Intrinsics>,
    /// Their depth units in a metre
    #[arg(long, value_name = "UNITS_PER_METRE", value_parser = parse_depth_scale, requires = "scene_flow_pair")]
    pair_depth_scale: Option<f64>,
}

impl PairFlags {
    fn read(&self) -> anyhow::Result<Pairs> {
        let mut pairs = Pairs::default();
        if let [left, right] = &self.stereo_pair[..] {
            pairs.stereo = Some(read_grey_pair([left, right])?);
        }
        if let [first, second] = &self.flow_pair[..] {
            pairs.flow = Some(read_flow_pair([first, second])?);
        }
        if let ([colour0, depth0, colour1, depth1], Some(lens), Some(units)) =
            (&self.scene_flow_pair[..], self.pair_intrinsics, self.pair_depth_scale)
        {
            let frames = [read_rgbd(colour0, depth0)?, read_rgbd(colour1, depth1)?];
            pairs.scene_flow = Some((frames, Calibration::registered(lens, units)));
        }
        Ok(pairs)
    }
}

impl Args {
    fn backend(&self) -> anyhow::Result<Backend> {
        let whole = self.settings_flags.backend()?;
        Ok(self.sms.map_or(Ok(whole.clone()), |count| whole.confined(count))?)
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let settings = args.settings_flags.apply(Settings::default())?;
    if args.growth.are_given() {
        return args.growth.run(&args.backend()?, &settings, args.json);
    }
    let mut source: Box<dyn Source> = match &args.recording {
        Some(path) => source::open(path, &args.settings_flags.calibration(&settings))?,
        None => Box::new(Generated::new(Scene::demo())),
    };
    let settings = args.settings_flags.apply(defaults_for(source.info()))?;
    let pairs = args.pairs.read()?;
    let backend = args.backend()?;
    eprintln!("timing on {backend:?}, with a {} at {}", source.info().format, source.info().size);
    if pairs.scene_flow.is_none() || pairs.stereo.is_none() || pairs.flow.is_none() {
        eprintln!("a dense method that is given no pair is timed on the generated room's");
    }
    let rows = bundleflow::bench::run(source.as_mut(), &pairs, &backend, &settings)?;
    if !args.json {
        let lines = rows
            .iter()
            .map(|row| format!("{:16}{:9.3} ms   {}\n", row.key, row.milliseconds, row.work));
        return print(&lines.collect::<String>());
    }
    let mut object: Map<String, Value> =
        rows.into_iter().map(|row| (row.key, row.milliseconds.into())).collect();
    object.insert("device".into(), backend.device().into());
    object.insert("commit".into(), env!("BUNDLEFLOW_COMMIT").into());
    print(&format!("{:#}\n", Value::Object(object)))
}

//! `merge`: joins two saved maps that overlap.

use crate::app::flags::{MethodFlags, apply_config};
use crate::app::paths::{check_distinct, check_free};
use crate::app::terminal::print;
use bundleflow::pipeline::{Merged, SavedMap, Settings, merge};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The map whose frame of reference is kept: a map.bfmap, or the folder of a run
    first: PathBuf,
    /// The map to add to it
    second: PathBuf,
    /// The map to write
    #[arg(short, long, value_name = "FILE")]
    out: PathBuf,
    /// Replace that file if it is there
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    methods: MethodFlags,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (first, second) = (SavedMap::open(&args.first)?, SavedMap::open(&args.second)?);
    // The run's settings suit its camera, and keep all its keypoints.
    let ran = first.path().with_file_name("config.toml");
    let settings = apply_config(Settings::default(), ran.is_file().then_some(&ran))?;
    let settings = args.methods.apply(settings)?;
    check_distinct([], [&first.path().into(), &second.path().into(), &args.out])?;
    check_free(&args.out, args.force)?;
    let Merged { keyframes, joints, segments, .. } =
        merge(&first, &second, &args.out, &args.methods.backend()?, &settings)?;
    if segments > 1 {
        eprintln!(
            "note: the map has {segments} segments, since some share no place with the others"
        );
    }
    let out = args.out.display();
    print(&format!("wrote {keyframes} keyframes to {out}; {joints} edges join the two maps\n"))
}

//! `flow`: the optical flow between two images.

use super::input_images::read_flow_pair;
use crate::app::flags::SettingsFlags;
use crate::app::paths::{check_distinct, check_free, has_extension};
use crate::app::terminal::print;
use crate::app::usage::BadUsage;
use anyhow::{Context, bail};
use bundleflow::image;
use bundleflow::pipeline::Settings;
use bundleflow::vision::{Flow, FlowMethod, OpticalFlow};
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum MethodChoice {
    /// Census PatchMatch, refined by DeepFlow
    Both,
    /// Census PatchMatch (EPPM) alone
    #[value(alias = "patchmatch")]
    Eppm,
    /// DeepFlow's variational refinement alone
    Deepflow,
}

#[derive(clap::Args)]
pub struct Args {
    /// The first image, on whose pixels the result lies
    first: PathBuf,
    /// The second image
    second: PathBuf,
    /// A Middlebury .flo, or a .png in KITTI's format
    #[arg(short, long, value_name = "FILE")]
    out: PathBuf,
    /// The method [default: both, or deepflow with --init]
    #[arg(long, value_enum)]
    method: Option<MethodChoice>,
    /// A .flo or KITTI .png for DeepFlow to start from; it may have holes
    #[arg(long, value_name = "FILE")]
    init: Option<PathBuf>,
    /// Also write the flow in colours, as .png or .jpg
    #[arg(long, value_name = "FILE")]
    picture: Option<PathBuf>,
    /// Also write a .png that is white where the flow is confident
    #[arg(long, value_name = "FILE")]
    mask: Option<PathBuf>,
    /// Replace any of those files that is there
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    settings_flags: SettingsFlags,
}

impl Args {
    fn check(&self) -> anyhow::Result<()> {
        if self.init.is_some() && self.method.is_some_and(|it| it != MethodChoice::Deepflow) {
            bail!(BadUsage("--init takes the place of PatchMatch: leave --method out".into()));
        }
        for (flag, path, extensions) in [
            ("--out", Some(&self.out), &["flo", "png"][..]),
            ("--picture", self.picture.as_ref(), &["png", "jpg", "jpeg"]),
            ("--mask", self.mask.as_ref(), &["png"]),
        ] {
            let Some(path) = path else { continue };
            if !has_extension(path, extensions) {
                bail!(BadUsage(format!("end {flag} in .{}", extensions.join(" or ."))));
            }
        }
        let inputs = [&self.first, &self.second].into_iter().chain(&self.init);
        let mut outputs = [&self.out].into_iter().chain(&self.picture).chain(&self.mask);
        check_distinct(inputs, outputs.clone())?;
        outputs.try_for_each(|path| check_free(path, self.force))
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let settings = args.settings_flags.apply(Settings::default())?;
    args.check()?;
    let [first, second] = read_flow_pair([&args.first, &args.second])?;
    let initial_px = args.init.as_ref().map(image::read_flow).transpose()?;
    let mut estimator = OpticalFlow::new(&args.settings_flags.backend()?, &settings.flow)?;
    let flow = match (&initial_px, args.method) {
        (Some(initial_px), _) => estimator.refine(&first, &second, initial_px),
        (None, None | Some(MethodChoice::Both)) => estimator.run(&first, &second, FlowMethod::Both),
        (None, Some(MethodChoice::Eppm)) => estimator.run(&first, &second, FlowMethod::PatchMatch),
        (None, Some(MethodChoice::Deepflow)) => {
            estimator.run(&first, &second, FlowMethod::DeepFlow)
        }
    };
    let names = || format!("{} and {}", args.first.display(), args.second.display());
    write(&args, flow.with_context(names)?)
}

fn write(args: &Args, Flow { vectors_px, confident, .. }: &Flow) -> anyhow::Result<()> {
    if has_extension(&args.out, &["png"]) {
        image::write_kitti_flow(&args.out, vectors_px)?;
    } else {
        image::write_flo(&args.out, vectors_px)?;
    }
    let mut lengths_px: Vec<f32> = vectors_px.pixels().iter().map(|[u, v]| u.hypot(*v)).collect();
    lengths_px.sort_by(f32::total_cmp);
    let [median_px, large_px] = [50, 99].map(|part| lengths_px[lengths_px.len() * part / 100]);
    let confident_share =
        confident.pixels().iter().filter(|&&is| is).count() as f64 / lengths_px.len() as f64;
    let mut text = format!(
        "motion     median {median_px:.2} px, and nearly all under {large_px:.2} px\n\
         confident  {:.1}% of the pixels\n",
        100.0 * confident_share
    );
    if confident_share < 0.25 {
        eprintln!("warning: few pixels were matched; check that the images show the same things");
    }
    if let Some(path) = &args.picture {
        let full_scale_px = large_px.max(1.0);
        image::write_colour(path, &vectors_px.map(|&px| image::flow_colour(px, full_scale_px)))?;
        text += &format!(
            "picture    white is still; at {full_scale_px:.1} px, red is right, yellow-green down, \
             cyan left and violet up\n"
        );
    }
    if let Some(path) = &args.mask {
        image::write_grey(path, &confident.map(|&is| 255 * u8::from(is)))?;
    }
    print(&format!("{text}result     {}\n", args.out.display()))
}

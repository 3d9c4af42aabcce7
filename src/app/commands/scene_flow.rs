//! `scene-flow`: the 3D motion between two RGB-D frames.

use super::input_images::read_rgbd;
use crate::app::flags::SettingsFlags;
use crate::app::terminal::print;
use crate::app::usage::BadUsage;
use anyhow::{Context, bail};
use bundleflow::image;
use bundleflow::pipeline::{PairFlow, Seed, Settings, pair_flow};
use std::path::{Path, PathBuf};

const FILES: [&str; 6] =
    ["scene_flow.pfm", "residual.pfm", "flow.flo", "moving.png", "valid.png", "scene_flow.png"];

#[derive(Clone, Copy, clap::ValueEnum)]
enum SeedChoice {
    /// Start from no motion
    None,
    /// Start from the camera's motion, found by matching; it then does not count as moving
    Camera,
    /// Start from optical flow, which follows small objects with large motion
    Flow,
}

#[derive(clap::Args)]
pub struct Args {
    /// The first colour image, on whose pixels the result lies
    color0: PathBuf,
    /// Its depth, a 16-bit PNG
    depth0: PathBuf,
    /// The second colour image
    color1: PathBuf,
    /// Its depth
    depth1: PathBuf,
    /// The folder for the results
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
    /// Replace earlier results in that folder
    #[arg(long)]
    force: bool,
    /// The motion to start from [default: camera, or none if the frames do not match]
    #[arg(long, value_enum)]
    seed: Option<SeedChoice>,
    #[command(flatten)]
    settings_flags: SettingsFlags,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    // Every pixel is wanted here, even at depth edges, and time matters less than in tracking.
    let mut settings = Settings::default();
    settings.scene_flow = settings.scene_flow.thorough();
    settings.depth.min_support = 0.0;
    let settings = args.settings_flags.apply(settings)?;
    let paths = FILES.map(|name| args.out.join(name));
    if let Some(taken) = paths.iter().find(|path| path.exists() && !args.force) {
        bail!("{} is already there: choose another folder, or pass --force", taken.display());
    }
    let frames = [read_rgbd(&args.color0, &args.depth0)?, read_rgbd(&args.color1, &args.depth1)?];
    let calibration =
        args.settings_flags.calibration(&settings).alone(frames[0].size()).ok_or(BadUsage(
            "images carry no calibration: pass --intrinsics FX,FY,CX,CY and --depth-scale \
         UNITS_PER_METRE, or a --config file with a [calibration] table"
                .into(),
        ))?;
    let backend = args.settings_flags.backend()?;
    let solve = |seed| pair_flow(frames.each_ref(), &calibration, seed, &backend, &settings);
    let flow = match args.seed {
        Some(SeedChoice::None) => solve(Seed::None),
        Some(SeedChoice::Camera) => solve(Seed::Camera),
        Some(SeedChoice::Flow) => solve(Seed::Flow),
        None => solve(Seed::Camera).or_else(|_| {
            solve(Seed::None).inspect(|_| {
                eprintln!("warning: the frames do not match, so the camera's motion was left in")
            })
        }),
    }?;
    write(&flow, &args.out, paths)
}

fn write(
    flow: &PairFlow,
    out: &Path,
    [motion, residual, projected, moving, valid, picture]: [PathBuf; 6],
) -> anyhow::Result<()> {
    let residual_m = flow.residual_m();
    let moves = flow.moving();
    let lengths = residual_m.pixels().iter().map(|v| v[0].hypot(v[1]).hypot(v[2]));
    let mut lengths_m: Vec<f32> = lengths.filter(|length| length.is_finite()).collect();
    lengths_m.sort_by(f32::total_cmp);
    let Some(&large_m) = lengths_m.get(lengths_m.len() * 98 / 100) else {
        bail!(
            "the first frame has no depth in range: check --depth-scale, and the setting depth.max_m"
        );
    };
    let full_scale_m = large_m.max(0.01);

    std::fs::create_dir_all(out).with_context(|| format!("cannot make {}", out.display()))?;
    image::write_pfm(motion, &flow.motion_m())?;
    image::write_pfm(residual, &residual_m)?;
    image::write_flo(projected, &flow.flow_px())?;
    image::write_grey(moving, &moves.map(|&moves| 255 * u8::from(moves)))?;
    image::write_grey(valid, &flow.seen().map(|&seen| 255 * u8::from(seen)))?;
    image::write_colour(picture, &flow.picture(full_scale_m))?;
    let seed = flow.second_from_first();
    if seed == bundleflow::geometry::Pose::identity() {
        eprintln!(
            "note: no motion of the camera was taken out, so any that it made counts as moving"
        );
    }
    print(&format!(
        "seed       {:.1} cm and {:.2} degrees\n\
         residual   median {:.2} cm; {:.1}% of the pixels with depth are moving\n\
         picture    red, green and blue are its x, y and z, from -{scale_cm:.1} to {scale_cm:.1} cm\n\
         results    {}\n",
        100.0 * seed.translation.vector.norm(),
        seed.rotation.angle().to_degrees(),
        100.0 * lengths_m[lengths_m.len() / 2],
        100.0 * moves.pixels().iter().filter(|&&moves| moves).count() as f64
            / lengths_m.len() as f64,
        out.display(),
        scale_cm = 100.0 * full_scale_m,
    ))
}

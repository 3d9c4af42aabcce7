//! `stereo`: the disparity or the depth of a rectified pair.

use crate::app::flags::SettingsFlags;
use crate::app::paths::{check_distinct, check_free, has_extension};
use crate::app::terminal::print;
use crate::app::usage::BadUsage;
use anyhow::{Context, bail};
use bundleflow::image::{self, Image};
use bundleflow::pipeline::Settings;
use bundleflow::source::measured_depths;
use bundleflow::vision::{StereoMatcher, disparity_picture};
use std::path::{Path, PathBuf};

/// Without `--depth-scale`, depth is written in millimetres.
const DEFAULT_UNITS_PER_METRE: f64 = 1000.0;

/// What turns disparity into raw depth.
#[derive(Clone, Copy)]
struct Rig {
    focal_px: f64,
    baseline_m: f64,
    units_per_metre: f64,
}

#[derive(clap::Args)]
pub struct Args {
    /// The left image, on whose pixels the result lies
    left: PathBuf,
    /// The right image
    right: PathBuf,
    /// A .pfm for disparity, where a hole is infinity; or a .png for 16-bit depth, where it is 0
    #[arg(short, long, value_name = "FILE")]
    out: PathBuf,
    /// Also write the disparity in colours, as .png or .jpg
    #[arg(long, value_name = "FILE")]
    picture: Option<PathBuf>,
    /// Search disparities from 0 up to but not including this [default: 128]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=256))]
    disparities: Option<u32>,
    /// Give each hole the disparity of the background beside it
    #[arg(long)]
    fill: bool,
    /// For depth: the focal length in pixels [default: fx of --intrinsics]
    #[arg(long, value_name = "PX", value_parser = parse_positive)]
    focal: Option<f64>,
    /// For depth: the distance between the cameras in metres
    #[arg(long, value_name = "METRES", value_parser = parse_positive)]
    baseline: Option<f64>,
    /// Replace any of those files that is there
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    settings_flags: SettingsFlags,
}

fn parse_positive(text: &str) -> Result<f64, &'static str> {
    let value = text.parse().ok().filter(|value: &f64| value.is_finite() && *value > 0.0);
    value.ok_or("give a number above zero")
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

impl Args {
    /// Returns the rig if the result is to be depth, and `None` for disparity.
    fn rig(&self, settings: &Settings) -> Result<Option<Rig>, BadUsage> {
        let given = self.settings_flags.calibration(settings);
        let focal_px = self.focal.or(given.intrinsics.map(|lens| lens.fx));
        let units = given.depth_units_per_metre.unwrap_or(DEFAULT_UNITS_PER_METRE);
        let fault = match (extension(&self.out).as_str(), focal_px, self.baseline) {
            ("pfm", _, None) if self.focal.is_none() => return Ok(None),
            ("pfm", ..) => "a .pfm holds disparity: for depth, end --out in .png",
            ("png", Some(focal_px), Some(baseline_m)) => {
                if [focal_px, units].iter().all(|value| value.is_finite() && *value > 0.0) {
                    return Ok(Some(Rig { focal_px, baseline_m, units_per_metre: units }));
                }
                "the focal length and --depth-scale must be above zero"
            }
            ("png", ..) => "depth needs --focal and --baseline; for disparity, end --out in .pfm",
            _ => "end --out in .pfm for disparity, or in .png for depth",
        };
        Err(BadUsage(fault.into()))
    }

    fn check_outputs(&self) -> anyhow::Result<()> {
        let mut outputs = [&self.out].into_iter().chain(&self.picture);
        check_distinct([&self.left, &self.right], outputs.clone())?;
        if self.picture.as_ref().is_some_and(|path| !has_extension(path, &["png", "jpg", "jpeg"])) {
            bail!(BadUsage("end --picture in .png or .jpg".into()));
        }
        outputs.try_for_each(|path| check_free(path, self.force))
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut settings = args.settings_flags.apply(Settings::default())?;
    settings.stereo.disparities = args.disparities.unwrap_or(settings.stereo.disparities);
    settings.stereo.fill |= args.fill;
    let rig = args.rig(&settings)?;
    args.check_outputs()?;
    let [left, right] = image::read_grey_pair([&args.left, &args.right])?;
    if left.size() != right.size() {
        bail!(
            "{} is {} but {} is {}; a rectified pair has one size",
            args.left.display(),
            left.size(),
            args.right.display(),
            right.size()
        );
    }
    let mut matcher =
        StereoMatcher::new(&args.settings_flags.backend()?, left.size(), &settings.stereo)
            .with_context(|| args.left.display().to_string())?;
    let disparity_px = match rig {
        None => {
            let disparity_px = matcher.disparity_px(&left, &right)?;
            image::write_pfm(&args.out, &disparity_px)?;
            disparity_px
        }
        Some(Rig { focal_px, baseline_m, units_per_metre }) => {
            let depth = matcher.depth(&left, &right, focal_px, baseline_m, units_per_metre)?;
            let disparity_px = matcher.last_disparity_px()?;
            warn_of_overflow(&depth, &disparity_px, units_per_metre);
            image::write_depth(&args.out, &depth)?;
            disparity_px
        }
    };
    report(&args, &disparity_px, settings.stereo.disparities as f32)
}

fn warn_of_overflow(depth: &Image<u16>, disparity_px: &Image<f32>, units_per_metre: f64) {
    let matched = disparity_px.pixels().iter().filter(|px| px.is_finite() && **px > 0.0).count();
    if 2 * measured_depths(depth).count() < matched {
        eprintln!(
            "warning: most depths lie beyond the {:.1} m that 16 bits hold, and are written as \
             holes; give --baseline in metres, or lower --depth-scale",
            f64::from(u16::MAX) / units_per_metre
        );
    }
}

fn report(args: &Args, disparity_px: &Image<f32>, searched_px: f32) -> anyhow::Result<()> {
    let mut found: Vec<f32> =
        disparity_px.pixels().iter().copied().filter(|pixel| pixel.is_finite()).collect();
    found.sort_by(f32::total_cmp);
    let [low, high] = [1, 99].map(|percent| found.get(found.len() * percent / 100).copied());
    let share = found.len() as f64 / disparity_px.size().area() as f64;
    let mut text = format!("matched    {:.1}% of the pixels", 100.0 * share);
    if let Some((low, high)) = low.zip(high) {
        text += &format!(", nearly all from {low:.1} to {high:.1} px");
    }
    if share < 0.5 {
        eprintln!(
            "warning: most pixels are holes; check that the pair is rectified, has texture and \
             is not swapped, and that --disparities reaches the nearest things"
        );
    } else if high.is_some_and(|high| high >= searched_px - 1.5) {
        eprintln!(
            "warning: matches reach the end of the search, so the nearest things are probably wrong; raise --disparities"
        );
    }
    if let Some(path) = &args.picture {
        let full_scale_px = high.unwrap_or(0.0).max(1.0);
        image::write_colour(path, &disparity_picture(disparity_px, full_scale_px))?;
        text += &format!("\npicture    blue is 0 px, red {full_scale_px:.1} px, and black a hole");
    }
    print(&format!("{text}\nresult     {}\n", args.out.display()))
}

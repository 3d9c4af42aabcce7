//! `synth`: writes a generated scene as a TUM RGB-D folder, or as a folder of stereo pairs.

mod kitti;

use crate::app::flags::values::parse_render_size;
use crate::app::terminal::{print, progress_bar};
use crate::app::usage::BadUsage;
use crate::app::whole_folder::write_whole_folder;
use anyhow::{Context, bail};
use bundleflow::eval::Trajectory;
use bundleflow::geometry::Size;
use bundleflow::image::{write_flo, write_grey, write_pfm};
use bundleflow::output::TumWriter;
use bundleflow::synth::{Flaws, Hardship, Imu, Scene};
use clap::builder::PossibleValuesParser;
use clap::value_parser;
use kitti::KittiWriter;
use rayon::prelude::*;
use std::ops::Range;
use std::path::{Path, PathBuf};

const MAX_FRAMES: i64 = 1_000_000;

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write, which must be new or empty
    out: PathBuf,
    /// What to render
    #[arg(long, value_name = "NAME", default_value = "demo")]
    #[arg(value_parser = PossibleValuesParser::new(Scene::names()))]
    scene: String,
    /// How many frames to write [default: the rest of the scene]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_FRAMES))]
    frames: Option<u32>,
    /// The scene's frame to begin with
    #[arg(long, value_name = "N", default_value_t = 0)]
    #[arg(value_parser = value_parser!(u32).range(..=MAX_FRAMES))]
    start: u32,
    /// The size of the images; the intrinsics scale with it
    #[arg(long, value_name = "WxH", default_value = "640x480", value_parser = parse_render_size)]
    size: Size,
    /// The seed of the sensor's noise
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u32,
    /// Render with exact depth, and without noise or changes of exposure
    #[arg(long)]
    exact: bool,
    /// Give the camera faults that its calibration does not state: a bowl in its depth, a wrong focal
    /// length, late depth, a baseline, and smooth noise
    #[arg(long, conflicts_with = "stereo")]
    flawed: bool,
    /// Add a condition that misleads a tracker; give it again for more
    #[arg(long, value_name = "NAME", conflicts_with = "stereo")]
    #[arg(value_parser = PossibleValuesParser::new(Hardship::ALL.map(|(name, _)| name)))]
    hardship: Vec<String>,
    /// Leave out the IMU, which is otherwise written to imu0/ beside colour and depth
    #[arg(long)]
    no_imu: bool,
    /// The format of the colour images
    #[arg(long, value_name = "FORMAT", default_value = "png", value_parser = ["png", "jpg", "jpeg"])]
    colour: String,
    /// Write rectified pairs in the layout of KITTI odometry, in place of colour and depth
    #[arg(long)]
    stereo: bool,
    /// Also write the ground truth of motion: moving masks, optical flow and scene flow
    #[arg(long)]
    truth: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let scene = Scene::named(&args.scene).context("there is no such scene")?;
    let scene = scene.with_size(args.size).with_seed(args.seed).with_imu(Imu::default());
    let scene = if args.exact { scene.without_noise() } else { scene };
    let scene = if args.flawed { scene.with_flaws(Flaws::severe()) } else { scene };
    let chosen =
        Hardship::ALL.into_iter().filter(|(name, _)| args.hardship.iter().any(|own| own == name));
    let scene =
        chosen.fold(scene, |scene, (_, hardship)| scene.with_hardship(hardship, 0..usize::MAX));
    let start = args.start as usize;
    let frames = start..args.frames.map_or(scene.frames(), |count| start + count as usize);
    if frames.is_empty() {
        bail!(BadUsage(format!(
            "{} has {} frames; lower --start, or give --frames to continue past its end",
            args.scene,
            scene.frames()
        )));
    }
    write_whole_folder(&args.out, |out| {
        if args.stereo {
            let folder = KittiWriter::create(out, &args.colour)?;
            write_frames(out, args.truth, &scene, &frames, |frame| {
                folder.write(&scene, frame, frame - start)
            })?;
            folder.finish(&scene, frames.clone())?;
        } else {
            let folder = TumWriter::create(out, &args.colour)?;
            let write = |frame| Ok(folder.write(scene.stamp(frame), &scene.render(frame))?);
            write_frames(out, args.truth, &scene, &frames, write)?;
            if let Some(imu) = scene.imu().filter(|_| !args.no_imu) {
                let [first, end] =
                    [start, frames.end].map(|frame| frame * imu.rate_hz as usize / 30);
                folder.write_imu(
                    &imu.colour_from_imu,
                    (first..end).filter_map(|index| scene.imu_sample(index)),
                )?;
            }
            let pose = |frame| (scene.stamp(frame), scene.world_from_camera(frame));
            let truth: Trajectory = frames.clone().map(pose).collect();
            folder.finish(&scene.calibration(), Some(&truth))?;
        }
        Ok(())
    })?;
    let Args { size, scene, out, .. } = &args;
    print(&format!("wrote {} {size} frames of {scene} to {}\n", frames.len(), out.display()))
}

/// Calls `write` for each frame in parallel, and saves the ground truth with `--truth`.
fn write_frames(
    out: &Path,
    with_truth: bool,
    scene: &Scene,
    frames: &Range<usize>,
    write: impl Fn(usize) -> anyhow::Result<()> + Sync,
) -> anyhow::Result<()> {
    if with_truth {
        for name in ["moving", "flow", "scene_flow", "visible"] {
            let path = out.join(name);
            std::fs::create_dir(&path)
                .with_context(|| format!("cannot create {}", path.display()))?;
        }
    }
    let progress = progress_bar(Some(frames.len()));
    frames.clone().into_par_iter().try_for_each(|frame| {
        write(frame)?;
        if with_truth {
            write_truth(out, scene, frame, frame + 1 < frames.end)?;
        }
        progress.inc(1);
        anyhow::Ok(())
    })?;
    progress.finish_and_clear();
    Ok(())
}

fn write_truth(out: &Path, scene: &Scene, frame: usize, has_next: bool) -> anyhow::Result<()> {
    let stamp = scene.stamp(frame);
    let path = |folder: &str, extension: &str| out.join(format!("{folder}/{stamp}.{extension}"));
    let grey = |marked: bool| u8::from(marked) * 255;
    write_grey(path("moving", "png"), &scene.moving_mask(frame).map(|&moving| grey(moving)))?;
    if has_next {
        let flow = scene.flow(frame, frame + 1);
        write_flo(path("flow", "flo"), &flow.map(|flow| flow.shift_px))?;
        write_pfm(path("scene_flow", "pfm"), &flow.map(|flow| flow.motion_m))?;
        write_grey(path("visible", "png"), &flow.map(|flow| grey(flow.visible)))?;
    }
    Ok(())
}

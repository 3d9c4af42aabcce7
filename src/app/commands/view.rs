//! `view`: opens a finished run in the window.

use crate::app::finished_run::{FinishedRun, fuse};
use crate::app::flags::BackendFlags;
use crate::app::launch::can_open_window;
use bundleflow::geometry::Pose;
use bundleflow::pipeline::SavedMap;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The folder of a run, or a map.bfmap
    run: PathBuf,
    /// The voxel size of the surface [default: the run's dense.voxel_m]
    #[arg(long, value_name = "METRES")]
    voxel: Option<f32>,
    /// Show another segment than that of trajectory.txt
    #[arg(long, value_name = "N")]
    segment: Option<usize>,
    #[command(flatten)]
    backend: BackendFlags,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let run = FinishedRun::new(&args.run, args.segment)?;
    anyhow::ensure!(
        can_open_window(),
        "`view` needs a display, and a build with the `gui` feature; `export` writes files for other viewers"
    );
    let voxel_m = args.voxel.unwrap_or(run.settings(&[], None)?.dense.voxel_m);
    let scan = run.scan(&run.settings(&[], Some(voxel_m))?)?.with_backend(&args.backend.backend()?);
    let volume = fuse(&scan)?.volume;
    let trajectory = run.report_if_any()?.and_then(|report| run.camera_trajectory(&report).ok());
    let poses: Vec<Pose> = match trajectory {
        Some(own) => own.poses().iter().map(|own| own.1).collect(),
        None => {
            let map = SavedMap::open(&args.run)?;
            let inside = map.keyframes().iter().filter(|own| own.segment == volume.segment());
            inside.map(|own| own.world_from_camera).collect()
        }
    };
    #[cfg(feature = "gui")]
    crate::app::ui::view(
        crate::app::ui::Viewer::new(args.run, volume, &poses),
        crate::app::interrupt::catch().clone(),
    )?;
    #[cfg(not(feature = "gui"))]
    drop(poses);
    Ok(())
}

//! `export`: makes a cloud, a mesh, posed photos or a map of the floor from a run, or converts its trajectory.

use crate::app::finished_run::{FinishedRun, fuse};
use crate::app::flags::{BackendFlags, TopicFlags};
use crate::app::paths::{DEFAULT_EXPORTS, check_distinct, check_free, has_extension, lies_in};
use crate::app::terminal::print;
use crate::app::usage::BadUsage;
use anyhow::{Context, bail, ensure};
use bundleflow::eval::Trajectory;
use bundleflow::geometry::Pose;
use bundleflow::nalgebra::Vector3;
use bundleflow::output::{
    PhotoSetKind, Reconstruction, RunFolder, obj_companions, write_glb, write_nav2_map, write_obj,
    write_ply, write_text,
};
use bundleflow::vision::{Occupancy, Surface, Volume};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// The folder of a run, or a map.bfmap
    run: PathBuf,
    /// Write a coloured point cloud [default without other outputs: RUN/cloud.ply]
    #[arg(long, value_name = "FILE.ply")]
    cloud: Option<PathBuf>,
    /// Write a mesh: a coloured .ply, or a textured and upright .obj or .glb [default without other outputs: RUN/mesh.ply]
    #[arg(long, value_name = "FILE.ply")]
    mesh: Option<PathBuf>,
    /// Decimate the mesh to at most this many triangles
    #[arg(long, value_name = "N")]
    triangles: Option<NonZeroUsize>,
    /// Write posed photos with depth, masks and a sparse model, for COLMAP and Gaussian splatting
    #[arg(long, value_name = "DIR")]
    colmap: Option<PathBuf>,
    /// Write posed photos with depth, masks and seed points, for nerfstudio
    #[arg(long, value_name = "DIR")]
    nerfstudio: Option<PathBuf>,
    /// Write a Nav2 map, with its image beside it
    #[arg(long, value_name = "FILE.yaml")]
    occupancy: Option<PathBuf>,
    /// The edge of that map's cells
    #[arg(long, value_name = "METRES", default_value_t = 0.05, requires = "occupancy")]
    cell: f32,
    /// The heights above the floor at which a surface is an obstacle
    #[arg(long, value_name = "LOW..HIGH", default_value = "0.1..1.5", value_parser = parse_heights, requires = "occupancy")]
    heights: Range<f32>,
    /// The height of the floor above the first pose [default: that of the lowest large level surface]
    #[arg(long, value_name = "METRES", allow_negative_numbers = true, requires = "occupancy")]
    floor: Option<f64>,
    /// Write the trajectory in KITTI's format, a 3x4 matrix a line
    #[arg(long, value_name = "FILE")]
    kitti: Option<PathBuf>,
    /// Write the trajectory in EuRoC's format
    #[arg(long, value_name = "FILE.csv")]
    euroc: Option<PathBuf>,
    /// Replace any of those files that is there
    #[arg(long)]
    force: bool,
    /// Fuse every frame of the recording that was tracked, in place of those that the run kept
    #[arg(long, value_name = "RECORDING")]
    from: Option<PathBuf>,
    /// The voxel size of the TSDF [default: the run's fusion.voxel_m]
    #[arg(long, value_name = "METRES")]
    voxel: Option<f32>,
    /// Export another segment than that of trajectory.txt; report.json and `info` have the numbers
    #[arg(long, value_name = "N")]
    segment: Option<usize>,
    /// Change one of the run's settings, such as fusion.max_depth_m
    #[arg(long = "set", value_name = "KEY=VALUE")]
    changes: Vec<String>,
    #[command(flatten)]
    backend: BackendFlags,
    #[command(flatten)]
    bag: TopicFlags,
}

fn parse_heights(text: &str) -> Result<Range<f32>, &'static str> {
    let ends = text
        .split_once("..")
        .and_then(|(low, high)| Some(low.trim().parse().ok()?..high.trim().parse().ok()?));
    ends.filter(|own: &Range<f32>| own.start < own.end && (own.end - own.start).is_finite())
        .ok_or("give two rising heights in metres, such as 0.1..1.5")
}

pub fn run(mut args: Args) -> anyhow::Result<()> {
    let run = FinishedRun::new(&args.run, args.segment)?;
    if args.files().is_empty() && args.photo_sets().next().is_none() {
        [args.cloud, args.mesh] =
            DEFAULT_EXPORTS.map(|name| Some(run.map_path().with_file_name(name)));
    }
    args.check_flags()?;
    args.check_outputs(&run)?;
    let settings = run.settings(&args.changes, args.voxel)?;

    if args.kitti.is_some() || args.euroc.is_some() {
        args.write_trajectories(&run)?;
    }
    if !args.needs_surface() {
        return Ok(());
    }
    let backend = args.backend.backend()?;
    let scan = match &args.from {
        Some(recording) => run.scan_of_recording(recording, args.bag.topics(), &settings)?,
        None => run.scan(&settings)?,
    };
    args.write_surfaces(&fuse(&scan.with_backend(&backend))?)
}

impl Args {
    fn files(&self) -> Vec<PathBuf> {
        let named = [&self.cloud, &self.mesh, &self.occupancy, &self.kitti, &self.euroc];
        let mut files = Vec::from_iter(named.into_iter().flatten().cloned());
        files.extend(
            self.mesh
                .iter()
                .filter(|own| has_extension(own, &["obj"]))
                .flat_map(|own| obj_companions(own)),
        );
        files.extend(self.occupancy.iter().map(|own| own.with_extension("pgm")));
        files
    }

    fn photo_sets(&self) -> impl Iterator<Item = (&PathBuf, PhotoSetKind)> {
        let sets =
            [(&self.colmap, PhotoSetKind::Colmap), (&self.nerfstudio, PhotoSetKind::Nerfstudio)];
        sets.into_iter().filter_map(|(folder, kind)| Some((folder.as_ref()?, kind)))
    }

    fn needs_surface(&self) -> bool {
        [&self.cloud, &self.mesh, &self.occupancy, &self.colmap, &self.nerfstudio]
            .iter()
            .any(|own| own.is_some())
    }

    fn check_flags(&self) -> Result<(), BadUsage> {
        let require =
            |holds: bool, message: &str| if holds { Ok(()) } else { Err(BadUsage(message.into())) };
        let ends_in = |path: &Option<PathBuf>, endings: &[&str]| {
            path.iter().all(|own| own.extension().is_none() || has_extension(own, endings))
        };
        require(
            ends_in(&self.cloud, &["ply"]),
            "a cloud is written only as PLY: end its name in .ply",
        )?;
        require(
            ends_in(&self.mesh, &["ply", "obj", "glb"]),
            "end the name of the mesh in .ply, .obj or .glb",
        )?;
        require(
            ends_in(&self.occupancy, &["yaml", "yml"]),
            "end the name of the Nav2 map in .yaml",
        )?;
        require(
            self.triangles.is_none() || self.mesh.is_some(),
            "--triangles is for --mesh; add that, or leave it out",
        )?;
        require((0.01..=10.0).contains(&self.cell), "--cell must be from 0.01 to 10 metres")?;
        require(self.floor.is_none_or(f64::is_finite), "--floor must be a height in metres")?;
        require(
            self.from.is_none() || self.needs_surface(),
            "--from is for --cloud and --mesh, and what else is made of the surface; add one, or leave it out",
        )
    }

    fn check_outputs(&self, run: &FinishedRun) -> anyhow::Result<()> {
        let files = self.files();
        let outputs = || files.iter().chain(self.photo_sets().map(|own| own.0));
        check_distinct([], outputs())?;
        let own =
            std::fs::read_dir(&self.run).into_iter().flatten().flatten().map(|file| file.path());
        let inputs = own.filter(|path| RunFolder::writes(path)).chain([run.map_path()]);
        for input in inputs.chain(self.from.clone()) {
            // A run's folder may well lie in its recording, and new files there harm nothing.
            if let Some(path) = outputs().find(|path| path.exists() && lies_in(path, &input))
                && (input.is_file() || !lies_in(path, &self.run))
            {
                bail!(BadUsage(format!(
                    "{} is part of the input; write elsewhere",
                    path.display()
                )));
            }
        }
        for (folder, _) in self.photo_sets() {
            if let Some(inside) = outputs()
                .chain([&self.run])
                .chain(&self.from)
                .find(|own| *own != folder && lies_in(own, folder))
            {
                bail!(BadUsage(format!(
                    "{} lies in {}; give the photos a folder of their own",
                    inside.display(),
                    folder.display()
                )));
            }
            PhotoSetKind::check(folder, self.force)?;
        }
        files.iter().try_for_each(|path| check_free(path, self.force))
    }

    fn write_trajectories(&self, run: &FinishedRun) -> anyhow::Result<()> {
        let report = run.report()?;
        let trajectory = run.trajectory(&report)?;
        let poses = trajectory.poses().len();
        let frames = report.frames;
        if self.kitti.is_some() && poses < frames {
            eprintln!(
                "warning: KITTI's format has no stamps, and only {poses} of the {frames} frames \
                 have a pose, so line N is not frame N"
            );
        }
        let formats: [(_, fn(&_) -> _); 2] =
            [(&self.kitti, Trajectory::to_kitti), (&self.euroc, Trajectory::to_euroc)];
        for (path, format) in formats {
            let Some(path) = path else { continue };
            write_text(path, &format(&trajectory))?;
            print(&format!("wrote {poses} poses to {}\n", path.display()))?;
        }
        Ok(())
    }

    fn write_surfaces(&self, fused: &Reconstruction<'_>) -> anyhow::Result<()> {
        let volume = &fused.volume;
        if let Some(path) = &self.cloud {
            let cloud = found(volume.cloud())?;
            write_ply(path, &cloud)?;
            print(&format!("wrote {} points to {}\n", cloud.vertices.len(), path.display()))?;
        }
        if let Some(path) = &self.mesh {
            self.write_mesh(path, fused)?;
        }
        if let Some(path) = &self.occupancy {
            self.write_occupancy(path, volume)?;
        }
        for (folder, kind) in self.photo_sets() {
            let photos = fused.write_photo_set(folder, kind, self.force)?;
            print(&format!("wrote {photos} photos to {}\n", folder.display()))?;
        }
        Ok(())
    }

    fn write_mesh(&self, path: &Path, fused: &Reconstruction<'_>) -> anyhow::Result<()> {
        let mut mesh = found(fused.volume.mesh())?
            .decimated(self.triangles.map_or(usize::MAX, NonZeroUsize::get));
        ensure!(!mesh.triangles.is_empty(), "nothing is left of the mesh; raise --triangles");
        if has_extension(path, &["obj", "glb"]) {
            if fused.volume.up().is_none() {
                eprintln!(
                    "warning: cannot tell which way is up, so the camera is taken to have been about upright"
                );
            }
            let y_up = Pose::rotation(Vector3::x() * -std::f64::consts::FRAC_PI_2);
            let mut textured = fused.textured(mesh)?;
            textured.surface = textured.surface.moved(&(y_up * fused.volume.level_from_world()));
            if has_extension(path, &["obj"]) {
                write_obj(path, &textured)
            } else {
                write_glb(path, &textured)
            }?;
            mesh = textured.surface;
        } else {
            write_ply(path, &mesh)?;
        }
        let (vertices, triangles) = (mesh.vertices.len(), mesh.triangles.len());
        print(&format!(
            "wrote {vertices} vertices and {triangles} triangles to {}\n",
            path.display()
        ))
    }

    fn write_occupancy(&self, path: &Path, volume: &Volume) -> anyhow::Result<()> {
        volume.up().context(
            "cannot tell which way is up: that takes an IMU, or a floor or walls in two directions",
        )?;
        let level = volume.level_from_world();
        let stated = self.floor.map(|height_m| Pose::translation(0.0, 0.0, -height_m) * level);
        let floor = stated
            .or_else(|| volume.floor_from_world())
            .context("no floor was seen; give its height with --floor")?;
        if level != Pose::identity() {
            eprintln!(
                "note: the run's world is not level, so this map is turned from it; track with --world level to have both in one frame"
            );
        }
        let mut occupancy = Occupancy::new(floor, self.cell, self.heights.clone());
        occupancy.update(volume);
        let grid = occupancy.grid().context(
            "nothing was seen at those heights, or the map is too large; check --floor and --cell",
        )?;
        write_nav2_map(path, &grid)?;
        let (size, floor_m) = (grid.cells.size(), -floor.translation.z);
        print(&format!(
            "wrote {size} cells to {}, with the floor at {floor_m:.2} m\n",
            path.display()
        ))
    }
}

fn found(surface: Surface) -> anyhow::Result<Surface> {
    ensure!(
        !surface.vertices.is_empty(),
        "no still surface was found; try a smaller --voxel, or a larger fusion.max_depth_m"
    );
    Ok(surface)
}

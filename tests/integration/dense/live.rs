//! The live volume of whole runs.

use super::{distances_from_room, track_densely};
use crate::common::tracked::{Tracked, small};
use bundleflow::geometry::Pose;
use bundleflow::pipeline::World;
use bundleflow::synth::{Material, Scene, Thing, ease, facing, sway};
use bundleflow::vision::{Cell, Occupancy, Volume};
use nalgebra::{Point3, Vector3};
use std::f64::consts::{FRAC_PI_2, TAU};

/// What takes the scene's world to the run's, by the first pose.
fn run_from_scene(run: &Tracked) -> Pose {
    run.trajectory().poses()[0].1 * run.scene.world_from_camera(0).inverse()
}

#[test]
fn the_demo_at_1_cm_is_accurate_complete_and_without_its_figure() {
    let scene = Scene::demo();
    let (run, volume) = track_densely(&scene, &["dense.voxel_m=0.01"], World::Camera);
    let to_run = run_from_scene(&run);
    let vertices = volume.mesh().vertices;
    let points = vertices
        .iter()
        .step_by(11)
        .map(|own| to_run.inverse_transform_point(&Point3::from(own.position_m).cast()));
    let errors = distances_from_room(&scene, &Vec::from_iter(points));
    // The rest lie where only the frames between those views look, or on the figure.
    let near = Vec::from_iter(errors.iter().filter(|own| **own < 0.1));
    let mean_cm = 100.0 * near.iter().copied().sum::<f64>() / near.len() as f64;

    let (lens, mut seen) = (scene.calibration().colour, Vec::new());
    let mut on_figure = 0;
    for frame in (0..300).step_by(7) {
        let (depth_m, is_figure, image) =
            (scene.depth_m(frame), scene.movable_mask(frame), scene.render(frame));
        for pixel in (0..480).step_by(9).flat_map(|y| (0..640).step_by(9).map(move |x| [x, y])) {
            let [u, v] = lens.unproject(pixel.map(|at| at as f64));
            let point = scene.world_from_camera(frame)
                * Point3::from(Vector3::new(u, v, 1.0) * f64::from(depth_m[pixel]));
            let is_near = volume
                .distance((to_run * point).cast().into(), 0.03)
                .is_some_and(|to| to.metres.abs() < 0.02);
            if is_figure[pixel] {
                on_figure += usize::from(is_near && point.z > 0.05);
            } else if image.depth()[pixel] > 0 {
                seen.push(is_near);
            }
        }
    }
    let complete = seen.iter().filter(|own| **own).count() as f64 / seen.len() as f64;
    let stray = 1.0 - near.len() as f64 / errors.len() as f64;
    println!(
        "{} vertices: {mean_cm:.3} cm, {stray:.5} stray, {complete:.4} complete, {on_figure} on the figure",
        vertices.len()
    );
    assert!(mean_cm < 0.3 && stray < 0.001 && complete > 0.95 && on_figure == 0);
}

#[test]
fn the_poses_are_the_same_and_the_mesh_repeats() {
    let scene = small(Scene::demo()).with_frames(110);
    let [(run, volume), (_, again)] = [(); 2].map(|()| track_densely(&scene, &[], World::Camera));
    let plain = Tracked::new(scene);
    assert!(run.reports.iter().zip(&plain.reports).all(|(a, b)| a.tracking == b.tracking));
    assert_eq!(run.trajectory().poses(), plain.trajectory().poses());
    assert!(volume.mesh() == again.mesh() && volume.mesh().triangles.len() > 50_000);
}

#[test]
fn what_is_carried_away_disappears_and_what_is_put_down_appears() {
    let crate_ = Thing::cuboid([0.4; 3], Material::Textured([190, 120, 60])).at([-0.5, 0.9, 1.0]);
    let carried = crate_.moving(|frame| Pose::translation(ease(frame, 30..60), 0.0, 0.0));
    let camera = |frame| facing([0.0, -0.8, 1.4], FRAC_PI_2, -0.2) * sway(frame);
    let scene = small(Scene::new(Thing::living_room().and(carried), 260, camera));
    let fronts = |frames: usize| {
        let (run, volume) = track_densely(&scene.clone().with_frames(frames), &[], World::Camera);
        let front = |x: f64| {
            volume.distance((run_from_scene(&run) * Point3::new(x, 0.7, 1.1)).cast().into(), 0.1)
        };
        [-0.5, 0.5].map(|x| front(x).map(|own| own.metres.abs() < 0.01))
    };
    assert_eq!(fronts(25), [Some(true), None]);
    assert_eq!(fronts(260), [None, Some(true)]);
}

/// The centre and the half sides of each box: four walls that are 20 cm thick, the floor, and a block.
const BOXES: [[[f64; 3]; 2]; 6] = [
    [[2.1, 0.0, 1.5], [0.1, 2.2, 1.5]],
    [[-2.1, 0.0, 1.5], [0.1, 2.2, 1.5]],
    [[0.0, 1.9, 1.5], [2.2, 0.1, 1.5]],
    [[0.0, -1.9, 1.5], [2.2, 0.1, 1.5]],
    [[0.0, 0.0, -0.1], [2.2, 2.2, 0.1]],
    [[1.2, 1.0, 0.3], [0.3, 0.3, 0.3]],
];

fn distance_to_box(point: &Point3<f64>, [centre, half]: &[[f64; 3]; 2]) -> f64 {
    let outside = (point.coords - Vector3::from(*centre)).abs() - Vector3::from(*half);
    outside.sup(&Vector3::zeros()).norm() + outside.max().min(0.0)
}

fn boxed_room() -> (Tracked, Volume) {
    let thing = |(at, [centre, half]): (usize, [[f64; 3]; 2])| {
        Thing::cuboid(
            half.map(|own| 2.0 * own),
            Material::Textured([110 + 20 * at as u8, 150, 130]),
        )
        .at(centre)
    };
    let room = BOXES.into_iter().enumerate().map(thing).reduce(Thing::and).unwrap();
    let camera =
        |frame: usize| facing([0.0, 0.0, 1.2], TAU * frame as f64 / 150.0, -0.45) * sway(frame);
    track_densely(&small(Scene::new(room, 155, camera)), &["dense.voxel_m=0.05"], World::Level)
}

#[test]
fn distances_are_within_a_voxel_and_the_grid_is_free_on_the_floor_alone() {
    let (run, volume) = boxed_room();
    let to_run = run_from_scene(&run);
    let (mut worst_m, mut count) = (0f64, 0);
    for at in 0..4000 {
        let [x, y, z] =
            [0.618_034, 0.754_878, 0.569_840].map(|step| (f64::from(at) * step).fract());
        let point = Point3::new(4.0 * x - 2.0, 3.6 * y - 1.8, 0.9 * z);
        let truth = |point: &Point3<f64>| {
            BOXES.iter().map(|own| distance_to_box(point, own)).fold(f64::MAX, f64::min)
        };
        let downhill =
            Vector3::from_fn(|axis, _| truth(&point) - truth(&(point + Vector3::ith(axis, 1e-4))))
                .normalize();
        // Only a surface that was seen can be known.
        let beside_nearest = point + downhill * (truth(&point) - 0.15);
        if truth(&point) > 0.0
            && volume.was_seen_free((to_run * beside_nearest).cast().into())
            && is_seen(&run, point + downhill * truth(&point))
        {
            let found = volume.distance((to_run * point).cast().into(), 2.0).unwrap();
            (worst_m, count) =
                (worst_m.max((f64::from(found.metres) - truth(&point)).abs()), count + 1);
        }
    }
    let inside_wall =
        volume.distance((to_run * Point3::new(2.1, 0.0, 0.6)).cast().into(), 1.0).unwrap();
    println!("{count} distances, the worst off by {worst_m:.4} m; {inside_wall:?}");
    assert!(count > 1000 && worst_m < 0.05 && (inside_wall.metres + 0.1).abs() < 0.05);

    let mut occupancy = Occupancy::new(volume.floor_from_world().unwrap(), 0.05, 0.1..1.5);
    occupancy.update(&volume);
    let grid = occupancy.grid().unwrap();
    let (mut open, mut free, mut free_in_wall) = (0, 0, 0);
    for at in (0..grid.cells.size().height)
        .flat_map(|y| (0..grid.cells.size().width).map(move |x| [x, y]))
    {
        let [x, y] = [0, 1]
            .map(|axis| f64::from(grid.origin_m[axis] + (at[axis] as f32 + 0.5) * grid.cell_m));
        let point =
            (grid.floor_from_world * to_run).inverse_transform_point(&Point3::new(x, y, 0.0));
        let raised = point + Vector3::z() * 0.3;
        let clear_m =
            BOXES.iter().map(|own| distance_to_box(&raised, own)).fold(f64::MAX, f64::min);
        assert!(point.z.abs() < 0.02);
        free_in_wall += usize::from(clear_m < 0.0 && grid.cells[at] == Cell::Free);
        if clear_m > 0.05 && is_seen(&run, point) {
            (open, free) = (open + 1, free + usize::from(grid.cells[at] == Cell::Free));
        }
    }
    println!("{free} of {open} open cells are free, and {free_in_wall} in a wall");
    assert!(open > 2000 && 100 * free >= 95 * open && free_in_wall == 0);
    occupancy.update(&Volume::default());
    assert!(occupancy.grid().is_none());
}

/// Whether some frame has a point of the boxed room in view, with nothing in the way.
fn is_seen(run: &Tracked, point: Point3<f64>) -> bool {
    let (lens, size) = (run.scene.calibration().colour, run.scene.size());
    (0..run.scene.frames()).step_by(4).map(|frame| run.scene.world_from_camera(frame)).any(|pose| {
        let seen = pose.inverse_transform_point(&point);
        let [x, y] = lens.project([seen.x / seen.z, seen.y / seen.z]);
        let ray = (1..97).map(|step| {
            Point3::from(pose.translation.vector).lerp(&point, f64::from(step) / 100.0)
        });
        seen.z > 0.0
            && (0.0..size.width as f64).contains(&x)
            && (0.0..size.height as f64).contains(&y)
            && ray.into_iter().all(|at| BOXES.iter().all(|own| distance_to_box(&at, own) > 0.0))
    })
}

//! Moving things as data.

use crate::common::program::Run;
use crate::common::real_data;
use crate::common::tracked::{Tracked, small};
use bundleflow::geometry::Pose;
use bundleflow::synth::{Material, Scene, Thing, facing, sway};
use nalgebra::{Point3, Vector3};
use std::collections::BTreeSet;
use std::f64::consts::FRAC_PI_2;

#[test]
fn the_figure_keeps_its_id_through_a_second_behind_a_screen() {
    const SPEED_M_PER_S: f64 = 0.6;
    let x_m = |frame: usize| -2.0 + SPEED_M_PER_S * frame as f64 / 30.0;
    let figure = Thing::figure()
        .at([0.0, 1.0, 0.0])
        .moving(move |frame| Pose::translation(x_m(frame), 0.0, 0.0));
    let screen = Thing::panel([1.05, 2.2], Material::Textured([120, 140, 170])).at([0.0, 0.5, 1.1]);
    let camera = |frame| facing([0.0, -1.6, 1.3], FRAC_PI_2, -0.1) * sway(frame);
    let scene = Scene::new(Thing::living_room().and(figure).and(screen), 175, camera);
    let hidden =
        (60..140).filter(|&frame| !scene.movable_mask(frame).pixels().contains(&true)).count();
    let run = Tracked::new(scene);
    let to_scene = run.scene.world_from_camera(0);
    let (mut ids, mut errors) = (BTreeSet::new(), Vec::new());
    for (frame, report) in run.reports.iter().enumerate() {
        for object in &report.objects {
            let centre = to_scene * Point3::from(object.centre_m);
            assert!((centre.x - x_m(frame)).hypot(centre.y - 1.0) < 0.4, "{frame}: {object:?}");
            ids.insert(object.id);
            errors.push(
                (to_scene * Vector3::from(object.velocity_m_per_s) - Vector3::x() * SPEED_M_PER_S)
                    .norm(),
            );
        }
    }
    println!(
        "hidden for {hidden} frames, ids {ids:?}, velocity off by up to {:.3}",
        errors.iter().copied().fold(0.0, f64::max)
    );
    assert!(
        hidden >= 30
            && ids.len() == 1
            && [50, 160].iter().all(|&frame| run.reports[frame].objects.len() == 1)
    );
    assert!(errors.iter().all(|own| *own < 0.1));
}

#[test]
fn a_still_room_has_none_and_the_demo_has_one() {
    let still = Tracked::new(small(Scene::room()).with_frames(150));
    assert!(still.reports.iter().all(|own| own.objects.is_empty()));
    let demo = Tracked::new(small(Scene::demo()).with_frames(170));
    let ids =
        BTreeSet::from_iter(demo.reports.iter().flat_map(|own| &own.objects).map(|own| own.id));
    let shown = demo.reports[95..150].iter().filter(|own| !own.objects.is_empty()).count();
    assert!(ids.len() == 1 && shown > 50, "{ids:?} in {shown} frames");
}

#[test]
#[ignore = "needs BUNDLEFLOW_DATA"]
fn real_still_clips_have_no_object_in_99_percent_of_frames_and_a_crowd_has_some() {
    for (name, frames, allowed) in [
        ("rgbd_dataset_freiburg1_rpy", 300, 0..=3),
        ("redkitchen", 250, 0..=2),
        ("rgbd_bonn_crowd", 330, 180..=330),
    ] {
        let rows = Run::of(&real_data(&format!("sequences/{name}")), "").text("objects.csv");
        let with_any =
            BTreeSet::from_iter(rows.lines().skip(1).map(|row| row.split(',').next())).len();
        println!("{name}: objects in {with_any} of {frames} frames");
        assert!(allowed.contains(&with_any));
    }
}

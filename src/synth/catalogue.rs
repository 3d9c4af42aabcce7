//! The ready-made scenes.

use super::{Material, Scene, Thing, ease, facing, rooms, sway};
use crate::geometry::Pose;
use nalgebra::Vector3;
use std::f64::consts::{FRAC_PI_2, TAU};

type Constructor = fn() -> Scene;

const CATALOGUE: [(&str, Constructor); 11] = [
    ("demo", Scene::demo),
    ("room", Scene::room),
    ("rigid-figure", || Scene::rigid_figure([0.02; 3])),
    ("long-loop", Scene::long_loop),
    ("turn-then-hold", Scene::turn_then_hold),
    ("two-rooms", Scene::two_rooms),
    ("blank-wall", Scene::blank_wall),
    ("textured-wall", Scene::textured_wall),
    ("crossing-slab", Scene::crossing_slab),
    ("papered-corridor", || Scene::papered_corridor(0.5)),
    ("moved-chair", Scene::moved_chair),
];

impl Scene {
    /// The names that [`named`](Self::named) knows.
    pub fn names() -> impl Iterator<Item = &'static str> {
        CATALOGUE.iter().map(|&(name, _)| name)
    }

    /// A ready-made scene by its constructor's name, with hyphens for underscores.
    pub fn named(name: &str) -> Option<Self> {
        CATALOGUE.iter().find(|entry| entry.0 == name).map(|(_, make)| make())
    }

    /// The living room in 300 frames: the camera circles once, looking across it, and ends where it
    /// began. A figure crosses the view at about 1 m, standing still from frame 112 to 135.
    pub fn demo() -> Self {
        let middle = [0.0, 0.45];
        let stops = [(62, [-1.3, 1.2]), (112, middle), (135, middle), (190, [1.8, 1.1])];
        Self::room().with_thing(Thing::walker(&stops))
    }

    /// [`demo`](Self::demo) without the figure. The path repeats every 300 frames.
    pub fn room() -> Self {
        Self::new(Thing::living_room(), 300, |frame| {
            // Slowest at frame 120, which faces the sofa.
            let phase = TAU * ((frame % 300) as f64 - 120.0) / 300.0;
            let heading = FRAC_PI_2 + phase - 0.5 * phase.sin();
            let eye =
                [-0.7 * heading.cos(), -0.55 * heading.sin(), 1.42 + 0.06 * (2.0 * phase).sin()];
            facing(eye, heading, -0.19 + 0.04 * phase.cos()) * sway(frame)
        })
    }

    /// 12 frames of a rigid figure, 1.5 m away, that translates by `step_m` a frame along the first
    /// camera's axes (x right, y down, z forward). The camera moves about 1 cm and 0.4° a frame.
    pub fn rigid_figure(step_m: [f64; 3]) -> Self {
        let start = facing([0.0, -0.8, 1.35], FRAC_PI_2, -0.12);
        let step = start.rotation * Vector3::from(step_m);
        let figure = Thing::figure().at([0.0, 0.7, 0.0]).moving(move |i| (step * i as f64).into());
        Self::new(Thing::living_room().and(figure), 12, move |frame| {
            let (translation, rotation) =
                (Vector3::new(-0.008, 0.003, 0.005), Vector3::new(0.002, 0.006, 0.002));
            start * Pose::new(translation * frame as f64, rotation * frame as f64)
        })
    }

    /// 20 m at 1 m/s round a block in a hall, looking ahead. Frame 600, the last, has the pose of
    /// frame 0, and the path then repeats.
    pub fn long_loop() -> Self {
        Self::new(rooms::ring_corridor(), 601, |frame| {
            let angle = TAU * (frame % 600) as f64 / 600.0;
            let radius_m = 20.0 / TAU;
            let eye = [radius_m * angle.cos(), radius_m * angle.sin(), 1.4];
            facing(eye, angle + FRAC_PI_2, -0.17) * sway(frame)
        })
    }

    /// A rotation of 60° in the living room that ends at frame 60, then 300 frames exactly at rest.
    pub fn turn_then_hold() -> Self {
        Self::new(Thing::living_room(), 360, |frame| {
            let heading = FRAC_PI_2 - TAU / 6.0 * (1.0 - ease(frame, 0..60));
            facing([0.2 * heading.cos(), 0.2 * heading.sin(), 1.4], heading, -0.2)
        })
    }

    /// Two different rooms with the same large poster, 7 m apart along a corridor. The camera faces
    /// one poster until frame 30, and the other in just the same way from frame 320 to 360.
    pub fn two_rooms() -> Self {
        Self::new(rooms::two_rooms(), 360, |frame| {
            let eye = [7.0 * ease(frame, 50..300) - 3.5, -0.2, 1.4];
            let heading = FRAC_PI_2 * (1.0 - ease(frame, 30..100) + ease(frame, 250..320));
            facing(eye, heading, -0.1) * sway(frame)
        })
    }

    /// 90 frames of sliding right by 1 cm a frame, square to a featureless wall 1.2 m away.
    pub fn blank_wall() -> Self {
        Self::along_wall(Material::Plain([214, 210, 200]))
    }

    /// [`blank_wall`](Self::blank_wall) with a pattern, so that colour shows the motion and depth
    /// does not.
    pub fn textured_wall() -> Self {
        Self::along_wall(Material::Textured([150, 150, 130]))
    }

    /// 90 frames of walking at 1 m/s down a corridor 2 m wide, whose walls and floor repeat one picture
    /// every `period_m`. Only the end wall, 7 m ahead, is unique.
    pub fn papered_corridor(period_m: f64) -> Self {
        const LENGTH_M: f64 = 7.0;
        let end = Thing::panel([2.0, 2.4], Material::Poster(2)).at([0.0, LENGTH_M, 1.2]);
        let period = |index: usize| {
            let wall = |side: f64| {
                Thing::panel([period_m, 2.4], Material::Poster(1))
                    .turned(side * FRAC_PI_2)
                    .at([-side, 0.0, 1.2])
            };
            let floor = Thing::floor([2.0, period_m], Material::Poster(1));
            floor.and(wall(1.0)).and(wall(-1.0)).at([0.0, (index as f64 + 0.5) * period_m, 0.0])
        };
        let ceiling = Thing::cuboid([2.0, LENGTH_M, 0.02], Material::Plain([230; 3]));
        let shell = end.and(ceiling.at([0.0, 0.5 * LENGTH_M, 2.4]));
        let things = (0..(LENGTH_M / period_m).ceil() as usize).map(period).fold(shell, Thing::and);
        Self::new(things, 90, |frame| {
            facing([0.0, frame as f64 / 30.0, 0.8], FRAC_PI_2, -0.1) * sway(frame)
        })
    }

    fn along_wall(material: Material) -> Self {
        let wall = Thing::panel([5.0, 2.0], material).at([1.5, 1.2, 1.4]);
        Self::new(wall, 90, |frame| facing([0.01 * frame as f64, 0.0, 1.4], FRAC_PI_2, 0.0))
    }

    /// 130 frames from a fixed camera. A textured slab 1.2 m away, which fills 40% of the view,
    /// enters after frame 10 and crosses at 2 cm a frame.
    pub fn crossing_slab() -> Self {
        let slab = Thing::cuboid([0.585, 0.02, 2.0], Material::Textured([70, 130, 170]))
            .moving(|frame| Pose::translation(0.02 * frame as f64 - 1.24, 0.91, 1.0));
        let camera = facing([0.0, -0.3, 1.1], FRAC_PI_2, 0.0);
        Self::new(Thing::living_room().and(slab), 130, move |_| camera)
    }

    /// 180 frames from a swaying camera. A chair 1.7 m away is moved 0.9 m and rotated between
    /// frames 30 and 75, and then stays.
    pub fn moved_chair() -> Self {
        let chair = Thing::chair().moving(|frame| {
            let share = ease(frame, 30..75);
            Pose::new(
                Vector3::new(0.9 * share - 0.45, 0.8, 0.012),
                Vector3::z() * (0.3 - 0.7 * share),
            )
        });
        let camera = facing([0.0, -0.9, 1.3], FRAC_PI_2, -0.33);
        Self::new(Thing::living_room().and(chair), 180, move |frame| camera * sway(frame))
    }
}

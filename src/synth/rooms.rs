//! Furnished interiors, with the floor at z = 0.

use super::Material::{self, Brick, Mottled, Plain, Textured, Wood};
use super::Thing;
use super::furniture::{
    OAK, WALNUT, block, bookcase, crates, desk, door, lamp, picture, plant, sideboard, sofa, table,
    vase,
};
use super::material::PALETTE;
use super::random::HashRng;
use crate::geometry::Pose;
use nalgebra::Vector3;
use std::f64::consts::PI;

const HEIGHT_M: f64 = 2.7;

/// A wall that is seen with `from` on the left. `fittings` are given with x along it from its
/// middle, and -y out into the room.
fn wall(
    from: [f64; 2],
    to: [f64; 2],
    material: Material,
    fittings: impl IntoIterator<Item = Thing>,
) -> Thing {
    let (dx, dy) = (to[0] - from[0], to[1] - from[1]);
    Thing::panel([dx.hypot(dy), HEIGHT_M], material)
        .at([0.0, 0.0, HEIGHT_M / 2.0])
        .and(block([dx.hypot(dy), 0.02, 0.1], Plain([232, 230, 224]), [0.0, -0.01, 0.0]))
        .and(fittings.into_iter().collect())
        .turned(dy.atan2(dx))
        .at([from[0] + dx / 2.0, from[1] + dy / 2.0, 0.0])
}

fn floor_and_ceiling(size_m: [f64; 2], floor: Material) -> Thing {
    let ceiling =
        Thing::floor(size_m, Plain([255, 254, 250])).placed(Pose::rotation(Vector3::x() * PI));
    Thing::floor(size_m, floor).and(ceiling.at([0.0, 0.0, HEIGHT_M]))
}

impl Thing {
    /// The demo's living room: 5.6 m along x and 4.8 m along y, centred on the origin. The floor is
    /// clear within 1.9 m along x and 1.2 m along y.
    pub fn living_room() -> Self {
        let [nw, ne, se, sw] = [[-2.8, 2.4], [2.8, 2.4], [2.8, -2.4], [-2.8, -2.4]];
        let north = [
            sofa(3, [62, 112, 122]).at([-0.2, -0.46, 0.0]),
            picture([1.1, 0.66], 1).at([-0.55, 0.0, 1.5]),
            picture([0.45, 0.6], 2).at([0.5, 0.0, 1.47]),
            lamp(1.6).at([-1.6, -0.35, 0.0]),
            plant(1.4, 1).at([-2.3, -0.5, 0.0]),
            table([0.5, 0.5, 0.5], WALNUT).at([1.3, -0.4, 0.0]),
            vase(0.4, [40, 80, 140]).at([1.3, -0.4, 0.5]),
            picture([0.6, 0.85], 3).at([1.85, 0.0, 1.45]),
            crates(4).turned(-0.4).at([2.3, -0.45, 0.0]),
        ];
        let east = [
            bookcase(1.2, 5, WALNUT, 1).at([-0.75, -0.18, 0.0]),
            desk(5).at([0.85, -0.38, 0.0]),
            Self::chair().turned(2.8).at([0.75, -0.6, 0.0]),
            picture([0.8, 0.5], 7).at([0.6, 0.0, 1.68]),
            picture([0.35, 0.5], 8).at([1.45, 0.0, 1.6]),
            plant(1.1, 2).at([2.0, -0.42, 0.0]),
        ];
        let south = [
            sideboard(1.7, WALNUT).at([-0.7, -0.25, 0.0]),
            vase(0.36, [200, 90, 60]).at([-1.25, -0.25, 0.8]),
            plant(0.5, 3).at([-0.1, -0.25, 0.8]),
            picture([1.0, 0.7], 9).at([-0.7, 0.0, 1.55]),
            picture([0.5, 0.7], 10).at([-1.9, 0.0, 1.4]),
            door(OAK).at([1.0, 0.0, 0.0]),
            picture([0.55, 0.8], 11).at([2.05, 0.0, 1.5]),
            crates(12).turned(0.3).at([1.95, -0.4, 0.0]),
        ];
        let west = [
            sofa(1, [168, 84, 62]).turned(0.15).at([-1.1, -0.5, 0.0]),
            picture([0.7, 0.7], 13).at([-1.1, 0.0, 1.5]),
            bookcase(1.5, 2, OAK, 2).at([0.45, -0.18, 0.0]),
            lamp(0.55).at([0.95, -0.18, 0.77]),
            vase(0.3, [230, 190, 80]).at([0.0, -0.18, 0.77]),
            picture([1.0, 0.55], 14).at([0.3, 0.0, 1.6]),
            picture([0.45, 0.65], 15).at([1.5, 0.0, 1.55]),
        ];
        floor_and_ceiling([5.6, 4.8], Wood([172, 128, 86]))
            .and(block([3.0, 2.4, 0.012], Textured([134, 62, 58]), [0.0, 0.1, 0.0]))
            .and(wall(nw, ne, Brick([170, 98, 74]), north))
            .and(wall(ne, se, Mottled([228, 220, 200]), east))
            .and(wall(se, sw, Mottled([158, 182, 168]), south))
            .and(wall(sw, nw, Brick([206, 200, 190]), west))
    }
}

/// A wall with a picture every metre and a half, and furniture under them if `furnished`. Nothing
/// stands out more than 0.6 m, and no two `seed`s share a picture.
fn gallery(from: [f64; 2], to: [f64; 2], material: Material, furnished: bool, seed: u32) -> Thing {
    let length = (to[0] - from[0]).hypot(to[1] - from[1]);
    let mut rng = HashRng::new(seed);
    let bays = ((length / 1.5) as u32).max(1);
    let bay = |bay: u32| {
        let number = 100 * seed + bay;
        let wood = rng.pick(&[OAK, WALNUT]);
        let size = [rng.between(0.45, 1.0), rng.between(0.45, 0.8)].map(f64::from);
        let hung = picture(size, number).at([0.0, 0.0, rng.between(1.5, 1.7).into()]);
        let standing = match (seed + bay) % 5 {
            _ if !furnished => Thing::default(),
            0 => bookcase(1.1, 2, wood, number),
            1 => crates(number + 50).turned(rng.between(-0.3, 0.3).into()),
            2 => sideboard(1.1, wood).and(vase(0.3, rng.pick(&PALETTE)).at([0.3, 0.0, 0.8])),
            3 => plant(1.0, number),
            _ => Thing::chair(),
        };
        let x = (length - 0.6) * ((f64::from(bay) + 0.5) / f64::from(bays) - 0.5);
        hung.and(standing.at([0.0, -0.29, 0.0])).at([x, 0.0, 0.0])
    };
    wall(from, to, material, (0..bays).map(bay))
}

/// The corners of a square about the origin, clockwise from the north-west, with the first again.
fn square(half_m: f64) -> [[f64; 2]; 5] {
    [[-1.0, 1.0], [1.0, 1.0], [1.0, -1.0], [-1.0, -1.0], [-1.0, 1.0]].map(|c| c.map(|v| v * half_m))
}

const FINISHES: [Material; 4] = [
    Brick([170, 98, 74]),
    Mottled([228, 220, 200]),
    Brick([206, 200, 190]),
    Mottled([158, 182, 168]),
];

/// A hall 8.6 m square round a block 3.8 m square. A circle of radius 3.2 m is clear of both.
pub(super) fn ring_corridor() -> Thing {
    let (outer, inner) = (square(4.3), square(1.9));
    let sides = (0..4).map(|i| {
        let outside = gallery(outer[i], outer[i + 1], FINISHES[i], true, 1 + i as u32);
        outside.and(gallery(inner[i + 1], inner[i], FINISHES[(i + 1) % 4], false, 5 + i as u32))
    });
    floor_and_ceiling([8.6, 8.6], Wood([172, 128, 86])).and(sides.collect())
}

/// Rooms 4 m square centred on x = -3.5 and 3.5, and a corridor between them along y = 0. One
/// poster hangs in the middle of both north walls.
pub(super) fn two_rooms() -> Thing {
    let [nw, ne, se, sw, _] = square(2.0);
    let poster = || picture([1.7, 1.1], 77).at([0.0, 0.0, 1.45]);
    let west_fittings =
        [poster(), sofa(3, [62, 112, 122]).at([0.0, -0.46, 0.0]), lamp(1.6).at([1.4, -0.3, 0.0])];
    let west = wall(nw, ne, FINISHES[0], west_fittings)
        .and(gallery(ne, [2.0, 0.8], FINISHES[1], false, 10))
        .and(gallery([2.0, -0.8], se, FINISHES[1], false, 11))
        .and(gallery(se, sw, FINISHES[0], true, 12))
        .and(gallery(sw, nw, FINISHES[1], true, 13));
    let east_fittings = [
        poster(),
        bookcase(1.2, 2, OAK, 3).at([0.3, -0.18, 0.0]),
        plant(1.4, 4).at([-1.25, -0.45, 0.0]),
    ];
    let east = wall(nw, ne, FINISHES[3], east_fittings)
        .and(gallery(ne, se, FINISHES[2], true, 14))
        .and(gallery(se, sw, FINISHES[3], true, 15))
        .and(gallery(sw, [-2.0, -0.8], FINISHES[2], false, 16))
        .and(gallery([-2.0, 0.8], nw, FINISHES[2], false, 17));
    floor_and_ceiling([11.0, 4.0], Wood([172, 128, 86]))
        .and(west.at([-3.5, 0.0, 0.0]))
        .and(east.at([3.5, 0.0, 0.0]))
        .and(gallery([-1.5, 0.8], [1.5, 0.8], Brick([190, 160, 110]), false, 18))
        .and(gallery([1.5, -0.8], [-1.5, -0.8], Wood([150, 110, 76]), false, 19))
}

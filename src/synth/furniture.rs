//! Furniture. Each piece stands on the origin and faces -y.

use super::Material::{self, Mottled, Plain, Poster, Textured, Wood};
use super::Thing;
use super::material::PALETTE;
use super::random::HashRng;
use crate::geometry::Pose;
use nalgebra::Vector3;

pub(super) const OAK: Material = Wood([188, 142, 92]);
pub(super) const WALNUT: Material = Wood([116, 78, 54]);
const IRON: Material = Plain([48, 48, 52]);
const PAINT: Material = Plain([238, 236, 230]);

/// A box whose underside is centred on `at`.
pub(super) fn block(size_m: [f64; 3], material: Material, [x, y, z]: [f64; 3]) -> Thing {
    Thing::cuboid(size_m, material).at([x, y, z + size_m[2] / 2.0])
}

/// A cylinder whose underside is centred `z` above the origin.
fn standing_cylinder(width_m: f64, height_m: f64, taper: f64, material: Material, z: f64) -> Thing {
    Thing::cylinder([width_m, width_m, height_m], taper, material).at([
        0.0,
        0.0,
        z + height_m / 2.0,
    ])
}

impl Thing {
    /// A wooden chair with a patterned seat and back.
    pub fn chair() -> Self {
        let cloth = Textured([206, 160, 62]);
        let post = |x| block([0.04, 0.04, 0.5], WALNUT, [x, 0.21, 0.43]);
        table([0.46, 0.46, 0.43], WALNUT)
            .and(block([0.44, 0.42, 0.05], cloth, [0.0, -0.02, 0.43]))
            .and(block([0.44, 0.06, 0.34], cloth, [0.0, 0.19, 0.61]))
            .and(post(-0.205))
            .and(post(0.205))
    }
}

pub(super) fn table([x, y, z]: [f64; 3], wood: Material) -> Thing {
    let leg = |[a, b]: [f64; 2]| {
        block([0.045, 0.045, z - 0.04], wood, [a * (x / 2.0 - 0.04), b * (y / 2.0 - 0.04), 0.0])
    };
    let legs: Thing =
        [[-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0], [1.0, 1.0]].map(leg).into_iter().collect();
    legs.and(block([x, y, 0.04], wood, [0.0, 0.0, z - 0.04]))
}

pub(super) fn sofa(seats: usize, colour: [u8; 3]) -> Thing {
    let cloth = Mottled(colour);
    let width = 0.62 * seats as f64;
    let mut sofa = block([width, 0.8, 0.22], cloth, [0.0, 0.0, 0.06]).and(block(
        [width, 0.16, 0.58],
        cloth,
        [0.0, 0.32, 0.28],
    ));
    for x in [-1.0, 1.0].map(|side| side * (width / 2.0 + 0.09)) {
        let roll = Thing::cylinder([0.2, 0.2, 0.84], 1.0, cloth)
            .placed(Pose::rotation(Vector3::x() * std::f64::consts::FRAC_PI_2));
        sofa =
            sofa.and(block([0.18, 0.82, 0.54], cloth, [x, 0.0, 0.0])).and(roll.at([x, 0.0, 0.54]));
    }
    for seat in 0..seats {
        let x = 0.62 * (seat as f64 + 0.5) - width / 2.0;
        let cushion = Thing::ellipsoid([0.5, 0.2, 0.42], Textured(PALETTE[2 + seat % 3]))
            .placed(Pose::rotation(Vector3::x() * -0.3));
        sofa = sofa
            .and(block([0.6, 0.66, 0.15], cloth, [x, -0.09, 0.28]))
            .and(cushion.at([x, 0.12, 0.63]));
    }
    sofa
}

pub(super) fn bookcase(width: f64, shelves: usize, wood: Material, seed: u32) -> Thing {
    let mut rng = HashRng::new(seed);
    let height = 0.37 * shelves as f64 + 0.03;
    let side = |x| block([0.03, 0.32, height + 0.01], wood, [x, 0.0, 0.0]);
    let mut case = side(-width / 2.0).and(side(width / 2.0));
    case = case.and(Thing::panel([width, height], wood).at([0.0, 0.14, height / 2.0]));
    for shelf in 0..=shelves {
        let z = 0.37 * shelf as f64;
        case = case.and(block([width - 0.03, 0.3, 0.03], wood, [0.0, 0.0, z]));
        let mut x = 0.03 - width / 2.0;
        while shelf < shelves && x < width / 2.0 - 0.1 {
            let size =
                [[0.035, 0.075], [0.18, 0.24], [0.19, 0.3]].map(|[a, b]| rng.between(a, b).into());
            if rng.between(0.0, 1.0) < 0.1 && x < width / 2.0 - 0.25 {
                case = case.and(vase(0.22, rng.pick(&PALETTE)).at([x + 0.1, -0.03, z + 0.03]));
                x += 0.2;
            } else {
                let cover = [Mottled, Mottled, Textured].map(|finish| finish(rng.pick(&PALETTE)));
                case = case.and(block(size, rng.pick(&cover), [x + size[0] / 2.0, 0.0, z + 0.03]));
                x += size[0] + 0.003;
            }
        }
    }
    case
}

pub(super) fn vase(height: f64, colour: [u8; 3]) -> Thing {
    let belly = Thing::ellipsoid([0.62, 0.62, 0.8].map(|share| share * height), Textured(colour));
    belly.at([0.0, 0.0, 0.37 * height]).and(standing_cylinder(
        0.2 * height,
        0.3 * height,
        1.5,
        Plain(colour),
        0.7 * height,
    ))
}

pub(super) fn plant(height: f64, seed: u32) -> Thing {
    let mut rng = HashRng::new(seed);
    let pot = standing_cylinder(0.2 * height, 0.26 * height, 1.35, Mottled([182, 104, 72]), 0.0);
    let leaves = (0..18).map(|leaf| {
        let length = height * f64::from(rng.between(0.45, 0.78));
        let green = Mottled(rng.pick(&[[58, 112, 58], [82, 138, 66], [44, 92, 56]]));
        Thing::ellipsoid([0.085 * height, 0.02, length], green)
            .at([0.0, -0.03 * height, length / 2.0])
            .placed(Pose::rotation(Vector3::x() * f64::from(rng.between(0.03, 0.5))))
            .turned(2.4 * f64::from(leaf))
            .at([0.0, 0.0, 0.22 * height])
    });
    pot.and(leaves.collect())
}

pub(super) fn lamp(height: f64) -> Thing {
    standing_cylinder(0.2, 0.025, 0.9, IRON, 0.0)
        .and(standing_cylinder(0.025, height - 0.2, 1.0, IRON, 0.0))
        .and(standing_cylinder(
            0.2 + 0.13 * height,
            0.16 + 0.07 * height,
            0.62,
            Plain([255, 236, 190]),
            height - 0.25,
        ))
}

/// A framed poster, centred on the origin with its back at y = 0.
pub(super) fn picture([width, height]: [f64; 2], number: u32) -> Thing {
    Thing::cuboid([width + 0.12, 0.03, height + 0.12], IRON)
        .at([0.0, -0.015, 0.0])
        .and(Thing::panel([width + 0.08, height + 0.08], PAINT).at([0.0, -0.032, 0.0]))
        .and(Thing::panel([width, height], Poster(number)).at([0.0, -0.034, 0.0]))
}

/// A closed door with its back at y = 0.
pub(super) fn door(wood: Material) -> Thing {
    block([1.0, 0.03, 2.08], PAINT, [0.0, -0.015, 0.0])
        .and(block([0.84, 0.05, 2.0], wood, [0.0, -0.025, 0.0]))
        .and(Thing::ellipsoid([0.06; 3], IRON).at([0.33, -0.08, 1.0]))
}

pub(super) fn sideboard(width: f64, wood: Material) -> Thing {
    let front = |i: usize| {
        let x = width * ((i % 3) as f64 - 1.0) / 3.0;
        block([width / 3.0 - 0.03, 0.02, 0.27], wood, [x, -0.22, 0.0])
            .and(block([0.12, 0.02, 0.02], IRON, [x, -0.24, 0.17]))
            .at([0.0, 0.0, 0.2 + 0.3 * (i / 3) as f64])
    };
    table([width, 0.4, 0.2], IRON)
        .and(block([width + 0.02, 0.42, 0.63], wood, [0.0, 0.0, 0.17]))
        .and((0..6).map(front).collect())
}

pub(super) fn desk(seed: u32) -> Thing {
    let screen = picture([0.5, 0.26], seed).at([0.0, 0.17, 0.32]);
    let on_top = screen
        .and(block([0.08, 0.04, 0.2], IRON, [0.0, 0.19, 0.0]))
        .and(block([0.42, 0.14, 0.02], Textured([70, 70, 76]), [0.0, -0.12, 0.0]))
        .and(
            block([0.21, 0.29, 0.05], Poster(seed + 1), [0.0; 3])
                .turned(0.3)
                .at([-0.5, -0.06, 0.0]),
        )
        .and(standing_cylinder(0.08, 0.1, 1.1, Textured(PALETTE[1]), 0.0).at([0.36, -0.14, 0.0]))
        .and(lamp(0.5).at([0.56, 0.14, 0.0]));
    table([1.5, 0.7, 0.75], OAK).and(on_top.at([0.0, 0.0, 0.75]))
}

pub(super) fn crates(seed: u32) -> Thing {
    block([0.55, 0.42, 0.4], OAK, [0.0; 3])
        .and(block([0.42, 0.34, 0.3], Poster(seed), [0.0, 0.0, 0.4]).turned(0.25))
        .and(block([0.26, 0.24, 0.2], Textured([176, 140, 96]), [0.0, 0.0, 0.7]).turned(-0.3))
}

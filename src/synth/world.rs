//! Objects decomposed into surfaces, each with a texture that has the light baked in.
//!
//! A point therefore has one colour from every side and at every moment. A texture is painted when
//! its surface is first seen, so a short test pays only for what it looks at.

use super::material::brighten;
use super::texture::Texture;
use super::thing::{Part, Solid, Thing};
use crate::geometry::{Pose, Rigid, Size, Vec3};
use crate::image::Image;
use nalgebra::Vector3;
use std::f32::consts::{PI, TAU};
use std::f64::consts::FRAC_PI_2;
use std::sync::OnceLock;

/// A surface in its unit frame, where it lies within -1..1 on each axis.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    /// A square in the plane z = 0, facing +z.
    Square,
    /// A disc in the plane z = 0, facing +z.
    Disc,
    /// The quadric x² + y² + a z² + 2 b z + c = 0.
    Round([f32; 3]),
}

pub(super) struct Surface {
    pub shape: Shape,
    pub part: usize,
    pub part_from_surface: Pose,
    /// Scales the unit frame to the surface's.
    pub half_m: Vec3,
    pub texel_m: f32,
    /// The extent of the texture: along x and y, or round and along z.
    pub texels: [f32; 2],
    texture: OnceLock<Texture>,
}

pub(super) struct World {
    pub parts: Vec<Part>,
    pub surfaces: Vec<Surface>,
}

/// The texels between samples of the light, which varies slowly.
const LIGHT_STEP: usize = 12;
/// How far from a surface its surroundings are probed for ambient occlusion.
const PROBES_M: [f32; 3] = [0.06, 0.18, 0.42];

impl World {
    pub fn new(Thing { parts }: Thing) -> Self {
        let mut surfaces = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            let [x, y, z] = part.half_m;
            let mut add = |shape, [tilt, yaw]: [f64; 2], lift_m, half_m: [f64; 3]| {
                let part_from_surface = Pose::rotation(Vector3::z() * yaw * FRAC_PI_2)
                    * Pose::rotation(Vector3::x() * tilt * FRAC_PI_2)
                    * Pose::translation(0.0, 0.0, lift_m);
                let half_m = Vector3::from(half_m).cast::<f32>();
                let extent_m = match shape {
                    Shape::Round(_) => [PI * (half_m.x + half_m.y), 2.0 * half_m.z],
                    _ => [2.0 * half_m.x, 2.0 * half_m.y],
                };
                // A huge surface gets coarser texels rather than all the memory.
                let texel_m = part.material.texel_m().max(extent_m[0].max(extent_m[1]) / 4096.0);
                surfaces.push(Surface {
                    shape,
                    part: index,
                    part_from_surface,
                    half_m,
                    texel_m,
                    texels: extent_m.map(|side| side / texel_m),
                    texture: OnceLock::new(),
                });
            };
            match part.solid {
                Solid::Sheet => add(Shape::Square, [0.0, 0.0], 0.0, [x, y, 1.0]),
                Solid::Cuboid => {
                    for side in [0.0, 2.0] {
                        add(Shape::Square, [side, 0.0], z, [x, y, 1.0]);
                        add(Shape::Square, [1.0, side], y, [x, z, 1.0]);
                        add(Shape::Square, [1.0, side + 1.0], x, [y, z, 1.0]);
                    }
                }
                Solid::Ellipsoid => add(Shape::Round([1.0, 0.0, -1.0]), [0.0, 0.0], 0.0, [x, y, z]),
                Solid::Cone(taper) => {
                    let widest = taper.max(1.0);
                    let [middle, slope] = [taper + 1.0, taper - 1.0].map(|v| v / (2.0 * widest));
                    let side = Shape::Round([-slope * slope, -slope * middle, -middle * middle]);
                    let [widest, taper] = [widest, taper.max(1e-3)].map(f64::from);
                    add(side, [0.0, 0.0], 0.0, [x * widest, y * widest, z]);
                    add(Shape::Disc, [0.0, 0.0], z, [x * taper, y * taper, 1.0]);
                    add(Shape::Disc, [2.0, 0.0], z, [x, y, 1.0]);
                }
            }
        }
        Self { parts, surfaces }
    }

    /// Painting must not use rayon: a thread that waited in it could take up work that needs this
    /// very texture.
    pub fn texture(&self, index: usize) -> &Texture {
        let surface = &self.surfaces[index];
        surface.texture.get_or_init(|| {
            let [width, height] = surface.texels.map(|count| (count.ceil() as usize).max(2));
            let size = Size::new(width, height);
            let material = self.parts[surface.part].material;
            let mut texels = material.paint(size, surface.texel_m, index as u32);
            let light = self.light(surface, size);
            let share = |at: usize| (at % LIGHT_STEP) as f32 / LIGHT_STEP as f32;
            for (y, row) in texels.pixels_mut().chunks_mut(width).enumerate() {
                let light_at = |x| {
                    let [near, far] = [0, 1].map(|dy| light[[x, y / LIGHT_STEP + dy]]);
                    near + (far - near) * share(y)
                };
                for (cell, run) in row.chunks_mut(LIGHT_STEP).enumerate() {
                    let (left, right) = (light_at(cell), light_at(cell + 1));
                    for (x, texel) in run.iter_mut().enumerate() {
                        *texel = brighten(*texel, left + (right - left) * share(x));
                    }
                }
            }
            Texture::new(texels)
        })
    }

    /// A coarse light map: one directional light, with ambient occlusion from static objects.
    fn light(&self, surface: &Surface, size: Size) -> Image<f32> {
        let part = &self.parts[surface.part];
        let world_from_surface = Rigid::from(part.world_from_part(0) * surface.part_from_surface);
        let centre = world_from_surface.apply(Vec3::zeros());
        let reach_m = Vector3::from(part.half_m).norm() as f32 + 2.0 * PROBES_M[2];
        let neighbours: Vec<_> = (self.parts.iter().enumerate())
            .filter(|&(i, other)| i != surface.part && !other.is_movable() && !part.is_movable())
            .map(|(_, other)| Bounds::new(other))
            .filter(|bounds| bounds.half_m.max() > 0.16 && bounds.distance_m(centre) < reach_m)
            .collect();
        let grid = Size::new(size.width / LIGHT_STEP + 2, size.height / LIGHT_STEP + 2);
        Image::from_fn(grid, |x, y| {
            let along = |at: usize, axis: usize| (at * LIGHT_STEP) as f32 / surface.texels[axis];
            let (point, normal) = surface.point_and_normal(along(x, 0), along(y, 1));
            let (point, normal) =
                (world_from_surface.apply(point), world_from_surface.rotate(normal));
            let open: f32 = (PROBES_M.iter())
                .map(|&probe_m| {
                    let probe = point + normal * probe_m;
                    let free =
                        neighbours.iter().map(|b| b.distance_m(probe)).fold(probe_m, f32::min);
                    let closed = 1.0 - free / probe_m;
                    1.0 - closed * closed
                })
                .sum();
            (0.9 + normal.dot(&Vec3::new(0.07, -0.11, 0.14))) * (0.46 + 0.18 * open)
        })
    }
}

impl Surface {
    /// The point and its normal at the texture coordinates `u` and `v`, which run from 0 to 1.
    fn point_and_normal(&self, u: f32, v: f32) -> (Vec3, Vec3) {
        let along = 2.0 * v.min(1.0) - 1.0;
        let (point, normal) = match self.shape {
            Shape::Round([a, b, c]) => {
                let radius = (-(a * along + 2.0 * b) * along - c).max(1e-6).sqrt();
                let (sin, cos) = (TAU * (u - 0.5)).sin_cos();
                let (x, y) = (radius * sin, -radius * cos);
                (Vec3::new(x, y, along), Vec3::new(x, y, a * along + b))
            }
            _ => (Vec3::new(2.0 * u.min(1.0) - 1.0, along, 0.0), Vec3::z()),
        };
        (point.component_mul(&self.half_m), normal.component_div(&self.half_m).normalize())
    }
}

/// A box that stands in for a part in ambient occlusion.
struct Bounds {
    part_from_world: Rigid,
    half_m: Vec3,
}

impl Bounds {
    fn new(part: &Part) -> Self {
        let fill = if matches!(part.solid, Solid::Sheet | Solid::Cuboid) { 1.0 } else { 0.75 };
        let half_m = Vector3::from(part.half_m).cast::<f32>() * fill;
        Self { part_from_world: part.world_from_part(0).inverse().into(), half_m }
    }

    fn distance_m(&self, point: Vec3) -> f32 {
        (self.part_from_world.apply(point).abs() - self.half_m).map(|v| v.max(0.0)).norm()
    }
}

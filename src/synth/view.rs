//! The ray caster: which surface each pixel sees, how far away, and in what colour.
//!
//! Rays are `(x, y, 1)` in the camera's frame, so distance along them is depth. Each surface is
//! tested only within its bounds on the screen, a row at a time, in loops that vectorise.

use super::texture::{Texture, Wide};
use super::world::{Shape, Surface, World};
use crate::geometry::{Pinhole, Pose, Rigid, Vec3};
use multiversion::multiversion;
use rayon::prelude::*;
use std::f32::consts::{FRAC_PI_2, PI, TAU};
use std::ops::Range;

/// Rows in one parallel job.
const BAND: usize = 16;
const NEAR_M: f32 = 0.01;
/// The label of a pixel that sees no surface.
const NOTHING: u32 = u32::MAX;

/// A surface as one camera sees it.
struct Placed {
    surface: usize,
    shape: Shape,
    /// The camera's centre in the surface's unit frame.
    origin: [f32; 3],
    /// Takes a pixel `(x, y, 1)` to its ray in that frame.
    rays: [[f32; 3]; 3],
    columns: Range<usize>,
    rows: Range<usize>,
    /// Half the texture's extent, in 256ths of a texel.
    half_texture: [f32; 2],
    /// The mip level is `level[0] + level[1] * log2(depth)`, in 256ths.
    level: [f32; 2],
}

impl Placed {
    /// `None` if it faces away or is out of view.
    fn new(
        index: usize,
        surface: &Surface,
        camera_from_part: &Pose,
        lens: &Pinhole,
    ) -> Option<Self> {
        let camera_from_surface = camera_from_part * surface.part_from_surface;
        let inverse = Rigid::from(camera_from_surface.inverse()).0;
        let (flat, height_m) = (!matches!(surface.shape, Shape::Round(_)), inverse[2][3]);
        if flat && height_m < 1e-4 {
            return None;
        }
        let half_m = Vec3::new(
            surface.half_m.x,
            surface.half_m.y,
            if flat { 0.0 } else { surface.half_m.z },
        );
        let [columns, rows] = screen_bounds(&camera_from_surface.into(), half_m, lens)?;
        let unit = [0, 1, 2].map(|axis| inverse[axis].map(|v| v / surface.half_m[axis]));
        let rays = unit.map(|[x, y, z, _]| {
            let (x, y) = (x / lens.fx, y / lens.fy);
            [x, y, z - x * lens.cx - y * lens.cy]
        });
        // A pixel covers depth / focal metres one way, and depth / height times that the other.
        // The filter is a little wider than their geometric mean.
        let facing = -(lens.fx * surface.texel_m).log2();
        let level = if flat { [facing - 0.6 * height_m.log2(), 1.6] } else { [facing + 0.3, 1.0] };
        Some(Self {
            surface: index,
            shape: surface.shape,
            origin: unit.map(|row| row[3]),
            rays,
            columns,
            rows,
            half_texture: surface.texels.map(|count| count * 128.0),
            level: level.map(|v| v * 256.0),
        })
    }

    #[inline(always)]
    fn ray(&self, x: f32, y: f32) -> [f32; 3] {
        let along = |r: [f32; 3]| r[0] * x + (r[1] * y + r[2]);
        [along(self.rays[0]), along(self.rays[1]), along(self.rays[2])]
    }

    /// The inverse depth at which a pixel's ray enters `shape`, which is this one's; 0 for a miss.
    #[inline(always)]
    fn hit(&self, shape: Shape, x: f32, y: f32) -> f32 {
        let ([ox, oy, oz], [dx, dy, dz]) = (self.origin, self.ray(x, y));
        let (inverse, inside) = if let Shape::Round([a, b, c]) = shape {
            let square = dx * dx + dy * dy + a * dz * dz;
            let linear = ox * dx + oy * dy + (a * oz + b) * dz;
            let constant = ox * ox + oy * oy + (a * oz + 2.0 * b) * oz + c;
            // NaN for a miss, which fails the comparison.
            let inverse = ((linear * linear - square * constant).sqrt() - linear) / constant;
            (inverse, (oz * inverse + dz).abs() <= inverse)
        } else {
            let inverse = dz * (-1.0 / oz);
            let (u, v) = (ox * inverse + dx, oy * inverse + dy);
            // A little too large, so that rounding opens no crack between neighbours.
            let limit = inverse * 1.0002;
            let within = (u.abs() <= limit) & (v.abs() <= limit);
            (inverse, within & (matches!(shape, Shape::Square) | (u * u + v * v <= limit * limit)))
        };
        if inside { inverse } else { 0.0 }
    }

    #[inline(always)]
    fn draw(&self, shape: Shape, label: u32, y: usize, depths: &mut [f32], labels: &mut [u32]) {
        let (depths, labels) =
            (&mut depths[self.columns.clone()], &mut labels[self.columns.clone()]);
        for (i, (nearest, seen)) in depths.iter_mut().zip(labels).enumerate() {
            let inverse = self.hit(shape, (self.columns.start as i32 + i as i32) as f32, y as f32);
            let nearer = inverse > *nearest;
            *seen = if nearer { label } else { *seen };
            *nearest = if nearer { inverse } else { *nearest };
        }
    }

    /// The place in the texture and the mip level, in 256ths, of a hit on this surface.
    #[inline(always)]
    fn locate(&self, round: bool, x: f32, y: f32, inverse_depth: f32) -> [i32; 3] {
        let (depth, ray) = (1.0 / inverse_depth, self.ray(x, y));
        let at = |axis: usize| self.origin[axis] + ray[axis] * depth;
        let (u, v) = if round { (bearing(at(0), -at(1)) / PI, at(2)) } else { (at(0), at(1)) };
        // A float's bits are its logarithm to within 0.09.
        let log_depth = depth.to_bits() as i32 as f32 / (1 << 23) as f32 - 126.95;
        [
            nearest_integer((u + 1.0) * self.half_texture[0]),
            nearest_integer((v + 1.0) * self.half_texture[1]),
            nearest_integer(self.level[0] + self.level[1] * log_depth),
        ]
    }

    #[inline(always)]
    fn is_round(&self) -> bool {
        matches!(self.shape, Shape::Round(_))
    }
}

/// Rounds a number below 2^22 in size. Unlike a cast, which saturates, this vectorises.
#[inline(always)]
pub(super) fn nearest_integer(value: f32) -> i32 {
    const SHIFT: f32 = 12_582_912.0;
    (value + SHIFT).to_bits().wrapping_sub(SHIFT.to_bits()) as i32
}

/// `atan2` to within 0.004, and continuous, which is all that a texture needs.
#[inline(always)]
fn bearing(y: f32, x: f32) -> f32 {
    let ratio = y.abs().min(x.abs()) / y.abs().max(x.abs()).max(1e-9);
    let octant = ratio * (TAU / 8.0 + 0.273 * (1.0 - ratio));
    let quadrant = if y.abs() > x.abs() { FRAC_PI_2 - octant } else { octant };
    (if x < 0.0 { PI - quadrant } else { quadrant }).copysign(y)
}

/// The columns and rows that a box covers, after cutting off what is behind the camera.
fn screen_bounds(
    camera_from_box: &Rigid,
    half_m: Vec3,
    lens: &Pinhole,
) -> Option<[Range<usize>; 2]> {
    let corners: [Vec3; 8] = std::array::from_fn(|i| {
        camera_from_box
            .apply(Vec3::from_fn(|axis, _| half_m[axis] * ((i >> axis & 1) as f32 * 2.0 - 1.0)))
    });
    let (mut low, mut high) = ([f32::MAX; 2], [f32::MIN; 2]);
    let mut cover = |point| {
        for (axis, at) in lens.project(point).into_iter().enumerate() {
            (low[axis], high[axis]) = (low[axis].min(at), high[axis].max(at));
        }
    };
    for (i, &corner) in corners.iter().enumerate().filter(|(_, corner)| corner.z >= NEAR_M) {
        cover(corner);
        for behind in [1, 2, 4].map(|bit| corners[i ^ bit]).into_iter().filter(|c| c.z < NEAR_M) {
            cover(corner.lerp(&behind, (corner.z - NEAR_M) / (corner.z - behind.z)));
        }
    }
    let span = |axis: usize, count: i32| {
        low[axis] as usize..((high[axis] + 2.0) as usize).min(count as usize)
    };
    let bounds = [span(0, lens.width), span(1, lens.height)];
    bounds.iter().all(|span| !span.is_empty()).then_some(bounds)
}

/// What one camera sees, exactly, through the centre of each pixel.
pub(super) struct View<'a> {
    world: &'a World,
    placed: Vec<Placed>,
    /// Indices into `placed`.
    labels: Vec<u32>,
    pub lens: Pinhole,
    pub camera_from_parts: Vec<Pose>,
    /// In 1/m; 0 where nothing is seen.
    pub inverse_depths: Vec<f32>,
}

impl<'a> View<'a> {
    pub fn new(world: &'a World, frame: usize, world_from_camera: &Pose, lens: Pinhole) -> Self {
        let camera_from_parts: Vec<_> = world
            .parts
            .iter()
            .map(|p| world_from_camera.inv_mul(&p.world_from_part(frame)))
            .collect();
        let placed: Vec<_> = (world.surfaces.iter().enumerate())
            .filter_map(|(i, s)| Placed::new(i, s, &camera_from_parts[s.part], &lens))
            .collect();
        let size = lens.size();
        let (mut inverse_depths, mut labels) = (vec![0.0; size.area()], vec![NOTHING; size.area()]);
        (inverse_depths.par_chunks_mut(BAND * size.width))
            .zip(labels.par_chunks_mut(BAND * size.width))
            .enumerate()
            .for_each(|(band, (depths, labels))| {
                cast(&placed, band * BAND, size.width, depths, labels)
            });
        Self { world, placed, labels, lens, camera_from_parts, inverse_depths }
    }

    /// The part seen at the pixel with this index.
    pub fn part_at(&self, pixel: usize) -> Option<usize> {
        let placed = self.placed.get(self.labels[pixel] as usize)?;
        Some(self.world.surfaces[placed.surface].part)
    }

    /// The nearest inverse depth along the ray through any point of the image, with its label.
    /// Only the surfaces seen at the four pixels around it are tried.
    #[inline(always)]
    pub fn hit_between(&self, x: f32, y: f32) -> (f32, u32) {
        let size = self.lens.size();
        let (left, top) = ((x as usize).min(size.width - 1), (y as usize).min(size.height - 1));
        let (right, bottom) = ((left + 1).min(size.width - 1), (top + 1).min(size.height - 1));
        let around = [[left, top], [right, top], [left, bottom], [right, bottom]];
        let (mut nearest, mut tried) = ((0.0, NOTHING), [NOTHING; 4]);
        for (i, [column, row]) in around.into_iter().enumerate() {
            let label = self.labels[row * size.width + column];
            if !tried.contains(&label) {
                let placed = &self.placed[label as usize];
                let inverse = placed.hit(placed.shape, x, y);
                nearest = if inverse > nearest.0 { (inverse, label) } else { nearest };
                tried[i] = label;
            }
        }
        nearest
    }

    /// The colour image, before the sensor. Outlines are smoothed with four rays a pixel.
    pub fn colours(&self) -> Vec<[u8; 4]> {
        let mut seen = vec![false; self.placed.len()];
        for run in self.labels.chunk_by(|a, b| a == b).filter(|run| run[0] != NOTHING) {
            seen[run[0] as usize] = true;
        }
        let textures: Vec<_> = (self.placed.par_iter().zip(seen).with_max_len(8))
            .map(|(placed, seen)| seen.then(|| self.world.texture(placed.surface)))
            .collect();
        let width = self.lens.size().width;
        let mut colours = vec![[0; 4]; self.labels.len()];
        colours.par_chunks_mut(BAND * width).enumerate().for_each(|(band, colours)| {
            let mut places = vec![[0; 3]; width];
            for (y, row) in (band * BAND..).zip(colours.chunks_mut(width)) {
                shade_row(self, &textures, y, &mut places, row);
                self.smooth_outlines(&textures, y, row);
            }
        });
        colours
    }

    fn smooth_outlines(&self, textures: &[Option<&Texture>], y: usize, colours: &mut [[u8; 4]]) {
        let size = self.lens.size();
        let [above, here, below] = [y.saturating_sub(1), y, (y + 1).min(size.height - 1)]
            .map(|y| &self.labels[y * size.width..][..size.width]);
        for x in 1..size.width - 1 {
            let own = here[x];
            if (own ^ here[x - 1]) | (own ^ here[x + 1]) | (own ^ above[x]) | (own ^ below[x]) == 0
            {
                continue;
            }
            let mut samples = [Wide::new(colours[x]); 4];
            let offsets = [[-0.375, -0.125], [0.125, -0.375], [0.375, 0.125], [-0.125, 0.375]];
            for (sample, [dx, dy]) in samples.iter_mut().zip(offsets) {
                let (x, y) = (x as f32 + dx, y as f32 + dy);
                let (inverse, label) = self.hit_between(x, y);
                if label != own
                    && let Some(Some(texture)) = textures.get(label as usize)
                {
                    let placed = &self.placed[label as usize];
                    let [u, v, level] = placed.locate(placed.is_round(), x, y, inverse);
                    *sample = texture.sample([u, v], level);
                }
            }
            colours[x] = Wide::mean(samples).narrow();
        }
    }
}

#[multiversion(targets("x86_64+avx2+bmi2"))]
fn cast(placed: &[Placed], top: usize, width: usize, depths: &mut [f32], labels: &mut [u32]) {
    let bottom = top + depths.len() / width;
    for (label, placed) in (0..).zip(placed) {
        for y in placed.rows.start.max(top)..placed.rows.end.min(bottom) {
            let start = (y - top) * width;
            let (depths, labels) = (&mut depths[start..], &mut labels[start..]);
            // Naming the shape gives each its own loop without branches.
            match placed.shape {
                Shape::Square => placed.draw(Shape::Square, label, y, depths, labels),
                Shape::Disc => placed.draw(Shape::Disc, label, y, depths, labels),
                Shape::Round(terms) => placed.draw(Shape::Round(terms), label, y, depths, labels),
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2+bmi2"))]
fn shade_row(
    view: &View<'_>,
    textures: &[Option<&Texture>],
    y: usize,
    places: &mut [[i32; 3]],
    colours: &mut [[u8; 4]],
) {
    let row = y * colours.len()..(y + 1) * colours.len();
    let (depths, mut start) = (&view.inverse_depths[row.clone()], 0);
    for run in view.labels[row].chunk_by(|a, b| a == b) {
        let (label, columns) = (run[0] as usize, start..start + run.len());
        start = columns.end;
        let Some(Some(texture)) = textures.get(label) else { continue };
        let (placed, places) = (&view.placed[label], &mut places[columns.clone()]);
        let round = placed.is_round();
        for (i, (place, &inverse)) in places.iter_mut().zip(&depths[columns.clone()]).enumerate() {
            *place =
                placed.locate(round, (columns.start as i32 + i as i32) as f32, y as f32, inverse);
        }
        for (colour, &[u, v, level]) in colours[columns].iter_mut().zip(&*places) {
            *colour = texture.sample([u, v], level).narrow();
        }
    }
}

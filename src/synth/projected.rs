//! One surface as one camera sees it: ray intersection and texture lookup.
//!
//! Rays are `(x, y, 1)` in the camera's frame, so distance along them is depth.

use super::texture::{LANES, Rgb, Texture};
use super::world::{Shape, Surface};
use crate::geometry::{Pinhole, Pose, Rigid, Vec3};
use std::f32::consts::{FRAC_PI_2, PI, TAU};
use std::ops::Range;

const NEAR_M: f32 = 0.01;
/// The x and y offsets of rotated-grid supersampling, which gives axis-aligned edges four levels.
const SUBPIXELS: [[f32; 4]; 2] = [[-0.375, 0.125, 0.375, -0.125], [-0.125, -0.375, 0.125, 0.375]];

/// A surface as one camera sees it.
pub(super) struct ProjectedSurface {
    pub surface: usize,
    pub shape: Shape,
    /// The camera's centre in the surface's unit frame.
    origin: [f32; 3],
    /// Takes a pixel `(x, y, 1)` to its ray in that frame.
    rays: [[f32; 3]; 3],
    columns: Range<usize>,
    pub rows: Range<usize>,
    /// Half the texture's extent, in 256ths of a texel.
    half_texture: [f32; 2],
    /// The mip level is `level[0] + level[1] * log2(depth)`, in 256ths.
    level: [f32; 2],
}

impl ProjectedSurface {
    /// Returns `None` if the surface faces away or is out of view.
    pub fn new(
        index: usize,
        surface: &Surface,
        camera_from_part: &Pose,
        camera: &Pinhole,
    ) -> Option<Self> {
        let camera_from_surface = camera_from_part * surface.part_from_surface;
        let inverse = Rigid::from(camera_from_surface.inverse()).0;
        let flat = !matches!(surface.shape, Shape::Round(_));
        let height_m = inverse[2][3];
        if flat && height_m < 1e-4 {
            return None;
        }
        let half_m = Vec3::new(
            surface.half_m.x,
            surface.half_m.y,
            if flat { 0.0 } else { surface.half_m.z },
        );
        let [columns, rows] = screen_bounds(&camera_from_surface.into(), half_m, camera)?;
        let unit = [0, 1, 2].map(|axis| inverse[axis].map(|v| v / surface.half_m[axis]));
        let rays = unit.map(|[x, y, z, _]| {
            let (x, y) = (x / camera.fx, y / camera.fy);
            [x, y, z - x * camera.cx - y * camera.cy]
        });
        // A pixel covers depth / focal metres one way, and depth / height times that the other.
        // The filter is a little wider than their geometric mean.
        let facing = -(camera.fx * surface.texel_m).log2();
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

    /// The inverse depth at which a pixel's ray enters the surface, or 0 for a miss. `shape` must
    /// equal `self.shape`, and is a parameter so that a caller can specialise on it.
    #[inline(always)]
    pub fn hit(&self, shape: Shape, x: f32, y: f32) -> f32 {
        let [ox, oy, oz] = self.origin;
        let [dx, dy, dz] = self.ray(x, y);
        let (inverse, inside) = if let Shape::Round([a, b, c]) = shape {
            let square = dx * dx + dy * dy + a * dz * dz;
            let linear = ox * dx + oy * dy + (a * oz + b) * dz;
            let constant = ox * ox + oy * oy + (a * oz + 2.0 * b) * oz + c;
            // A miss gives NaN, which fails the comparison.
            let inverse = ((linear * linear - square * constant).sqrt() - linear) / constant;
            (inverse, (oz * inverse + dz).abs() <= inverse)
        } else {
            let inverse = dz * (-1.0 / oz);
            let (u, v) = (ox * inverse + dx, oy * inverse + dy);
            // The limit is a little too large, so that rounding opens no crack between neighbours.
            let limit = inverse * 1.0002;
            let within = (u.abs() <= limit) & (v.abs() <= limit);
            (inverse, within & (matches!(shape, Shape::Square) | (u * u + v * v <= limit * limit)))
        };
        if inside { inverse } else { 0.0 }
    }

    #[inline(always)]
    pub fn draw(&self, shape: Shape, label: u32, y: usize, depths: &mut [f32], labels: &mut [u32]) {
        let (depths, labels) =
            (&mut depths[self.columns.clone()], &mut labels[self.columns.clone()]);
        for (i, (nearest, seen)) in depths.iter_mut().zip(labels).enumerate() {
            let inverse = self.hit(shape, (self.columns.start as i32 + i as i32) as f32, y as f32);
            let nearer = inverse > *nearest;
            *seen = if nearer { label } else { *seen };
            *nearest = if nearer { inverse } else { *nearest };
        }
    }

    /// The colours of the pixels from `(left, y)` on, which lie at these inverse depths. Those
    /// after the first may be off the surface, and then get some colour of it.
    #[inline(always)]
    pub fn shade(
        &self,
        texture: &Texture,
        left: usize,
        y: usize,
        inverse_depths: &[f32; LANES],
    ) -> [Rgb; LANES] {
        let mut points = [[0.0; LANES]; 3];
        for i in 0..LANES {
            let depth = 1.0 / inverse_depths[i];
            let ray = self.ray(left as i32 as f32 + i as f32, y as i32 as f32);
            for axis in 0..3 {
                points[axis][i] = self.origin[axis] + ray[axis] * depth;
            }
        }
        if let Shape::Round(_) = self.shape {
            let [xs, ys, zs] = &mut points;
            for (x, y) in xs.iter_mut().zip(*ys) {
                *x = fast_atan2(*x, -y) * (1.0 / PI);
            }
            *ys = *zs;
        }
        let [mut u, mut v] = [[0; LANES]; 2];
        for i in 0..LANES {
            u[i] = nearest_integer((points[0][i] + 1.0) * self.half_texture[0]);
            v[i] = nearest_integer((points[1][i] + 1.0) * self.half_texture[1]);
        }
        // A float's bits are its logarithm to within 0.09.
        let log_depth = 126.95 - inverse_depths[0].to_bits() as i32 as f32 / (1 << 23) as f32;
        texture.sample(&u, &v, nearest_integer(self.level[0] + self.level[1] * log_depth))
    }

    /// The inverse depths along four rays spread over a pixel.
    #[inline(always)]
    pub fn hits_within(&self, shape: Shape, x: usize, y: usize) -> [f32; 4] {
        let (x, y) = (x as i32 as f32, y as i32 as f32);
        let mut hits = [0.0; 4];
        for i in 0..4 {
            hits[i] = self.hit(shape, x + SUBPIXELS[0][i], y + SUBPIXELS[1][i]);
        }
        hits
    }
}

/// Rounds a number below 2^22 in size. Unlike a saturating cast, this is auto-vectorised.
#[inline(always)]
pub(super) fn nearest_integer(value: f32) -> i32 {
    const SHIFT: f32 = 12_582_912.0;
    (value + SHIFT).to_bits().wrapping_sub(SHIFT.to_bits()) as i32
}

/// `atan2` to within 0.004, and continuous, which is all that a texture needs.
#[inline(always)]
fn fast_atan2(y: f32, x: f32) -> f32 {
    let ratio = y.abs().min(x.abs()) / y.abs().max(x.abs()).max(1e-9);
    let octant = ratio * (TAU / 8.0 + 0.273 * (1.0 - ratio));
    let quadrant = if y.abs() > x.abs() { FRAC_PI_2 - octant } else { octant };
    (if x < 0.0 { PI - quadrant } else { quadrant }).copysign(y)
}

/// The columns and rows that a box covers, after cutting off what is behind the camera.
fn screen_bounds(
    camera_from_box: &Rigid,
    half_m: Vec3,
    camera: &Pinhole,
) -> Option<[Range<usize>; 2]> {
    let corners: [Vec3; 8] = std::array::from_fn(|i| {
        camera_from_box
            .apply(Vec3::from_fn(|axis, _| half_m[axis] * ((i >> axis & 1) as f32 * 2.0 - 1.0)))
    });
    let (mut low, mut high) = ([f32::MAX; 2], [f32::MIN; 2]);
    let mut cover = |point| {
        for (axis, at) in camera.project(point).into_iter().enumerate() {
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
    let bounds = [span(0, camera.width), span(1, camera.height)];
    bounds.iter().all(|span| !span.is_empty()).then_some(bounds)
}

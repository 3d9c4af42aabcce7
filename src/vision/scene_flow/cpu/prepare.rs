//! What a level needs of each frame, whatever the flow.

use super::grid::{Block, Grid, LANES, Lanes, max, min, pick};
use crate::geometry::{Rigid, Size};
use crate::vision::device::vectorised;
use crate::vision::scene_flow::plan::{Stage, TYPICAL_DEPTH_M};

/// A pixel without depth is tied to one with depth as if across a step this high.
const HOLE_STEP_M: f32 = 0.2;
/// How fast brightness loses weight beside something nearer, by the squared share of the depth.
const OCCLUDER_FALLOFF: f32 = 1000.0;
/// The same beside a hole, which often hides an edge.
const HOLE_FALLOFF: f32 = 10.0;
/// Points that the seed brings nearer than this have no usable projection.
const NEAREST_M: f32 = 0.01;

/// Where the seed puts each pixel of `from`: column, row and depth, which is 0 if unknown. Then
/// the pixel's own intensity, depth and [`purity`].
pub type Source = Grid<6>;
/// How strongly a pixel of `from` is tied to its right and its lower neighbour.
pub type Links = Grid<2>;
/// A pixel of `to`: intensity, its gradient and [`purity`]; depth, its gradient, and 1 if known.
pub type Texel = [f32; 8];

/// One level of a pyramid.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub intensity: &'a [f32],
    pub depth_m: &'a [f32],
}

/// Sixteen pixels from column `x` of row `y`, and zeros for those outside the image.
#[inline(always)]
fn load(image: &[f32], size: Size, x: isize, y: isize) -> Lanes {
    let mut lanes = Lanes::ZERO;
    if y >= 0 && y < size.height as isize {
        let start = (y * size.width as isize + x) as usize;
        match image.get(start..).and_then(<[f32]>::first_chunk::<LANES>) {
            Some(whole) => lanes.0 = *whole,
            None => lanes = Lanes::from_fn(|i| *image.get(start.wrapping_add(i)).unwrap_or(&0.0)),
        }
        let inside = |lane: usize| ((x as i32 + lane as i32) as u32) < size.width as u32;
        lanes = Lanes::from_fn(|lane| pick(inside(lane), lanes.0[lane], 0.0));
    }
    lanes
}

/// Two over the distance in space between neighbouring pixels, so smoothing follows the surface.
#[inline(always)]
fn link(a_m: f32, b_m: f32, inverse_focal: f32) -> f32 {
    let (near, far) = (min(a_m, b_m), max(a_m, b_m));
    let across = pick(near > 0.0, near, TYPICAL_DEPTH_M) * inverse_focal;
    let along = pick(near > 0.0 || far <= 0.0, far - near, HOLE_STEP_M);
    2.0 / (across * across + along * along).sqrt()
}

/// The slopes of intensity and depth at the middle of three pixels. Each side weighs as its link,
/// so that no slope is taken across an edge.
#[inline(always)]
fn slopes(grey: [f32; 3], z: [f32; 3], inside: [bool; 2], inverse_focal: f32) -> [f32; 2] {
    let before = pick(inside[0], link(z[0], z[1], inverse_focal), 0.0);
    let after = pick(inside[1], link(z[1], z[2], inverse_focal), 0.0);
    let slope = |v: [f32; 3], before: f32, after: f32| {
        (before * (v[1] - v[0]) + after * (v[2] - v[1])) / max(before + after, 1e-6)
    };
    let known = |z_m: f32, weight: f32| pick(min(z_m, z[1]) > 0.0, weight, 0.0);
    [slope(grey, before, after), slope(z, known(z[0], before), known(z[2], after))]
}

/// How far the intensity of sixteen pixels is their own, from 0 to 1.
///
/// Beside an outline it is mixed with the nearer thing's, and would drag the background along.
#[inline(always)]
fn purity(depth_m: &[f32], size: Size, x: isize, y: isize) -> Lanes {
    let centre = load(depth_m, size, x, y);
    let (mut nearest, mut least) = (centre, centre);
    for dy in [-1, 0, 1] {
        for dx in [-1, 0, 1] {
            let other = load(depth_m, size, x + dx, y + dy);
            let known = other.map(|z| pick(z > 0.0, z, f32::MAX));
            nearest = Lanes::from_fn(|lane| min(known.0[lane], nearest.0[lane]));
            least = Lanes::from_fn(|lane| min(other.0[lane], least.0[lane]));
        }
    }
    let step = (centre - nearest) / centre.map(|z| max(z, NEAREST_M));
    let hole = least.map(|z| pick(z > 0.0, 0.0, HOLE_FALLOFF));
    (step * step * OCCLUDER_FALLOFF + hole).map(|falloff| 1.0 / (1.0 + falloff))
}

vectorised! {
    pub fn source_row(stage: &Stage, from: Frame, seed: &Rigid, y: usize, row: &mut [Block<6>]) {
        let (camera, size) = (stage.camera, stage.size());
        for (block, out) in row.iter_mut().enumerate() {
            let x = block * LANES;
            out[3] = load(from.intensity, size, x as isize, y as isize);
            out[4] = load(from.depth_m, size, x as isize, y as isize);
            out[5] = purity(from.depth_m, size, x as isize, y as isize);
            for lane in 0..LANES {
                let (column, depth_m) = ((x + lane) as i32 as f32, out[4].0[lane]);
                let point = seed.apply(camera.unproject(column, y as f32, depth_m));
                let known = depth_m > 0.0 && point.z > NEAREST_M;
                let seen = camera.project(point);
                out[0].0[lane] = pick(known, seen[0], 0.0);
                out[1].0[lane] = pick(known, seen[1], 0.0);
                out[2].0[lane] = pick(known, point.z, 0.0);
            }
        }
    }

    pub fn links_row(stage: &Stage, from: Frame, y: usize, row: &mut [Block<2>]) {
        let (camera, size) = (stage.camera, stage.size());
        for (block, out) in row.iter_mut().enumerate() {
            let (x, y) = ((block * LANES) as isize, y as isize);
            let depth = load(from.depth_m, size, x, y);
            let right = load(from.depth_m, size, x + 1, y);
            let below = load(from.depth_m, size, x, y + 1);
            for lane in 0..LANES {
                let (column, z) = (x as i32 + lane as i32, depth.0[lane]);
                let across = link(z, right.0[lane], 1.0 / camera.fx);
                let down = link(z, below.0[lane], 1.0 / camera.fy);
                let has_below = column < camera.width && y as i32 + 1 < camera.height;
                out[0].0[lane] = pick(column + 1 < camera.width, across, 0.0);
                out[1].0[lane] = pick(has_below, down, 0.0);
            }
        }
    }

    pub fn texel_row(stage: &Stage, to: Frame, y: usize, row: &mut [Texel]) {
        let (camera, size) = (stage.camera, stage.size());
        for (block, out) in row.chunks_mut(LANES).enumerate() {
            let (x, y) = ((block * LANES) as isize, y as isize);
            let (mut grey, mut depth) = ([Lanes::ZERO; 5], [Lanes::ZERO; 5]);
            let cross = [[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]];
            for (i, [dx, dy]) in cross.into_iter().enumerate() {
                grey[i] = load(to.intensity, size, x + dx, y + dy);
                depth[i] = load(to.depth_m, size, x + dx, y + dy);
            }
            let pure = purity(to.depth_m, size, x, y);
            let mut found = [Lanes::ZERO; 4];
            for lane in 0..LANES {
                let line =
                    |v: &[Lanes; 5], i: usize| [v[i].0[lane], v[0].0[lane], v[i + 1].0[lane]];
                let column = x as i32 + lane as i32;
                let inside = [column > 0, column + 1 < camera.width];
                [found[0].0[lane], found[2].0[lane]] =
                    slopes(line(&grey, 1), line(&depth, 1), inside, 1.0 / camera.fx);
                let inside = [y > 0, y as i32 + 1 < camera.height];
                [found[1].0[lane], found[3].0[lane]] =
                    slopes(line(&grey, 3), line(&depth, 3), inside, 1.0 / camera.fy);
            }
            for (lane, out) in out.iter_mut().enumerate().take(LANES) {
                let ([ix, iy, zx, zy], z) = (found.map(|v| v.0[lane]), depth[0].0[lane]);
                let known = pick(z > 0.0, 1.0, 0.0);
                *out = [grey[0].0[lane], ix, iy, pure.0[lane], z, zx, zy, known];
            }
        }
    }
}

//! The per-pixel inputs of a level that do not depend on the flow.

use super::grid::{Block, Grid, put};
use crate::geometry::{Rigid, Size};
use crate::vision::scene_flow::params::{LevelParams, TYPICAL_DEPTH_M};
use crate::vision::simd::*;

/// A pixel without depth is linked to one with depth as if across a depth step of this size.
const HOLE_STEP_M: f32 = 0.2;
/// How fast brightness loses weight beside a nearer surface, with the squared relative depth step.
const OCCLUDER_FALLOFF: f32 = 1000.0;
/// The loss of weight beside a hole, which often hides a depth edge.
const HOLE_FALLOFF: f32 = 10.0;
/// Points that the seed brings nearer than this have no usable projection.
const MIN_DEPTH_M: f32 = 0.01;

/// Each pixel of `from` warped by the seed: column, row and depth, which is 0 if unknown. Then the
/// pixel's own intensity, its depth, and the weight of its intensity: [`boundary_weight`], or 0.
pub type SourceGrid = Grid<6>;
/// The smoothness weights between a pixel of `from` and its right and lower neighbours.
pub type Links = Grid<2>;
/// A pixel of `to`: intensity, its gradient and [`boundary_weight`], then depth, its gradient, and
/// 1 if it is known.
pub type TargetPixel = [f32; 8];

/// One level of a pyramid.
#[derive(Clone, Copy)]
pub struct LevelImages<'a> {
    pub intensity: &'a [f32],
    pub depth_m: &'a [f32],
}

/// Which of the sixteen pixels from column `x` of row `y` are in the image.
#[inline(always)]
fn inside<S: Simd>(simd: S, size: Size, [x, y]: [isize; 2]) -> Flags<S> {
    let width = if (y as usize) < size.height { size.width as u32 } else { 0 };
    (simd.iota(0) + x as i32).cast_unsigned().simd_lt(width)
}

/// Loads sixteen pixels, with zeros outside the image. `x` must be at least -1.
#[inline(always)]
fn load<S: Simd>(simd: S, image: &[f32], size: Size, [x, y]: [isize; 2]) -> Floats<S> {
    let start = y.clamp(0, size.height as isize - 1) * size.width as isize + x;
    let values = match usize::try_from(start) {
        Ok(start) => simd.load_or(&image[start..], 0.0),
        Err(_) => simd.load_or(image, 0.0).shift_elements_right::<1>(0.0),
    };
    zero_unless(inside(simd, size, [x, y]), values)
}

/// The smoothness weight: 2 over the 3D distance between neighbours, so that it follows the
/// surface.
#[inline(always)]
fn link<S: Simd>(a_m: Floats<S>, b_m: Floats<S>, focal_px: f32) -> Floats<S> {
    let simd = a_m.simd;
    let (near, far) = (a_m.min(b_m), a_m.max(b_m));
    let across = near.simd_gt(0.0).select(near, simd.floats(TYPICAL_DEPTH_M)) * (1.0 / focal_px);
    let along = (near.simd_gt(0.0) | far.simd_le(0.0)).select(far - near, simd.floats(HOLE_STEP_M));
    2.0 / (across * across + along * along).sqrt()
}

/// The derivatives of intensity and depth along `[right, down]`. Each one-sided difference is
/// weighted by its link, so that none is taken across a depth edge.
#[inline(always)]
fn gradients<S: Simd>(
    simd: S,
    (images, size): (LevelImages, Size),
    [x, y]: [isize; 2],
    [right, down]: [isize; 2],
    focal_px: f32,
) -> [Floats<S>; 2] {
    let (here, before, after) = ([x, y], [x - right, y - down], [x + right, y + down]);
    let (mut grey, mut z) = ([simd.floats(0.0); 3], [simd.floats(0.0); 3]);
    for (i, &at) in [before, here, after].iter().enumerate() {
        (grey[i], z[i]) =
            (load(simd, images.intensity, size, at), load(simd, images.depth_m, size, at));
    }
    let before = zero_unless(inside(simd, size, before), link(z[0], z[1], focal_px));
    let after = zero_unless(inside(simd, size, after), link(z[1], z[2], focal_px));
    let known = [
        zero_unless(z[0].min(z[1]).simd_gt(0.0), before),
        zero_unless(z[2].min(z[1]).simd_gt(0.0), after),
    ];
    [gradient(grey, [before, after]), gradient(z, known)]
}

#[inline(always)]
fn gradient<S: Simd>(v: [Floats<S>; 3], [before, after]: [Floats<S>; 2]) -> Floats<S> {
    (before * (v[1] - v[0]) + after * (v[2] - v[1])) / (before + after).max(1e-6)
}

/// The weight of sixteen pixels' intensity, from 0 to 1, which is low beside an occlusion boundary.
///
/// There the intensity is mixed with the foreground's, and would drag the background along.
#[inline(always)]
fn boundary_weight<S: Simd>(simd: S, depth_m: &[f32], size: Size, [x, y]: [isize; 2]) -> Floats<S> {
    let centre = load(simd, depth_m, size, [x, y]);
    let (mut nearest, mut least) = (centre, centre);
    for dy in [-1, 0, 1] {
        for dx in [-1, 0, 1] {
            let other = load(simd, depth_m, size, [x + dx, y + dy]);
            nearest = other.simd_gt(0.0).select(other.min(nearest), nearest);
            least = other.min(least);
        }
    }
    let step = (centre - nearest) / centre.max(MIN_DEPTH_M);
    let hole = zero_unless(!least.simd_gt(0.0), simd.floats(HOLE_FALLOFF));
    1.0 / (step * step * OCCLUDER_FALLOFF + hole + 1.0)
}

pub fn source_row(
    params: &LevelParams,
    from: LevelImages,
    seed: &Rigid,
    is_depth_alone: bool,
    y: usize,
    row: &mut [Block<6>],
) {
    let (camera, size) = (&params.camera, params.size());
    on_simd!(simd => for (x, out) in (0..).step_by(LANES).zip(&mut *row) {
        let at = [x as isize, y as isize];
        let grey = load(simd, from.intensity, size, at);
        let depth_m = load(simd, from.depth_m, size, at);
        let point = Points::of_row(camera, [x, y], depth_m).transformed(seed);
        let known = depth_m.simd_gt(0.0) & point.z.simd_gt(MIN_DEPTH_M);
        let [u, v] = point.projected(camera);
        let boundary = boundary_weight(simd, from.depth_m, size, at) * f32::from(!is_depth_alone);
        let [u, v, z] = [zero_unless(known, u), zero_unless(known, v), zero_unless(known, point.z)];
        put([u, v, z, grey, depth_m, boundary], out);
    })
}

pub fn links_row(params: &LevelParams, from: LevelImages, y: usize, row: &mut [Block<2>]) {
    let (camera, size) = (&params.camera, params.size());
    let y = y as isize;
    on_simd!(simd => for (x, out) in (0..).step_by(LANES).zip(&mut *row) {
        let here = load(simd, from.depth_m, size, [x, y]);
        let neighbours = [([x + 1, y], camera.fx), ([x, y + 1], camera.fy)];
        for (i, &(at, focal_px)) in neighbours.iter().enumerate() {
            let other = load(simd, from.depth_m, size, at);
            out[i] = zero_unless(inside(simd, size, at), link(here, other, focal_px)).into();
        }
    })
}

pub fn target_row(params: &LevelParams, to: LevelImages, y: usize, row: &mut [TargetPixel]) {
    let (camera, size) = (&params.camera, params.size());
    on_simd!(simd => for (x, out) in (0..).step_by(LANES).zip(row.chunks_mut(LANES)) {
        let at = [x, y as isize];
        let (grey, z) = (load(simd, to.intensity, size, at), load(simd, to.depth_m, size, at));
        let [ix, zx] = gradients(simd, (to, size), at, [1, 0], camera.fx);
        let [iy, zy] = gradients(simd, (to, size), at, [0, 1], camera.fy);
        let boundary = boundary_weight(simd, to.depth_m, size, at);
        let known = zero_unless(z.simd_gt(0.0), simd.floats(1.0));
        store(records([grey, ix, iy, boundary, z, zx, zy, known]), out);
    })
}

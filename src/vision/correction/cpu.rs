//! Correcting a frame on the CPU.

use super::{
    Correct, Correction, FAR_M, GRADIENT_REACH, MAX_STRETCH, Observation, nodes_per_pixel,
    row_offset, zoomed,
};
use crate::geometry::{BIAS_COLUMNS, BIAS_ROWS, Pinhole, Size};
use crate::util::parallel;
use crate::vision::device::{Cpu, Result};
use crate::vision::frame::{Frame, Grids, Keypoint, Layout, SURFACE_SHARE, Texel};
use crate::vision::pyramid::Pyramid;
use crate::vision::simd::*;

/// Depth is seldom still in the cache, so it is asked for this far ahead.
const PREFETCHED_KEYPOINTS: usize = 8;

pub(crate) struct CpuCorrector {
    grids: Grids,
    observations: Vec<Observation>,
}

impl Correct<Cpu> for CpuCorrector {
    fn new(_: &Cpu, layout: &Layout) -> Result<Self> {
        Ok(Self { grids: layout.grids, observations: Vec::with_capacity(layout.max_keypoints) })
    }

    fn run(
        &mut self,
        frame: &Frame<Cpu>,
        pyramid: &Pyramid<Cpu>,
        correction: &Correction,
        corrected: &mut Frame<Cpu>,
        other_work: impl FnOnce(&Frame<Cpu>),
    ) -> Result<&[Observation]> {
        let Self { grids, observations } = self;
        let Frame { found, dense, thumbnail, .. } = corrected;
        let keypoints = || {
            observations.clear();
            found.clear();
            let width = grids.full.size().width;
            for (index, keypoint) in frame.found.iter().enumerate() {
                if let Some(later) = frame.found.get(index + PREFETCHED_KEYPOINTS) {
                    let at = later.y as usize * width + later.x as usize;
                    let around = [
                        at.saturating_sub(GRADIENT_REACH * width),
                        at,
                        at + GRADIENT_REACH * width,
                    ];
                    around.into_iter().filter_map(|at| pyramid.depth_m.get(at)).for_each(prefetch);
                }
                let (ideal, observation) =
                    correct_keypoint(&grids.full, &pyramid.depth_m, correction, keypoint);
                found.push(ideal);
                observations.push(observation);
            }
            resample(&grids.thumbnail, correction, &frame.thumbnail, thumbnail);
        };
        parallel::join(keypoints, || resample(&grids.dense, correction, &frame.dense, dense));
        let count = frame.found.len();
        corrected.keypoints[..count].copy_from_slice(&corrected.found);
        corrected.descriptors[..count].copy_from_slice(&frame.descriptors[..count]);
        corrected.exposure = frame.exposure;
        corrected.zoom = frame.zoom * correction.colour_zoom;
        other_work(corrected);
        Ok(&self.observations)
    }
}

/// Returns the ideal keypoint, and what was measured of it. Its depth is read where the depth image
/// shows the point.
fn correct_keypoint(
    camera: &Pinhole,
    depths_m: &[f32],
    correction: &Correction,
    keypoint: &Keypoint,
) -> (Keypoint, Observation) {
    let in_colour = keypoint.point(&zoomed(camera, correction.colour_zoom));
    let in_depth = correction.depth_from_camera.apply(in_colour);
    let [u, v] = zoomed(camera, correction.depth_zoom).project(in_depth);
    let nearest = |at: f32, len: i32| {
        (at + 0.5).max(GRADIENT_REACH as f32).min((len - 1 - GRADIENT_REACH as i32) as f32) as usize
    };
    let (column, row) = (nearest(u, camera.width), nearest(v, camera.height));
    let width = camera.size().width;
    let at = row * width + column;
    let step = GRADIENT_REACH * width;
    let found_m = depths_m[at];
    let around_m =
        [at - GRADIENT_REACH, at + GRADIENT_REACH, at - step, at + step].map(|at| depths_m[at]);
    let is_smooth = around_m.iter().all(|z| (z - found_m).abs() < SURFACE_SHARE * found_m)
        && (column as f32 - u).abs().max((row as f32 - v).abs()) < GRADIENT_REACH as f32;
    let [left, right, above, below] = around_m.map(f32::recip);
    let gradient = [right - left, below - above].map(|rise| rise * (0.5 / GRADIENT_REACH as f32));

    // Where the depth image has a hole, the depth under the keypoint itself is the best guess.
    let inverse_depth = 1.0 / if found_m > 0.0 { found_m } else { keypoint.depth_m };
    let depth_pixel = [column as f32, row as f32];
    let depth_m = 1.0 / (inverse_depth - correction.bias_at(camera, depth_pixel));
    let ahead_m = correction.depth_from_camera.0[2][3];
    let stretch = (depth_m - ahead_m) / (in_depth.z - ahead_m);
    let seen = in_colour * if stretch > 0.0 && depth_m < FAR_M { stretch } else { 1.0 };
    let at_middle_row =
        seen + correction.carried(seen, correction.readout_s * row_offset(camera, keypoint.y));
    let ideal = if at_middle_row.z * MAX_STRETCH > seen.z { at_middle_row } else { seen };
    let [x, y] = camera.project(ideal);
    let observation = Observation {
        pixel: [keypoint.x, keypoint.y],
        depth_pixel,
        gradient: if is_smooth { gradient } else { [f32::NAN; 2] },
        inverse_depth,
        scale_px: keypoint.scale_px,
    };
    (Keypoint { x, y, depth_m: ideal.z, ..*keypoint }, observation)
}

fn resample(camera: &Pinhole, correction: &Correction, texels: &[Texel], out: &mut [Texel]) {
    let width = camera.size().width;
    on_simd!(simd => for (y, (row, out)) in texels.chunks(width).zip(out.chunks_mut(width)).enumerate() {
        for (x, out) in (0..).step_by(LANES).zip(out.chunks_mut(LANES)) {
            let depth_m = Texels::load(simd, &row[x..]).depth_m;
            correct_texels(camera, correction, texels, [x, y], depth_m).store(out);
        }
    })
}

/// The 2x2 texels around each of sixteen positions, which are first clamped to the image.
struct Neighbours<S: Simd> {
    corners: [Texels<S>; 4],
    fractions: [Floats<S>; 2],
    is_inside: Flags<S>,
}

impl<S: Simd> Neighbours<S> {
    #[inline(always)]
    fn new(camera: &Pinhole, texels: &[Texel], x: Floats<S>, y: Floats<S>) -> Self {
        let (right, bottom) = ((camera.width - 1) as f32, (camera.height - 1) as f32);
        let (clamped_x, clamped_y) = (clamp(x, 0.0, right), clamp(y, 0.0, bottom));
        let column = truncate(clamped_x).min(camera.width - 2);
        let row = truncate(clamped_y).min(camera.height - 2);
        let [a, b] = Texels::gather_pairs(texels, row * camera.width + column);
        let [c, d] = Texels::gather_pairs(texels, (row + 1) * camera.width + column);
        Self {
            corners: [a, b, c, d],
            fractions: [clamped_x - to_float(column), clamped_y - to_float(row)],
            is_inside: (x - clamped_x).abs().simd_le(0.5) & (y - clamped_y).abs().simd_le(0.5),
        }
    }

    #[inline(always)]
    fn bilinear(&self, [a, b, c, d]: [Floats<S>; 4]) -> Floats<S> {
        let (top, bottom) = (a + self.fractions[0] * (b - a), c + self.fractions[0] * (d - c));
        top + self.fractions[1] * (bottom - top)
    }

    #[inline(always)]
    fn nearest(&self) -> Texels<S> {
        let [a, b, c, d] = self.corners;
        let is_right = self.fractions[0].simd_gt(0.5);
        let (top, bottom) = (Texels::select(is_right, b, a), Texels::select(is_right, d, c));
        Texels::select(self.fractions[1].simd_gt(0.5), bottom, top)
    }
}

/// `guess_m` is the raw depth at the same pixels, which is close enough to tell the parallax.
#[inline(always)]
fn correct_texels<S: Simd>(
    camera: &Pinhole,
    correction: &Correction,
    texels: &[Texel],
    [x, y]: [usize; 2],
    guess_m: Floats<S>,
) -> Texels<S> {
    // This is `Correction::measured` in lanes.
    let simd = guess_m.simd;
    let guess_m = guess_m.simd_gt(0.0).select(guess_m, simd.floats(FAR_M));
    let point = Points::of_row(camera, [x, y], guess_m);
    let [vx, vy, vz] = correction.velocity_m_per_s;
    let [wx, wy, wz] = correction.angular_velocity_rad_per_s;
    let turning =
        Points { x: simd.floats(wx), y: simd.floats(wy), z: simd.floats(wz) }.cross(point);
    let time_s = correction.readout_s * row_offset(camera, y as f32);
    let in_colour = point
        - Points {
            x: (turning.x + vx) * time_s,
            y: (turning.y + vy) * time_s,
            z: (turning.z + vz) * time_s,
        };
    let in_depth = in_colour.transformed(&correction.depth_from_camera);
    let [x, y] = projected(in_colour, &zoomed(camera, correction.colour_zoom));
    let [u, v] = projected(in_depth, &zoomed(camera, correction.depth_zoom));
    let colour = Neighbours::new(camera, texels, x, y);
    let depth = Neighbours::new(camera, texels, u, v);
    let [a, b, c, d] = depth.corners;
    let nearest = depth.nearest();
    let depths_m = [a.depth_m, b.depth_m, c.depth_m, d.depth_m];
    let mut is_smooth = depth.is_inside;
    for &corner_m in &depths_m {
        is_smooth &= (corner_m - nearest.depth_m).abs().simd_lt(nearest.depth_m * SURFACE_SHARE);
    }
    let measured_m = is_smooth.select(depth.bilinear(depths_m), nearest.depth_m);

    let size = Size::new(BIAS_COLUMNS, BIAS_ROWS);
    let [across, down] = nodes_per_pixel(camera);
    let bias = Plane { values: &correction.bias_per_m, size, stride: BIAS_COLUMNS }
        .bilinear(u * across, v * down);
    let ahead_m = correction.depth_from_camera.0[2][3];
    let unbiased = 1.0 / (1.0 - measured_m * bias) - ahead_m / measured_m;
    let stretch = zero_unless(
        colour.is_inside & depth.is_inside & measured_m.simd_gt(0.0),
        clamp(unbiased * (guess_m / (in_depth.z - ahead_m)), 1.0 / MAX_STRETCH, MAX_STRETCH),
    );
    let [a, b, c, d] = colour.corners;
    let mut moved = nearest.with_free_times(stretch);
    moved.depth_m = measured_m * stretch;
    moved.intensity = colour.bilinear([a.intensity, b.intensity, c.intensity, d.intensity]);
    moved
}

/// A point behind the camera lands outside the image.
#[inline(always)]
fn projected<S: Simd>(point: Points<S>, camera: &Pinhole) -> [Floats<S>; 2] {
    let [x, y] = point.projected(camera);
    let (is_ahead, outside) = (point.z.simd_gt(0.01), x.simd.floats(-1.0));
    [is_ahead.select(x, outside), is_ahead.select(y, outside)]
}

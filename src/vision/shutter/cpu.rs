//! Deskewing a frame on the CPU.

use super::{Deskew, GRADIENT_REACH, ShutterMotion, row_offset};
use crate::geometry::Pinhole;
use crate::vision::device::{Cpu, Result};
use crate::vision::frame::{Frame, Grids, Keypoint, Layout, SURFACE_SHARE, Texel};
use crate::vision::pyramid::Pyramid;
use crate::vision::simd::*;

pub(crate) struct CpuShutter {
    grids: Grids,
    depth_gradients: Vec<[f32; 2]>,
}

impl Deskew<Cpu> for CpuShutter {
    fn new(_: &Cpu, layout: &Layout) -> Result<Self> {
        Ok(Self { grids: layout.grids, depth_gradients: Vec::with_capacity(layout.max_keypoints) })
    }

    fn run(
        &mut self,
        frame: &Frame<Cpu>,
        pyramid: &Pyramid<Cpu>,
        motion: &ShutterMotion,
        deskewed: &mut Frame<Cpu>,
        other_work: impl FnOnce(),
    ) -> Result<&[[f32; 2]]> {
        other_work();
        self.depth_gradients.clear();
        deskewed.found.clear();
        for keypoint in &frame.found {
            let (moved, depth_gradient) =
                deskew_keypoint(&self.grids.full, &pyramid.depth_m, motion, keypoint);
            deskewed.found.push(moved);
            self.depth_gradients.push(depth_gradient);
        }
        let count = frame.found.len();
        deskewed.keypoints[..count].copy_from_slice(&deskewed.found);
        deskewed.descriptors[..count].copy_from_slice(&frame.descriptors[..count]);
        deskewed.exposure = frame.exposure;
        resample(&self.grids.dense, motion, &frame.dense, &mut deskewed.dense);
        resample(&self.grids.thumbnail, motion, &frame.thumbnail, &mut deskewed.thumbnail);
        Ok(&self.depth_gradients)
    }
}

/// Returns the deskewed keypoint and its depth gradient. Its depth is looked up where the delayed
/// depth image shows the point.
fn deskew_keypoint(
    camera: &Pinhole,
    depths_m: &[f32],
    motion: &ShutterMotion,
    keypoint: &Keypoint,
) -> (Keypoint, [f32; 2]) {
    let [across, down, away] = motion.motion_field(camera, keypoint);
    let time_s = motion.readout_s * row_offset(camera, keypoint.y);
    let width = camera.size().width;
    let nearest = |from: f32, motion_field: f32, len: i32| {
        let to = from + motion_field * motion.depth_delay_s + 0.5;
        to.max(GRADIENT_REACH as f32).min((len - 1 - GRADIENT_REACH as i32) as f32) as usize
    };
    let at = nearest(keypoint.y, down, camera.height) * width
        + nearest(keypoint.x, across, camera.width);
    let found_m = depths_m[at];
    let step = GRADIENT_REACH * width;
    let around =
        [at - GRADIENT_REACH, at + GRADIENT_REACH, at - step, at + step].map(|i| depths_m[i]);
    let is_smooth = around.iter().all(|z| (z - found_m).abs() < SURFACE_SHARE * found_m);
    let [left, right, above, below] = around;
    let depth_gradient =
        [right - left, below - above].map(|rise| rise * (0.5 / GRADIENT_REACH as f32));
    // Where the depth image has a hole, the depth under the keypoint itself is the best guess.
    let (depth_m, depth_s) = match found_m > 0.0 {
        true => (found_m, time_s + motion.depth_delay_s),
        false => (keypoint.depth_m, time_s),
    };
    let moved = Keypoint {
        x: keypoint.x - across * time_s,
        y: keypoint.y - down * time_s,
        depth_m: depth_m * (1.0 - away * depth_s).clamp(0.5, 2.0),
        scale_px: keypoint.scale_px,
    };
    (moved, if is_smooth { depth_gradient } else { [f32::NAN; 2] })
}

fn resample(camera: &Pinhole, motion: &ShutterMotion, texels: &[Texel], out: &mut [Texel]) {
    let width = camera.size().width;
    on_simd!(simd => for (y, (row, out)) in texels.chunks(width).zip(out.chunks_mut(width)).enumerate() {
        for (x, out) in (0..).step_by(LANES).zip(out.chunks_mut(LANES)) {
            let depth_m = Texels::load(simd, &row[x..]).depth_m;
            deskew_texels(camera, motion, texels, [x, y], depth_m).store(out);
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

#[inline(always)]
fn deskew_texels<S: Simd>(
    camera: &Pinhole,
    motion: &ShutterMotion,
    texels: &[Texel],
    [x, y]: [usize; 2],
    depth_m: Floats<S>,
) -> Texels<S> {
    // This is `ShutterMotion::motion_field` in lanes. A pixel without depth counts as infinitely
    // far.
    let simd = depth_m.simd;
    let ray = Points::of_row(camera, [x, y], simd.floats(1.0));
    let [vx, vy, vz] = motion.velocity_m_per_s;
    let [wx, wy, wz] = motion.angular_velocity_rad_per_s;
    let rotational =
        Points { x: simd.floats(wx), y: simd.floats(wy), z: simd.floats(wz) }.cross(ray);
    let inverse_depth = zero_unless(depth_m.simd_gt(0.0), 1.0 / depth_m);
    let closer = inverse_depth * vz + rotational.z;
    let across = (ray.x * closer - (inverse_depth * vx + rotational.x)) * camera.fx;
    let down = (ray.y * closer - (inverse_depth * vy + rotational.y)) * camera.fy;

    let (x, y) = (to_float(simd.iota(x)), y as f32);
    let colour_s = motion.readout_s * row_offset(camera, y);
    let depth_s = colour_s + motion.depth_delay_s;
    let colour = Neighbours::new(camera, texels, x + across * colour_s, down * colour_s + y);
    let depth = Neighbours::new(camera, texels, x + across * depth_s, down * depth_s + y);
    let [a, b, c, d] = depth.corners;
    let nearest = depth.nearest();
    let depths_m = [a.depth_m, b.depth_m, c.depth_m, d.depth_m];
    let mut is_smooth = depth.is_inside;
    for &corner_m in &depths_m {
        is_smooth &= (corner_m - nearest.depth_m).abs().simd_lt(nearest.depth_m * SURFACE_SHARE);
    }
    let stretch =
        zero_unless(colour.is_inside & depth.is_inside, clamp(closer * depth_s + 1.0, 0.5, 2.0));
    let [a, b, c, d] = colour.corners;
    let mut moved = nearest.with_free_times(stretch);
    moved.depth_m = is_smooth.select(depth.bilinear(depths_m), nearest.depth_m) * stretch;
    moved.intensity = colour.bilinear([a.intensity, b.intensity, c.intensity, d.intensity]);
    moved
}

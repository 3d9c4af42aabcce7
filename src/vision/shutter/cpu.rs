//! Straightening a frame on the CPU.

use super::{Deskew, SLOPE_REACH, ShutterMotion, row_share};
use crate::geometry::Pinhole;
use crate::vision::device::{Cpu, Result};
use crate::vision::frame::{Frame, Grids, Keypoint, Layout, SURFACE_SHARE, Texel};
use crate::vision::pyramid::Pyramid;
use crate::vision::simd::*;

pub(crate) struct CpuShutter {
    grids: Grids,
    slopes: Vec<[f32; 2]>,
}

impl Deskew<Cpu> for CpuShutter {
    fn new(_: &Cpu, layout: &Layout) -> Result<Self> {
        Ok(Self { grids: layout.grids, slopes: Vec::with_capacity(layout.max_keypoints) })
    }

    fn run(
        &mut self,
        frame: &Frame<Cpu>,
        pyramid: &Pyramid<Cpu>,
        sweep: &ShutterMotion,
        straight: &mut Frame<Cpu>,
        other_work: impl FnOnce(),
    ) -> Result<&[[f32; 2]]> {
        other_work();
        self.slopes.clear();
        straight.found.clear();
        for keypoint in &frame.found {
            let (moved, slope) = move_keypoint(&self.grids.full, &pyramid.depth_m, sweep, keypoint);
            straight.found.push(moved);
            self.slopes.push(slope);
        }
        let count = frame.found.len();
        straight.keypoints[..count].copy_from_slice(&straight.found);
        straight.descriptors[..count].copy_from_slice(&frame.descriptors[..count]);
        straight.exposure = frame.exposure;
        resample(&self.grids.dense, sweep, &frame.dense, &mut straight.dense);
        resample(&self.grids.thumbnail, sweep, &frame.thumbnail, &mut straight.thumbnail);
        Ok(&self.slopes)
    }
}

fn move_keypoint(
    camera: &Pinhole,
    depths_m: &[f32],
    sweep: &ShutterMotion,
    keypoint: &Keypoint,
) -> (Keypoint, [f32; 2]) {
    let [across, down, away] = sweep.drift(camera, keypoint);
    let (time_s, width) = (sweep.readout_s * row_share(camera, keypoint.y), camera.size().width);
    let nearest = |from: f32, drift: f32, len: i32| {
        let to = from + drift * sweep.depth_delay_s + 0.5;
        to.max(SLOPE_REACH as f32).min((len - 1 - SLOPE_REACH as i32) as f32) as usize
    };
    let at = nearest(keypoint.y, down, camera.height) * width
        + nearest(keypoint.x, across, camera.width);
    let (found_m, step) = (depths_m[at], SLOPE_REACH * width);
    let around = [at - SLOPE_REACH, at + SLOPE_REACH, at - step, at + step].map(|i| depths_m[i]);
    let is_smooth = around.iter().all(|z| (z - found_m).abs() < SURFACE_SHARE * found_m);
    let [left, right, above, below] = around;
    let slope = [right - left, below - above].map(|rise| rise * (0.5 / SLOPE_REACH as f32));
    // Where the depth image has a hole, the depth under the keypoint itself is the best guess.
    let (depth_m, depth_s) = match found_m > 0.0 {
        true => (found_m, time_s + sweep.depth_delay_s),
        false => (keypoint.depth_m, time_s),
    };
    let moved = Keypoint {
        x: keypoint.x - across * time_s,
        y: keypoint.y - down * time_s,
        depth_m: depth_m * (1.0 - away * depth_s).clamp(0.5, 2.0),
        scale_px: keypoint.scale_px,
    };
    (moved, if is_smooth { slope } else { [f32::NAN; 2] })
}

fn resample(camera: &Pinhole, sweep: &ShutterMotion, texels: &[Texel], out: &mut [Texel]) {
    let width = camera.size().width;
    on_simd!(simd => for (y, (row, out)) in texels.chunks(width).zip(out.chunks_mut(width)).enumerate() {
        for (x, out) in (0..).step_by(LANES).zip(out.chunks_mut(LANES)) {
            let depth_m = Texels::load(simd, &row[x..]).depth_m;
            moved_texels(camera, sweep, texels, [x, y], depth_m).store(out);
        }
    })
}

/// The 2x2 texels around sixteen places, which are first held within the image.
struct Around<S: Simd> {
    corners: [Texels<S>; 4],
    shares: [Floats<S>; 2],
    is_inside: Flags<S>,
}

impl<S: Simd> Around<S> {
    #[inline(always)]
    fn new(camera: &Pinhole, texels: &[Texel], x: Floats<S>, y: Floats<S>) -> Self {
        let (right, bottom) = ((camera.width - 1) as f32, (camera.height - 1) as f32);
        let (held_x, held_y) = (held(x, 0.0, right), held(y, 0.0, bottom));
        let column = whole(held_x).min(camera.width - 2);
        let row = whole(held_y).min(camera.height - 2);
        let [a, b] = Texels::gather_pairs(texels, row * camera.width + column);
        let [c, d] = Texels::gather_pairs(texels, (row + 1) * camera.width + column);
        Self {
            corners: [a, b, c, d],
            shares: [held_x - float(column), held_y - float(row)],
            is_inside: (x - held_x).abs().simd_le(0.5) & (y - held_y).abs().simd_le(0.5),
        }
    }

    #[inline(always)]
    fn blend(&self, [a, b, c, d]: [Floats<S>; 4]) -> Floats<S> {
        let (top, bottom) = (a + self.shares[0] * (b - a), c + self.shares[0] * (d - c));
        top + self.shares[1] * (bottom - top)
    }

    #[inline(always)]
    fn nearest(&self) -> Texels<S> {
        let ([a, b, c, d], is_right) = (self.corners, self.shares[0].simd_gt(0.5));
        let (top, bottom) = (Texels::select(is_right, b, a), Texels::select(is_right, d, c));
        Texels::select(self.shares[1].simd_gt(0.5), bottom, top)
    }
}

#[inline(always)]
fn moved_texels<S: Simd>(
    camera: &Pinhole,
    sweep: &ShutterMotion,
    texels: &[Texel],
    [x, y]: [usize; 2],
    depth_m: Floats<S>,
) -> Texels<S> {
    // As `ShutterMotion::drift`, with what has no depth far away.
    let simd = depth_m.simd;
    let ray = Points::of_row(camera, [x, y], simd.floats(1.0));
    let ([vx, vy, vz], [wx, wy, wz]) = (sweep.velocity_m_per_s, sweep.angular_velocity_rad_per_s);
    let turned = Points { x: simd.floats(wx), y: simd.floats(wy), z: simd.floats(wz) }.cross(ray);
    let nearness = only(depth_m.simd_gt(0.0), 1.0 / depth_m);
    let closer = nearness * vz + turned.z;
    let across = (ray.x * closer - (nearness * vx + turned.x)) * camera.fx;
    let down = (ray.y * closer - (nearness * vy + turned.y)) * camera.fy;

    let (x, y) = (float(simd.counting(x)), y as f32);
    let colour_s = sweep.readout_s * row_share(camera, y);
    let depth_s = colour_s + sweep.depth_delay_s;
    let colour = Around::new(camera, texels, x + across * colour_s, down * colour_s + y);
    let depth = Around::new(camera, texels, x + across * depth_s, down * depth_s + y);
    let ([a, b, c, d], nearest) = (depth.corners, depth.nearest());
    let (depths_m, mut is_smooth) = ([a.depth_m, b.depth_m, c.depth_m, d.depth_m], depth.is_inside);
    for &corner_m in &depths_m {
        is_smooth &= (corner_m - nearest.depth_m).abs().simd_lt(nearest.depth_m * SURFACE_SHARE);
    }
    let stretch = only(colour.is_inside & depth.is_inside, held(closer * depth_s + 1.0, 0.5, 2.0));
    let [a, b, c, d] = colour.corners;
    let mut moved = nearest.with_free_times(stretch);
    moved.depth_m = is_smooth.select(depth.blend(depths_m), nearest.depth_m) * stretch;
    moved.intensity = colour.blend([a.intensity, b.intensity, c.intensity, d.intensity]);
    moved
}

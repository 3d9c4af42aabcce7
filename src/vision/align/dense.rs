//! The residuals of pixels, on the CPU.

use super::sums::{
    FITTING, LANES, LaneSums, NOISE, OVERLAPPING, Rows, SOURCE_INTENSITY, Sums, TARGET_INTENSITY,
};
use super::{Alignment, Model, Pass};
use crate::geometry::{Pinhole, Vec3};
use crate::vision::device::{Cpu, vectorised};
use crate::vision::frame::{Texel, View};
use bytemuck::{Pod, Zeroable};

/// Below this squared gradient, in grey levels a pixel, the slope is mostly noise.
const MIN_SQUARED_GRADIENT: f32 = 4.0;

/// For each lane, a source pixel and the 2x2 target pixels on which it falls.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Landings {
    point: [[f32; LANES]; 3],
    pixel: [[f32; LANES]; 2],
    source_intensity: [f32; LANES],
    /// Zero where the lane has no landing.
    depth_m: [[f32; LANES]; 4],
    intensity: [[f32; LANES]; 4],
    source_normal: [[f32; LANES]; 3],
    target_normal: [[f32; LANES]; 3],
}

#[inline(always)]
fn grid<'a>(view: View<'a, Cpu>, pass: Pass) -> &'a [Texel] {
    if pass.coarse == 1 { &view.frame.thumbnail } else { &view.frame.dense }
}

vectorised! {
    pub(super) fn sum(model: &Model, [source, target]: [View<'_, Cpu>; 2], state: &Alignment, pass: Pass) -> Sums {
        let camera = if pass.coarse == 1 { model.grids.thumbnail } else { model.grids.dense };
        let (width, mask_width) = (camera.size().width, model.grids.dense.size().width);
        let moving = |view: View<'_, Cpu>, x: usize, y: usize| view.mask.pixels[(y * mask_width + x) << pass.coarse] > 0;
        let targets = grid(target, pass);
        let (mut sums, mut landings) = (LaneSums::ZERO, Landings::zeroed());
        for (y, row) in grid(source, pass).chunks(width).enumerate() {
            for (first, texels) in (0..).step_by(LANES).zip(row.chunks(LANES)) {
                let mut depth_m = [0.0; LANES];
                for (lane, texel) in texels.iter().enumerate() {
                    depth_m[lane] = if moving(source, first + lane, y) { 0.0 } else { texel.depth_m };
                    landings.source_intensity[lane] = texel.intensity;
                }
                let mut inside = [false; LANES];
                for lane in 0..LANES {
                    let x = first as f32 + lane as f32;
                    let point = state.target_from_source.apply(camera.unproject(x, y as f32, depth_m[lane]));
                    let [u, v] = camera.project(point);
                    let within = (u >= 0.0) & (v >= 0.0) & (u < (camera.width - 1) as f32) & (v < (camera.height - 1) as f32);
                    inside[lane] = within & (depth_m[lane] > 0.0) & (point.z > 0.01);
                    // Idle lanes get harmless values, since a zero weight does not undo a NaN.
                    let or_one = |value: f32| if inside[lane] { value } else { 1.0 };
                    (landings.pixel[0][lane], landings.pixel[1][lane]) = (or_one(u), or_one(v));
                    for axis in 0..3 {
                        landings.point[axis][lane] = or_one(point[axis]);
                    }
                }
                landings.depth_m[0] = [0.0; LANES];
                let mut any = false;
                for lane in (0..LANES).filter(|&lane| inside[lane]) {
                    let (u, v) = (landings.pixel[0][lane] as i32 as usize, landings.pixel[1][lane] as i32 as usize);
                    if moving(target, u, v) {
                        continue;
                    }
                    let patch = &targets[v * width + u..][..width + 2];
                    for (corner, texel) in [&patch[0], &patch[1], &patch[width], &patch[width + 1]].into_iter().enumerate() {
                        (landings.depth_m[corner][lane], landings.intensity[corner][lane]) = (texel.depth_m, texel.intensity);
                    }
                    for axis in 0..3 {
                        landings.source_normal[axis][lane] = texels[lane].normal()[axis];
                        landings.target_normal[axis][lane] = patch[0].normal()[axis];
                    }
                    any = true;
                }
                if any {
                    add_landings(model, &camera, state, pass, &landings, &mut sums);
                }
            }
        }
        sums.total()
    }
}

#[inline(always)]
fn add_landings(
    model: &Model,
    camera: &Pinhole,
    state: &Alignment,
    pass: Pass,
    landings: &Landings,
    sums: &mut LaneSums,
) {
    let settings = &model.settings;
    // A thumbnail pixel stands for four.
    let share = state.dense_weight * if pass.coarse == 1 { 4.0 } else { 1.0 };
    let [mut geometric, mut photometric] = [Rows::zeroed(); 2];
    for lane in 0..LANES {
        let point = [landings.point[0][lane], landings.point[1][lane], landings.point[2][lane]];
        let vector =
            |axes: &[[f32; LANES]; 3]| Vec3::new(axes[0][lane], axes[1][lane], axes[2][lane]);
        // The source's, whose noise is not that of the target's depth, which would bias the pose.
        let normal: [f32; 3] =
            state.target_from_source.rotate(vector(&landings.source_normal)).into();
        let other = vector(&landings.target_normal);
        let (u, v) = (landings.pixel[0][lane], landings.pixel[1][lane]);
        let (right, down) = (u - u.floor(), v - v.floor());
        // The value, and its slopes along x and y.
        let blend = |corners: &[[f32; LANES]; 4]| {
            let (upper, lower) =
                (corners[1][lane] - corners[0][lane], corners[3][lane] - corners[2][lane]);
            let (top, bottom) =
                (corners[0][lane] + right * upper, corners[2][lane] + right * lower);
            (top + down * (bottom - top), upper + down * (lower - upper), bottom - top)
        };
        let (depth_m, ..) = blend(&landings.depth_m);
        let level =
            |corner: usize| (landings.depth_m[corner][lane] - depth_m).abs() < 0.05 * depth_m;
        let overlapping = level(0) & level(1) & level(2) & level(3);
        let sigma_m = model.noise.depth_sigma_m(point[2]);
        let paired =
            overlapping & ((point[2] - depth_m).abs() < settings.max_gap_m + 3.0 * sigma_m);

        let inverse_z = 1.0 / point[2];
        let distance_m = (normal[0] * point[0] + normal[1] * point[1] + normal[2] * point[2])
            * (1.0 - depth_m * inverse_z);
        let precision = 0.5 / model.depth_variance(point[2]);
        let trust = if paired {
            1.0 / (1.0 + distance_m * distance_m * precision * pass.strictness)
        } else {
            0.0
        };
        let weight = share * settings.geometric_weight * trust * precision;
        geometric.set(lane, point, normal, distance_m, weight);
        let cosine = normal[0] * other.x + normal[1] * other.y + normal[2] * other.z;
        sums.0[NOISE][lane] += if cosine > 0.5 { weight * 0.5 * (1.0 - cosine) } else { 0.0 };

        let (intensity, slope_x, slope_y) = blend(&landings.intensity);
        let (own, steepness) =
            (landings.source_intensity[lane], slope_x * slope_x + slope_y * slope_y);
        let difference = intensity - state.gain * own;
        // Resampling errs most where the image is steep.
        let precision =
            1.0 / (settings.intensity_sigma * settings.intensity_sigma + 0.01 * steepness);
        let likeness = if paired {
            1.0 / (1.0 + difference * difference * precision * pass.strictness)
        } else {
            0.0
        };
        let weight = if steepness > MIN_SQUARED_GRADIENT {
            share * settings.photometric_weight * likeness * precision
        } else {
            0.0
        };
        let (by_x, by_y) = (slope_x * camera.fx * inverse_z, slope_y * camera.fy * inverse_z);
        photometric.set(
            lane,
            point,
            [by_x, by_y, -(by_x * point[0] + by_y * point[1]) * inverse_z],
            difference,
            weight,
        );

        sums.0[OVERLAPPING][lane] += if overlapping { 1.0 } else { 0.0 };
        sums.0[FITTING][lane] += if (trust > 0.5) & (likeness > 0.2) { 1.0 } else { 0.0 };
        sums.0[SOURCE_INTENSITY][lane] += trust * own;
        sums.0[TARGET_INTENSITY][lane] += trust * intensity;
    }
    sums.add(&geometric);
    sums.add(&photometric);
}

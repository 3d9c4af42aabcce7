//! The residuals of pixels, on the CPU.

use super::sums::{
    FITTING, LaneSums, NOISE, OVERLAPPING, Rows, SOURCE_INTENSITY, Sums, TARGET_INTENSITY,
};
use super::{Alignment, Model, Pass};
use crate::geometry::Pinhole;
use crate::vision::device::Cpu;
use crate::vision::frame::{FrameView, Texel};
use crate::vision::simd::*;

/// Below this squared gradient, in grey levels a pixel, the slope is mostly noise.
const MIN_SQUARED_GRADIENT: f32 = 4.0;

pub(super) fn sum(
    model: &Model,
    views: [FrameView<'_, Cpu>; 2],
    state: &Alignment,
    pass: Pass,
) -> Sums {
    let camera = if pass.coarse == 1 { model.grids.thumbnail } else { model.grids.dense };
    let pair = Pair { model, camera, views, state, pass };
    on_simd!(simd => pair.sum(simd))
}

/// One pass over a source and a target.
struct Pair<'a> {
    model: &'a Model,
    camera: Pinhole,
    views: [FrameView<'a, Cpu>; 2],
    state: &'a Alignment,
    pass: Pass,
}

/// Sixteen source pixels in the target.
#[derive(Clone, Copy)]
struct Landing<S: Simd> {
    /// The other lanes hold harmless values, since a zero weight does not undo a NaN.
    inside: Flags<S>,
    own: Texels<S>,
    point: Points<S>,
    pixel: [Floats<S>; 2],
}

/// The value between four pixels, and its slopes along x and y.
#[inline(always)]
fn blend<S: Simd>(corners: [Floats<S>; 4], [right, down]: [Floats<S>; 2]) -> [Floats<S>; 3] {
    let (upper, lower) = (corners[1] - corners[0], corners[3] - corners[2]);
    let (top, bottom) = (corners[0] + right * upper, corners[2] + right * lower);
    [top + down * (bottom - top), upper + down * (lower - upper), bottom - top]
}

impl Pair<'_> {
    #[inline(always)]
    fn grid(&self, side: usize) -> &[Texel] {
        let frame = self.views[side].frame;
        if self.pass.coarse == 1 { &frame.thumbnail } else { &frame.dense }
    }

    #[inline(always)]
    fn sum<S: Simd>(&self, simd: S) -> Sums {
        // A run of landings is worked out before any is used, so that none waits for its divisions.
        const RUN: usize = 5;
        let mut sums = LaneSums::new(simd);
        let mut landings = [self.land(Texels::load(simd, &[]), [0, 0]); RUN];
        for (y, row) in self.grid(0).chunks(self.camera.size().width).enumerate() {
            for (first, run) in (0..).step_by(RUN * LANES).zip(row.chunks(RUN * LANES)) {
                let blocks = (first..).step_by(LANES).zip(run.chunks(LANES));
                for (landing, (x, texels)) in landings.iter_mut().zip(blocks) {
                    *landing = self.land(Texels::load(simd, texels), [x, y]);
                }
                for landing in &landings[..run.len().div_ceil(LANES)] {
                    self.add(landing, &mut sums);
                }
            }
        }
        sums.total()
    }

    #[inline(always)]
    fn land<S: Simd>(&self, own: Texels<S>, [x, y]: [usize; 2]) -> Landing<S> {
        let (simd, camera, coarse) = (own.depth_m.simd, &self.camera, self.pass.coarse);
        let first = (y * self.model.grids.dense.size().width + x) << coarse;
        let masked = Texels::masked(simd, &self.views[0].mask.pixels[first..], coarse == 1);
        let point =
            Points::of_row(camera, [x, y], own.depth_m).moved(&self.state.target_from_source);
        let [u, v] = point.projected(camera);
        let inside = !masked
            & own.depth_m.simd_gt(0.0)
            & point.z.simd_gt(0.01)
            & u.simd_ge(0.0)
            & v.simd_ge(0.0)
            & u.simd_lt((camera.width - 1) as f32)
            & v.simd_lt((camera.height - 1) as f32);
        let z = inside.select(point.z, simd.floats(1.0));
        let point = Points { x: only(inside, point.x), y: only(inside, point.y), z };
        Landing { inside, own, point, pixel: [only(inside, u), only(inside, v)] }
    }

    #[inline(always)]
    fn add<S: Simd>(&self, landing: &Landing<S>, sums: &mut LaneSums<S>) {
        let Landing { inside, own, point, pixel: [u, v] } = *landing;
        if inside.all_false() {
            return;
        }
        let Self { model, camera, state, pass, .. } = self;
        let (settings, column, row) = (&model.settings, whole(u), whole(v));
        let at = row * camera.width + column;
        let [top_left, top_right] = Texels::gather_pairs(self.grid(1), at);
        let [bottom_left, bottom_right] = Texels::gather_pairs(self.grid(1), at + camera.width);
        let in_mask = (row * model.grids.dense.width + column) << pass.coarse;
        let mut overlapping = inside & gather_bytes(&self.views[1].mask.pixels, in_mask).simd_le(0);
        let shares = [u - float(column), v - float(row)];
        let depths_m =
            [top_left.depth_m, top_right.depth_m, bottom_left.depth_m, bottom_right.depth_m];
        let [depth_m, ..] = blend(depths_m, shares);
        for &corner_m in &depths_m {
            overlapping &= (corner_m - depth_m).abs().simd_lt(depth_m * 0.05);
        }
        let gap_m = depth_sigma_m(&model.noise.depth(), point.z) * 3.0 + settings.max_gap_m;
        let paired = overlapping & (point.z - depth_m).abs().simd_lt(gap_m);
        // A thumbnail pixel stands for four.
        let share = state.dense_weight * if pass.coarse == 1 { 4.0 } else { 1.0 };

        // The source's, whose noise is not that of the target's depth, which would bias the pose.
        let normal = own.normal().turned(&state.target_from_source);
        let inverse_z = 1.0 / point.z;
        let distance_m = normal.dot(point) * (1.0 - depth_m * inverse_z);
        let precision = 0.5 / model.depth_variance(point.z);
        let trust =
            only(paired, 1.0 / (distance_m * distance_m * precision * pass.strictness + 1.0));
        let weight = trust * (share * settings.geometric_weight) * precision;
        let geometric = Rows::new(point, normal, distance_m, weight);
        let cosine = normal.dot(top_left.normal());
        sums.0[NOISE] += only(cosine.simd_gt(0.5), weight * 0.5 * (1.0 - cosine));

        let corners = [
            top_left.intensity,
            top_right.intensity,
            bottom_left.intensity,
            bottom_right.intensity,
        ];
        let [intensity, slope_x, slope_y] = blend(corners, shares);
        let steepness = slope_x * slope_x + slope_y * slope_y;
        let difference = intensity - own.intensity * state.gain;
        // Resampling errs most where the image is steep.
        let precision =
            1.0 / (steepness * 0.01 + settings.intensity_sigma * settings.intensity_sigma);
        let likeness =
            only(paired, 1.0 / (difference * difference * precision * pass.strictness + 1.0));
        let weight = likeness * (share * settings.photometric_weight) * precision;
        let (x, y) = (slope_x * camera.fx * inverse_z, slope_y * camera.fy * inverse_z);
        let slope = Points { x, y, z: -(x * point.x + y * point.y) * inverse_z };
        let weight = only(steepness.simd_gt(MIN_SQUARED_GRADIENT), weight);
        sums.add([geometric, Rows::new(point, slope, difference, weight)]);

        sums.count(OVERLAPPING, overlapping);
        sums.count(FITTING, trust.simd_gt(0.5) & likeness.simd_gt(0.2));
        sums.0[SOURCE_INTENSITY] += trust * own.intensity;
        sums.0[TARGET_INTENSITY] += trust * intensity;
    }
}

//! The dense terms on the CPU: point-to-plane ICP and photometric residuals.

use super::sums::{
    INLIERS, LaneSums, NOISE, OVERLAPPING, Residuals, SOURCE_INTENSITY, Sums, TARGET_INTENSITY,
};
use super::{Alignment, INTENSITY_SIGMA, Iteration, Model};
use crate::geometry::{DepthNoise, Pinhole};
use crate::vision::frame::{Odds, Texel};
use crate::vision::simd::*;

/// An image gradient whose square is below this, in grey levels per pixel, is mostly noise.
const MIN_SQUARED_GRADIENT: f32 = 4.0;

/// What the dense terms read of a source and a target.
#[derive(Clone, Copy)]
pub(crate) struct Pixels<'a> {
    /// On the grid of the iteration.
    pub texels: [&'a [Texel]; 2],
    /// On the dense grid.
    pub masks: [&'a [Odds]; 2],
    pub compares_intensity: bool,
}

pub(super) fn sum(
    model: &Model,
    pixels: Pixels<'_>,
    depth_noise: DepthNoise,
    state: &Alignment,
    iteration: Iteration,
) -> Sums {
    let camera = if iteration.coarse == 1 { model.grids.thumbnail } else { model.grids.dense };
    let Pixels { texels, masks, compares_intensity } = pixels;
    let light = compares_intensity.into();
    let term = DenseTerm { model, camera, texels, masks, depth_noise, light, state, iteration };
    on_simd!(simd => term.sum(simd))
}

/// One iteration over the pixels of a pair.
struct DenseTerm<'a> {
    model: &'a Model,
    camera: Pinhole,
    /// The source and the target.
    texels: [&'a [Texel]; 2],
    masks: [&'a [Odds]; 2],
    depth_noise: DepthNoise,
    /// 1 if intensities are compared, and otherwise 0.
    light: f32,
    state: &'a Alignment,
    iteration: Iteration,
}

/// Sixteen source pixels, projected into the target.
#[derive(Clone, Copy)]
struct Projection<S: Simd> {
    /// The usable lanes. The others hold finite values, since a zero weight does not cancel a NaN.
    inside: Flags<S>,
    source: Texels<S>,
    point: Points<S>,
    pixel: [Floats<S>; 2],
}

/// The value interpolated between four pixels, and its derivatives along x and y.
#[inline(always)]
fn bilinear<S: Simd>(corners: [Floats<S>; 4], [right, down]: [Floats<S>; 2]) -> [Floats<S>; 3] {
    let (upper, lower) = (corners[1] - corners[0], corners[3] - corners[2]);
    let (top, bottom) = (corners[0] + right * upper, corners[2] + right * lower);
    [top + down * (bottom - top), upper + down * (lower - upper), bottom - top]
}

impl DenseTerm<'_> {
    #[inline(always)]
    fn sum<S: Simd>(&self, simd: S) -> Sums {
        // Several projections are computed before any is used, to hide the latency of their
        // divisions.
        const RUN: usize = 5;
        let mut sums = LaneSums::new(simd);
        let mut projections = [self.project(Texels::load(simd, &[]), [0, 0]); RUN];
        for (y, row) in self.texels[0].chunks(self.camera.size().width).enumerate() {
            for (first, run) in (0..).step_by(RUN * LANES).zip(row.chunks(RUN * LANES)) {
                let blocks = (first..).step_by(LANES).zip(run.chunks(LANES));
                for (projection, (x, texels)) in projections.iter_mut().zip(blocks) {
                    *projection = self.project(Texels::load(simd, texels), [x, y]);
                }
                for projection in &projections[..run.len().div_ceil(LANES)] {
                    self.add(projection, &mut sums);
                }
            }
        }
        sums.total()
    }

    #[inline(always)]
    fn project<S: Simd>(&self, source: Texels<S>, [x, y]: [usize; 2]) -> Projection<S> {
        let simd = source.depth_m.simd;
        let camera = &self.camera;
        let coarse = self.iteration.coarse;
        let first = (y * self.model.grids.dense.size().width + x) << coarse;
        let masked = Texels::masked(simd, &self.masks[0][first..], coarse == 1);
        let point = Points::of_row(camera, [x, y], source.depth_m)
            .transformed(&self.state.target_from_source);
        let [u, v] = point.projected(camera);
        let inside = !masked
            & source.depth_m.simd_gt(0.0)
            & point.z.simd_gt(0.01)
            & u.simd_ge(0.0)
            & v.simd_ge(0.0)
            & u.simd_lt((camera.width - 1) as f32)
            & v.simd_lt((camera.height - 1) as f32);
        let z = inside.select(point.z, simd.floats(1.0));
        let point = Points { x: zero_unless(inside, point.x), y: zero_unless(inside, point.y), z };
        Projection {
            inside,
            source,
            point,
            pixel: [zero_unless(inside, u), zero_unless(inside, v)],
        }
    }

    #[inline(always)]
    fn add<S: Simd>(&self, projection: &Projection<S>, sums: &mut LaneSums<S>) {
        let Projection { inside, source, point, pixel: [u, v] } = *projection;
        if inside.all_false() {
            return;
        }
        let Self { model, camera, state, iteration, .. } = self;
        let settings = &model.settings;

        // Projective data association.
        let (column, row) = (truncate(u), truncate(v));
        let at = row * camera.width + column;
        let [top_left, top_right] = Texels::gather_pairs(self.texels[1], at);
        let [bottom_left, bottom_right] = Texels::gather_pairs(self.texels[1], at + camera.width);
        let in_mask = (row * model.grids.dense.width + column) << iteration.coarse;
        let mut overlapping = inside & gather_bytes(self.masks[1], in_mask).simd_le(0);
        let fractions = [u - to_float(column), v - to_float(row)];
        let depths_m =
            [top_left.depth_m, top_right.depth_m, bottom_left.depth_m, bottom_right.depth_m];
        let [depth_m, ..] = bilinear(depths_m, fractions);
        for &corner_m in &depths_m {
            overlapping &= (corner_m - depth_m).abs().simd_lt(depth_m * 0.05);
        }
        let gap_m = depth_sigma_m(&model.noise.depth(), point.z) * 3.0 + model.max_gap_m;
        let associated = overlapping & (point.z - depth_m).abs().simd_lt(gap_m);
        // A thumbnail pixel stands for four.
        let term_weight = state.dense_weight * if iteration.coarse == 1 { 4.0 } else { 1.0 };

        // The point-to-plane residual. It uses the source's normal: the target's shares its noise
        // with the target's depth, which would bias the pose.
        let normal = source.normal().rotated(&state.target_from_source);
        let inverse_z = 1.0 / point.z;
        let distance_m = normal.dot(point) * (1.0 - depth_m * inverse_z);
        let [variance, gate_variance] = model.depth_variances(&self.depth_noise, point.z);
        let precision = 0.5 / gate_variance;
        let robust_weight = zero_unless(
            associated,
            1.0 / (distance_m * distance_m * precision * iteration.inverse_squared_scale + 1.0),
        );
        let weight = robust_weight * (term_weight * settings.geometric_weight) * (0.5 / variance);
        let geometric = Residuals::new(point, normal, distance_m, weight);
        let cosine = normal.dot(top_left.normal());
        sums.0[NOISE] += zero_unless(cosine.simd_gt(0.5), weight * 0.5 * (1.0 - cosine));

        // The photometric residual.
        let corners = [
            top_left.intensity,
            top_right.intensity,
            bottom_left.intensity,
            bottom_right.intensity,
        ];
        let [intensity, gradient_x, gradient_y] = bilinear(corners, fractions);
        let squared_gradient = gradient_x * gradient_x + gradient_y * gradient_y;
        let intensity_error = intensity - source.intensity * state.gain;
        // The error of interpolation grows with the image gradient.
        let precision = self.light / (squared_gradient * 0.01 + INTENSITY_SIGMA * INTENSITY_SIGMA);
        let intensity_robust_weight = zero_unless(
            associated,
            1.0 / (intensity_error * intensity_error * precision * iteration.inverse_squared_scale
                + 1.0),
        );
        let weight =
            intensity_robust_weight * (term_weight * settings.photometric_weight) * precision;
        let (x, y) = (gradient_x * camera.fx * inverse_z, gradient_y * camera.fy * inverse_z);
        let point_jacobian = Points { x, y, z: -(x * point.x + y * point.y) * inverse_z };
        let weight = zero_unless(squared_gradient.simd_gt(MIN_SQUARED_GRADIENT), weight);
        sums.add([geometric, Residuals::new(point, point_jacobian, intensity_error, weight)]);

        sums.count(OVERLAPPING, overlapping);
        sums.count(INLIERS, robust_weight.simd_gt(0.5) & intensity_robust_weight.simd_gt(0.2));
        sums.0[SOURCE_INTENSITY] += robust_weight * source.intensity;
        sums.0[TARGET_INTENSITY] += robust_weight * intensity;
    }
}

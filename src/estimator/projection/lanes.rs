//! What [`Projector`] does, for sixteen observations at a time, in single precision.

use super::{NEAREST_M, NEWTON_STEPS, Projector};
use crate::geometry::{Pinhole, Vec3};
use crate::vision::simd::*;

pub(in crate::estimator) struct LaneProjector {
    camera: Pinhole,
    readout_s: f32,
    /// The focal lengths of the colour image, and of the depth image.
    focal_px: [[f32; 2]; 2],
    velocity: Vec3,
    angular_velocity: Vec3,
    /// The rows and the offset of `depth_from_camera`.
    to_depth: ([Vec3; 3], Vec3),
}

impl LaneProjector {
    pub fn new(camera: &Pinhole, projector: &Projector) -> Self {
        let (linear, offset) = projector.to_depth;
        Self {
            camera: *camera,
            readout_s: projector.readout_s as f32,
            focal_px: projector.zooms.map(|zoom| (projector.focal_px * zoom).cast().into()),
            velocity: projector.velocity.cast(),
            angular_velocity: projector.angular_velocity.cast(),
            to_depth: ([0, 1, 2].map(|row| linear.row(row).transpose().cast()), offset.cast()),
        }
    }

    /// Takes the fields of an `Observation`. Returns the residual, each row's derivative by the point,
    /// and whether there is a residual at all.
    #[inline(always)]
    pub fn project<S: Simd>(
        &self,
        [x, y, depth_x, depth_y, across, down, inverse_depth, _]: [Floats<S>; 8],
        bias: Floats<S>,
        point: Points<S>,
    ) -> (Points<S>, [Points<S>; 3], Flags<S>) {
        let (simd, Pinhole { cx, cy, height, .. }) = (x.simd, self.camera);
        let [[fx, fy], [depth_fx, depth_fy]] = self.focal_px;
        let ([first, second, third], offset) = self.to_depth;
        let to_depth =
            [Points::splat(simd, first), Points::splat(simd, second), Points::splat(simd, third)];
        let spin = Points::splat(simd, self.angular_velocity);
        let carried = Points::splat(simd, self.velocity) + spin.cross(point);
        let colour_s = (y / height as f32 - 0.5) * self.readout_s;
        let depth_s = (depth_y / height as f32 - 0.5) * self.readout_s;
        let in_colour = point - carried * colour_s;
        let in_depth =
            (point - carried * depth_s).times_rows(&to_depth) + Points::splat(simd, offset);
        let is_seen = in_colour.z.simd_gt(NEAREST_M as f32) & in_depth.z.simd_gt(NEAREST_M as f32);

        let (nearness, depth_nearness) = (1.0 / in_colour.z, 1.0 / in_depth.z);
        let (u, v) = (nearness * fx, nearness * fy);
        let (depth_u, depth_v) = (depth_nearness * depth_fx, depth_nearness * depth_fy);
        let is_smooth = across.abs().simd_lt(f32::INFINITY);
        let (across, down) = (zero_unless(is_smooth, across), zero_unless(is_smooth, down));
        let aside = across * (in_depth.x * depth_u - (depth_x - cx))
            + down * (in_depth.y * depth_v - (depth_y - cy));
        let residual = Points {
            x: in_colour.x * u - (x - cx),
            y: in_colour.y * v - (y - cy),
            z: depth_nearness - inverse_depth + bias - aside,
        };

        let zero = simd.floats(0.0);
        let by_x = Points { x: u, y: zero, z: -u * in_colour.x * nearness };
        let by_y = Points { x: zero, y: v, z: -v * in_colour.y * nearness };
        let (across, down) = (across * depth_u, down * depth_v);
        let along = (across * in_depth.x + down * in_depth.y - depth_nearness) * depth_nearness;
        let by_depth = Points { x: -across, y: -down, z: along }.times_columns(&to_depth);
        let rows = [
            by_x + spin.cross(by_x) * colour_s,
            by_y + spin.cross(by_y) * colour_s,
            by_depth + spin.cross(by_depth) * depth_s,
        ];
        (residual, rows, is_seen)
    }

    /// The point that has no residual, the columns of its derivative by the residual, and whether there is one.
    #[inline(always)]
    pub fn triangulate<S: Simd>(
        &self,
        observation @ [x, y, .., inverse_depth, _]: [Floats<S>; 8],
        bias: Floats<S>,
    ) -> (Points<S>, [Points<S>; 3], Flags<S>) {
        let [fx, fy] = self.focal_px[0];
        let mut point =
            Points::unprojected(&Pinhole { fx, fy, ..self.camera }, [x, y], 1.0 / inverse_depth);
        let (mut by_residual, mut is_found) = ([point; 3], inverse_depth.simd_ne(0.0));
        for _ in 0..NEWTON_STEPS {
            let (residual, [a, b, c], is_seen) = self.project(observation, bias, point);
            let scale = 1.0 / a.dot(b.cross(c));
            by_residual = [b.cross(c) * scale, c.cross(a) * scale, a.cross(b) * scale];
            point = point - residual.times_columns(&by_residual);
            is_found &= is_seen;
        }
        (point, by_residual, is_found & point.z.simd_gt(NEAREST_M as f32))
    }
}

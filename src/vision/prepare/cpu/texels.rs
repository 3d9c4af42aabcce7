//! The texels of the dense grid and of the thumbnail.

use crate::geometry::{Pinhole, Size};
use crate::vision::frame::{NORMAL_SCALE, Texel};
use crate::vision::simd::*;

/// `images` are intensity and depth, from the start of the level to the end of the pyramid.
pub(super) fn fill_row(images: [&[f32]; 2], camera: &Pinhole, y: usize, out: &mut [Texel]) {
    let [intensity, depth_m] = images;
    let Size { width, height } = camera.size();
    on_simd!(simd => for (x, out) in (0..).step_by(LANES).zip(out.chunks_mut(LANES)) {
        let at = y * width + x;
        let packed = match y == 0 || y + 1 == height {
            true => [simd.ints(0); 2],
            false => packed(patch(simd, depth_m, at, width), camera, [x, y]),
        };
        Texels { depth_m: simd.load(depth_m, at), intensity: simd.load(intensity, at), packed }.store(out);
    })
}

/// The 3x3 depths around sixteen pixels, by rows. Lanes past a row's ends are invalid.
#[inline(always)]
fn patch<S: Simd>(simd: S, depth_m: &[f32], at: usize, width: usize) -> [Floats<S>; 9] {
    let mut patch = [simd.floats(0.0); 9];
    for (row, at) in patch.chunks_exact_mut(3).zip([at - width, at, at + width]) {
        row[1] = simd.load(depth_m, at);
        row[0] = row[1].shift_elements_right::<1>(depth_m[at.saturating_sub(1)]);
        row[2] = simd.load(depth_m, at + 1);
    }
    patch
}

/// Packs each texel's normal and free-space depth. The normal is by central differences, and is
/// zero at a depth edge.
#[inline(always)]
fn packed<S: Simd>(patch: [Floats<S>; 9], camera: &Pinhole, [x, y]: [usize; 2]) -> [Ints<S>; 2] {
    let [_, up, _, left, centre, right, _, down, _] = patch;
    let simd = centre.simd;
    let mut nearest_m = centre;
    let column = simd.iota(x);
    let inside = column.simd_gt(0) & column.simd_lt(camera.width - 1) & centre.simd_gt(0.0);
    for &depth_m in &patch {
        nearest_m = depth_m.simd_gt(0.0).select(depth_m.min(nearest_m), nearest_m);
    }
    let free_mm = truncate(zero_unless(inside, (nearest_m * 1000.0).min(f32::from(u16::MAX))));

    let mut smooth = inside;
    for &depth_m in &[up, left, right, down] {
        smooth &= (depth_m - centre).abs().simd_le(centre * 0.08);
    }
    let (x, y) = (to_float(column), simd.floats(y as f32));
    let across = Points::unprojected(camera, [x + 1.0, y], right)
        - Points::unprojected(camera, [x - 1.0, y], left);
    let along = Points::unprojected(camera, [x, y + 1.0], down)
        - Points::unprojected(camera, [x, y - 1.0], up);
    let normal = along.cross(across);
    let scale = NORMAL_SCALE / normal.dot(normal).sqrt();
    let mut axes = [simd.ints(0); 3];
    for (axis, &value) in axes.iter_mut().zip(&[normal.x, normal.y, normal.z]) {
        let value = value * scale;
        let value =
            clamp(zero_unless(smooth & !value.is_nan(), value), i16::MIN.into(), i16::MAX.into());
        *axis = truncate(value) & 0xffff;
    }
    [axes[0] | (axes[1] << 16), axes[2] | (free_mm << 16)]
}

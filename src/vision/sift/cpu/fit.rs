//! Turns an extremum into a keypoint: the edge test, the sub-pixel fit and the depth.

use crate::vision::frame::Keypoint;
use crate::vision::sift::SiftParams;

/// The position of an extremum of the differences of Gaussians.
#[derive(Debug, Clone, Copy)]
pub(super) struct Extremum {
    pub octave: usize,
    pub layer: usize,
    pub x: usize,
    pub y: usize,
}

impl Extremum {
    /// A key that sorts by `strength`, which is positive, and that no other extremum shares.
    pub fn key(self, strength: f32) -> u64 {
        let position = self.octave << 30 | self.layer << 28 | self.y << 14 | self.x;
        u64::from(strength.to_bits()) << 32 | position as u64
    }

    pub fn from_key(key: u64) -> (Self, f32) {
        let field = |shift: u32, bits: u32| (key >> shift & ((1 << bits) - 1)) as usize;
        let extremum =
            Self { octave: field(30, 2), layer: field(28, 2), y: field(14, 14), x: field(0, 14) };
        (extremum, f32::from_bits((key >> 32) as u32))
    }
}

/// The offset in x, y and scale from an extremum to the peak of the quadratic through its
/// neighbours.
pub(super) struct SubPixelOffset([f32; 3]);

impl SubPixelOffset {
    /// Returns `None` on an edge, or if the peak is a sample or more away. `at` gives the
    /// differences of Gaussians around the extremum.
    #[inline(always)]
    pub fn fit(params: &SiftParams, at: impl Fn(isize, isize, isize) -> f32) -> Option<Self> {
        let twice = 2.0 * at(0, 0, 0);
        let xx = at(1, 0, 0) + at(-1, 0, 0) - twice;
        let yy = at(0, 1, 0) + at(0, -1, 0) - twice;
        let xy = 0.25 * (at(1, 1, 0) - at(-1, 1, 0) - at(1, -1, 0) + at(-1, -1, 0));
        let determinant = xx * yy - xy * xy;
        if (xx + yy) * (xx + yy) >= params.max_edge_score * determinant {
            return None;
        }
        let ss = at(0, 0, 1) + at(0, 0, -1) - twice;
        let xs = 0.25 * (at(1, 0, 1) - at(-1, 0, 1) - at(1, 0, -1) + at(-1, 0, -1));
        let ys = 0.25 * (at(0, 1, 1) - at(0, -1, 1) - at(0, 1, -1) + at(0, -1, -1));
        let gradient =
            [at(1, 0, 0) - at(-1, 0, 0), at(0, 1, 0) - at(0, -1, 0), at(0, 0, 1) - at(0, 0, -1)];
        let adjugate = [
            [yy * ss - ys * ys, xs * ys - xy * ss, xy * ys - xs * yy],
            [xs * ys - xy * ss, xx * ss - xs * xs, xy * xs - xx * ys],
            [xy * ys - xs * yy, xy * xs - xx * ys, determinant],
        ];
        let dot = |a: [f32; 3], b: [f32; 3]| a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
        let factor = -0.5 / dot(adjugate[0], [xx, xy, xs]);
        let offsets = adjugate.map(|row| dot(row, gradient) * factor);
        offsets.iter().all(|offset| offset.abs() < 1.0).then_some(Self(offsets))
    }

    /// The keypoint, if `extremum` has a good depth on the full grid.
    #[inline(always)]
    pub fn keypoint(
        self,
        params: &SiftParams,
        extremum: Extremum,
        depth_m: &[f32],
    ) -> Option<Keypoint> {
        let [dx, dy, ds] = self.0;
        let upscale = (1 << extremum.octave) as f32;
        let (x, y) = ((extremum.x as f32 + dx) * upscale, (extremum.y as f32 + dy) * upscale);
        // 2^(ds / 3), to second order.
        let scale_px =
            params.sigmas_px[extremum.layer] * (1.0 + ds * (0.231 + ds * 0.0267)) * upscale;
        let depth_m = depth_off_edges(depth_m, params.octaves[0].size().width, x, y)?;
        Some(Keypoint { x, y, depth_m, scale_px })
    }
}

/// The depth at (x, y), unless it is missing or on a depth edge. A keypoint on an edge belongs to
/// neither surface, and slides as the camera moves.
#[inline(always)]
fn depth_off_edges(depths_m: &[f32], width: usize, x: f32, y: f32) -> Option<f32> {
    // This stays in the image: it is less than `BORDER` minus the largest sub-pixel offset.
    const REACH: usize = 3;
    let at = (y + 0.5) as i32 as usize * width + (x + 0.5) as i32 as usize;
    let depth_m = depths_m[at];
    let around =
        [at - REACH, at + REACH, at - REACH * width, at + REACH * width].map(|i| depths_m[i]);
    let smooth = around.iter().all(|&z| z == 0.0 || (z - depth_m).abs() < 0.05 * depth_m);
    (depth_m > 0.0 && smooth).then_some(depth_m)
}

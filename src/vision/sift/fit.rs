//! From an extremum to a keypoint, on the CPU.

use super::Plan;
use super::detect::Site;
use crate::vision::frame::Keypoint;

/// The way from an extremum to the peak of the quadric through its neighbours: across, down and in
/// scale.
pub(super) struct Peak([f32; 3]);

impl Peak {
    /// There is none on an edge. `at` gives the differences of Gaussians around the extremum.
    #[inline(always)]
    pub fn of(plan: &Plan, at: impl Fn(isize, isize, isize) -> f32) -> Option<Self> {
        let twice = 2.0 * at(0, 0, 0);
        let xx = at(1, 0, 0) + at(-1, 0, 0) - twice;
        let yy = at(0, 1, 0) + at(0, -1, 0) - twice;
        let xy = 0.25 * (at(1, 1, 0) - at(-1, 1, 0) - at(1, -1, 0) + at(-1, -1, 0));
        let flat = xx * yy - xy * xy;
        if (xx + yy) * (xx + yy) >= plan.max_edge_score * flat {
            return None;
        }
        let ss = at(0, 0, 1) + at(0, 0, -1) - twice;
        let xs = 0.25 * (at(1, 0, 1) - at(-1, 0, 1) - at(1, 0, -1) + at(-1, 0, -1));
        let ys = 0.25 * (at(0, 1, 1) - at(0, -1, 1) - at(0, 1, -1) + at(0, -1, -1));
        let slope =
            [at(1, 0, 0) - at(-1, 0, 0), at(0, 1, 0) - at(0, -1, 0), at(0, 0, 1) - at(0, 0, -1)];
        let adjugate = [
            [yy * ss - ys * ys, xs * ys - xy * ss, xy * ys - xs * yy],
            [xs * ys - xy * ss, xx * ss - xs * xs, xy * xs - xx * ys],
            [xy * ys - xs * yy, xy * xs - xx * ys, flat],
        ];
        let dot = |a: [f32; 3], b: [f32; 3]| a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
        let factor = -0.5 / dot(adjugate[0], [xx, xy, xs]);
        let offsets = adjugate.map(|row| dot(row, slope) * factor);
        offsets.iter().all(|offset| offset.abs() < 1.0).then_some(Self(offsets))
    }

    /// The keypoint, if the extremum at `site` has a good depth on the full grid.
    #[inline(always)]
    pub fn at(self, plan: &Plan, site: Site, depth_m: &[f32]) -> Option<Keypoint> {
        let ([dx, dy, ds], zoom) = (self.0, (1 << site.octave) as f32);
        let (x, y) = ((site.x as f32 + dx) * zoom, (site.y as f32 + dy) * zoom);
        // 2^(ds / 3), to second order.
        let scale_px = plan.sigmas_px[site.layer] * (1.0 + ds * (0.231 + ds * 0.0267)) * zoom;
        let depth_m = depth_off_edges(depth_m, plan.octaves[0].size().width, x, y)?;
        Some(Keypoint { x, y, depth_m, scale_px })
    }
}

/// A keypoint on an outline belongs to neither surface, and slides as the camera moves.
#[inline(always)]
fn depth_off_edges(depths_m: &[f32], width: usize, x: f32, y: f32) -> Option<f32> {
    // Within the border that extrema keep, less the fit's reach.
    const REACH: usize = 3;
    let at = (y + 0.5) as i32 as usize * width + (x + 0.5) as i32 as usize;
    let depth_m = depths_m[at];
    let around =
        [at - REACH, at + REACH, at - REACH * width, at + REACH * width].map(|i| depths_m[i]);
    let smooth = around.iter().all(|&z| z == 0.0 || (z - depth_m).abs() < 0.05 * depth_m);
    (depth_m > 0.0 && smooth).then_some(depth_m)
}

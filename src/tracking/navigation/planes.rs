//! The vertical of a room, from the normals of its floor, tables and walls.
//!
//! A room has three directions that could each be the vertical, so the camera is taken to be held
//! about upright and to look down more often than up. The answer must be fixed about both horizontal
//! axes, by a level surface or by walls in two directions.

use crate::geometry::{DepthNoise, Pinhole};
use crate::vision::frame::{Odds, Texel};
use nalgebra::{Matrix3, Vector3};

/// The side of a patch, in pixels of the dense grid.
const PATCH: usize = 10;
/// A patch is kept if its residuals put its normal within this.
const MAX_PATCH_SIGMA_RAD: f64 = 0.05;
/// The camera usually looks down by this, and the vertical is within the second angle of that guess.
const USUAL_PITCH_RAD: f64 = 0.35;
const MAX_TILT_RAD: f64 = 0.75;
/// A normal supports a vertical if it is within about this of it, or of the horizon.
const KERNELS_RAD: [f64; 4] = [0.15, 0.1, 0.07, 0.07];
/// How many normals are tried as the vertical.
const TRIED: usize = 48;
/// This share of all patches must fix the vertical about its weaker axis.
const MIN_SUPPORT: f64 = 0.1;
const MIN_PATCHES: f64 = 12.0;
/// No sensor's planes are truer than this.
const SIGMA_RAD: f64 = 0.02;

/// The unit normals of the flat and still patches of a dense grid. They face the camera.
pub(in crate::tracking) fn normals(
    camera: &Pinhole,
    noise: &DepthNoise,
    texels: &[Texel],
    odds: &[Odds],
) -> Vec<Vector3<f32>> {
    let size = camera.size();
    // Over a plane, inverse depth is linear in the ray, and its coefficients are the normal.
    let fit = |(left, top): (usize, usize)| {
        let (mut moments, mut right, mut squares) = (Matrix3::zeros(), Vector3::zeros(), 0.0);
        for (x, y) in (top..top + PATCH).flat_map(|y| (left..left + PATCH).map(move |x| (x, y))) {
            let at = y * size.width + x;
            let inverse =
                f64::from(Some(texels[at].depth_m).filter(|&z| z > 0.0 && odds[at] <= 0)?.recip());
            let ray = camera.unproject(x as f32, y as f32, 1.0).cast::<f64>();
            moments += ray * ray.transpose();
            right += ray * inverse;
            squares += inverse * inverse;
        }
        let plane = moments.cholesky()?.solve(&right);
        let count = (PATCH * PATCH) as f64;
        let rms = ((squares - plane.dot(&right)).max(0.0) / count).sqrt();
        let depth_m = (count / right.z) as f32;
        let is_flat = rms < f64::from(noise.sigma_m(depth_m) / (depth_m * depth_m));
        // Neighbours share their errors, so the slope is taken to be that between two sides.
        let sigma_rad = rms * f64::from(camera.fx) / (PATCH as f64 * plane.norm());
        (is_flat && sigma_rad < MAX_PATCH_SIGMA_RAD).then(|| -plane.normalize().cast::<f32>())
    };
    let corners = (0..size.height / PATCH)
        .flat_map(|y| (0..size.width / PATCH).map(move |x| (x * PATCH, y * PATCH)));
    corners.filter_map(fit).collect()
}

/// Where up is expected, in the frame of a camera.
pub(crate) fn usual_up() -> Vector3<f64> {
    -Vector3::new(0.0, USUAL_PITCH_RAD.cos(), USUAL_PITCH_RAD.sin())
}

/// The unit vector up that is near `guess`, and its standard deviation, if the normals fix it.
pub(crate) fn vertical(
    normals: &[Vector3<f64>],
    guess: &Vector3<f64>,
) -> Option<(Vector3<f64>, f64)> {
    let is_near = |up: &Vector3<f64>| up.dot(guess) > MAX_TILT_RAD.cos();
    let level = Vec::from_iter(normals.iter().copied().filter(is_near));
    let tried = level.iter().step_by(level.len().div_ceil(TRIED).max(1)).chain([guess]);
    let scored = tried.map(|up| (Fit::of(normals, up, KERNELS_RAD[0]).support, *up));
    let (_, mut up) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let mut support = 0.0;
    for kernel_rad in KERNELS_RAD {
        let fit = Fit::of(normals, &up, kernel_rad);
        (up, support) = (fit.up, fit.support);
    }
    let is_fixed = support >= MIN_PATCHES.max(MIN_SUPPORT * normals.len() as f64);
    (is_fixed && is_near(&up)).then_some((up, SIGMA_RAD))
}

/// One step of a robust fit of the vertical.
struct Fit {
    up: Vector3<f64>,
    /// How many patches' worth fix it about its weaker axis.
    support: f64,
}

impl Fit {
    fn of(normals: &[Vector3<f64>], up: &Vector3<f64>, kernel_rad: f64) -> Self {
        let mut cost = Matrix3::zeros();
        for normal in normals {
            let along = normal.dot(up).powi(2);
            let weight =
                (1.0 - along.min(1.0 - along) / (2.0 * kernel_rad).powi(2)).max(0.0).powi(2);
            let outer = normal * normal.transpose();
            cost += if along > 0.5 { Matrix3::identity() - outer } else { outer } * weight;
        }
        let svd = cost.svd(true, false);
        let found = svd.u.map_or(*up, |axes| axes.column(2).into_owned());
        Self {
            up: found * found.dot(up).signum(),
            support: svd.singular_values.y - svd.singular_values.z,
        }
    }
}

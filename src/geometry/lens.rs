//! Intrinsics and lens distortion: projecting rays to pixels, and back.

use nalgebra::{Matrix2, Vector2};
use serde::{Deserialize, Serialize};

/// The distortion model of the five coefficients. Each maps undistorted rays to distorted ones.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LensModel {
    /// k1, k2, p1, p2, k3, as in OpenCV and ROS's `plumb_bob`.
    #[default]
    BrownConrady,
    /// Brown-Conrady with the tangential term applied after the radial one, as in the RealSense
    /// SDK.
    ModifiedBrownConrady,
    /// The SDK's name for the model of D400 colour cameras. Despite the name, the SDK applies it
    /// forwards, exactly as the modified model.
    InverseBrownConrady,
    /// A fisheye with four coefficients: ROS's `equidistant`.
    KannalaBrandt4,
    /// A fisheye whose one coefficient is its field of view in radians.
    FTheta,
}

/// A lens: a pinhole with distortion.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Intrinsics {
    /// Horizontal focal length in pixels.
    pub fx: f64,
    /// Vertical focal length in pixels.
    pub fy: f64,
    /// The column of the principal point.
    pub cx: f64,
    /// The row of the principal point.
    pub cy: f64,
    /// The coefficients of `model`: k1, k2, p1, p2, k3 unless that says otherwise.
    #[serde(default)]
    pub distortion: [f64; 5],
    /// The distortion model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub model: LensModel,
    /// k4, k5 and k6 of OpenCV's rational model, which divide the radial term of Brown-Conrady.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub denominator: [f64; 3],
}

/// A pixel counts as reached within this.
const CONVERGED_PX: f64 = 1e-5;

fn is_zero(coefficients: &[f64; 3]) -> bool {
    *coefficients == [0.0; 3]
}

fn is_default(model: &LensModel) -> bool {
    *model == LensModel::default()
}

impl Intrinsics {
    /// A lens without distortion.
    pub const fn pinhole(fx: f64, fy: f64, cx: f64, cy: f64) -> Self {
        Self {
            fx,
            fy,
            cx,
            cy,
            distortion: [0.0; 5],
            model: LensModel::BrownConrady,
            denominator: [0.0; 3],
        }
    }

    /// The same lens with these coefficients.
    pub const fn with_distortion(self, distortion: [f64; 5]) -> Self {
        Self { distortion, ..self }
    }

    pub(crate) fn is_fisheye(&self) -> bool {
        matches!(self.model, LensModel::KannalaBrandt4 | LensModel::FTheta)
    }

    /// The lens whose undistorted image is the same, with a focal length that is `zoom` times as long.
    /// That does not hold for a fisheye.
    pub(super) fn zoomed(mut self, zoom: f64) -> Self {
        let powers = [2, 4, 1, 1, 6, 2, 4, 6];
        for (value, power) in self.distortion.iter_mut().chain(&mut self.denominator).zip(powers) {
            *value *= zoom.powi(power);
        }
        Self { fx: self.fx * zoom, fy: self.fy * zoom, ..self }
    }

    /// The same lens with these k4, k5 and k6.
    pub const fn with_denominator(self, denominator: [f64; 3]) -> Self {
        Self { denominator, ..self }
    }

    /// The lens of images that were resized by these factors in x and y.
    pub(crate) fn resized(&self, [x, y]: [f64; 2]) -> Self {
        let cx = (self.cx + 0.5) * x - 0.5;
        let cy = (self.cy + 0.5) * y - 0.5;
        Self { fx: self.fx * x, fy: self.fy * y, cx, cy, ..*self }
    }

    /// The lens of images that lost this many columns on the left and rows at the top.
    pub(crate) fn cropped(&self, [left, top]: [f64; 2]) -> Self {
        Self { cx: self.cx - left, cy: self.cy - top, ..*self }
    }

    /// The same lens with another distortion model.
    pub const fn with_model(self, model: LensModel) -> Self {
        Self { model, ..self }
    }

    /// Whether the lens has no distortion.
    pub fn is_pinhole(&self) -> bool {
        self.distortion == [0.0; 5]
            && is_zero(&self.denominator)
            && self.model != LensModel::KannalaBrandt4
    }

    /// The pixel at which the ray `(x, y, 1)` is observed.
    pub fn project(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        let [k1, k2, p1, p2, k3] = self.distortion;
        let r2 = x * x + y * y;
        let series = |[a, b, c]: [f64; 3]| 1.0 + r2 * (a + r2 * (b + r2 * c));
        let radial = series([k1, k2, k3]) / series(self.denominator);
        let with_tangential = |a: f64, b: f64| {
            [
                x * radial + 2.0 * p1 * a * b + p2 * (r2 + 2.0 * a * a),
                y * radial + 2.0 * p2 * a * b + p1 * (r2 + 2.0 * b * b),
            ]
        };
        let at_radius = |radius: f64| [x, y].map(|v| v * radius / r2.sqrt());
        let [distorted_x, distorted_y] = match self.model {
            _ if r2 == 0.0 || self.is_pinhole() => [x, y],
            LensModel::BrownConrady => with_tangential(x, y),
            LensModel::ModifiedBrownConrady | LensModel::InverseBrownConrady => {
                with_tangential(x * radial, y * radial)
            }
            LensModel::KannalaBrandt4 => {
                let angle = r2.sqrt().atan();
                let series =
                    self.distortion[..4].iter().rfold(0.0, |sum, k| (sum + k) * angle * angle);
                at_radius(angle * (1.0 + series))
            }
            LensModel::FTheta => at_radius((2.0 * r2.sqrt() * (0.5 * k1).tan()).atan() / k1),
        };
        [self.fx * distorted_x + self.cx, self.fy * distorted_y + self.cy]
    }

    /// The ray `(x, y, 1)` that is observed at a pixel, found by fixed-point iteration.
    pub fn unproject(&self, [u, v]: [f64; 2]) -> [f64; 2] {
        let mut ray = [(u - self.cx) / self.fx, (v - self.cy) / self.fy];
        for _ in 0..100 {
            let projected = self.project(ray);
            let [error_u, error_v] = [projected[0] - u, projected[1] - v];
            if error_u.abs().max(error_v.abs()) < CONVERGED_PX {
                return ray;
            }
            // Damped, because the plain iteration oscillates in the corners of strong lenses.
            ray = [ray[0] - 0.7 * error_u / self.fx, ray[1] - 0.7 * error_v / self.fy];
        }
        self.unproject_by_newton([u, v], ray).unwrap_or(ray)
    }

    /// Finishes where the fixed-point iteration is too slow, as at the edge of a wide lens.
    fn unproject_by_newton(&self, pixel: [f64; 2], start: [f64; 2]) -> Option<[f64; 2]> {
        const STEP: f64 = 1e-6;
        let project = |ray: Vector2<f64>| Vector2::from(self.project(ray.into()));
        let mut ray = Vector2::from(start);
        for _ in 0..10 {
            let projected = project(ray);
            let error = projected - Vector2::from(pixel);
            if error.norm() < CONVERGED_PX {
                return Some(ray.into());
            }
            let columns = [Vector2::x(), Vector2::y()]
                .map(|axis| (project(ray + STEP * axis) - projected) / STEP);
            ray -= Matrix2::from_columns(&columns).try_inverse()? * error;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STRONG: Intrinsics = Intrinsics::pinhole(517.3, 516.5, 318.6, 255.3)
        .with_distortion([0.2624, -0.9531, -0.0054, 0.0026, 1.1633]);

    #[test]
    fn distortion_goes_from_ideal_to_observed() {
        let lens = Intrinsics::pinhole(100.0, 100.0, 0.0, 0.0);
        let [u, v] = lens.with_distortion([0.1, 0.0, 0.02, 0.0, 0.0]).project([0.5, 0.0]);
        assert!((u - 51.25).abs() < 1e-9 && (v - 0.5).abs() < 1e-9, "{u} {v}");
    }

    #[test]
    fn unproject_undoes_project_in_the_corners() {
        for pixel in [[0.0, 0.0], [639.0, 0.0], [0.0, 479.0], [639.0, 479.0]] {
            let [u, v] = STRONG.project(STRONG.unproject(pixel));
            assert!((u - pixel[0]).hypot(v - pixel[1]) < 1e-3, "{pixel:?} came back as {u} {v}");
        }
    }

    #[test]
    fn a_wide_rational_lens_makes_the_round_trip_at_its_edge() {
        // It sees 120 degrees across 1024 pixels, as the wide mode of a time-of-flight camera does.
        let lens = Intrinsics::pinhole(505.0, 505.0, 511.5, 511.5)
            .with_distortion([0.55, -0.02, 0.0, 0.0, -0.003])
            .with_denominator([0.89, 0.09, -0.014]);
        let r2 = 1.7f64 * 1.7;
        let ratio = (1.0 + r2 * (0.55 + r2 * (-0.02 - 0.003 * r2)))
            / (1.0 + r2 * (0.89 + r2 * (0.09 - 0.014 * r2)));
        let pixel = lens.project([1.7, 0.0]);
        assert!((pixel[0] - (511.5 + 505.0 * 1.7 * ratio)).abs() < 1e-9 && pixel[0] > 1000.0);
        assert!((lens.unproject(pixel)[0] - 1.7).abs() < 1e-6);
    }

    #[test]
    fn each_model_puts_a_ray_where_its_formula_does() {
        let lens = Intrinsics::pinhole(100.0, 100.0, 0.0, 0.0);
        for (model, distortion, expected) in [
            // The radial factor is 1.025, so p2 adds 0.02 * (0.25 + 2 * 0.5125^2).
            (LensModel::ModifiedBrownConrady, [0.1, 0.0, 0.0, 0.02, 0.0], 52.800_625),
            (LensModel::InverseBrownConrady, [0.1, 0.0, 0.0, 0.02, 0.0], 52.800_625),
            (LensModel::KannalaBrandt4, [0.1, 0.0, 0.0, 0.0, 0.0], 47.361_460),
            (LensModel::FTheta, [1.0, 0.0, 0.0, 0.0, 0.0], 50.0),
        ] {
            let lens = lens.with_distortion(distortion).with_model(model);
            let [u, v] = lens.project([0.5, 0.0]);
            assert!((u - expected).abs() < 1e-4 && v == 0.0, "{model:?}: {u}");
            assert!((lens.unproject([u, v])[0] - 0.5).abs() < 1e-6, "{model:?}");
            assert_eq!(lens.project([0.0; 2]), [0.0; 2]);
        }
    }
}

//! Converts `sensor_msgs/CameraInfo`, and the RealSense SDK's equivalent, to intrinsics.

use crate::formats::Parsed;
use crate::formats::ros::messages::CameraInfoPrefix;
use crate::geometry::{Intrinsics, LensModel, Size};
use crate::source::calibration::resized;
use nalgebra::{Matrix3, Vector3};

/// A camera's intrinsics as the bag states them.
pub struct StatedLens {
    /// The topic that states them.
    pub origin: String,
    /// The size of the images that were calibrated.
    pub size: Size,
    /// fx, fy, cx, cy.
    pub pinhole: [f64; 4],
    pub distortion_model: String,
    pub distortion: Vec<f64>,
    /// How far the camera lies to the right of the left one of a stereo pair, or 0.
    pub baseline_m: f64,
}

impl StatedLens {
    /// The intrinsics of the images as the camera sends them.
    pub fn raw(info: CameraInfoPrefix<'_>, origin: &str) -> Self {
        let CameraInfoPrefix { k, p, .. } = info;
        Self {
            origin: origin.into(),
            size: Size::new(info.width as usize, info.height as usize),
            pinhole: [k[0], k[4], k[2], k[5]],
            distortion_model: info.distortion_model.into(),
            distortion: info.d,
            baseline_m: if p[0] > 0.0 { -p[3] / p[0] } else { 0.0 },
        }
    }

    /// The intrinsics of the images that `image_proc` has rectified.
    pub fn rectified(info: CameraInfoPrefix<'_>, origin: &str) -> Self {
        let p = info.p;
        let raw = Self::raw(info, origin);
        let pinhole = if p[0] > 0.0 { [p[0], p[5], p[2], p[6]] } else { raw.pinhole };
        Self { pinhole, distortion_model: String::new(), distortion: Vec::new(), ..raw }
    }

    /// Whether both are the same distortion-free pinhole, as the cameras of a rectified pair are.
    pub fn is_rectified_with(&self, other: &Self) -> bool {
        self.distortion.iter().chain(&other.distortion).all(|&value| value == 0.0)
            && self.pinhole.iter().zip(other.pinhole).all(|(own, other)| (own - other).abs() < 0.01)
    }

    /// The intrinsics for images of `size`.
    pub fn intrinsics(&self, size: Size, warnings: &mut Vec<String>) -> Parsed<Intrinsics> {
        let origin = &self.origin;
        let pinhole = self.scaled_pinhole(size, warnings)?;
        let Some(model) = self.model()? else { return Ok(pinhole) };
        let coefficient = |i: usize| self.distortion.get(i).copied().unwrap_or(0.0);
        let lens = pinhole.with_model(model).with_distortion([0, 1, 2, 3, 4].map(coefficient));
        let denominator = [5, 6, 7].map(coefficient);
        if denominator == [0.0; 3] {
            return Ok(lens);
        }
        let (lens, error_px) = fit_polynomial_to_rational(lens, denominator, size)
            .ok_or_else(|| format!("the distortion in {origin} is not that of a lens"))?;
        warnings.push(format!(
            "the rational distortion in {origin} is approximated, to within {error_px:.2} px"
        ));
        Ok(lens)
    }

    fn scaled_pinhole(&self, size: Size, warnings: &mut Vec<String>) -> Parsed<Intrinsics> {
        let origin = &self.origin;
        let [fx, fy, cx, cy] = self.pinhole;
        if fx == 0.0 {
            return Err(format!("{origin} says that the camera is not calibrated"));
        }
        let pinhole = Intrinsics::pinhole(fx, fy, cx, cy);
        // Some drivers leave the size at zero.
        if self.size == size || self.size.width == 0 {
            return Ok(pinhole);
        }
        let scale = size.width as f64 / self.size.width as f64;
        if (self.size.height as f64 * scale - size.height as f64).abs() > 1.0 {
            return Err(format!("{origin} is for {}, but the images are {size}", self.size));
        }
        warnings.push(format!("{origin} is for {}, and is scaled to {size}", self.size));
        Ok(resized(&pinhole, [scale; 2]))
    }

    /// Returns `None` for a camera without distortion.
    fn model(&self) -> Parsed<Option<LensModel>> {
        let Self { origin, distortion_model, .. } = self;
        let name = distortion_model.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        Ok(match name.as_str() {
            // A fisheye is no pinhole, even when its coefficients are all zero.
            "equidistant" | "fisheye" | "kannalabrandt4" => Some(LensModel::KannalaBrandt4),
            "none" => None,
            _ if self.distortion.iter().all(|&value| value == 0.0) => None,
            "" | "plumbbob" | "radtan" | "brownconrady" | "rationalpolynomial" => {
                Some(LensModel::BrownConrady)
            }
            "inversebrownconrady" => Some(LensModel::InverseBrownConrady),
            "modifiedbrownconrady" => Some(LensModel::ModifiedBrownConrady),
            "ftheta" => Some(LensModel::FTheta),
            _ => return Err(format!("{origin} has the unknown model `{distortion_model}`")),
        })
    }
}

/// Fits k1, k2 and k3 to OpenCV's rational model, whose k4, k5 and k6 are `denominator`.
///
/// The fit is linear least squares over radii out to the image's corners, or as far as the model
/// is monotonic. Also returns the largest residual, in pixels.
fn fit_polynomial_to_rational(
    lens: Intrinsics,
    denominator: [f64; 3],
    size: Size,
) -> Option<(Intrinsics, f64)> {
    let [k1, k2, p1, p2, k3] = lens.distortion;
    let polynomial = |[a, b, c]: [f64; 3], r: f64| 1.0 + r * r * (a + r * r * (b + r * r * c));
    let distorted = |r: f64| r * polynomial([k1, k2, k3], r) / polynomial(denominator, r);
    let extent = |centre: f64, side: usize, focal: f64| centre.max(side as f64 - centre) / focal;
    let corner = extent(lens.cx, size.width, lens.fx).hypot(extent(lens.cy, size.height, lens.fy));
    let radii: Vec<_> = (1..400)
        .map(|i| f64::from(i) * corner / 200.0)
        .take_while(|&r| (distorted(r - corner / 200.0)..=corner).contains(&distorted(r)))
        .collect();
    let mut normal_matrix = Matrix3::zeros();
    let mut right_hand_side = Vector3::zeros();
    for &r in &radii {
        let jacobian = Vector3::new(r.powi(3), r.powi(5), r.powi(7));
        normal_matrix += jacobian * jacobian.transpose();
        right_hand_side += jacobian * (distorted(r) - r);
    }
    let [k1, k2, k3]: [f64; 3] = normal_matrix.cholesky()?.solve(&right_hand_side).into();
    let residuals = radii.iter().map(|&r| (r * polynomial([k1, k2, k3], r) - distorted(r)).abs());
    Some((lens.with_distortion([k1, k2, p1, p2, k3]), residuals.fold(0.0, f64::max) * lens.fx))
}

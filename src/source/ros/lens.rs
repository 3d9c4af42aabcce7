//! From `sensor_msgs/CameraInfo` and the RealSense SDK's descriptions to a lens.

use super::error::Parsed;
use super::wire::Wire;
use crate::geometry::{Intrinsics, LensModel, Size};
use crate::source::calibration::resized;
use nalgebra::{Matrix3, Vector3};

/// A lens as it is stated.
pub(super) struct Stated {
    /// The topic that states it.
    pub origin: String,
    pub size: Size,
    /// fx, fy, cx, cy.
    pub pinhole: [f64; 4],
    pub model: String,
    pub coefficients: Vec<f64>,
    /// How far it lies to the right of the other camera of a pair, or 0.
    pub baseline_m: f64,
}

impl Stated {
    /// With `rectified`, the lens of the images that `image_proc` makes.
    pub fn from_camera_info(mut wire: Wire<'_>, origin: &str, rectified: bool) -> Parsed<Self> {
        wire.header()?;
        let (height, width, model) = (wire.u32()?, wire.u32()?, wire.text()?);
        let coefficients = (0..wire.u32()?).map(|_| wire.f64()).collect::<Parsed<_>>()?;
        let (k, _, p) = (wire.f64s::<9>()?, wire.f64s::<9>()?, wire.f64s::<12>()?);
        let raw = Self {
            origin: origin.into(),
            size: Size::new(width as usize, height as usize),
            pinhole: [k[0], k[4], k[2], k[5]],
            model: model.into(),
            coefficients,
            baseline_m: if p[0] > 0.0 { -p[3] / p[0] } else { 0.0 },
        };
        if !rectified {
            return Ok(raw);
        }
        let pinhole = if p[0] > 0.0 { [p[0], p[5], p[2], p[6]] } else { raw.pinhole };
        Ok(Self { pinhole, model: String::new(), coefficients: Vec::new(), ..raw })
    }

    /// Whether both are one pinhole, as the lenses of a rectified pair are.
    pub fn is_rectified_with(&self, other: &Self) -> bool {
        self.coefficients.iter().chain(&other.coefficients).all(|&value| value == 0.0)
            && self.pinhole.iter().zip(other.pinhole).all(|(own, other)| (own - other).abs() < 0.01)
    }

    /// The lens of images of `size`.
    pub fn lens(&self, size: Size, warnings: &mut Vec<String>) -> Parsed<Intrinsics> {
        let Self { origin, pinhole: [fx, fy, cx, cy], .. } = self;
        if *fx == 0.0 {
            return Err(format!("{origin} says that the camera is not calibrated"));
        }
        let mut lens = Intrinsics::pinhole(*fx, *fy, *cx, *cy);
        // Some drivers leave the size out.
        if self.size != size && self.size.width != 0 {
            let scale = size.width as f64 / self.size.width as f64;
            if (self.size.height as f64 * scale - size.height as f64).abs() > 1.0 {
                return Err(format!("{origin} is for {}, but the images are {size}", self.size));
            }
            lens = resized(&lens, [scale; 2]);
            warnings.push(format!("{origin} is for {}, and is scaled to {size}", self.size));
        }

        let coefficient = |i: usize| self.coefficients.get(i).copied().unwrap_or(0.0);
        let name = self.model.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let model = match name.as_str() {
            "equidistant" | "fisheye" | "kannalabrandt4" => LensModel::KannalaBrandt4,
            "none" => return Ok(lens),
            _ if self.coefficients.iter().all(|&value| value == 0.0) => return Ok(lens),
            "" | "plumbbob" | "radtan" | "brownconrady" | "rationalpolynomial" => {
                LensModel::BrownConrady
            }
            "inversebrownconrady" => LensModel::InverseBrownConrady,
            "modifiedbrownconrady" => LensModel::ModifiedBrownConrady,
            "ftheta" => LensModel::FTheta,
            _ => return Err(format!("{origin} has the unknown model `{}`", self.model)),
        };
        let lens = lens.with_model(model).with_distortion([0, 1, 2, 3, 4].map(coefficient));
        let divisor = [5, 6, 7].map(coefficient);
        if divisor == [0.0; 3] {
            return Ok(lens);
        }
        let (lens, error_px) = without_divisor(lens, divisor, size)
            .ok_or_else(|| format!("the distortion in {origin} is not that of a lens"))?;
        warnings.push(format!(
            "the rational distortion in {origin} is approximated, to within {error_px:.2} px"
        ));
        Ok(lens)
    }
}

/// Fits k1, k2, k3 to OpenCV's rational model as far as the image's corners, by least squares.
/// Also returns the largest error in pixels.
fn without_divisor(lens: Intrinsics, divisor: [f64; 3], size: Size) -> Option<(Intrinsics, f64)> {
    let [k1, k2, p1, p2, k3] = lens.distortion;
    let series = |[a, b, c]: [f64; 3], r: f64| 1.0 + r * r * (a + r * r * (b + r * r * c));
    let seen = |r: f64| r * series([k1, k2, k3], r) / series(divisor, r);
    let reach = |centre: f64, side: usize, focal: f64| centre.max(side as f64 - centre) / focal;
    let corner = reach(lens.cx, size.width, lens.fx).hypot(reach(lens.cy, size.height, lens.fy));
    let radii = (1..400).map(|i| f64::from(i) * corner / 200.0);
    let radii: Vec<_> =
        radii.take_while(|&r| (seen(r - corner / 200.0)..=corner).contains(&seen(r))).collect();
    let (mut normal, mut right) = (Matrix3::zeros(), Vector3::zeros());
    for &r in &radii {
        let powers = Vector3::new(r.powi(3), r.powi(5), r.powi(7));
        normal += powers * powers.transpose();
        right += powers * (seen(r) - r);
    }
    let [k1, k2, k3]: [f64; 3] = normal.cholesky()?.solve(&right).into();
    let error = radii.iter().map(|&r| (r * series([k1, k2, k3], r) - seen(r)).abs());
    Some((lens.with_distortion([k1, k2, p1, p2, k3]), error.fold(0.0, f64::max) * lens.fx))
}

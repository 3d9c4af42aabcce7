//! A lens as a bag or a calibration file states it, and its intrinsics for the images at hand.

use crate::formats::Parsed;
use crate::geometry::{Intrinsics, LensModel, Size};

#[derive(Clone, Default, PartialEq)]
pub struct StatedLens {
    /// The topic or the file that states it.
    pub origin: String,
    /// The size of the images that were calibrated, or 0x0 if that is not stated.
    pub size: Size,
    /// fx, fy, cx, cy.
    pub pinhole: [f64; 4],
    pub distortion_model: String,
    pub distortion: Vec<f64>,
    /// How far the camera lies to the right of the left one of a stereo pair, or 0.
    pub baseline_m: f64,
    /// The part of the calibrated image that the camera sends, as its top-left corner and its size.
    pub region: Option<([f64; 2], Size)>,
    /// How many pixels of that part make one of the camera's, in x and y. 0 stands for 1.
    pub binning: [usize; 2],
}

impl StatedLens {
    /// fx, fy, cx and cy of a camera matrix by rows, which may have a fourth column.
    pub fn pinhole_in(matrix: &[f64]) -> Option<[f64; 4]> {
        match *matrix {
            [fx, _, cx, _, fy, cy, _, _, _] | [fx, _, cx, _, _, fy, cy, _, _, _, _, _] => {
                Some([fx, fy, cx, cy])
            }
            _ => None,
        }
    }

    /// Whether both are the same distortion-free pinhole, as the cameras of a rectified pair are.
    pub fn is_rectified_with(&self, other: &Self) -> bool {
        self.distortion.iter().chain(&other.distortion).all(|&value| value == 0.0)
            && self.pinhole.iter().zip(other.pinhole).all(|(own, other)| (own - other).abs() < 0.01)
    }

    /// The intrinsics for images of `size`.
    pub fn intrinsics(&self, size: Size, warnings: &mut Vec<String>) -> Parsed<Intrinsics> {
        let pinhole = self.pinhole_for(size, warnings)?;
        let Some(model) = self.model()? else { return Ok(pinhole) };
        let coefficient = |i: usize| self.distortion.get(i).copied().unwrap_or(0.0);
        if self.distortion.iter().skip(8).any(|&value| value != 0.0) {
            let origin = &self.origin;
            warnings.push(format!("the thin-prism and tilt coefficients in {origin} are ignored"));
        }
        Ok((pinhole.with_model(model))
            .with_distortion([0, 1, 2, 3, 4].map(coefficient))
            .with_denominator([5, 6, 7].map(coefficient)))
    }

    fn pinhole_for(&self, size: Size, warnings: &mut Vec<String>) -> Parsed<Intrinsics> {
        let origin = &self.origin;
        let [fx, fy, cx, cy] = self.pinhole;
        if fx == 0.0 {
            return Err(format!("{origin} says that the camera is not calibrated"));
        }
        if !self.pinhole.iter().all(|value| value.is_finite()) {
            return Err(format!("the camera matrix in {origin} holds NaN or infinity"));
        }
        let pinhole = Intrinsics::pinhole(fx, fy, cx, cy);
        // Some drivers state a region or a binning that their matrix and size already allow for.
        if self.size == size || self.size.width == 0 {
            return Ok(pinhole);
        }
        let (corner, sent) = self.region.unwrap_or(([0.0; 2], self.size));
        let pinhole = pinhole.cropped(corner);
        let [across, down] = self.binning.map(|pixels| pixels.max(1));
        if Size::new(sent.width / across, sent.height / down) == size {
            return Ok(pinhole.resized([across, down].map(|pixels| 1.0 / pixels as f64)));
        }
        let scale = size.width as f64 / sent.width as f64;
        if (sent.height as f64 * scale - size.height as f64).abs() > 1.0 {
            return Err(format!("{origin} is for {sent}, but the images are {size}"));
        }
        warnings.push(format!("{origin} is for {sent}, and is scaled to {size}"));
        Ok(pinhole.resized([scale; 2]))
    }

    /// Returns `None` for a camera without distortion.
    fn model(&self) -> Parsed<Option<LensModel>> {
        let Self { origin, distortion_model, .. } = self;
        // Python prints the RealSense SDK's models as `distortion.brown_conrady`.
        let name = distortion_model.rsplit('.').next().unwrap_or_default().to_lowercase();
        let name = name.replace(|c: char| !c.is_alphanumeric(), "");
        Ok(match name.as_str() {
            // A fisheye is no pinhole, even when its coefficients are all zero.
            "equidistant" | "equi" | "fisheye" | "kannalabrandt4" | "kannalabrandt8" => {
                Some(LensModel::KannalaBrandt4)
            }
            "none" => None,
            _ if self.distortion.iter().all(|&value| value == 0.0) => None,
            "" | "plumbbob" | "radtan" | "radialtangential" | "brownconrady"
            | "rationalpolynomial" | "pinhole" => Some(LensModel::BrownConrady),
            "inversebrownconrady" => Some(LensModel::InverseBrownConrady),
            "modifiedbrownconrady" => Some(LensModel::ModifiedBrownConrady),
            "ftheta" | "fov" => Some(LensModel::FTheta),
            _ => return Err(format!("{origin} has the unknown model `{distortion_model}`")),
        })
    }
}

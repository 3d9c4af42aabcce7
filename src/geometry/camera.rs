//! Image sizes, lenses and the calibration of an RGB-D camera.

use super::{Pose, Vec3};
use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use std::fmt;

/// The size of an image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Size {
    /// Columns.
    pub width: usize,
    /// Rows.
    pub height: usize,
}

impl Size {
    /// A size of `width` columns and `height` rows.
    pub const fn new(width: usize, height: usize) -> Self {
        Self { width, height }
    }

    /// The number of pixels.
    pub const fn area(self) -> usize {
        self.width * self.height
    }

    /// The size left by keeping every second column and row, the first included.
    pub(crate) const fn halved(self) -> Self {
        Self::new(self.width.div_ceil(2), self.height.div_ceil(2))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

/// A lens: a pinhole with Brown-Conrady distortion.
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
    /// k1, k2, p1, p2, k3, taking ideal rays to the ones observed.
    #[serde(default)]
    pub distortion: [f64; 5],
}

impl Intrinsics {
    /// A lens without distortion.
    pub const fn pinhole(fx: f64, fy: f64, cx: f64, cy: f64) -> Self {
        Self { fx, fy, cx, cy, distortion: [0.0; 5] }
    }

    /// The same lens with k1, k2, p1, p2, k3.
    pub const fn with_distortion(self, distortion: [f64; 5]) -> Self {
        Self { distortion, ..self }
    }

    /// The pixel at which the ray `(x, y, 1)` is observed.
    pub fn project(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        let [k1, k2, p1, p2, k3] = self.distortion;
        let r2 = x * x + y * y;
        let radial = 1.0 + r2 * (k1 + r2 * (k2 + r2 * k3));
        let bent_x = x * radial + 2.0 * p1 * x * y + p2 * (r2 + 2.0 * x * x);
        let bent_y = y * radial + 2.0 * p2 * x * y + p1 * (r2 + 2.0 * y * y);
        [self.fx * bent_x + self.cx, self.fy * bent_y + self.cy]
    }

    /// The ray `(x, y, 1)` that is observed at a pixel.
    pub fn unproject(&self, [u, v]: [f64; 2]) -> [f64; 2] {
        let mut ray = [(u - self.cx) / self.fx, (v - self.cy) / self.fy];
        if self.distortion != [0.0; 5] {
            // Damped, because the plain iteration oscillates in the corners of strong lenses.
            for _ in 0..30 {
                let seen = self.project(ray);
                ray[0] -= 0.7 * (seen[0] - u) / self.fx;
                ray[1] -= 0.7 * (seen[1] - v) / self.fy;
            }
        }
        ray
    }

    fn validate(&self) -> Result<(), CalibrationError> {
        let focal = [self.fx, self.fy].iter().all(|f| (1.0..=1e6).contains(f));
        let rest = [self.cx, self.cy].iter().chain(&self.distortion).all(|v| v.abs() < 1e6);
        if focal && rest { Ok(()) } else { Err(CalibrationError::Lens(*self)) }
    }
}

/// A depth camera whose pixels are not those of the colour camera.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DepthCamera {
    /// The translation of `colour_from_depth`.
    pub translation_m: [f64; 3],
    /// The rotation of `colour_from_depth`, as axis times angle.
    pub rotation_rad: [f64; 3],
    /// The depth camera's lens.
    pub intrinsics: Intrinsics,
}

impl DepthCamera {
    /// A depth camera with this lens and place.
    pub fn new(intrinsics: Intrinsics, colour_from_depth: &Pose) -> Self {
        Self {
            translation_m: colour_from_depth.translation.vector.into(),
            rotation_rad: colour_from_depth.rotation.scaled_axis().into(),
            intrinsics,
        }
    }

    /// Takes points of the depth camera into the colour camera.
    pub fn colour_from_depth(&self) -> Pose {
        Pose::new(self.translation_m.into(), self.rotation_rad.into())
    }
}

/// All that is needed to turn an RGB-D image into coloured points.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Calibration {
    /// Steps of the raw depth value in one metre.
    pub depth_units_per_metre: f64,
    /// The colour camera's lens. Poses are those of this camera.
    pub colour: Intrinsics,
    /// Absent when depth is already registered to colour.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub depth: Option<DepthCamera>,
}

/// A calibration that no camera has.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum CalibrationError {
    /// A focal length is not positive, or a value is not finite.
    #[error(
        "the intrinsics {},{},{},{} are unusable: give fx,fy,cx,cy in pixels, all finite, \
         with positive focal lengths", .0.fx, .0.fy, .0.cx, .0.cy
    )]
    Lens(Intrinsics),
    /// The depth scale is not positive.
    #[error("the depth scale {0} is unusable: give units per metre, such as 1000 for millimetres")]
    DepthScale(f64),
    /// The depth camera's place is not finite.
    #[error("the depth camera's translation and rotation must be finite")]
    Extrinsics,
    /// The lens belongs to images of another size.
    #[error(
        "the principal point ({cx}, {cy}) lies outside the {size} image: \
         give intrinsics for this image size"
    )]
    PrincipalPoint {
        /// Its column.
        cx: f64,
        /// Its row.
        cy: f64,
        /// The size of the images.
        size: Size,
    },
}

impl Calibration {
    /// A camera whose depth is registered to its colour.
    pub const fn registered(colour: Intrinsics, depth_units_per_metre: f64) -> Self {
        Self { depth_units_per_metre, colour, depth: None }
    }

    /// Checks that this can be the calibration of images of `size`.
    pub fn validate(&self, size: Size) -> Result<(), CalibrationError> {
        self.colour.validate()?;
        if !(1.0..=1e7).contains(&self.depth_units_per_metre) {
            return Err(CalibrationError::DepthScale(self.depth_units_per_metre));
        }
        if let Some(depth) = &self.depth {
            depth.intrinsics.validate()?;
            if !depth.translation_m.iter().chain(&depth.rotation_rad).all(|v| v.is_finite()) {
                return Err(CalibrationError::Extrinsics);
            }
        }
        let Intrinsics { cx, cy, .. } = self.colour;
        if cx < 0.0 || cy < 0.0 || cx > size.width as f64 || cy > size.height as f64 {
            return Err(CalibrationError::PrincipalPoint { cx, cy, size });
        }
        Ok(())
    }
}

/// An undistorted image grid, as per-pixel code sees it. Twin of `Pinhole` in `common.cuh`.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Pinhole {
    pub fx: f32,
    pub fy: f32,
    pub cx: f32,
    pub cy: f32,
    pub width: i32,
    pub height: i32,
}

impl Pinhole {
    /// The grid that images of `lens` have once undistorted.
    pub fn new(lens: &Intrinsics, size: Size) -> Self {
        let [fx, fy, cx, cy] = [lens.fx, lens.fy, lens.cx, lens.cy].map(|v| v as f32);
        Self { fx, fy, cx, cy, width: size.width as i32, height: size.height as i32 }
    }

    #[inline(always)]
    pub fn size(&self) -> Size {
        Size::new(self.width as usize, self.height as usize)
    }

    /// The grid whose pixel (x, y) lies at this one's (2x, 2y).
    pub fn halved(&self) -> Self {
        let size = self.size().halved();
        let [fx, fy, cx, cy] = [self.fx, self.fy, self.cx, self.cy].map(|v| v * 0.5);
        Self { fx, fy, cx, cy, width: size.width as i32, height: size.height as i32 }
    }

    #[inline(always)]
    pub fn project(&self, point: Vec3) -> [f32; 2] {
        let inverse_z = 1.0 / point.z;
        [self.fx * point.x * inverse_z + self.cx, self.fy * point.y * inverse_z + self.cy]
    }

    #[inline(always)]
    pub fn unproject(&self, x: f32, y: f32, depth_m: f32) -> Vec3 {
        Vec3::new((x - self.cx) / self.fx * depth_m, (y - self.cy) / self.fy * depth_m, depth_m)
    }

    /// The pixel nearest to where `point` is seen, if that is `margin` pixels inside the image.
    #[inline(always)]
    pub fn nearest_pixel(&self, point: Vec3, margin: i32) -> Option<[usize; 2]> {
        let [x, y] = self.project(point).map(|v| v + 0.5);
        let inside = point.z > 0.0
            && x >= margin as f32
            && y >= margin as f32
            && x < (self.width - margin) as f32
            && y < (self.height - margin) as f32;
        inside.then_some([x as i32 as usize, y as i32 as usize])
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
    fn impossible_calibrations_are_refused() {
        let size = Size::new(640, 480);
        let check = |lens, scale| Calibration::registered(lens, scale).validate(size);
        assert_eq!(check(STRONG, 5000.0), Ok(()));
        assert_eq!(check(STRONG, 0.001), Err(CalibrationError::DepthScale(0.001)));
        for fx in [0.0, -500.0, f64::NAN] {
            let error = check(Intrinsics { fx, ..STRONG }, 1000.0);
            assert!(matches!(error, Err(CalibrationError::Lens(_))));
        }
        let error = check(Intrinsics { cx: 960.0, ..STRONG }, 1000.0);
        assert!(matches!(error, Err(CalibrationError::PrincipalPoint { .. })));
    }
}

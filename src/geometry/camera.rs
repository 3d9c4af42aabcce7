//! Image sizes and the calibration of an RGB-D camera.

use super::{Intrinsics, Pose, Vec3};
use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use std::fmt;

/// The size of an image.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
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

/// A depth camera whose pixels are not those of the colour camera.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DepthCamera {
    /// The translation of `colour_from_depth`.
    pub translation_m: [f64; 3],
    /// The rotation of `colour_from_depth`, as axis times angle.
    pub rotation_rad: [f64; 3],
    /// The size of its images, unless that is the colour camera's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<Size>,
    /// The depth camera's lens.
    pub intrinsics: Intrinsics,
}

impl DepthCamera {
    /// A depth camera with this lens and place.
    pub fn new(intrinsics: Intrinsics, colour_from_depth: &Pose) -> Self {
        Self {
            translation_m: colour_from_depth.translation.vector.into(),
            rotation_rad: colour_from_depth.rotation.scaled_axis().into(),
            size: None,
            intrinsics,
        }
    }

    /// The same camera, with images of a size of their own.
    pub const fn with_size(self, size: Size) -> Self {
        Self { size: Some(size), ..self }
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
         with focal lengths of a pixel or more", .0.fx, .0.fy, .0.cx, .0.cy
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
    #[non_exhaustive]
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

    /// The size of the depth images that go with colour images of `colour_size`.
    pub fn depth_size(&self, colour_size: Size) -> Size {
        self.depth.and_then(|depth| depth.size).unwrap_or(colour_size)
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

    const LENS: Intrinsics = Intrinsics::pinhole(517.3, 516.5, 318.6, 255.3);

    #[test]
    fn impossible_calibrations_are_refused() {
        let size = Size::new(640, 480);
        let check = |lens, scale| Calibration::registered(lens, scale).validate(size);
        assert_eq!(check(LENS, 5000.0), Ok(()));
        assert_eq!(check(LENS, 0.001), Err(CalibrationError::DepthScale(0.001)));
        for fx in [0.0, -500.0, f64::NAN] {
            let error = check(Intrinsics { fx, ..LENS }, 1000.0);
            assert!(matches!(error, Err(CalibrationError::Lens(_))));
        }
        let error = check(Intrinsics { cx: 960.0, ..LENS }, 1000.0);
        assert!(matches!(error, Err(CalibrationError::PrincipalPoint { .. })));
    }
}

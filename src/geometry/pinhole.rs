//! The undistorted camera of per-pixel code, in `f32`.

use super::{Intrinsics, Size, Vec3};
use bytemuck::{Pod, Zeroable};

/// A pinhole camera with its image size. Twin of `Pinhole` in `common.cuh`.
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

const _: () = assert!(size_of::<Pinhole>() == 24);

impl Pinhole {
    /// The camera of the undistorted images of `lens`.
    pub fn new(lens: &Intrinsics, size: Size) -> Self {
        let [fx, fy, cx, cy] = [lens.fx, lens.fy, lens.cx, lens.cy].map(|v| v as f32);
        Self { fx, fy, cx, cy, width: size.width as i32, height: size.height as i32 }
    }

    #[inline(always)]
    pub fn size(&self) -> Size {
        Size::new(self.width as usize, self.height as usize)
    }

    /// The camera of the next pyramid level, whose pixel (x, y) lies at this one's (2x, 2y).
    pub fn halved(&self) -> Self {
        let size = self.size().halved();
        let [fx, fy, cx, cy] = [self.fx, self.fy, self.cx, self.cy].map(|v| v * 0.5);
        Self { fx, fy, cx, cy, width: size.width as i32, height: size.height as i32 }
    }

    /// The camera of every `stride`th pixel.
    pub fn strided(&self, stride: usize) -> Self {
        let [fx, fy, cx, cy] = [self.fx, self.fy, self.cx, self.cy].map(|v| v / stride as f32);
        let [width, height] =
            [self.width, self.height].map(|len| (len as usize).div_ceil(stride) as i32);
        Self { fx, fy, cx, cy, width, height }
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

    /// The pixel nearest to the projection of `point`, if it is `margin` pixels inside the image.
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

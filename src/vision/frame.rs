//! A preprocessed frame and its motion mask, as the methods exchange them. Twin of `frame.cuh`.

pub(crate) use super::texel::{IGNORED, NORMAL_SCALE, ODDS_SCALE, Odds, Texel, probability};

use super::device::{Device, Result};
use super::pyramid::{self, Level};
use crate::geometry::{Pinhole, Vec3};
use bytemuck::{Pod, Zeroable};

/// Alignment and motion segmentation work on the coarsest level that is at least this wide.
const DENSE_WIDTH: usize = 160;
/// The most keypoints that a frame can have: an index takes 11 bits of a match's key.
pub(crate) const MAX_KEYPOINTS: usize = 2048;

/// Two depths that differ by more than this share belong to different surfaces.
pub(crate) const SURFACE_SHARE: f32 = 0.05;

/// The cameras of a frame's three resolutions.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Grids {
    /// The undistorted image, in which the keypoints lie.
    pub full: Pinhole,
    /// The level of dense alignment and the motion mask: 160x120 for a 640x480 camera.
    pub dense: Pinhole,
    /// Half the size of `dense`, for verification and coarse alignment.
    pub thumbnail: Pinhole,
}

const _: () = assert!(size_of::<Grids>() == 72);

/// The shapes of every buffer of a run.
#[derive(Debug, Clone)]
pub(crate) struct Layout {
    pub levels: Vec<Level>,
    pub dense_level: usize,
    pub grids: Grids,
    pub max_keypoints: usize,
}

impl Layout {
    /// `camera` must have at least two pyramid levels.
    pub fn new(camera: Pinhole, max_keypoints: usize) -> Self {
        let levels = pyramid::levels(camera);
        let dense_level = pyramid::level_at_least(&levels, DENSE_WIDTH).min(levels.len() - 2);
        let [dense, thumbnail] = [0, 1].map(|step| levels[dense_level + step].camera);
        Self { levels, dense_level, grids: Grids { full: camera, dense, thumbnail }, max_keypoints }
    }
}

/// The depth that the keypoints of a frame without depth are given.
pub(crate) const NOMINAL_DEPTH_M: f32 = 2.0;

/// A SIFT keypoint on the undistorted full grid. It always has a depth, if only [`NOMINAL_DEPTH_M`].
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Keypoint {
    pub x: f32,
    pub y: f32,
    pub depth_m: f32,
    pub scale_px: f32,
}

const _: () = assert!(size_of::<Keypoint>() == 16);

impl Keypoint {
    #[inline(always)]
    pub fn point(&self, camera: &Pinhole) -> Vec3 {
        camera.unproject(self.x, self.y, self.depth_m)
    }
}

/// RootSIFT, scaled to the norm [`DESCRIPTOR_NORM`]. No value exceeds 127, so the bytes can be read
/// as signed or as unsigned.
pub(crate) type Descriptor = [u8; 128];
pub(crate) const DESCRIPTOR_NORM: f32 = 320.0;

/// All that matching and alignment need of a frame: about half a megabyte.
pub(crate) struct Frame<D: Device> {
    pub keypoints: D::Array<Keypoint>,
    pub descriptors: D::Array<Descriptor>,
    pub dense: D::Array<Texel>,
    pub thumbnail: D::Array<Texel>,
    /// A host copy of the keypoints, strongest first. The arrays' entries past its length are
    /// stale.
    pub found: Vec<Keypoint>,
    pub exposure: Exposure,
    /// The factor on the stated focal length that it has been corrected for.
    pub zoom: f32,
}

/// Totals over the thumbnail, which show whether a frame is dark or lacks depth.
#[derive(Debug, Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Exposure {
    pub pixels_with_depth: u32,
    pub intensity: u32,
}

const _: () = assert!(size_of::<Exposure>() == 8);

/// An image shows nothing if its mean is within this of black, or of white.
const BLANK_LEVELS: usize = 8;

impl Exposure {
    /// Whether enough pixels have a depth to track by.
    pub fn has_depth(&self, grids: &Grids) -> bool {
        const MIN_SHARE: f32 = 0.05;
        self.pixels_with_depth as f32 >= MIN_SHARE * grids.thumbnail.size().area() as f32
    }

    /// Whether the image is too dark to show more than noise.
    pub fn is_dark(&self, grids: &Grids) -> bool {
        (self.intensity as usize) < BLANK_LEVELS * grids.thumbnail.size().area()
    }

    /// Whether the image is neither dark nor washed out.
    pub fn has_light(&self, grids: &Grids) -> bool {
        let white = (255 - BLANK_LEVELS) * grids.thumbnail.size().area();
        !self.is_dark(grids) && (self.intensity as usize) < white
    }

    /// The `other` image's brightness over this one's, if both have light.
    pub fn gain_to(&self, other: &Self, grids: &Grids) -> Option<f32> {
        (self.has_light(grids) && other.has_light(grids))
            .then(|| other.intensity as f32 / self.intensity as f32)
    }
}

impl<D: Device> Frame<D> {
    pub fn zeroed(device: &D, layout: &Layout) -> Result<Self> {
        Ok(Self {
            keypoints: device.zeroed(layout.max_keypoints)?,
            descriptors: device.zeroed(layout.max_keypoints)?,
            dense: device.zeroed(layout.grids.dense.size().area())?,
            thumbnail: device.zeroed(layout.grids.thumbnail.size().area())?,
            found: Vec::with_capacity(layout.max_keypoints),
            exposure: Exposure::default(),
            zoom: 1.0,
        })
    }
}

/// The motion mask: the log-odds that each pixel and keypoint moves. A zeroed one masks nothing.
pub(crate) struct Mask<D: Device> {
    /// One value for each pixel of the dense grid.
    pub pixels: D::Array<Odds>,
    pub keypoints: D::Array<Odds>,
}

impl<D: Device> Mask<D> {
    pub fn zeroed(device: &D, layout: &Layout) -> Result<Self> {
        let pixels = device.zeroed(layout.grids.dense.size().area())?;
        Ok(Self { pixels, keypoints: device.zeroed(layout.max_keypoints)? })
    }
}

/// A frame with its motion mask.
pub(crate) struct FrameView<'a, D: Device> {
    pub frame: &'a Frame<D>,
    pub mask: &'a Mask<D>,
}

impl<D: Device> Clone for FrameView<'_, D> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<D: Device> Copy for FrameView<'_, D> {}

#[cfg(feature = "cuda")]
pub(crate) use cuda::ViewPtrs;

#[cfg(feature = "cuda")]
mod cuda {
    use super::{Frame, FrameView, Pod, Zeroable};
    use crate::gpu::{DevicePtr, Gpu};

    /// Twin of `FrameView` in `frame.cuh`. A CUDA graph cannot change its arguments, so its kernels
    /// read this from a job that is uploaded before each run.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C)]
    pub(crate) struct ViewPtrs {
        keypoints: DevicePtr,
        descriptors: DevicePtr,
        dense: DevicePtr,
        thumbnail: DevicePtr,
        pixel_odds: DevicePtr,
        keypoint_odds: DevicePtr,
        count: u32,
        padding: u32,
    }

    const _: () = assert!(size_of::<ViewPtrs>() == 56);

    /// The mask's pointers are left null.
    impl From<&Frame<Gpu>> for ViewPtrs {
        fn from(frame: &Frame<Gpu>) -> Self {
            Self {
                keypoints: frame.keypoints.ptr(),
                descriptors: frame.descriptors.ptr(),
                dense: frame.dense.ptr(),
                thumbnail: frame.thumbnail.ptr(),
                count: frame.found.len() as u32,
                ..Self::zeroed()
            }
        }
    }

    impl From<FrameView<'_, Gpu>> for ViewPtrs {
        fn from(FrameView { frame, mask }: FrameView<'_, Gpu>) -> Self {
            Self {
                pixel_odds: mask.pixels.ptr(),
                keypoint_odds: mask.keypoints.ptr(),
                ..frame.into()
            }
        }
    }
}

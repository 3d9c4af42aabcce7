//! The public interface to stereo matching, on either backend.

use super::cpu::CpuSgm;
use super::{HOLE, STEPS, Sgm, SgmParams, StereoSettings};
use crate::geometry::Size;
use crate::image::Image;
use crate::util::settings::OutOfRange;
use crate::vision::backend::Opened;
use crate::vision::{Backend, VisionError};
use std::fmt;

/// Kernels index a volume with 32 bits. The CPU holds three volumes, and the GPU up to nine.
const MAX_CELLS: usize = 1 << 31;
const MAX_SIDE: usize = 1 << 15;

/// Why a pair cannot be matched.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum StereoError {
    /// A setting cannot be used.
    #[error(transparent)]
    Settings(#[from] OutOfRange),
    /// The images are empty, or their costs would not fit in memory.
    #[error(
        "{size} images with {disparities} disparities cannot be matched: sides must be from 1 to \
         {MAX_SIDE}, and pixels times disparities at most 2^31; shrink the images, or search fewer"
    )]
    #[non_exhaustive]
    Size {
        /// The size of the images.
        size: Size,
        /// How many disparities were asked for.
        disparities: u32,
    },
    /// An image is not of the matcher's size.
    #[error("the left image is {left} and the right is {right}, but both must be {expected}")]
    #[non_exhaustive]
    Mismatch {
        /// The size that the matcher was made for.
        expected: Size,
        /// The size of the left image.
        left: Size,
        /// The size of the right image.
        right: Size,
    },
    /// The backend failed.
    #[error(transparent)]
    Vision(#[from] VisionError),
}

/// Semi-global matching of rectified pairs of one size. Results lie on the left image's pixels.
///
/// ```
/// use bundleflow::geometry::Size;
/// use bundleflow::image::Image;
/// use bundleflow::vision::{Backend, StereoMatcher, StereoSettings};
///
/// let size = Size::new(96, 64);
/// let wall = |x: usize, y: usize| ((x * x * 31 + x * y * 17 + y * y * 7) % 251) as u8;
/// let (left, right) = (Image::from_fn(size, wall), Image::from_fn(size, |x, y| wall(x + 9, y)));
/// let mut matcher = StereoMatcher::new(&Backend::cpu(), size, &StereoSettings::default())?;
/// assert!((matcher.disparity_px(&left, &right)?[[48, 32]] - 9.0).abs() < 0.1);
/// # Ok::<(), bundleflow::vision::StereoError>(())
/// ```
pub struct StereoMatcher {
    size: Size,
    sgm: Box<dyn Sgm>,
}

impl StereoMatcher {
    /// Checks the settings, and allocates all the buffers.
    pub fn new(
        backend: &Backend,
        size: Size,
        settings: &StereoSettings,
    ) -> Result<Self, StereoError> {
        settings.check()?;
        let sides_fit = [size.width, size.height].iter().all(|side| (1..=MAX_SIDE).contains(side));
        let bad_size = StereoError::Size { size, disparities: settings.disparities };
        if !sides_fit {
            return Err(bad_size);
        }
        let params = SgmParams::new(size, settings);
        if params.cells() > MAX_CELLS {
            return Err(bad_size);
        }
        let sgm: Box<dyn Sgm> = match &backend.0 {
            Opened::Cpu(_) => Box::new(CpuSgm::new(&params)),
            #[cfg(feature = "cuda")]
            Opened::Cuda(gpu) => Box::new(super::cuda::CudaSgm::new(gpu, &params)?),
        };
        Ok(Self { size, sgm })
    }

    /// The disparity of each left pixel, to 1/128 px. A hole is infinity.
    pub fn disparity_px(
        &mut self,
        left: &Image<u8>,
        right: &Image<u8>,
    ) -> Result<Image<f32>, StereoError> {
        self.solve(left, right)?;
        self.last_disparity_px()
    }

    /// The disparities of the pair that was matched last.
    #[doc(hidden)]
    pub fn last_disparity_px(&mut self) -> Result<Image<f32>, StereoError> {
        let pixels = self.sgm.disparities()?.iter().map(|&steps| match steps {
            HOLE => f32::INFINITY,
            _ => f32::from(steps) / f32::from(STEPS),
        });
        Ok(Image::from_pixels(self.size, pixels.collect())
            .expect("there is a value for each pixel"))
    }

    /// The raw depth of each left pixel: 0 at a hole, and wherever it is too far for 16 bits.
    pub fn depth(
        &mut self,
        left: &Image<u8>,
        right: &Image<u8>,
        focal_px: f64,
        baseline_m: f64,
        units_per_metre: f64,
    ) -> Result<Image<u16>, StereoError> {
        self.solve(left, right)?;
        let depth_at_one_step = focal_px * baseline_m * units_per_metre * f64::from(STEPS);
        let pixels = self.sgm.depths(depth_at_one_step as f32)?.to_vec();
        Ok(Image::from_pixels(self.size, pixels).expect("there is a value for each pixel"))
    }

    /// Matches the last pair again without any upload or download, for benchmarks.
    pub(crate) fn repeat(&mut self) -> Result<(), VisionError> {
        self.sgm.solve()
    }

    fn solve(&mut self, left: &Image<u8>, right: &Image<u8>) -> Result<(), StereoError> {
        if [left.size(), right.size()] != [self.size; 2] {
            let (expected, left, right) = (self.size, left.size(), right.size());
            return Err(StereoError::Mismatch { expected, left, right });
        }
        self.sgm.upload([left.pixels(), right.pixels()])?;
        Ok(self.sgm.solve()?)
    }
}

impl fmt::Debug for StereoMatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StereoMatcher").field("size", &self.size).finish_non_exhaustive()
    }
}

/// Shows disparity from blue at 0 through green to red at `full_scale_px`. A hole is black.
pub fn disparity_picture(disparity_px: &Image<f32>, full_scale_px: f32) -> Image<[u8; 3]> {
    disparity_px.map(|&disparity| {
        let share = (disparity / full_scale_px).clamp(0.0, 1.0);
        let channel = |peak: f32| (255.0 * (1.5 - 4.0 * (share - peak).abs())) as u8;
        if disparity.is_finite() { [0.75, 0.5, 0.25].map(channel) } else { [0; 3] }
    })
}

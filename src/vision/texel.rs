//! What a frame keeps of each pixel of its dense grid and its thumbnail.

use crate::geometry::Vec3;
use bytemuck::{Pod, Zeroable};

/// A pixel of the dense grid or of the thumbnail. Twin of `Texel` in `frame.cuh`.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Texel {
    pub depth_m: f32,
    pub intensity: f32,
    /// The unit normal, facing the camera, times [`NORMAL_SCALE`]. Zero if unknown.
    pub normal: [i16; 3],
    /// The free-space depth: the nearest depth of the 3x3 patch. Zero if unknown.
    pub free_mm: u16,
}

const _: () = assert!(size_of::<Texel>() == 16);
pub(crate) const NORMAL_SCALE: f32 = 32767.0;

impl Texel {
    /// The bilinear intensity of an image of this `width`, at least half a pixel inside its border.
    pub fn intensity_at(image: &[Self], width: usize, [u, v]: [f32; 2]) -> f32 {
        let row = |at: usize| {
            image[at].intensity + u.fract() * (image[at + 1].intensity - image[at].intensity)
        };
        let at = v as usize * width + u as usize;
        row(at) + v.fract() * (row(at + width) - row(at))
    }

    #[inline(always)]
    pub fn normal(&self) -> Vec3 {
        let [x, y, z] = self.normal.map(|n| f32::from(n) * (1.0 / NORMAL_SCALE));
        Vec3::new(x, y, z)
    }
}

/// The log-odds that a pixel or a keypoint moves, times [`ODDS_SCALE`]. Positive means moving, and
/// zero means unknown.
pub(crate) type Odds = i8;
pub(crate) const ODDS_SCALE: f32 = 16.0;
/// Marks what is no part of the scene, such as a robot's own gripper. No evidence gives this value.
pub(crate) const IGNORED: Odds = Odds::MAX;

pub(crate) fn probability(odds: Odds) -> f32 {
    1.0 / (1.0 + (-f32::from(odds) / ODDS_SCALE).exp())
}

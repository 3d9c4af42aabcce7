//! A sample and a voxel. Twin of `fusion.cuh`.

use crate::geometry::DepthNoise;
use bytemuck::{Pod, Zeroable};

/// Even at a grazing angle, no voxel is updated more than this many truncation distances behind a
/// surface, along the ray.
pub(super) const MAX_BANDS_BEHIND: f32 = 2.5;
/// A pixel at a depth edge may show something thin. Its truncation distance is scaled by this and
/// its weight by the square, so that a view of the same surface from elsewhere prevails.
pub(super) const EDGE_CONFIDENCE: f32 = 0.5;
pub(super) const FACING_SCALE: f32 = 64.0;
pub(super) const AT_EDGE: u8 = 128;
/// A live voxel that was emptied has this count, until a surface is near it again.
pub(super) const EMPTIED: u8 = u8::MAX;

/// What all fusion of one volume shares.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Model {
    pub noise: DepthNoise,
    pub voxel_m: f32,
    /// The truncation distance is the larger of these two.
    pub band_m: f32,
    pub band_sigmas: f32,
    pub max_depth_m: f32,
    pub min_frames: u32,
    pub max_through_share: f32,
    /// 1 to show the scene as it is now, and 0 to show only what never moved.
    pub is_live: u32,
}

impl Model {
    /// The unit of a sample's depths.
    #[inline(always)]
    pub fn unit_m(&self) -> f32 {
        self.max_depth_m / f32::from(u16::MAX)
    }

    /// The depth beyond which samples up to this one change no voxel.
    pub(super) fn reach_m(&self, deepest: u16) -> f32 {
        let (depth_m, facing) =
            (f32::from(deepest) * self.unit_m(), f32::from(AT_EDGE - 1) / FACING_SCALE);
        let noise_m = self.band_sigmas * self.noise.sigma_m(depth_m) * facing;
        let band_m = self.band_m.max(self.voxel_m).max(noise_m);
        depth_m + MAX_BANDS_BEHIND * band_m
    }
}

/// The measurement of one pixel.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C, align(4))]
pub(crate) struct Sample {
    /// 0 where there is no static surface.
    pub depth: u16,
    /// The ray is free space up to this depth.
    pub free: u16,
    pub colour: [u8; 3],
    /// The point-to-plane distance for a unit of depth along the ray, times [`FACING_SCALE`], plus
    /// [`AT_EDGE`] at a depth edge.
    facing: u8,
}

impl Sample {
    #[inline(always)]
    pub(super) fn set_edge(&mut self, depth: u16, facing: f32) {
        self.depth = depth;
        self.facing = ((facing * FACING_SCALE + 0.5) as u8).min(AT_EDGE - 1) + AT_EDGE;
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Voxel {
    /// The weighted mean of the truncated signed distance, positive in front of the surface.
    pub(super) distance_m: f32,
    weight: f32,
    /// The weighted mean colour, in 256ths of a level.
    pub(super) colour: [u16; 3],
    /// How many frames had it near a surface, and how many saw through it.
    pub(super) near: u8,
    through: u8,
}

const _: () = assert!(size_of::<Sample>() == 8 && size_of::<Voxel>() == 16);

impl Voxel {
    /// Whether enough frames saw a surface near it, and it is not inside something that moved away.
    #[inline(always)]
    pub(super) fn is_static(&self, model: &Model) -> bool {
        let [near, through] = [self.near, self.through].map(f32::from);
        let has_moved_away = model.is_live == 0
            && self.distance_m < 0.0
            && through > model.max_through_share * (near + through);
        u32::from(self.near) >= model.min_frames && !has_moved_away
    }

    /// Whether it was inside something that has gone from a live volume.
    #[inline(always)]
    pub(super) fn was_emptied(&self, model: &Model) -> bool {
        model.is_live != 0 && self.through == EMPTIED
    }

    /// Whether it has been seen, and never near a surface.
    #[inline(always)]
    pub(super) fn was_always_free(&self, model: &Model) -> bool {
        self.near == 0 && self.distance_m > 0.0 && !self.was_emptied(model)
    }
}

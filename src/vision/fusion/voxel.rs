//! A sample, a voxel, and what the one does to the other. Twin of `fusion.cuh`.

use crate::geometry::DepthNoise;
use bytemuck::{Pod, Zeroable};

/// Even at a grazing angle, no voxel is updated more than this many truncation distances behind a
/// surface, along the ray.
const MAX_BANDS_BEHIND: f32 = 2.5;
/// A pixel at a depth edge may show something thin. Its truncation distance is scaled by this and
/// its weight by the square, so that a view of the same surface from elsewhere prevails.
const EDGE_CONFIDENCE: f32 = 0.5;
const FACING_SCALE: f32 = 64.0;
const AT_EDGE: u8 = 128;
/// A live voxel is a mean over about this many frames, unless they are much noisier than earlier ones.
const MEMORY_FRAMES: f32 = 100.0;
/// It has been seen through if it lies this many truncation distances in front of a surface.
const FREE_BANDS: f32 = 2.0;
/// It is emptied once it has been seen through in this many frames in a row.
const GONE_FRAMES: u32 = 8;
/// It then has this count, until a surface is near it again.
const EMPTIED: u8 = u8::MAX;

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
        let sample = Sample { depth: deepest, facing: AT_EDGE - 1, ..Sample::zeroed() };
        let Surface { depth_m, band_m, .. } = sample.surface(self);
        depth_m + MAX_BANDS_BEHIND * band_m
    }
}

/// The measurement of one pixel.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Sample {
    /// 0 where there is no static surface.
    pub depth: u16,
    /// The ray is free space up to this depth.
    pub free: u16,
    pub colour: [u8; 3],
    /// [`Surface::facing`] times [`FACING_SCALE`], plus [`AT_EDGE`] at a depth edge.
    facing: u8,
}

pub(super) struct Surface {
    pub depth_m: f32,
    /// Converts a difference in depth along the ray to a point-to-plane distance.
    facing: f32,
    /// The truncation distance, to each side of the surface.
    pub band_m: f32,
    confidence: f32,
    sigma_m: f32,
}

impl Sample {
    #[inline(always)]
    pub(super) fn set_surface(&mut self, depth: u16, facing: f32, is_at_edge: bool) {
        self.depth = depth;
        self.facing = ((facing * FACING_SCALE + 0.5) as u8).min(AT_EDGE - 1)
            + if is_at_edge { AT_EDGE } else { 0 };
    }

    #[inline(always)]
    pub(super) fn surface(&self, model: &Model) -> Surface {
        let depth_m = f32::from(self.depth) * model.unit_m();
        let facing = f32::from(self.facing % AT_EDGE) * (1.0 / FACING_SCALE);
        let confidence = if self.facing >= AT_EDGE { EDGE_CONFIDENCE } else { 1.0 };
        let sigma_m = model.noise.sigma_m(depth_m);
        let band_m = (confidence * model.band_m)
            .max(model.voxel_m)
            .max(model.band_sigmas * sigma_m * facing);
        Surface { depth_m, facing, band_m, confidence, sigma_m }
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

    /// Integrates the sample that it projects to, at `depth_m`. Returns whether it has changed.
    #[inline(always)]
    pub(super) fn integrate(
        &mut self,
        model: &Model,
        sample: Sample,
        depth_m: f32,
        (gain, frames): ([f32; 3], u32),
    ) -> bool {
        let surface = sample.surface(model);
        let band_m = surface.band_m;
        let gap_m = surface.depth_m - depth_m;
        let distance_m = gap_m * surface.facing;
        let is_observed =
            sample.depth > 0 && distance_m > -band_m && gap_m > -MAX_BANDS_BEHIND * band_m;
        let (is_near, is_live) = (is_observed && distance_m < band_m, model.is_live != 0);
        if is_observed {
            // The weight falls off behind the surface, where the distance is a guess that is wrong
            // at every corner and thin object.
            let falloff =
                surface.confidence * (band_m + distance_m.min(0.0)) / (band_m * surface.sigma_m);
            let weight = falloff * falloff * surface.facing * frames as f32;
            if is_live && is_near && self.near == 0 {
                // Something may have been put down where there was free space.
                self.weight = self.weight.min(weight);
            } else if is_live && 4.0 * MEMORY_FRAMES * weight > self.weight {
                self.weight *= 1.0 - 1.0 / MEMORY_FRAMES;
            }
            self.weight += weight;
            let share = weight / self.weight.max(f32::MIN_POSITIVE);
            self.distance_m += share * (distance_m.min(band_m) - self.distance_m);
            if is_near {
                let closeness = 1.0 - distance_m.abs() / band_m;
                self.blend(
                    sample.colour,
                    gain,
                    if self.near == 0 { 1.0 } else { share * closeness },
                );
                self.count(is_live, [frames, 0]);
            }
        }
        // There is no free depth beside a depth edge, where a live volume must not keep a remnant.
        let is_far_ahead = is_live && is_observed && distance_m > FREE_BANDS * band_m;
        let is_free = !is_near && depth_m < f32::from(sample.free) * model.unit_m() || is_far_ahead;
        if is_free {
            self.count(is_live, [0, frames]);
        }
        is_observed || is_free
    }

    #[inline(always)]
    fn blend(&mut self, colour: [u8; 3], gain: [f32; 3], share: f32) {
        for channel in 0..3 {
            let level = (f32::from(colour[channel]) * gain[channel]).min(255.0);
            let before = f32::from(self.colour[channel]);
            self.colour[channel] = (before + share * (256.0 * level - before) + 0.5) as u16;
        }
    }

    #[inline(always)]
    fn count(&mut self, is_live: bool, [near, through]: [u32; 2]) {
        let mut counts = [u32::from(self.near) + near, u32::from(self.through) + through];
        if is_live {
            let most = if self.through == EMPTIED { EMPTIED.into() } else { GONE_FRAMES };
            counts = [counts[0].min(255), if near > 0 { 0 } else { counts[1].min(most) }];
        } else if counts[0].max(counts[1]) > 255 {
            counts = [counts[0].div_ceil(2), counts[1].div_ceil(2)];
        }
        (self.near, self.through) = (counts[0] as u8, counts[1] as u8);
        if is_live && counts[1] == GONE_FRAMES && self.distance_m < 0.0 {
            *self = Self { through: EMPTIED, ..Self::zeroed() };
        }
    }
}

//! What samples do to voxels, sixteen at a time. Twin of `Voxel::integrate` in `fusion.cuh`.

use crate::vision::fusion::voxel::{
    AT_EDGE, EDGE_CONFIDENCE, EMPTIED, FACING_SCALE, MAX_BANDS_BEHIND,
};
use crate::vision::fusion::{Model, Placement, Sample, Voxel};
use crate::vision::simd::*;
use bytemuck::{cast_slice, cast_slice_mut};

/// A live voxel is a mean over about this many frames, unless they are much noisier than earlier ones.
const MEMORY_FRAMES: f32 = 100.0;
/// It has been seen through if it lies this many truncation distances in front of a surface.
const FREE_BANDS: f32 = 2.0;
/// It is emptied once it has been seen through in this many frames in a row.
const GONE_FRAMES: i32 = 8;

/// The fields of [`Sample`], and what follows from them.
pub(super) struct Samples<S: Simd> {
    /// 0 where there is no static surface.
    pub depth_m: Floats<S>,
    /// The truncation distance, to each side of the surface.
    pub band_m: Floats<S>,
    free_m: Floats<S>,
    facing: Floats<S>,
    confidence: Floats<S>,
    sigma_m: Floats<S>,
    /// A byte for each channel.
    colour: Ints<S>,
}

impl<S: Simd> Samples<S> {
    /// Those past the end of `samples` have no depth.
    #[inline(always)]
    pub fn load(simd: S, model: &Model, samples: &[Sample]) -> Self {
        Self::new(model, simd.load_pairs(cast_slice(samples)))
    }

    #[inline(always)]
    pub fn gather(model: &Model, samples: &[Sample], indices: Ints<S>) -> Self {
        Self::new(model, gather(cast_slice(samples), indices << 1))
    }

    #[inline(always)]
    fn new(model: &Model, words: [Floats<S>; 2]) -> Self {
        let (depths, colour): (Ints<S>, Ints<S>) = (words[0].bitcast(), words[1].bitcast());
        let (simd, at_edge) = (depths.simd, i32::from(AT_EDGE));
        let depth_m = to_float(depths & 0xffff) * model.unit_m();
        let facing = to_float((colour >> 24) & (at_edge - 1)) * (1.0 / FACING_SCALE);
        let is_at_edge = ((colour >> 24) & at_edge).simd_gt(0);
        let confidence = is_at_edge.select(simd.floats(EDGE_CONFIDENCE), simd.floats(1.0));
        let sigma_m = depth_sigma_m(&model.noise, depth_m);
        let least_m = (confidence * model.band_m).max(model.voxel_m);
        let band_m = least_m.max(sigma_m * model.band_sigmas * facing);
        let free_m = to_float((depths >> 16) & 0xffff) * model.unit_m();
        Self { depth_m, band_m, free_m, facing, confidence, sigma_m, colour }
    }
}

/// Integrates into each voxel that `is_seen` the sample that it projects to, at `depth_m`. Returns
/// whether any has changed.
#[inline(always)]
pub(super) fn integrate<S: Simd>(
    voxels: &mut [Voxel; LANES],
    (is_seen, depth_m): (Flags<S>, Floats<S>),
    samples: &Samples<S>,
    model: &Model,
    placement: &Placement,
) -> bool {
    let (simd, band_m, is_live) = (depth_m.simd, samples.band_m, model.is_live != 0);
    let gap_m = samples.depth_m - depth_m;
    let distance_m = gap_m * samples.facing;
    let is_in_reach = distance_m.simd_gt(-band_m) & gap_m.simd_gt(band_m * -MAX_BANDS_BEHIND);
    let is_observed = is_seen & samples.depth_m.simd_gt(0.0) & is_in_reach;
    let is_near = is_observed & distance_m.simd_lt(band_m);
    let mut is_free = is_seen & !is_near & depth_m.simd_lt(samples.free_m);
    if is_live {
        // There is no free depth beside a depth edge, where a live volume must not keep a remnant.
        is_free |= is_observed & distance_m.simd_gt(band_m * FREE_BANDS);
    }
    if !(is_observed | is_free).any_true() {
        return false;
    }

    let mut own = Voxels::load(simd, voxels);
    let is_first = is_near & own.near.simd_eq(0);
    // The weight falls off behind the surface, where the distance is a guess that is wrong at every
    // corner and thin object.
    let falloff = samples.confidence * (band_m + distance_m.min(0.0)) / (band_m * samples.sigma_m);
    let added = falloff * falloff * samples.facing * placement.frames as f32;
    let mut weight = own.weight;
    if is_live {
        let fades = (added * (4.0 * MEMORY_FRAMES)).simd_gt(weight);
        let faded = fades.select(weight * (1.0 - 1.0 / MEMORY_FRAMES), weight);
        // Something may have been put down where there was free space.
        weight = is_first.select(weight.min(added), faded);
    }
    weight += added;
    let share = added / weight.max(f32::MIN_POSITIVE);
    let mean_m = own.distance_m + share * (distance_m.min(band_m) - own.distance_m);
    own.weight = is_observed.select(weight, own.weight);
    own.distance_m = is_observed.select(mean_m, own.distance_m);
    if is_near.any_true() {
        let closeness = 1.0 - distance_m.abs() / band_m;
        let share = is_first.select(simd.floats(1.0), share * closeness);
        own.blend(is_near, samples.colour, placement.gain, share);
    }
    own.count([is_near, is_free], placement.frames as i32, is_live);
    own.store(voxels);
    true
}

/// The fields of [`Voxel`].
struct Voxels<S: Simd> {
    distance_m: Floats<S>,
    weight: Floats<S>,
    colour: [Ints<S>; 3],
    near: Ints<S>,
    through: Ints<S>,
}

impl<S: Simd> Voxels<S> {
    #[inline(always)]
    fn load(simd: S, voxels: &[Voxel; LANES]) -> Self {
        let words = cast_slice(voxels);
        let [distance_m, weight, low, high] = columns([
            simd.load(words, 0),
            simd.load(words, LANES),
            simd.load(words, 2 * LANES),
            simd.load(words, 3 * LANES),
        ]);
        let (low, high): (Ints<S>, Ints<S>) = (low.bitcast(), high.bitcast());
        let colour = [low & 0xffff, (low >> 16) & 0xffff, high & 0xffff];
        Self { distance_m, weight, colour, near: (high >> 16) & 0xff, through: (high >> 24) & 0xff }
    }

    #[inline(always)]
    fn store(&self, voxels: &mut [Voxel; LANES]) {
        let low = self.colour[0] | (self.colour[1] << 16);
        let high = self.colour[2] | (self.near << 16) | (self.through << 24);
        let words = records([self.distance_m, self.weight, low.bitcast(), high.bitcast()]);
        store(words, cast_slice_mut(voxels));
    }

    #[inline(always)]
    fn blend(&mut self, is_near: Flags<S>, colour: Ints<S>, gain: [f32; 3], share: Floats<S>) {
        for (channel, own) in self.colour.iter_mut().enumerate() {
            let level = to_float((colour >> (8 * channel as u32)) & 0xff) * gain[channel];
            let before = to_float(*own);
            let after = before + share * (level.min(255.0) * 256.0 - before) + 0.5;
            *own = is_near.select(truncate(after), *own);
        }
    }

    #[inline(always)]
    fn count(&mut self, [is_near, is_free]: [Flags<S>; 2], frames: i32, is_live: bool) {
        let simd = self.near.simd;
        let near = is_near.select(self.near + frames, self.near);
        let through = is_free.select(self.through + frames, self.through);
        if !is_live {
            let is_full = near.max(through).simd_gt(255);
            self.near = is_full.select((near + 1) >> 1, near);
            self.through = is_full.select((through + 1) >> 1, through);
            return;
        }
        let (none, emptied) = (simd.ints(0), simd.ints(EMPTIED.into()));
        let most = self.through.simd_eq(emptied).select(emptied, simd.ints(GONE_FRAMES));
        let through = is_near.select(none, through.min(most));
        let is_gone = is_free & through.simd_eq(GONE_FRAMES) & self.distance_m.simd_lt(0.0);
        self.distance_m = zero_unless(!is_gone, self.distance_m);
        self.weight = zero_unless(!is_gone, self.weight);
        for own in &mut self.colour {
            *own = is_gone.select(none, *own);
        }
        self.near = is_gone.select(none, near.min(255));
        self.through = is_gone.select(emptied, through);
    }
}

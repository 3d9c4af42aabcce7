//! The moving mask on the CPU.

use super::{
    Evidence, FindMotion, MAX_ODDS, MAX_REFERENCE_FRAMES, MaskSummary, Model, SEARCH, SMOOTH_STEP,
};
use crate::geometry::Rigid;
use crate::vision::device::{Cpu, Result};
use crate::vision::frame::{Frame, FrameView, Keypoint, Mask, ODDS_SCALE, Odds, Texel};
use crate::vision::scene_flow::FlowVector;
use crate::vision::simd::*;
use bytemuck::Zeroable;
use rayon::prelude::*;

const PAD: usize = 2 * SMOOTH_STEP;

pub(crate) struct CpuMotion {
    model: Model,
    /// The odds before smoothing, and their depths, in a border of missing pixels.
    padded: [Vec<f32>; 2],
    keypoints: Vec<Odds>,
}

fn padded_width(model: &Model) -> usize {
    model.grids.dense.size().width.next_multiple_of(LANES) + 2 * PAD
}

impl FindMotion<Cpu> for CpuMotion {
    fn new(_: &Cpu, model: &Model) -> Result<Self> {
        let padded = vec![0.0; padded_width(model) * (model.grids.dense.size().height + 2 * PAD)];
        Ok(Self { model: *model, padded: [padded.clone(), padded], keypoints: Vec::new() })
    }

    fn run(
        &mut self,
        frame: &Frame<Cpu>,
        evidence: &Evidence<'_, Cpu>,
        mask: &mut Mask<Cpu>,
    ) -> Result<MaskSummary<'_>> {
        let (model, width) = (&self.model, self.model.grids.dense.size().width);
        let mut transforms = Transforms::zeroed();
        for (slot, witness) in transforms.witnesses.iter_mut().zip(evidence.references) {
            *slot = witness.earlier_from_frame.into();
        }
        if let Some(carried) = &evidence.carried {
            transforms.carried = carried.earlier_from_frame.into();
        }
        let [odds, depth_m] =
            self.padded.each_mut().map(|image| image.par_chunks_mut(padded_width(model)).skip(PAD));
        let rows =
            odds.zip(depth_m).zip(frame.dense.par_chunks(width)).enumerate().with_min_len(15);
        let scales = Scales { model, evidence, transforms };
        rows.for_each(|(y, ((odds, depth_m), texels))| {
            scales.weigh_row(y, texels, [&mut odds[PAD..], &mut depth_m[PAD..]]);
        });
        for (y, row) in mask.pixels.chunks_mut(width).enumerate() {
            smooth_row(model, &self.padded, y, row);
        }
        self.keypoints.clear();
        self.keypoints
            .extend(frame.found.iter().map(|keypoint| odds_around(model, &mask.pixels, keypoint)));
        mask.keypoints[..frame.found.len()].copy_from_slice(&self.keypoints);
        Ok(MaskSummary {
            keypoints: &self.keypoints,
            moving_pixels: mask.pixels.iter().filter(|&&odds| odds > 0).count() as u32,
            pixels_with_depth: frame.dense.iter().filter(|texel| texel.depth_m > 0.0).count()
                as u32,
        })
    }
}

/// Each `earlier_from_frame`.
#[derive(Zeroable)]
struct Transforms {
    witnesses: [Rigid; MAX_REFERENCE_FRAMES],
    carried: Rigid,
}

#[inline(always)]
fn same_body<S: Simd>(depth_m: Floats<S>, other_m: Floats<S>) -> Flags<S> {
    other_m.simd_gt(0.0) & (other_m - depth_m).abs().simd_lt(depth_m * 0.04 + 0.08)
}

/// What a frame's pixels are weighed against.
struct Scales<'a> {
    model: &'a Model,
    evidence: &'a Evidence<'a, Cpu>,
    transforms: Transforms,
}

impl Scales<'_> {
    fn weigh_row(&self, y: usize, texels: &[Texel], [odds, depths_m]: [&mut [f32]; 2]) {
        on_simd!(simd => for (x, texels) in (0..).step_by(LANES).zip(texels.chunks(LANES)) {
            let depth_m = Texels::load(simd, texels).depth_m;
            depth_m.store_slice(&mut depths_m[x..x + LANES]);
            self.weigh(depth_m, [x, y]).store_slice(&mut odds[x..x + LANES]);
        })
    }

    #[inline(always)]
    fn weigh<S: Simd>(&self, depth_m: Floats<S>, [x, y]: [usize; 2]) -> Floats<S> {
        let (Self { model, evidence, .. }, simd) = (self, depth_m.simd);
        let (settings, has_depth) = (&model.settings, depth_m.simd_gt(0.0));
        if has_depth.all_false() {
            return simd.floats(0.0);
        }
        let point = Points::of_row(&model.grids.dense, [x, y], depth_m);
        let (mut sum, mut before) = (self.witnessed(point), point.moved(&self.transforms.carried));
        if let Some(flow) = evidence.flow {
            let column = simd.counting(x) << model.dense_level >> model.flow_level;
            let row =
                (y << model.dense_level >> model.flow_level).min(model.flow_height as usize - 1);
            let row = &flow[row * model.flow_width as usize..][..model.flow_width as usize];
            let (residual_m, moving) = FlowVector::gather_evidence(row, column);
            let (moves, evidence) = (moving.simd_gt(0.5), moving * 2.0 - 1.0);
            let if_still =
                moving.simd_ge(0.0).select(sum + evidence * settings.flow_still_odds, sum);
            sum = moves.select(sum + evidence * settings.flow_moving_odds, if_still);
            before.x += only(moves, residual_m.x);
            before.y += only(moves, residual_m.y);
            before.z += only(moves, residual_m.z);
        }
        if let Some(earlier) = &evidence.carried {
            sum += carried_odds(model, earlier.view, before, has_depth) * settings.memory;
        }
        only(has_depth, held(sum, -MAX_ODDS, MAX_ODDS))
    }

    /// The odds that the witnesses give.
    #[inline(always)]
    fn witnessed<S: Simd>(&self, point: Points<S>) -> Floats<S> {
        let (Self { model, evidence, .. }, simd) = (self, point.z.simd);
        let (settings, thumbnail) = (&model.settings, &model.grids.thumbnail);
        let skew_rad = settings.skew_s * evidence.angular_speed_rad_per_s;
        let (mut through, mut still) = (simd.ints(0), simd.ints(0));
        for (witness, transform) in evidence.references.iter().zip(&self.transforms.witnesses) {
            let seen = point.moved(transform);
            let ([u, v], inside) = seen.nearest_pixels(thumbnail, 1);
            if inside.all_false() {
                continue;
            }
            let texel = Texels::gather(&witness.view.frame.thumbnail, v * thumbnail.width + u);
            let gate_m = depth_sigma_m(&model.noise.depth(), seen.z) * settings.free_sigmas
                + settings.free_floor_m
                + seen.z * skew_rad;
            let saw_through = inside & (seen.z + gate_m).simd_lt(texel.free_m());
            through = saw_through.select(through + 1, through);
            let stood = inside & (seen.z - texel.depth_m).abs().simd_lt(gate_m * 0.5);
            if witness.age_s >= settings.settle_s {
                // It has settled, so what still older witnesses saw no longer counts.
                through = stood.select(simd.ints(0), through);
                still = stood.select(simd.ints(4), still);
            } else if (stood & still.simd_lt(4)).any_true() {
                let at = (v * model.grids.dense.width + u) << 1;
                let was_still = gather_bytes(&witness.view.mask.pixels, at).simd_le(0);
                still = (was_still & stood).select(still + 1, still);
            }
        }
        // One witness alone may be wrong, or be misplaced.
        let (once, odds) = (through.simd_eq(1), simd.floats(settings.seen_through_odds));
        let if_still = float(still.min(4)) * (-settings.seen_still_odds * 0.25);
        through.simd_eq(0).select(if_still, once.select(odds * 0.25, odds))
    }
}

/// The odds of the surface on which each `wanted` point lies in an earlier frame, or 0 if it is new.
#[inline(always)]
fn carried_odds<S: Simd>(
    model: &Model,
    earlier: FrameView<'_, Cpu>,
    point: Points<S>,
    wanted: Flags<S>,
) -> Floats<S> {
    let camera = &model.grids.dense;
    let ([x, y], inside) = point.nearest_pixels(camera, 0);
    let (mut sought, mut place) = (wanted & inside, x);
    for [right, down] in SEARCH {
        if sought.all_false() {
            break;
        }
        let at = (y + down).max(0).min(camera.height - 1) * camera.width
            + (x + right).max(0).min(camera.width - 1);
        place = sought.select(at, place);
        sought &= !same_body(point.z, Texels::gather_depths_m(&earlier.frame.dense, at));
    }
    let odds = float(gather_bytes(&earlier.mask.pixels, place));
    only(wanted & inside & !sought, odds * (1.0 / ODDS_SCALE))
}

fn smooth_row(model: &Model, [odds, depth_m]: &[Vec<f32>; 2], y: usize, out: &mut [Odds]) {
    let stride = padded_width(model);
    on_simd!(simd => for (x, out) in (0..).step_by(LANES).zip(out.chunks_mut(LANES)) {
        let centre = simd.load(depth_m, (y + PAD) * stride + x + PAD);
        let [mut sum, mut count] = [simd.floats(0.0); 2];
        for j in 0..5 {
            let start = (y + j * SMOOTH_STEP) * stride + x;
            let [odds, depth_m] = [odds, depth_m].map(|image| &image[start..][..LANES + 2 * PAD]);
            for at in (0..5).map(|i| i * SMOOTH_STEP) {
                let odds = simd.load(odds, at);
                let sureness = odds.abs() * model.settings.spread + 1.0;
                let weight = only(same_body(centre, simd.load(depth_m, at)), sureness);
                sum += weight * odds;
                count += weight;
            }
        }
        // Rounded down, so that faint evidence does not mark a pixel.
        let scaled = only(centre.simd_gt(0.0), (sum / count * ODDS_SCALE).floor());
        store(narrowed(whole(scaled)), out);
    })
}

/// The highest odds near a keypoint, since a descriptor that touches a moving thing is spoilt.
fn odds_around(model: &Model, pixels: &[Odds], keypoint: &Keypoint) -> Odds {
    let camera = model.grids.dense;
    let [x, y] =
        [keypoint.x, keypoint.y].map(|v| (v / (1 << model.dense_level) as f32 + 0.5) as i32);
    let at = |tap: i32| {
        (y + tap / 3 - 1).clamp(0, camera.height - 1) * camera.width
            + (x + tap % 3 - 1).clamp(0, camera.width - 1)
    };
    (0..9).map(|tap| pixels[at(tap) as usize]).fold(Odds::MIN, Odds::max)
}

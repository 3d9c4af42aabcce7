//! Motion segmentation on the CPU.

use super::{
    Evidence, FindMotion, MAX_ODDS, MAX_REFERENCE_FRAMES, MaskSummary, Model, SEARCH, SMOOTH_STEP,
};
use crate::geometry::Rigid;
use crate::util::parallel;
use crate::vision::device::{Cpu, Result};
use crate::vision::frame::{Frame, FrameView, IGNORED, Keypoint, Mask, ODDS_SCALE, Odds, Texel};
use crate::vision::scene_flow::FlowVector;
use crate::vision::simd::*;
use bytemuck::Zeroable;

const PAD: usize = 2 * SMOOTH_STEP;

pub(crate) struct CpuMotion {
    model: Model,
    /// The log-odds before smoothing, and the depths, each with a border of missing pixels.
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

    fn run_beside<T>(
        &mut self,
        frame: &Frame<Cpu>,
        evidence: &Evidence<'_, Cpu>,
        mask: &mut Mask<Cpu>,
        other_work: impl FnOnce(&Mask<Cpu>) -> Result<T>,
    ) -> Result<(MaskSummary<'_>, T)> {
        let model = &self.model;
        let width = model.grids.dense.size().width;
        let mut transforms = Transforms::zeroed();
        for (slot, reference) in transforms.references.iter_mut().zip(evidence.references) {
            *slot = reference.earlier_from_frame.into();
        }
        if let Some(carried) = &evidence.carried {
            transforms.carried = carried.earlier_from_frame.into();
        }
        let [odds, depth_m] =
            self.padded.each_mut().map(|image| image.chunks_mut(padded_width(model)).skip(PAD));
        let rows = odds.zip(depth_m).zip(frame.dense.chunks(width)).enumerate();
        let fusion = EvidenceFusion { model, evidence, transforms };
        parallel::for_each(rows, 15, |(y, ((odds, depth_m), texels))| {
            fusion.fuse_row(y, texels, [&mut odds[PAD..], &mut depth_m[PAD..]]);
        });
        let rows = mask.pixels.chunks_mut(width).enumerate();
        parallel::for_each(rows, 30, |(y, row)| smooth_row(model, &self.padded, y, row));
        let mut ignored_with_depth = 0;
        if let Some(known) = evidence.known {
            let pixels = mask.pixels.iter_mut().zip(&frame.dense).zip(known);
            for ((odds, texel), _) in pixels.filter(|(_, known)| **known == IGNORED) {
                *odds = IGNORED;
                ignored_with_depth += usize::from(texel.depth_m > 0.0);
            }
        }
        self.keypoints.clear();
        self.keypoints
            .extend(frame.found.iter().map(|keypoint| odds_around(model, &mask.pixels, keypoint)));
        mask.keypoints[..frame.found.len()].copy_from_slice(&self.keypoints);
        let moving = mask.pixels.iter().filter(|&odds| (1..IGNORED).contains(odds)).count();
        let with_depth = frame.dense.iter().filter(|texel| texel.depth_m > 0.0).count();
        let summary = MaskSummary {
            keypoints: &self.keypoints,
            moving_pixels: moving as u32,
            pixels_with_depth: (with_depth - ignored_with_depth) as u32,
        };
        Ok((summary, other_work(mask)?))
    }
}

/// The `earlier_from_frame` of each frame of the evidence, in `f32`.
#[derive(Zeroable)]
struct Transforms {
    references: [Rigid; MAX_REFERENCE_FRAMES],
    carried: Rigid,
}

#[inline(always)]
fn is_same_surface<S: Simd>(depth_m: Floats<S>, other_m: Floats<S>) -> Flags<S> {
    other_m.simd_gt(0.0) & (other_m - depth_m).abs().simd_lt(depth_m * 0.04 + 0.08)
}

/// Sums the evidence for each pixel of one frame.
struct EvidenceFusion<'a> {
    model: &'a Model,
    evidence: &'a Evidence<'a, Cpu>,
    transforms: Transforms,
}

impl EvidenceFusion<'_> {
    fn fuse_row(&self, y: usize, texels: &[Texel], [odds, depths_m]: [&mut [f32]; 2]) {
        on_simd!(simd => for (x, texels) in (0..).step_by(LANES).zip(texels.chunks(LANES)) {
            let first = y * self.model.grids.dense.size().width + x;
            let known = match self.evidence.known {
                Some(known) => gather_bytes(known, simd.iota(first)),
                None => simd.ints(0),
            };
            let is_scene = known.simd_ne(i32::from(IGNORED));
            let depth_m = zero_unless(is_scene, Texels::load(simd, texels).depth_m);
            depth_m.store_slice(&mut depths_m[x..x + LANES]);
            self.fuse_evidence(depth_m, known, [x, y]).store_slice(&mut odds[x..x + LANES]);
        })
    }

    #[inline(always)]
    fn fuse_evidence<S: Simd>(
        &self,
        depth_m: Floats<S>,
        known: Ints<S>,
        [x, y]: [usize; 2],
    ) -> Floats<S> {
        let Self { model, evidence, .. } = self;
        let simd = depth_m.simd;
        let has_depth = depth_m.simd_gt(0.0);
        if has_depth.all_false() {
            return simd.floats(0.0);
        }
        let point = Points::of_row(&model.grids.dense, [x, y], depth_m);
        let mut sum = self.free_space_odds(point);
        let mut before = point.transformed(&self.transforms.carried);
        if let Some(flow) = evidence.flow {
            let column = simd.iota(x) << model.dense_level >> model.flow_level;
            let row =
                (y << model.dense_level >> model.flow_level).min(model.flow_height as usize - 1);
            let row = &flow[row * model.flow_width as usize..][..model.flow_width as usize];
            let (residual_m, moving) = FlowVector::gather_evidence(row, column);
            let moves = moving.simd_gt(0.5);
            let evidence = moving * 2.0 - 1.0;
            let if_static =
                moving.simd_ge(0.0).select(sum + evidence * super::FLOW_STILL_ODDS, sum);
            sum = moves.select(sum + evidence * super::FLOW_MOVING_ODDS, if_static);
            before.x += zero_unless(moves, residual_m.x);
            before.y += zero_unless(moves, residual_m.y);
            before.z += zero_unless(moves, residual_m.z);
        }
        if let Some(earlier) = &evidence.carried {
            sum += carried_odds(model, earlier.view, before, has_depth) * super::MEMORY;
        }
        sum += to_float(known) * (1.0 / ODDS_SCALE);
        if let Some(at_rest) = evidence.at_rest.hold::<LANES>([x, y], model.grids.dense.size()) {
            let odds = at_rest.map(|is_at_rest| f32::from(is_at_rest) * super::AT_REST_ODDS);
            sum -= simd.load(&odds, 0);
        }
        zero_unless(has_depth, clamp(sum, -MAX_ODDS, MAX_ODDS))
    }

    /// The log-odds from testing each point against the reference frames.
    #[inline(always)]
    fn free_space_odds<S: Simd>(&self, point: Points<S>) -> Floats<S> {
        let Self { model, evidence, .. } = self;
        let simd = point.z.simd;
        let settings = &model.settings;
        let thumbnail = &model.grids.thumbnail;
        let skew_rad = super::SKEW_S * evidence.angular_speed_rad_per_s;
        let (mut free_count, mut static_count) = (simd.ints(0), simd.ints(0));
        for (reference, transform) in evidence.references.iter().zip(&self.transforms.references) {
            let in_reference = point.transformed(transform);
            let ([u, v], inside) = in_reference.nearest_pixels(thumbnail, 1);
            if inside.all_false() {
                continue;
            }
            let (texels, at) = (&reference.view.frame.thumbnail, v * thumbnail.width + u);
            // The reference frames are too many for the cache, so the rows to come are asked for.
            prefetch_ends(texels, at + 2 * thumbnail.width);
            let texel = Texels::gather(texels, at);
            let gate_m = depth_sigma_m(&evidence.depth_noise, in_reference.z)
                * settings.free_sigmas
                + settings.free_floor_m
                + in_reference.z * skew_rad;
            let saw_through = inside & (in_reference.z + gate_m).simd_lt(texel.free_m());
            free_count = counted(saw_through, free_count);
            let same_depth = inside & (in_reference.z - texel.depth_m).abs().simd_lt(gate_m * 0.5);
            if reference.age_s >= settings.settle_s {
                // A surface that has been there this long is static, whatever older frames saw.
                free_count = same_depth.select(simd.ints(0), free_count);
                static_count = same_depth.select(simd.ints(4), static_count);
            } else if (same_depth & static_count.simd_lt(4)).any_true() {
                let at = (v * model.grids.dense.width + u) << 1;
                let was_static = gather_bytes(&reference.view.mask.pixels, at).simd_le(0);
                static_count = counted(was_static & same_depth, static_count);
            }
        }
        // A single reference frame may have a wrong depth or a wrong pose, so it counts a quarter.
        let once = free_count.simd_eq(1);
        let odds = simd.floats(super::SEEN_THROUGH_ODDS);
        let if_static = to_float(static_count.min(4)) * (-super::SEEN_STILL_ODDS * 0.25);
        free_count.simd_eq(0).select(if_static, once.select(odds * 0.25, odds))
    }
}

/// The log-odds of each `wanted` point's surface in the previous frame, or 0 if it was absent or ignored.
#[inline(always)]
fn carried_odds<S: Simd>(
    model: &Model,
    earlier: FrameView<'_, Cpu>,
    point: Points<S>,
    wanted: Flags<S>,
) -> Floats<S> {
    let camera = &model.grids.dense;
    let ([x, y], inside) = point.nearest_pixels(camera, 0);
    let mut searching = wanted & inside;
    let mut place = x;
    for [right, down] in SEARCH {
        if searching.all_false() {
            break;
        }
        let at = (y + down).max(0).min(camera.height - 1) * camera.width
            + (x + right).max(0).min(camera.width - 1);
        place = searching.select(at, place);
        searching &= !is_same_surface(point.z, Texels::gather_depths_m(&earlier.frame.dense, at));
    }
    let odds = gather_bytes(&earlier.mask.pixels, place);
    let was_scene = odds.simd_ne(i32::from(IGNORED));
    zero_unless(wanted & inside & !searching & was_scene, to_float(odds) * (1.0 / ODDS_SCALE))
}

/// Averages each pixel's log-odds over the neighbours on its surface, weighted by their confidence.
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
                let confidence = odds.abs() * super::SPREAD + 1.0;
                let weight =
                    zero_unless(is_same_surface(centre, simd.load(depth_m, at)), confidence);
                sum += weight * odds;
                count += weight;
            }
        }
        // Rounding down ensures that faint evidence does not mark a pixel.
        let scaled = zero_unless(centre.simd_gt(0.0), (sum / count * ODDS_SCALE).floor());
        store(narrowed(truncate(scaled)), out);
    })
}

/// The highest log-odds near a keypoint, since a descriptor that overlaps a moving object is
/// unreliable.
fn odds_around(model: &Model, pixels: &[Odds], keypoint: &Keypoint) -> Odds {
    let camera = model.grids.dense;
    let [x, y] =
        [keypoint.x, keypoint.y].map(|v| (v / (1 << model.dense_level) as f32 + 0.5) as i32);
    let around = |at: i32, len: i32| [at - 1, at, at + 1].map(|at| at.min(len - 1).max(0) as usize);
    let ([left, middle, right], mut highest) = (around(x, camera.width), Odds::MIN);
    for row in around(y, camera.height) {
        let row = &pixels[row * camera.width as usize..];
        highest = highest.max(row[left]).max(row[middle]).max(row[right]);
    }
    highest
}

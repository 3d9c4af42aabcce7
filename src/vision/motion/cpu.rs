//! The moving mask on the CPU.

use super::{
    Evidence, FindMotion, MAX_ODDS, MAX_WITNESSES, MaskSummary, Model, SEARCH, SMOOTH_STEP,
};
use crate::geometry::{Rigid, Vec3};
use crate::vision::device::{Cpu, Result, vectorised};
use crate::vision::frame::{Frame, Keypoint, Mask, ODDS_SCALE, Odds, Texel, View};
use bytemuck::Zeroable;
use rayon::prelude::*;

const PAD: usize = 2 * SMOOTH_STEP;
/// Pixels of a row worked on at once, so that scratch fits on the stack.
const RUN: usize = 32;

pub(crate) struct CpuMotion {
    model: Model,
    /// The odds before smoothing, and their depths, in a border of missing pixels.
    padded: [Vec<f32>; 2],
    keypoints: Vec<Odds>,
}

fn padded_width(model: &Model) -> usize {
    model.grids.dense.size().width.next_multiple_of(RUN) + 2 * PAD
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
        for (slot, witness) in transforms.witnesses.iter_mut().zip(evidence.witnesses) {
            *slot = witness.earlier_from_frame.into();
        }
        if let Some(carried) = &evidence.carried {
            transforms.carried = carried.earlier_from_frame.into();
        }
        let [odds, depth_m] =
            self.padded.each_mut().map(|image| image.par_chunks_mut(padded_width(model)).skip(PAD));
        let rows =
            odds.zip(depth_m).zip(frame.dense.par_chunks(width)).enumerate().with_min_len(30);
        rows.for_each(|(y, ((odds, depth_m), texels))| {
            weigh_row(
                model,
                evidence,
                &transforms,
                y,
                texels,
                [&mut odds[PAD..], &mut depth_m[PAD..]],
            );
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
    witnesses: [Rigid; MAX_WITNESSES],
    carried: Rigid,
}

#[inline(always)]
fn same_body(depth_m: f32, other_m: f32) -> bool {
    (other_m > 0.0) & ((other_m - depth_m).abs() < 0.08 + 0.04 * depth_m)
}

/// The odds of the surface on which `point` lies in an earlier frame, unless it is new.
#[inline(always)]
fn carried_odds(model: &Model, earlier: View<'_, Cpu>, point: Vec3) -> Option<f32> {
    let camera = model.grids.dense;
    let [x, y] = camera.nearest_pixel(point, 0)?;
    let at = |[right, down]: [i32; 2]| {
        ((y as i32 + down).clamp(0, camera.height - 1) * camera.width
            + (x as i32 + right).clamp(0, camera.width - 1)) as usize
    };
    let found = SEARCH
        .into_iter()
        .map(at)
        .find(|&at| same_body(point.z, earlier.frame.dense[at].depth_m))?;
    Some(f32::from(earlier.mask.pixels[found]) * (1.0 / ODDS_SCALE))
}

vectorised! {
    fn weigh_row(model: &Model, evidence: &Evidence<'_, Cpu>, transforms: &Transforms, y: usize, texels: &[Texel], [odds, depths_m]: [&mut [f32]; 2]) {
        let (settings, thumbnail) = (&model.settings, model.grids.thumbnail);
        let skew_rad = settings.skew_s * evidence.turn_rad_per_s;
        for (first, texels) in (0..).step_by(RUN).zip(texels.chunks(RUN)) {
            let mut points = [[0.0; RUN]; 3];
            for (lane, texel) in texels.iter().enumerate().take(RUN) {
                let point = model.grids.dense.unproject((first + lane) as i32 as f32, y as f32, texel.depth_m);
                (points[0][lane], points[1][lane], points[2][lane]) = (point.x, point.y, point.z);
            }
            let point = |lane: usize| Vec3::new(points[0][lane], points[1][lane], points[2][lane]);
            let [mut through, mut still] = [[0u8; RUN]; 2];
            for (witness, transform) in evidence.witnesses.iter().zip(&transforms.witnesses) {
                // Projecting is vectorised; looking up is not.
                let [mut column, mut row, mut depth_m] = [[0.0; RUN]; 3];
                for lane in 0..RUN {
                    let seen = transform.apply(point(lane));
                    let [u, v] = thumbnail.project(seen).map(|v| v + 0.5);
                    let inside = (u >= 1.0) & (v >= 1.0) & (u < (thumbnail.width - 1) as f32) & (v < (thumbnail.height - 1) as f32);
                    (column[lane], row[lane], depth_m[lane]) = (u, v, if inside { seen.z } else { 0.0 });
                }
                for lane in (0..RUN).filter(|&lane| depth_m[lane] > 0.0) {
                    let (u, v) = (column[lane] as i32, row[lane] as i32);
                    let texel = &witness.view.frame.thumbnail[(v * thumbnail.width + u) as usize];
                    let gate_m = settings.free_floor_m + settings.free_sigmas * model.noise.depth_sigma_m(depth_m[lane]) + skew_rad * depth_m[lane];
                    let was_still = witness.view.mask.pixels[2 * (v * model.grids.dense.width + u) as usize] <= 0;
                    through[lane] += u8::from(depth_m[lane] + gate_m < f32::from(texel.free_mm) * 0.001);
                    let stood = (depth_m[lane] - texel.depth_m).abs() < 0.5 * gate_m;
                    still[lane] += u8::from(was_still & stood);
                    // It has settled, so what still older witnesses saw no longer counts.
                    if stood & (witness.age_s >= settings.settle_s) {
                        (through[lane], still[lane]) = (0, 4);
                    }
                }
            }
            for (lane, texel) in texels.iter().enumerate() {
                let x = first + lane;
                (odds[x], depths_m[x]) = (0.0, texel.depth_m);
                if texel.depth_m <= 0.0 {
                    continue;
                }
                // One witness alone may be wrong, or be misplaced.
                let mut sum = match through[lane] {
                    0 => -settings.seen_still_odds * 0.25 * f32::from(still[lane].min(4)),
                    1 => settings.seen_through_odds * 0.25,
                    _ => settings.seen_through_odds,
                };
                let mut before = transforms.carried.apply(point(lane));
                if let Some(flow) = evidence.flow {
                    let scaled = |index: usize, len: u32| (index << model.dense_level >> model.flow_level).min(len as usize - 1);
                    let vector = &flow[scaled(y, model.flow_height) * model.flow_width as usize + scaled(x, model.flow_width)];
                    if vector.moving > 0.5 {
                        sum += settings.flow_moving_odds * (2.0 * vector.moving - 1.0);
                        before += Vec3::from(vector.residual_m);
                    } else if vector.moving >= 0.0 {
                        sum += settings.flow_still_odds * (2.0 * vector.moving - 1.0);
                    }
                }
                let carried = evidence.carried.as_ref().and_then(|earlier| carried_odds(model, earlier.view, before));
                odds[x] = (sum + settings.memory * carried.unwrap_or(0.0)).clamp(-MAX_ODDS, MAX_ODDS);
            }
        }
    }

    fn smooth_row(model: &Model, [odds, depth_m]: &[Vec<f32>; 2], y: usize, out: &mut [Odds]) {
        for (first, out) in (0..).step_by(RUN).zip(out.chunks_mut(RUN)) {
            let start = |i: usize, j: usize| (y + j * SMOOTH_STEP) * padded_width(model) + first + i * SMOOTH_STEP;
            let centre = &depth_m[start(2, 2)..][..RUN];
            let [mut sum, mut count] = [[0.0; RUN]; 2];
            for at in (0..25).map(|tap| start(tap % 5, tap / 5)) {
                let (odds, depth_m) = (&odds[at..][..RUN], &depth_m[at..][..RUN]);
                for x in 0..RUN {
                    let sureness = 1.0 + model.settings.spread * odds[x].abs();
                    let weight = if same_body(centre[x], depth_m[x]) { sureness } else { 0.0 };
                    sum[x] += weight * odds[x];
                    count[x] += weight;
                }
            }
            for (x, out) in out.iter_mut().enumerate() {
                // Rounded down, so that faint evidence does not mark a pixel.
                *out = if centre[x] > 0.0 { (sum[x] / count[x] * ODDS_SCALE).floor() as Odds } else { 0 };
            }
        }
    }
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

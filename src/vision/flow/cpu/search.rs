//! PatchMatch. A round reads only the round before, so pixels may be taken in any order.

use super::Field;
use super::picture::{Patch, Patches};
use crate::geometry::Size;
use crate::vision::device::vectorised;
use crate::vision::flow::plan::{CENTRE, Round, SIDE, Support};
use crate::vision::verify::hash;
use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

const SAMPLES: usize = SIDE * SIDE;
const OWN: usize = CENTRE * SIDE + CENTRE;
/// A sample that differs by more in colour, or in more bits of its census, is simply wrong.
const COLOUR_CAP: u8 = 45;
const CENSUS_CAP: u8 = 4;
/// Even a sample of another colour has this weight, so that a lone pixel has a patch.
const LEAST_WEIGHT: u8 = 4;

/// A pixel's best match so far. Twin of `Best` in `flow.cuh`.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Best {
    pub flow: [i16; 2],
    pub cost: f32,
}

#[inline(always)]
fn distance(a: u8, b: u8) -> u8 {
    a.max(b) - a.min(b)
}

/// The largest difference of a channel between a sample and the patch's own pixel.
#[inline(always)]
fn unlikeness(patch: Patch, i: usize) -> u8 {
    let channel = |c: usize| distance(patch[c][i], patch[c][OWN]);
    channel(0).max(channel(1)).max(channel(2))
}

/// A patch of the first image, to be compared with many of the second.
struct Probe<'a> {
    patch: [[u8; SAMPLES]; 4],
    /// What each sample's place and colour leave of its weight.
    support: [u8; SAMPLES],
    target: &'a Patches,
    at: [i32; 2],
}

impl<'a> Probe<'a> {
    #[inline(always)]
    fn new([source, target]: [&'a Patches; 2], support: &Support, at: [i32; 2]) -> Self {
        let (patch, mut support) = (source.at(at), support.0);
        for (i, support) in support.iter_mut().enumerate() {
            *support = support.saturating_sub(unlikeness(patch, i));
        }
        let patch = [*patch[0], *patch[1], *patch[2], *patch[3]];
        Self { patch, support, target, at }
    }

    /// The nearest flow that stays in the image.
    #[inline(always)]
    fn inside(&self, [u, v]: [i32; 2]) -> [i32; 2] {
        let (Size { width, height }, [x, y]) = (self.target.size(), self.at);
        [u.max(-x).min(width as i32 - 1 - x), v.max(-y).min(height as i32 - 1 - y)]
    }

    /// The weighted mean of the samples' differences, for a flow that stays in the image.
    #[inline(always)]
    fn cost(&self, [u, v]: [i32; 2]) -> f32 {
        let (own, other) = (&self.patch, self.target.at([self.at[0] + u, self.at[1] + v]));
        let (mut weights, mut errors) = ([0u8; SAMPLES], [0u8; SAMPLES]);
        for i in 0..SAMPLES {
            let channel = |c: usize| distance(own[c][i], other[c][i]);
            let colour = channel(0).max(channel(1)).max(channel(2)).min(COLOUR_CAP);
            let census = ((own[3][i] ^ other[3][i]).count_ones() as u8).min(CENSUS_CAP);
            // A bit of the census is worth 16 levels of colour.
            errors[i] = colour.wrapping_add(census << 4);
            weights[i] = self.support[i].saturating_sub(unlikeness(other, i)).max(LEAST_WEIGHT);
        }
        let (mut sum, mut total) = (0, 0);
        for i in 0..SAMPLES {
            let weight = i16::from(weights[i]) * i16::from(weights[i]);
            sum += i32::from(weight) * i32::from(errors[i]);
            total += i32::from(weights[i]) * i32::from(weights[i]);
        }
        sum as f32 / total as f32
    }

    /// Takes `flow` if it is better than `best`.
    #[inline(always)]
    fn offer(&self, flow: [i32; 2], best: &mut Best) {
        let flow = self.inside(flow);
        if flow != wide(best.flow) {
            let cost = self.cost(flow);
            if cost < best.cost {
                *best = Best { flow: [flow[0] as i16, flow[1] as i16], cost };
            }
        }
    }
}

const NOTHING: Best = Best { flow: [i16::MIN; 2], cost: f32::MAX };

#[inline(always)]
fn wide([u, v]: [i16; 2]) -> [i32; 2] {
    [u.into(), v.into()]
}

/// A vector from `-radius` to `radius` on both axes.
#[inline(always)]
fn random(bits: u32, radius: i32) -> [i32; 2] {
    let part = |half: u32| ((half * (2 * radius as u32 + 1)) >> 16) as i32 - radius;
    [part(bits & 0xffff), part(bits >> 16)]
}

/// What a round starts from: the round before, or the coarser level's last.
#[derive(Clone, Copy)]
pub struct Earlier<'a> {
    pub best: &'a [Best],
    pub size: Size,
}

pub fn round(
    images: [&Patches; 2],
    support: &Support,
    round: &Round,
    earlier: Earlier,
    out: &mut [Best],
) {
    let rows = out.par_chunks_mut(images[0].size().width).enumerate().with_min_len(8);
    rows.for_each(|(y, row)| round_row(images, support, round, earlier, y as i32, row));
}

vectorised! {
    fn round_row(
        images: [&Patches; 2],
        support: &Support,
        round: &Round,
        earlier: Earlier,
        y: i32,
        row: &mut [Best],
    ) {
        let (width, height) = (earlier.size.width as i32, earlier.size.height as i32);
        let (Round { shift, jump, .. }, first) = (*round, y as u32 * row.len() as u32);
        for (x, out) in (0..).zip(row) {
            let probe = Probe::new(images, support, [x, y]);
            let known = |dx: i32, dy: i32| {
                let (x, y) = (
                    ((x >> shift) + dx).clamp(0, width - 1),
                    ((y >> shift) + dy).clamp(0, height - 1),
                );
                earlier.best[(y * width + x) as usize]
            };
            let mut best = if round.fresh == 0 { known(0, 0) } else { NOTHING };
            let mut tried = [best.flow; 5];
            for (i, [dx, dy]) in
                [[0, 0], [-jump, 0], [jump, 0], [0, -jump], [0, jump]].into_iter().enumerate()
            {
                // The very first round starts from no motion, not from an earlier run's matches.
                let flow = if round.fresh > shift { [0; 2] } else { known(dx, dy).flow };
                if !tried.contains(&flow) {
                    let [u, v] = wide(flow);
                    probe.offer([u << shift, v << shift], &mut best);
                }
                tried[i] = flow;
            }
            let mut bits = hash(round.seed ^ (first + x as u32));
            for radius in round.radii {
                let ([u, v], [du, dv]) = (wide(best.flow), random(bits, radius));
                probe.offer([u + du, v + dv], &mut best);
                bits = hash(bits);
            }
            *out = best;
        }
    }
}

/// The forward matches, trusted where the backward ones lead home to within `tolerance_px`.
pub fn check([forward, backward]: &[Vec<Best>; 2], tolerance_px: i32, field: &mut Field) {
    let (width, height) = (field.size().width as i32, field.size().height as i32);
    field.fill_pixels(|x, y| {
        let [u, v] = wide(forward[y * width as usize + x].flow);
        let (x, y) = (x as i32 + u, y as i32 + v);
        let [back_u, back_v] = wide(backward[(y * width + x) as usize].flow);
        // What leaves the image is matched with its border.
        let inside = x > 0 && y > 0 && x < width - 1 && y < height - 1;
        let home = (u + back_u).abs().max((v + back_v).abs()) <= tolerance_px;
        [u as f32, v as f32, f32::from(inside && home)]
    });
}

/// Where the coarser level is trusted, tries its five nearest vectors, then those around the best.
pub fn descend(images: &[Patches; 2], support: &Support, coarser: &Field, field: &mut Field) {
    field.fill_pixels(
        #[inline(always)]
        |x, y| {
            let (probe, mut best) =
                (Probe::new(images.each_ref(), support, [x as i32, y as i32]), NOTHING);
            let [u, v, trust] = coarser.get(x / 2, y / 2);
            if trust < 1.0 {
                return [2.0 * u, 2.0 * v, trust];
            }
            for [dx, dy] in [[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]] {
                let near = |at: usize, by: isize, len: usize| {
                    (at / 2).saturating_add_signed(by).min(len - 1)
                };
                let [u, v, _] = coarser
                    .get(near(x, dx, coarser.size().width), near(y, dy, coarser.size().height));
                probe.offer([2 * u as i32, 2 * v as i32], &mut best);
            }
            let [u, v] = wide(best.flow);
            for at in [0, 1, 2, 3, 5, 6, 7, 8] {
                probe.offer([u + at % 3 - 1, v + at / 3 - 1], &mut best);
            }
            [best.flow[0].into(), best.flow[1].into(), trust]
        },
    );
}

/// Moves each trusted vector, along each axis, to the lowest point of a quadric fitted to the 3x3
/// costs around it at half-pixel steps. `doubled` are the images at twice the size.
pub fn sub_pixel(doubled: &[Patches; 2], support: &Support, whole: &Field, field: &mut Field) {
    field.fill_pixels(
        #[inline(always)]
        |x, y| {
            let [u, v, trust] = whole.get(x, y);
            if trust < 1.0 {
                return [u, v, trust];
            }
            let (probe, mut c) =
                (Probe::new(doubled.each_ref(), support, [2 * x as i32, 2 * y as i32]), [0.0; 9]);
            for (at, cost) in (0..).zip(&mut c) {
                *cost = probe
                    .cost(probe.inside([2 * u as i32 + at % 3 - 1, 2 * v as i32 + at / 3 - 1]));
            }
            let lowest = |before: f32, middle: f32, after: f32| {
                let bend = (before + after - 2.0 * middle).max(1e-3);
                (0.25 * (before - after) / bend).clamp(-0.5, 0.5)
            };
            let du = lowest(c[0] + c[3] + c[6], c[1] + c[4] + c[7], c[2] + c[5] + c[8]);
            let dv = lowest(c[0] + c[1] + c[2], c[3] + c[4] + c[5], c[6] + c[7] + c[8]);
            [u + du, v + dv, trust]
        },
    );
}

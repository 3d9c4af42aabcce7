//! Filters of a field that keep to the first image's edges.

use super::Field;
use super::picture::Colour;
use crate::vision::flow::plan::{Company, Median};
use crate::vision::lanes::{Lanes, max, min, pick};

/// What is filled in has this share of its samples' total weight as its trust, so under 1.
const FILLED_TRUST: f32 = 0.039;
const OCCLUSION_FALLOFF: f32 = 5.0;

/// Distrusts a vector unless enough of the 7x7 samples around it are trusted and nearly the same.
pub fn drop_lonely(from: &Field, company: Company, field: &mut Field) {
    let Company { spacing, tolerance_px, fewest } = company;
    field.fill(
        #[inline(always)]
        |x, y| {
            let (u, v, mut count) = (from.load(0, x, y), from.load(1, x, y), Lanes::ZERO);
            for dy in -3..=3 {
                for dx in -3..=3 {
                    let (x, y) = (x + dx * spacing as isize, y + dy * spacing as isize);
                    let apart = (from.load(0, x, y) - u)
                        .zip(from.load(1, x, y) - v, |a, b| max(a.abs(), b.abs()));
                    count = count
                        + apart.zip(from.load(2, x, y), |apart, trust| {
                            pick(apart <= tolerance_px, trust, 0.0)
                        });
                }
            }
            [u, v, count.zip(from.load(2, x, y), |count, trust| pick(count >= fewest, trust, 0.0))]
        },
    );
}

/// From 1 for equal colours, down to a quarter at a distance of one over the root of `falloff`.
#[inline(always)]
fn affinity(colour: &Colour, own: &[Lanes; 3], falloff: f32, x: isize, y: isize) -> Lanes {
    let [r, g, b] = [
        colour.load(0, x, y) - own[0],
        colour.load(1, x, y) - own[1],
        colour.load(2, x, y) - own[2],
    ];
    ((r * r + g * g + b * b) * falloff + 1.0).map(|d| 1.0 / (d * d))
}

/// The least value with half of the weight at or below it.
#[inline(always)]
fn weighted_median(values: &[Lanes; 25], weights: &[Lanes; 25], half: Lanes) -> Lanes {
    let mut median = Lanes([f32::MAX; _]);
    for candidates in values.as_chunks::<5>().0 {
        let mut below = [Lanes::ZERO; 5];
        for (value, weight) in values.iter().zip(weights) {
            let (value, weight) = (std::hint::black_box(value), *weight);
            for (below, candidate) in below.iter_mut().zip(candidates) {
                let more = *below + weight;
                *below =
                    Lanes::from_fn(|l| pick(value.0[l] <= candidate.0[l], more.0[l], below.0[l]));
            }
        }
        for (below, candidate) in below.iter().zip(candidates) {
            median = Lanes::from_fn(|l| {
                min(pick(below.0[l] >= half.0[l], candidate.0[l], f32::MAX), median.0[l])
            });
        }
    }
    median
}

/// The median of 5x5 samples, weighted by their trust and their likeness in colour.
pub fn median(from: &Field, colour: &Colour, how: Median, field: &mut Field) {
    let spacing = how.spacing as isize;
    field.fill(
        #[inline(always)]
        |x, y| {
            let kept = [from.load(0, x, y), from.load(1, x, y), from.load(2, x, y)];
            if how.fills != 0 && kept[2].0.iter().all(|&trust| trust >= 1.0) {
                return kept;
            }
            let own = [colour.load(0, x, y), colour.load(1, x, y), colour.load(2, x, y)];
            let (mut values, mut weights, mut total) =
                ([[Lanes::ZERO; 25]; 2], [Lanes::ZERO; 25], Lanes::ZERO);
            for at in 0..25 {
                let at = std::hint::black_box(at);
                let (x, y) =
                    (x + (at as isize % 5 - 2) * spacing, y + (at as isize / 5 - 2) * spacing);
                (values[0][at], values[1][at]) = (from.load(0, x, y), from.load(1, x, y));
                weights[at] = from.load(2, x, y) * affinity(colour, &own, how.falloff, x, y);
                total = total + weights[at];
            }
            let mut trust = kept[2];
            let mut taken = total;
            if how.fills != 0 {
                let filled = total * FILLED_TRUST;
                taken = filled - trust;
                trust = taken.choose(filled, trust);
            }
            let u = taken.choose(weighted_median(&values[0], &weights, total * 0.5), kept[0]);
            let v = taken.choose(weighted_median(&values[1], &weights, total * 0.5), kept[1]);
            [u, v, trust]
        },
    );
}

/// Trusts a vector less where the flow converges, as it does where something is being covered.
pub fn judge(from: &Field, field: &mut Field) {
    field.fill(
        #[inline(always)]
        |x, y| {
            let across = from.load(0, x + 1, y) - from.load(0, x - 1, y);
            let down = from.load(1, x, y + 1) - from.load(1, x, y - 1);
            let closing = (across + down).map(|divergence| min(divergence, 0.0));
            let trust = closing.map(|closing| 1.0 / (1.0 + OCCLUSION_FALLOFF * closing * closing));
            [from.load(0, x, y), from.load(1, x, y), trust]
        },
    );
}

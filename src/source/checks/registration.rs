//! Whether depth lines up with colour: an outline in depth should fall on an edge in brightness.
//!
//! The outlines are projected with the calibration, and then scaled about the principal point and
//! shifted a little. Each trial gets a z-score: the sum of the edge strengths under the outlines,
//! over its standard deviation if they fell anywhere. The small shifts allow for depth that was
//! taken a moment after colour, so only a wrong scale is reported.

use crate::geometry::{Calibration, DepthCamera, Pose, Size};
use crate::image::{Image, RgbdImage};
use nalgebra::Point3;

/// The images are compared at about this width. The lengths below are in its pixels.
const WIDTH: usize = 160;
/// An outline is a step of this share of the nearer depth.
const MIN_STEP_SHARE: f64 = 0.08;
/// The two sides of an outline may have a hole of this many pixels between them.
const MAX_HOLE: usize = 7;
/// An edge is measured against the mean of this many pixels on each side of it.
const SURROUND: usize = 6;
const SHIFTS_X: [f32; 5] = [0.0, -2.0, 2.0, -4.0, 4.0];
const SHIFTS_Y: [f32; 3] = [0.0, -2.0, 2.0];
/// The scales are the powers of this, and those within one power of 1 count as the calibration's.
const SCALE_STEP: f32 = 1.05;
const SCALE_POWERS: std::ops::RangeInclusive<i32> = -12..=14;
/// The best of all trials reaches a z-score of about 6 by chance.
const MIN_SCORE: f32 = 8.0;
/// One fit is clearly better than another if its score is this many times as high.
const MIN_SCORE_RATIO: f32 = 1.4;

/// A pixel of depth on the nearer side of an outline.
struct Outline {
    pixel: [f64; 2],
    raw_depth: u16,
    /// 0 if depth steps along x, and 1 if along y.
    axis: usize,
}

struct FrameEdges {
    /// The edge strength along x and along y, which is zero on average.
    strength: [Image<f32>; 2],
    /// How many pixels of colour one of those spans.
    step: usize,
    outlines: Vec<Outline>,
}

pub(super) struct EdgeSamples(Vec<FrameEdges>);

/// An outline in the pixels of an edge image, relative to the principal point.
struct Projected<'a> {
    strength: &'a Image<f32>,
    centre: [f32; 2],
    offset: [f32; 2],
}

impl EdgeSamples {
    pub fn of(frames: &[RgbdImage]) -> Self {
        let edges = |frame: &RgbdImage| {
            let step = step_for(frame.size());
            let grey = shrunk(&frame.colour().to_grey(), step);
            let strength = [0, 1].map(|axis| edge_strength(&grey, axis));
            FrameEdges { strength, step, outlines: outlines(frame.depth()) }
        };
        // In much smaller images, the trials are too few pixels apart to tell anything.
        let is_large =
            |frame: &&RgbdImage| frame.size().width.max(frame.size().height) >= WIDTH / 2;
        Self(frames.iter().filter(is_large).map(edges).collect())
    }

    /// The scale at which the outlines fit, if they clearly fit better than as calibrated.
    pub fn mismatched_scale(&self, calibration: &Calibration) -> Option<f32> {
        let outlines = self.project(calibration);
        let mut as_calibrated = 0f32;
        let mut best = (0.0, 1.0);
        for power in SCALE_POWERS {
            let scale = SCALE_STEP.powi(power);
            let shifts = SHIFTS_X.into_iter().flat_map(|x| SHIFTS_Y.map(|y| [x, y]));
            let fit = shifts.map(|shift| score(&outlines, scale, shift)).fold(0.0, f32::max);
            if power.abs() <= 1 {
                as_calibrated = as_calibrated.max(fit);
            } else if fit > best.0 {
                best = (fit, scale);
            }
        }
        is_clearly_better(best.0, as_calibrated).then_some(best.1)
    }

    /// Whether the outlines clearly fit better with `one` calibration than with the `other`.
    pub fn clearly_prefer(&self, one: &Calibration, other: &Calibration) -> bool {
        let [one, other] = [one, other].map(|calibration| {
            let outlines = self.project(calibration);
            let scores = (-1..=1).map(|power| score(&outlines, SCALE_STEP.powi(power), [0.0; 2]));
            scores.fold(0.0, f32::max)
        });
        is_clearly_better(one, other)
    }

    fn project(&self, calibration: &Calibration) -> Vec<Projected<'_>> {
        let colour = calibration.colour;
        let depth = calibration.depth.unwrap_or(DepthCamera::new(colour, &Pose::identity()));
        let colour_from_depth = depth.colour_from_depth();
        let mut projected = Vec::new();
        for frame in &self.0 {
            let shrink = |at: f64| ((at + 0.5) / frame.step as f64 - 0.5) as f32;
            let centre = [colour.cx, colour.cy].map(shrink);
            for outline in &frame.outlines {
                let [x, y] = depth.intrinsics.unproject(outline.pixel);
                let depth_m = f64::from(outline.raw_depth) / calibration.depth_units_per_metre;
                let point = colour_from_depth * (Point3::new(x, y, 1.0) * depth_m);
                let [u, v] = colour.project([point.x / point.z, point.y / point.z]).map(shrink);
                let strength = &frame.strength[outline.axis];
                projected.push(Projected {
                    strength,
                    centre,
                    offset: [u - centre[0], v - centre[1]],
                });
            }
        }
        projected
    }
}

fn is_clearly_better(score: f32, other: f32) -> bool {
    score > MIN_SCORE && score > MIN_SCORE_RATIO * other
}

fn score(outlines: &[Projected<'_>], scale: f32, shift: [f32; 2]) -> f32 {
    let mut sum = 0.0;
    let mut squares = 1.0;
    for Projected { strength, centre, offset } in outlines {
        let [x, y] = [0, 1].map(|axis| centre[axis] + scale * offset[axis] + shift[axis] + 0.5);
        let Size { width, height } = strength.size();
        if (0.0..width as f32).contains(&x) && (0.0..height as f32).contains(&y) {
            let value = strength[[x as usize, y as usize]];
            sum += value;
            squares += value * value;
        }
    }
    sum / f32::sqrt(squares)
}

fn step_for(size: Size) -> usize {
    ((size.width.max(size.height) + WIDTH / 2) / WIDTH).clamp(1, size.width.min(size.height))
}

fn shrunk(grey: &Image<u8>, step: usize) -> Image<f32> {
    let Size { width, height } = grey.size();
    Image::from_fn(Size::new(width / step, height / step), |x, y| {
        let block = (0..step * step).map(|at| grey[[x * step + at % step, y * step + at / step]]);
        block.map(f32::from).sum::<f32>() / (step * step) as f32
    })
}

/// The root of the gradient along `axis`, so that no one edge dominates, less its local mean, so
/// that a textured region scores no more than a bare one.
fn edge_strength(grey: &Image<f32>, axis: usize) -> Image<f32> {
    let last = [grey.size().width, grey.size().height][axis] - 1;
    let moved = |mut pixel: [usize; 2], by: isize| {
        pixel[axis] = pixel[axis].saturating_add_signed(by).min(last);
        pixel
    };
    let gradient = Image::from_fn(grey.size(), |x, y| {
        (grey[moved([x, y], 1)] - grey[moved([x, y], -1)]).abs().sqrt()
    });
    Image::from_fn(grey.size(), |x, y| {
        let around =
            (-(SURROUND as isize)..=SURROUND as isize).map(|by| gradient[moved([x, y], by)]);
        gradient[[x, y]] - around.sum::<f32>() / (2 * SURROUND + 1) as f32
    })
}

fn outlines(depth: &Image<u16>) -> Vec<Outline> {
    let step = step_for(depth.size());
    let sides = [depth.size().width, depth.size().height];
    let mut outlines = Vec::new();
    for axis in [0, 1] {
        for across in (step / 2..sides[1 - axis]).step_by(step) {
            let pixel = |along: usize| if axis == 0 { [along, across] } else { [across, along] };
            let line = (step / 2..sides[axis]).step_by(step).map(|at| (at, depth[pixel(at)]));
            let measured: Vec<_> = line.filter(|(_, raw)| (1..u16::MAX).contains(raw)).collect();
            for two in measured.windows(2) {
                let [(before_at, before), (after_at, after)] = [two[0], two[1]];
                let hole = (after_at - before_at) / step - 1;
                // A slanted surface also steps across a hole.
                let min_step = MIN_STEP_SHARE * (1.0 + 0.25 * hole as f64);
                let raw_depth = before.min(after);
                if hole > MAX_HOLE
                    || f64::from(before.abs_diff(after)) < min_step * f64::from(raw_depth)
                {
                    continue;
                }
                let (at, outwards) =
                    if before < after { (before_at, 0.5) } else { (after_at, -0.5) };
                let mut pixel = pixel(at).map(|at| at as f64);
                pixel[axis] += outwards * step as f64;
                outlines.push(Outline { pixel, raw_depth, axis });
            }
        }
    }
    outlines
}

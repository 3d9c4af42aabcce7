//! The gain that evens out each frame's exposure and white balance.
//!
//! A place's logarithmic colour in a frame, plus that frame's logarithmic gain, should be the same in all.

use crate::geometry::{Pose, Rigid, Vec3};
use crate::vision::fusion::{Sample, Sampling};
use rustc_hash::FxHashMap;

/// The edge of the cubes whose mean colours are compared.
const PLACE_M: f32 = 0.12;
/// About this many samples across a frame are used, and a place needs so many of them.
const COLUMNS: usize = 160;
const MIN_SAMPLES: f32 = 8.0;
/// Levels outside these are noise, or clipped.
const USABLE_LEVELS: std::ops::RangeInclusive<u8> = 12..=245;
const ITERATIONS: usize = 100;
/// A place counts for less once it misses by this, as a highlight does.
const TOLERANCE: f32 = 0.1;

#[derive(Default)]
pub(crate) struct Exposures {
    places: FxHashMap<[i32; 3], usize>,
    /// For each frame, its places with their logarithmic colours.
    frames: Vec<Vec<(usize, Vec3)>>,
}

impl Exposures {
    pub fn add(&mut self, sampling: &Sampling, samples: &[Sample], world_from_camera: &Pose) {
        let (width, pose) = (sampling.grid.size().width, Rigid::from(*world_from_camera));
        let stride = width.div_ceil(COLUMNS);
        let mut sums = FxHashMap::<[i32; 3], (Vec3, f32)>::default();
        for (y, row) in samples.chunks(width).enumerate().step_by(stride) {
            for (x, sample) in row.iter().enumerate().step_by(stride) {
                if sample.depth > 0 && sample.colour.iter().all(|own| USABLE_LEVELS.contains(own)) {
                    let depth_m = f32::from(sample.depth) * sampling.model.unit_m();
                    let point = pose.apply(sampling.grid.unproject(x as f32, y as f32, depth_m));
                    let sum = sums
                        .entry(point.map(|at| (at / PLACE_M).floor() as i32).into())
                        .or_default();
                    *sum = (sum.0 + Vec3::from(sample.colour.map(f32::from)), sum.1 + 1.0);
                }
            }
        }
        let seen =
            sums.into_iter().filter(|own| own.1.1 >= MIN_SAMPLES).map(|(key, (sum, count))| {
                let next = self.places.len();
                (*self.places.entry(key).or_insert(next), (sum / count).map(f32::ln))
            });
        self.frames.push(seen.collect());
    }

    /// The factors on red, green and blue of each frame. Their geometric mean is 1.
    pub fn gains(&self) -> Vec<[f32; 3]> {
        let mut gains = vec![Vec3::zeros(); self.frames.len()];
        for _ in 0..ITERATIONS {
            let mut sums = vec![(Vec3::zeros(), 0.0); self.places.len()];
            for (frame, gain) in self.frames.iter().zip(&gains) {
                for &(place, colour) in frame {
                    sums[place] = (sums[place].0 + colour + gain, sums[place].1 + 1.0);
                }
            }
            for (frame, gain) in self.frames.iter().zip(&mut gains) {
                let (mut sum, mut weights) = (Vec3::zeros(), f32::MIN_POSITIVE);
                for &(place, colour) in frame.iter().filter(|own| sums[own.0].1 > 1.0) {
                    let miss = sums[place].0 / sums[place].1 - colour - *gain;
                    let weight = 1.0 / (1.0 + miss.norm_squared() / (TOLERANCE * TOLERANCE));
                    (sum, weights) = (sum + miss * weight, weights + weight);
                }
                *gain += sum / weights;
            }
        }
        let mean = gains.iter().sum::<Vec3>() / gains.len() as f32;
        gains.iter().map(|gain| (gain - mean).map(f32::exp).into()).collect()
    }
}

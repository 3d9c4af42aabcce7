//! SIFT on the CPU.

mod describe;
mod detect;
mod fit;

use super::{BUCKET_PX, CELL, SiftParams, SiftSettings};
use crate::geometry::Size;
use crate::util::parallel;
use crate::vision::device::Cpu;
use crate::vision::frame::{Descriptor, Keypoint, Layout};
use crate::vision::pyramid::Pyramid;
use crate::vision::simd::{AlignedFloats, LANES, Plane};
use bytemuck::Zeroable;
use describe::describe;
use detect::{Band, LAYERS, OctaveInput};
use fit::Extremum;
use std::cmp::Reverse;

/// The least and the most rows in one thread's band. Each also blurs the row above it and the row below.
const BAND_ROWS: [usize; 2] = [20, 60];

pub(crate) struct CpuSift {
    params: SiftParams,
    octaves: Vec<GaussianOctave>,
    /// Each bucket's strongest extremum, with its key. An empty bucket has the key 0.
    buckets: Vec<(u64, Keypoint)>,
    /// The chosen keys in order of priority, each with its bucket.
    candidates: Vec<(u64, usize)>,
    /// Each keypoint's packed position, its index in the frame, and its descriptor.
    described: Vec<(u32, usize, Descriptor)>,
}

/// An octave's [`LAYERS`], interleaved by rows of whole vectors.
struct GaussianOctave {
    size: Size,
    band_rows: usize,
    blurs: Vec<AlignedFloats>,
    bands: Vec<Band>,
}

impl GaussianOctave {
    fn new(size: Size) -> Self {
        let blurs = vec![AlignedFloats::ZERO; LAYERS * size.width.div_ceil(LANES) * size.height];
        let band_rows =
            (size.height / (2 * rayon::current_num_threads())).clamp(BAND_ROWS[0], BAND_ROWS[1]);
        let bands = (0..size.height.div_ceil(band_rows)).map(|_| Band::new(size)).collect();
        Self { size, band_rows, blurs, bands }
    }

    fn fill(&mut self, input: OctaveInput<'_>) {
        let band_len = self.blurs.len() / self.size.height * self.band_rows;
        let bands = self.blurs.chunks_mut(band_len).zip(&mut self.bands).enumerate();
        parallel::for_each(bands, 1, |(index, (blurs, band))| {
            band.run(input, index * self.band_rows, blurs)
        });
    }

    fn plane(&self, layer: usize) -> Plane<'_> {
        let row = self.size.width.next_multiple_of(LANES);
        let values = &bytemuck::cast_slice(&self.blurs)[(layer - 1) * row..];
        Plane { values, size: self.size, stride: LAYERS * row }
    }
}

impl CpuSift {
    pub fn new(layout: &Layout, settings: &SiftSettings) -> Self {
        let params = SiftParams::new(layout, settings);
        // Nothing has the most contrast that there is, so then no scale space is made.
        let octaves = params.octaves().iter().filter(|_| params.min_contrast < f32::MAX);
        Self {
            params,
            octaves: octaves.map(|octave| GaussianOctave::new(octave.size())).collect(),
            buckets: vec![(0, Keypoint::zeroed()); params.buckets().area()],
            candidates: Vec::with_capacity(params.buckets().area()),
            described: Vec::with_capacity(layout.max_keypoints),
        }
    }

    /// Fills these parts of a frame.
    pub fn run(
        &mut self,
        pyramid: &Pyramid<Cpu>,
        keypoints: &mut [Keypoint],
        descriptors: &mut [Descriptor],
        found: &mut Vec<Keypoint>,
    ) {
        let params = &self.params;
        let depth_m = &pyramid.depth_m;
        if self.octaves.is_empty() {
            return found.clear();
        }
        parallel::for_each(self.octaves.iter_mut().enumerate(), 1, |(octave, blurred)| {
            let image = &pyramid.intensity[params.octaves[octave].offset as usize..];
            blurred.fill(OctaveInput { params, octave, image, depth_m });
        });
        let bands = self.octaves.iter().flat_map(|octave| &octave.bands);
        for &(key, keypoint) in bands.flat_map(|band| &band.found) {
            let [column, row] = [keypoint.x, keypoint.y].map(|v| v as usize / BUCKET_PX);
            let bucket = &mut self.buckets[row * params.buckets().width + column];
            if key > bucket.0 {
                *bucket = (key, keypoint);
            }
        }
        self.choose();

        // Keypoints are described in order of position, so that neighbours find the blurs in the
        // cache.
        self.described.clear();
        let positions = self.candidates.iter().map(|&(key, _)| key as u32);
        self.described
            .extend(positions.zip(0..).map(|(position, slot)| (position, slot, [0; 128])));
        self.described.sort_unstable_by_key(|&(position, ..)| position);
        for (keypoint, &(_, bucket)) in keypoints.iter_mut().zip(&self.candidates) {
            *keypoint = self.buckets[bucket].1;
        }
        parallel::for_each(self.described.iter_mut(), 32, |(position, slot, descriptor)| {
            let extremum = Extremum::from_key((*position).into()).0;
            let plane = self.octaves[extremum.octave].plane(extremum.layer);
            *descriptor = describe(&self.params, &plane, extremum.octave, &keypoints[*slot]);
        });
        for &(_, slot, descriptor) in &self.described {
            descriptors[slot] = descriptor;
        }
        found.clear();
        found.extend(&keypoints[..self.candidates.len()]);
    }

    /// Clears the buckets' keys, and keeps the candidates of highest priority.
    fn choose(&mut self) {
        let Size { width, height } = self.params.buckets();
        let candidates = &mut self.candidates;
        candidates.clear();
        for top in (0..height).step_by(CELL) {
            for left in (0..width).step_by(CELL) {
                let first = candidates.len();
                for row in top..(top + CELL).min(height) {
                    let buckets = row * width + left..row * width + (left + CELL).min(width);
                    let keys = buckets.map(|at| (std::mem::take(&mut self.buckets[at].0), at));
                    candidates.extend(keys.filter(|&(key, _)| key != 0));
                }
                let cell = &mut candidates[first..];
                cell.sort_unstable_by_key(|&(key, _)| Reverse(key));
                for (rank, (key, _)) in cell.iter_mut().enumerate() {
                    let (extremum, contrast) = Extremum::from_key(*key);
                    *key = extremum.key(contrast / (rank + 1) as f32);
                }
            }
        }
        let kept = self.params.max_keypoints as usize;
        if candidates.len() > kept {
            candidates.select_nth_unstable_by_key(kept, |&(key, _)| Reverse(key));
            candidates.truncate(kept);
        }
        candidates.sort_unstable_by_key(|&(key, _)| Reverse(key));
    }
}

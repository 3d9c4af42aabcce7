//! SIFT on the CPU.

use super::describe::describe;
use super::detect::{Band, Input, LAYERS, Site};
use super::{BUCKET_PX, CELL, Plan, SiftSettings};
use crate::geometry::Size;
use crate::vision::device::Cpu;
use crate::vision::frame::{Descriptor, Frame, Keypoint, Layout};
use crate::vision::pyramid::Pyramid;
use crate::vision::simd::{AlignedFloats, LANES, Plane};
use bytemuck::Zeroable;
use rayon::prelude::*;
use std::cmp::Reverse;

/// Rows in a thread's share. Each band blurs two more.
const BAND_ROWS: usize = 40;

pub(crate) struct CpuSift {
    plan: Plan,
    octaves: Vec<Blurred>,
    /// Each bucket's strongest extremum, with its key, or else the key 0.
    buckets: Vec<(u64, Keypoint)>,
    /// Keys by priority, each with its bucket.
    candidates: Vec<(u64, usize)>,
    /// The place in each one's key, its index, and its descriptor.
    described: Vec<(u32, usize, Descriptor)>,
}

/// An octave's [`LAYERS`], interleaved by rows of whole vectors.
struct Blurred {
    size: Size,
    blurs: Vec<AlignedFloats>,
    bands: Vec<Band>,
}

impl Blurred {
    fn new(size: Size) -> Self {
        let blurs = vec![AlignedFloats::ZERO; LAYERS * size.width.div_ceil(LANES) * size.height];
        let bands = (0..size.height.div_ceil(BAND_ROWS)).map(|_| Band::new(size)).collect();
        Self { size, blurs, bands }
    }

    fn fill(&mut self, input: Input<'_>) {
        let band_len = self.blurs.len() / self.size.height * BAND_ROWS;
        let bands = self.blurs.par_chunks_mut(band_len).zip(&mut self.bands).enumerate();
        bands.for_each(|(index, (blurs, band))| band.run(input, index * BAND_ROWS, blurs));
    }

    fn plane(&self, layer: usize) -> Plane<'_> {
        let row = self.size.width.next_multiple_of(LANES);
        let values = &bytemuck::cast_slice(&self.blurs)[(layer - 1) * row..];
        Plane { values, size: self.size, stride: LAYERS * row }
    }
}

impl CpuSift {
    pub fn new(layout: &Layout, settings: &SiftSettings) -> Self {
        let plan = Plan::new(layout, settings);
        Self {
            plan,
            octaves: plan.octaves().iter().map(|octave| Blurred::new(octave.size())).collect(),
            buckets: vec![(0, Keypoint::zeroed()); plan.buckets().area()],
            candidates: Vec::with_capacity(plan.buckets().area()),
            described: Vec::with_capacity(layout.max_keypoints),
        }
    }

    /// Fills the frame's keypoints and descriptors.
    pub fn run(&mut self, pyramid: &Pyramid<Cpu>, frame: &mut Frame<Cpu>) {
        let (plan, depth_m) = (&self.plan, &pyramid.depth_m);
        self.octaves.par_iter_mut().enumerate().for_each(|(octave, blurred)| {
            let image = &pyramid.intensity[plan.octaves[octave].offset as usize..];
            blurred.fill(Input { plan, octave, image, depth_m });
        });
        let bands = self.octaves.iter().flat_map(|octave| &octave.bands);
        for &(key, keypoint) in bands.flat_map(|band| &band.found) {
            let [column, row] = [keypoint.x, keypoint.y].map(|v| v as usize / BUCKET_PX);
            let bucket = &mut self.buckets[row * plan.buckets().width + column];
            if key > bucket.0 {
                *bucket = (key, keypoint);
            }
        }
        self.choose();

        // In the order of their places, so that neighbours find the blurs in the cache.
        self.described.clear();
        let places = self.candidates.iter().map(|&(key, _)| key as u32);
        self.described.extend(places.zip(0..).map(|(place, slot)| (place, slot, [0; 128])));
        self.described.sort_unstable_by_key(|&(place, ..)| place);
        for (keypoint, &(_, bucket)) in frame.keypoints.iter_mut().zip(&self.candidates) {
            *keypoint = self.buckets[bucket].1;
        }
        self.described.par_iter_mut().with_min_len(32).for_each(|(place, slot, descriptor)| {
            let site = Site::from_key((*place).into()).0;
            let plane = self.octaves[site.octave].plane(site.layer);
            *descriptor = describe(&self.plan, &plane, site.octave, &frame.keypoints[*slot]);
        });
        for &(_, slot, descriptor) in &self.described {
            frame.descriptors[slot] = descriptor;
        }
        frame.found.clear();
        frame.found.extend(&frame.keypoints[..self.candidates.len()]);
    }

    /// Clears the buckets' keys, and keeps the candidates of highest priority.
    fn choose(&mut self) {
        let (Size { width, height }, candidates) = (self.plan.buckets(), &mut self.candidates);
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
                    let (site, contrast) = Site::from_key(*key);
                    *key = site.key(contrast / (rank + 1) as f32);
                }
            }
        }
        candidates.sort_unstable_by_key(|&(key, _)| Reverse(key));
        candidates.truncate(self.plan.max_keypoints as usize);
    }
}

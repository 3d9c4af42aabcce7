//! SIFT on the CPU.

use super::describe::describe;
use super::detect::{ScaleSpace, Site, blur_row, scan_row};
use super::{BLURS, BORDER, CELL, Plan, SiftSettings};
use crate::vision::device::Cpu;
use crate::vision::frame::{Frame, Layout};
use crate::vision::pyramid::Pyramid;
use rayon::prelude::*;
use std::cmp::Reverse;
use std::sync::atomic::AtomicU64;

pub(crate) struct CpuSift {
    plan: Plan,
    blurs: Vec<f32>,
    /// The key of each bucket's strongest extremum, or 0.
    buckets: Vec<AtomicU64>,
    /// Keys by priority.
    candidates: Vec<u64>,
}

impl CpuSift {
    pub fn new(layout: &Layout, settings: &SiftSettings) -> Self {
        let plan = Plan::new(layout, settings);
        Self {
            plan,
            blurs: vec![0.0; plan.blurs_len()],
            buckets: (0..plan.buckets().area()).map(|_| AtomicU64::new(0)).collect(),
            candidates: Vec::with_capacity(plan.buckets().area()),
        }
    }

    /// Fills the frame's keypoints and descriptors.
    pub fn run(&mut self, pyramid: &Pyramid<Cpu>, frame: &mut Frame<Cpu>) {
        let plan = &self.plan;
        for (index, octave) in plan.octaves().iter().enumerate() {
            let (size, image) = (octave.size(), &pyramid.intensity[octave.offset as usize..]);
            let rows = self.blurs[octave.blurs()].par_chunks_mut(BLURS * size.width).enumerate();
            rows.with_min_len(30).for_each(|(y, out)| blur_row(plan, image, size, y, out));
            let space = ScaleSpace { plan, blurs: &self.blurs, depth_m: &pyramid.depth_m };
            let rows = (BORDER..size.height.saturating_sub(BORDER)).into_par_iter();
            rows.with_min_len(30).for_each(|y| scan_row(&space, index, y, &self.buckets));
        }
        self.choose();

        let space = ScaleSpace { plan: &self.plan, blurs: &self.blurs, depth_m: &pyramid.depth_m };
        let slots = frame.keypoints.par_iter_mut().zip(&mut frame.descriptors);
        slots.zip(&self.candidates).with_min_len(64).for_each(|((keypoint, descriptor), &key)| {
            let site = Site::from_key(key).0;
            *keypoint = space.fit(site).expect("a candidate has passed this fit before");
            *descriptor = describe(&space, site, keypoint);
        });
        frame.found.clear();
        frame.found.extend(&frame.keypoints[..self.candidates.len()]);
    }

    /// Empties the buckets, and keeps the candidates of highest priority.
    fn choose(&mut self) {
        let buckets = self.plan.buckets();
        self.candidates.clear();
        for top in (0..buckets.height).step_by(CELL) {
            for left in (0..buckets.width).step_by(CELL) {
                let first = self.candidates.len();
                for row in self.buckets.chunks_mut(buckets.width).skip(top).take(CELL) {
                    let keys =
                        row[left..].iter_mut().take(CELL).map(|key| std::mem::take(key.get_mut()));
                    self.candidates.extend(keys.filter(|&key| key != 0));
                }
                let cell = &mut self.candidates[first..];
                cell.sort_unstable_by_key(|&key| Reverse(key));
                for (rank, key) in cell.iter_mut().enumerate() {
                    let (site, contrast) = Site::from_key(*key);
                    *key = site.key(contrast / (rank + 1) as f32);
                }
            }
        }
        self.candidates.sort_unstable_by_key(|&key| Reverse(key));
        self.candidates.truncate(self.plan.max_keypoints as usize);
    }
}

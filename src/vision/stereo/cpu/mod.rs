//! Semi-global matching on the CPU.
//!
//! A pixel's costs lie side by side, and are worked on [`LANES`] at a time. The paths from above
//! and those from below are one task each; all else is shared out by rows.

mod cost;
mod filter;
mod paths;
mod refine;
mod winner;

use super::{HOLE, LANES, Plan, Sgm};
use crate::vision::device::{Result, vectorised};
use rayon::prelude::*;

/// Rows in a thread's smallest share.
const BAND: usize = 8;

type Lanes = [u8; LANES];

/// Lane by lane, in the form that the compiler turns into vector instructions.
#[inline(always)]
fn lanes<T: Copy + Default>(mut lane: impl FnMut(usize) -> T) -> [T; LANES] {
    let mut out = [T::default(); LANES];
    for (index, out) in out.iter_mut().enumerate() {
        *out = lane(index);
    }
    out
}

#[inline(always)]
fn lanes_at(bytes: &[u8], start: usize) -> Lanes {
    *bytes[start..].first_chunk().expect("rows are padded to whole vectors")
}

pub(crate) struct CpuSgm {
    plan: Plan,
    pair: [Vec<u8>; 2],
    costs: Vec<Lanes>,
    /// What the paths from above add to the costs, and what those from below do.
    added: [Vec<Lanes>; 2],
    disparities: Vec<u16>,
    /// The input of whichever filter is running, and at last the depths.
    spare: Vec<u16>,
    regions: filter::Regions,
    constraints: refine::Constraints,
}

impl CpuSgm {
    pub fn new(plan: &Plan) -> Self {
        let (area, volume) = (plan.size().area(), || bytemuck::zeroed_vec(plan.cells() / LANES));
        Self {
            plan: *plan,
            pair: [vec![0; area], vec![0; area]],
            costs: volume(),
            added: [volume(), volume()],
            disparities: vec![HOLE; area],
            spare: vec![0; area],
            regions: filter::Regions::default(),
            constraints: refine::Constraints::new(plan.size()),
        }
    }
}

impl Sgm for CpuSgm {
    fn upload(&mut self, pair: [&[u8]; 2]) -> Result<()> {
        self.pair.iter_mut().zip(pair).for_each(|(own, given)| own.copy_from_slice(given));
        Ok(())
    }

    fn solve(&mut self) -> Result<()> {
        let Self { plan, pair, costs, added: [above, below], disparities, spare, .. } = self;
        let (pair, width) = ([&pair[0][..], &pair[1][..]], plan.size().width);
        cost::fill(plan, pair, above, costs);
        let walker = paths::Walker::new(plan, pair[0], costs);
        rayon::join(|| walker.sweep(true, above), || walker.sweep(false, below));
        let row_len = costs.len() / plan.size().height;
        disparities.par_chunks_mut(width).enumerate().with_min_len(BAND).for_each_init(
            || (vec![[0; LANES]; row_len], winner::Ballot::new(plan)),
            |(across, ballot), (y, out)| {
                walker.cross(y, across);
                let [costs, above, below] =
                    [&*costs, above, below].map(|volume| &volume[y * row_len..][..row_len]);
                winner::choose_row(plan, costs, [above, below, across], ballot, out);
            },
        );
        if plan.median != 0 {
            std::mem::swap(disparities, spare);
            filter::median(plan.size(), spare, disparities);
        }
        self.regions.remove_speckles(plan, disparities);
        self.constraints.refine(plan, pair, disparities);
        if plan.fill != 0 {
            filter::fill(plan.size(), disparities);
        }
        Ok(())
    }

    fn disparities(&mut self) -> Result<&[u16]> {
        Ok(&self.disparities)
    }

    fn depths(&mut self, depth_of_step: f32) -> Result<&[u16]> {
        to_depth(&self.disparities, depth_of_step, &mut self.spare);
        Ok(&self.spare)
    }
}

vectorised! {
    fn to_depth(disparities: &[u16], depth_of_step: f32, depths: &mut [u16]) {
        for (depth, &steps) in depths.iter_mut().zip(disparities) {
            let raw = depth_of_step / f32::from(steps) + 0.5;
            *depth = if steps != HOLE && raw < 65535.0 { raw as u16 } else { 0 };
        }
    }
}

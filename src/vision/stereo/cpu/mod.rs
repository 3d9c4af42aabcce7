//! Semi-global matching on the CPU.
//!
//! A pixel's costs lie side by side, and are processed [`CHUNK`] at a time. The downward paths and
//! the upward paths are one task each. All other work is split by rows.

mod cost;
mod filter;
mod layout;
mod paths;
mod refine;
mod winner;

use super::{CHUNK, HOLE, Sgm, SgmParams};
use crate::util::parallel;
use crate::vision::device::Result;
use crate::vision::simd::on_simd;
use layout::{BAND, Chunk};

pub(crate) struct CpuSgm {
    params: SgmParams,
    pair: [Vec<u8>; 2],
    costs: Vec<Chunk>,
    /// What the downward paths add to the costs, and what the upward paths add.
    added: [Vec<Chunk>; 2],
    disparities: Vec<u16>,
    /// The input of whichever filter is running, and finally the depths.
    spare: Vec<u16>,
    regions: filter::Regions,
    constraints: refine::Constraints,
}

impl CpuSgm {
    pub fn new(params: &SgmParams) -> Self {
        let area = params.size().area();
        let volume = || bytemuck::zeroed_vec(params.cells() / CHUNK);
        Self {
            params: *params,
            pair: [vec![0; area], vec![0; area]],
            costs: volume(),
            added: [volume(), volume()],
            disparities: vec![HOLE; area],
            spare: vec![0; area],
            regions: filter::Regions::default(),
            constraints: refine::Constraints::new(params.size()),
        }
    }
}

impl Sgm for CpuSgm {
    fn upload(&mut self, pair: [&[u8]; 2]) -> Result<()> {
        self.pair.iter_mut().zip(pair).for_each(|(own, given)| own.copy_from_slice(given));
        Ok(())
    }

    fn solve(&mut self) -> Result<()> {
        let Self { params, pair, costs, added: [above, below], disparities, spare, .. } = self;
        let pair = [&pair[0][..], &pair[1][..]];
        let width = params.size().width;
        cost::fill(params, pair, above, costs);
        let aggregator = paths::Aggregator::new(params, pair[0], costs);
        parallel::join(|| aggregator.vertical(true, above), || aggregator.vertical(false, below));
        let row_len = costs.len() / params.size().height;
        parallel::for_each_with(
            disparities.chunks_mut(width).enumerate(),
            BAND,
            || (vec![[0; CHUNK]; row_len], winner::WinnerSearch::new(params)),
            |(across, winners), (y, out)| {
                aggregator.horizontal(y, across);
                let [costs, above, below] =
                    [&*costs, above, below].map(|volume| &volume[y * row_len..][..row_len]);
                winners.choose_row(params, costs, [above, below, across], out);
            },
        );
        if params.median != 0 {
            std::mem::swap(disparities, spare);
            filter::median(params.size(), spare, disparities);
        }
        self.regions.remove_speckles(params, disparities);
        self.constraints.refine(params, pair, disparities);
        if params.fill != 0 {
            filter::fill(params.size(), disparities);
        }
        Ok(())
    }

    fn disparities(&mut self) -> Result<&[u16]> {
        Ok(&self.disparities)
    }

    fn depths(&mut self, depth_at_one_step: f32) -> Result<&[u16]> {
        to_depth(&self.disparities, depth_at_one_step, &mut self.spare);
        Ok(&self.spare)
    }
}

fn to_depth(disparities: &[u16], depth_at_one_step: f32, depths: &mut [u16]) {
    on_simd!(_simd => for (depth, &steps) in depths.iter_mut().zip(disparities) {
        let raw = depth_at_one_step / f32::from(steps) + 0.5;
        *depth = if steps != HOLE && raw < 65535.0 { raw as u16 } else { 0 };
    })
}

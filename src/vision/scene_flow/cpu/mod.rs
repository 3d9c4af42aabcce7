//! Scene flow on the CPU, and the reference for the kernels.

mod bands;
mod filter;
mod finish;
mod grid;
mod guide;
mod iterate;
mod prepare;
mod warp;

use super::params::{LevelParams, level_params};
use super::{Effort, FlowSolver, FlowVector, Guide, Hints, SceneFlowSettings, Shares, Tally};
use crate::geometry::{NoiseSettings, Pose, Rigid};
use crate::util::parallel;
use crate::vision::cells::Cells;
use crate::vision::device::{Cpu, Result};
use crate::vision::pyramid::{Level, Pyramid};
use bands::Bands;
use grid::{Grid, for_rows};
use iterate::{Dual, Primal, PrimalDual};
use parking_lot::Mutex;
use prepare::{LevelImages, Links, SourceGrid, TargetPixel};
use warp::{FlowGrid, Terms, WarpInput};

/// One level's buffers, with a method for each kernel.
pub(super) struct SceneFlowLayer {
    pub params: LevelParams,
    pub source: SourceGrid,
    pub links: Links,
    pub target_pixels: Vec<TargetPixel>,
    pub flow: FlowGrid,
    pub terms: Terms,
    pub primal: Primal,
    pub dual: Dual,
    pub gain: f32,
    bands: Option<Bands>,
}

impl SceneFlowLayer {
    pub fn new(params: LevelParams) -> Self {
        let size = params.size();
        Self {
            params,
            source: Grid::zeroed(size),
            links: Grid::zeroed(size),
            target_pixels: vec![[0.0; 8]; size.area()],
            flow: Grid::zeroed(size),
            terms: Grid::zeroed(size),
            primal: Grid::zeroed(size),
            dual: Grid::zeroed(size),
            gain: 1.0,
            bands: Bands::for_pool(size),
        }
    }

    pub fn prepare(
        &mut self,
        from: &Pyramid<Cpu>,
        to: &Pyramid<Cpu>,
        seed: &Rigid,
        is_depth_alone: bool,
    ) {
        let params = &self.params;
        let size = params.size();
        let [from, to] = [from, to].map(|pyramid| LevelImages {
            intensity: &pyramid.intensity[params.range()],
            depth_m: &pyramid.depth_m[params.range()],
        });
        self.source
            .for_rows(|y, row| prepare::source_row(params, from, seed, is_depth_alone, y, row));
        self.links.for_rows(|y, row| prepare::links_row(params, from, y, row));
        for_rows(&mut self.target_pixels, size.width, size, |y, row| {
            prepare::target_row(params, to, y, row)
        });
    }

    /// Upsamples the coarser level's solution, or starts from the seed alone, and measures the
    /// gain.
    pub fn start(&mut self, coarser: Option<&Self>) {
        if let Some(coarser) = coarser {
            self.flow.for_rows(|y, row| {
                filter::upsample_flow_row(&coarser.flow, &coarser.source, &self.source, y, row)
            });
            self.dual.for_rows(|y, row| filter::upsample_dual_row(&coarser.dual, y, row));
        } else {
            self.flow.clear();
            self.dual.clear();
        }
        self.gain = warp::exposure_gain(coarser.unwrap_or(self).warp_input());
    }

    /// Initialises the flow from optical flow that is `shift` levels finer.
    pub fn apply_guide(&mut self, guide_px: &[[f32; 2]], width: usize, shift: usize) {
        guide::apply(guide_px, width, shift, &self.source, &self.target_pixels, &mut self.flow);
    }

    fn warp_input(&self) -> WarpInput<'_> {
        let Self { params, source, links, target_pixels, flow, gain, .. } = self;
        WarpInput { params, source, links, target_pixels, flow, gain: *gain }
    }

    pub fn linearise(&mut self) {
        let Self { params, source, links, target_pixels, flow, terms, primal, gain, .. } = self;
        let input = WarpInput { params, source, links, target_pixels, flow, gain: *gain };
        terms.for_rows(|y, row| warp::linearise_row(input, y, row));
        primal.for_rows(|y, row| {
            for (primal, flow) in row.iter_mut().zip(flow.row(y)) {
                primal[..3].copy_from_slice(flow);
                primal[3..].copy_from_slice(flow);
            }
        });
    }

    pub fn iterate(&mut self, iterations: usize) {
        let solver = PrimalDual { params: &self.params, links: &self.links, terms: &self.terms };
        let grids = (&mut self.primal, &mut self.dual);
        match &mut self.bands {
            Some(bands) => bands.iterate(solver, grids, iterations),
            None => solver.iterate(grids, 0, 0..self.params.size().height, iterations),
        }
        self.primal.for_rows(|y, row| filter::limit_row(self.flow.row(y), row));
    }

    pub fn median(&mut self) {
        let Self { source, terms, primal, flow, .. } = self;
        flow.for_rows(|y, row| filter::median_row(source, terms, primal, y, row));
    }

    pub(super) fn finish(&self, still: &Cells, out: &mut [FlowVector]) -> Tally {
        let total = Mutex::new(Tally::default());
        let input = self.warp_input();
        let size = self.params.size();
        for_rows(&mut out[..size.area()], size.width, size, |y, row| {
            let (own, mut total) = (finish::finish_row(input, still, y, row), total.lock());
            total.moving += own.moving;
            total.untracked += own.untracked;
            total.known_still += own.known_still;
            total.contradicted += own.contradicted;
        });
        total.into_inner()
    }
}

/// The CPU's [`FlowSolver`].
pub(crate) struct CpuFlow {
    /// The levels that are solved, finest first.
    layers: Vec<SceneFlowLayer>,
    finest: usize,
    settings: SceneFlowSettings,
}

impl FlowSolver<Cpu> for CpuFlow {
    fn new(
        _: &Cpu,
        levels: &[Level],
        finest: usize,
        settings: &SceneFlowSettings,
        noise: &NoiseSettings,
    ) -> Result<Self> {
        let layers = level_params(levels, finest, settings, noise)
            .into_iter()
            .map(SceneFlowLayer::new)
            .collect();
        Ok(Self { layers, finest, settings: *settings })
    }

    fn solve_from(
        &mut self,
        [from, to]: [&Pyramid<Cpu>; 2],
        to_from_from: &Pose,
        hints: &Hints,
        effort: Effort<'_>,
        out: &mut Vec<FlowVector>,
    ) -> Result<Shares> {
        let (guide, schedule) =
            (effort.guide(), effort.schedule(&self.settings, self.layers.len()));
        let guide_px: Vec<_> = guide.iter().flat_map(Guide::vectors_px).collect();
        let seed = Rigid::from(*to_from_from);
        let prepare =
            |layer: &mut SceneFlowLayer| layer.prepare(from, to, &seed, hints.is_depth_alone);
        let solve = |index: usize, layer: &mut SceneFlowLayer, coarser: Option<&SceneFlowLayer>| {
            layer.start(coarser);
            if let Some(Guide { flow, level }) = guide
                && let Some(shift) = (self.finest + index).checked_sub(level)
            {
                layer.apply_guide(&guide_px, flow.vectors_px.size().width, shift);
            }
            let [warps, iterations] = schedule[index];
            for _ in 0..warps {
                layer.linearise();
                layer.iterate(iterations);
                layer.median();
            }
        };
        let (finest, others) =
            self.layers[..schedule.len()].split_first_mut().expect("a solver has a level");
        // The coarser levels leave most threads idle, so the finest is prepared meanwhile.
        let solve_others = || {
            let mut coarser = None;
            for (index, layer) in others.iter_mut().enumerate().rev() {
                prepare(layer);
                solve(index + 1, layer, coarser);
                coarser = Some(&*layer);
            }
        };
        parallel::join(solve_others, || prepare(finest));
        solve(0, finest, others.first());
        Ok(self.layers[0].finish(&hints.still, out).shares(self.layers[0].params.size()))
    }
}

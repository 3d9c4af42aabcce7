//! Scene flow on the CPU, and the reference for the kernels.

mod filter;
mod finish;
mod grid;
mod guide;
mod iterate;
mod prepare;
mod warp;

use super::plan::{Stage, stages};
use super::{FlowSolver, FlowVector, Guide, SceneFlowSettings};
use crate::geometry::{NoiseSettings, Pose, Rigid};
use crate::vision::device::{Cpu, Result};
use crate::vision::pyramid::{Level, Pyramid};
use grid::{Grid, for_rows};
use iterate::{Dual, Primal, Problem};
use prepare::{Frame, Links, Source, Texel};
use std::sync::atomic::{AtomicU32, Ordering};
use warp::{Flow, Scene, Terms};

/// One level's scratch, with a method for each kernel.
pub(super) struct Layer {
    pub stage: Stage,
    pub source: Source,
    pub links: Links,
    pub texels: Vec<Texel>,
    pub flow: Flow,
    pub terms: Terms,
    pub primal: Primal,
    pub dual: Dual,
    pub gain: f32,
}

impl Layer {
    pub fn new(stage: Stage) -> Self {
        let size = stage.size();
        Self {
            stage,
            source: Grid::zeroed(size),
            links: Grid::zeroed(size),
            texels: vec![[0.0; 8]; size.area()],
            flow: Grid::zeroed(size),
            terms: Grid::zeroed(size),
            primal: Grid::zeroed(size),
            dual: Grid::zeroed(size),
            gain: 1.0,
        }
    }

    pub fn prepare(&mut self, from: &Pyramid<Cpu>, to: &Pyramid<Cpu>, seed: &Rigid) {
        let (stage, size) = (&self.stage, self.stage.size());
        let [from, to] = [from, to].map(|pyramid| Frame {
            intensity: &pyramid.intensity[stage.range()],
            depth_m: &pyramid.depth_m[stage.range()],
        });
        self.source.for_rows(|y, row| prepare::source_row(stage, from, seed, y, row));
        self.links.for_rows(|y, row| prepare::links_row(stage, from, y, row));
        for_rows(&mut self.texels, size.width, size, |y, row| {
            prepare::texel_row(stage, to, y, row)
        });
    }

    /// Takes over the coarser level's answer, or starts from the seed alone.
    pub fn start(&mut self, coarser: Option<&Self>) {
        if let Some(coarser) = coarser {
            self.flow.for_rows(|y, row| filter::upsample_flow_row(coarser, &self.source, y, row));
            self.dual.for_rows(|y, row| filter::upsample_dual_row(coarser, y, row));
        } else {
            self.flow.clear();
            self.dual.clear();
        }
        self.gain = warp::exposure_gain(coarser.unwrap_or(self));
    }

    pub fn linearise(&mut self) {
        let Self { stage, source, links, texels, flow, terms, primal, gain, .. } = self;
        let scene = Scene { stage, source, links, texels, flow, gain: *gain };
        terms.for_rows(|y, row| warp::linearise_row(scene, y, row));
        primal.for_rows(|y, row| {
            for (primal, flow) in row.iter_mut().zip(flow.row(y)) {
                primal[..3].copy_from_slice(flow);
                primal[3..].copy_from_slice(flow);
            }
        });
    }

    pub fn iterate(&mut self, iterations: usize) {
        let problem = Problem { stage: &self.stage, links: &self.links, terms: &self.terms };
        problem.iterate(&mut self.primal, &mut self.dual, iterations);
        self.primal.for_rows(|y, row| filter::limit_row(self.flow.row(y), row));
    }

    pub fn median(&mut self) {
        let Self { source, terms, primal, flow, .. } = self;
        flow.for_rows(|y, row| filter::median_row(source, terms, primal, y, row));
    }

    /// Returns how many pixels are stranded.
    pub fn finish(&mut self, out: &mut [FlowVector]) -> u32 {
        let stranded = AtomicU32::new(0);
        let Self { stage, source, links, texels, flow, gain, .. } = self;
        let (scene, size) =
            (Scene { stage, source, links, texels, flow, gain: *gain }, stage.size());
        for_rows(&mut out[..size.area()], size.width, size, |y, row| {
            stranded.fetch_add(finish::finish_row(scene, y, row), Ordering::Relaxed);
        });
        stranded.into_inner()
    }
}

/// The CPU's [`FlowSolver`].
pub(crate) struct CpuFlow {
    /// Finest first.
    layers: Vec<Layer>,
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
        let layers = stages(levels, finest, settings, noise).into_iter().map(Layer::new).collect();
        Ok(Self { layers, finest, settings: *settings })
    }

    fn solve_from(
        &mut self,
        from: &Pyramid<Cpu>,
        to: &Pyramid<Cpu>,
        to_from_from: &Pose,
        guide: Option<Guide<'_>>,
        out: &mut Vec<FlowVector>,
    ) -> Result<f32> {
        let guide_px: Vec<_> = guide.iter().flat_map(Guide::vectors_px).collect();
        let (seed, mut coarser) = (Rigid::from(*to_from_from), None);
        for (index, layer) in self.layers.iter_mut().enumerate().rev() {
            layer.prepare(from, to, &seed);
            layer.start(coarser);
            if let Some(Guide { flow, level }) = guide
                && let Some(shift) = (self.finest + index).checked_sub(level)
            {
                layer.adopt(&guide_px, flow.vectors_px.size().width, shift);
            }
            for _ in 0..self.settings.warps {
                layer.linearise();
                layer.iterate(self.settings.iterations);
                layer.median();
            }
            coarser = Some(layer);
        }
        Ok(self.layers[0].finish(out) as f32 / self.layers[0].stage.size().area() as f32)
    }
}

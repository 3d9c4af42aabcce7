//! Optical flow on the CPU, and the reference for the kernels.

mod filter;
mod images;
mod linearise;
pub(super) mod planes;
mod relax;
pub(super) mod search;

use super::plan::{FlowPlan, Step};
use super::solver::{FindFlow, Input};
use crate::geometry::Size;
use crate::util::parallel;
use crate::vision::device::{Cpu, Result};
use crate::vision::flow::Flow;
use images::Patches;
use linearise::{DataTerms, Gradients, InterleavedColour, Priors, Warped, WarpedMatches};
use planes::{Colour, Field, Planes};
use relax::Energy;
use search::{BestMatch, PreviousRound};
use std::mem::swap;

/// An initial vector that is longer than this on some axis counts as unknown.
const MAX_INITIAL_PX: f32 = 16384.0;

/// The buffers of one pyramid level. Those that no step uses at this level are empty.
pub(super) struct FlowLayer {
    pub colour: [Colour; 2],
    pub patches: [Patches; 2],
    /// The matches from the first image to the second, and those back.
    pub best: [Vec<BestMatch>; 2],
    next_best: [Vec<BestMatch>; 2],
    pub field: Field,
    spare: Field,
    interleaved: InterleavedColour,
    warped: Warped,
    gradients: Gradients,
    pub data_terms: DataTerms,
    pub priors: Priors,
}

impl FlowLayer {
    fn new(plan: &FlowPlan, level: usize) -> Self {
        let size_for = |uses_it: fn(&Step) -> bool| {
            if plan.has(level, uses_it) { plan.sizes[level] } else { Size::new(0, 0) }
        };
        let described = size_for(|step| matches!(step, Step::Describe));
        let searched = size_for(|step| matches!(step, Step::Search(_)));
        let filtered = size_for(|step| matches!(step, Step::Median(_)));
        let refined = size_for(|step| matches!(step, Step::Linearise));
        // On the doubled image a patch covers as much as on the finest level.
        let spacing = 1 + usize::from(plan.has(level, |step| matches!(step, Step::Double)));
        let best = || [(); 2].map(|()| bytemuck::zeroed_vec(searched.area()));
        Self {
            colour: [plan.sizes[level]; 2].map(Planes::zeroed),
            patches: [(); 2].map(|()| Patches::zeroed(described, spacing)),
            best: best(),
            next_best: best(),
            field: Planes::zeroed(filtered),
            spare: Planes::zeroed(filtered),
            interleaved: InterleavedColour::zeroed(refined),
            warped: Planes::zeroed(refined),
            gradients: Planes::zeroed(refined),
            data_terms: Planes::zeroed(refined),
            priors: Planes::zeroed(refined),
        }
    }

    /// Lets `work` write the spare field, and then swaps that with the current one.
    fn filter(&mut self, work: impl FnOnce(&Self, &mut Field)) {
        let mut out = std::mem::replace(&mut self.spare, Planes::zeroed(Size::new(0, 0)));
        work(self, &mut out);
        self.spare = std::mem::replace(&mut self.field, out);
    }
}

/// The CPU's [`FindFlow`].
pub(crate) struct CpuOpticalFlow {
    plan: FlowPlan,
    pub(super) layers: Vec<FlowLayer>,
    guide: Field,
}

impl CpuOpticalFlow {
    pub(super) fn step(&mut self, level: usize, step: Step, input: Input<'_>) {
        let Self { plan, layers, guide } = self;
        let (finer, rest) = layers.split_at_mut(level);
        let (layer, coarser) = rest.split_first_mut().expect("the plan's levels have layers");
        let (support, weights) = (&plan.support, &plan.weights_at(level));
        match step {
            Step::Load => (0..2).for_each(|i| images::load(input.images[i], &mut layer.colour[i])),
            Step::Soften => {
                for colour in &mut layer.colour {
                    images::soften(colour, &mut layer.spare);
                    swap(colour, &mut layer.spare);
                }
            }
            Step::Halve => (0..2)
                .for_each(|i| images::halve(&finer[level - 1].colour[i], &mut layer.colour[i])),
            Step::Double => {
                (0..2).for_each(|i| images::double(&finer[0].colour[i], &mut layer.colour[i]))
            }
            Step::Describe => (0..2).for_each(|i| layer.patches[i].describe(&layer.colour[i])),
            Step::Search(round) => {
                let FlowLayer { patches, best, next_best, .. } = layer;
                for (i, out) in next_best.iter_mut().enumerate() {
                    let size = plan.sizes[level + round.shift as usize];
                    let best = if round.shift == 0 { &best[i] } else { &coarser[0].best[i] };
                    let previous = PreviousRound { best, size };
                    search::round([&patches[i], &patches[1 - i]], support, &round, previous, out);
                }
                swap(best, next_best);
            }
            Step::CrossCheck(tolerance_px) => {
                search::cross_check(&layer.best, tolerance_px, &mut layer.field)
            }
            Step::PreferSmooth => layer.filter(|layer, out| {
                let fields = [&layer.field, &coarser[0].field];
                search::prefer_smooth(&layer.patches, support, &layer.best[0], fields, out)
            }),
            Step::DropIsolated(test) => {
                layer.filter(|layer, out| filter::drop_isolated(&layer.field, test, out))
            }
            Step::Median(filter) => layer
                .filter(|layer, out| filter::median(&layer.field, &layer.colour[0], filter, out)),
            Step::UpsampleMatches => search::upsample_matches(
                &layer.patches,
                support,
                &coarser[0].field,
                &mut layer.field,
            ),
            Step::SubPixel => {
                let doubled = &coarser[coarser.len() - 1].patches;
                layer.filter(|layer, out| search::sub_pixel(doubled, support, &layer.field, out))
            }
            Step::LoadInitial => {
                layer.field.fill_pixels(|x, y| match input.initial.map(|f| f[[x, y]]) {
                    Some([u, v]) if u.abs() <= MAX_INITIAL_PX && v.abs() <= MAX_INITIAL_PX => {
                        [u, v, 1.0]
                    }
                    _ => [0.0; 3],
                })
            }
            Step::SaveGuide => linearise::downsample(&layer.field, 0, guide),
            Step::Initialise(is_guided) => match plan.guide.filter(|_| is_guided) {
                Some(guide_level) => {
                    linearise::downsample(guide, level - guide_level, &mut layer.field)
                }
                None => layer.field.fill_pixels(|_, _| [0.0; 3]),
            },
            Step::Upsample => linearise::upsample(&coarser[0].field, &mut layer.field),
            Step::Priors(is_guided) => {
                let FlowLayer { colour, spare, interleaved, warped, gradients, priors, .. } = layer;
                interleaved.copy_from(&colour[1]);
                let mut matches = None;
                if is_guided && let Some(guide_level) = plan.guide {
                    linearise::downsample(guide, level - guide_level, spare);
                    linearise::warp(&colour[0], interleaved, spare, warped, gradients);
                    matches = Some(WarpedMatches { field: spare, warped, gradients });
                }
                linearise::priors(&colour[0], matches, weights, priors);
            }
            Step::Linearise => {
                let FlowLayer { colour, field, interleaved, warped, gradients, data_terms, .. } =
                    layer;
                linearise::warp(&colour[0], interleaved, field, warped, gradients);
                linearise::data_terms(warped, gradients, field, weights.gradient_floor, data_terms);
            }
            Step::Relax(iterations) => {
                layer.filter(|FlowLayer { field, data_terms, priors, .. }, out| {
                    Energy { field, data_terms, priors, weights }.relax(iterations, out)
                })
            }
            Step::WeighOcclusion => {
                layer.filter(|layer, out| filter::weigh_occlusion(&layer.field, out))
            }
        }
    }

    fn finish(&self, out: &mut Flow) {
        let Size { width, height } = self.plan.size();
        let field = &self.layers[0].field;
        let matched = if self.plan.is_matched { self.plan.guide } else { None };
        let rows = out.vectors_px.pixels_mut().chunks_mut(width);
        let rows = rows.zip(out.confident.pixels_mut().chunks_mut(width));
        parallel::for_each(rows.enumerate(), 32, |(y, (vectors, confident))| {
            for (x, (vector, confident)) in vectors.iter_mut().zip(confident).enumerate() {
                let [u, v, _] = field.get(x, y);
                let is_inside = |at: f32, side: usize| at >= -0.5 && at <= side as f32 - 0.5;
                *vector = [u, v];
                *confident = is_inside(x as f32 + u, width)
                    && is_inside(y as f32 + v, height)
                    && matched.is_none_or(|guide_level| {
                        self.guide.get(x >> guide_level, y >> guide_level)[2] >= 1.0
                    });
            }
        });
    }
}

impl FindFlow<Cpu> for CpuOpticalFlow {
    fn new(_: &Cpu, plan: FlowPlan) -> Result<Self> {
        let layers = (0..plan.sizes.len()).map(|level| FlowLayer::new(&plan, level)).collect();
        let guide = Planes::zeroed(plan.guide.map_or(Size::new(0, 0), |level| plan.sizes[level]));
        Ok(Self { plan, layers, guide })
    }

    fn run(&mut self, input: Input<'_>, out: &mut Flow) -> Result<()> {
        for index in 0..self.plan.steps.len() {
            let (level, step) = self.plan.steps[index];
            self.step(level, step, input);
        }
        self.finish(out);
        Ok(())
    }
}

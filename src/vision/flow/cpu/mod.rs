//! Optical flow on the CPU, and the reference for the kernels.

mod filter;
mod linearise;
mod picture;
pub(super) mod planes;
mod relax;
pub(super) mod search;

use planes::Planes;
use search::Best;

use super::plan::{FlowPlan, Step};
use super::{FindFlow, Flow, Input};
use crate::geometry::Size;
use crate::vision::device::{Cpu, Result};
use crate::vision::lanes::Lanes;
use linearise::{Errors, Priors, Slopes, Texels, Warped};
use picture::{Colour, Patches};
use rayon::prelude::*;
use std::mem::swap;

/// A given vector that is longer than this on some axis counts as unknown.
const LONGEST_PX: f32 = 16384.0;

/// u, v, and how far they are trusted: 1 for a match, and less for what was filled in.
pub(super) type Field = Planes<3>;

/// One level's scratch. What no step uses there is empty.
pub(super) struct Layer {
    pub colour: [Colour; 2],
    pub patches: [Patches; 2],
    /// Forward and backward.
    pub best: [Vec<Best>; 2],
    next_best: [Vec<Best>; 2],
    pub field: Field,
    spare: Field,
    texels: Texels,
    warped: Warped,
    slopes: Slopes,
    pub errors: Errors,
    pub priors: Priors,
}

impl Layer {
    fn new(plan: &FlowPlan, level: usize) -> Self {
        let size_for = |is_user: fn(&Step) -> bool| {
            if plan.has(level, is_user) { plan.sizes[level] } else { Size::new(0, 0) }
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
            texels: Texels::zeroed(refined),
            warped: Planes::zeroed(refined),
            slopes: Planes::zeroed(refined),
            errors: Planes::zeroed(refined),
            priors: Planes::zeroed(refined),
        }
    }

    /// Replaces the field by what `work` makes of it.
    fn filter(&mut self, work: impl FnOnce(&Self, &mut Field)) {
        let mut out = std::mem::replace(&mut self.spare, Planes::zeroed(Size::new(0, 0)));
        work(self, &mut out);
        self.spare = std::mem::replace(&mut self.field, out);
    }
}

/// The CPU's [`FindFlow`].
pub(crate) struct CpuOpticalFlow {
    plan: FlowPlan,
    pub(super) layers: Vec<Layer>,
    guide: Field,
}

impl CpuOpticalFlow {
    pub(super) fn step(&mut self, level: usize, step: Step, input: Input<'_>) {
        let Self { plan, layers, guide } = self;
        let (finer, rest) = layers.split_at_mut(level);
        let (layer, coarser) = rest.split_first_mut().expect("the plan's levels have layers");
        let (support, weights) = (&plan.support, &plan.weights);
        match step {
            Step::Load => (0..2).for_each(|i| picture::load(input.images[i], &mut layer.colour[i])),
            Step::Halve => (0..2)
                .for_each(|i| picture::halve(&finer[level - 1].colour[i], &mut layer.colour[i])),
            Step::Double => {
                (0..2).for_each(|i| picture::double(&finer[0].colour[i], &mut layer.colour[i]))
            }
            Step::Describe => (0..2).for_each(|i| layer.patches[i].describe(&layer.colour[i])),
            Step::Search(round) => {
                let Layer { patches, best, next_best, .. } = layer;
                for (i, out) in next_best.iter_mut().enumerate() {
                    let size = plan.sizes[level + round.shift as usize];
                    let best = if round.shift == 0 { &best[i] } else { &coarser[0].best[i] };
                    let earlier = search::Earlier { best, size };
                    search::round([&patches[i], &patches[1 - i]], support, &round, earlier, out);
                }
                swap(best, next_best);
            }
            Step::Check(tolerance_px) => search::check(&layer.best, tolerance_px, &mut layer.field),
            Step::DropLonely(company) => {
                layer.filter(|layer, out| filter::drop_lonely(&layer.field, company, out))
            }
            Step::Median(how) => {
                layer.filter(|layer, out| filter::median(&layer.field, &layer.colour[0], how, out))
            }
            Step::Descend => {
                search::descend(&layer.patches, support, &coarser[0].field, &mut layer.field)
            }
            Step::SubPixel => {
                let doubled = &coarser[coarser.len() - 1].patches;
                layer.filter(|layer, out| search::sub_pixel(doubled, support, &layer.field, out))
            }
            Step::Given => layer.field.fill_pixels(|x, y| match input.initial.map(|f| f[[x, y]]) {
                Some([u, v]) if u.abs() <= LONGEST_PX && v.abs() <= LONGEST_PX => [u, v, 1.0],
                _ => [0.0; 3],
            }),
            Step::Keep => linearise::shrink(&layer.field, 0, guide),
            Step::Begin => match plan.guide {
                Some(own) => linearise::shrink(guide, level - own, &mut layer.field),
                None => layer.field.fill(|_, _| [Lanes::ZERO; 3]),
            },
            Step::Enlarge => linearise::enlarge(&coarser[0].field, &mut layer.field),
            Step::Weigh(is_guided) => {
                let Layer { colour, spare, texels, warped, slopes, priors, .. } = layer;
                texels.copy(&colour[1]);
                if let Some(own) = plan.guide.filter(|_| is_guided) {
                    linearise::shrink(guide, level - own, spare);
                    linearise::warp(&colour[0], texels, spare, warped, slopes);
                }
                let along = is_guided.then_some((&*spare, &*warped, &*slopes));
                linearise::priors(&colour[0], along, weights, priors);
            }
            Step::Linearise => {
                let Layer { colour, field, texels, warped, slopes, errors, .. } = layer;
                linearise::warp(&colour[0], texels, field, warped, slopes);
                linearise::errors(warped, slopes, field, errors);
            }
            Step::Relax(iterations) => layer.filter(|Layer { field, errors, priors, .. }, out| {
                relax::relax(relax::Problem { field, errors, priors, weights }, iterations, out)
            }),
            Step::Judge => layer.filter(|layer, out| filter::judge(&layer.field, out)),
        }
    }

    fn finish(&self, out: &mut Flow) {
        let (Size { width, height }, field) = (self.plan.size(), &self.layers[0].field);
        let matched = self.plan.guide.filter(|_| self.plan.is_matched);
        let rows = out.vectors_px.pixels_mut().par_chunks_mut(width);
        let rows = rows.zip(out.confident.pixels_mut().par_chunks_mut(width));
        rows.enumerate().with_min_len(32).for_each(|(y, (vectors, confident))| {
            for (x, (vector, confident)) in vectors.iter_mut().zip(confident).enumerate() {
                let [u, v, _] = field.get(x, y);
                let is_inside = |at: f32, side: usize| at >= -0.5 && at <= side as f32 - 0.5;
                *vector = [u, v];
                *confident = is_inside(x as f32 + u, width)
                    && is_inside(y as f32 + v, height)
                    && matched.is_none_or(|own| self.guide.get(x >> own, y >> own)[2] >= 1.0);
            }
        });
    }
}

impl FindFlow<Cpu> for CpuOpticalFlow {
    fn new(_: &Cpu, plan: FlowPlan) -> Result<Self> {
        let layers = (0..plan.sizes.len()).map(|level| Layer::new(&plan, level)).collect();
        let guide = Planes::zeroed(plan.guide.map_or(Size::new(0, 0), |level| plan.sizes[level]));
        Ok(Self { plan, layers, guide })
    }

    fn run(&mut self, input: Input<'_>, out: &mut Flow) -> Result<()> {
        // On one of the pool's threads, so that a step does not have to wake it first.
        rayon::scope(|_| {
            for index in 0..self.plan.steps.len() {
                let (level, step) = self.plan.steps[index];
                self.step(level, step, input);
            }
            self.finish(out);
        });
        Ok(())
    }
}

//! Alignment on the CPU, with one thread for each pair.

use super::sums::{SOURCE_INTENSITY, TARGET_INTENSITY};
use super::{
    Align, Alignment, DAMPING, Iteration, Model, Pixels, Problem, dense, have_matches, sparse,
};
use crate::geometry::exp;
use crate::util::parallel;
use crate::vision::device::{Cpu, Device, Result};
use crate::vision::frame::FrameView;
use bytemuck::Zeroable;
use nalgebra::Matrix6;

pub(crate) struct CpuAligner {
    model: Model,
    results: Vec<Alignment>,
}

impl Align<Cpu> for CpuAligner {
    fn new(_: &Cpu, model: &Model, capacity: usize) -> Result<Self> {
        Ok(Self { model: *model, results: vec![Alignment::zeroed(); capacity] })
    }

    fn run_beside<T>(
        &mut self,
        source: FrameView<'_, Cpu>,
        problems: &[Problem<'_, Cpu>],
        other_work: impl FnOnce() -> T,
    ) -> Result<(&[Alignment], T)> {
        let (model, have_matches) = (&self.model, have_matches(problems));
        let results = &mut self.results[..problems.len()];
        parallel::for_each(results.iter_mut().zip(problems), 1, |(state, problem)| {
            let views = [source, problem.target];
            let pixels = |iteration: Iteration| Pixels {
                texels: views.map(|FrameView { frame, .. }| match iteration.coarse {
                    1 => &frame.thumbnail[..],
                    _ => &frame.dense[..],
                }),
                masks: views.map(|view| &view.mask.pixels[..]),
                compares_intensity: model.compares_intensity(views),
            };
            let pixels = |iteration| (problem.dense > 0.0).then(|| pixels(iteration));
            *state = iterate(model, model.schedule(have_matches), problem, pixels);
        });
        Ok((results, other_work()))
    }
}

/// Aligns one pair by its matches alone, on this thread. That takes less time than a GPU's launch.
pub(crate) fn by_matches<D: Device>(model: &Model, problem: &Problem<'_, D>) -> Alignment {
    let schedule = model.schedule(have_matches(std::slice::from_ref(problem)));
    iterate(model, schedule, problem, |_| None)
}

/// Aligns one pair on this thread, with these thumbnails in place of its own images.
pub(crate) fn by_thumbnails<D: Device>(
    model: &Model,
    problem: &Problem<'_, D>,
    thumbnails: Pixels<'_>,
) -> Alignment {
    let coarse = model.schedule(false).filter(|iteration| iteration.coarse == 1);
    iterate(model, coarse, problem, |_| Some(thumbnails))
}

fn iterate<'a, D: Device>(
    model: &Model,
    schedule: impl Iterator<Item = Iteration>,
    problem: &Problem<'_, D>,
    pixels: impl Fn(Iteration) -> Option<Pixels<'a>>,
) -> Alignment {
    let mut state = Alignment::starting(problem);
    for iteration in schedule {
        state.sparse = sparse::sum(
            model,
            problem.correspondences,
            &problem.depth_noise,
            &state.target_from_source,
            iteration.inverse_squared_scale,
        );
        if let Some(pixels) = pixels(iteration) {
            state.dense = dense::sum(model, pixels, problem.depth_noise, &state, iteration);
        }
        gauss_newton_step(&mut state);
    }
    state
}

/// Solves the normal equations in `state`, and updates its pose and its gain.
fn gauss_newton_step(state: &mut Alignment) {
    state.linearised_at = state.target_from_source;
    let cost = state.sparse() + state.dense();
    if let Some(factor) = (cost.hessian + Matrix6::identity() * DAMPING).cholesky() {
        state.target_from_source = (exp(&-factor.solve(&cost.gradient)) * cost.at).into();
    }
    // The constant is a prior that keeps the gain near 1 when few pixels overlap.
    state.gain =
        (state.dense.0[TARGET_INTENSITY] + 100.0) / (state.dense.0[SOURCE_INTENSITY] + 100.0);
}

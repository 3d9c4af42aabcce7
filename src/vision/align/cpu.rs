//! Alignment on the CPU, with one thread for each pair.

use super::sums::{SOURCE_INTENSITY, TARGET_INTENSITY};
use super::{Align, Alignment, DAMPING, Model, Problem, dense, sparse};
use crate::geometry::exp;
use crate::vision::device::{Cpu, Result};
use crate::vision::frame::FrameView;
use bytemuck::Zeroable;
use nalgebra::Matrix6;
use rayon::prelude::*;

pub(crate) struct CpuAligner {
    model: Model,
    results: Vec<Alignment>,
}

impl Align<Cpu> for CpuAligner {
    fn new(_: &Cpu, model: &Model, capacity: usize) -> Result<Self> {
        Ok(Self { model: *model, results: vec![Alignment::zeroed(); capacity] })
    }

    fn run(
        &mut self,
        source: FrameView<'_, Cpu>,
        problems: &[Problem<'_, Cpu>],
    ) -> Result<&[Alignment]> {
        let model = &self.model;
        let results = &mut self.results[..problems.len()];
        results.par_iter_mut().zip(problems).for_each(|(state, problem)| {
            *state = Alignment::starting(problem);
            for iteration in model.schedule() {
                state.sparse = sparse::sum(
                    model,
                    problem.correspondences,
                    &problem.depth_noise,
                    &state.target_from_source,
                    iteration.inverse_squared_scale,
                );
                if problem.dense > 0.0 {
                    state.dense = dense::sum(model, source, problem, state, iteration);
                }
                gauss_newton_step(state);
            }
        });
        Ok(results)
    }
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

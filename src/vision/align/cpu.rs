//! Alignment on the CPU, a pair to a thread.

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
        let (model, results) = (&self.model, &mut self.results[..problems.len()]);
        results.par_iter_mut().zip(problems).for_each(|(state, problem)| {
            *state = Alignment::starting(problem);
            for pass in model.passes() {
                state.sparse = sparse::sum(
                    model,
                    problem.correspondences,
                    &state.target_from_source,
                    pass.strictness,
                );
                if problem.dense > 0.0 {
                    state.dense = dense::sum(model, [source, problem.target], state, pass);
                }
                step(state);
            }
        });
        Ok(results)
    }
}

fn step(state: &mut Alignment) {
    state.linearised_at = state.target_from_source;
    let cost = state.sparse() + state.dense();
    if let Some(factor) = (cost.hessian + Matrix6::identity() * DAMPING).cholesky() {
        state.target_from_source = (exp(&-factor.solve(&cost.gradient)) * cost.at).into();
    }
    // The constant keeps the gain near 1 when there is little to go by.
    state.gain =
        (state.dense.0[TARGET_INTENSITY] + 100.0) / (state.dense.0[SOURCE_INTENSITY] + 100.0);
}

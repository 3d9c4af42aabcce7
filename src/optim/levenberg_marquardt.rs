//! Levenberg-Marquardt: Gauss-Newton steps that are taken only if they lower the cost.

/// The damping after the first step that fails, and its factor after each further one.
const FIRST_DAMPING: f64 = 1e-4;
const DAMPING_FACTOR: f64 = 30.0;
const MAX_DAMPING: f64 = 10.0;
/// A solve has converged when a step gains less than this. A cost is a negative log-likelihood, so
/// such a step is well within one standard deviation.
const CONVERGED_GAIN: f64 = 0.1;

pub(crate) trait LeastSquares {
    /// The values of the variables.
    type State;
    /// The normal equations about a state.
    type Equations;

    fn cost(&self, state: &Self::State) -> f64;

    fn linearise(&self, state: &Self::State) -> Self::Equations;

    /// The state after a step, with the Hessian's diagonal times `1 + damping`.
    fn step(
        &self,
        state: &Self::State,
        equations: &Self::Equations,
        damping: f64,
    ) -> Option<Self::State>;

    /// Lowers the cost of `state` in at most `iterations` steps, of which there is at least one try.
    /// Returns the last equations, which are about the state before the last step.
    fn minimise(&self, state: &mut Self::State, iterations: usize) -> Self::Equations {
        let mut cost = self.cost(state);
        let mut damping = 0.0;
        for iteration in 1.. {
            let equations = self.linearise(state);
            let mut gain = 0.0;
            while damping <= MAX_DAMPING {
                let tried = self.step(state, &equations, damping);
                match tried.map(|tried| (self.cost(&tried), tried)) {
                    Some((lower, tried)) if lower <= cost => {
                        (gain, cost, *state) = (cost - lower, lower, tried);
                        damping /= DAMPING_FACTOR;
                        break;
                    }
                    Some((higher, _)) if higher - cost < CONVERGED_GAIN => break,
                    _ => damping = (damping * DAMPING_FACTOR).max(FIRST_DAMPING),
                }
            }
            if gain < CONVERGED_GAIN || iteration >= iterations {
                return equations;
            }
        }
        unreachable!("the iterations are counted without end")
    }
}

//! Absolute trajectory error (ATE) and relative pose error (RPE), as defined by Sturm et al. 2012.

use super::{Trajectory, associate};
use crate::geometry::{Pose, RigidFit, Stamp};
use serde::Serialize;

/// Half a second at 30 Hz: long enough to drift, short enough to need no alignment.
const RPE_STEP: usize = 15;

/// Fewer poses can be aligned to almost anything.
const MIN_PAIRS: usize = 3;

/// A time step longer than this many median steps is a gap: a frame may be missing in it.
pub const GAP_IN_STEPS: f64 = 1.75;

/// How far an estimate lies from a reference.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// Poses in the estimate.
    pub poses: usize,
    /// The poses that have a reference pose. All errors are taken over these.
    pub matched: usize,
    /// The share of the reference's duration that the estimate spans, its gaps left out.
    pub coverage: f64,
    /// Absolute trajectory error: distances after rigid alignment, without scale.
    pub ate_m: Statistics,
    /// How many matched poses apart the relative errors are taken.
    pub rpe_step: usize,
    /// Translational RPE. `None` unless more than `rpe_step` poses matched.
    pub rpe_m: Option<Statistics>,
    /// Rotational RPE. `None` unless more than `rpe_step` poses matched.
    pub turn_error_deg: Option<Statistics>,
    /// The matched poses, for plots.
    #[serde(skip)]
    pub pairs: Vec<PosePair>,
}

/// An estimated pose and its reference, both as `world_from_camera` in the reference's world.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct PosePair {
    /// The estimate's stamp.
    pub stamp: Stamp,
    /// The estimated pose, after rigid alignment to the reference.
    pub estimate: Pose,
    /// The reference.
    pub reference: Pose,
    /// Whether poses are missing between the previous pair and this one.
    pub after_gap: bool,
}

impl PosePair {
    /// The distance between the two positions.
    pub fn error_m(&self) -> f64 {
        (self.estimate.translation.vector - self.reference.translation.vector).norm()
    }
}

/// A summary of errors.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Statistics {
    /// The root mean square error, which is the figure that papers quote.
    pub rmse: f64,
    /// The mean.
    pub mean: f64,
    /// The median.
    pub median: f64,
    /// The largest.
    pub max: f64,
}

impl Statistics {
    fn of(errors: impl Iterator<Item = f64>) -> Option<Self> {
        let mut errors: Vec<f64> = errors.collect();
        errors.sort_by(f64::total_cmp);
        let max = *errors.last()?;
        let count = errors.len();
        Some(Self {
            rmse: (errors.iter().map(|error| error * error).sum::<f64>() / count as f64).sqrt(),
            mean: errors.iter().sum::<f64>() / count as f64,
            median: (errors[(count - 1) / 2] + errors[count / 2]) / 2.0,
            max,
        })
    }
}

/// Why two trajectories cannot be compared.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum EvalError {
    /// Too few stamps agree.
    #[error(
        "{matched} poses match within {max_diff_s} s, but {MIN_PAIRS} are needed: the estimate has \
         {estimate} and the reference {reference}; check that both are of one recording, \
         or raise `max_diff_s`"
    )]
    #[non_exhaustive]
    TooFewMatches {
        /// The number of poses that matched.
        matched: usize,
        /// The largest difference allowed between paired stamps.
        max_diff_s: f64,
        /// The estimate's extent, in words.
        estimate: String,
        /// The reference's extent, in words.
        reference: String,
    },
    /// The sums overflow.
    #[error("the positions are too large to compare; give them in metres")]
    Overflow,
}

/// Scores `estimate`, pairing stamps at most `max_diff_s` apart ([`super::MAX_DIFF_S`] is usual).
pub fn evaluate(
    estimate: &Trajectory,
    reference: &Trajectory,
    max_diff_s: f64,
) -> Result<Evaluation, EvalError> {
    let matches = associate(estimate.stamps(), reference.stamps(), max_diff_s);
    if matches.len() < MIN_PAIRS {
        return Err(EvalError::TooFewMatches {
            matched: matches.len(),
            max_diff_s,
            estimate: extent(estimate),
            reference: extent(reference),
        });
    }
    let (estimate, reference) = (estimate.poses(), reference.poses());
    let positions = matches
        .iter()
        .map(|&(e, r)| (estimate[e].1.translation.vector, reference[r].1.translation.vector, 1.0));
    let reference_from_estimate =
        RigidFit::new(positions).ok_or(EvalError::Overflow)?.target_from_source;
    let mut pairs: Vec<_> = (matches.iter())
        .map(|&(e, r)| PosePair {
            stamp: estimate[e].0,
            estimate: reference_from_estimate * estimate[e].1,
            reference: reference[r].1,
            after_gap: false,
        })
        .collect();
    let covered_s = mark_gaps(&mut pairs);
    let duration_s = reference[reference.len() - 1].0.seconds_since(reference[0].0);

    let relative_errors = pairs.iter().zip(pairs.iter().skip(RPE_STEP)).map(|(from, to)| {
        from.reference.inv_mul(&to.reference).inv_mul(&from.estimate.inv_mul(&to.estimate))
    });
    let ate_m = Statistics::of(pairs.iter().map(PosePair::error_m));
    Ok(Evaluation {
        poses: estimate.len(),
        matched: pairs.len(),
        coverage: (covered_s / duration_s).min(1.0),
        ate_m: ate_m.filter(|ate_m| ate_m.rmse.is_finite()).ok_or(EvalError::Overflow)?,
        rpe_step: RPE_STEP,
        rpe_m: Statistics::of(relative_errors.clone().map(|error| error.translation.vector.norm())),
        turn_error_deg: Statistics::of(
            relative_errors.map(|error| error.rotation.angle().to_degrees()),
        ),
        pairs,
    })
}

/// Sets `after_gap`, and returns the seconds that are not in gaps.
fn mark_gaps(pairs: &mut [PosePair]) -> f64 {
    let steps_s: Vec<_> =
        pairs.windows(2).map(|two| two[1].stamp.seconds_since(two[0].stamp)).collect();
    let median_step_s = Statistics::of(steps_s.iter().copied()).map_or(0.0, |steps| steps.median);
    let mut covered_s = 0.0;
    for (pair, step_s) in pairs.iter_mut().skip(1).zip(steps_s) {
        pair.after_gap = step_s > GAP_IN_STEPS * median_step_s;
        covered_s += if pair.after_gap { median_step_s } else { step_s };
    }
    covered_s
}

fn extent(trajectory: &Trajectory) -> String {
    match trajectory.poses() {
        [] => "no poses".into(),
        [(only, _)] => format!("one pose, at {only} s"),
        all @ [(first, _), .., (last, _)] => {
            format!("{} poses from {first} to {last} s", all.len())
        }
    }
}

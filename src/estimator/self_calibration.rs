//! What is known of the sensor model, and which of its parts the motion has shown to be at fault.
//!
//! Each window leaves its evidence: the information on the model, with poses and landmarks
//! marginalised. A part leaves its stated value only if the evidence makes a fault much likelier than
//! none, by the Savage-Dickey ratio of its prior and posterior densities at that value. So a part
//! that the motion does not reveal stays put, and so does every part of a faultless camera.

use super::noise::SensorNoise;
use super::variance_factor::VarianceFactor;
use crate::geometry::{
    BIAS_COLUMNS, BIAS_ROWS, Calibration, NoiseSettings, PARAMETERS, Part, SensorModel, Timing,
};
use crate::optim::{definite_inverse, definite_solve};
use crate::util::settings::settings;
use crate::vision::ShutterSettings;
use nalgebra::{DMatrix, DVector, SMatrix};
use std::sync::Arc;

settings! {
    /// Which parts of the calibration a run refines.
    SelfCalibrationSettings in "self_calibration" {
        focal_length: bool,
        registration: bool,
        depth_bias: bool,
        noise: bool,
    }
}

/// The natural logarithm of the Bayes factor from which a part counts as faulty.
const MIN_LOG_BAYES_FACTOR: f64 = 8.0;
/// No amount of evidence tells a part better than this share of its prior, since keypoints have small
/// biases of their own.
const RESOLUTION_SHARE: f64 = 0.02;
/// The design effect of the pixels of a rigid scene is about this.
const RIGID_DESIGN_EFFECT: f64 = 2.0;

/// The standard deviations of the priors: how far a stated calibration is often off.
const FOCAL_SIGMA: f64 = 0.03;
const DEPTH_FOCAL_SIGMA: f64 = 0.01;
/// Two cameras sit side by side, so the baseline is least along the optical axis.
const BASELINE_SIGMAS_M: [f64; 3] = [0.02, 0.01, 0.003];
const ROTATION_SIGMA_RAD: f64 = 0.005;
/// The bias is a smooth field of this many times the noise of inverse depth, which varies over this
/// share of the image, and a little more at each node.
const BIAS_SIGMAS: f64 = 2.5;
const BIAS_REACH: f64 = 0.35;
const NODE_SIGMAS: f64 = 0.25;
/// A value that lies this many standard deviations out in its prior explains some other fault.
const MAX_PRIOR_SIGMAS: f64 = 15.0;

pub(super) type ModelCovariance = SMatrix<f64, PARAMETERS, PARAMETERS>;

/// The cost `x.Hx / 2 + g.x` of the model's difference x from the stated one.
#[derive(Debug, Clone)]
pub(super) struct ModelCost {
    pub hessian: DMatrix<f64>,
    pub gradient: DVector<f64>,
}

impl ModelCost {
    pub fn none() -> Self {
        Self {
            hessian: DMatrix::zeros(PARAMETERS, PARAMETERS),
            gradient: DVector::zeros(PARAMETERS),
        }
    }

    pub fn plus(&self, other: &Self, weight: f64) -> Self {
        Self {
            hessian: &self.hessian + &other.hessian * weight,
            gradient: &self.gradient + &other.gradient * weight,
        }
    }

    pub fn cost(&self, difference: &DVector<f64>) -> f64 {
        difference.dot(&(&self.gradient + &self.hessian * difference * 0.5))
    }

    /// The parameters of `parts`, and their Hessian.
    fn of_parts(&self, parts: &[Part]) -> (Vec<usize>, DMatrix<f64>) {
        let free = Vec::from_iter(parts.iter().flat_map(|part| part.range()));
        let mut values = Vec::with_capacity(free.len() * free.len());
        for column in free.iter().map(|&at| &self.hessian.as_slice()[at * PARAMETERS..]) {
            parts.iter().for_each(|part| values.extend_from_slice(&column[part.range()]));
        }
        let hessian = DMatrix::from_vec(free.len(), free.len(), values);
        (free, hessian)
    }

    /// The minimum if only `parts` may differ. It is zero for the others.
    pub fn minimum(&self, parts: &[Part]) -> Option<DVector<f64>> {
        let (free, hessian) = self.of_parts(parts);
        let (uphill, _) = definite_solve(hessian, self.gradient.select_rows(&free))?;
        let mut minimum = DVector::zeros(PARAMETERS);
        free.iter().zip(&uphill).for_each(|(&at, value)| minimum[at] = -value);
        Some(minimum)
    }

    /// The same with its covariance.
    fn solve(&self, parts: &[Part]) -> Option<(DVector<f64>, Box<ModelCovariance>)> {
        let (free, hessian) = self.of_parts(parts);
        let (inverse, _) = definite_inverse(hessian)?;
        let mut covariance = Box::new(ModelCovariance::zeros());
        for (&column, values) in free.iter().zip(inverse.as_slice().chunks(free.len().max(1))) {
            free.iter()
                .zip(values)
                .for_each(|(&row, value)| covariance.data.0[column][row] = *value);
        }
        let uphill = *covariance * self.gradient.fixed_rows::<PARAMETERS>(0);
        Some((-DVector::from_column_slice(uphill.as_slice()), covariance))
    }
}

/// What holds before there is evidence.
#[derive(Debug)]
struct Prior {
    stated: SensorModel,
    covariance: DMatrix<f64>,
    /// That of each part's own covariance.
    ln_determinants: [f64; Part::ALL.len()],
    cost: ModelCost,
    /// The parts that the settings let a run refine.
    learnable: Vec<Part>,
    learns_noise: bool,
}

/// The sensor model and the noise, as estimated so far. It is quick to clone.
#[derive(Debug, Clone)]
pub(crate) struct SensorEstimate {
    pub model: SensorModel,
    pub noise: SensorNoise,
    pub variance_factor: VarianceFactor,
    /// The parts that the next window may move from their stated values.
    pub(super) faulty: Vec<Part>,
    evidence: Arc<ModelCost>,
    prior: Arc<Prior>,
}

impl SensorEstimate {
    /// The parts that may be learnt begin from the `inherited` model, if there is one.
    pub fn new(
        calibration: &Calibration,
        inherited: Option<SensorModel>,
        settings: &SelfCalibrationSettings,
        shutter: &ShutterSettings,
        noise: &NoiseSettings,
    ) -> Self {
        let set = Timing { readout_s: shutter.readout_s, depth_delay_s: shutter.depth_delay_s };
        let timing = calibration.timing.filter(|_| set == Timing::default()).unwrap_or(set);
        let mut stated = SensorModel::stated(calibration, timing);
        // No fisheye has the image of another times a factor, so such a result could not be stated.
        let is_zoomable = !calibration.colour.is_fisheye()
            && calibration.depth.is_none_or(|depth| !depth.intrinsics.is_fisheye());
        let is_learnable = |part: &Part| match part {
            Part::Readout | Part::DepthDelay => shutter.correct && shutter.sigma_s > 0.0,
            Part::Focal => settings.focal_length && is_zoomable,
            Part::DepthFocal => settings.registration && is_zoomable,
            Part::Baseline | Part::Rotation => settings.registration,
            Part::DepthBias => settings.depth_bias,
        };
        let learnable: Vec<Part> = Part::ALL.into_iter().filter(is_learnable).collect();
        if let Some(inherited) = inherited {
            learnable
                .iter()
                .flat_map(|part| part.range())
                .for_each(|at| stated.0[at] = inherited.0[at]);
        }
        let noise = SensorNoise::new(noise);
        let covariance = prior_covariance(shutter.sigma_s.max(1e-6), noise.depth().at_1m_m.into());
        let inverted = |at: std::ops::Range<usize>| {
            let own = covariance.view_range(at.clone(), at).into_owned();
            definite_inverse(own).expect("the prior is a covariance")
        };
        let (hessian, _) = inverted(0..PARAMETERS);
        let prior = Prior {
            stated,
            ln_determinants: Part::ALL.map(|part| inverted(part.range()).1),
            covariance,
            cost: ModelCost { hessian, ..ModelCost::none() },
            learnable,
            learns_noise: settings.noise,
        };
        Self {
            model: stated,
            noise,
            variance_factor: VarianceFactor::default(),
            faulty: Vec::new(),
            evidence: Arc::new(ModelCost::none()),
            prior: Arc::new(prior),
        }
    }

    /// Whether two estimates began from the same settings.
    pub fn has_prior_of(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|side| {
            let Prior { stated, covariance, learnable, learns_noise, .. } = &*side.prior;
            (stated, covariance, learnable, learns_noise, side.noise.first())
        });
        ours == theirs
    }

    /// Goes on from the settings that `fresh` began with. A part that may no longer be learnt returns
    /// to its stated value.
    pub fn take_prior_of(&mut self, fresh: Self) {
        let old = std::mem::replace(self, fresh);
        if self.prior.learns_noise && self.noise.first() == old.noise.first() {
            self.noise = old.noise.clone();
        }
        // The evidence is about the stated model, so it is moved to the new one.
        let shift =
            DVector::from_column_slice((self.prior.stated.0 - old.prior.stated.0).as_slice());
        let ModelCost { hessian, gradient } = &*old.evidence;
        self.evidence =
            Arc::new(ModelCost { gradient: gradient + hessian * shift, hessian: hessian.clone() });
        self.faulty =
            old.faulty.into_iter().filter(|part| self.prior.learnable.contains(part)).collect();
        self.faulty
            .iter()
            .flat_map(|part| part.range())
            .for_each(|at| self.model.0[at] = old.model.0[at]);
    }

    pub fn stated(&self) -> &SensorModel {
        &self.prior.stated
    }

    pub(super) fn learns_noise(&self) -> bool {
        self.prior.learns_noise
    }

    /// The covariance of the model under `posterior`. A part that is left alone may be off too.
    pub(super) fn covariance_under(&self, posterior: &ModelCost) -> Option<Box<ModelCovariance>> {
        Some(posterior.solve(&self.prior.learnable)?.1)
    }

    /// The cost of the prior and of all evidence so far.
    pub(super) fn belief(&self) -> ModelCost {
        self.prior.cost.plus(&self.evidence, 1.0)
    }

    /// Forgets the evidence, before a solve that has all of it.
    pub fn forget_evidence(&mut self) {
        self.evidence = Arc::new(ModelCost::none());
    }

    /// Keeps a window's evidence. Only `new_share` of it is not in the windows before.
    pub(super) fn keep(&mut self, evidence: &ModelCost, new_share: f64) {
        self.evidence = Arc::new(self.evidence.plus(evidence, new_share));
    }

    /// The parts that are at fault under `posterior`. The least supported is dropped in turn, since
    /// two parts may each explain the same residuals.
    pub(super) fn faulty_under(&self, posterior: &ModelCost) -> Vec<Part> {
        let mut parts = self.prior.learnable.clone();
        while let Some((mean, covariance)) = posterior.solve(&parts) {
            let support = |part: &Part| {
                let (first, len) = (part.range().start, part.range().len());
                let before = self.prior.covariance.view((first, first), (len, len)).into_owned();
                let after = covariance.view((first, first), (len, len)).into_owned();
                let own = mean.rows(first, len).into_owned();
                let sigmas = own.component_div(&before.diagonal().map(f64::sqrt));
                if sigmas.amax() > MAX_PRIOR_SIGMAS {
                    return f64::NEG_INFINITY;
                }
                let after = after + &before * self.resolution_share(*part).powi(2);
                let Some((weighted, ln_after)) = definite_solve(after, own.clone()) else {
                    return f64::NEG_INFINITY;
                };
                0.5 * (own.dot(&weighted) + ln_after - self.prior.ln_determinants[*part as usize])
            };
            match parts.iter().map(support).enumerate().min_by(|a, b| a.1.total_cmp(&b.1)) {
                Some((weakest, support)) if support < MIN_LOG_BAYES_FACTOR => parts.remove(weakest),
                _ => return parts,
            };
        }
        Vec::new()
    }

    /// Where whole regions of the images miss together, the scene is not rigid or the model lacks
    /// something. That does not average out over views, and the focal length would bend to absorb it.
    fn resolution_share(&self, part: Part) -> f64 {
        let misfit = (self.noise.design_effects[0] / RIGID_DESIGN_EFFECT).max(1.0);
        RESOLUTION_SHARE * if part == Part::Focal { misfit * misfit } else { 1.0 }
    }
}

fn prior_covariance(timing_sigma_s: f64, inverse_depth_sigma: f64) -> DMatrix<f64> {
    let mut covariance = DMatrix::zeros(PARAMETERS, PARAMETERS);
    for part in Part::ALL {
        for (axis, at) in part.range().enumerate() {
            let sigma = match part {
                Part::Readout | Part::DepthDelay => timing_sigma_s,
                Part::Focal => FOCAL_SIGMA,
                Part::DepthFocal => DEPTH_FOCAL_SIGMA,
                Part::Baseline => BASELINE_SIGMAS_M[axis],
                Part::Rotation => ROTATION_SIGMA_RAD,
                Part::DepthBias => NODE_SIGMAS * inverse_depth_sigma,
            };
            covariance[(at, at)] = sigma * sigma;
        }
    }
    let nodes = || Part::DepthBias.range().enumerate();
    let place = |node: usize| {
        let across = (node % BIAS_COLUMNS) as f64 / (BIAS_COLUMNS - 1) as f64;
        nalgebra::Vector2::new(across, (node / BIAS_COLUMNS) as f64 / (BIAS_ROWS - 1) as f64)
    };
    for ((a, row), (b, column)) in nodes().flat_map(|a| nodes().map(move |b| (a, b))) {
        let distance = (place(a) - place(b)).norm() / BIAS_REACH;
        covariance[(row, column)] +=
            (BIAS_SIGMAS * inverse_depth_sigma).powi(2) * (-0.5 * distance * distance).exp();
    }
    covariance
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::Settings;
    use crate::synth::Scene;

    #[test]
    fn pixels_that_miss_together_need_a_larger_fault_of_the_focal_length() {
        let Settings { self_calibration, shutter, noise, .. } = Settings::default();
        let calibration = Scene::room().calibration();
        let faulty = |share: f64, design_effect: f64| {
            let mut sensor =
                SensorEstimate::new(&calibration, None, &self_calibration, &shutter, &noise);
            sensor.noise.design_effects[0] = design_effect;
            let (mut posterior, at) = (sensor.belief(), Part::Focal.range().start);
            posterior.hessian[(at, at)] += 1e8;
            posterior.gradient[at] = -1e8 * share;
            sensor.faulty_under(&posterior)
        };
        assert_eq!(faulty(0.04, 2.0), [Part::Focal]);
        assert_eq!(faulty(0.04, 12.0), []);
        assert_eq!(faulty(0.15, 12.0), [Part::Focal]);
    }
}

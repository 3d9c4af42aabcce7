//! The size of the sensor's noise, which is learnt from the residuals.
//!
//! An observation's variance is a sum of components, each a known function of the observation times
//! an unknown coefficient. Residuals follow Student's t, so the loss is Cauchy's. After a window is
//! solved, each coefficient is scaled by its residuals' weighted squares over their redundancy, which
//! is variance component estimation (Förstner 1979).

use crate::geometry::{DepthNoise, NoiseSettings};
use crate::optim::cauchy_weight;
use crate::vision::correction::Observation;
use crate::vision::simd::{Floats, Points, Simd};
use nalgebra::{SVector, Vector3};

/// The degrees of freedom of Student's t, which is also the square of the Cauchy scale.
const FREEDOM: f64 = 4.0;
/// The rows of each kind of residual: the pixel, and the depth.
const ROWS: [f64; 2] = [2.0, 1.0];
/// The coefficients so far count as this many residuals, so that a poor window changes little.
const INERTIA: f64 = 30.0;
/// No standard deviation falls below this share of its first value, or grows past the inverse.
const LEAST_SHARE: f64 = 0.02;

/// The dense terms are summed in `f32`, in which a stronger geometric one would drown the photometric.
const LEAST_DENSE_SHARE: f64 = 0.1;

/// How far a surfel is expected to slide in its plane. This only keeps its landmark from going astray.
const SURFEL_SLIDE_PX: f64 = 30.0;
/// The standard deviation of an inverse depth that was not measured.
const NO_DEPTH_PER_M: f64 = 1000.0;

/// A landmark behind a camera costs as much as a residual of this many standard deviations.
pub(super) const UNSEEN_SIGMAS: f64 = 1000.0;

const COMPONENTS: usize = 8;
type Components = SVector<f64, COMPONENTS>;
/// The first so many components are the pixel's, and the rest the depth's.
const OF_PIXEL: usize = 3;
const CONSTANT_IN_INVERSE_DEPTH: usize = 3;
const CONSTANT_IN_METRES: usize = 4;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SensorNoise {
    coefficients: Components,
    first: Components,
    /// Errors that neighbours in the image share do not average out. This is how many times the
    /// variance of a region's mean exceeds that of independent errors: for pixels, and for depths.
    pub(super) design_effects: [f64; 2],
}

/// The values of the components for one observation, whose point crosses the image at this speed.
fn components(observation: &Observation, speed_px_per_s: f64) -> Components {
    let inverse_depth = f64::from(observation.inverse_depth);
    let gradient = observation.smooth_gradient().map(|gradient| f64::from(gradient.norm()));
    let factors = [
        1.0,
        f64::from(observation.scale_px),
        // Blur, and the error of the velocity with which a rolling shutter is corrected.
        speed_px_per_s,
        // A sensor that triangulates.
        1.0,
        // A sensor that measures range.
        inverse_depth * inverse_depth,
        // The depth image is out of place, by a constant and in proportion to the speed.
        gradient.unwrap_or(0.0),
        gradient.unwrap_or(0.0) * speed_px_per_s,
        // At an edge the depth may be another surface's.
        if gradient.is_none() { inverse_depth } else { 0.0 },
    ];
    Components::from(factors.map(|factor| factor * factor))
}

impl SensorNoise {
    /// The noise that is assumed until there are residuals.
    pub fn new(settings: &NoiseSettings) -> Self {
        let [pixel, at_1m, floor] =
            [settings.keypoint_px, settings.depth_at_1m_m.max(1e-4), settings.depth_floor_m];
        let sigmas = [0.5 * pixel, pixel / 6.0, 5e-4, at_1m, floor, 0.3, 1e-3, 0.02];
        let first = Components::from(sigmas.map(|sigma| f64::from(sigma * sigma)));
        Self { coefficients: first, first, design_effects: [2.0; 2] }
    }

    /// The standard deviations of an observation's column, row and inverse depth.
    pub(super) fn sigmas(&self, observation: &Observation, speed_px_per_s: f64) -> Vector3<f64> {
        let [pixel, depth] = self.row_variances(observation, speed_px_per_s).map(f64::sqrt);
        Vector3::new(pixel, pixel, depth)
    }

    /// The variance of an observation's column and of its row, and that of its inverse depth.
    pub(super) fn row_variances(&self, observation: &Observation, speed_px_per_s: f64) -> [f64; 2] {
        let [pixel, depth] = totals(&self.variances(observation, speed_px_per_s));
        [
            if observation.is_surfel() { SURFEL_SLIDE_PX.powi(2) } else { pixel },
            if observation.has_depth() { depth } else { NO_DEPTH_PER_M.powi(2) },
        ]
    }

    /// The coefficients that it began with.
    pub(super) fn first(&self) -> &Components {
        &self.first
    }

    /// The noise of a depth on a smooth surface, for the dense terms.
    pub fn depth(&self) -> DepthNoise {
        let [floor_m, at_1m_m] = [CONSTANT_IN_METRES, CONSTANT_IN_INVERSE_DEPTH].map(|at| {
            self.coefficients[at].sqrt().max(LEAST_DENSE_SHARE * self.first[at].sqrt()) as f32
        });
        DepthNoise { floor_m, at_1m_m }
    }

    /// The summed Cauchy loss of residuals that are divided by their standard deviations.
    #[inline]
    pub(super) fn loss(&self, whitened: impl Iterator<Item = Vector3<f64>>) -> f64 {
        // A logarithm takes longer than a residual, so it is taken of products.
        const MAX_PRODUCT: f64 = 1e100;
        let (mut logarithms, mut products) = ([0.0; 2], [1.0; 2]);
        whitened.for_each(|own| {
            for (kind, square) in squares(&own).into_iter().enumerate() {
                products[kind] *= 1.0 + square / FREEDOM;
                if products[kind] > MAX_PRODUCT {
                    logarithms[kind] += std::mem::replace(&mut products[kind], 1.0).ln();
                }
            }
        });
        let total = |kind: usize| self.scale(kind) * (logarithms[kind] + products[kind].ln());
        0.5 * FREEDOM * (total(0) + total(1))
    }

    /// Each row's weight under [`Self::loss`].
    #[inline]
    pub(super) fn weights(&self, whitened: &Vector3<f64>) -> Vector3<f64> {
        let squares = squares(whitened);
        let weight = |kind: usize| {
            (FREEDOM + ROWS[kind]) / (self.design_effects[kind] * (FREEDOM + squares[kind]))
        };
        let (pixel, depth) = (weight(0), weight(1));
        Vector3::new(pixel, pixel, depth)
    }

    /// The same for sixteen residuals: the weight of their pixel rows, and of their depth row.
    #[inline(always)]
    pub(super) fn lane_weights<S: Simd>(&self, Points { x, y, z }: Points<S>) -> [Floats<S>; 2] {
        let [pixel, depth] = [0, 1].map(|kind| (FREEDOM * self.scale(kind)) as f32);
        [pixel / (x * x + y * y + FREEDOM as f32), depth / (z * z + FREEDOM as f32)]
    }

    /// The square roots of [`Self::weights`].
    #[inline]
    pub(super) fn root_weights(&self, whitened: &Vector3<f64>) -> Vector3<f64> {
        self.weights(whitened).map(f64::sqrt)
    }

    fn scale(&self, kind: usize) -> f64 {
        (1.0 + ROWS[kind] / FREEDOM) / self.design_effects[kind]
    }

    fn variances(&self, observation: &Observation, speed_px_per_s: f64) -> Components {
        self.coefficients.component_mul(&components(observation, speed_px_per_s))
    }
}

/// The sums over the pixel's components, and over the depth's.
fn totals(variances: &Components) -> [f64; 2] {
    let (pixel, depth) = variances.as_slice().split_at(OF_PIXEL);
    [pixel.iter().sum(), depth.iter().sum()]
}

#[inline]
fn squares(whitened: &Vector3<f64>) -> [f64; 2] {
    [whitened.xy().norm_squared(), whitened.z * whitened.z]
}

/// Gathers the residuals of a solved window.
pub(super) struct NoiseSample<'a> {
    noise: &'a SensorNoise,
    squares: Components,
    redundancies: Components,
    /// For each region of each view, the sums of its weighted residuals.
    regions: Vec<Vector3<f64>>,
    /// The sums of their squares.
    independent: Vector3<f64>,
}

impl<'a> NoiseSample<'a> {
    pub fn new(noise: &'a SensorNoise, regions: usize) -> Self {
        Self {
            noise,
            squares: Components::zeros(),
            redundancies: Components::zeros(),
            regions: vec![Vector3::zeros(); regions],
            independent: Vector3::zeros(),
        }
    }

    /// Adds a residual that is divided by its standard deviations. `redundancy` is the share of each
    /// row's variance that its landmark did not absorb.
    pub fn add(
        &mut self,
        (observation, speed_px_per_s): (&Observation, f64),
        region: usize,
        whitened: &Vector3<f64>,
        redundancy: &Vector3<f64>,
    ) {
        // A surfel's pixel was not measured, so it says nothing of the noise.
        let [whitened, redundancy] =
            &[whitened, redundancy].map(|rows| match observation.is_surfel() {
                true => Vector3::z() * rows.z,
                false => *rows,
            });
        let variances = self.noise.variances(observation, speed_px_per_s);
        let (totals, squares) = (totals(&variances), squares(whitened));
        let redundancies = [redundancy.x + redundancy.y, redundancy.z];
        // What was absorbed is added back, or a short track's outlier would keep its whole weight.
        let weights = [0, 1].map(|kind| {
            let restored = squares[kind] * ROWS[kind] / redundancies[kind].max(1e-3);
            (1.0 + ROWS[kind] / FREEDOM) * cauchy_weight(restored, FREEDOM)
        });
        for (component, variance) in variances.iter().enumerate() {
            let kind = usize::from(component >= OF_PIXEL);
            let share = variance / totals[kind];
            self.squares[component] += share * weights[kind] * squares[kind];
            self.redundancies[component] += share * redundancies[kind];
        }
        let score = whitened.component_mul(&Vector3::new(weights[0], weights[0], weights[1]));
        self.regions[region] += score;
        self.independent += score.component_mul(&score);
    }

    /// The sum with a sample of other residuals.
    pub fn plus(mut self, other: &Self) -> Self {
        self.squares += other.squares;
        self.redundancies += other.redundancies;
        self.independent += other.independent;
        self.regions.iter_mut().zip(&other.regions).for_each(|(own, other)| *own += other);
        self
    }

    pub fn estimate(&self) -> SensorNoise {
        let SensorNoise { coefficients, first, design_effects } = self.noise;
        let coefficients = Components::from_fn(|at, _| {
            let ratio = (self.squares[at] + INERTIA) / (self.redundancies[at] + INERTIA);
            let least = LEAST_SHARE * LEAST_SHARE;
            (coefficients[at] * ratio).clamp(first[at] * least, first[at] / least)
        });
        let shared =
            self.regions.iter().map(squares).fold([0.0; 2], |a, b| [a[0] + b[0], a[1] + b[1]]);
        let independent = [self.independent.x + self.independent.y, self.independent.z];
        let design_effects = [0, 1].map(|kind| {
            let found =
                (shared[kind] + INERTIA * design_effects[kind]) / (independent[kind] + INERTIA);
            (found.max(1.0) * design_effects[kind]).sqrt()
        });
        SensorNoise { coefficients, first: *first, design_effects }
    }
}

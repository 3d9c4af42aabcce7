//! The readings between two moments, summed in the IMU's frame at the first (Forster et al. 2017).
//!
//! ```text
//! R_j = R_i dR      v_j = v_i + g t + R_i dv      p_j = p_i + v_i t + g t^2 / 2 + R_i dp
//! ```
//!
//! An error is of `dp`, of `dR` on its right, and of `dv`, in that order.

use super::mounting::{Mapping, Mounting};
use super::stream::{Channel, ImuStream};
use crate::geometry::{ImuNoise, Stamp};
use nalgebra::{Matrix3, SMatrix, UnitQuaternion, Vector3};

/// A longer gap between readings is summed in pieces of this length.
const MAX_PIECE_S: f64 = 0.02;
/// How fast a reading may change while its sensor is blind, and by how much at most: for the gyro,
/// and for the accelerometer.
const BLIND_CHANGE_PER_S: [f64; 2] = [30.0, 100.0];
const MAX_BLIND_CHANGE: [f64; 2] = [3.0, 5.0];
/// What is missed while blind stays about the same for this long.
const BLIND_CORRELATION_S: f64 = 0.5;
/// Scale and cross-axis errors add this share of the angular velocity to the gyro's noise density.
const SCALE_NOISE_ROOT_S: f64 = 0.002;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Biases {
    pub gyro: Vector3<f64>,
    pub accel: Vector3<f64>,
}

/// Corrected readings that are taken to be constant for a short while.
pub(super) struct Piece {
    pub end: Stamp,
    pub duration_s: f64,
    pub rate: Vector3<f64>,
    pub force: Vector3<f64>,
    /// The square of each sensor's noise density, as far as the readings show it.
    noise: [f64; 2],
}

/// A stream as it reads under some mounting and biases.
#[derive(Clone, Copy)]
pub(super) struct Corrected<'a> {
    pub stream: &'a ImuStream,
    pub mounting: &'a Mounting,
    pub biases: Biases,
}

impl<'a> Corrected<'a> {
    /// The pieces between two moments, each of which ends at a gyro reading if there is one near.
    pub fn pieces(self, mut from: Stamp, to: Stamp) -> impl Iterator<Item = Piece> + 'a {
        std::iter::from_fn(move || {
            let latest = to.min(from.after(MAX_PIECE_S));
            let end = self.stream.gyro.next_after(from).map_or(latest, |next| next.min(latest));
            let start = std::mem::replace(&mut from, end);
            (start < end).then(|| self.piece(start, end))
        })
    }

    fn piece(&self, start: Stamp, end: Stamp) -> Piece {
        let duration_s = end.seconds_since(start);
        let middle = start.after(0.5 * duration_s);
        let read = |sensor: usize, channel: &Channel, mapping: Option<Mapping>| {
            let blind_noise = |blind_s: f64| {
                let change = (BLIND_CHANGE_PER_S[sensor] * blind_s).min(MAX_BLIND_CHANGE[sensor]);
                change * change * (4.0 * blind_s).min(BLIND_CORRELATION_S)
            };
            match channel.at(middle).zip(mapping) {
                Some((own, mapping)) => (
                    mapping.apply(&own.value),
                    channel.scatter() * mapping.unit.powi(2) + blind_noise(own.blind_s),
                ),
                None => (Vector3::zeros(), blind_noise(f64::INFINITY)),
            }
        };
        let (rate, gyro_noise) = read(0, &self.stream.gyro, Some(self.mounting.gyro));
        let (force, accel_noise) = read(1, &self.stream.accel, self.mounting.accel);
        Piece {
            end,
            duration_s,
            rate: rate - self.biases.gyro,
            force: force - self.biases.accel,
            noise: [gyro_noise + (SCALE_NOISE_ROOT_S * rate.norm()).powi(2), accel_noise],
        }
    }

    /// The mean angular velocity around a moment, over about the time that an image is exposed.
    pub fn rate_at(self, stamp: Stamp) -> Vector3<f64> {
        const HALF_S: f64 = 0.008;
        let pieces = self.pieces(stamp.after(-HALF_S), stamp.after(HALF_S));
        pieces.map(|own| own.rate * (own.duration_s / (2.0 * HALF_S))).sum()
    }

    pub fn preintegrate(self, from: Stamp, to: Stamp, noise: &ImuNoise) -> Preintegrated {
        let mut sum = Preintegrated::default();
        self.pieces(from, to).for_each(|piece| sum.add(&piece, noise));
        sum
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Delta {
    pub duration_s: f64,
    pub position: Vector3<f64>,
    pub rotation: UnitQuaternion<f64>,
    pub velocity: Vector3<f64>,
}

impl Delta {
    /// Returns the rotation in the middle of the piece.
    pub fn add(&mut self, piece: &Piece) -> UnitQuaternion<f64> {
        let half_turn = UnitQuaternion::new(piece.rate * (0.5 * piece.duration_s));
        let middle = self.rotation * half_turn;
        let change = middle * piece.force * piece.duration_s;
        self.position += (self.velocity + 0.5 * change) * piece.duration_s;
        self.velocity += change;
        self.rotation = middle * half_turn;
        self.duration_s += piece.duration_s;
        middle
    }
}

#[derive(Debug, Clone)]
pub(super) struct Preintegrated {
    pub delta: Delta,
    pub covariance: SMatrix<f64, 9, 9>,
    /// The derivative by the gyro's bias and the accelerometer's.
    pub by_biases: SMatrix<f64, 9, 6>,
}

impl Default for Preintegrated {
    fn default() -> Self {
        Self { delta: Delta::default(), covariance: SMatrix::zeros(), by_biases: SMatrix::zeros() }
    }
}

impl Preintegrated {
    fn add(&mut self, piece: &Piece, noise: &ImuNoise) {
        let (step_s, before) = (piece.duration_s, self.delta.rotation);
        let middle = self.delta.add(piece).to_rotation_matrix().into_inner();
        let back = (self.delta.rotation.inverse() * before).to_rotation_matrix().into_inner();
        let by_rotation =
            -(middle * piece.force * step_s).cross_matrix() * before.to_rotation_matrix();
        // The transition is sparse, so it is applied to each column by hand.
        let transit = |errors: &mut [f64]| {
            for error in errors.chunks_exact_mut(9) {
                let [position, rotation, velocity] =
                    [0, 3, 6].map(|at| Vector3::new(error[at], error[at + 1], error[at + 2]));
                let change = by_rotation * rotation;
                let next = [
                    position + (velocity + 0.5 * change) * step_s,
                    back * rotation,
                    velocity + change,
                ];
                error.copy_from_slice(next.map(<[f64; 3]>::from).as_flattened());
            }
        };
        transit(self.covariance.as_mut_slice());
        self.covariance.transpose_mut();
        transit(self.covariance.as_mut_slice());
        transit(self.by_biases.as_mut_slice());

        let gyro = step_s * (piece.noise[0] + noise.gyroscope_noise_density.powi(2));
        let accel = step_s * (piece.noise[1] + noise.accelerometer_noise_density.powi(2));
        for axis in 0..3 {
            let [position, rotation, velocity] = [axis, 3 + axis, 6 + axis];
            self.covariance[(position, position)] += accel * step_s * step_s / 3.0;
            self.covariance[(position, velocity)] += accel * step_s / 2.0;
            self.covariance[(velocity, position)] += accel * step_s / 2.0;
            self.covariance[(velocity, velocity)] += accel;
            self.covariance[(rotation, rotation)] += gyro;
        }
        for (row, column, block) in [
            (0, 0, by_rotation * (step_s * step_s / 6.0)),
            (3, 0, (Matrix3::identity() + back) * (0.5 * step_s)),
            (6, 0, by_rotation * (0.5 * step_s)),
            (0, 3, middle * (0.5 * step_s * step_s)),
            (6, 3, middle * step_s),
        ] {
            let mut own = self.by_biases.fixed_view_mut::<3, 3>(row, column);
            own -= block;
        }
    }
}

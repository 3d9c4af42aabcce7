//! Tests a mounting against the last few seconds of the camera's own motion, and finds a better one.
//!
//! The gyro is compared with the camera's mean angular velocities, and the accelerometer with the
//! second differences of its positions. Both are linear, so neither needs a first guess. The
//! simplest mounting that fits is taken: the present one, then another offset or unit, then other axes.

use super::mounting::{
    Mapping, Mounting, RAD_PER_DEGREE, accel_unit, nearest_permutation, signed_permutations,
};
use super::stream::{ImuStream, Integral, MAX_OFFSET_S};
use crate::estimator::belief::Belief;
use crate::geometry::Stamp;
use crate::util::quantile;
use crate::util::sort_by_value;
use nalgebra::{Matrix3, Point3, SMatrix, SVector, Vector3};

/// Rotations are compared over this long, and accelerations over twice the second time.
const TURN_SPAN_S: f64 = 0.1;
const PUSH_SPAN_S: f64 = 0.25;
/// A span may be longer by this, where frames are sparse.
const SPAN_SLACK_S: f64 = 0.4;
/// Nothing is concluded from fewer spans, or from a shorter time.
const MIN_SPANS: usize = 8;
const MIN_TIME_S: f64 = 0.6;
/// A pose that is less certain than these is not used.
const MAX_SIGMA_RAD: f64 = 0.01;
const MAX_SIGMA_M: f64 = 0.015;
pub(super) const OFFSET_STEP_S: f64 = 0.01;
/// No working gyro has a larger bias.
const MAX_BIAS_RAD_PER_S: f64 = 0.25;
/// The misfits that any two sensors have, from their biases' drift and the map's.
const LEAST_RATE_MISFIT: f64 = 0.005;
const LEAST_FORCE_MISFIT: f64 = 0.05;
/// A gyro has shown that it fits if it misses less than this share of the motion.
const FITTING_SHARE: f64 = 0.3;
/// New axes are taken if they are known to this, and snap to the stated ones within three times it.
const AXES_SIGMA_RAD: f64 = 0.05;
/// Motion about two axes cannot tell a rotation from a reflection. After this long it is a rotation.
pub(super) const PATIENCE_S: f64 = 3.0;

/// A pose that vision measured.
#[derive(Debug, Clone, Copy)]
pub(super) struct Visit {
    pub stamp: Stamp,
    pub camera: Belief,
    pub is_keyframe: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict<T> {
    /// The motion has too little to say.
    Open,
    /// It fits, but so would a wrong one, since the camera has hardly turned.
    Untried,
    Fits,
    Better(T),
    Unfit,
}

/// The camera's mean angular velocity between two times.
struct Turn {
    span_s: [f64; 2],
    rate: Vector3<f64>,
}

/// The camera's angular velocity, and what the gyro read.
type Rates = Vec<[Vector3<f64>; 2]>;

struct Candidate {
    mapping: Mapping,
    offset_s: f64,
    misfit: f64,
}

/// Tests the gyro's mapping and the time offset. There is no `present` one if none was stated.
pub(super) fn test_gyro(
    stream: &ImuStream,
    visits: &[Visit],
    present: Option<&Mounting>,
    stated: Option<&Mounting>,
) -> Verdict<(Mapping, f64)> {
    let sure: Vec<_> = visits.iter().filter(|own| own.camera.sigma_rad() < MAX_SIGMA_RAD).collect();
    let Some((first, last)) = sure.first().zip(sure.last()) else { return Verdict::Open };
    let turns = turns(&sure, first.stamp.after(-MAX_OFFSET_S));
    let time_s = last.stamp.seconds_since(first.stamp);
    if turns.len() < MIN_SPANS || time_s < MIN_TIME_S {
        return Verdict::Open;
    }
    let gyro =
        stream.gyro.integral(first.stamp.after(-MAX_OFFSET_S), last.stamp.after(MAX_OFFSET_S));
    let noise =
        typical(sure.iter().map(|own| own.camera.sigma_rad())) / TURN_SPAN_S + LEAST_RATE_MISFIT;
    let signal = spread(turns.iter().map(|turn| turn.rate), f64::INFINITY);
    let now = present.map(|own| Some(misfit(&rates(&turns, &gyro, own.offset_s)?, &own.gyro)));
    let Some(now) = now.unwrap_or(Some(f64::INFINITY)) else { return Verdict::Open };
    if now <= noise + 0.05 * signal {
        return if now < FITTING_SHARE * signal { Verdict::Fits } else { Verdict::Untried };
    }

    let steps = (MAX_OFFSET_S / OFFSET_STEP_S) as i32;
    let offsets = (-steps..=steps).map(|step| f64::from(step) * OFFSET_STEP_S);
    let shifted: Vec<_> =
        offsets.filter_map(|offset_s| Some((offset_s, rates(&turns, &gyro, offset_s)?))).collect();
    let best = |axes_of: &dyn Fn(&Rates) -> Option<Matrix3<f64>>| {
        let candidates = shifted.iter().filter_map(|(offset_s, rates)| {
            let axes = axes_of(rates)?;
            Some([1.0, RAD_PER_DEGREE].map(|unit| {
                let mapping = Mapping { axes, unit };
                Candidate { mapping, offset_s: *offset_s, misfit: misfit(rates, &mapping) }
            }))
        });
        candidates.flatten().min_by(|a, b| a.misfit.total_cmp(&b.misfit))
    };
    let same_axes = best(&|_| Some(present?.gyro.axes));
    let any_axes = best(&|rates| fit_axes(rates, time_s >= PATIENCE_S, stated));
    let least = any_axes.as_ref().map_or(f64::INFINITY, |own| own.misfit);
    let explains = |own: &Candidate| own.misfit < (0.5 * now).min(0.4 * signal).min(2.0 * least);
    match same_axes.into_iter().chain(any_axes).find(explains) {
        Some(better) => Verdict::Better((better.mapping, better.offset_s)),
        None if present.is_none() => Verdict::Open,
        None if now > 3.0 * noise + 0.5 * signal => Verdict::Unfit,
        None if now < FITTING_SHARE * signal => Verdict::Fits,
        None => Verdict::Open,
    }
}

/// Times are from `origin`.
fn turns(visits: &[&Visit], origin: Stamp) -> Vec<Turn> {
    let turn = |(index, start): (usize, &&Visit)| {
        let end = visits[index + one_span_on(&visits[index..], TURN_SPAN_S)?];
        let span_s = [start.stamp, end.stamp].map(|stamp| stamp.seconds_since(origin));
        let rotation = start.camera.twist_to(&end.camera).fixed_rows::<3>(3).into_owned();
        Some(Turn { span_s, rate: rotation / (span_s[1] - span_s[0]) })
    };
    visits.iter().enumerate().filter_map(turn).collect()
}

/// The index of the visit that is about `span_s` after the first.
fn one_span_on(visits: &[&Visit], span_s: f64) -> Option<usize> {
    let after_s = |visit: &Visit| visit.stamp.seconds_since(visits[0].stamp);
    let index = visits.iter().position(|visit| after_s(visit) >= 0.95 * span_s)?;
    (after_s(visits[index]) <= span_s + SPAN_SLACK_S).then_some(index)
}

fn rates(turns: &[Turn], gyro: &Integral, offset_s: f64) -> Option<Rates> {
    let both = |turn: &Turn| {
        Some([turn.rate, gyro.mean(turn.span_s[0] + offset_s, turn.span_s[1] + offset_s)?])
    };
    let rates: Rates = turns.iter().filter_map(both).collect();
    (rates.len() >= MIN_SPANS.max(turns.len() / 2)).then_some(rates)
}

fn misfit(rates: &Rates, mapping: &Mapping) -> f64 {
    spread(rates.iter().map(|[camera, gyro]| mapping.apply(gyro) - camera), MAX_BIAS_RAD_PER_S)
}

/// The orthogonal matrix that best takes the gyro's rates to the camera's (Kabsch), if they fix it.
fn fit_axes(rates: &Rates, is_rotation: bool, stated: Option<&Mounting>) -> Option<Matrix3<f64>> {
    let [camera, gyro] = [0, 1].map(|side| {
        let mean = mean(rates.iter().map(|both| both[side]));
        let size = rates.iter().map(|both| (both[side] - mean).norm_squared()).sum::<f64>().sqrt();
        rates.iter().map(move |both| (both[side] - mean) / size)
    });
    let correlation: Matrix3<f64> =
        camera.zip(gyro).map(|(own, other)| own * other.transpose()).sum();
    let svd = Some(correlation).filter(|own| own.sum().is_finite())?.svd(true, true);
    let (mut left, right, values) = (svd.u?, svd.v_t?, svd.singular_values);
    // The share of the variance that is not explained. About three spans overlap, along three axes.
    let unexplained = 2.0 * (1.0 - values.sum()).max(0.0);
    let variance = unexplained / rates.len() as f64;
    if values.z < unexplained {
        if !is_rotation {
            return None;
        }
        let sign = (left * right).determinant();
        left.column_mut(2).scale_mut(sign);
    }
    let axes = left * right;
    let snapped = stated.map(|stated| {
        stated.gyro.axes * nearest_permutation(&(stated.gyro.axes.transpose() * axes))
    });
    let snapped = snapped.filter(|snapped| (snapped - axes).amax() < 3.0 * AXES_SIGMA_RAD);
    (variance < AXES_SIGMA_RAD.powi(2) * (values.y + values.z)).then_some(snapped.unwrap_or(axes))
}

/// The IMU's acceleration by vision, and the matrix that takes a mapping's elements to its own.
struct Push {
    acceleration: Vector3<f64>,
    by_mapping: SMatrix<f64, 3, 9>,
}

/// Tests the accelerometer's mapping, given that of the gyro.
pub(super) fn test_accel(
    stream: &ImuStream,
    visits: &[Visit],
    mounting: &Mounting,
) -> Verdict<Mapping> {
    let sure: Vec<_> = visits.iter().filter(|own| own.camera.sigma_m() < MAX_SIGMA_M).collect();
    let Some((first, last)) = sure.first().zip(sure.last()) else { return Verdict::Open };
    let [from, to] = [first, last].map(|own| own.stamp.after(mounting.offset_s));
    let accel = stream.accel.integral(from, to);
    let pushes = pushes(&sure, &accel, mounting);
    if pushes.len() < MIN_SPANS {
        return Verdict::Open;
    }
    let magnitude = typical(pushes.iter().map(|own| own.by_mapping.norm() / 3f64.sqrt()));
    let Some(unit) = accel_unit(magnitude) else { return Verdict::Unfit };
    let misfit = |mapping: &Mapping| {
        let elements = SVector::<f64, 9>::from_column_slice(mapping.axes.as_slice()) * mapping.unit;
        spread(pushes.iter().map(|own| own.acceleration - own.by_mapping * elements), f64::INFINITY)
    };
    let noise = typical(sure.iter().map(|own| own.camera.sigma_m())) / PUSH_SPAN_S.powi(2)
        + LEAST_FORCE_MISFIT;
    let signal = spread(pushes.iter().map(|own| own.acceleration), f64::INFINITY);
    let now =
        mounting.accel.filter(|own| own.unit == unit).map_or(f64::INFINITY, |own| misfit(&own));
    if now <= noise + 0.2 * signal {
        return Verdict::Fits;
    }
    let mappings =
        signed_permutations().map(|own| Mapping { axes: mounting.gyro.axes * own, unit });
    let mut ranked: Vec<_> = mappings.map(|own| (misfit(&own), own)).collect();
    sort_by_value(&mut ranked, |own| own.0);
    let (least, best) = ranked[0];
    if least <= noise + 0.3 * signal && now.min(ranked[1].0) > (2.0 * least).max(LEAST_FORCE_MISFIT)
    {
        Verdict::Better(best)
    } else if now.is_finite() && now > 5.0 * noise + 0.5 * signal {
        Verdict::Unfit
    } else {
        Verdict::Open
    }
}

/// A second difference of positions is the mean acceleration under a tent. The times of `accel` are
/// from the first visit.
fn pushes(visits: &[&Visit], accel: &Integral, mounting: &Mounting) -> Vec<Push> {
    let time_s = |index: usize| visits[index].stamp.seconds_since(visits[0].stamp);
    let position = |index: usize| visits[index].camera.pose * Point3::from(mounting.lever_m);
    let forces = Vec::from_iter((1..visits.len()).map(|end| {
        let force = accel.mean(time_s(end - 1), time_s(end))?;
        let [before, after] = [end - 1, end].map(|index| visits[index].camera.pose.rotation);
        let rotation = before.try_slerp(&after, 0.5, 1e-9).unwrap_or(before).to_rotation_matrix();
        Some(SMatrix::<f64, 3, 9>::from_fn(|row, at| rotation[(row, at % 3)] * force[at / 3]))
    }));
    let push = |start: usize| {
        let middle = start + one_span_on(&visits[start..], PUSH_SPAN_S)?;
        let end = middle + one_span_on(&visits[middle..], PUSH_SPAN_S)?;
        let [rise_s, fall_s] = [time_s(middle) - time_s(start), time_s(end) - time_s(middle)];
        let height = 2.0 / (rise_s + fall_s);
        let weighted = (start..end).map(|index| {
            let from_middle_s = 0.5 * (time_s(index) + time_s(index + 1)) - time_s(middle);
            let tent = 1.0 - (-from_middle_s / rise_s).max(from_middle_s / fall_s);
            Some(forces[index]? * (height * tent * (time_s(index + 1) - time_s(index))))
        });
        let change = (position(end) - position(middle)) / fall_s
            - (position(middle) - position(start)) / rise_s;
        Some(Push { acceleration: change * height, by_mapping: weighted.sum::<Option<_>>()? })
    };
    (0..visits.len()).step_by(2).filter_map(push).collect()
}

fn mean(vectors: impl ExactSizeIterator<Item = Vector3<f64>>) -> Vector3<f64> {
    let count = vectors.len() as f64;
    vectors.sum::<Vector3<f64>>() / count
}

/// How far most of `vectors` lie from their mean, which may be up to `max_mean` long.
fn spread(vectors: impl ExactSizeIterator<Item = Vector3<f64>> + Clone, max_mean: f64) -> f64 {
    let mean = mean(vectors.clone()).cap_magnitude(max_mean);
    quantile(vectors.map(|own| (own - mean).norm() as f32), 0.8).map_or(0.0, f64::from)
}

fn typical(values: impl Iterator<Item = f64>) -> f64 {
    quantile(values.map(|value| value as f32), 0.5).map_or(0.0, f64::from)
}

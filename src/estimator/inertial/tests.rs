use super::chain::InertialRecord;
use super::filter::Filter;
use super::mounting::Mounting;
use super::preintegration::{Biases, Corrected, Delta};
use super::stream::ImuStream;
use crate::estimator::belief::Belief;
use crate::geometry::{GRAVITY_M_PER_S2, ImuNoise, ImuSample, Pose, Stamp, exp};
use crate::optim::isotropic_covariance;
use nalgebra::{SMatrix, SVector, Vector3, Vector6};

const NOISE: ImuNoise = ImuNoise {
    gyroscope_noise_density: 1e-3,
    gyroscope_random_walk: 1e-5,
    accelerometer_noise_density: 1e-2,
    accelerometer_random_walk: 1e-4,
};

fn at(time_s: f64) -> Stamp {
    Stamp::default().after(time_s)
}

fn camera_from_imu() -> Pose {
    Pose::new(Vector3::new(0.05, -0.02, 0.03), Vector3::new(0.3, 1.0, -0.5))
}

fn world_from_camera(time_s: f64) -> Pose {
    let waves = |rates: [f64; 3]| Vector3::from(rates).map(|rate| (rate * (time_s + 1.0)).sin());
    Pose::new(waves([2.0, 3.0, 2.5]) * 0.2, waves([1.7, 2.9, 2.2]) * 0.4)
}

/// Exact readings at 200 Hz for four seconds, plus `error` of the sample's index and the sensor.
fn stream(error: impl Fn(usize, usize) -> Vector3<f64>) -> ImuStream {
    const STEP_S: f64 = 1e-4;
    let sample = |index: usize| {
        let time_s = index as f64 / 200.0;
        let [before, now, after] =
            [-STEP_S, 0.0, STEP_S].map(|step| world_from_camera(time_s + step) * camera_from_imu());
        let rate = before.inv_mul(&after).rotation.scaled_axis() / (2.0 * STEP_S);
        let [first, middle, last] = [before, now, after].map(|pose| pose.translation.vector);
        let acceleration = (first - 2.0 * middle + last) / (STEP_S * STEP_S);
        let force = now.rotation.inverse() * (acceleration + Vector3::z() * GRAVITY_M_PER_S2);
        let [gyro, accel] = [rate + error(index, 0), force + error(index, 1)];
        ImuSample::new(at(time_s), Some(gyro.into()), Some(accel.into()))
    };
    let mut stream = ImuStream::default();
    stream.extend(&Vec::from_iter((0..800).map(sample)));
    stream
}

fn difference(from: &Delta, to: &Delta) -> SVector<f64, 9> {
    let rotation = (from.rotation.inverse() * to.rotation).scaled_axis();
    let parts = [to.position - from.position, rotation, to.velocity - from.velocity];
    SVector::from_column_slice(parts.map(<[f64; 3]>::from).as_flattened())
}

/// A filter that has measured exact poses at 30 Hz for three seconds.
fn converged(stream: &ImuStream) -> Filter {
    let mounting = Mounting::stated(&camera_from_imu());
    let mut filter = Filter::start(stream, mounting, at(0.1), &world_from_camera(0.1)).unwrap();
    for time_s in (4..=90).map(|frame| f64::from(frame) / 30.0) {
        filter.advance(stream, at(time_s), &NOISE).unwrap();
        let covariance = isotropic_covariance(0.001);
        filter.measure(stream, &Belief { pose: world_from_camera(time_s), covariance }).unwrap();
    }
    filter
}

#[test]
fn the_derivative_by_the_biases_is_that_of_summing_again() {
    let (stream, mounting) =
        (stream(|_, _| Vector3::zeros()), Mounting::stated(&camera_from_imu()));
    let sum = |change: Vector6<f64>| {
        let biases = Biases { gyro: change.xyz(), accel: change.fixed_rows::<3>(3).into() };
        let readings = Corrected { stream: &stream, mounting: &mounting, biases };
        readings.preintegrate(at(0.502), at(1.301), &NOISE)
    };
    let exact = sum(Vector6::zeros());
    for axis in 0..6 {
        let numeric = difference(&exact.delta, &sum(Vector6::ith(axis, 1e-6)).delta) / 1e-6;
        let error = (numeric - exact.by_biases.column(axis)).norm() / numeric.norm();
        assert!(error < 1e-3, "{axis}: {error}");
    }
}

#[test]
fn the_covariance_of_a_sum_covers_that_of_noisy_readings() {
    const DRAWS: u64 = 200;
    let mounting = Mounting::stated(&camera_from_imu());
    let sum = |stream: &ImuStream| {
        let readings = Corrected { stream, mounting: &mounting, biases: Biases::default() };
        readings.preintegrate(at(0.5), at(1.5), &NOISE)
    };
    let expected = sum(&stream(|_, _| Vector3::zeros()));
    let scatter = (0..DRAWS).map(|draw| {
        let noisy = stream(|index, sensor| {
            let density = [NOISE.gyroscope_noise_density, NOISE.accelerometer_noise_density];
            Vector3::from_fn(|axis, _| {
                let mut hasher = std::hash::DefaultHasher::new();
                std::hash::Hash::hash(&(draw, index, sensor, axis), &mut hasher);
                let sign = if std::hash::Hasher::finish(&hasher) & 1 == 1 { 1.0 } else { -1.0 };
                sign * density[sensor] * 200f64.sqrt()
            })
        });
        let error = difference(&expected.delta, &sum(&noisy).delta);
        error * error.transpose() / DRAWS as f64
    });
    let ratios = scatter.sum::<SMatrix<f64, 9, 9>>().diagonal();
    let ratios = ratios.component_div(&expected.covariance.diagonal());
    // The model also allows for errors of scale, which these readings do not have.
    assert!(ratios.max() < 1.3 && ratios.min() > 0.1, "{ratios}");
}

#[test]
fn the_filter_finds_gravity_and_the_biases_and_predicts_half_a_second() {
    let biases = [Vector3::new(0.02, -0.01, 0.03), Vector3::new(0.08, -0.05, 0.1)];
    let stream = stream(|_, sensor| biases[sensor]);
    let mut filter = converged(&stream);
    let found = [filter.mean.biases.gyro, filter.mean.biases.accel];
    let errors = [0, 1].map(|own| (found[own] - camera_from_imu().rotation * biases[own]).norm());
    assert!(errors[0] < 1e-3 && errors[1] < 0.04, "{errors:?}");
    assert!(filter.mean.gravity.angle(&-Vector3::z()) < 0.003);
    filter.advance(&stream, at(3.5), &NOISE).unwrap();
    let miss = filter.camera().twist_to(&Belief::exact(world_from_camera(3.5)));
    assert!(miss.norm() < 0.005, "{miss}");
}

#[test]
fn an_anchored_pose_is_exact_and_gravity_is_no_surer_for_it() {
    let mut filter = converged(&stream(|_, _| Vector3::zeros()));
    let before = filter.gravity_sigma_rad().unwrap();
    filter.anchor();
    assert!(filter.camera().covariance.amax() < 1e-12);
    assert!(filter.gravity_sigma_rad().unwrap() > 0.5 * before);
}

#[test]
fn a_chain_is_least_at_the_true_poses_and_has_the_gradient_of_its_cost() {
    let stream = stream(|_, _| Vector3::zeros());
    let record = InertialRecord::new(&stream, &converged(&stream), NOISE, at(0.5), at(3.0));
    let times_s = [1.0, 1.2, 1.5, 1.6, 2.0];
    let truth = times_s.map(world_from_camera);
    let chains = record.chains(&times_s.map(|own| Some(at(own))), &truth);
    let [chain] = &chains[..] else { panic!("{} chains", chains.len()) };
    let moved = |poses: [Pose; 5], unknown: usize, by: f64| {
        let mut poses = poses;
        poses[unknown / 6] *= exp(&Vector6::ith(unknown % 6, by));
        poses
    };
    let off = moved(moved(truth, 13, 0.003), 22, 0.003);
    let near = chain.linearise(&off).unwrap();
    assert!(chain.cost(&truth) < 0.1 && near.cost > 3.0, "{} {}", chain.cost(&truth), near.cost);
    for unknown in 0..30 {
        let [less, more] = [-1e-6, 1e-6].map(|by| chain.cost(&moved(off, unknown, by)));
        let error = (more - less) / 2e-6 - near.gradient[unknown];
        assert!(error.abs() < 0.02 * near.gradient.amax(), "{unknown}: {error}");
    }
}

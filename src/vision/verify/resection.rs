//! Resection (PnP): the pose of a frame without depth, from its matches with the points of another.
//!
//! RANSAC solves each sample of four by Gauss-Newton, from the rigid fit that takes a point to be as
//! far from both cameras. It is seldom needed, so it runs on the host for either backend.

use super::ransac::{area_m2, ratio, spread};
use super::{RigidMeasure, Verifier, hash};
use crate::geometry::{Pose, RigidFit, exp};
use crate::vision::frame::Keypoint;
use crate::vision::pair::Match;
use nalgebra::{Matrix2x3, Matrix6, Point3, Vector2, Vector6};

const HYPOTHESES: u32 = 48;
const SAMPLE: u32 = 4;
const ITERATIONS: usize = 4;
/// RANSAC ends early once this share of the matches fit.
const ENOUGH_SHARE: f64 = 0.75;
/// Without depth there is one row less to test, so a pair needs this many times the usual inliers.
const INLIER_FACTOR: u32 = 2;
/// The damping of what is to be fitted, and of a translation that is not.
const FREE: f64 = 1e-6;
const HELD: f64 = 1e6;

/// A point of the frame with depth, and where the other frame saw it, at unit depth.
#[derive(Clone, Copy)]
struct Sighting {
    point: Point3<f64>,
    seen: Vector2<f64>,
}

impl Sighting {
    /// The squared miss, and infinity behind the camera.
    fn squared_miss(&self, camera_from_points: &Pose) -> f64 {
        let point = camera_from_points * self.point;
        let miss = point.coords.xy() / point.z - self.seen;
        if point.z > 0.0 { miss.norm_squared() } else { f64::INFINITY }
    }
}

/// Fits a pose to `matches` between the source's and the target's `keypoints`, and marks its
/// inliers. Between two frames that both lack depth, only the rotation is fitted.
pub(crate) fn resect(
    verifier: &Verifier,
    keypoints: [&[Keypoint]; 2],
    have_depth: [bool; 2],
    matches: &mut [Match],
) -> Option<RigidMeasure> {
    let camera = &verifier.grids.full;
    let has_source_depth = have_depth[0];
    let damping = if have_depth == [false; 2] { HELD } else { FREE };
    let fewest = (INLIER_FACTOR * verifier.settings.min_inliers) as usize;
    matches.iter_mut().for_each(|found| found.inlier = 0);
    if matches.len() < fewest {
        return None;
    }
    let sighting = |found: &Match| {
        let mut sides =
            [keypoints[0][usize::from(found.source)], keypoints[1][usize::from(found.target)]];
        sides.rotate_left(usize::from(!has_source_depth));
        let [deep, flat] = sides;
        let seen = camera.unproject(flat.x, flat.y, 1.0).xy().cast();
        Sighting { point: deep.point(camera).cast().into(), seen }
    };
    let sightings: Vec<Sighting> = matches.iter().map(sighting).collect();
    let gate = f64::from(verifier.gate_across_rad()).powi(2);
    let inliers_of =
        |pose: Pose| sightings.iter().filter(move |own| own.squared_miss(&pose) < gate);

    let mut best = (0, Pose::identity());
    for number in 0..HYPOTHESES {
        let Some(pose) = hypothesis(&sightings, number, damping) else { continue };
        let count = inliers_of(pose).count();
        best = if count > best.0 { (count, pose) } else { best };
        if best.0 as f64 > ENOUGH_SHARE * sightings.len() as f64 {
            break;
        }
    }
    let pose = refined(&sightings, best.1, gate, damping)?;
    let inliers = inliers_of(pose).count();
    if inliers < fewest {
        return None;
    }
    for (found, own) in matches.iter_mut().zip(&sightings) {
        found.inlier = (own.squared_miss(&pose) < gate).into();
    }
    let spread = spread(inliers_of(pose).map(|own| own.point.coords));
    Some(RigidMeasure {
        target_from_source: if has_source_depth { pose } else { pose.inverse() }.into(),
        inliers: inliers as u32,
        conditioning: ratio(spread) as f32,
        area_m2: area_m2(spread) as f32,
    })
}

fn hypothesis(sightings: &[Sighting], number: u32, damping: f64) -> Option<Pose> {
    let sample: [_; SAMPLE as usize] = std::array::from_fn(|corner| {
        sightings[hash(SAMPLE * number + corner as u32) as usize % sightings.len()]
    });
    let as_far = |own: &Sighting| {
        (own.point.coords, own.seen.push(1.0).normalize() * own.point.coords.norm(), 1.0)
    };
    let mut first = RigidFit::new(sample.iter().map(as_far))?.target_from_source;
    if damping == HELD {
        first.translation = Default::default();
    }
    refined(&sample, first, f64::INFINITY, damping)
}

/// Gauss-Newton under Tukey's loss, which ends at the squared miss `gate`. `damping` is the translation's.
fn refined(sightings: &[Sighting], mut pose: Pose, gate: f64, damping: f64) -> Option<Pose> {
    let dampings = Vector6::from_fn(|axis, _| if axis < 3 { damping } else { FREE });
    for _ in 0..ITERATIONS {
        let (mut hessian, mut gradient) = (Matrix6::from_diagonal(&dampings), Vector6::zeros());
        for own in sightings.iter().filter(|own| own.squared_miss(&pose) < gate) {
            let point = (pose * own.point).coords;
            let at = point.xy() / point.z;
            let by_point = Matrix2x3::new(1.0, 0.0, -at.x, 0.0, 1.0, -at.y) / point.z;
            let mut jacobian = by_point.insert_fixed_columns::<3>(3, 0.0);
            jacobian.fixed_columns_mut::<3>(3).copy_from(&(-by_point * point.cross_matrix()));
            let weight = (1.0 - (at - own.seen).norm_squared() / gate).powi(2);
            hessian += jacobian.tr_mul(&jacobian) * weight;
            gradient += jacobian.tr_mul(&(at - own.seen)) * weight;
        }
        pose = exp(&-hessian.cholesky()?.solve(&gradient)) * pose;
    }
    Some(pose)
}

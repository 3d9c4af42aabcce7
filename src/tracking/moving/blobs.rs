//! The connected parts of a frame's moving mask.

use crate::geometry::{Pinhole, Pose, Rigid, Vec3};
use crate::util::quantile;
use crate::util::sort_by_value;
use crate::vision::frame::{IGNORED, Odds, SURFACE_SHARE, Texel};
use crate::vision::scene_flow::{FlowVector, Validity};
use nalgebra::{Point3, UnitQuaternion, Vector3};

/// A part needs this share of the image, and this area across the rays.
const MIN_SHARE: f32 = 0.002;
const MIN_AREA_M2: f32 = 0.005;
/// At most about this many points of a part are kept.
const KEPT_POINTS: usize = 400;
/// A box leaves out this share of the points at each side, and a velocity needs this many.
const STRAY_SHARE: f32 = 0.01;
const MIN_VELOCITIES: usize = 12;

pub(super) struct Blob {
    /// Each stands for `weight` pixels.
    points: Vec<Vec3>,
    velocities: Vec<Vec3>,
    weight: usize,
    pub has_flow: bool,
}

impl Blob {
    pub fn pixels(&self) -> usize {
        self.points.len() * self.weight
    }

    /// Takes its points' velocities from the scene flow to the frame `gap_s` before.
    pub fn take_flow(
        &mut self,
        grid: &Pinhole,
        flow: &[FlowVector],
        frame_from_previous: &UnitQuaternion<f32>,
        gap_s: f32,
    ) {
        let pixels = self.points.iter().filter_map(|&point| grid.nearest_pixel(point, 0));
        let seen = pixels
            .map(|[x, y]| &flow[y * grid.size().width + x])
            .filter(|own| own.validity == Validity::SEEN);
        self.velocities =
            seen.map(|own| frame_from_previous * Vec3::from(own.residual_m) / -gap_s).collect();
        self.has_flow = true;
    }

    pub fn move_to(&mut self, world_from_camera: &Pose) {
        let rigid = Rigid::from(*world_from_camera);
        self.points.iter_mut().for_each(|own| *own = rigid.apply(*own));
        self.velocities.iter_mut().for_each(|own| *own = rigid.rotate(*own));
    }

    /// The centre and the size of the box around some parts.
    pub fn bounds(parts: &[Self]) -> (Point3<f64>, Vector3<f64>) {
        let ends = |share| parts.iter().filter_map(move |own| quantiles(own.points.iter(), share));
        let low = ends(STRAY_SHARE).reduce(|a, b| a.inf(&b)).unwrap_or_default();
        let high = ends(1.0 - STRAY_SHARE).reduce(|a, b| a.sup(&b)).unwrap_or_default();
        (((low + high) / 2.0).into(), high - low)
    }

    /// The median velocity of some parts' points, if enough have one.
    pub fn velocity(parts: &[Self]) -> Option<Vector3<f64>> {
        let heaviest = parts.iter().map(|own| own.weight).max()?;
        let all = parts.iter().flat_map(|own| own.velocities.iter().step_by(heaviest / own.weight));
        quantiles(all.clone(), 0.5).filter(|_| all.count() >= MIN_VELOCITIES)
    }
}

fn quantiles<'a>(
    vectors: impl Iterator<Item = &'a Vec3> + Clone,
    share: f32,
) -> Option<Vector3<f64>> {
    let [x, y, z] = [0, 1, 2].map(|axis| quantile(vectors.clone().map(|own| own[axis]), share));
    Some(Vec3::new(x?, y?, z?).cast())
}

/// The parts of a dense grid that move and lie on one surface, in the camera's frame, the largest first.
pub(in crate::tracking) fn blobs(camera: &Pinhole, texels: &[Texel], odds: &[Odds]) -> Vec<Blob> {
    let width = camera.size().width;
    let is_moving =
        |(own, &odds): (&Texel, &Odds)| odds > 0 && odds != IGNORED && own.depth_m > 0.0;
    let mut is_open = Vec::from_iter(texels.iter().zip(odds).map(is_moving));
    let (mut found, mut pixels) = (Vec::new(), Vec::new());
    for seed in 0..is_open.len() {
        if !std::mem::take(&mut is_open[seed]) {
            continue;
        }
        pixels.clear();
        pixels.push(seed);
        let mut next = 0;
        while let Some(&at) = pixels.get(next) {
            next += 1;
            let beside = [
                (at % width > 0).then(|| at - 1),
                (at % width + 1 < width).then_some(at + 1),
                at.checked_sub(width),
                Some(at + width),
            ];
            for other in beside.into_iter().flatten() {
                if is_open.get(other) == Some(&true)
                    && (texels[other].depth_m - texels[at].depth_m).abs()
                        < SURFACE_SHARE * texels[at].depth_m
                {
                    is_open[other] = false;
                    pixels.push(other);
                }
            }
        }
        let area_m2 = pixels.iter().map(|&at| texels[at].depth_m.powi(2)).sum::<f32>()
            / (camera.fx * camera.fy);
        if pixels.len() as f32 >= MIN_SHARE * is_open.len() as f32 && area_m2 >= MIN_AREA_M2 {
            let weight = pixels.len().div_ceil(KEPT_POINTS);
            let point = |&at: &usize| {
                camera.unproject((at % width) as f32, (at / width) as f32, texels[at].depth_m)
            };
            found.push(Blob {
                points: pixels.iter().step_by(weight).map(point).collect(),
                velocities: Vec::new(),
                weight,
                has_flow: false,
            });
        }
    }
    sort_by_value(&mut found, |own| -(own.pixels() as f64));
    found
}

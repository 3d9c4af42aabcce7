//! Landmarks from depth alone, for a frame that has no matches with a keyframe.
//!
//! Once ICP has aligned such a pair, each of the keyframe's points is paired with the piece of surface
//! that the frame sees there. To the estimator these surfels are observations whose pixel hardly
//! counts, which leaves their point-to-plane distance. So a camera in the dark is still calibrated.

use crate::estimator::Camera;
use crate::geometry::{DepthNoise, Rigid, Size, Vec3};
use crate::map::{Edge, Map, View};
use crate::vision::correction::{Correction, Observation};
use crate::vision::frame::{Grids, Keypoint, Odds, SURFACE_SHARE, Texel};
use nalgebra::Matrix3;

/// A frame offers about this many surfels of its own to later ones.
const OWN_SURFELS: usize = 300;
/// A pair takes this many of the keyframe's points.
const PAIRED_POINTS: usize = 300;
/// A surfel's gradient is taken from this many pixels to each side, and their mean may miss its
/// depth by this many standard deviations.
const REACH: usize = 3;
const FLAT_SIGMAS: f32 = 1.0;
/// The two sides of a pair may differ in depth by this many.
const PAIR_SIGMAS: f32 = 8.0;
/// Noisy normals would seem to fix the directions that a wall or a corridor leaves free. So there are
/// no surfels unless the mean square of their normals is at least this along every axis.
const MIN_NORMAL_SPREAD: f32 = 0.004;

/// A frame's dense grid as it was captured, with its mask.
pub(in crate::tracking) struct Surface<'a> {
    pub camera: &'a Camera,
    pub grids: &'a Grids,
    pub noise: DepthNoise,
    pub texels: &'a [Texel],
    pub odds: &'a [Odds],
}

impl Surface<'_> {
    /// Returns `view` with surfels after its keypoints, and gives those `edges` that lead to keyframes
    /// their matches. There are none if the surface leaves a direction free.
    pub fn observe(&self, map: &Map, view: &View, edges: &mut [Edge]) -> Option<View> {
        let correction = &view.capture.as_ref()?.applied;
        let own = self.own_surfels(correction);
        let normals = own.iter().filter_map(|surfel| surfel.normal(&self.grids.full));
        let spread: Matrix3<f32> = normals.map(|normal| normal * normal.transpose()).sum();
        if spread.cast::<f64>().singular_values().z
            <= f64::from(MIN_NORMAL_SPREAD) * own.len() as f64
        {
            return None;
        }
        let mut observations = [&view.observations[..], &own].concat();
        for edge in edges {
            let theirs =
                map.keyframe_of(edge.target).and_then(|key| map.keyframes()[key].view.as_ref());
            let Some(theirs) = theirs.filter(|_| edge.pixels.is_some()) else { continue };
            let source_from_target = Rigid::from(edge.target_from_source().inverse());
            let mut matches = Vec::new();
            for (index, point) in self.camera.surface_points(theirs, PAIRED_POINTS) {
                if let Some(surfel) = self.surfel_at(correction, source_from_target.apply(point)) {
                    matches.push([observations.len() as u16, index]);
                    observations.push(surfel);
                }
            }
            edge.matches = matches.into();
        }
        Some(View { observations: observations.into(), capture: view.capture.clone() })
    }

    /// They come in an order in which any first few are spread over the image.
    fn own_surfels(&self, correction: &Correction) -> Vec<Observation> {
        // The plastic number's sequence, which is to the plane what the golden ratio's is to the line.
        const STEPS: [f32; 2] = [0.754_877_7, 0.569_840_3];
        let Size { width, height } = self.grids.dense.size();
        let surfel = |index: usize| {
            let [x, y] = STEPS.map(|step| (step * index as f32).fract());
            let [x, y] = [(x * width as f32) as usize, (y * height as f32) as usize];
            let depth_m = self.texels[y * width + x].depth_m;
            self.surfel_at(correction, self.grids.dense.unproject(x as f32, y as f32, depth_m))
        };
        (0..2 * OWN_SURFELS).filter_map(surfel).take(OWN_SURFELS).collect()
    }

    /// What depth measured at a `point` of the ideal camera, if that is a flat and still surface there.
    fn surfel_at(&self, correction: &Correction, point: Vec3) -> Option<Observation> {
        let Grids { full, dense, .. } = self.grids;
        let [x, y] = full.project(point);
        let ideal = Keypoint { x, y, depth_m: point.z, scale_px: 0.0 };
        let [in_colour, in_depth] = correction.measured(full, &ideal);
        let width = dense.size().width;
        let [mask_x, mask_y] = dense.nearest_pixel(point, 0)?;
        let [column, row] = dense.nearest_pixel(in_depth.point(full), REACH as i32)?;
        let at = row * width + column;
        let depth_m = self.texels[at].depth_m;
        let sigma_m = self.noise.sigma_m(depth_m);
        let around_m = [at - REACH, at + REACH, at - REACH * width, at + REACH * width]
            .map(|at| self.texels[at].depth_m);
        let [left, right, above, below] = around_m.map(f32::recip);
        let is_flat =
            |one: f32, other: f32| (2.0 / (one + other) - depth_m).abs() < FLAT_SIGMAS * sigma_m;
        let is_usable = self.odds[mask_y * width + mask_x] <= 0
            && (depth_m - in_depth.depth_m).abs() < PAIR_SIGMAS * sigma_m
            && around_m
                .iter()
                .all(|z| (z - depth_m).abs() < REACH as f32 * SURFACE_SHARE * depth_m)
            && is_flat(left, right)
            && is_flat(above, below);
        let step_px = full.fx / dense.fx;
        is_usable.then(|| Observation {
            pixel: [in_colour.x, in_colour.y],
            depth_pixel: [column as f32 * step_px, row as f32 * step_px],
            gradient: [right - left, below - above]
                .map(|rise| rise / (2.0 * REACH as f32 * step_px)),
            inverse_depth: depth_m.recip(),
            scale_px: 0.0,
        })
    }
}

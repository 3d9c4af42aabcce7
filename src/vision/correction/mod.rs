//! Correcting a frame by the sensor model: from the images as they were taken to the ideal camera's.
//!
//! A rolling shutter exposes each row at another time, depth is seldom taken together with colour,
//! and a stated lens, registration and depth are seldom exact. Keypoints and texels are moved to where
//! the ideal camera would have seen them. Each keypoint's raw measurements are kept as an
//! [`Observation`], to which the estimator can apply a better model later. Both backends give the
//! same bits.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
#[cfg(test)]
mod tests;

use super::device::{Device, Result};
use super::frame::{Frame, Keypoint, Layout};
use super::pyramid::Pyramid;
use crate::geometry::{
    BIAS_COLUMNS, BIAS_ROWS, CameraMotion, MAX_TIMING_S, Part, Pinhole, Rigid, SensorModel, Vec3,
};
use crate::util::settings::settings;
use bytemuck::{Pod, Zeroable};
use nalgebra::{Matrix3, Matrix3x4, Rotation3, Vector2};

settings! {
    /// Rolling-shutter correction (deskewing), and the online calibration of its timing.
    ShutterSettings in "shutter" {
        correct: bool,
        readout_s: f64 = -MAX_TIMING_S..=MAX_TIMING_S,
        depth_delay_s: f64 = -MAX_TIMING_S..=MAX_TIMING_S,
        sigma_s: f64 = 0.0..=1.0,
    } retired {
        memory_frames: usize,
        max_gap_s: f64,
        lead_share: f64,
    }
}

/// The longest gap between frames over which the camera's velocity is estimated.
pub(crate) const MAX_VELOCITY_GAP_S: f64 = 0.25;
/// A keypoint's depth gradient is taken from this many pixels to each side of it.
const GRADIENT_REACH: usize = 4;
/// A texel without depth is moved as if it were this far away.
const FAR_M: f32 = 100.0;
/// A correction changes a depth by at most this factor, however wild the motion.
const MAX_STRETCH: f32 = 2.0;

/// A keypoint as the sensor measured it, undistorted but not corrected. Twin of `Observation` in
/// `correction.cu`.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Observation {
    /// Its place in the colour image.
    pub pixel: [f32; 2],
    /// Where the depth image was read for it.
    pub depth_pixel: [f32; 2],
    /// The derivatives of inverse depth there, across and down. They are NaN at a depth edge.
    pub gradient: [f32; 2],
    /// It is 0 in a frame without depth.
    pub inverse_depth: f32,
    /// It is 0 for a surfel: a piece of surface that is no keypoint, and so may slide in its plane.
    pub scale_px: f32,
}

const _: () = assert!(size_of::<Observation>() == 32);

impl Observation {
    pub fn is_surfel(&self) -> bool {
        self.scale_px == 0.0
    }

    pub fn has_depth(&self) -> bool {
        self.inverse_depth != 0.0
    }

    /// The gradient of inverse depth, unless the depth was read at an edge.
    pub fn smooth_gradient(&self) -> Option<Vector2<f32>> {
        self.gradient[0].is_finite().then(|| self.gradient.into())
    }

    /// The unit normal of the surface, away from the camera, unless the depth was read at an edge.
    pub fn normal(&self, camera: &Pinhole) -> Option<Vec3> {
        let across = self.smooth_gradient()?.component_mul(&Vector2::new(camera.fx, camera.fy));
        let ray = camera.unproject(self.depth_pixel[0], self.depth_pixel[1], 1.0);
        across.push(self.inverse_depth - across.dot(&ray.xy())).try_normalize(0.0)
    }

    /// Takes the gradient of the plane `normal . point = offset_m`, or none if that is seen edge on.
    pub fn lay_on_plane(&mut self, camera: &Pinhole, normal: &Vec3, offset_m: f32) {
        const MIN_FACING: f32 = 0.1;
        let is_facing = offset_m * self.inverse_depth > MIN_FACING * normal.norm();
        let scale = if is_facing { offset_m.recip() } else { f32::NAN };
        self.gradient = [normal.x / camera.fx * scale, normal.y / camera.fy * scale];
    }
}

impl From<&Keypoint> for Observation {
    /// The observation of a keypoint that needs no correction, on a surface of unknown gradient.
    fn from(&Keypoint { x, y, depth_m, scale_px }: &Keypoint) -> Self {
        let pixel = [x, y];
        Self {
            pixel,
            depth_pixel: pixel,
            gradient: [0.0; 2],
            inverse_depth: 1.0 / depth_m,
            scale_px,
        }
    }
}

/// The sensor model at one frame's motion. Twin of `Correction` in `correction.cuh`.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Correction {
    /// Into the frame that the depth image was measured in: a moment later, and a little aside.
    pub depth_from_camera: Rigid,
    /// Both velocities are in the camera's frame.
    pub velocity_m_per_s: [f32; 3],
    pub angular_velocity_rad_per_s: [f32; 3],
    pub readout_s: f32,
    pub colour_zoom: f32,
    pub depth_zoom: f32,
    pub bias_per_m: [f32; BIAS_COLUMNS * BIAS_ROWS],
}

const _: () = assert!(size_of::<Correction>() == 224);

/// The affine map from the ideal camera's frame into the depth image's. The missed extrinsics are
/// small, so their rotation is applied to first order.
pub(crate) fn depth_from_camera(model: &SensorModel, motion: &CameraMotion) -> Matrix3x4<f64> {
    let travel = motion.velocity * (model.timing().depth_delay_s + motion.stamped_delay_s);
    let later = Rotation3::new(-travel.fixed_rows::<3>(3));
    let linear = (Matrix3::identity() - model.vector(Part::Rotation).cross_matrix()) * later;
    let mut map = linear.insert_column(3, 0.0);
    map.set_column(3, &(-linear * travel.fixed_rows::<3>(0) - model.vector(Part::Baseline)));
    map
}

impl Correction {
    pub fn new(model: &SensorModel, motion: &CameraMotion) -> Self {
        let [colour_zoom, depth_zoom] = model.zooms().map(|zoom| zoom as f32);
        let velocity = motion.velocity.cast::<f32>();
        Self {
            depth_from_camera: Rigid(depth_from_camera(model, motion).cast().transpose().into()),
            velocity_m_per_s: velocity.fixed_rows::<3>(0).into(),
            angular_velocity_rad_per_s: velocity.fixed_rows::<3>(3).into(),
            readout_s: model.timing().readout_s as f32,
            colour_zoom,
            depth_zoom,
            bias_per_m: std::array::from_fn(|node| model.part(Part::DepthBias)[node] as f32),
        }
    }

    /// The correction that changes nothing.
    pub fn none() -> Self {
        Self::new(&SensorModel::faultless(), &CameraMotion::default())
    }

    /// The inverse of correcting: how the colour image, and the depth image, show an ideal point.
    #[inline(always)]
    pub fn measured(&self, camera: &Pinhole, ideal: &Keypoint) -> [Keypoint; 2] {
        let point = ideal.point(camera);
        let in_colour = point - self.carried(point, self.readout_s * row_offset(camera, ideal.y));
        let in_depth = self.depth_from_camera.apply(in_colour);
        let [x, y] = zoomed(camera, self.colour_zoom).project(in_colour);
        let [u, v] = zoomed(camera, self.depth_zoom).project(in_depth);
        let depth_m = in_depth.z / (1.0 + in_depth.z * self.bias_at(camera, [u, v]));
        [
            Keypoint { x, y, depth_m: in_colour.z, ..*ideal },
            Keypoint { x: u, y: v, depth_m, ..*ideal },
        ]
    }

    /// The root mean square distance between what two corrections make of a surface at `depth_m`.
    pub fn distance_m(&self, other: &Self, camera: &Pinhole, depth_m: f32) -> f64 {
        const SHARES: [f32; 3] = [0.15, 0.5, 0.85];
        let squared =
            SHARES.iter().flat_map(|&across| SHARES.map(|down| [across, down])).map(|at| {
                let [x, y] = [at[0] * camera.width as f32, at[1] * camera.height as f32];
                let ideal = Keypoint { x, y, depth_m, scale_px: 0.0 };
                let [ours, theirs] = [self, other].map(|side| side.measured(camera, &ideal)[1]);
                (ours.point(camera) - theirs.point(camera)).norm_squared()
            });
        f64::from(squared.sum::<f32>() / SHARES.len().pow(2) as f32).sqrt()
    }

    /// How far the camera's motion in `time_s` carries a point that is fixed to the camera.
    #[inline(always)]
    fn carried(&self, point: Vec3, time_s: f32) -> Vec3 {
        let turning = Vec3::from(self.angular_velocity_rad_per_s).cross(&point);
        (Vec3::from(self.velocity_m_per_s) + turning) * time_s
    }

    /// Twin of `bilinear` in `sample.cuh`, on the grid of the bias.
    #[inline(always)]
    fn bias_at(&self, camera: &Pinhole, [x, y]: [f32; 2]) -> f32 {
        let [across, down] = nodes_per_pixel(camera);
        let [(column, right), (row, down)] = [(x * across, BIAS_COLUMNS), (y * down, BIAS_ROWS)]
            .map(|(position, nodes)| {
                let position = position.max(0.0).min((nodes - 1) as f32);
                let index = (position as usize).min(nodes - 2);
                (index, position - index as f32)
            });
        let [top, bottom] = [row, row + 1].map(|row| {
            let nodes = &self.bias_per_m[row * BIAS_COLUMNS + column..];
            nodes[0] + right * (nodes[1] - nodes[0])
        });
        top + down * (bottom - top)
    }
}

#[inline(always)]
fn zoomed(camera: &Pinhole, zoom: f32) -> Pinhole {
    Pinhole { fx: camera.fx * zoom, fy: camera.fy * zoom, ..*camera }
}

/// The spacing of pixels on the grid of the bias, across and down.
#[inline(always)]
fn nodes_per_pixel(camera: &Pinhole) -> [f32; 2] {
    [(BIAS_COLUMNS - 1) as f32 / camera.width as f32, (BIAS_ROWS - 1) as f32 / camera.height as f32]
}

/// A row's exposure time as a share of the readout time, from -0.5 at the top to 0.5 at the bottom.
#[inline(always)]
pub(crate) fn row_offset(camera: &Pinhole, y: f32) -> f32 {
    y / camera.height as f32 - 0.5
}

/// A backend's implementation of the correction.
pub(crate) trait Correct<D: Device>: Send + Sized {
    fn new(device: &D, layout: &Layout) -> Result<Self>;

    /// Fills `corrected`, whose keypoints keep their order, and returns the observation of each. It
    /// also calls `other_work` with it: concurrently, if the device can. The host may then read only the
    /// exposure and the number of keypoints.
    fn run(
        &mut self,
        frame: &Frame<D>,
        pyramid: &Pyramid<D>,
        correction: &Correction,
        corrected: &mut Frame<D>,
        other_work: impl FnOnce(&Frame<D>),
    ) -> Result<&[Observation]>;
}

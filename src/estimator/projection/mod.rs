//! The residual of one observation of a landmark, with the sensor model inside it.
//!
//! For a point P in the ideal camera's frame, a camera with the velocities v and w, and a row that is
//! exposed at the time t:
//!
//! ```text
//! P_c = P - t (v + w x P)                        what colour sees
//! P_d = D (P - t' (v + w x P))                   what depth sees, by `depth_from_camera`
//! r   = ( pi_c(P_c) - u,
//!         1 / P_d.z + bias(s) - d - g . (pi_d(P_d) - s) )
//! ```
//!
//! `u` is the keypoint's pixel. The depth image was read at the pixel `s`, where it has the inverse
//! depth `d` and its gradient `g`. Inverse depth is linear in the pixels of a plane, so the last row is
//! a point-to-plane distance: an error of `u` does not enter it.

mod lanes;

pub(super) use lanes::LaneProjector;

use crate::geometry::{CameraMotion, Part, Pinhole, SHARED_PARAMETERS, SensorModel, bias_nodes};
use crate::map::View;
use crate::optim::product;
use crate::vision::correction::{Observation, depth_from_camera, row_offset};
use nalgebra::{Matrix3, SMatrix, Vector2, Vector3};

/// A point that is nearer than this, or behind the camera, has no residual.
const NEAREST_M: f64 = 0.01;
/// So many find the point that has no residual.
const NEWTON_STEPS: usize = 2;

/// The parameters on which a residual's pixel rows depend.
pub(super) const SEEN_BY_COLOUR: [usize; 2] =
    [Part::Readout.range().start, Part::Focal.range().start];

/// An observation, with all that its residual needs of it worked out once.
#[derive(Clone, Copy)]
pub(super) struct PreparedObservation {
    /// Both pixels are from the principal point.
    pixel: Vector2<f64>,
    depth_pixel: Vector2<f64>,
    inverse_depth: f64,
    gradient: Vector2<f64>,
    /// The shares of the readout time at which colour and depth saw it.
    rows: [f64; 2],
    bias_nodes: [(usize, f64); 4],
    is_surfel: bool,
}

impl PreparedObservation {
    pub fn new(camera: &Pinhole, observation: &Observation) -> Self {
        let centred = |[x, y]: [f32; 2]| Vector2::new(x - camera.cx, y - camera.cy).cast();
        let [_, y] = observation.depth_pixel;
        Self {
            pixel: centred(observation.pixel),
            depth_pixel: centred(observation.depth_pixel),
            inverse_depth: observation.inverse_depth.into(),
            gradient: observation.smooth_gradient().unwrap_or_default().cast(),
            rows: [row_offset(camera, observation.pixel[1]).into(), row_offset(camera, y).into()],
            is_surfel: observation.is_surfel(),
            bias_nodes: nodes_around(camera, observation),
        }
    }
}

fn nodes_around(camera: &Pinhole, observation: &Observation) -> [(usize, f64); 4] {
    let [x, y] = observation.depth_pixel;
    bias_nodes([(x / camera.width as f32).into(), (y / camera.height as f32).into()])
}

/// The sensor model at one view's motion.
#[derive(Clone)]
pub(super) struct Projector {
    /// It is `None` for a view that is corrected already.
    model: Option<SensorModel>,
    readout_s: f64,
    focal_px: Vector2<f64>,
    zooms: [f64; 2],
    velocity: Vector3<f64>,
    angular_velocity: Vector3<f64>,
    /// The linear part and the offset of `depth_from_camera`.
    to_depth: (Matrix3<f64>, Vector3<f64>),
}

/// A residual, and its derivative by the point.
pub(super) struct Projection {
    pub residual: Vector3<f64>,
    pub by_point: Matrix3<f64>,
}

/// The derivative of a residual by the sensor model.
pub(super) struct ByModel {
    pub shared: SMatrix<f64, 3, SHARED_PARAMETERS>,
    /// The parameters of the bias, with the derivative of the depth row by each.
    pub bias: [(usize, f64); 4],
}

/// A point as the two images saw it.
struct Seen {
    in_colour: Vector3<f64>,
    in_depth: Vector3<f64>,
    /// The inverses of their depths.
    inverse_z: [f64; 2],
    /// The velocity of a point there that is fixed to the camera.
    carried: Vector3<f64>,
}

impl Projector {
    pub fn new(camera: &Pinhole, model: &SensorModel, view: &View) -> Self {
        let (own, motion) = match &view.capture {
            Some(capture) => (*model, capture.motion),
            None => (SensorModel::faultless(), CameraMotion::default()),
        };
        let map = depth_from_camera(&own, &motion);
        let linear = map.fixed_columns::<3>(0).into_owned();
        Self {
            model: view.capture.is_some().then_some(own),
            readout_s: own.timing().readout_s,
            focal_px: Vector2::new(camera.fx, camera.fy).cast(),
            zooms: own.zooms(),
            velocity: motion.velocity.fixed_rows::<3>(0).into(),
            angular_velocity: motion.velocity.fixed_rows::<3>(3).into(),
            to_depth: (linear, map.column(3).into()),
        }
    }

    /// Whether the sensor model applies to the view.
    pub fn has_model(&self) -> bool {
        self.model.is_some()
    }

    /// About how fast an observation's point crosses the image.
    pub fn speed_px_per_s(&self, observation: &Observation) -> f64 {
        let parallax = self.velocity.norm() * f64::from(observation.inverse_depth);
        self.focal_px.x * (parallax * parallax + self.angular_velocity.norm_squared()).sqrt()
    }

    /// The bias of inverse depth where an observation read it.
    pub fn bias(&self, camera: &Pinhole, observation: &Observation) -> f64 {
        self.bias_between(&nodes_around(camera, observation))
    }

    #[inline]
    pub fn residual(
        &self,
        observation: &PreparedObservation,
        point: &Vector3<f64>,
    ) -> Option<Vector3<f64>> {
        Some(self.residual_of(observation, &self.seen(observation, point)?))
    }

    #[inline]
    pub fn project(
        &self,
        observation: &PreparedObservation,
        point: &Vector3<f64>,
    ) -> Option<Projection> {
        let seen = self.seen(observation, point)?;
        let (colour_s, depth_s) =
            (observation.rows[0] * self.readout_s, observation.rows[1] * self.readout_s);
        let [across, down] = self.by_colour_point(&seen);
        let depth = self.by_depth_point(&observation.gradient, &seen);
        let depth = product(&depth.transpose(), &self.to_depth.0).transpose();
        let at_row =
            |row: Vector3<f64>, time_s: f64| row + self.angular_velocity.cross(&row) * time_s;
        let (u, v, d) = (at_row(across, colour_s), at_row(down, colour_s), at_row(depth, depth_s));
        let residual = self.residual_of(observation, &seen);
        Some(Projection {
            residual,
            by_point: Matrix3::new(u.x, u.y, u.z, v.x, v.y, v.z, d.x, d.y, d.z),
        })
    }

    /// It is `None` if the model does not apply to the view.
    pub fn by_model(
        &self,
        observation: &PreparedObservation,
        point: &Vector3<f64>,
    ) -> Option<ByModel> {
        let model = self.model.as_ref()?;
        let seen = self.seen(observation, point)?;
        let [across, down] = self.by_colour_point(&seen);
        let depth = self.by_depth_point(&observation.gradient, &seen);
        // The point before the missed extrinsics are applied, to first order in them.
        let shifted = seen.in_depth + model.vector(Part::Baseline);
        let registered = shifted + model.vector(Part::Rotation).cross(&shifted);
        let later =
            product(&self.to_depth.0, &self.velocity) + self.angular_velocity.cross(&shifted);
        let offset_px = |point: &Vector3<f64>| self.focal_px.component_mul(&point.xy()) / point.z;
        let by_zoom = -observation.gradient.dot(&offset_px(&seen.in_depth));

        let mut shared = SMatrix::<f64, 3, SHARED_PARAMETERS>::zeros();
        let by_readout = Vector3::new(
            -observation.rows[0] * across.dot(&seen.carried),
            -observation.rows[0] * down.dot(&seen.carried),
            -observation.rows[1] * depth.dot(&product(&self.to_depth.0, &seen.carried)),
        );
        shared.set_column(Part::Readout.range().start, &by_readout);
        // Depth alone says nothing of the colour camera, or of its place and time beside that.
        if observation.is_surfel {
            return Some(ByModel { shared, bias: observation.bias_nodes });
        }
        shared.set_column(Part::Focal.range().start, &offset_px(&seen.in_colour).push(by_zoom));
        shared[(2, Part::DepthDelay.range().start)] = -depth.dot(&later);
        shared[(2, Part::DepthFocal.range().start)] = by_zoom;
        for (part, row) in [(Part::Baseline, -depth), (Part::Rotation, depth.cross(&registered))] {
            shared.fixed_view_mut::<1, 3>(2, part.range().start).copy_from(&row.transpose());
        }
        Some(ByModel { shared, bias: observation.bias_nodes })
    }

    /// The point that has no residual, with its derivative by the residual.
    pub fn triangulate(
        &self,
        observation: &PreparedObservation,
    ) -> Option<(Vector3<f64>, Matrix3<f64>)> {
        let ray = observation.pixel.component_div(&self.focal_px) / self.zooms[0];
        let mut point = ray.push(1.0) / observation.inverse_depth;
        let mut by_residual = Matrix3::zeros();
        for _ in 0..NEWTON_STEPS {
            let projection = self.project(observation, &point)?;
            by_residual = projection.by_point.try_inverse()?;
            point -= product(&by_residual, &projection.residual);
        }
        (point.z > NEAREST_M).then_some((point, by_residual))
    }

    #[inline(always)]
    fn seen(&self, observation: &PreparedObservation, point: &Vector3<f64>) -> Option<Seen> {
        let carried = self.velocity + self.angular_velocity.cross(point);
        let at_row = |row: f64| point - carried * (row * self.readout_s);
        let in_colour = at_row(observation.rows[0]);
        let in_depth = product(&self.to_depth.0, &at_row(observation.rows[1])) + self.to_depth.1;
        (in_colour.z > NEAREST_M && in_depth.z > NEAREST_M).then_some(Seen {
            in_colour,
            in_depth,
            inverse_z: [1.0 / in_colour.z, 1.0 / in_depth.z],
            carried,
        })
    }

    #[inline(always)]
    fn residual_of(&self, observation: &PreparedObservation, seen: &Seen) -> Vector3<f64> {
        let pixel = |point: &Vector3<f64>, side: usize| {
            self.focal_px.component_mul(&point.xy()) * (self.zooms[side] * seen.inverse_z[side])
        };
        let bias = self.bias_between(&observation.bias_nodes);
        let aside = pixel(&seen.in_depth, 1) - observation.depth_pixel;
        let surface = observation.inverse_depth + observation.gradient.dot(&aside);
        let miss = pixel(&seen.in_colour, 0) - observation.pixel;
        Vector3::new(miss.x, miss.y, seen.inverse_z[1] + bias - surface)
    }

    #[inline(always)]
    fn bias_between(&self, nodes: &[(usize, f64); 4]) -> f64 {
        let sum =
            |model: &SensorModel| nodes.iter().map(|&(node, weight)| weight * model.0[node]).sum();
        self.model.as_ref().map_or(0.0, sum)
    }

    /// The derivatives of the two pixel rows by the point that colour sees.
    #[inline(always)]
    fn by_colour_point(
        &self,
        Seen { in_colour: point, inverse_z: [inverse_z, _], .. }: &Seen,
    ) -> [Vector3<f64>; 2] {
        let scale = self.focal_px * (self.zooms[0] * inverse_z);
        [
            Vector3::new(scale.x, 0.0, -scale.x * point.x * inverse_z),
            Vector3::new(0.0, scale.y, -scale.y * point.y * inverse_z),
        ]
    }

    /// The derivative of the depth row by the point that depth sees.
    #[inline(always)]
    fn by_depth_point(
        &self,
        gradient: &Vector2<f64>,
        Seen { in_depth: point, inverse_z: [_, inverse_z], .. }: &Seen,
    ) -> Vector3<f64> {
        let across = gradient.component_mul(&self.focal_px) * (self.zooms[1] * inverse_z);
        (-across).push((across.dot(&point.xy()) - inverse_z) * inverse_z)
    }
}

/// The derivative of a residual by the twist in `world_from_camera * exp(twist)`, for a `point` in
/// the camera's frame.
#[inline]
pub(super) fn by_twist(by_point: &Matrix3<f64>, point: &Vector3<f64>) -> SMatrix<f64, 3, 6> {
    let [x, y, z] = by_point.data.0.map(Vector3::from);
    let turns = [y * point.z - z * point.y, z * point.x - x * point.z, x * point.y - y * point.x];
    [-x, -y, -z, turns[0], turns[1], turns[2]].map(<[f64; 3]>::from).into()
}

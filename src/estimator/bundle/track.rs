//! One landmark's observations, and their weighted residuals at given poses.

use crate::estimator::noise::SensorNoise;
use crate::estimator::pose_graph::Node;
use crate::estimator::projection::{PreparedObservation, Projector};
use crate::estimator::tracks::KeypointRef;
use crate::geometry::{Pinhole, Pose};
use crate::optim::{add_product, product};
use crate::vision::correction::Observation;
use nalgebra::{Matrix3, Vector3};

/// The observations of one landmark. The first is that of its host.
pub(in crate::estimator) struct Track(pub Vec<Measurement>);

impl Track {
    /// The `observations` are yet to be weighed. Those of this run get the gradient of their mean plane.
    /// Their own normals differ by noise, which would pass for evidence against any change of the registration.
    /// Their own depths would bring their noise into the gradient, and a false baseline could then shrink it.
    pub fn new(
        camera: &Pinhole,
        nodes: &[Node],
        projectors: &[Projector],
        observations: impl Iterator<Item = (KeypointRef, Observation)> + Clone,
    ) -> Self {
        let (mut normals, mut points, mut count) = (Vector3::zeros(), Vector3::zeros(), 0.0);
        for (at, own) in observations.clone().filter(|(at, _)| projectors[at.node].has_model()) {
            let Some(normal) = own.normal(camera) else { continue };
            let ([x, y], pose) = (own.depth_pixel, &nodes[at.node].world_from_camera);
            normals += pose.rotation * normal.cast();
            points += pose.rotation * camera.unproject(x, y, own.inverse_depth.recip()).cast()
                + pose.translation.vector;
            count += 1.0;
        }
        let measurement = |(at, mut observation): (KeypointRef, Observation)| {
            if observation.smooth_gradient().is_some() && projectors[at.node].has_model() {
                let pose = &nodes[at.node].world_from_camera;
                let offset_m = normals.dot(&(points / count - pose.translation.vector));
                let normal = pose.rotation.inverse_transform_vector(&normals).cast();
                observation.lay_on_plane(camera, &normal, offset_m as f32);
            }
            Measurement {
                at,
                observation,
                prepared: PreparedObservation::new(camera, &observation),
                speed_px_per_s: projectors[at.node].speed_px_per_s(&observation),
                inverse_sigmas: Vector3::zeros(),
            }
        };
        Self(observations.map(measurement).collect())
    }

    pub fn weigh(&mut self, noise: &SensorNoise) {
        for own in &mut self.0 {
            own.inverse_sigmas = noise.sigmas(&own.observation, own.speed_px_per_s).map(f64::recip);
        }
    }
}

/// An observation within a bundle.
pub(in crate::estimator) struct Measurement {
    pub at: KeypointRef,
    pub observation: Observation,
    pub prepared: PreparedObservation,
    pub speed_px_per_s: f64,
    pub inverse_sigmas: Vector3<f64>,
}

/// The cameras of a state.
pub(super) struct Cameras<'a> {
    noise: &'a SensorNoise,
    pub projectors: Vec<Projector>,
    pub camera_from_world: Vec<(Matrix3<f64>, Vector3<f64>)>,
    pub world_from_camera: Vec<Pose>,
}

/// A measurement's residual and derivatives, each times the root of its weight.
pub(super) struct Row {
    pub point: Vector3<f64>,
    /// The residual over its standard deviations, without the robust weight.
    pub whitened: Vector3<f64>,
    pub scales: Vector3<f64>,
    pub residual: Vector3<f64>,
    pub by_point: Matrix3<f64>,
    pub by_world_point: Matrix3<f64>,
}

impl<'a> Cameras<'a> {
    pub fn new(noise: &'a SensorNoise, projectors: Vec<Projector>, nodes: &[Node]) -> Self {
        let world_from_camera: Vec<Pose> =
            nodes.iter().map(|node| node.world_from_camera).collect();
        let inverted = world_from_camera.iter().map(|pose| {
            let inverse = pose.inverse();
            (inverse.rotation.to_rotation_matrix().into_inner(), inverse.translation.vector)
        });
        Self { noise, projectors, camera_from_world: inverted.collect(), world_from_camera }
    }

    /// Fills `rows`, and returns the landmark's own covariance and gradient in the world's frame.
    pub fn rows<'t>(
        &self,
        track: &'t Track,
        landmark: &Vector3<f64>,
        rows: &mut Vec<(&'t Measurement, Row)>,
    ) -> Option<(Matrix3<f64>, Vector3<f64>)> {
        let world_point = self.in_world(track, landmark);
        rows.clear();
        let (mut hessian, mut gradient) = (Matrix3::zeros(), Vector3::zeros());
        for own in &track.0 {
            let Some(row) = self.row(own, &world_point) else { continue };
            let transposed = row.by_world_point.transpose();
            add_product(&mut hessian, &transposed, &row.by_world_point);
            add_product(&mut gradient, &transposed, &row.residual);
            rows.push((own, row));
        }
        Some((hessian.try_inverse()?, gradient))
    }

    pub fn in_world(&self, track: &Track, landmark: &Vector3<f64>) -> Vector3<f64> {
        (self.world_from_camera[track.0[0].at.node] * nalgebra::Point3::from(*landmark)).coords
    }

    #[inline]
    pub fn in_camera(&self, node: usize, world_point: &Vector3<f64>) -> Vector3<f64> {
        let (rotation, translation) = &self.camera_from_world[node];
        product(rotation, world_point) + translation
    }

    #[inline(always)]
    fn row(&self, of: &Measurement, world_point: &Vector3<f64>) -> Option<Row> {
        let node = of.at.node;
        let point = self.in_camera(node, world_point);
        let projection = self.projectors[node].project(&of.prepared, &point)?;
        let whitened = projection.residual.component_mul(&of.inverse_sigmas);
        let scales = self.noise.root_weights(&whitened).component_mul(&of.inverse_sigmas);
        let by_point = Matrix3::from_fn(|row, axis| scales[row] * projection.by_point[(row, axis)]);
        Some(Row {
            point,
            whitened,
            scales,
            residual: projection.residual.component_mul(&scales),
            by_point,
            by_world_point: product(&by_point, &self.camera_from_world[node].0),
        })
    }
}

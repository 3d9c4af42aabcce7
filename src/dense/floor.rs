//! Which way up a volume is, and where its floor lies.

use super::volume::{Patch, Volume};
use crate::geometry::Pose;
use crate::tracking::planes::{usual_up, vertical};
use crate::vision::fusion::NetVertex;
use nalgebra::{Rotation3, UnitQuaternion, Vector3};
use std::collections::BTreeMap;

/// About this many vertices are looked at.
const VERTICES: usize = 20_000;
/// A world whose z is up to within this is left as it is.
const LEVEL_RAD: f64 = 0.005;
/// The cosine of the steepest slope that a floor may seem to have.
pub(super) const FLOOR_COSINE: f32 = 0.85;
/// The floor is the lowest layer of twice this thickness with this share of the fullest one's vertices.
const LAYER_M: f64 = 0.03;
const FLOOR_SHARE: f64 = 0.08;

impl Volume {
    /// The unit vector up: by gravity if the run knew that, or else by the floor and the walls.
    pub fn up(&self) -> Option<Vector3<f64>> {
        self.down.map(|down| -down).or_else(|| {
            let normals =
                Vec::from_iter(self.some_vertices().map(|own| own.normal().cast().normalize()));
            Some(vertical(&normals, &self.usual_up()?)?.0)
        })
    }

    /// The turn about the origin that makes z up, and x the first camera's heading. It is the identity in
    /// a level world. Without [`Self::up`], the cameras are taken to have been about upright.
    pub fn level_from_world(&self) -> Pose {
        let up = self.up().or_else(|| self.usual_up()).unwrap_or(-Vector3::y());
        if up.z > LEVEL_RAD.cos() {
            return Pose::identity();
        }
        let rotation = if up.z > std::f64::consts::FRAC_1_SQRT_2 {
            UnitQuaternion::rotation_between(&up, &Vector3::z()).unwrap_or_default()
        } else {
            let ahead = (Vector3::z() - up * up.z)
                .try_normalize(0.1)
                .unwrap_or(up.cross(&Vector3::x()).normalize());
            let axes = Rotation3::from_basis_unchecked(&[ahead, up.cross(&ahead), up]);
            UnitQuaternion::from_rotation_matrix(&axes).inverse()
        };
        Pose::from_parts(Default::default(), rotation)
    }

    /// [`Self::level_from_world`], with z = 0 on the floor: the lowest large surface that faces up.
    pub fn floor_from_world(&self) -> Option<Pose> {
        let level = self.level_from_world();
        let up = level.rotation.inverse() * Vector3::z();
        let facing_up =
            self.some_vertices().filter(|own| own.normal().dot(&up.cast()) > FLOOR_COSINE);
        let heights_m =
            Vec::from_iter(facing_up.map(|own| Vector3::from(own.position_m).cast().dot(&up)));
        let mut layers = BTreeMap::<i64, f64>::new();
        for height_m in &heights_m {
            let layer = (height_m / LAYER_M).floor() as i64;
            [layer, layer + 1].into_iter().for_each(|own| *layers.entry(own).or_default() += 1.0);
        }
        let fullest = layers.values().copied().reduce(f64::max)?;
        let lowest_m =
            *layers.iter().find(|own| *own.1 >= FLOOR_SHARE * fullest)?.0 as f64 * LAYER_M;
        let near =
            heights_m.iter().filter(|own| (-LAYER_M..3.0 * LAYER_M).contains(&(*own - lowest_m)));
        let floor_m = crate::util::quantile(near.map(|&own| own as f32), 0.5)?;
        Some(Pose::translation(0.0, 0.0, -f64::from(floor_m)) * level)
    }

    fn usual_up(&self) -> Option<Vector3<f64>> {
        let ups = self
            .sights
            .iter()
            .map(|own| own.camera_from_world.inverse().rotate(usual_up().cast()).cast());
        ups.sum::<Vector3<f64>>().try_normalize(0.0)
    }

    fn some_vertices(&self) -> impl Iterator<Item = &NetVertex> {
        let blocks = self.patches.values().flat_map(Patch::blocks);
        let count: usize = blocks.clone().map(|own| own.vertices.len()).sum();
        blocks.flat_map(|own| &*own.vertices).step_by(count.div_ceil(VERTICES).max(1))
    }
}

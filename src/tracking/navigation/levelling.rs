//! A level world: z up, with its origin on the first pose and x along that pose's heading (REP 103).
//!
//! The map itself is turned whenever gravity is known better, so all that is made of it is level too.

use super::planes;
use crate::geometry::{DepthNoise, Pinhole, Pose};
use crate::map::{Gravity, GravitySource, KeyframeId, Map, MaskedFrame};
use crate::vision::device::{Device, Result};
use nalgebra::{Rotation3, UnitQuaternion, Vector3};
use std::collections::{BTreeMap, BTreeSet};

/// A segment is turned during a run if it is off by more than this.
const TOLERANCE_RAD: f64 = 0.003;
/// A saved map that is level to this is left as it is.
const SAVED_TOLERANCE_RAD: f64 = 0.035;
/// The planes of at most this many keyframes are kept, evenly spread.
const MAX_KEYFRAMES: usize = 64;

pub(super) struct Leveller<D: Device> {
    reader: D::Reader,
    base_from_camera: Option<Pose>,
    /// The saved segments that were level already.
    kept: BTreeSet<usize>,
    /// The normals of every `stride`th keyframe.
    normals: Vec<(KeyframeId, Vec<Vector3<f32>>)>,
    stride: usize,
    has_new_normals: bool,
}

impl<D: Device> Leveller<D> {
    pub fn new(device: &D, map: &Map, base_from_camera: Option<Pose>) -> Result<Self> {
        let mut kept = BTreeSet::from_iter(map.keyframes().iter().map(|own| own.pose.segment));
        kept.retain(|&segment| {
            map.gravity(segment).is_some_and(|own| -own.down.z > SAVED_TOLERANCE_RAD.cos())
        });
        let reader = device.reader()?;
        Ok(Self {
            reader,
            base_from_camera,
            kept,
            normals: Vec::new(),
            stride: 1,
            has_new_normals: false,
        })
    }

    /// Levels the segments of a saved map, whose keyframes have these `images`, before a run begins in it.
    pub fn level_saved(
        &mut self,
        map: &mut Map,
        images: &BTreeMap<KeyframeId, MaskedFrame<D>>,
        camera: &Pinhole,
        noise: &DepthNoise,
    ) -> Result<()> {
        for (&keyframe, images) in images {
            self.observe(keyframe, images, camera, noise)?;
        }
        for segment in BTreeSet::from_iter(map.keyframes().iter().map(|own| own.pose.segment)) {
            self.level(map, segment, true);
        }
        Ok(())
    }

    /// Takes the planes of a keyframe, whose dense grid has this `camera`.
    pub fn observe(
        &mut self,
        keyframe: KeyframeId,
        images: &MaskedFrame<D>,
        camera: &Pinhole,
        noise: &DepthNoise,
    ) -> Result<()> {
        if keyframe.is_multiple_of(self.stride) {
            let odds = D::read(&mut self.reader, &images.mask.pixels)?.to_vec();
            let texels = D::read(&mut self.reader, &images.frame.dense)?;
            self.normals.push((keyframe, planes::normals(camera, noise, texels, &odds)));
            self.has_new_normals = true;
        }
        if self.normals.len() > MAX_KEYFRAMES {
            self.stride *= 2;
            self.normals.retain(|own| own.0.is_multiple_of(self.stride));
        }
        Ok(())
    }

    /// Turns a segment if it is not level. No solve may be under way, since that would turn it back.
    pub fn level(&mut self, map: &mut Map, segment: usize, is_final: bool) {
        let Some(origin) = map.origin(segment).filter(|_| !self.kept.contains(&segment)) else {
            return;
        };
        let has_imu = map.gravity(segment).is_some_and(|own| own.source == GravitySource::Imu);
        if !has_imu && (std::mem::take(&mut self.has_new_normals) || is_final) {
            self.find_floor(map, segment, origin);
        }
        let old = map.keyframes()[origin].pose.world_from_camera;
        let down = map.gravity(segment).map(|own| old.rotation.inverse() * own.down);
        // Without gravity, a segment that has been levelled or loaded stays as it is.
        if down.is_none() && (map.is_loaded(origin) || old != Pose::identity()) {
            return;
        }
        let new_from_old = self.level_pose(down) * old.inverse();
        if new_from_old.rotation.angle() > TOLERANCE_RAD || is_final {
            map.move_segment(segment, new_from_old);
        }
    }

    /// The level pose of a first camera that has gravity along `down`, or else is taken to be upright.
    pub fn level_pose(&self, down: Option<Vector3<f64>>) -> Pose {
        let body = self.base_from_camera.map(|own| own.rotation.inverse());
        let [forward, left] = match body {
            Some(camera_from_base) => {
                [Vector3::x(), Vector3::y()].map(|axis| camera_from_base * axis)
            }
            None => [Vector3::z(), -Vector3::x()],
        };
        let up = down.map_or(forward.cross(&left), |down| -down);
        // A camera that looks straight down has its heading from the top of the image.
        let ahead = (forward - up * forward.dot(&up))
            .try_normalize(0.1)
            .unwrap_or(left.cross(&up).normalize());
        let axes = Rotation3::from_basis_unchecked(&[ahead, up.cross(&ahead), up]);
        let rotation = UnitQuaternion::from_rotation_matrix(&axes).inverse();
        let base = self.base_from_camera.unwrap_or_default().inverse().translation.vector;
        Pose::from_parts((-(rotation * base)).into(), rotation)
    }

    fn find_floor(&self, map: &mut Map, segment: usize, origin: KeyframeId) {
        let on_base = self.base_from_camera.map(|own| own.rotation.inverse() * Vector3::z());
        let (mut normals, mut guess) = (Vec::new(), Vector3::zeros());
        for (keyframe, own) in &self.normals {
            let pose = map.keyframes()[*keyframe].pose;
            if pose.segment == segment {
                let rotation = pose.world_from_camera.rotation;
                normals.extend(own.iter().map(|normal| rotation * normal.cast::<f64>()));
                guess += rotation * on_base.unwrap_or(planes::usual_up());
            }
        }
        let Some(guess) = guess.try_normalize(0.0) else { return };
        let camera_from_world = map.keyframes()[origin].pose.world_from_camera.rotation.inverse();
        let gravity = planes::vertical(&normals, &guess).map(|(up, sigma_rad)| Gravity {
            down: camera_from_world * -up,
            sigma_rad,
            source: GravitySource::Planes,
        });
        // A segment that was merged into this one has brought an estimate of its own.
        map.forget_gravity(GravitySource::Planes, Some(segment));
        map.set_gravity(origin, gravity);
    }
}

//! The solids of which a scene is made.

use super::Material;
use crate::geometry::Pose;
use nalgebra::Vector3;
use std::f64::consts::FRAC_PI_2;
use std::sync::Arc;

/// A pose for every frame.
pub(super) type PosePath = Arc<dyn Fn(usize) -> Pose + Send + Sync>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Solid {
    /// The plane z = 0, seen from above only.
    Sheet,
    Cuboid,
    Ellipsoid,
    /// An upright truncated cone, with this radius at the top as a share of that at the bottom.
    Cone(f32),
}

#[derive(Clone)]
pub(super) struct Part {
    pub solid: Solid,
    pub half_m: [f64; 3],
    pub material: Material,
    carrier_from_part: Pose,
    /// This is `None` for a part that never moves.
    world_from_carrier: Option<PosePath>,
}

impl Part {
    pub fn world_from_part(&self, frame: usize) -> Pose {
        match &self.world_from_carrier {
            Some(path) => path(frame) * self.carrier_from_part,
            None => self.carrier_from_part,
        }
    }

    pub fn is_movable(&self) -> bool {
        self.world_from_carrier.is_some()
    }
}

/// A solid or a group of them, still or moving. The world's z is up, and sizes are along x, y, z.
///
/// A solid starts centred on the origin; furniture stands on it and faces -y. Each of
/// [`at`](Self::at), [`turned`](Self::turned) and [`moving`](Self::moving) applies on top of those
/// before it. Collect things to group them.
#[derive(Clone, Default)]
#[must_use]
pub struct Thing {
    pub(super) parts: Vec<Part>,
}

impl Thing {
    fn solid(solid: Solid, size_m: [f64; 3], material: Material) -> Self {
        let half_m = size_m.map(|side| (side.abs() / 2.0).max(1e-4));
        let carrier_from_part = Pose::identity();
        let part = Part { solid, half_m, material, carrier_from_part, world_from_carrier: None };
        Self { parts: vec![part] }
    }

    /// A box.
    pub fn cuboid(size_m: [f64; 3], material: Material) -> Self {
        Self::solid(Solid::Cuboid, size_m, material)
    }

    /// The ellipsoid that fills a box.
    pub fn ellipsoid(size_m: [f64; 3], material: Material) -> Self {
        Self::solid(Solid::Ellipsoid, size_m, material)
    }

    /// An upright cylinder, whose top is `taper` times as wide as its bottom.
    pub fn cylinder(size_m: [f64; 3], taper: f64, material: Material) -> Self {
        Self::solid(Solid::Cone(taper as f32), size_m, material)
    }

    /// A horizontal rectangle, seen from above only.
    pub fn floor([x, y]: [f64; 2], material: Material) -> Self {
        Self::solid(Solid::Sheet, [x, y, 0.0], material)
    }

    /// An upright rectangle of this width and height, seen from -y only.
    pub fn panel(size_m: [f64; 2], material: Material) -> Self {
        Self::floor(size_m, material).placed(Pose::rotation(Vector3::x() * FRAC_PI_2))
    }

    /// Groups this with `other`.
    pub fn and(mut self, other: Self) -> Self {
        self.parts.extend(other.parts);
        self
    }

    /// Translates it, in metres.
    pub fn at(self, [x, y, z]: [f64; 3]) -> Self {
        self.placed(Pose::translation(x, y, z))
    }

    /// Rotates it anticlockwise about the z axis.
    pub fn turned(self, angle_rad: f64) -> Self {
        self.placed(Pose::rotation(Vector3::z() * angle_rad))
    }

    /// Applies a fixed pose to it.
    pub fn placed(mut self, world_from_thing: Pose) -> Self {
        for part in &mut self.parts {
            match part.world_from_carrier.take() {
                Some(path) => {
                    part.world_from_carrier = Some(Arc::new(move |i| world_from_thing * path(i)));
                }
                None => part.carrier_from_part = world_from_thing * part.carrier_from_part,
            }
        }
        self
    }

    /// Applies a pose that depends on the frame.
    pub fn moving(
        mut self,
        world_from_thing: impl Fn(usize) -> Pose + Send + Sync + 'static,
    ) -> Self {
        let outer: PosePath = Arc::new(world_from_thing);
        for part in &mut self.parts {
            let outer = Arc::clone(&outer);
            part.world_from_carrier = Some(match part.world_from_carrier.take() {
                Some(inner) => Arc::new(move |i| outer(i) * inner(i)),
                None => outer,
            });
        }
        self
    }
}

impl FromIterator<Thing> for Thing {
    fn from_iter<I: IntoIterator<Item = Self>>(things: I) -> Self {
        things.into_iter().fold(Self::default(), Self::and)
    }
}

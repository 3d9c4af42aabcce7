//! Poses in SE(3), and their tangent space.
//!
//! A twist is translation then rotation, and perturbs on the right: `pose * exp(twist)`.

use bytemuck::{Pod, Zeroable};
use nalgebra::{Isometry3, Matrix6, Vector3, Vector6};

/// A rigid transform in metres.
pub type Pose = Isometry3<f64>;

pub(crate) type Vec3 = Vector3<f32>;

/// The pose with a twist's translation and rotation vector. It equals SE(3)'s exponential map to
/// first order.
pub(crate) fn exp(twist: &Vector6<f64>) -> Pose {
    Pose::new(twist.fixed_rows::<3>(0).into(), twist.fixed_rows::<3>(3).into())
}

/// The inverse of [`exp`].
pub(crate) fn log(pose: &Pose) -> Vector6<f64> {
    twist(&pose.translation.vector, &pose.rotation.scaled_axis())
}

pub(crate) fn twist(translation: &Vector3<f64>, rotation: &Vector3<f64>) -> Vector6<f64> {
    Vector6::new(translation.x, translation.y, translation.z, rotation.x, rotation.y, rotation.z)
}

/// The adjoint, which moves a small twist to the other side of a pose:
/// `pose * exp(x) = exp(adjoint(pose) * x) * pose`.
pub(crate) fn adjoint(pose: &Pose) -> Matrix6<f64> {
    let rotation = pose.rotation.to_rotation_matrix().into_inner();
    let mut adjoint = Matrix6::zeros();
    adjoint.fixed_view_mut::<3, 3>(0, 0).copy_from(&rotation);
    adjoint.fixed_view_mut::<3, 3>(3, 3).copy_from(&rotation);
    let coupling = pose.translation.vector.cross_matrix() * rotation;
    adjoint.fixed_view_mut::<3, 3>(0, 3).copy_from(&coupling);
    adjoint
}

/// A pose for per-pixel code: the rows of [R t] in `f32`. Twin of `Rigid` in `common.cuh`.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Rigid(pub [[f32; 4]; 3]);

const _: () = assert!(size_of::<Rigid>() == 48);

impl Rigid {
    #[inline(always)]
    pub fn rotate(&self, v: Vec3) -> Vec3 {
        let row = |r: [f32; 4]| r[0] * v.x + r[1] * v.y + r[2] * v.z;
        Vec3::new(row(self.0[0]), row(self.0[1]), row(self.0[2]))
    }

    #[inline(always)]
    pub fn apply(&self, point: Vec3) -> Vec3 {
        let rotated = self.rotate(point);
        Vec3::new(rotated.x + self.0[0][3], rotated.y + self.0[1][3], rotated.z + self.0[2][3])
    }

    #[inline(always)]
    pub fn inverse(&self) -> Self {
        let m = &self.0;
        Self([0, 1, 2].map(|c| {
            let translation = -(m[0][c] * m[0][3] + m[1][c] * m[1][3] + m[2][c] * m[2][3]);
            [m[0][c], m[1][c], m[2][c], translation]
        }))
    }

    pub fn to_pose(self) -> Pose {
        let rotation = nalgebra::Matrix3::from_fn(|r, c| f64::from(self.0[r][c]));
        let rotation = nalgebra::Rotation3::from_matrix_unchecked(rotation);
        let mut rotation = nalgebra::UnitQuaternion::from_rotation_matrix(&rotation);
        rotation.renormalize();
        Pose::from_parts(self.0.map(|row| f64::from(row[3])).into(), rotation)
    }
}

impl From<Pose> for Rigid {
    fn from(pose: Pose) -> Self {
        let matrix = pose.to_homogeneous();
        Self([0, 1, 2].map(|r| [0, 1, 2, 3].map(|c| matrix[(r, c)] as f32)))
    }
}

//! Pose graphs in g2o's text format.

use crate::geometry::Pose;
use nalgebra::Matrix6;

/// A relative-pose constraint between two vertices, which are given by index.
pub struct Edge {
    pub target: usize,
    pub source: usize,
    pub target_from_source: Pose,
    /// The information of the twist (translation, then rotation) in `target_from_source * exp(twist)`.
    pub information: Matrix6<f64>,
}

/// Formats a graph whose vertices are `world_from_camera` poses. The first vertex is held fixed.
pub fn to_text(vertices: &[Pose], edges: impl IntoIterator<Item = Edge>) -> String {
    let mut text = String::new();
    for (id, world_from_camera) in vertices.iter().enumerate() {
        text += &format!("VERTEX_SE3:QUAT {id} {}\n", pose_text(world_from_camera));
    }
    for Edge { target, source, target_from_source, information } in edges {
        text += &format!("EDGE_SE3:QUAT {target} {source} {}", pose_text(&target_from_source));
        // g2o's rotational residual is the quaternion's vector part, which is half the angle.
        let scale = |axis: usize| if axis < 3 { 1.0 } else { 2.0 };
        for row in 0..6 {
            for column in row..6 {
                text += &format!(" {:.6}", information[(row, column)] * scale(row) * scale(column));
            }
        }
        text += "\n";
    }
    // This record comes last, since some readers stop at one that they do not know.
    if !vertices.is_empty() {
        text += "FIX 0\n";
    }
    text
}

/// Formats a pose as `x y z qx qy qz qw`.
fn pose_text(pose: &Pose) -> String {
    let values = pose.translation.vector.iter().chain(&pose.rotation.coords);
    values.map(|value| format!("{value:.9}")).collect::<Vec<_>>().join(" ")
}

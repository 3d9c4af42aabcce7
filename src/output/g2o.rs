//! A segment's keyframes and edges as a g2o pose graph.

use crate::geometry::Pose;
use crate::pipeline::Segment;

fn numbers(pose: &Pose) -> String {
    let (shift, turn) = (pose.translation.vector, pose.rotation.coords);
    shift.iter().chain(&turn).map(|value| format!("{value:.9}")).collect::<Vec<_>>().join(" ")
}

pub(super) fn to_g2o(segment: &Segment) -> String {
    let mut text = String::new();
    for (id, (_, world_from_camera)) in segment.keyframes.iter().enumerate() {
        text += &format!("VERTEX_SE3:QUAT {id} {}\n", numbers(world_from_camera));
    }
    for edge in &segment.edges {
        text += &format!(
            "EDGE_SE3:QUAT {} {} {}",
            edge.target,
            edge.source,
            numbers(&edge.target_from_source)
        );
        // g2o's error has the quaternion's vector part, which is half the angle.
        let scale = |axis: usize| if axis < 3 { 1.0 } else { 2.0 };
        for (row, column) in (0..6).flat_map(|row| (row..6).map(move |column| (row, column))) {
            text +=
                &format!(" {:.6}", edge.information[(row, column)] * scale(row) * scale(column));
        }
        text += "\n";
    }
    // Last, since some readers stop at a record that they do not know.
    text + if segment.keyframes.is_empty() { "" } else { "FIX 0\n" }
}

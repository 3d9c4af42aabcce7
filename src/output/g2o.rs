//! Exports a segment's keyframes and edges as a g2o pose graph.

use crate::formats::g2o;
use crate::pipeline::Segment;

pub(super) fn to_g2o(segment: &Segment) -> String {
    let vertices: Vec<_> = segment.keyframes.iter().map(|&(_, pose)| pose).collect();
    let edges = segment.edges.iter().map(|edge| g2o::Edge {
        target: edge.target,
        source: edge.source,
        target_from_source: edge.target_from_source,
        information: edge.information,
    });
    g2o::to_text(&vertices, edges)
}

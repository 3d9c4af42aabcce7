//! Loop closure and relocalisation, in the order in which a loop meets them.
//!
//! 1. `place_recognition` proposes keyframes from the `descriptor_index`, which tracking then matches and verifies.
//!    For a view without keypoints it does so by their `shape`.
//! 2. `acceptance` decides which of the resulting edges are loops, and accepts or drops each. `look_alikes`
//!    first drops those that may lead to a mere copy of the place.
//! 3. `merging` joins two segments that an accepted edge connects.
//! 4. `consistency` closes the loop in the pose graph, unless drift cannot explain it.

mod acceptance;
mod consistency;
mod descriptor_index;
mod look_alikes;
mod merging;
mod place_recognition;
mod replicas;
mod shape;
mod whereabouts;

pub(crate) use acceptance::{AcceptedEdges, LoopCloser};
pub(crate) use consistency::optimise_and_find_false_edges;
pub(crate) use merging::{merge_at, merge_connected_segments};
pub(crate) use place_recognition::{
    ALIKE_SHAPES, KeyframeIndex, MAX_SCORED, SearchLimits, ShapeMatch,
};
pub(crate) use whereabouts::{Clues, Whereabouts};

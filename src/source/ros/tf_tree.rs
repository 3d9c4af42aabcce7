//! The tree of coordinate frames that `/tf_static` and `/tf` describe.

use crate::formats::ros::messages::{TfMessage, TransformStamped};
use crate::geometry::Pose;
use std::collections::{BTreeMap, HashMap};

/// This bounds a walk to the root, in case the links form a cycle.
const MAX_TREE_DEPTH: usize = 64;

struct Link {
    parent: String,
    parent_from_child: Pose,
    is_static: bool,
    /// Whether a later message has had another transform.
    has_moved: bool,
}

/// Each child frame's first transform, preferring a static one. Dynamic ones count too, because
/// some drivers publish their fixed transforms on `/tf`.
#[derive(Default)]
pub(super) struct TfTree(HashMap<String, Link>);

impl TfTree {
    pub fn add(&mut self, message: &TfMessage<'_>, is_static: bool) {
        for &TransformStamped { header, child_frame_id, transform } in &message.transforms {
            let Some(parent_from_child) = transform.to_pose() else { continue };
            match self.0.get_mut(child_frame_id) {
                Some(known) if known.is_static => {}
                Some(known) if !is_static => {
                    known.has_moved |= known.parent_from_child != parent_from_child
                }
                _ => {
                    let link = Link {
                        parent: header.frame_id.into(),
                        parent_from_child,
                        is_static,
                        has_moved: false,
                    };
                    self.0.insert(child_frame_id.into(), link);
                }
            }
        }
    }

    /// The pose of `frame` in each frame that it is joined to by links that never move.
    pub fn fixed_to(&self, frame: &str) -> BTreeMap<String, Pose> {
        let root = |frame| {
            let mut ancestors = self.ancestors(frame).map(|(ancestor, _)| ancestor);
            ancestors.find(|&ancestor| self.0.get(ancestor).is_none_or(|link| link.has_moved))
        };
        let names = self.0.iter().flat_map(|(child, link)| [child, &link.parent]);
        let fixed = names.filter(|name| root(name) == root(frame));
        fixed.filter_map(|name| Some((name.clone(), self.lookup(name, frame)?))).collect()
    }

    /// Returns `target_from_source`, through the frames' nearest common ancestor.
    pub fn lookup(&self, target: &str, source: &str) -> Option<Pose> {
        self.ancestors(source).find_map(|(common, common_from_source)| {
            let (_, common_from_target) =
                self.ancestors(target).find(|(frame, _)| *frame == common)?;
            Some(common_from_target.inverse() * common_from_source)
        })
    }

    /// Yields `frame` and then its ancestors, each with `ancestor_from_frame`.
    fn ancestors<'a>(&'a self, frame: &'a str) -> impl Iterator<Item = (&'a str, Pose)> {
        let parent = |(child, child_from_frame): &(&str, Pose)| {
            let link = self.0.get(*child)?;
            Some((link.parent.as_str(), link.parent_from_child * child_from_frame))
        };
        std::iter::successors(Some((frame, Pose::identity())), parent).take(MAX_TREE_DEPTH)
    }
}

//! The tree of frames that `/tf_static` and `/tf` describe.

use super::error::Parsed;
use super::wire::Wire;
use crate::geometry::Pose;
use nalgebra::{Quaternion, UnitQuaternion};
use std::collections::HashMap;

/// Bounds a walk up a tree that has a cycle.
const MAX_DEPTH: usize = 64;

struct Link {
    parent: String,
    parent_from_child: Pose,
    is_static: bool,
}

/// Each frame's first known place. Some drivers repeat their fixed transforms on `/tf`.
#[derive(Default)]
pub(super) struct Transforms(HashMap<String, Link>);

impl Transforms {
    pub fn add(&mut self, mut message: Wire<'_>, is_static: bool) -> Parsed<()> {
        for _ in 0..message.u32()? {
            let (parent, child) = (message.header()?.1, message.text()?.trim_start_matches('/'));
            let pose = transform(message.f64s()?);
            let is_new = self.0.get(child).is_none_or(|known| is_static && !known.is_static);
            if let Some(parent_from_child) = pose.filter(|_| is_new) {
                let link = Link { parent: parent.into(), parent_from_child, is_static };
                self.0.insert(child.into(), link);
            }
        }
        Ok(())
    }

    /// `frame` and those above it, each with `ancestor_from_frame`.
    fn ancestors<'a>(&'a self, frame: &'a str) -> impl Iterator<Item = (&'a str, Pose)> {
        let parent = |(child, child_from_frame): &(&str, Pose)| {
            let link = self.0.get(*child)?;
            Some((link.parent.as_str(), link.parent_from_child * child_from_frame))
        };
        std::iter::successors(Some((frame, Pose::identity())), parent).take(MAX_DEPTH)
    }

    /// `target_from_source`, through their nearest common ancestor.
    pub fn between(&self, target: &str, source: &str) -> Option<Pose> {
        self.ancestors(source).find_map(|(common, common_from_source)| {
            let (_, common_from_target) = self.ancestors(target).find(|(at, _)| *at == common)?;
            Some(common_from_target.inverse() * common_from_source)
        })
    }
}

/// From a `geometry_msgs/Transform`, unless its rotation is none.
pub(super) fn transform([x, y, z, i, j, k, w]: [f64; 7]) -> Option<Pose> {
    let rotation = UnitQuaternion::try_new(Quaternion::new(w, i, j, k), 0.5)?;
    Some(Pose::from_parts([x, y, z].into(), rotation))
}

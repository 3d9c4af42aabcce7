//! Which frames are kept beside the keyframes, so that the surface can be made again at other poses.
//!
//! Each keyframe has a few views, some way apart, so their number follows the ground covered.

use super::settings::DenseSettings;
use crate::geometry::{Pose, Stamp};
use crate::map::{FrameId, KeyframeId};
use crate::optim::displacement_m;
use std::collections::BTreeMap;

/// A view in which more than this share moved has hidden something, so one more is kept after a while.
const CROWDED_SHARE: f32 = 0.03;
const CROWDED_S: f64 = 1.0;
/// A view may be replaced once it is this old, since the scene may have changed.
const RENEWAL_S: f64 = 2.0;

/// Where and when a frame was taken.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Moment {
    pub frame: FrameId,
    pub stamp: Stamp,
    pub keyframe: KeyframeId,
    pub key_from_camera: Pose,
    /// The share of the frame that moves.
    pub moving_share: f32,
}

/// What to do with a frame. A view is named by its number among those of its keyframe.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Choice {
    Keep,
    Replace(usize),
    /// It replaces a view in which something moving hid a part.
    Uncover(usize),
    /// This view stands for it.
    Drop(usize),
}

pub(crate) struct Viewpoints {
    settings: DenseSettings,
    of_keyframe: BTreeMap<KeyframeId, Vec<Moment>>,
}

impl Viewpoints {
    pub fn new(settings: &DenseSettings) -> Self {
        Self { settings: *settings, of_keyframe: BTreeMap::new() }
    }

    pub fn choose(&mut self, frame: Moment) -> Choice {
        let views = self.of_keyframe.entry(frame.keyframe).or_default();
        let distances_m = views
            .iter()
            .map(|own| displacement_m(&own.key_from_camera.inv_mul(&frame.key_from_camera)));
        let distances_m = Vec::from_iter(distances_m);
        let age_s = |view: &Moment| frame.stamp.seconds_since(view.stamp);
        let stands_for_it = |(view, &distance_m): (&Moment, &f64)| {
            distance_m < self.settings.view_spacing_m
                && (view.moving_share < CROWDED_SHARE || age_s(view) < CROWDED_S)
        };
        let is_wanted = views.len() < self.settings.views_per_keyframe
            && !views.iter().zip(&distances_m).any(stands_for_it);
        let nearest = (0..views.len()).min_by(|&a, &b| distances_m[a].total_cmp(&distances_m[b]));
        let Some(nearest) = nearest.filter(|_| !is_wanted) else {
            views.push(frame);
            return Choice::Keep;
        };
        let view = &mut views[nearest];
        if age_s(view) < RENEWAL_S
            || frame.moving_share >= CROWDED_SHARE
            || distances_m[nearest] > self.settings.view_spacing_m
        {
            return Choice::Drop(nearest);
        }
        // The viewpoint stays, so that it cannot creep away from what it first covered.
        let old =
            std::mem::replace(view, Moment { key_from_camera: view.key_from_camera, ..frame });
        if old.moving_share < CROWDED_SHARE {
            Choice::Replace(nearest)
        } else {
            Choice::Uncover(nearest)
        }
    }

    pub fn forget(&mut self, keyframe: KeyframeId) {
        self.of_keyframe.remove(&keyframe);
    }
}

//! The earlier frames that are kept on the device, and the pose that follows from the latest.

use super::witnesses::Witnesses;
use crate::geometry::{Pose, Stamp};
use crate::map::{KeyId, Map, Place};
use crate::pipeline::messages::{Feedback, KeyChange, Pair, Placed, Shared, Step};
use crate::pipeline::{Settings, TrackingSettings};
use crate::vision::device::Device;
use std::collections::{BTreeMap, VecDeque};

pub(super) struct History<D: Device> {
    settings: TrackingSettings,
    /// Those that have not been evicted.
    keyframes: BTreeMap<KeyId, Shared<D>>,
    /// Newest first.
    recent: VecDeque<Shared<D>>,
    witnesses: Witnesses<Shared<D>>,
    /// The latest frame whose pose was measured.
    last_placed: Option<Shared<D>>,
    /// The steps since that one.
    placed_from_previous: Pose,
}

impl<D: Device> History<D> {
    pub fn new(settings: &Settings) -> Self {
        Self {
            settings: settings.tracking,
            keyframes: BTreeMap::new(),
            recent: VecDeque::new(),
            witnesses: Witnesses::new(&settings.motion),
            last_placed: None,
            placed_from_previous: Pose::identity(),
        }
    }

    pub fn retune(&mut self, settings: &Settings) {
        self.settings = settings.tracking;
        self.witnesses.retune(&settings.motion);
    }

    pub fn previous(&self) -> Option<&Shared<D>> {
        self.recent.front()
    }

    pub fn last_placed(&self) -> Option<&Shared<D>> {
        self.last_placed.as_ref()
    }

    pub fn keyframes(&self) -> &BTreeMap<KeyId, Shared<D>> {
        &self.keyframes
    }

    /// `frame` with its final mask, which the match stage may not have seen.
    pub fn settled<'a>(&'a self, frame: &'a Shared<D>) -> &'a Shared<D> {
        self.recent.iter().find(|recent| recent.label.id == frame.label.id).unwrap_or(frame)
    }

    pub fn witnesses(&self, map: &Map) -> Vec<Placed<D>> {
        let placed = |shared: &Shared<D>| {
            Some(Placed { place: map.place(shared.label.id)?, shared: shared.clone() })
        };
        self.witnesses.iter().filter_map(placed).collect()
    }

    fn previous_was_placed(&self) -> bool {
        self.previous().zip(self.last_placed()).is_some_and(|(a, b)| a.label.id == b.label.id)
    }

    /// Where a frame at `previous_from_frame` is, unless the last measured pose is too old to tell.
    pub fn predict(&self, map: &Map, now: Stamp, previous_from_frame: &Pose) -> Option<Place> {
        let last = self.last_placed()?.label;
        let fresh = self.previous_was_placed()
            || now.seconds_since(last.stamp) <= self.settings.max_predicted_s;
        Some(
            map.place(last.id)
                .filter(|_| fresh)?
                .moved(&(self.placed_from_previous * previous_from_frame)),
        )
    }

    /// A new frame's place, as well as it is known before refining.
    pub fn guess(
        &self,
        map: &Map,
        predicted: Option<Place>,
        step: Step,
        pairs: &[Pair<D>],
    ) -> Option<Place> {
        if step.measured && self.previous_was_placed() {
            return predicted;
        }
        let implied = |pair: &Pair<D>| {
            Some((
                pair.report.rigid,
                map.place(pair.target.label.id)?.moved(&pair.target_from_source?),
            ))
        };
        let best = pairs.iter().filter_map(implied).max_by_key(|&(inliers, _)| inliers);
        best.map(|(_, place)| place).or(predicted)
    }

    /// Keeps what later frames need of one that `map` has dealt with.
    pub fn remember(
        &mut self,
        map: &Map,
        changed: &[KeyId],
        frame: Shared<D>,
        step: Step,
    ) -> Feedback<D> {
        let (label, place) = (frame.label, map.place(frame.label.id));
        if place.is_some() {
            self.keyframes.extend(map.key_of(label.id).map(|key| (key, frame.clone())));
            self.witnesses.offer(label.stamp, &frame);
            (self.last_placed, self.placed_from_previous) = (Some(frame.clone()), Pose::identity());
        } else {
            self.placed_from_previous *= step.previous_from_frame;
        }
        self.recent.push_front(frame.clone());
        self.recent.truncate(self.settings.recent_frames());
        Feedback {
            latest: frame,
            place: self.predict(map, label.stamp, &Pose::identity()),
            measured: place.is_some(),
            keyframes: self.follow(map, changed),
            witnesses: self.witnesses(map),
        }
    }

    pub fn keep(&mut self, key: KeyId, keyframe: Shared<D>) {
        self.keyframes.insert(key, keyframe);
    }

    /// Lets go of those among `changed` that have been evicted, and tells what became of each.
    pub fn follow(&mut self, map: &Map, changed: &[KeyId]) -> Vec<KeyChange<D>> {
        let change = |&key: &KeyId| {
            let keyframe = &map.keyframes()[key];
            if !keyframe.is_kept {
                self.keyframes.remove(&key);
            }
            let placed = |own: &Shared<D>| Placed { shared: own.clone(), place: keyframe.place };
            (key, self.keyframes.get(&key).map(placed))
        };
        changed.iter().map(change).collect()
    }
}

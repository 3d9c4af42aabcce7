//! The earlier frames that are kept on the device, and the prior that they give for a new pose.

use super::frames::{Feedback, FinalFrame, MatchedFrame, Step};
use super::navigation::reckoning::Reckoned;
use super::pair::Pair;
use super::reference_frames::ReferenceFrames;
use super::settings::TrackingSettings;
use super::setup::AlgorithmSettings;
use crate::estimator::Navigation;
use crate::geometry::{DepthNoise, Pose, SensorModel, Stamp};
use crate::map::{FrameId, KeyframeId, KeyframeUpdate, LocatedFrame, Map, MapPose, MaskedFrame};
use crate::vision::correction::MAX_VELOCITY_GAP_S;
use crate::vision::device::{Device, Result};
use crate::vision::frame::Grids;
use std::collections::{BTreeMap, VecDeque};

/// Only so many of the newest keyframes are ever revised.
pub(super) const MAX_REVISED: usize = 32;

/// What is known of a new frame's pose before its pairs are refined.
pub(super) struct PosePrior {
    /// The latest frame whose pose was measured, unless tracking has been lost since.
    pub previous: Option<FrameId>,
    /// The pose of that frame, carried on by dead reckoning or by the steps since.
    pub predicted: Option<MapPose>,
    /// Whether that frame is recent enough for the prediction to be reported, which after a stall it is not.
    pub is_recent: bool,
    /// The pose by this frame's own measurements: its step, or else its best pair.
    pub measured: Option<MapPose>,
    /// Where ICP may begin: there, or at a prediction that reaches no further than a velocity holds.
    pub initial: Option<MapPose>,
}

pub(super) struct History<D: Device> {
    settings: TrackingSettings,
    grids: Grids,
    /// The keyframes that have not been evicted.
    keyframes: BTreeMap<KeyframeId, MaskedFrame<D>>,
    /// Newest first.
    recent: VecDeque<MaskedFrame<D>>,
    references: ReferenceFrames<MaskedFrame<D>>,
    /// The latest frame whose pose was measured.
    last_tracked: Option<MaskedFrame<D>>,
    tracked_from_previous: Pose,
    /// Whether that is by reliable dead reckoning, and so holds however old it is.
    is_reckoned: bool,
}

impl<D: Device> History<D> {
    pub fn new(
        settings: &AlgorithmSettings,
        grids: Grids,
        keyframes: BTreeMap<KeyframeId, MaskedFrame<D>>,
    ) -> Self {
        Self {
            settings: settings.tracking,
            grids,
            keyframes,
            recent: VecDeque::new(),
            references: ReferenceFrames::new(&settings.motion),
            last_tracked: None,
            tracked_from_previous: Pose::identity(),
            is_reckoned: false,
        }
    }

    pub fn reconfigure(&mut self, settings: &AlgorithmSettings) {
        self.settings = settings.tracking;
        self.references.reconfigure(&settings.motion);
    }

    pub fn previous(&self) -> Option<&MaskedFrame<D>> {
        self.recent.front()
    }

    pub fn last_tracked(&self) -> Option<&MaskedFrame<D>> {
        self.last_tracked.as_ref()
    }

    pub fn keyframes(&self) -> &BTreeMap<KeyframeId, MaskedFrame<D>> {
        &self.keyframes
    }

    /// `frame` as it is corrected and masked now, which association may not have seen yet.
    pub fn final_version<'a>(&'a self, frame: &'a MaskedFrame<D>) -> &'a MaskedFrame<D> {
        self.revisable().find(|own| own.label.id == frame.label.id).unwrap_or(frame)
    }

    /// The frames that [`Self::revise`] can reach.
    pub fn revisable(&self) -> impl Iterator<Item = &MaskedFrame<D>> {
        self.recent.iter().chain(self.keyframes.values().rev().take(MAX_REVISED))
    }

    pub fn reference_frames(&self, map: &Map) -> Vec<LocatedFrame<D>> {
        let located = |images: &MaskedFrame<D>| {
            Some(LocatedFrame { pose: map.pose(images.label.id)?, images: images.clone() })
        };
        self.references.iter().filter_map(located).collect()
    }

    /// `reckoned` must be reliable.
    pub fn pose_prior(
        &self,
        map: &Map,
        matched: &MatchedFrame<D>,
        reckoned: Option<&Reckoned>,
    ) -> PosePrior {
        let Step { previous_from_frame, is_measured, .. } = matched.step;
        let by_steps = self.predict(map, matched.prepared.label.stamp, &previous_from_frame);
        let reckoned = reckoned.map(|own| own.pose);
        let predicted = reckoned.or(by_steps);
        let measured = if is_measured && self.previous_was_tracked() {
            by_steps
        } else {
            pose_by_best_pair(map, &matched.pairs)
        };
        let gap_s = self
            .last_tracked()
            .map(|last| matched.prepared.label.stamp.seconds_since(last.label.stamp));
        let initial = measured
            .or(reckoned)
            .or(predicted.filter(|_| gap_s.is_some_and(|gap_s| gap_s <= MAX_VELOCITY_GAP_S)));
        let previous = predicted.and(self.last_tracked()).map(|frame| frame.label.id);
        let is_recent =
            reckoned.is_some() || gap_s.is_some_and(|gap_s| gap_s <= self.settings.max_predicted_s);
        PosePrior { previous, predicted, is_recent, measured, initial }
    }

    /// Keeps what later frames need of one that `map` has dealt with.
    pub fn remember(
        &mut self,
        map: &Map,
        frame: &MaskedFrame<D>,
        step: Step,
        reckoned: Option<&Reckoned>,
    ) {
        let last_pose = self.last_tracked().and_then(|last| map.pose(last.label.id));
        let reckoned = last_pose.zip(reckoned).and_then(|(last, own)| last.between(&own.pose));
        self.is_reckoned = reckoned.is_some();
        if map.anchor(frame.label.id).is_some() {
            self.keyframes.extend(map.keyframe_of(frame.label.id).map(|key| (key, frame.clone())));
            if frame.frame.exposure.has_depth(&self.grids) {
                self.references.offer(frame.label.stamp, frame);
            }
            self.last_tracked = Some(frame.clone());
            self.tracked_from_previous = Pose::identity();
        } else {
            self.tracked_from_previous =
                reckoned.unwrap_or(self.tracked_from_previous * step.previous_from_frame);
        }
        self.recent.push_front(frame.clone());
        self.recent.truncate(self.settings.recent_frames());
    }

    /// Lets go of the reference frames, whose poses have proved wrong.
    pub fn forget_references(&mut self) {
        self.references.clear();
    }

    /// Changes the recent frames and so many of this run's newest keyframes, and returns those keyframes.
    pub fn revise(
        &mut self,
        keyframes: usize,
        mut change: impl FnMut(&mut MaskedFrame<D>) -> Result<()>,
    ) -> Result<Vec<KeyframeId>> {
        self.recent.iter_mut().chain(&mut self.last_tracked).try_for_each(&mut change)?;
        let newest = self.keyframes.iter_mut().rev().take(keyframes);
        let own = newest.filter(|(_, frame)| !frame.label.is_loaded);
        own.map(|(&key, frame)| change(frame).map(|()| key)).collect()
    }

    /// Lets go of an evicted keyframe's images.
    pub fn forget(&mut self, evicted: KeyframeId) {
        self.keyframes.remove(&evicted);
    }

    /// The feedback of `latest`, during which the keyframes `changed` were added, moved or evicted.
    pub fn feedback(
        &self,
        map: &Map,
        sensor_model: SensorModel,
        depth_noise: DepthNoise,
        navigation: Option<Navigation>,
        latest: &FinalFrame<D>,
        changed: impl IntoIterator<Item = KeyframeId>,
    ) -> Feedback<D> {
        let (moving_share, latest) = (latest.moving_share, &latest.images);
        Feedback {
            moving_share,
            frame: latest.clone(),
            pose: self.predict(map, latest.label.stamp, &Pose::identity()),
            is_measured: map.anchor(latest.label.id).is_some(),
            keyframes: changed.into_iter().map(|key| self.keyframe_update(map, key)).collect(),
            reference_frames: self.reference_frames(map),
            sensor_model,
            depth_noise,
            navigation,
        }
    }

    pub fn keyframe_update(&self, map: &Map, key: KeyframeId) -> KeyframeUpdate<D> {
        let pose = map.keyframes()[key].pose;
        (key, self.keyframes.get(&key).map(|images| LocatedFrame { images: images.clone(), pose }))
    }

    fn previous_was_tracked(&self) -> bool {
        self.previous().zip(self.last_tracked()).is_some_and(|(a, b)| a.label.id == b.label.id)
    }

    /// Where a frame at `previous_from_frame` is, unless the last measured pose is too old to tell.
    fn predict(&self, map: &Map, now: Stamp, previous_from_frame: &Pose) -> Option<MapPose> {
        let last = self.last_tracked()?.label;
        let is_recent = now.seconds_since(last.stamp) <= self.settings.max_predicted_s;
        if !(is_recent || self.is_reckoned || self.previous_was_tracked()) {
            return None;
        }
        Some(map.pose(last.id)?.compose(&(self.tracked_from_previous * previous_from_frame)))
    }
}

/// The pose that the verified pair with the most inliers, or else overlap, implies.
fn pose_by_best_pair<D: Device>(map: &Map, pairs: &[Pair<D>]) -> Option<MapPose> {
    let implied = |pair: &Pair<D>| {
        let pose = map.pose(pair.target.label.id)?.compose(&pair.target_from_source?);
        Some(((pair.report.rigid, pair.result.dense.overlap().to_bits()), pose))
    };
    pairs.iter().filter_map(implied).max_by_key(|&(rank, _)| rank).map(|(_, pose)| pose)
}

//! The accumulate stage: tracks each frame, which adds its residuals to the map, and reports it.

use super::messages::{DebugBuffers, Notes, Reported};
use crate::dense::{Choice, DenseSettings, Moment, Viewpoints};
use crate::image::Image;
use crate::map::file::KeptFrame;
use crate::map::{Anchor, FrameId, MapEvent};
use crate::pipeline::inspect::{Graph, Inspection};
use crate::pipeline::{FrameReport, Options, Outcome, PipelineError, StageTimes};
use crate::tracking::{Caveat, FrameTracker, InitialMap, Rig, Setup, TrackedFrame};
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::frame::{Grids, Mask, Odds, probability};
use std::sync::Arc;
use std::time::Instant;

/// A viewer gets the graph one frame later for each this many keyframes, so that the cost of
/// copying it does not grow with the map.
const KEYFRAMES_PER_SKIPPED_GRAPH: usize = 100;

pub(in crate::pipeline) struct AccumulateStage<M: Methods> {
    pub tracker: FrameTracker<M>,
    grids: Grids,
    rig: Rig,
    reader: M::Reader,
    /// It is `None` unless views are asked for.
    viewpoints: Option<Viewpoints>,
    reports_masks: bool,
    is_inspected: bool,
    /// The frame at which a viewer last got the graph.
    graph_frame: FrameId,
    /// The map's revision at that frame.
    graph_revision: usize,
}

impl<M: Methods> AccumulateStage<M> {
    pub fn new(
        setup: &Setup<M>,
        options: &Options,
        dense: &DenseSettings,
    ) -> std::result::Result<Self, PipelineError> {
        let map = match &options.map {
            Some(saved) => InitialMap::load::<PipelineError>(
                setup,
                std::slice::from_ref(saved),
                options.localize_only,
            )?,
            None if options.localize_only => return Err(PipelineError::NoMap),
            None => InitialMap::empty(),
        };
        Ok(Self {
            tracker: FrameTracker::new(setup, map)?,
            grids: setup.layout.grids,
            rig: setup.rig,
            reader: setup.device.reader()?,
            viewpoints: options.views.then(|| Viewpoints::new(dense)),
            reports_masks: options.masks,
            is_inspected: options.inspect,
            graph_frame: 0,
            graph_revision: 0,
        })
    }

    /// The report of a frame that this stage `began` to work on then.
    pub fn report(
        &mut self,
        frame: TrackedFrame<M>,
        map_events: Vec<MapEvent>,
        notes: Notes,
        began: Instant,
    ) -> Result<Reported<M>> {
        let TrackedFrame { matched, source, .. } = &frame;
        let label = source.images.label;
        let mut report = FrameReport {
            is_keyframe: self.tracker.mapper.map().keyframe_of(label.id).is_some(),
            robot: Some(Box::new(frame.robot.clone())),
            closed_loop: frame.closed_loop,
            map_events,
            keypoints: source.images.frame.found.len(),
            pairs: matched.pairs.iter().map(|pair| pair.report).collect(),
            optical_flow: matched.flows.optical.as_ref().map(|&(_, uses)| uses),
            moving_share: source.moving_share,
            objects: frame.objects.clone(),
            kept: self.keep(&frame)?,
            repeats: notes.repeats,
            warnings: frame.warnings.clone(),
            mask: self
                .reports_masks
                .then(|| self.probabilities(&source.images.mask))
                .transpose()?,
            inspection: self.is_inspected.then(|| self.inspection(label.id)),
            ..FrameReport::new(label.position, label.stamp, frame.tracking.clone())
        };
        let debug = self.is_inspected.then(|| self.debug_buffers(frame));
        report.times = StageTimes { accumulate: began.elapsed(), ..notes.times };
        report.latency = notes.began.elapsed();
        Ok(Reported { report, debug, image_to_free: notes.image_to_free })
    }

    /// The results so far.
    pub fn outcome(&self) -> Outcome {
        let tracker = &self.tracker;
        let mut outcome = Outcome {
            warnings: tracker.warnings(),
            imu: tracker.imu(),
            base_from_camera: self.rig.base_from_camera,
            ..Outcome::of(&tracker.mapper, tracker.labels(), tracker.calibration())
        };
        if self.rig.is_level && outcome.segments.first().is_some_and(|main| main.gravity.is_none())
        {
            outcome.warnings.push(
                "cannot tell which way is up, so the world is not level: that takes an IMU, or an \
                 upright camera that sees a floor, a table, or walls in two directions"
                    .into(),
            );
        }
        outcome
    }

    /// Where a frame is among the keyframes, if it is fit to be fused.
    pub fn moment(&self, frame: &TrackedFrame<M>) -> Option<Moment> {
        let (images, caveat) = (&frame.source.images, frame.tracking.estimate()?.caveat);
        let is_fit = images.frame.exposure.has_depth(&self.grids)
            && !matches!(caveat, Some(Caveat::Contradicted | Caveat::Frozen));
        let Anchor { keyframe, key_from_camera } =
            self.tracker.mapper.map().anchor(images.label.id).filter(|_| is_fit)?;
        Some(Moment {
            frame: images.label.id,
            stamp: images.label.stamp,
            keyframe,
            key_from_camera,
            moving_share: frame.source.moving_share,
        })
    }

    /// The frame's images if it is a view. A keyframe's are in the map.
    fn keep(&mut self, frame: &TrackedFrame<M>) -> Result<Option<KeptFrame>> {
        let (moment, images) = (self.moment(frame), &frame.source.images);
        let choice = self.viewpoints.as_mut().zip(moment).map(|(own, moment)| own.choose(moment));
        if !matches!(choice, Some(Choice::Keep | Choice::Uncover(_)))
            || self.tracker.mapper.map().keyframe_of(images.label.id).is_some()
        {
            return Ok(None);
        }
        let image = frame.matched.prepared.image.clone();
        Ok(Some(KeptFrame { stamp: images.label.stamp, image, odds: self.odds(&images.mask)? }))
    }

    fn odds(&mut self, mask: &Mask<M>) -> Result<Image<Odds>> {
        let odds = M::read(&mut self.reader, &mask.pixels)?.to_vec();
        Ok(Image::from_pixels(self.grids.dense.size(), odds).expect("a mask is on the dense grid"))
    }

    fn probabilities(&mut self, mask: &Mask<M>) -> Result<Image<u8>> {
        Ok(self.odds(mask)?.map(|&odds| (255.0 * probability(odds)).round() as u8))
    }

    /// The part of a frame's debug data that only the map knows.
    fn inspection(&mut self, frame: FrameId) -> Inspection {
        let map = self.tracker.mapper.map();
        let is_due =
            frame >= self.graph_frame + map.keyframes().len() / KEYFRAMES_PER_SKIPPED_GRAPH;
        let mut graph = None;
        if is_due && self.graph_revision != map.revision() {
            self.graph_frame = frame;
            self.graph_revision = map.revision();
            graph = Some(Arc::new(Graph::of(map, self.tracker.labels())));
        }
        let anchor = map.anchor(frame).map(|anchor| (anchor.keyframe, anchor.key_from_camera));
        Inspection { anchor, graph, ..Inspection::default() }
    }

    fn debug_buffers(&self, frame: TrackedFrame<M>) -> DebugBuffers<M> {
        let map = self.tracker.mapper.map();
        let targets = frame.matched.pairs.iter().map(|pair| pair.target.label.id);
        let keyframe_targets = targets.filter(|&id| map.keyframe_of(id).is_some()).collect();
        DebugBuffers { frame, keyframe_targets }
    }
}

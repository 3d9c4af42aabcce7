//! The accumulate stage: settles what moves, refines each pair without it, and adds the residuals
//! to the map.

mod history;
mod loading;
mod loss;
mod refine;
mod saving;
mod straighten;
mod witnesses;

use super::inspect::{Exhibit, Graph, Inspection, Reported};
use super::messages::{Feedback, Label, Labels, Matched, Shared, seen_from};
use super::{
    Estimate, FrameReport, Options, Outcome, PipelineError, Settings, Setup, StageTimes, Tracking,
};
use crate::image::Image;
use crate::map::{Adopt, Inserted, Map, Observation, Place};
use crate::vision::backend::Methods;
use crate::vision::device;
use crate::vision::frame::{Grids, Keypoint, Mask, probability};
use crate::vision::motion::{Evidence, FindMotion};
use crate::vision::pool::Pool;
use crossbeam::channel::Sender;
use history::History;
use loss::Fitness;
use refine::Refiner;
use saving::{Checkpoint, Saver};
use std::sync::Arc;
use std::time::Instant;
use straighten::Straightener;

pub(super) struct AccumulateStage<M: Methods> {
    device: M,
    settings: Settings,
    options: Options,
    grids: Grids,
    motion: M::Motion,
    masks: Pool<Mask<M>>,
    straightener: Straightener<M>,
    refiner: Refiner<M>,
    outbox: Sender<Feedback<M>>,
    map: Map,
    history: History<M>,
    labels: Labels,
    saver: Option<Saver<M>>,
    /// The frame at which the graph was last shown, and the map's revision then.
    shown: (usize, usize),
    /// Usable frames in a row that could not be placed.
    stray_frames: usize,
}

impl<M: Methods> AccumulateStage<M> {
    pub fn new(
        setup: &Setup<M>,
        options: Options,
        outbox: Sender<Feedback<M>>,
    ) -> Result<Self, PipelineError> {
        let path = options.save_map.clone().filter(|_| !options.localize_only);
        Ok(Self {
            saver: path.map(|path| Saver::start(setup, path, options.map.as_ref())).transpose()?,
            device: setup.device.clone(),
            settings: setup.settings.clone(),
            options,
            grids: setup.layout.grids,
            motion: setup.motion()?,
            masks: setup.pool(32, Mask::zeroed)?,
            straightener: Straightener::new(setup)?,
            refiner: Refiner::new(setup)?,
            outbox,
            map: Map::new(&setup.settings.map, &setup.align_model())
                .map_err(PipelineError::Thread)?,
            history: History::new(&setup.settings),
            labels: Labels::default(),
            shown: (0, 0),
            stray_frames: 0,
        })
    }

    /// Goes on with other settings.
    pub fn retune(&mut self, setup: &Setup<M>) -> device::Result<()> {
        (self.settings, self.motion) = (setup.settings.clone(), setup.motion()?);
        self.map.retune(&setup.settings.map, &setup.align_model());
        self.history.retune(&setup.settings);
        self.straightener.retune(setup);
        self.refiner.retune(setup)
    }

    pub fn run(&mut self, matched: Matched<M>) -> Result<Reported<M>, PipelineError> {
        let began = Instant::now();
        let Matched { prepared, source: matched, mut pairs, step, flow, optical_flow } = matched;
        let label = prepared.label;
        let predicted = self.history.predict(&self.map, label.stamp, &step.previous_from_frame);
        let guess = self.history.guess(&self.map, predicted, step, &pairs);

        let (mut mask, mut witnesses) = (self.masks.take()?, Vec::new());
        let gather = || witnesses = self.history.witnesses(&self.map);
        let frame = self.straightener.run(&prepared, step, gather)?;
        let evidence = Evidence {
            references: &seen_from(&witnesses, label.stamp, guess),
            carried: self
                .history
                .previous()
                .map(|frame| frame.earlier(label.stamp, step.previous_from_frame)),
            flow: flow.as_deref(),
            angular_speed_rad_per_s: step.angular_speed_rad_per_s,
        };
        let masked = self.motion.run(&frame, &evidence, &mut mask)?;
        for pair in &mut pairs {
            if let Some([own, _]) = &pair.followed {
                let (odds, dense) = (self.device.download(&mask.pixels)?, self.grids.dense);
                let at = |point: &Keypoint| dense.nearest_pixel(point.point(&self.grids.full), 0);
                let own = own.iter().map(at);
                pair.followed_odds =
                    own.map(|at| at.map_or(0, |[x, y]| odds[y * dense.size().width + x])).collect();
            }
        }
        let source = Shared { label, frame, mask: Arc::new(mask) };
        let observation = Observation {
            frame: label.id,
            continues: predicted.and(self.history.last_placed()).map(|last| last.label.id),
            edges: self.refiner.run(
                &self.map,
                &self.history,
                &source,
                &masked,
                &mut pairs,
                guess,
            )?,
        };
        self.straightener.observe(
            &self.history,
            &source,
            masked.keypoints,
            &pairs,
            &observation.edges,
        );
        let moving_share = masked.moving_share();
        let refined = observation.edges.iter().map(|edge| edge.target);
        let shown = self.options.inspect.then(|| (masked.keypoints.to_vec(), refined.collect()));

        let fitness = Fitness::of(&source.frame, &self.grids, &self.settings.verify);
        // Before the map changes, so that a panic there leaves every pose with its label.
        self.labels.push(label);
        let inserted = self
            .map
            .insert(observation)
            .or_else(|| self.begin_segment(&source, fitness, predicted.is_none()));
        self.labels.keyframes.truncate(self.map.keyframes().len());
        let tracking = match (&inserted, predicted) {
            (Some(inserted), _) => Tracking::Tracked(Box::new(self.estimate(inserted))),
            (None, Some(Place { world_from_camera, .. })) => {
                Tracking::Predicted { world_from_camera, loss: fitness.loss(&self.map, &pairs) }
            }
            (None, None) => Tracking::Lost(fitness.loss(&self.map, &pairs)),
        };
        if inserted.is_some() {
            self.stray_frames = 0;
        }
        let report = FrameReport {
            is_keyframe: self.map.key_of(label.id).is_some(),
            closed_loop: inserted.is_some_and(|inserted| inserted.closed_loop),
            keypoints: source.frame.found.len(),
            pairs: pairs.iter().map(|pair| pair.report).collect(),
            optical_flow: optical_flow.as_ref().map(|&(_, uses)| uses),
            moving_share,
            repeats: prepared.repeats,
            mask: self.options.masks.then(|| self.probabilities(&source.mask)).transpose()?,
            ..FrameReport::new(label.position, label.stamp, tracking)
        };

        let when = if self.options.realtime { Adopt::Ready } else { Adopt::DueAt(label.id) };
        self.map.advance(label.id, when)?;
        let changed = self.map.take_changes();
        if let Some((saver, key)) = self.saver.as_mut().zip(self.map.key_of(label.id)) {
            saver.add(key, prepared.image.clone(), self.straightener.sweep());
        }
        for &evicted in changed.iter().filter(|&&key| !self.map.keyframes()[key].is_kept) {
            self.refiner.forget(evicted);
            self.saver.iter_mut().for_each(|saver| saver.forget(evicted));
        }
        // The match stage has gone once the last frame has passed it.
        let _ = self.outbox.send(self.history.remember(&self.map, &changed, source.clone(), step));
        let inspection = self.options.inspect.then(|| self.inspection(label));
        let targets = pairs.iter().map(|pair| pair.target.label.id);
        let keyframes = targets.filter(|&id| self.options.inspect && self.map.key_of(id).is_some());
        let keyframes = keyframes.collect();
        let exhibit = shown.map(|(keypoint_odds, refined)| Exhibit {
            image: prepared.image,
            pyramid: prepared.pyramid,
            matched,
            settled: source,
            keypoint_odds,
            flow,
            optical_flow: optical_flow.map(|(flow, _)| flow),
            pairs,
            keyframes,
            refined,
        });
        let times = StageTimes { accumulate: began.elapsed(), ..prepared.times };
        let report = FrameReport { times, latency: prepared.began.elapsed(), inspection, ..report };
        Ok(Reported { report, exhibit, spent: prepared.spent })
    }

    fn save_if_due(&mut self) -> Result<(), PipelineError> {
        let Some(saver) = &mut self.saver else { return Ok(()) };
        if saver.is_due(self.map.revision(), &self.settings.map)? {
            saver.write(Checkpoint::of(&self.map, &self.labels, &self.history, &self.refiner));
        }
        Ok(())
    }

    /// What the next frame needs and this one's pose does not. It must follow each [`Self::run`].
    pub fn tidy(&mut self) -> Result<(), PipelineError> {
        self.straightener.tidy()?;
        self.masks.top_up()?;
        self.save_if_due()
    }

    /// What only the map knows of a frame.
    fn inspection(&mut self, label: Label) -> Inspection {
        // A large graph is copied less often, so that its cost to each frame does not grow.
        let is_due = label.id >= self.shown.0 + self.map.keyframes().len() / 100;
        let graph = (is_due && self.shown.1 != self.map.revision()).then(|| {
            self.shown = (label.id, self.map.revision());
            Arc::new(Graph::of(&self.map, &self.labels))
        });
        Inspection { anchor: self.map.anchored_at(label.id), graph, ..Inspection::default() }
    }

    /// Ends the run, and with it the feedback that the match stage may be waiting for.
    pub fn finish(mut self) -> Outcome {
        drop(self.outbox);
        let began = Instant::now();
        let solved = self.map.finish().map_err(PipelineError::from);
        let last_solve = began.elapsed();
        let saved =
            self.saver.filter(|_| !self.map.keyframes().is_empty()).map_or(Ok(()), |saver| {
                saver.finish(Checkpoint::of(&self.map, &self.labels, &self.history, &self.refiner))
            });
        Outcome {
            failure: solved.and(saved).err(),
            last_solve,
            timing: self.straightener.timing(),
            ..Outcome::new(&self.map, &self.labels)
        }
    }

    /// Starts anew at a frame that could not be placed: at once if tracking is `lost`, and
    /// otherwise when the prediction has had its chance. A later match takes the segment back.
    fn begin_segment(
        &mut self,
        source: &Shared<M>,
        fitness: Fitness,
        lost: bool,
    ) -> Option<Inserted> {
        let first = self.map.keyframes().is_empty();
        let usable = match fitness {
            Fitness::Good => true,
            // Pixels can carry on from a bare first view, but after a loss it is more likely blur.
            Fitness::Bare(_) => first && self.settings.tracking.dense,
            Fitness::Useless(_) => false,
        };
        self.stray_frames = if usable { self.stray_frames + 1 } else { 0 };
        let due = lost || self.stray_frames >= self.settings.tracking.new_segment_after_frames;
        (usable && due && !self.options.localize_only)
            .then(|| self.map.begin_segment(source.label.id))
    }

    fn estimate(&self, Inserted { segment, located, is_localised, .. }: &Inserted) -> Estimate {
        Estimate {
            segment: *segment,
            is_localised: *is_localised,
            world_from_camera: located.world_from_camera,
            covariance: located.covariance,
            weak_directions: located.weak_directions(self.settings.map.weak_sigma_m),
        }
    }

    fn probabilities(&self, mask: &Mask<M>) -> device::Result<Image<u8>> {
        let (odds, size) = (self.device.download(&mask.pixels)?, self.grids.dense.size());
        Ok(Image::from_fn(size, |x, y| {
            (255.0 * probability(odds[y * size.width + x])).round() as u8
        }))
    }
}

//! The accumulate stage: settles what moves, refines each pair without it, and adds the residuals
//! to the map.

use super::messages::{
    Feedback, Keyframe, Label, Matched, Pair, Placed, Shared, Step, correspondences, seen_from,
};
use super::witnesses::Witnesses;
use super::{
    Estimate, FrameReport, Loss, Options, Outcome, PipelineError, Settings, Setup, Tracking,
};
use crate::geometry::{Pose, Stamp};
use crate::image::Image;
use crate::map::{Adopt, Circumstances, Edge, Inserted, Map, Observation, Place};
use crate::vision::align::{Align, Correspondence, Problem};
use crate::vision::backend::Methods;
use crate::vision::device;
use crate::vision::frame::{Frame, Grids, Mask, ODDS_SCALE, Odds};
use crate::vision::matching::Match;
use crate::vision::motion::{Earlier, Evidence, FindMotion};
use crate::vision::pool::Pool;
use crossbeam::channel::Sender;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

/// A mover that captures the pose looks still, so the moving share is remembered: this much a frame.
const CROWD_MEMORY: f64 = 0.95;

/// The frame before, and where it was: measured, or predicted from `last_placed`.
struct Previous<M: Methods> {
    shared: Shared<M>,
    placed_from_previous: Pose,
}

/// A pair to refine.
struct Candidate<M: Methods> {
    target: Shared<M>,
    target_from_source: Pose,
    /// None unless the pair was verified.
    correspondences: Vec<Correspondence>,
    dense: bool,
    convincing: bool,
}

pub(super) struct AccumulateStage<M: Methods> {
    device: M,
    settings: Settings,
    options: Options,
    grids: Grids,
    motion: M::Motion,
    aligner: M::Aligner,
    masks: Pool<Mask<M>>,
    outbox: Sender<Feedback<M>>,
    map: Map,
    stamps: Vec<Stamp>,
    /// In the map's order, with the places of `keyframes_revision`.
    keyframes: Arc<Vec<Keyframe<M>>>,
    keyframes_revision: usize,
    /// Newest first, with their final masks, which the match stage had not seen.
    recent: VecDeque<Shared<M>>,
    witnesses: Witnesses<Shared<M>>,
    previous: Option<Previous<M>>,
    last_placed: Option<Shared<M>>,
    /// Usable frames in a row that could not be placed.
    stray_frames: usize,
    /// The share of the view that has been moving lately.
    crowd: f64,
}

impl<M: Methods> AccumulateStage<M> {
    pub fn new(
        setup: &Setup<M>,
        options: Options,
        outbox: Sender<Feedback<M>>,
    ) -> Result<Self, PipelineError> {
        Ok(Self {
            device: setup.device.clone(),
            settings: setup.settings.clone(),
            options,
            grids: setup.layout.grids,
            motion: setup.motion()?,
            aligner: setup.aligner(setup.settings.tracking.most_pairs() + 2)?,
            masks: setup.pool(32, Mask::zeroed)?,
            outbox,
            map: Map::new(&setup.settings.map, &setup.align_model())
                .map_err(PipelineError::Thread)?,
            stamps: Vec::new(),
            keyframes: Arc::default(),
            keyframes_revision: 0,
            recent: VecDeque::new(),
            witnesses: Witnesses::new(&setup.settings.motion),
            previous: None,
            last_placed: None,
            stray_frames: 0,
            crowd: 0.0,
        })
    }

    pub fn run(&mut self, matched: Matched<M>) -> Result<FrameReport, PipelineError> {
        let (began, Matched { prepared, mut pairs, step, flow }) = (Instant::now(), matched);
        let label = prepared.label;
        self.stamps.push(label.stamp);
        let guess = self.guess(step, &pairs);

        let mut mask = self.masks.take()?;
        let witnesses = self.placed_witnesses();
        let carried = self.previous.as_ref().map(|previous| Earlier {
            view: previous.shared.view(),
            earlier_from_frame: step.previous_from_frame,
        });
        let evidence =
            Evidence { witnesses: &seen_from(&witnesses, guess), carried, flow: flow.as_deref(), turn_rad_per_s: step.turn_rad_per_s };
        let summary = self.motion.run(&prepared.frame, &evidence, &mut mask)?;
        let (keypoint_odds, moving_pixels, pixels) =
            (summary.keypoints.to_vec(), summary.moving_pixels, summary.pixels_with_depth);
        let source = Shared { label, frame: prepared.frame, mask: Arc::new(mask) };

        let moving_share = moving_pixels as f32 / pixels.max(1) as f32;
        self.crowd = (CROWD_MEMORY * self.crowd).max(moving_share.into());
        let candidates = self.candidates(&source, &keypoint_odds, &mut pairs, guess);
        let observation = Observation {
            frame: label.id,
            last_placed: self.last_placed.as_ref().map(|last| last.label.id),
            edges: self.refine(&source, candidates)?,
            still_pixels: (pixels - moving_pixels) as usize,
        };
        let inserted = self.map.insert(observation).or_else(|| self.begin_segment(&source));
        let tracking = match &inserted {
            Some(inserted) => Tracking::Tracked(Box::new(self.estimate(inserted))),
            None => self.unmeasured(&source, step, &pairs),
        };
        let (is_keyframe, closed_loop) =
            inserted.as_ref().map_or((false, false), |new| (new.is_keyframe, new.closed_loop));
        let mask = self.options.masks.then(|| self.probabilities(&source.mask)).transpose()?;
        let keypoints = source.frame.found.len();

        self.map.advance(
            label.id,
            if self.options.realtime { Adopt::Ready } else { Adopt::DueAt(label.id) },
        )?;
        self.remember(source, step, is_keyframe);
        Ok(FrameReport {
            is_keyframe,
            closed_loop,
            keypoints,
            pairs: pairs.iter().map(|pair| pair.report).collect(),
            moving_share,
            mask,
            times: super::StageTimes { accumulate: began.elapsed(), ..prepared.times },
            latency: prepared.began.elapsed(),
            ..FrameReport::new(label.position, label.stamp, tracking)
        })
    }

    /// Ends the run, and with it the feedback that the match stage may be waiting for.
    pub fn finish(mut self) -> Outcome {
        drop(self.outbox);
        let failure = self.map.finish().err().map(PipelineError::from);
        Outcome { failure, ..Outcome::new(&self.map, &self.stamps) }
    }

    fn place_of(&self, shared: &Shared<M>) -> Option<Place> {
        self.map.place(shared.label.id)
    }

    fn placed_witnesses(&self) -> Vec<Placed<M>> {
        self.witnesses
            .iter()
            .filter_map(|shared| {
                Some(Placed { place: self.place_of(shared)?, shared: shared.clone() })
            })
            .collect()
    }

    /// Where a frame at `previous_from_frame` is, unless the last measured pose is too old to tell.
    fn predict(&self, stamp: Stamp, previous_from_frame: Pose) -> Option<Place> {
        let (last, previous) = self.last_placed.as_ref().zip(self.previous.as_ref())?;
        let fresh = last.label.id == previous.shared.label.id
            || stamp.seconds_since(last.label.stamp) <= self.settings.tracking.max_predicted_s;
        self.place_of(last)
            .filter(|_| fresh)
            .map(|place| place.moved(&(previous.placed_from_previous * previous_from_frame)))
    }

    /// The newest frame's place, as well as it is known before refining.
    fn guess(&self, step: Step, pairs: &[Pair<M>]) -> Option<Place> {
        let continued = self.predict(*self.stamps.last()?, step.previous_from_frame);
        if step.measured
            && self
                .previous
                .as_ref()
                .is_some_and(|previous| self.place_of(&previous.shared).is_some())
        {
            return continued;
        }
        let implied = |pair: &Pair<M>| {
            Some((pair.report.rigid, self.place_of(&pair.target)?.moved(&pair.target_from_source?)))
        };
        pairs
            .iter()
            .filter_map(implied)
            .max_by_key(|&(inliers, _)| inliers)
            .map(|(_, place)| place)
            .or(continued)
    }

    /// The verified pairs without their moving matches, and those to align by their pixels.
    fn candidates(
        &self,
        source: &Shared<M>,
        odds: &[Odds],
        pairs: &mut [Pair<M>],
        guess: Option<Place>,
    ) -> Vec<Candidate<M>> {
        let mut candidates = Vec::new();
        for pair in pairs {
            let Some(target_from_source) = pair.target_from_source else { continue };
            let still =
                pair.inliers.iter().filter(|pair: &&Match| odds[usize::from(pair.source)] <= 0);
            let correspondences = correspondences(still, &source.frame, &pair.target.frame);
            pair.report.still = correspondences.len();
            if correspondences.len() >= self.settings.verify.min_inliers as usize
                && self.place_of(&pair.target).is_some()
            {
                let target = self
                    .recent
                    .iter()
                    .find(|recent| recent.label.id == pair.target.label.id)
                    .unwrap_or(&pair.target);
                let dense =
                    self.settings.tracking.dense && self.map.key_of(target.label.id).is_some();
                candidates.push(Candidate {
                    target: target.clone(),
                    target_from_source,
                    correspondences,
                    dense,
                    convincing: pair.convincing,
                });
            }
        }
        // The last measured frame and its keyframe are always aligned densely, with matches or not.
        let last = self.last_placed.as_ref().filter(|_| self.settings.tracking.dense);
        let its_keyframe = last
            .and_then(|last| self.map.anchor(last.label.id))
            .map(|key| &self.keyframes[key].placed.shared);
        for target in last.into_iter().chain(its_keyframe) {
            if let Some(known) =
                candidates.iter_mut().find(|known| known.target.label.id == target.label.id)
            {
                known.dense = true;
            } else if let Some(target_from_source) =
                self.place_of(target).zip(guess).and_then(|(target, guess)| target.sees(&guess))
            {
                candidates.push(Candidate {
                    target: target.clone(),
                    target_from_source,
                    correspondences: Vec::new(),
                    dense: true,
                    convincing: false,
                });
            }
        }
        candidates
    }

    fn refine(
        &mut self,
        source: &Shared<M>,
        candidates: Vec<Candidate<M>>,
    ) -> device::Result<Vec<Edge>> {
        // A body that escapes the mask has many pixels but few lasting keypoints.
        let pixel_weight =
            1.0 / (1.0 + (self.crowd / self.settings.tracking.crowd_share).powi(2)) as f32;
        let problems = candidates.iter().map(|candidate| Problem {
            target: candidate.target.view(),
            target_from_source: candidate.target_from_source,
            correspondences: &candidate.correspondences,
            dense: if candidate.dense { pixel_weight } else { 0.0 },
        });
        let alignments = self.aligner.run(source.view(), &problems.collect::<Vec<_>>())?;
        let Settings { tracking, verify, map, .. } = &self.settings;
        let edges = candidates.into_iter().zip(alignments).filter_map(|(candidate, alignment)| {
            let believed = alignment.inliers() >= verify.min_inliers as usize
                || tracking.believes_dense(alignment, &self.grids);
            let gap_s = source.label.stamp.seconds_since(candidate.target.label.stamp);
            let circumstances =
                Circumstances { gap_s, crowd: self.crowd, convincing: candidate.convincing };
            believed.then(|| {
                Edge::new(
                    [source.label.id, candidate.target.label.id],
                    candidate.correspondences,
                    alignment,
                    circumstances,
                    map,
                )
            })
        });
        Ok(edges.collect())
    }

    /// What makes a frame useless whatever it is compared with.
    fn defect(&self, frame: &Frame<M>) -> Option<Loss> {
        let pixels = self.grids.thumbnail.size().area() as u32;
        if frame.exposure.pixels_with_depth < pixels / 20 {
            Some(Loss::NoDepth)
        } else if frame.exposure.intensity < 8 * pixels {
            Some(Loss::TooDark)
        } else {
            None
        }
    }

    /// Starts anew at a frame that could not be placed: at once if there is no map, and otherwise
    /// when the old one has had its chance.
    fn begin_segment(&mut self, source: &Shared<M>) -> Option<Inserted> {
        let enough = source.frame.found.len() >= 3 * self.settings.verify.min_inliers as usize;
        let first = self.keyframes.is_empty();
        // Pixels can carry on from a bare first view, but after a loss it is more likely blur.
        let usable = self.defect(&source.frame).is_none()
            && (enough || first && self.settings.tracking.dense);
        self.stray_frames = if usable { self.stray_frames + 1 } else { 0 };
        let due = first || self.stray_frames >= self.settings.tracking.new_segment_after_frames;
        (usable && due).then(|| self.map.begin_segment(source.label.id))
    }

    fn estimate(&self, Inserted { segment, located, .. }: &Inserted) -> Estimate {
        Estimate {
            segment: *segment,
            world_from_camera: located.world_from_camera,
            covariance: located.covariance,
            weak_directions: located.weak_directions(self.settings.map.weak_sigma_m),
        }
    }

    fn unmeasured(&self, source: &Shared<M>, step: Step, pairs: &[Pair<M>]) -> Tracking {
        let keypoints = source.frame.found.len();
        let few = (keypoints < 3 * self.settings.verify.min_inliers as usize)
            .then_some(Loss::FewKeypoints(keypoints));
        let with_placed = pairs.iter().filter(|pair| self.place_of(&pair.target).is_some());
        let rejections: Option<Vec<_>> =
            with_placed.map(|pair| Some((pair.report.rejection?, pair.report.rigid))).collect();
        let furthest = rejections.and_then(|all| {
            all.into_iter().max_by_key(|(rejection, inliers)| (rejection.filter, *inliers))
        });
        let loss = self
            .defect(&source.frame)
            .or(few)
            .or(furthest.map(|(rejection, _)| Loss::Rejected(rejection)));
        let loss = loss.unwrap_or(Loss::Untrusted);
        match self.predict(source.label.stamp, step.previous_from_frame) {
            Some(Place { world_from_camera, .. }) => {
                Tracking::Predicted { world_from_camera, loss }
            }
            None => Tracking::Lost(loss),
        }
    }

    fn probabilities(&self, mask: &Mask<M>) -> device::Result<Image<u8>> {
        let (odds, size) = (self.device.download(&mask.pixels)?, self.grids.dense.size());
        let probability =
            |odds: Odds| (255.0 / (1.0 + (-f32::from(odds) / ODDS_SCALE).exp())).round() as u8;
        Ok(Image::from_fn(size, |x, y| probability(odds[y * size.width + x])))
    }

    /// Keeps what later frames need of this one, and tells the match stage.
    fn remember(&mut self, source: Shared<M>, step: Step, is_keyframe: bool) {
        let (Label { stamp, .. }, place) = (source.label, self.place_of(&source));
        let mut placed_from_previous = Pose::identity();
        if let Some(place) = place {
            if is_keyframe {
                let depth_m = median_depth_m(&source.frame);
                Arc::make_mut(&mut self.keyframes)
                    .push(Keyframe { placed: Placed { shared: source.clone(), place }, depth_m });
            }
            self.witnesses.offer(stamp, &source);
            (self.last_placed, self.stray_frames) = (Some(source.clone()), 0);
        } else if let Some(previous) = &self.previous {
            placed_from_previous = previous.placed_from_previous * step.previous_from_frame;
        }
        if std::mem::replace(&mut self.keyframes_revision, self.map.revision())
            != self.map.revision()
        {
            for (known, solved) in
                Arc::make_mut(&mut self.keyframes).iter_mut().zip(self.map.keyframes())
            {
                known.placed.place = solved.place;
            }
        }
        self.recent.push_front(source.clone());
        self.recent.truncate(self.settings.tracking.recent_frames());
        self.previous = Some(Previous { shared: source.clone(), placed_from_previous });
        // The match stage has gone once the last frame has passed it.
        let _ = self.outbox.send(Feedback {
            latest: source,
            place: self.predict(stamp, Pose::identity()),
            measured: place.is_some(),
            keyframes: self.keyframes.clone(),
            witnesses: self.placed_witnesses(),
        });
    }
}

fn median_depth_m<M: Methods>(frame: &Frame<M>) -> f64 {
    const TYPICAL_M: f32 = 2.0;
    let mut depths_m: Vec<f32> =
        frame.found.iter().map(|keypoint| keypoint.depth_m).chain([TYPICAL_M]).collect();
    let middle = depths_m.len() / 2;
    f64::from(*depths_m.select_nth_unstable_by(middle, f32::total_cmp).1)
}

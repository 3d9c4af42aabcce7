//! Loops and relocalisation in large maps of the generated yard, whose boxes recur far apart.
//!
//! A map is made of rendered keyframes at their true poses, in one chain. Frames then pass through
//! association, tracking and the back end in turn. `--nocapture` shows the figures.

use super::edge;
use crate::geometry::{Pose, Size};
use crate::map::{EdgeKind, FrameLabel, KeyframeUpdate, Map, MapPose, MaskedFrame};
use crate::synth::Scene;
use crate::tracking::{Associator, FrameTracker, InitialMap, PreparedFrame, Tracking};
use crate::vision::backend::Methods;
use crate::vision::device::Cpu;
use crate::vision::pool::Pooled;
use crate::vision::testing::{Rig, apart};
use rayon::prelude::*;
use std::sync::Arc;

/// The scene's frames from one keyframe to the next: two thirds of a metre.
const STRIDE: usize = 20;
const VISITS: usize = 40;

struct Yard<M: Methods> {
    rig: Rig<M>,
    keyframes: Vec<MaskedFrame<M>>,
}

/// A camera that comes to a place of the yard: turned, to one side, lower, and with other noise.
struct Visit<'a, M: Methods> {
    yard: &'a Yard<M>,
    scene: Scene,
    frames: std::ops::RangeFrom<usize>,
    next_id: usize,
    prepare: M::Prepare,
    associator: Associator<M>,
    tracker: FrameTracker<M>,
    /// The keyframes that association is yet to be told of.
    hidden: Vec<KeyframeUpdate<M>>,
}

impl<M: Methods> Yard<M> {
    fn new(device: &M, keyframes: usize) -> Self {
        let rig = Rig::new(device, Scene::yard(keyframes * STRIDE).with_size(Size::new(320, 240)));
        let keyframe = |prepare: &mut M::Prepare, id: usize| {
            let own =
                rig.setup.prepare_standalone(prepare, &rig.scene.render(id * STRIDE)).unwrap();
            MaskedFrame {
                label: FrameLabel { id, position: id, stamp: rig.scene.stamp(0), is_loaded: true },
                frame: Arc::new(Pooled::unpooled(own.frame)),
                mask: Arc::new(Pooled::unpooled(own.mask)),
            }
        };
        let all = (0..keyframes).into_par_iter().with_min_len(64);
        let keyframes = all.map_init(|| rig.setup.prepare().unwrap(), keyframe).collect();
        Self { rig, keyframes }
    }

    fn map(&self) -> InitialMap<M> {
        let mut start = InitialMap::empty();
        for (key, images) in self.keyframes.iter().enumerate() {
            let world_from_camera = self.rig.scene.world_from_camera(key * STRIDE);
            if let Some(before) = key.checked_sub(1) {
                start.map.add_keyframe(
                    key,
                    MapPose { segment: 0, world_from_camera },
                    Some(before),
                );
                let step = self.rig.truth(before * STRIDE, key * STRIDE);
                start.map.connect([key, before], edge(key, before, step, EdgeKind::Pair));
            } else {
                start.map.begin_segment(key);
                start.map.correct_keyframes([(key, world_from_camera)]);
            }
            start.labels.push(images.label);
            start.keyframes.insert(key, images.clone());
        }
        start.map.take_events();
        start
    }

    /// The visits are spread over the first three quarters of the map.
    fn visit(&self, index: usize) -> Visit<'_, M> {
        let path = self.rig.scene.clone();
        let aside = Pose::new([0.15, -0.1, 0.15].into(), [0.0, 0.0, index as f64].into());
        let first = 3 * self.keyframes.len() * STRIDE * index / (4 * VISITS) + 7 * index;
        let setup = &self.rig.setup;
        let tracker = FrameTracker::new(setup, self.map()).unwrap();
        Visit {
            yard: self,
            scene: path
                .clone()
                .with_seed(1)
                .with_camera(move |at| path.world_from_camera(at) * aside),
            frames: first..,
            next_id: self.keyframes.len(),
            prepare: setup.prepare().unwrap(),
            associator: Associator::new(setup, Vec::new()).unwrap(),
            hidden: tracker.keyframes(),
            tracker,
        }
    }

    /// How many visits of one second close their loop, having come from the map's end with a metre
    /// of drift.
    fn closed_loops(&self, visits: usize) -> usize {
        let closes = |&index: &usize| {
            let mut visit = self.visit(index);
            let (last, truth) =
                (self.keyframes.len() - 1, visit.scene.world_from_camera(visit.frames.start));
            let believed = Pose::translation(0.8, 0.6, 0.0) * truth;
            visit.track(|map| {
                // Association knew no keyframe, so this frame began a segment.
                map.merge_segments(0, 1, believed);
                let step = map.keyframes()[last].pose.world_from_camera.inv_mul(&believed);
                map.connect([last + 1, last], edge(last + 1, last, step, EdgeKind::Chain));
            });
            (1..30).for_each(|_| _ = visit.track(|_| ()));
            visit.is_placed()
        };
        let count = (0..VISITS)
            .step_by(VISITS / visits)
            .collect::<Vec<_>>()
            .into_par_iter()
            .filter(closes)
            .count();
        println!(
            "{} keyframes: {count} of {visits} revisits closed their loop",
            self.keyframes.len()
        );
        count
    }

    /// The most frames that any of `visits` lost cameras took to be placed in the map.
    fn frames_to_relocalise(&self, visits: usize) -> usize {
        let frames = |index: usize| {
            let mut visit = self.visit(index);
            visit.associator =
                Associator::new(&self.rig.setup, std::mem::take(&mut visit.hidden)).unwrap();
            let is_found =
                |_: &usize| visit.track(|_| ()).estimate().is_some() && visit.is_placed();
            (1..=30).find(is_found).unwrap_or(usize::MAX)
        };
        let all: Vec<_> = (0..VISITS)
            .step_by(VISITS / visits)
            .collect::<Vec<_>>()
            .into_par_iter()
            .map(frames)
            .collect();
        println!("{} keyframes: found after {all:?} frames", self.keyframes.len());
        all.into_iter().max().unwrap()
    }
}

impl<M: Methods> Visit<'_, M> {
    /// Tracks the next frame, lets `edit` change the map, and solves what is due.
    fn track(&mut self, edit: impl FnOnce(&mut Map)) -> Tracking {
        let position = self.frames.next().unwrap();
        let label = FrameLabel {
            id: self.next_id,
            position,
            stamp: self.scene.stamp(position),
            is_loaded: false,
        };
        self.next_id += 1;
        let image = Arc::new(self.scene.render(position));
        let own = self.yard.rig.setup.prepare_standalone(&mut self.prepare, &image).unwrap();
        let (frame, pyramid) =
            (Arc::new(Pooled::unpooled(own.frame)), Arc::new(Pooled::unpooled(own.pyramid)));
        let matched = self
            .associator
            .associate(PreparedFrame {
                label,
                frame,
                pyramid,
                image,
                samples: Default::default(),
                screened: Default::default(),
            })
            .unwrap();
        let tracked = self.tracker.track(matched, Default::default).unwrap();
        let mapper = &mut self.tracker.mapper;
        edit(mapper.map_mut());
        if let Some(problem) = mapper.local_problem(label.id) {
            mapper.adopt_keyframes(problem.solve());
        }
        let (_, mut feedback) = self.tracker.publish(&tracked).unwrap();
        feedback.keyframes.splice(..0, self.hidden.drain(..));
        self.associator.take_feedback(feedback).unwrap();
        tracked.tracking
    }

    /// Whether the map has the last frame within 3 cm of the truth, as seen from the nearest keyframe.
    fn is_placed(&self) -> bool {
        let (map, position) = (self.tracker.mapper.map(), self.frames.start - 1);
        let key = position / STRIDE;
        let truth = self
            .yard
            .rig
            .scene
            .world_from_camera(key * STRIDE)
            .inv_mul(&self.scene.world_from_camera(position));
        let found = map.pose(self.next_id - 1).and_then(|own| map.pose(key)?.between(&own));
        found.is_some_and(|found| apart(&found, &truth) < 0.03)
    }
}

#[test]
fn among_200_keyframes_a_revisit_closes_its_loop_and_a_lost_camera_is_found() {
    let yard = Yard::new(&Cpu, 200);
    assert_eq!(yard.closed_loops(4), 4);
    assert!(yard.frames_to_relocalise(8) <= 5);
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn among_4000_keyframes_95_percent_of_revisits_close_their_loop() {
    assert!(
        Yard::new(&crate::vision::testing::gpu(), 4000).closed_loops(VISITS) * 100 >= 95 * VISITS
    );
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn among_10000_keyframes_a_lost_camera_is_found_within_5_frames() {
    assert!(Yard::new(&crate::vision::testing::gpu(), 10_000).frames_to_relocalise(VISITS) <= 5);
}

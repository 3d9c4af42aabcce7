//! A generated scene after the pipeline has tracked it, with its ground truth.

use bundleflow::eval::{MAX_DIFF_S, Trajectory, evaluate};
use bundleflow::geometry::{Pose, Size, Stamp};
use bundleflow::pipeline::{self, FrameReport, GraphEdge, Options, Outcome, Settings, Stop};
use bundleflow::source::{Generated, Source};
use bundleflow::synth::Scene;
use std::fmt;
use std::ops::Range;

/// `scene` at a quarter of the pixels, which is quicker and no easier.
pub fn small(scene: Scene) -> Scene {
    scene.with_size(Size::new(320, 240))
}

/// The translation and the rotation angle between two poses.
#[derive(Debug, Clone, Copy, Default)]
pub struct PoseError {
    pub cm: f64,
    pub deg: f64,
}

impl PoseError {
    pub fn between(one: &Pose, other: &Pose) -> Self {
        let difference = one.inv_mul(other);
        assert!(
            difference.to_homogeneous().iter().all(|value| value.is_finite()),
            "{one} and {other}"
        );
        Self {
            cm: 100.0 * difference.translation.vector.norm(),
            deg: difference.rotation.angle().to_degrees(),
        }
    }

    pub fn worst(errors: impl IntoIterator<Item = Self>) -> Self {
        let worse = |a: Self, b: Self| Self { cm: a.cm.max(b.cm), deg: a.deg.max(b.deg) };
        errors.into_iter().reduce(worse).expect("there are no poses to compare")
    }
}

impl fmt::Display for PoseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3} cm and {:.3} degrees", self.cm, self.deg)
    }
}

/// The motion mask against the ground truth, over the pixels that have a depth. A thing is movable
/// if it moves at any time in the scene.
#[derive(Debug, Clone, Copy, Default)]
pub struct MaskCounts {
    pub movable: usize,
    pub movable_marked: usize,
    pub still: usize,
    pub still_marked: usize,
}

impl MaskCounts {
    pub fn iou(&self) -> f64 {
        self.movable_marked as f64 / (self.movable + self.still_marked) as f64
    }

    pub fn movable_share(&self) -> f64 {
        self.movable_marked as f64 / self.movable as f64
    }

    pub fn still_share(&self) -> f64 {
        self.still_marked as f64 / self.still as f64
    }
}

/// A scene, with the reports and the outcome of tracking it.
pub struct Tracked {
    pub scene: Scene,
    pub reports: Vec<FrameReport>,
    pub outcome: Outcome,
}

impl Tracked {
    pub fn new(scene: Scene) -> Self {
        Self::from_source(&mut Generated::new(scene.clone()), scene)
    }

    /// `source` gives some of the frames of `scene`.
    pub fn from_source(source: &mut dyn Source, scene: Scene) -> Self {
        Self::with_settings(source, scene, &[])
    }

    /// Each of `changes` is `table.key=value`, as for `--set`.
    pub fn with_settings(source: &mut dyn Source, scene: Scene, changes: &[&str]) -> Self {
        Self::with_options(source, scene, changes, Options::default())
    }

    pub fn with_options(
        source: &mut dyn Source,
        scene: Scene,
        changes: &[&str],
        mut options: Options,
    ) -> Self {
        let mut reports = Vec::new();
        options.masks = true;
        let backend = super::backend();
        let mut settings = Settings::default();
        settings.set(changes).unwrap();
        let keep = |report| reports.push(report);
        let outcome =
            pipeline::run(source, &backend, &settings, options, &Stop::default(), keep).unwrap();
        assert!(outcome.failure.is_none(), "{:?}", outcome.failure);
        let run = Self { scene, reports, outcome };
        println!("{run}");
        run
    }

    /// The scene's frame that has this stamp.
    pub fn frame_at(&self, stamp: Stamp) -> usize {
        (stamp.seconds_since(self.scene.stamp(0)) * 30.0).round() as usize
    }

    /// The true motion from one frame to another.
    pub fn true_motion(&self, from: usize, to: usize) -> Pose {
        self.scene.world_from_camera(from).inv_mul(&self.scene.world_from_camera(to))
    }

    /// The final poses of the largest segment.
    pub fn trajectory(&self) -> &Trajectory {
        &self.outcome.segments.first().expect("no frame was tracked").trajectory
    }

    /// The measured poses as they were reported, before the solver revised them.
    pub fn live(&self) -> Trajectory {
        let measured =
            |at: &FrameReport| Some((at.stamp, at.tracking.estimate()?.world_from_camera));
        self.reports.iter().filter_map(measured).collect()
    }

    /// Counts the reports among `frames` that have a measured pose.
    pub fn measured(&self, frames: Range<usize>) -> usize {
        self.reports[frames].iter().filter(|report| report.tracking.estimate().is_some()).count()
    }

    /// The worst error, from the first pose, of a live pose among the frames in `state`.
    pub fn worst_in(&self, state: &str) -> PoseError {
        let first = self.reports[0].position;
        let chosen = self.reports.iter().filter(|report| report.tracking.state() == state);
        PoseError::worst(chosen.map(|report| {
            let pose = &report.tracking.estimate().unwrap().world_from_camera;
            PoseError::between(&self.true_motion(first, report.position), pose)
        }))
    }

    pub fn ate_cm(&self, estimate: &Trajectory) -> f64 {
        100.0 * evaluate(estimate, &self.scene.trajectory(), MAX_DIFF_S).unwrap().ate_m.rmse
    }

    /// The worst error among `frames` of the motion since frame `origin`, with no alignment.
    pub fn drift(&self, estimate: &Trajectory, origin: usize, frames: Range<usize>) -> PoseError {
        let poses = || estimate.poses().iter().map(|&(stamp, pose)| (self.frame_at(stamp), pose));
        let (_, start) = poses().find(|&(at, _)| at == origin).expect("the origin has no pose");
        PoseError::worst(poses().filter(|(at, _)| frames.contains(at)).map(|(at, pose)| {
            PoseError::between(&self.true_motion(origin, at), &start.inv_mul(&pose))
        }))
    }

    /// Every pose-graph edge, with the frames of its target and source keyframes.
    pub fn edges(&self) -> impl Iterator<Item = ([usize; 2], &GraphEdge)> {
        self.outcome.segments.iter().flat_map(move |segment| {
            let frame = move |key: usize| self.frame_at(segment.keyframes[key].0);
            segment.edges.iter().map(move |edge| ([edge.target, edge.source].map(frame), edge))
        })
    }

    pub fn mask_counts(&self, frames: Range<usize>) -> MaskCounts {
        let mut counts = MaskCounts::default();
        for report in &self.reports[frames] {
            let mask = report.mask.as_ref().expect("masks were asked for");
            let image = self.scene.render(report.position);
            let movable = self.scene.movable_mask(report.position);
            let width = mask.size().width;
            let step = image.size().width / mask.size().width;
            for (index, &probability) in mask.pixels().iter().enumerate() {
                let pixel = [index % width * step, index / width * step];
                let (all, marked) = match (image.depth()[pixel], movable[pixel]) {
                    (0, _) => continue,
                    (_, true) => (&mut counts.movable, &mut counts.movable_marked),
                    (_, false) => (&mut counts.still, &mut counts.still_marked),
                };
                *all += 1;
                *marked += usize::from(probability > 128);
            }
        }
        counts
    }
}

/// The states in runs, as in `0-29 lost, 30-99 tracked`, and the size of the map.
impl fmt::Display for Tracked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for run in self.reports.chunk_by(|a, b| a.tracking.state() == b.tracking.state()) {
            let first = &run[0];
            let last = &run[run.len() - 1];
            write!(f, "{}-{} {}, ", first.position, last.position, first.tracking.state())?;
        }
        let segments = self.outcome.segments.iter();
        let keyframes: Vec<_> = segments.map(|segment| segment.keyframes.len()).collect();
        write!(f, "keyframes by segment {keyframes:?}, loops {}", self.outcome.loops)?;
        self.outcome.warnings.iter().try_for_each(|warning| write!(f, "; {warning}"))
    }
}

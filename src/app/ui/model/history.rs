//! What the window keeps in memory of every frame: its statistics, its pose, and a thinned cloud.

use super::dense::DenseScene;
use crate::app::job::RunStart;
use bundleflow::geometry::Stamp;
use bundleflow::output::Summary;
use bundleflow::output::viewing::{ColouredPoint, Lens, Paths};
use bundleflow::pipeline::{
    FlowUse, FrameReport, MovingObject, QueueDepths, Repeats, Settings, StageTimes, Tracking,
};
use nalgebra::Vector3;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The most points that all keyframes have together.
const CLOUD_BUDGET: usize = 400_000;
const CLOUD_COLUMNS: usize = 160;

#[derive(Clone)]
pub struct FrameRow {
    pub position: usize,
    pub stamp: Stamp,
    pub state: &'static str,
    pub reason: Option<String>,
    pub is_keyframe: bool,
    pub closed_loop: bool,
    /// Whether this is the first frame of a segment that is not joined to those before.
    pub begins_segment: bool,
    pub repeats: Option<Repeats>,
    pub optical_flow: Option<FlowUse>,
    pub objects: Vec<MovingObject>,
    /// `None` if the frame was skipped or dropped.
    pub stats: Option<FrameStats>,
    /// The distance of the live pose from the reference.
    pub error_m: Option<f64>,
    /// The frames so far that tracking dropped.
    pub dropped: usize,
    /// The frames so far that were tracked but kept no pictures.
    pub without_pictures: usize,
}

#[derive(Clone, Copy)]
pub struct FrameStats {
    pub keypoints: usize,
    /// This count, the inliers and the residual are those of the frame's best pair.
    pub matches: usize,
    pub inliers: usize,
    pub residual_px: Option<f32>,
    pub moving_share: f32,
    pub sigma_m: Option<f64>,
    /// The gyro's reading, the accelerometer's, and their biases.
    pub imu: Option<[[f32; 3]; 4]>,
    pub times: StageTimes,
    pub queued: QueueDepths,
}

impl FrameRow {
    pub fn is_trouble(&self) -> bool {
        self.reason.is_some() || self.begins_segment
    }
}

/// One run, as far as it has come.
#[derive(Clone)]
pub struct RunHistory {
    pub start: Arc<RunStart>,
    /// The run's settings after its last scheduled change.
    pub settings: Settings,
    pub lens: Arc<Lens>,
    pub rows: Vec<FrameRow>,
    pub paths: Paths,
    /// Each keyframe's position and static points. They are shuffled, so any prefix is an even sample.
    pub clouds: Vec<(usize, Vec<ColouredPoint>)>,
    /// The latest of the live volume, if the run keeps one.
    pub dense: Option<Arc<DenseScene>>,
    /// The unit vector down in each segment that knows it.
    pub down: BTreeMap<usize, Vector3<f64>>,
    /// How many segments have begun.
    segments: usize,
    /// Counts changes to the keyframes and their clouds.
    pub revision: usize,
    /// Present once the run has ended.
    pub summary: Option<Summary>,
}

impl RunHistory {
    pub fn new(start: Arc<RunStart>) -> Self {
        Self {
            lens: Arc::new(Lens::new(&start.info.calibration.colour, start.info.size)),
            settings: start.settings.at_the_end().unwrap_or(start.settings.clone()),
            rows: Vec::new(),
            paths: Paths::new(start.reference.as_ref()),
            clouds: Vec::new(),
            dense: None,
            down: BTreeMap::new(),
            segments: 0,
            revision: 0,
            summary: None,
            start,
        }
    }

    /// How many frames the run has, as far as is known.
    pub fn length(&self) -> usize {
        let chosen = self.start.info.frames.map(|all| self.start.settings.capture.count(all));
        chosen.unwrap_or(0).max(self.rows.len())
    }

    /// The position in the recording of the run's frame number `index`, tracked yet or not.
    pub fn position(&self, index: usize) -> usize {
        let capture = &self.start.settings.capture;
        self.rows
            .get(index)
            .map_or(capture.first_frame + index * capture.stride, |row| row.position)
    }

    /// The number of the first frame at or after `position`.
    pub fn index(&self, position: usize) -> usize {
        let capture = &self.start.settings.capture;
        match self.rows.partition_point(|row| row.position < position) {
            known if known < self.rows.len() => known,
            _ => position.saturating_sub(capture.first_frame).div_ceil(capture.stride),
        }
    }

    pub fn row_at(&self, position: usize) -> Option<&FrameRow> {
        self.rows.get(self.index(position)).filter(|row| row.position == position)
    }

    /// Whether frame number `index` is the first of a stretch in one troubled state.
    pub fn begins_trouble(&self, index: usize) -> bool {
        let row = &self.rows[index];
        let before = self.rows[..index].last();
        row.is_trouble()
            && before.is_none_or(|before| before.state != row.state || row.begins_segment)
    }

    /// Makes a keyframe's points. This is slow, so it is done before the history is locked.
    pub fn cloud_of(lens: &Lens, report: &FrameReport) -> Option<Vec<ColouredPoint>> {
        if !report.is_keyframe {
            return None;
        }
        let inspection = report.inspection.as_ref()?;
        let image = inspection.image.as_ref()?;
        let pictures = inspection.pictures.as_ref()?;
        let mut points: Vec<_> =
            (0u32..).zip(lens.cloud(image.colour(), pictures, CLOUD_COLUMNS)).collect();
        points.sort_unstable_by_key(|(index, _)| index.wrapping_mul(0x9e37_79b1));
        Some(points.into_iter().map(|(_, point)| point).collect())
    }

    pub fn add(&mut self, report: &FrameReport, cloud: Option<Vec<ColouredPoint>>) {
        self.paths.add(report);
        let inspection = report.inspection.as_ref();
        let estimate = report.tracking.estimate();
        let best = report.best_pair();
        let matching = inspection.and_then(|inspection| inspection.matching.as_ref());
        let robot = report.robot.as_deref();
        if let Some((estimate, gravity)) = estimate.zip(robot.and_then(|own| own.gravity)) {
            self.down.insert(estimate.segment, gravity.down);
        }
        let imu = robot.and_then(|own| own.imu).map(|own| own.vectors());
        let stats = inspection.map(|_| FrameStats {
            keypoints: report.keypoints,
            matches: best.map_or(0, |(_, pair)| pair.sorted),
            inliers: best.map_or(0, |(_, pair)| pair.still),
            residual_px: best.and_then(|(index, _)| matching?.pairs[index].residual_px),
            moving_share: report.moving_share,
            sigma_m: estimate.map(|at| at.sigma_m()),
            imu: imu.map(|all| all.map(|vector| vector.map(|value| value as f32))),
            times: report.times,
            queued: report.queued,
        });
        let live = estimate.map(|estimate| (estimate.segment, estimate.world_from_camera));
        let dropped = self.rows.last().map_or(0, |row| row.dropped);
        let without_pictures = self.rows.last().map_or(0, |row| row.without_pictures);
        let segments = self.segments.max(estimate.map_or(0, |estimate| estimate.segment + 1));
        let begins_segment = self.segments > 0 && segments > self.segments;
        self.segments = segments;
        self.rows.push(FrameRow {
            begins_segment,
            position: report.position,
            stamp: report.stamp,
            state: report.tracking.state(),
            reason: report.tracking.reason().as_deref().map(crate::app::hints::with_flags),
            is_keyframe: report.is_keyframe,
            closed_loop: report.closed_loop,
            repeats: report.repeats,
            optical_flow: report.optical_flow,
            objects: report.objects.clone(),
            stats,
            error_m: live.and_then(|live| self.paths.error_m(report.stamp, live)),
            dropped: dropped + usize::from(report.tracking == Tracking::Dropped),
            without_pictures: without_pictures
                + usize::from(inspection.is_some_and(|i| i.pictures.is_none())),
        });
        let has_changed = cloud.is_some() || inspection.is_some_and(|i| i.graph.is_some());
        self.revision += usize::from(has_changed);
        if let Some(cloud) = cloud {
            self.clouds.push((report.position, cloud));
            let share = CLOUD_BUDGET / self.clouds.len();
            for (_, points) in self.clouds.iter_mut().filter(|(_, points)| points.len() > share) {
                points.truncate(share);
                points.shrink_to_fit();
            }
        }
    }
}

//! What the window keeps in memory of every frame: a row of figures, its pose, and a thinned cloud.

use crate::app::job::RunStart;
use bundleflow::geometry::Stamp;
use bundleflow::output::Summary;
use bundleflow::output::viewing::{ColouredPoint, Lens, Paths};
use bundleflow::pipeline::{
    FlowUse, FrameReport, QueueDepths, Repeats, Settings, StageTimes, Tracking,
};
use std::sync::Arc;

/// The points of all keyframes together.
const CLOUD_BUDGET: usize = 400_000;
const CLOUD_COLUMNS: usize = 160;

#[derive(Clone)]
pub struct Row {
    pub position: usize,
    pub stamp: Stamp,
    pub state: &'static str,
    pub reason: Option<String>,
    pub is_keyframe: bool,
    pub closed_loop: bool,
    /// Whether it is the first in a frame of reference that is not joined to those before.
    pub begins_segment: bool,
    pub repeats: Option<Repeats>,
    pub optical_flow: Option<FlowUse>,
    /// Unless it was skipped or dropped.
    pub figures: Option<Figures>,
    /// Of its live pose, from the reference.
    pub error_m: Option<f64>,
    /// Up to and including it: the frames that tracking dropped, and those left without pictures.
    pub dropped: usize,
    pub without_pictures: usize,
}

#[derive(Clone, Copy)]
pub struct Figures {
    pub keypoints: usize,
    /// Of its best pair.
    pub matches: usize,
    pub inliers: usize,
    pub residual_px: Option<f32>,
    pub moving_share: f32,
    pub sigma_m: Option<f64>,
    pub times: StageTimes,
    pub queued: QueueDepths,
}

impl Row {
    pub fn is_trouble(&self) -> bool {
        self.reason.is_some() || self.begins_segment
    }
}

/// One run, as far as it has come.
#[derive(Clone)]
pub struct Log {
    pub start: Arc<RunStart>,
    /// The run's, after any changes.
    pub settings: Settings,
    pub lens: Arc<Lens>,
    pub rows: Vec<Row>,
    pub paths: Paths,
    /// For each keyframe by its position, its still points in an order that any prefix samples evenly.
    pub clouds: Vec<(usize, Vec<ColouredPoint>)>,
    /// How many have begun.
    segments: usize,
    /// Counts changes to the keyframes and their clouds.
    pub revision: usize,
    /// Once the run has ended.
    pub summary: Option<Summary>,
}

impl Log {
    pub fn new(start: Arc<RunStart>) -> Self {
        Self {
            lens: Arc::new(Lens::new(&start.info.calibration.colour, start.info.size)),
            settings: start.settings.at_the_end().unwrap_or(start.settings.clone()),
            rows: Vec::new(),
            paths: Paths::new(start.reference.as_ref()),
            clouds: Vec::new(),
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

    pub fn row_at(&self, position: usize) -> Option<&Row> {
        self.rows.get(self.index(position)).filter(|row| row.position == position)
    }

    /// Whether frame number `index` is the first of a stretch in one troubled state.
    pub fn begins_trouble(&self, index: usize) -> bool {
        let (row, before) = (&self.rows[index], index.checked_sub(1).map(|i| &self.rows[i]));
        row.is_trouble()
            && before.is_none_or(|before| before.state != row.state || row.begins_segment)
    }

    /// A keyframe's points, which take long enough to be made before the log is locked.
    pub fn cloud_of(lens: &Lens, report: &FrameReport) -> Option<Vec<ColouredPoint>> {
        let inspection = report.inspection.as_ref().filter(|_| report.is_keyframe)?;
        let (image, pictures) = (inspection.image.as_ref()?, inspection.pictures.as_ref()?);
        let mut points: Vec<_> =
            (0u32..).zip(lens.cloud(image.colour(), pictures, CLOUD_COLUMNS)).collect();
        points.sort_unstable_by_key(|(index, _)| index.wrapping_mul(0x9e37_79b1));
        Some(points.into_iter().map(|(_, point)| point).collect())
    }

    pub fn add(&mut self, report: &FrameReport, cloud: Option<Vec<ColouredPoint>>) {
        self.paths.add(report);
        let (inspection, estimate) = (report.inspection.as_ref(), report.tracking.estimate());
        let best = report.best_pair();
        let matching = inspection.and_then(|inspection| inspection.matching.as_ref());
        let figures = inspection.map(|_| Figures {
            keypoints: report.keypoints,
            matches: best.map_or(0, |(_, pair)| pair.sorted),
            inliers: best.map_or(0, |(_, pair)| pair.still),
            residual_px: best.and_then(|(index, _)| matching?.pairs[index].residual_px),
            moving_share: report.moving_share,
            sigma_m: estimate.map(|at| at.sigma_m()),
            times: report.times,
            queued: report.queued,
        });
        let live = estimate.map(|estimate| (estimate.segment, estimate.world_from_camera));
        let so_far = self.rows.last().map_or((0, 0), |row| (row.dropped, row.without_pictures));
        let segments = self.segments.max(estimate.map_or(0, |estimate| estimate.segment + 1));
        let begins_segment =
            (1..segments).contains(&std::mem::replace(&mut self.segments, segments));
        self.rows.push(Row {
            begins_segment,
            position: report.position,
            stamp: report.stamp,
            state: report.tracking.state(),
            reason: report.tracking.reason().as_deref().map(crate::app::hints::with_flags),
            is_keyframe: report.is_keyframe,
            closed_loop: report.closed_loop,
            repeats: report.repeats,
            optical_flow: report.optical_flow,
            figures,
            error_m: live.and_then(|live| self.paths.error_m(report.stamp, live)),
            dropped: so_far.0 + usize::from(report.tracking == Tracking::Dropped),
            without_pictures: so_far.1
                + usize::from(inspection.is_some_and(|i| i.pictures.is_none())),
        });
        let is_news = cloud.is_some() || inspection.is_some_and(|i| i.graph.is_some());
        self.revision += usize::from(is_news);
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

//! The rows of `frames.csv` and `objects.csv`.

use crate::pipeline::{FrameReport, MovingObject, PairReport};
use crate::vision::Filter;
use serde::Serialize;

pub(super) const OBJECTS_HEADER: &str =
    "frame,id,x,y,z,size_x,size_y,size_z,vx,vy,vz,stamp,segment\n";

pub(super) fn object_rows(report: &FrameReport) -> String {
    let segment = report.tracking.estimate().map_or(0, |own| own.segment);
    let row = |own: &MovingObject| {
        let numbers = [own.centre_m, own.size_m, own.velocity_m_per_s]
            .map(|vector| vector.map(|value| format!("{value:.3}")));
        format!(
            "{},{},{},{},{segment}\n",
            report.position,
            own.id,
            numbers.as_flattened().join(","),
            report.stamp
        )
    };
    report.objects.iter().map(row).collect()
}

/// The fields are the columns, in order. The counts of matches are totals over the frame's pairs.
#[derive(Default, Serialize)]
pub(super) struct CsvRow {
    frame: usize,
    stamp: String,
    state: &'static str,
    reason: Option<String>,
    segment: Option<usize>,
    keyframe: u8,
    closed_loop: u8,
    localised: u8,
    keypoints: usize,
    matches_raw: usize,
    matches_unmasked: usize,
    matches_sorted: usize,
    matches_rigid: usize,
    matches_still: usize,
    pairs: usize,
    pairs_rigid: usize,
    pairs_area: usize,
    pairs_dense: usize,
    moving_share: String,
    sigma_mm: Option<String>,
    sigma_deg: Option<String>,
    repeats: Option<String>,
    optical_flow: Option<String>,
    rejected_pairs: String,
}

impl From<&FrameReport> for CsvRow {
    fn from(report: &FrameReport) -> Self {
        let total = |count: fn(&PairReport) -> usize| report.pairs.iter().map(count).sum();
        let passed = |filter| {
            report
                .pairs
                .iter()
                .filter(|pair| pair.rejection.is_none_or(|failed| failed.filter > filter))
                .count()
        };
        let estimate = report.tracking.estimate();
        let covariance = report.robot.as_ref().and_then(|robot| robot.covariance);
        let sigma = |at: usize| covariance.map(|own| own.fixed_view::<3, 3>(at, at).trace().sqrt());
        let rejected = report
            .pairs
            .iter()
            .filter_map(|pair| Some(format!("{}: {}", pair.target_name(), pair.rejection?)));
        Self {
            frame: report.position,
            stamp: report.stamp.to_string(),
            state: report.tracking.state(),
            reason: report.tracking.reason(),
            segment: estimate.map(|estimate| estimate.segment),
            keyframe: report.is_keyframe.into(),
            closed_loop: report.closed_loop.into(),
            localised: estimate.is_some_and(|estimate| estimate.is_localised).into(),
            keypoints: report.keypoints,
            matches_raw: total(|pair| pair.raw),
            matches_unmasked: total(|pair| pair.unmasked),
            matches_sorted: total(|pair| pair.sorted),
            matches_rigid: total(|pair| pair.rigid),
            matches_still: total(|pair| pair.still),
            pairs: report.pairs.len(),
            pairs_rigid: passed(Filter::Conditioning),
            pairs_area: passed(Filter::Area),
            pairs_dense: passed(Filter::Correlation),
            moving_share: format!("{:.4}", report.moving_share),
            sigma_mm: sigma(0).map(|metres| format!("{:.2}", 1000.0 * metres)),
            sigma_deg: sigma(3).map(|radians| format!("{:.3}", radians.to_degrees())),
            repeats: report.repeats.map(|part| part.to_string()),
            optical_flow: report.optical_flow.map(|what_for| what_for.to_string()),
            rejected_pairs: rejected.collect::<Vec<_>>().join("; "),
        }
    }
}

//! What a run prints of its source before the first frame, and of its results after the last.

use bundleflow::output::Summary;
use bundleflow::pipeline::{GravitySource, Settings};
use bundleflow::source::SourceInfo;
use bundleflow::vision::Backend;
use std::path::Path;

/// A stereo rig whose disparity at `depth.max_m` is larger than this is built for longer ranges.
const MAX_FAR_DISPARITY_PX: f64 = 24.0;

pub fn print_source(info: &SourceInfo, settings: &Settings, backend: &Backend) {
    let lens = info.calibration.colour;
    eprintln!("{}, {}, on {backend:?}", info.format, info.size);
    eprintln!(
        "camera {:.1},{:.1},{:.1},{:.1}, {} depth units a metre: {}",
        lens.fx,
        lens.fy,
        lens.cx,
        lens.cy,
        info.calibration.depth_units_per_metre,
        info.calibration_origin
    );
    if let Some(baseline_m) = info.baseline_m {
        print_stereo_range(info, baseline_m, settings);
    }
    info.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
}

fn print_stereo_range(info: &SourceInfo, baseline_m: f64, settings: &Settings) {
    let lens = info.calibration.depth.map_or(info.calibration.colour, |depth| depth.intrinsics);
    let at_1m_px = lens.fx * baseline_m;
    let max_m = f64::from(settings.depth.max_m);
    let min_m =
        (at_1m_px / f64::from(settings.stereo.disparities)).max(settings.depth.min_m.into());
    eprintln!(
        "depth from a stereo pair with a baseline of {:.1} mm, from {min_m:.2} to {max_m:.1} m",
        1e3 * baseline_m
    );
    if at_1m_px / max_m > MAX_FAR_DISPARITY_PX {
        eprintln!(
            "warning: this pair can measure much further, but the settings are for rooms; \
             docs/stereo.md has settings for streets"
        );
    }
}

pub fn closing_summary(summary: &Summary, out: &Path) -> String {
    let Summary { frames, tracked, keyframes, loops, fps, latency_ms, .. } = summary;
    let others = [
        ("predicted", summary.predicted),
        ("lost", summary.lost),
        ("skipped", summary.skipped),
        ("dropped", summary.dropped),
    ];
    let doubts = [(summary.weak, "weakly"), (summary.suspect, "suspect")].into_iter();
    let doubts = doubts.filter(|doubt| doubt.0 > 0).map(|(count, how)| format!(" ({count} {how})"));
    let doubts: String = doubts.collect();
    let others: String = others
        .iter()
        .filter(|(_, count)| *count > 0)
        .map(|(state, count)| format!(", {count} {state}"))
        .collect();
    let bound = if summary.bound_by_decoding { ", bound by decoding" } else { "" };
    let mut lines = vec![
        format!("frames     {tracked} of {frames} tracked{doubts}{others}"),
        format!("map        keyframes {keyframes}, loops {loops}"),
        format!(
            "speed      {fps:.1} frames a second on {}{bound}, median latency {:.1} ms",
            summary.backend, latency_ms.median
        ),
    ];
    match (summary.loaded_keyframes, summary.localised) {
        (0, _) => {}
        (_, 0) => {
            lines.push("saved map  never found, so no pose is in its frame of reference".into())
        }
        (loaded, found) => {
            lines.push(format!("saved map  {found} frames matched its {loaded} keyframes"))
        }
    }
    if let [main, _, ..] = summary.segments[..] {
        lines.push(format!(
            "segments   {} that never met; trajectory.txt has only one, with {main} frames, and \
             trajectory_segment_N.txt the others",
            summary.segments.len()
        ));
    }
    if let Some(imu) = &summary.imu {
        let state = if imu.is_fused { "fused" } else { "left out at the end" };
        lines.push(format!("IMU        {state}, time offset {:.1} ms", 1e3 * imu.time_offset_s));
    }
    if let Some((source, sigma_deg)) = summary.gravity_source.zip(summary.gravity_sigma_deg) {
        let source = if source == GravitySource::Imu { "the IMU" } else { "the floor and walls" };
        lines.push(format!("gravity    by {source}, to about {sigma_deg:.1} degrees"));
    }
    if let Some(ate_cm) = summary.ate_cm {
        lines.push(format!("error      ATE {ate_cm:.2} cm against the reference"));
    }
    lines.extend(summary.camera.as_ref().map(|camera| camera.to_string().trim_end().to_owned()));
    lines.push(format!("results    {}\n", out.display()));
    lines.join("\n")
}

//! The row that times semi-global matching. Recordings seldom hold a pair, and never its truth, so
//! it is always the generated room's.

use super::parts::median_ms;
use super::{BenchError, Row, require};
use crate::synth::Scene;
use crate::vision::{Backend, StereoMatcher, StereoSettings};

pub(super) fn time(backend: &Backend, settings: &StereoSettings) -> Result<Row, BenchError> {
    let scene = Scene::room();
    let [left, right] = scene.render_pair(0).map(|image| image.to_grey());
    let mut matcher = StereoMatcher::new(backend, scene.size(), settings)?;
    let first = matcher.disparity_px(&left, &right)?;
    let milliseconds = median_ms(|_| matcher.repeat())?;
    let last = matcher.disparity_px(&left, &right)?;

    let at_1m_px = (scene.calibration().colour.fx * Scene::BASELINE_M) as f32;
    let near = |(found, depth_m): &(&f32, &f32)| (*found - at_1m_px / *depth_m).abs() <= 1.0;
    let good = last.pixels().iter().zip(scene.depth_m(0).pixels()).filter(near).count();
    let share = good as f64 / scene.size().area() as f64;
    require(first == last && share > 0.8, || "stereo did not find the room's depth".into())?;
    let work = format!(
        "a generated {} pair, {} disparities, {} paths, device to device; {:.1}% within 1 px",
        scene.size(),
        settings.disparities,
        settings.paths,
        100.0 * share
    );
    Ok(Row { key: "stereo".into(), milliseconds, work })
}

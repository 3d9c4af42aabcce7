//! The row that times optical flow. Its pair is generated, so that the true flow is known.

use super::parts::median_ms;
use super::{BenchError, Row, require};
use crate::synth::Scene;
use crate::vision::backend::Methods;
use crate::vision::flow::{FindFlow, Flow, Input, Plan};
use crate::vision::{FlowMethod, FlowSettings};

pub(super) fn time<M: Methods>(device: &M, settings: &FlowSettings) -> Result<Row, BenchError> {
    let scene = Scene::rigid_figure([0.1, -0.02, 0.03]);
    let (size, frames) = (scene.size(), [0, 1].map(|frame| scene.render(frame)));
    let input = Input { images: frames.each_ref().map(|frame| frame.colour()), initial: None };
    let plan = Plan::new(size, FlowMethod::Both, false, settings);
    let (mut solver, mut flow) = (M::OpticalFlow::new(device, plan)?, Flow::still(size));
    let milliseconds = median_ms(|_| solver.run(input, &mut flow))?;

    let truth = scene.flow(0, 1);
    let seen = truth.pixels().iter().zip(flow.vectors_px.pixels()).filter(|both| both.0.visible);
    let errors_px: Vec<f32> =
        seen.map(|(truth, [u, v])| (u - truth.shift_px[0]).hypot(v - truth.shift_px[1])).collect();
    let share = errors_px.iter().filter(|&&px| px <= 1.0).count() as f64 / errors_px.len() as f64;
    require(share > 0.7, || "optical flow did not follow the generated pair".into())?;
    let work = format!(
        "a generated {size} pair, PatchMatch and DeepFlow, with upload and download; \
         {:.1}% within 1 px",
        100.0 * share
    );
    Ok(Row { key: "flow".into(), milliseconds, work })
}

//! The rows that time a dense method on one pair of images.

use super::error::{BenchError, require};
use super::timing::{Row, median_ms};
use super::warp;
use crate::geometry::{Calibration, Pose, Size};
use crate::image::{Image, RgbdImage};
use crate::pipeline::{PipelineError, Settings, Setup, StandaloneFrame};
use crate::synth::Scene;
use crate::vision::backend::{Methods, on_device};
use crate::vision::flow::{FindFlow, Flow, FlowPlan, Input};
use crate::vision::prepare::Prepare;
use crate::vision::pyramid::level_at_least;
use crate::vision::scene_flow::{FlowSolver, FlowVector, Validity};
use crate::vision::{
    Backend, FlowMethod, FlowSettings, OpticalFlow, StereoMatcher, StereoSettings,
};

/// The images for the dense methods. In place of any that is absent, the generated room's is used.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Pairs {
    /// Two frames, and their calibration.
    pub scene_flow: Option<([RgbdImage; 2], Calibration)>,
    /// The left and the right image of a rectified pair.
    pub stereo: Option<[Image<u8>; 2]>,
    /// Two images for optical flow.
    pub flow: Option<[Image<[u8; 3]>; 2]>,
}

pub(super) fn time(
    pairs: &Pairs,
    backend: &Backend,
    settings: &Settings,
) -> Result<Vec<Row>, BenchError> {
    let rendered = |step_m| {
        let scene = Scene::rigid_figure(step_m);
        ([0, 1].map(|frame| scene.render(frame)), scene.calibration())
    };
    let (frames, calibration) =
        pairs.scene_flow.clone().unwrap_or_else(|| rendered([0.03, 0.0, 0.01]));
    let size = frames[0].size();
    let sizes = frames.iter().try_for_each(|frame| frame.check_sizes(size, &calibration));
    sizes.map_err(PipelineError::PairSize)?;
    let mut rows = Vec::new();
    let name = described(&pairs.scene_flow, size);
    for width in [320, 640].into_iter().filter(|&width| width <= size.width) {
        rows.push(on_device!(backend, device => {
            scene_flow(&Setup::new(device, settings, &calibration, size)?, &frames, &name, width)?
        }));
    }

    let images = (pairs.stereo.clone())
        .unwrap_or_else(|| Scene::room().render_pair(0).map(|image| image.to_grey()));
    let name = described(&pairs.stereo, images[0].size());
    rows.push(stereo(backend, &settings.stereo, &images, &name)?);

    let images = (pairs.flow.clone())
        .unwrap_or_else(|| rendered([0.1, -0.02, 0.03]).0.map(|frame| frame.colour().clone()));
    let name = described(&pairs.flow, images[0].size());
    rows.push(on_device!(backend, device => flow(device, &settings.flow, &images, &name)?));
    Ok(rows)
}

fn described<T>(given: &Option<T>, size: Size) -> String {
    format!("{} {size} pair", if given.is_some() { "the given" } else { "a generated" })
}

fn scene_flow<M: Methods>(
    setup: &Setup<M>,
    [older, newer]: &[RgbdImage; 2],
    name: &str,
    width: usize,
) -> Result<Row, BenchError> {
    let index = level_at_least(&setup.layout.levels, width);
    let level = setup.layout.levels[index];
    let mut prepare = setup.prepare()?;
    let mut solver = setup.scene_flow_solver(index)?;
    let to = setup.prepare_standalone(&mut prepare, older)?;
    let mut from = setup.prepare_standalone(&mut prepare, newer)?;
    let size = level.camera.size();
    let seed = Pose::identity();
    let mut field = setup.device.zeroed::<FlowVector>(size.area())?;
    let mut reader = setup.device.reader()?;
    let solve_ms = median_ms(|_| solver.solve(&from.pyramid, &to.pyramid, &seed, &mut field))?;
    let milliseconds = median_ms(|_| {
        prepare.run(newer, &mut from.pyramid, &mut from.frame)?;
        solver.solve(&from.pyramid, &to.pyramid, &seed, &mut field)?;
        M::read(&mut reader, &field).map(drop)
    })?;

    let grey = |alone: &StandaloneFrame<M>| {
        let levels = setup.device.download(&alone.pyramid.intensity);
        levels.map(|levels| Image::from_fn(size, |x, y| levels[level.offset + y * size.width + x]))
    };
    let field = M::read(&mut reader, &field)?;
    let evidence = warp::check("scene flow", [&grey(&from)?, &grey(&to)?], |[x, y]| {
        let vector = field[y * size.width + x];
        (vector.validity == Validity::SEEN).then_some(vector.flow_px)
    })?;
    let work = format!(
        "{name} at {size}, with upload, preparing and download; the solve alone is {solve_ms:.3}; {evidence}"
    );
    Ok(Row { key: format!("scene_flow_{width}"), milliseconds, work })
}

fn stereo(
    backend: &Backend,
    settings: &StereoSettings,
    [left, right]: &[Image<u8>; 2],
    name: &str,
) -> Result<Row, BenchError> {
    let mut matcher = StereoMatcher::new(backend, left.size(), settings)?;
    let found_px = matcher.disparity_px(left, right)?;
    let milliseconds = median_ms(|_| matcher.repeat())?;
    require(matcher.last_disparity_px()? == found_px, || "stereo did not repeat".into())?;
    let [left, right] = [left, right].map(|image| image.map(|&grey| f32::from(grey)));
    let evidence = warp::check("stereo", [&left, &right], |pixel| Some([-found_px[pixel], 0.0]))?;
    let StereoSettings { disparities, paths, .. } = settings;
    let work =
        format!("{name}, {disparities} disparities, {paths} paths, device to device; {evidence}");
    Ok(Row { key: "stereo".into(), milliseconds, work })
}

fn flow<M: Methods>(
    device: &M,
    settings: &FlowSettings,
    images @ [first, second]: &[Image<[u8; 3]>; 2],
    name: &str,
) -> Result<Row, BenchError> {
    // The public interface runs first, since it refuses images that cannot be solved.
    let expected = OpticalFlow::new(&device.backend(), settings)?
        .run(first, second, FlowMethod::Both)?
        .clone();
    let plan = FlowPlan::new(first.size(), FlowMethod::Both, false, settings);
    let mut solver = M::OpticalFlow::new(device, plan)?;
    let mut flow = Flow::still(first.size());
    let input = Input { images: images.each_ref(), initial: None };
    let milliseconds = median_ms(|_| solver.run(input, &mut flow))?;
    require(flow == expected, || "optical flow did not repeat".into())?;
    let [first, second] = [first, second].map(|image| image.to_grey().map(|&grey| f32::from(grey)));
    let evidence =
        warp::check("optical flow", [&first, &second], |pixel| Some(flow.vectors_px[pixel]))?;
    let work = format!("{name}, PatchMatch and DeepFlow, with upload and download; {evidence}");
    Ok(Row { key: "flow".into(), milliseconds, work })
}

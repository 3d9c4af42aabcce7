//! Scene flow between two frames on their own, at full size.

use super::features::refined;
use super::prepare::prepare_each;
use crate::geometry::{Calibration, Pose};
use crate::image::{Image, RgbdImage};
use crate::pipeline::{PipelineError, Settings};
use crate::tracking::{Setup, StandaloneFrame, room_from_m};
use crate::vision::backend::{Methods, on_device};
use crate::vision::device;
use crate::vision::flow::{FindFlow, Flow, FlowMethod, FlowPlan, Input};
use crate::vision::frame::{IGNORED, Texel};
use crate::vision::matching::MatchPairs;
use crate::vision::motion::{Evidence, FindMotion};
use crate::vision::scene_flow::{
    Effort, FlowSolver, FlowVector, Guide, Hints, Validity, colour_code,
};
use crate::vision::{Backend, Filter, Rejection};

/// The motion that scene flow starts from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Seed {
    /// No motion.
    None,
    /// The camera's motion, found by matching the frames. It then does not count as moving.
    Camera,
    /// Each pixel's own motion, found by optical flow.
    Flow,
}

/// The motion from one frame to another, on the first one's undistorted pixels.
///
/// Axes are x right, y down and z forward. A pixel without depth has NaN.
#[derive(Debug, Clone)]
pub struct PairFlow {
    field: Image<FlowVector>,
    second_from_first: Pose,
}

impl PairFlow {
    fn known<const N: usize>(&self, part: impl Fn(&FlowVector) -> [f32; N]) -> Image<[f32; N]> {
        self.field.map(|vector| {
            if vector.validity == Validity::NO_DEPTH { [f32::NAN; N] } else { part(vector) }
        })
    }

    /// Each point in the second camera less that point in the first, so with the camera's motion.
    pub fn motion_m(&self) -> Image<[f32; 3]> {
        self.known(|vector| vector.motion_m)
    }

    /// That motion without the seed's.
    pub fn residual_m(&self) -> Image<[f32; 3]> {
        self.known(|vector| vector.residual_m)
    }

    /// The projection of [`Self::motion_m`].
    pub fn flow_px(&self) -> Image<[f32; 2]> {
        self.known(|vector| vector.flow_px)
    }

    /// Whether the second frame shows the point. If not, its motion is that of its surroundings.
    pub fn seen(&self) -> Image<bool> {
        self.field.map(|vector| vector.validity == Validity::SEEN)
    }

    /// Whether the residual is more than noise explains.
    pub fn moving(&self) -> Image<bool> {
        self.field.map(|vector| vector.moving > 0.5)
    }

    /// The seed that was used.
    pub fn second_from_first(&self) -> Pose {
        self.second_from_first
    }

    /// The residual's x, y and z as red, green and blue: mid grey for none, saturated at
    /// `full_scale_m` either way, and black without depth.
    pub fn picture(&self, full_scale_m: f32) -> Image<[u8; 3]> {
        colour_code(&self.field, |vector| vector.residual_m, full_scale_m)
    }
}

/// Solves the scene flow from the first of two frames to the second.
pub fn pair_flow(
    frames: [&RgbdImage; 2],
    calibration: &Calibration,
    seed: Seed,
    backend: &Backend,
    settings: &Settings,
) -> Result<PairFlow, PipelineError> {
    let size = frames[0].size();
    on_device!(backend, device => solve(&Setup::new(device, settings, calibration, size)?, frames, seed))
}

fn solve<M: Methods>(
    setup: &Setup<M>,
    images: [&RgbdImage; 2],
    seed: Seed,
) -> Result<PairFlow, PipelineError> {
    let size = images[0].size();
    let [mut first, mut second] = prepare_each(setup, images)?;
    let second_from_first = match seed {
        Seed::None | Seed::Flow => Pose::identity(),
        Seed::Camera => camera_motion(setup, [&mut first, &mut second])?,
    };
    let mut field = setup.device.zeroed(size.area())?;
    let flow = (seed == Seed::Flow).then(|| optical_flow(setup, images, [&first, &second]));
    let flow = flow.transpose()?;
    let effort =
        flow.as_ref().map_or(Effort::Full, |flow| Effort::Guided(Guide { flow, level: 0 }));
    setup.scene_flow_solver(0)?.solve_from(
        [&first.pyramid, &second.pyramid],
        &second_from_first,
        &Hints::default(),
        effort,
        &mut field,
    )?;
    let field = setup.device.download(&field)?;
    Ok(PairFlow {
        field: Image::from_fn(size, |x, y| field[y * size.width + x]),
        second_from_first,
    })
}

/// Optical flow uses colour, unless the lens distorts: only the intensity is ever undistorted.
fn optical_flow<M: Methods>(
    setup: &Setup<M>,
    captured: [&RgbdImage; 2],
    prepared: [&StandaloneFrame<M>; 2],
) -> device::Result<Flow> {
    let size = captured[0].size();
    let image = |i: usize| -> device::Result<_> {
        if setup.calibration.colour.is_pinhole() {
            return Ok(captured[i].colour().clone());
        }
        let grey = setup.device.download(&prepared[i].pyramid.intensity)?;
        Ok(Image::from_fn(size, |x, y| [(grey[y * size.width + x] + 0.5) as u8; 3]))
    };
    let plan =
        FlowPlan::new(size, FlowMethod::Both, false, &setup.settings.flow).without_smooth_flow();
    let input = Input { images: [&image(0)?, &image(1)?], initial: None };
    let mut flow = Flow::still(size);
    M::OpticalFlow::new(&setup.device, plan)?.run(input, &mut flow)?;
    Ok(flow)
}

/// The motion of the room, which is the far part of the view. Over a short step, one motion can fit
/// both the room and a person before it, with a false translation and a rotation that hides it.
fn camera_motion<M: Methods>(
    setup: &Setup<M>,
    mut frames: [&mut StandaloneFrame<M>; 2],
) -> Result<Pose, PipelineError> {
    let whole = fit(setup, [frames[0], frames[1]])?;
    let texels = setup.device.download(&frames[0].frame.dense)?;
    let far_m = room_from_m(texels.iter().map(|texel| texel.depth_m));
    let odds =
        |texel: &Texel| if texel.depth_m > 0.0 && texel.depth_m < far_m { IGNORED } else { 0 };
    for own in &mut frames {
        let texels = setup.device.download(&own.frame.dense)?;
        let near = setup.device.upload(&Vec::from_iter(texels.iter().map(odds)))?;
        setup.motion()?.run(&own.frame, &Evidence::only(Some(&near)), &mut own.mask)?;
    }
    fit(setup, [frames[0], frames[1]])?.or(whole).map_err(PipelineError::NoCameraMotion)
}

fn fit<M: Methods>(
    setup: &Setup<M>,
    frames @ [first, second]: [&StandaloneFrame<M>; 2],
) -> device::Result<Result<Pose, Rejection>> {
    let result = setup.matcher(1)?.run(first.view(), &[second.view()])?[0];
    // Whatever moves may fail the dense tests of a sound fit.
    Ok(match setup.settings.verify.judge(result.sorted, &result.rigid, &result.dense) {
        Err(rejection) if rejection.filter <= Filter::Overlap => Err(rejection),
        _ => Ok(refined(setup, frames, &result, setup.settings.tracking.dense)?),
    })
}

//! Optical flow for the library's users.

use super::plan::FlowPlan;
use super::solver::{FindFlow, Input};
use super::{Flow, FlowMethod, FlowSettings};
use crate::geometry::Size;
use crate::image::Image;
use crate::util::settings::OutOfRange;
use crate::vision::Backend;
use crate::vision::backend::{Methods, on_device};
use crate::vision::device::{self, VisionError};

/// A match is two 16-bit numbers, also on the doubled image.
const MAX_SIDE: usize = 8192;
/// Each takes about 300 bytes of scratch.
const MAX_PIXELS: usize = 4096 * 4096;

/// Why there is no flow.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum FlowError {
    /// The images differ in size.
    #[error("the first image is {0} but the second is {1}; crop or scale them to one size")]
    Sizes(Size, Size),
    /// The flow to start from is not of the images' size.
    #[error("the images are {0} but the initial flow is {1}; it must have their size")]
    InitialSize(Size, Size),
    /// The images are empty, or too large.
    #[error(
        "the images are {0}, but must have sides from 1 to {MAX_SIDE} and at most {MAX_PIXELS} \
         pixels; scale them"
    )]
    Size(Size),
    /// A setting cannot be used.
    #[error(transparent)]
    Setting(#[from] OutOfRange),
    /// The backend failed.
    #[error(transparent)]
    Backend(#[from] VisionError),
}

type Run = Box<dyn FnMut(Input<'_>, &mut Flow) -> device::Result<()> + Send>;

/// Finds the optical flow between images. It keeps its scratch while their size stays the same.
///
/// ```
/// use bundleflow::synth::Scene;
/// use bundleflow::vision::{Backend, FlowMethod, FlowSettings, OpticalFlow};
///
/// let [first, second] = [0, 1].map(|frame| Scene::textured_wall().render(frame));
/// let mut estimator = OpticalFlow::new(&Backend::cpu(), &FlowSettings::default())?;
/// let flow = estimator.run(first.colour(), second.colour(), FlowMethod::Both)?;
/// // The camera slides to the right.
/// assert!(flow.confident[[320, 240]] && flow.vectors_px[[320, 240]][0] < -3.0);
/// # Ok::<(), bundleflow::vision::FlowError>(())
/// ```
pub struct OpticalFlow {
    backend: Backend,
    settings: FlowSettings,
    /// With the size, the method and whether a flow is given, which it was made for.
    solver: Option<((Size, FlowMethod, bool), Run)>,
    flow: Flow,
}

impl OpticalFlow {
    /// Nothing is allocated until the first images come.
    pub fn new(backend: &Backend, settings: &FlowSettings) -> Result<Self, FlowError> {
        settings.validate()?;
        let flow = Flow::still(Size::new(0, 0));
        Ok(Self { backend: backend.clone(), settings: *settings, solver: None, flow })
    }

    /// The flow from `first` to `second`, on the pixels of `first`.
    pub fn run(
        &mut self,
        first: &Image<[u8; 3]>,
        second: &Image<[u8; 3]>,
        method: FlowMethod,
    ) -> Result<&Flow, FlowError> {
        self.solve(Input { images: [first, second], initial: None }, method)
    }

    /// DeepFlow alone, from `initial_px`. Vectors of it that are not finite are filled in first.
    pub fn refine(
        &mut self,
        first: &Image<[u8; 3]>,
        second: &Image<[u8; 3]>,
        initial_px: &Image<[f32; 2]>,
    ) -> Result<&Flow, FlowError> {
        let input = Input { images: [first, second], initial: Some(initial_px) };
        self.solve(input, FlowMethod::DeepFlow)
    }

    fn solve(&mut self, input: Input<'_>, method: FlowMethod) -> Result<&Flow, FlowError> {
        let [size, second] = input.images.map(Image::size);
        if second != size {
            return Err(FlowError::Sizes(size, second));
        } else if let Some(other) = input.initial.map(Image::size).filter(|&other| other != size) {
            return Err(FlowError::InitialSize(size, other));
        } else if !(1..=MAX_PIXELS).contains(&size.area()) || size.width.max(size.height) > MAX_SIDE
        {
            return Err(FlowError::Size(size));
        }
        let kind = (size, method, input.initial.is_some());
        let solver = match self.solver.take().filter(|(made_for, _)| *made_for == kind) {
            Some(solver) => solver,
            None => {
                self.flow = Flow::still(size);
                let plan = FlowPlan::new(size, method, kind.2, &self.settings);
                (kind, on_device!(self.backend, device => boxed(device, plan)?))
            }
        };
        self.solver.insert(solver).1(input, &mut self.flow)?;
        Ok(&self.flow)
    }
}

fn boxed<M: Methods>(device: &M, plan: FlowPlan) -> device::Result<Run> {
    let mut solver = M::OpticalFlow::new(device, plan)?;
    Ok(Box::new(move |input, out| solver.run(input, out)))
}

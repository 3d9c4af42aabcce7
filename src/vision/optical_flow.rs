//! The public interface to [optical flow](super::flow), on either backend.

use super::flow::{FindFlow, Flow, FlowMethod, FlowPlan, FlowSettings, Input};
use crate::geometry::Size;
use crate::image::Image;
use crate::util::settings::OutOfRange;
use crate::vision::Backend;
use crate::vision::backend::{Methods, on_device};
use crate::vision::device::{self, VisionError};

/// A match is stored as two 16-bit numbers, which must also span the image at twice its size.
const MAX_SIDE: usize = 8192;
/// Each pixel takes about 300 bytes of buffers.
const MAX_PIXELS: usize = 4096 * 4096;

/// Why optical flow could not be computed.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum FlowError {
    /// The images differ in size.
    #[error("the first image is {0} but the second is {1}; crop or scale them to one size")]
    Sizes(Size, Size),
    /// The initial flow differs in size from the images.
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

/// What a solver is made for.
#[derive(Clone, Copy, PartialEq)]
struct SolverKey {
    size: Size,
    method: FlowMethod,
    has_initial: bool,
}

type Solver = Box<dyn FnMut(Input<'_>, &mut Flow) -> device::Result<()> + Send>;

/// Finds the optical flow between images. It keeps its buffers while their size stays the same.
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
    solver: Option<(SolverKey, Solver)>,
    flow: Flow,
}

impl OpticalFlow {
    /// Checks the settings. Nothing is allocated until the first run.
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

    /// Runs DeepFlow alone, starting from `initial_px`, whose non-finite vectors are filled in
    /// first.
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
        }
        if let Some(initial) = input.initial
            && initial.size() != size
        {
            return Err(FlowError::InitialSize(size, initial.size()));
        }
        if !(1..=MAX_PIXELS).contains(&size.area()) || size.width.max(size.height) > MAX_SIDE {
            return Err(FlowError::Size(size));
        }
        let key = SolverKey { size, method, has_initial: input.initial.is_some() };
        // Another solver's buffers are freed before the new ones are allocated.
        self.solver.take_if(|(made_for, _)| *made_for != key);
        let (_, solver) = match &mut self.solver {
            Some(solver) => solver,
            none => {
                self.flow = Flow::still(size);
                let plan = FlowPlan::new(size, method, key.has_initial, &self.settings);
                none.insert((key, on_device!(self.backend, device => boxed(device, plan)?)))
            }
        };
        solver(input, &mut self.flow)?;
        Ok(&self.flow)
    }
}

fn boxed<M: Methods>(device: &M, plan: FlowPlan) -> device::Result<Solver> {
    let mut solver = M::OpticalFlow::new(device, plan)?;
    Ok(Box::new(move |input, out| solver.run(input, out)))
}

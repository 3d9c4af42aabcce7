//! Optical flow between two frames, for when keypoints or scene flow cannot follow the motion.
//!
//! It works on the dense grid, where blur has least effect. It is seldom needed, so its scratch is
//! made at the first need, and the few matches that it gives are chosen and verified on the host.

use crate::geometry::Size;
use crate::image::Image;
use crate::map::MaskedFrame;
use crate::tracking::setup::Setup;
use crate::vision::backend::Methods;
use crate::vision::device::{Cpu, Result};
use crate::vision::flow::{FindFlow, Flow, FlowPlan, Input, equally_sharp};
use crate::vision::frame::{Frame, FrameView, Keypoint, Mask, Texel};
use crate::vision::matching::{MAX_MATCHES, Match, PairResult};
use crate::vision::{FlowMethod, FlowSettings, verify};
use bytemuck::Zeroable;

/// The fewest inliers among its matches. Keypoints need fewer, since their errors are independent.
pub(super) const MIN_FLOW_INLIERS: u32 = 25;
/// About this many cells of the image give a match each.
const CELLS: usize = 400;
/// The least Shi-Tomasi score of a corner, in squared grey levels a pixel. Noise scores less.
const MIN_TEXTURE: f32 = 0.25;
/// A match is weighted like a keypoint of this scale, in pixels of the dense grid.
const SCALE_PX: f32 = 2.0;

/// What optical flow found for a pair.
pub(in crate::tracking) struct FlowMatches {
    pub flow: Flow,
    /// The matches, and what the filters measured.
    pub result: Box<PairResult>,
    /// The points that the matches index: in the source, and in the target.
    pub points: [Vec<Keypoint>; 2],
}

pub(in crate::tracking) struct FlowMatcher<M: Methods> {
    setup: Setup<M>,
    solver: Option<M::OpticalFlow>,
}

/// What the filters need of a frame, on the host.
struct HostFrame {
    frame: Frame<Cpu>,
    mask: Mask<Cpu>,
}

impl HostFrame {
    fn view(&self) -> FrameView<'_, Cpu> {
        FrameView { frame: &self.frame, mask: &self.mask }
    }

    /// The depth of a pixel, if it is static and not on a depth edge.
    fn usable_m(&self, at: usize) -> Option<f32> {
        let texel = &self.frame.dense[at];
        (texel.normal != [0; 3] && self.mask.pixels[at] <= 0).then_some(texel.depth_m)
    }
}

impl<M: Methods> FlowMatcher<M> {
    pub fn new(setup: &Setup<M>) -> Self {
        Self { setup: setup.clone(), solver: None }
    }

    fn size(&self) -> Size {
        self.setup.layout.grids.dense.size()
    }

    /// The optical flow between two frames, on the dense grid of `from`.
    pub fn flow(&mut self, from: &Frame<M>, to: &Frame<M>) -> Result<Flow> {
        let device = &self.setup.device;
        self.solve([&device.download(&from.dense)?, &device.download(&to.dense)?])
    }

    fn solve(&mut self, texels: [&[Texel]; 2]) -> Result<Flow> {
        let size = self.size();
        let Setup { device, settings, .. } = &self.setup;
        let grey = texels.map(|of| Image::from_fn(size, |x, y| of[y * size.width + x].intensity));
        let images = equally_sharp(grey).map(|grey| grey.map(|grey| [(grey + 0.5) as u8; 3]));
        // A search on the halved grid is as reliable, and a quarter of the work.
        let max_search_pixels = settings.flow.max_search_pixels.min(size.area() / 2);
        let settings = FlowSettings { max_search_pixels, ..settings.flow };
        let make =
            || FindFlow::new(device, FlowPlan::new(size, FlowMethod::Both, false, &settings));
        let solver = self.solver.take().map_or_else(make, Ok)?;
        let input = Input { images: images.each_ref(), initial: None };
        let mut flow = Flow::still(size);
        self.solver.insert(solver).run(input, &mut flow)?;
        Ok(flow)
    }

    /// Matches the corners of `source` by optical flow, unless either frame has too few corners.
    pub fn matches(
        &mut self,
        source: &MaskedFrame<M>,
        target: &MaskedFrame<M>,
    ) -> Result<Option<FlowMatches>> {
        let fewest = MIN_FLOW_INLIERS as usize;
        let mut own = self.on_host(source)?;
        let corners = self.corners(&own);
        if corners.len() < fewest {
            return Ok(None);
        }
        let mut other = self.on_host(target)?;
        if self.corners(&other).len() < fewest {
            return Ok(None);
        }
        let flow = self.solve([&own.frame.dense, &other.frame.dense])?;

        let step = (1 << self.setup.layout.dense_level) as f32;
        let point = |[x, y]: [f32; 2], depth_m| Keypoint {
            x: step * x,
            y: step * y,
            depth_m,
            scale_px: step * SCALE_PX,
        };
        let followed = |&[x, y]: &[usize; 2]| {
            let [u, v] = flow.vectors_px[[x, y]];
            let from = [x as f32, y as f32];
            let to = flow.confident[[x, y]].then_some([from[0] + u, from[1] + v])?;
            let depth_m = own.usable_m(y * self.size().width + x)?;
            Some((point(from, depth_m), point(to, self.depth_between(&other, to)?)))
        };
        let limit = MAX_MATCHES.min(self.setup.settings.matching.max_matches as usize);
        let found: Vec<_> = corners.iter().filter_map(followed).collect();
        let count = found.len().min(limit);
        (own.frame.keypoints, other.frame.keypoints) =
            (0..count).map(|index| found[index * found.len() / count]).unzip();

        let mut result = Box::new(PairResult::zeroed());
        [result.raw, result.unmasked, result.sorted] =
            [found.len(), found.len(), count].map(|count| count as u32);
        for (slot, index) in result.slots.iter_mut().zip(0..) {
            *slot = Match { source: index, target: index, inlier: 0 };
        }
        verify::cpu::measure(&self.setup.verifier(), own.view(), other.view(), &mut result);
        Ok(Some(FlowMatches { flow, result, points: [own.frame.keypoints, other.frame.keypoints] }))
    }

    fn on_host(&self, MaskedFrame { frame, mask, .. }: &MaskedFrame<M>) -> Result<HostFrame> {
        let device = &self.setup.device;
        let frame = Frame {
            zoom: 1.0,
            keypoints: Vec::new(),
            descriptors: Vec::new(),
            dense: device.download(&frame.dense)?,
            thumbnail: device.download(&frame.thumbnail)?,
            found: Vec::new(),
            exposure: frame.exposure,
        };
        let mask = Mask { pixels: device.download(&mask.pixels)?, keypoints: vec![0; MAX_MATCHES] };
        Ok(HostFrame { frame, mask })
    }

    /// The usable pixel of each cell that has the best Shi-Tomasi score.
    fn corners(&self, of: &HostFrame) -> Vec<[usize; 2]> {
        let Size { width, height } = self.size();
        let texture = |[x, y]: [usize; 2]| {
            let grey = |at: usize| of.frame.dense[at].intensity;
            let mut sums = [0.0; 3];
            for at in (0..9).map(|i| (y + 2 * (i / 3) - 2) * width + x + 2 * (i % 3) - 2) {
                let [dx, dy] = [1, width].map(|step| 0.5 * (grey(at + step) - grey(at - step)));
                sums = [sums[0] + dx * dx, sums[1] + dx * dy, sums[2] + dy * dy];
            }
            let [xx, xy, yy] = sums.map(|sum| sum / 9.0);
            0.5 * (xx + yy) - (0.25 * (xx - yy) * (xx - yy) + xy * xy).sqrt()
        };
        let side = (width * height).div_ceil(CELLS).isqrt().max(3);
        let starts = |len: usize| (3..len - 3).step_by(side);
        let within = |start: usize, len: usize| (start..(start + side).min(len - 3)).step_by(2);
        let best = |[left, top]: [usize; 2]| {
            let pixels = within(top, height).flat_map(|y| within(left, width).map(move |x| [x, y]));
            let usable = pixels.filter(|[x, y]| of.usable_m(y * width + x).is_some());
            let best = usable.map(|at| (texture(at), at)).max_by(|a, b| a.0.total_cmp(&b.0))?;
            (best.0 >= MIN_TEXTURE).then_some(best.1)
        };
        starts(height).flat_map(|y| starts(width).map(move |x| [x, y])).filter_map(best).collect()
    }

    /// Interpolates the depth, if the four pixels around are usable.
    fn depth_between(&self, of: &HostFrame, [x, y]: [f32; 2]) -> Option<f32> {
        let Size { width, height } = self.size();
        if x < 0.0 || y < 0.0 || x as usize + 1 >= width || y as usize + 1 >= height {
            return None;
        }
        let row =
            |at| Some((1.0 - x.fract()) * of.usable_m(at)? + x.fract() * of.usable_m(at + 1)?);
        let at = y as usize * width + x as usize;
        Some((1.0 - y.fract()) * row(at)? + y.fract() * row(at + width)?)
    }
}

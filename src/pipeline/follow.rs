//! Optical flow between two frames, for when keypoints or scene flow cannot follow the motion.
//!
//! It works on the dense grid, where blur has least effect. It is seldom needed, so its scratch is
//! made at the first need, and the few matches that it gives are chosen and verified on the host.

use super::Setup;
use super::messages::Shared;
use crate::geometry::Size;
use crate::image::Image;
use crate::vision::backend::Methods;
use crate::vision::device::{Cpu, Result};
use crate::vision::flow::{FindFlow, Flow, FlowPlan, Input, equally_sharp};
use crate::vision::frame::{Frame, FrameView, Keypoint, Mask, Texel};
use crate::vision::matching::{MAX_MATCHES, Match, PairResult};
use crate::vision::{FlowMethod, FlowSettings, verify};
use bytemuck::Zeroable;

/// About this many cells of the image give a match each.
const CELLS: usize = 400;
/// A corner's weaker slope, squared and in grey levels a pixel, is at least this. Noise is less.
const MIN_TEXTURE: f32 = 0.25;
/// A match is as sure as a keypoint of this many pixels of the dense grid.
const SCALE_PX: f32 = 2.0;

/// What optical flow found for a pair.
pub(super) struct Followed {
    pub flow: Flow,
    /// The filters' measurements, and the points in each frame that its matches index.
    pub result: Box<PairResult>,
    pub points: [Vec<Keypoint>; 2],
}

pub(super) struct Follower<M: Methods> {
    setup: Setup<M>,
    solver: Option<M::OpticalFlow>,
}

/// What the filters need of a frame, on the host.
struct OnHost {
    frame: Frame<Cpu>,
    mask: Mask<Cpu>,
}

impl OnHost {
    fn view(&self) -> FrameView<'_, Cpu> {
        FrameView { frame: &self.frame, mask: &self.mask }
    }

    /// The depth of a pixel that is still, and on no outline.
    fn usable_m(&self, at: usize) -> Option<f32> {
        let texel = &self.frame.dense[at];
        (texel.normal != [0; 3] && self.mask.pixels[at] <= 0).then_some(texel.depth_m)
    }
}

impl<M: Methods> Follower<M> {
    pub fn new(setup: &Setup<M>) -> Self {
        Self { setup: setup.clone(), solver: None }
    }

    fn size(&self) -> Size {
        self.setup.layout.grids.dense.size()
    }

    /// On the dense grid of `from`.
    pub fn flow(&mut self, from: &Frame<M>, to: &Frame<M>) -> Result<Flow> {
        let device = &self.setup.device;
        self.solve([&device.download(&from.dense)?, &device.download(&to.dense)?])
    }

    fn solve(&mut self, texels: [&[Texel]; 2]) -> Result<Flow> {
        let (size, Setup { device, settings, .. }) = (self.size(), &self.setup);
        let grey = texels.map(|of| Image::from_fn(size, |x, y| of[y * size.width + x].intensity));
        let images = equally_sharp(grey).map(|grey| grey.map(|grey| [(grey + 0.5) as u8; 3]));
        // A search on the halved grid is as sure, and a quarter of the work.
        let max_search_pixels = settings.flow.max_search_pixels.min(size.area() / 2);
        let settings = FlowSettings { max_search_pixels, ..settings.flow };
        let make =
            || FindFlow::new(device, FlowPlan::new(size, FlowMethod::Both, false, &settings));
        let solver = self.solver.take().map_or_else(make, Ok)?;
        let (input, mut flow) =
            (Input { images: images.each_ref(), initial: None }, Flow::still(size));
        self.solver.insert(solver).run(input, &mut flow)?;
        Ok(flow)
    }

    /// Follows the corners of `source` into `target`, unless either has too few to be worth it.
    pub fn matches(&mut self, source: &Shared<M>, target: &Shared<M>) -> Result<Option<Followed>> {
        let fewest = self.setup.settings.tracking.min_flow_inliers as usize;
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
            let ([u, v], from) = (flow.vectors_px[[x, y]], [x as f32, y as f32]);
            let to = flow.confident[[x, y]].then_some([from[0] + u, from[1] + v])?;
            let depth_m = own.usable_m(y * self.size().width + x)?;
            Some((point(from, depth_m), point(to, self.depth_between(&other, to)?)))
        };
        let most = MAX_MATCHES.min(self.setup.settings.matching.max_matches as usize);
        let found: Vec<_> = corners.iter().filter_map(followed).collect();
        let count = found.len().min(most);
        (own.frame.keypoints, other.frame.keypoints) =
            (0..count).map(|index| found[index * found.len() / count]).unzip();

        let mut result = Box::new(PairResult::zeroed());
        [result.raw, result.unmasked, result.sorted] =
            [found.len(), found.len(), count].map(|count| count as u32);
        for (slot, index) in result.slots.iter_mut().zip(0..) {
            *slot = Match { source: index, target: index, inlier: 0 };
        }
        verify::cpu::measure(&self.setup.verifier(), own.view(), other.view(), &mut result);
        Ok(Some(Followed { flow, result, points: [own.frame.keypoints, other.frame.keypoints] }))
    }

    fn on_host(&self, Shared { frame, mask, .. }: &Shared<M>) -> Result<OnHost> {
        let device = &self.setup.device;
        let frame = Frame {
            keypoints: Vec::new(),
            descriptors: Vec::new(),
            dense: device.download(&frame.dense)?,
            thumbnail: device.download(&frame.thumbnail)?,
            found: Vec::new(),
            exposure: frame.exposure,
        };
        let mask = Mask { pixels: device.download(&mask.pixels)?, keypoints: vec![0; MAX_MATCHES] };
        Ok(OnHost { frame, mask })
    }

    /// The usable pixel of each cell whose brightness varies most in its weaker direction.
    fn corners(&self, of: &OnHost) -> Vec<[usize; 2]> {
        let Size { width, height } = self.size();
        let texture = |[x, y]: [usize; 2]| {
            let (grey, mut sums) = (|at: usize| of.frame.dense[at].intensity, [0.0; 3]);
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

    /// The depth between four usable pixels.
    fn depth_between(&self, of: &OnHost, [x, y]: [f32; 2]) -> Option<f32> {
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

//! The levels and the steps of a run, worked out once for both backends.

use super::{FlowMethod, FlowSettings};
use crate::geometry::Size;
use crate::vision::verify::hash;
use bytemuck::{Pod, Zeroable};

/// No level is made whose shorter side would be under this.
const MIN_SIDE: usize = 10;
/// The search begins this many levels above the one that it ends on.
const SEARCH_LEVELS: usize = 3;
/// A given flow is refined from this level down, so that it may be wrong by some pixels.
const INITIAL_LEVEL: usize = 2;
/// The spacings of the passes that fill holes: outwards to reach their middle, then back.
const FILL_SPACINGS: [i32; 8] = [1, 2, 4, 8, 16, 32, 8, 2];

/// The side of a patch, in samples.
pub const SIDE: usize = 8;
/// The row and column of the sample that lies on the patch's own pixel.
pub const CENTRE: usize = 4;

// The types below have twins in `flow.cuh`.

/// The weight of each sample of a patch, before unlike colours take from it.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Support(pub [u8; SIDE * SIDE]);

/// One round of PatchMatch.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Round {
    /// 1 in a level's first round, before which no cost is known.
    pub fresh: i32,
    /// 1 if the round before was on the coarser level.
    pub shift: i32,
    /// How far off the four neighbours are whose matches are tried.
    pub jump: i32,
    pub seed: u32,
    /// Of the random tries around the best.
    pub radii: [i32; 4],
}

/// A test of whether a match has company among 7x7 samples.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Company {
    pub spacing: i32,
    pub tolerance_px: f32,
    pub fewest: f32,
}

/// A weighted median of 5x5 samples.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Median {
    pub spacing: i32,
    /// 1 to replace only what is less trusted than its surroundings.
    pub fills: i32,
    /// One over the square of the difference in colour at which a sample counts a quarter.
    pub falloff: f32,
}

/// The weights of the energy's terms, and how it is solved.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Weights {
    pub colour: f32,
    pub gradient: f32,
    pub smoothness: f32,
    pub matches: f32,
    pub edge_falloff: f32,
    pub relaxation: f32,
}

/// What is done to one level. Each is a kernel, but for `Relax`, which is two.
#[derive(Debug, Clone, Copy)]
pub enum Step {
    /// The images, from the input.
    Load,
    /// The images, from the finer level's.
    Halve,
    /// The images, from the finest level's at twice its size.
    Double,
    /// The bytes that patches are compared by.
    Describe,
    Search(Round),
    /// The field, from the matches of both directions, which may disagree by so many pixels.
    Check(i32),
    DropLonely(Company),
    Median(Median),
    /// The field, from the coarser level's and a search around that.
    Descend,
    SubPixel,
    /// The field, from the input.
    Given,
    /// Keeps the field as the guide.
    Keep,
    /// The field, from the guide, or else no motion.
    Begin,
    /// The field, from the coarser level's.
    Enlarge,
    /// The weights of smoothness, and if true of the guide.
    Weigh(bool),
    Linearise,
    /// So many iterations.
    Relax(usize),
    /// Sets the field's trust by how little it converges.
    Judge,
}

/// A run on images of one size.
#[derive(Debug, Clone)]
pub(crate) struct FlowPlan {
    /// The levels, finest first, and then the doubled image if there is one.
    pub(super) sizes: Vec<Size>,
    /// Each with its level.
    pub(super) steps: Vec<(usize, Step)>,
    /// The level of the flow that guides the refinement, if any does.
    pub(super) guide: Option<usize>,
    /// Whether the guide's trust is that of matches.
    pub(super) is_matched: bool,
    pub(super) support: Support,
    pub(super) weights: Weights,
}

impl FlowPlan {
    /// `is_given` tells whether DeepFlow alone starts from a given flow.
    pub fn new(size: Size, method: FlowMethod, is_given: bool, settings: &FlowSettings) -> Self {
        let coarser =
            |size: &Size| Some(size.halved()).filter(|s| s.width.min(s.height) >= MIN_SIDE);
        let sizes: Vec<Size> = std::iter::successors(Some(size), coarser).collect();
        let last = sizes.len() - 1;
        let fits = |size: &Size| size.area() <= settings.max_search_pixels;
        let searched = sizes.iter().position(fits).unwrap_or(last);
        let support = |at: usize| {
            let [x, y] = [at % SIDE, at / SIDE].map(|i| i as f32 - CENTRE as f32);
            (settings.patch_contrast as f32 * (1.0 - 0.08 * (x * x + y * y).sqrt())) as u8
        };
        let mut plan = Self {
            sizes,
            steps: vec![(0, Step::Load)],
            guide: None,
            is_matched: method != FlowMethod::DeepFlow,
            support: Support(std::array::from_fn(support)),
            // The errors are summed over three channels, and smoothness over a link's two ends.
            weights: Weights {
                colour: settings.colour_weight / 6.0,
                gradient: settings.gradient_weight / 6.0,
                smoothness: settings.smoothness / 4.0,
                matches: settings.match_weight,
                edge_falloff: 0.5 / settings.edge_contrast,
                relaxation: settings.relaxation,
            },
        };
        let first = match method {
            FlowMethod::DeepFlow if is_given => INITIAL_LEVEL.min(last),
            FlowMethod::DeepFlow => last,
            _ => (searched + SEARCH_LEVELS).min(last),
        };
        plan.sizes.truncate(first + 1);
        plan.steps.extend((1..=first).map(|level| (level, Step::Halve)));
        if plan.is_matched {
            plan.search(first, searched, settings);
        } else if is_given {
            plan.steps.push((0, Step::Given));
            plan.fill(0, settings);
        }
        match method {
            FlowMethod::Both => plan.refine(searched, settings),
            FlowMethod::PatchMatch => plan.descend(searched, settings),
            FlowMethod::DeepFlow => plan.refine(first, settings),
        }
        plan
    }

    pub fn size(&self) -> Size {
        self.sizes[0]
    }

    /// Whether some step at `level` is one that `is_wanted`.
    pub(super) fn has(&self, level: usize, is_wanted: impl Fn(&Step) -> bool) -> bool {
        self.steps.iter().any(|(at, step)| *at == level && is_wanted(step))
    }

    fn search(&mut self, first: usize, last: usize, settings: &FlowSettings) {
        let (rounds, far) = (settings.search_rounds, settings.search_radius_px as i32);
        for level in (last..=first).rev() {
            self.steps.push((level, Step::Describe));
            let Size { width, height } = self.sizes[level];
            let far = far.min(width.max(height).div_ceil(4) as i32);
            for round in 0..rounds {
                let is_settling = level == last && level < first;
                let round = Round {
                    fresh: (round == 0).into(),
                    shift: (round == 0 && level < first).into(),
                    jump: if round == 0 { 4 } else { 1 << ((rounds - 1 - round) % 4) },
                    seed: hash((100 * level + round) as u32),
                    radii: if is_settling { [3, 2, 1, 1] } else { [far, (far / 4).max(1), 2, 1] },
                };
                self.steps.push((level, Step::Search(round)));
            }
        }
        self.steps.push((last, Step::Check(settings.round_trip_px as i32)));
        // The second, wider test finds the islands that are false as a whole.
        for (spacing, tolerance_px, share) in [(1, 2.0, 1.0), (3, 4.0, 0.67)] {
            let fewest = (49.0 * share * settings.min_support).round();
            self.steps.push((last, Step::DropLonely(Company { spacing, tolerance_px, fewest })));
        }
        self.fill(last, settings);
    }

    fn fill(&mut self, level: usize, settings: &FlowSettings) {
        self.steps.extend(FILL_SPACINGS.map(|spacing| (level, median(spacing, 1, settings))));
        self.steps.push((level, Step::Keep));
        self.guide = Some(level);
    }

    fn descend(&mut self, from: usize, settings: &FlowSettings) {
        for level in (0..from).rev() {
            let steps = [Step::Describe, Step::Descend, median(2, 0, settings)];
            self.steps.extend(steps.map(|step| (level, step)));
        }
        let (doubled, Size { width, height }) = (self.sizes.len(), self.size());
        self.sizes.push(Size::new(2 * width, 2 * height));
        self.steps.extend([(doubled, Step::Double), (doubled, Step::Describe)]);
        let steps = [Step::SubPixel, median(3, 0, settings), median(1, 0, settings)];
        self.steps.extend(steps.map(|step| (0, step)));
    }

    fn refine(&mut self, first: usize, settings: &FlowSettings) {
        for level in (0..=first).rev() {
            // At full size the images know better, unless there is no other level.
            let is_guided = self.guide.is_some_and(|guide| level >= guide.max(first.min(1)));
            let mut steps = vec![if level == first { Step::Begin } else { Step::Enlarge }];
            steps.push(Step::Weigh(is_guided));
            for left in (0..settings.warps + level.min(1)).rev() {
                steps.push(Step::Linearise);
                steps.extend(vec![Step::Relax(settings.sor_iterations); settings.reweightings]);
                if left < 2 {
                    steps.extend([Step::Judge, median(2 + left as i32, 0, settings)]);
                }
            }
            self.steps.extend(steps.into_iter().map(|step| (level, step)));
        }
    }
}

fn median(spacing: i32, fills: i32, settings: &FlowSettings) -> Step {
    let falloff = 1.0 / (settings.median_contrast * settings.median_contrast);
    Step::Median(Median { spacing, fills, falloff })
}

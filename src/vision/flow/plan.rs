//! The levels and the steps of a run, planned once for both backends.

use super::{FlowMethod, FlowSettings};
use crate::geometry::Size;
use crate::vision::verify::hash;
use bytemuck::{Pod, Zeroable};
use std::ops::Range;

/// The finest level's floor, found by trial. The next two have an eighth of it each, as halving blurs noise.
const GRADIENT_FLOOR: f32 = 0.5;
/// At full size colours vary more within one surface, so the median allows this many times the contrast.
const FULL_SIZE_CONTRAST: f32 = 3.0;
/// No level is made whose shorter side would be under this.
const MIN_SIDE: usize = 10;
/// The search begins this many levels above the one that it ends on.
const SEARCH_LEVELS: usize = 3;
/// An initial flow is refined from this level down, so it may be wrong by several pixels.
const INITIAL_LEVEL: usize = 2;
/// The sample spacings of the hole-filling passes. They grow to reach the middle of a large hole.
const FILL_SPACINGS: [i32; 8] = [1, 2, 4, 8, 16, 32, 8, 2];

/// The side of a patch, in samples.
pub const PATCH_SIDE: usize = 8;
/// The row and column of the sample that lies on the patch's own pixel.
pub const PATCH_CENTRE: usize = 4;

// The types below have twins in `flow.cuh`.

/// The spatial part of each sample's adaptive support weight. Colour differences are subtracted.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SupportWeights(pub [u8; PATCH_SIDE * PATCH_SIDE]);

/// One round of PatchMatch.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SearchRound {
    /// 1 in a level's first round, before which no cost is known.
    pub starts_level: i32,
    /// 1 if the round before was on the coarser level.
    pub shift: i32,
    /// The distance in pixels to the four neighbours whose matches are propagated.
    pub jump: i32,
    pub seed: u32,
    /// The radii in pixels of the random search around the best match.
    pub radii: [i32; 4],
}

/// A test of whether enough of 7x7 samples around a match agree with it.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct NeighbourTest {
    pub spacing: i32,
    pub tolerance_px: f32,
    pub min_count: f32,
}

/// A weighted median of 5x5 samples.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct MedianFilter {
    pub spacing: i32,
    /// 1 to replace only the vectors that are less confident than their neighbours.
    pub fills_holes: i32,
    /// The inverse square of the colour difference at which a sample has a quarter of its weight.
    pub falloff: f32,
}

/// The weights of the energy's terms, and the relaxation factor of SOR.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct EnergyWeights {
    pub colour: f32,
    pub gradient: f32,
    pub smoothness: f32,
    pub matches: f32,
    pub edge_falloff: f32,
    pub relaxation: f32,
    /// A squared gradient under this, in grey levels per pixel, may be noise.
    pub gradient_floor: f32,
}

/// An operation on one level. Each is one kernel, except `Relax`, which is two.
#[derive(Debug, Clone, Copy)]
pub enum Step {
    /// Loads the input images.
    Load,
    /// Blurs the input images a little, since noise and aliasing mislead their derivatives.
    Soften,
    /// Downsamples the finer level's images.
    Halve,
    /// Upsamples the finest level's images to twice their size.
    Double,
    /// Computes the colour and census bytes that patches are compared by.
    Describe,
    /// Runs one round of PatchMatch in both directions.
    Search(SearchRound),
    /// Sets the field from the matches, with a forward-backward check to this many pixels.
    CrossCheck(i32),
    /// Takes the coarser level's smooth flow wherever no match is clearly better or sharper.
    PreferSmooth,
    DropIsolated(NeighbourTest),
    Median(MedianFilter),
    /// Sets the field from the coarser level's, with a local search.
    UpsampleMatches,
    SubPixel,
    /// Sets the field from the initial flow.
    LoadInitial,
    /// Saves the field as the guide of the refinement.
    SaveGuide,
    /// Sets the field from the guide if true, and otherwise to zero.
    Initialise(bool),
    /// Interpolates the coarser level's field.
    Upsample,
    /// Computes the smoothness weights and, if true, the matching term from the guide.
    Priors(bool),
    /// Warps the second image, and linearises the data terms.
    Linearise,
    /// Renews the robust weights, and runs this many iterations of SOR.
    Relax(usize),
    /// Lowers the field's confidence where its divergence is negative.
    WeighOcclusion,
}

/// The sequence of steps for images of one size.
#[derive(Debug, Clone)]
pub(crate) struct FlowPlan {
    /// The levels, finest first, and then the doubled image if there is one.
    pub(super) sizes: Vec<Size>,
    /// Each step with the index of its level.
    pub(super) steps: Vec<(usize, Step)>,
    /// The steps that find the smooth flow, by DeepFlow alone on the coarse levels. They share no buffer
    /// with the search, which follows them.
    pub(super) smooth_steps: Range<usize>,
    /// The level of the flow that guides the refinement, if any does.
    pub(super) guide: Option<usize>,
    /// Whether the guide comes from PatchMatch rather than from an initial flow.
    pub(super) is_matched: bool,
    pub(super) support: SupportWeights,
    weights: EnergyWeights,
}

impl FlowPlan {
    /// `has_initial` tells whether DeepFlow alone starts from an initial flow.
    pub fn new(size: Size, method: FlowMethod, has_initial: bool, settings: &FlowSettings) -> Self {
        let coarser =
            |size: &Size| Some(size.halved()).filter(|s| s.width.min(s.height) >= MIN_SIDE);
        let sizes: Vec<Size> = std::iter::successors(Some(size), coarser).collect();
        let last = sizes.len() - 1;
        let fits = |size: &Size| size.area() <= settings.max_search_pixels;
        let searched = sizes.iter().position(fits).unwrap_or(last);
        let support = |at: usize| {
            let [x, y] = [at % PATCH_SIDE, at / PATCH_SIDE].map(|i| i as f32 - PATCH_CENTRE as f32);
            (settings.patch_contrast as f32 * (1.0 - 0.08 * (x * x + y * y).sqrt())) as u8
        };
        let mut plan = Self {
            sizes,
            steps: vec![(0, Step::Load)],
            smooth_steps: 0..0,
            guide: None,
            is_matched: method != FlowMethod::DeepFlow,
            support: SupportWeights(std::array::from_fn(support)),
            // The data terms are summed over three channels, and smoothness over a link's two ends.
            weights: EnergyWeights {
                colour: settings.colour_weight / 6.0,
                gradient: settings.gradient_weight / 6.0,
                smoothness: settings.smoothness / 4.0,
                matches: settings.match_weight,
                edge_falloff: 0.5 / settings.edge_contrast,
                relaxation: settings.relaxation,
                gradient_floor: GRADIENT_FLOOR,
            },
        };
        let first = match method {
            FlowMethod::DeepFlow if has_initial => INITIAL_LEVEL.min(last),
            FlowMethod::DeepFlow => last,
            _ => (searched + SEARCH_LEVELS).min(last),
        };
        let is_smoothed = method == FlowMethod::Both && searched < last;
        let coarsest = if is_smoothed { last } else { first };
        plan.sizes.truncate(coarsest + 1);
        plan.steps.extend((1..=coarsest).map(|level| (level, Step::Halve)));
        if is_smoothed {
            plan.find_smooth_flow(searched + 1, settings);
        }
        if plan.is_matched {
            plan.search(first, searched, settings);
        } else if has_initial {
            plan.steps.push((0, Step::LoadInitial));
            plan.fill(0, settings);
        }
        match method {
            FlowMethod::Both => plan.refine(searched, settings),
            FlowMethod::PatchMatch => plan.upsample_matches(searched, settings),
            FlowMethod::DeepFlow => plan.refine(first, settings),
        }
        plan
    }

    /// For a caller that has a smooth estimate of its own, and wants every match that contradicts one.
    pub fn without_smooth_flow(mut self) -> Self {
        self.steps.drain(std::mem::take(&mut self.smooth_steps));
        self.steps.retain(|own| !matches!(own.1, Step::PreferSmooth));
        self
    }

    pub fn size(&self) -> Size {
        self.sizes[0]
    }

    /// The smooth flow ignores edges, or each window of a front would be free to slip by itself.
    pub(super) fn weights_at(&self, level: usize) -> EnergyWeights {
        let is_smooth = self.steps[self.smooth_steps.clone()].iter().any(|own| own.0 == level);
        EnergyWeights {
            edge_falloff: if is_smooth { 0.0 } else { self.weights.edge_falloff },
            gradient_floor: self.weights.gradient_floor / 8f32.powi(level.min(2) as i32),
            ..self.weights
        }
    }

    /// Whether any step at `level` satisfies `is_wanted`.
    pub(super) fn has(&self, level: usize, is_wanted: impl Fn(&Step) -> bool) -> bool {
        self.steps.iter().any(|(at, step)| *at == level && is_wanted(step))
    }

    fn search(&mut self, first: usize, last: usize, settings: &FlowSettings) {
        let rounds = settings.search_rounds;
        for level in (last..=first).rev() {
            self.steps.push((level, Step::Describe));
            let Size { width, height } = self.sizes[level];
            let far = (settings.search_radius_px as i32).min(width.max(height).div_ceil(4) as i32);
            for round in 0..rounds {
                let is_local = level == last && level < first;
                let round = SearchRound {
                    starts_level: (round == 0).into(),
                    shift: (round == 0 && level < first).into(),
                    jump: if round == 0 { 4 } else { 1 << ((rounds - 1 - round) % 4) },
                    seed: hash((100 * level + round) as u32),
                    radii: if is_local { [3, 2, 1, 1] } else { [far, (far / 4).max(1), 2, 1] },
                };
                self.steps.push((level, Step::Search(round)));
            }
        }
        self.steps.push((last, Step::CrossCheck(settings.round_trip_px as i32)));
        if !self.smooth_steps.is_empty() {
            self.steps.push((last, Step::PreferSmooth));
        }
        // The second, wider test removes small regions that agree on a wrong match.
        for (spacing, tolerance_px, share) in [(1, 2.0, 1.0), (3, 4.0, 0.67)] {
            let min_count = (49.0 * share * settings.min_support).round();
            self.steps.push((
                last,
                Step::DropIsolated(NeighbourTest { spacing, tolerance_px, min_count }),
            ));
        }
        self.fill(last, settings);
    }

    fn fill(&mut self, level: usize, settings: &FlowSettings) {
        self.steps.extend(
            FILL_SPACINGS.map(|spacing| (level, median(spacing, 1, settings.median_contrast))),
        );
        self.steps.push((level, Step::SaveGuide));
        self.guide = Some(level);
    }

    fn upsample_matches(&mut self, from: usize, settings: &FlowSettings) {
        for level in (0..from).rev() {
            let steps =
                [Step::Describe, Step::UpsampleMatches, median(2, 0, settings.median_contrast)];
            self.steps.extend(steps.map(|step| (level, step)));
        }
        let doubled = self.sizes.len();
        let Size { width, height } = self.size();
        self.sizes.push(Size::new(2 * width, 2 * height));
        self.steps.extend([(doubled, Step::Double), (doubled, Step::Describe)]);
        let steps = [
            Step::SubPixel,
            median(3, 0, settings.median_contrast),
            median(1, 0, settings.median_contrast),
        ];
        self.steps.extend(steps.map(|step| (0, step)));
    }

    /// DeepFlow without matches, from the coarsest level to `finest`.
    fn find_smooth_flow(&mut self, finest: usize, settings: &FlowSettings) {
        let (begin, coarsest) = (self.steps.len(), self.sizes.len() - 1);
        for level in (finest..=coarsest).rev() {
            let start = if level == coarsest { Step::Initialise(false) } else { Step::Upsample };
            let mut steps = vec![start, Step::Priors(false)];
            steps.extend(warps(settings.warps, settings.median_contrast, settings));
            self.steps.extend(steps.into_iter().map(|step| (level, step)));
        }
        self.smooth_steps = begin..self.steps.len();
    }

    fn refine(&mut self, first: usize, settings: &FlowSettings) {
        for level in (0..=first).rev() {
            // The finest level has no matching term, unless it is the only level.
            let is_guided = self.guide.is_some_and(|guide| level >= guide.max(first.min(1)));
            let start = if level == first {
                Step::Initialise(self.guide.is_some())
            } else {
                Step::Upsample
            };
            let mut steps = Vec::from_iter((level == 0).then_some(Step::Soften));
            steps.extend([start, Step::Priors(is_guided)]);
            let contrast =
                settings.median_contrast * if level == 0 { FULL_SIZE_CONTRAST } else { 1.0 };
            steps.extend(warps(settings.warps + level.min(1), contrast, settings));
            self.steps.extend(steps.into_iter().map(|step| (level, step)));
        }
    }
}

/// Refines a level's field so many times, and ends with a median that allows this `contrast`.
fn warps(count: usize, contrast: f32, settings: &FlowSettings) -> Vec<Step> {
    let mut warp = vec![Step::Linearise];
    warp.extend(vec![Step::Relax(settings.sor_iterations); settings.reweightings]);
    [warp.repeat(count), vec![Step::WeighOcclusion, median(2, 0, contrast)]].concat()
}

fn median(spacing: i32, fills_holes: i32, contrast: f32) -> Step {
    let falloff = 1.0 / (contrast * contrast);
    Step::Median(MedianFilter { spacing, fills_holes, falloff })
}

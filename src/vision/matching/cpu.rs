//! Matching on the CPU, with one thread for each pair.

use super::dots::{self, BLOCKS, Block, TARGETS};
use super::strip::Strips;
use super::{
    INDEX_BITS, INDEX_MASK, Match, MatchPairs, MatchSettings, NearestTwo, PairResult,
    QUERY_KEYPOINTS, UNMASKED_BIT, index_of, key,
};
use crate::geometry::Rigid;
use crate::util::parallel;
use crate::vision::device::{Cpu, Result};
use crate::vision::frame::{Descriptor, Frame, FrameView, IGNORED, Layout, MAX_KEYPOINTS};
use crate::vision::simd::*;
use crate::vision::verify::{self, Verifier};
use bytemuck::Zeroable;
use fearless_simd::u32x16;
use std::cmp::Reverse;
use std::ops::Range;

pub(crate) struct CpuMatcher {
    settings: MatchSettings,
    verifier: Verifier,
    sources: Vec<[Block; BLOCKS]>,
    results: Vec<PairResult>,
    scores: Vec<u32>,
}

impl MatchPairs<Cpu> for CpuMatcher {
    fn new(
        _: &Cpu,
        _: &Layout,
        capacity: usize,
        settings: &MatchSettings,
        verifier: &Verifier,
    ) -> Result<Self> {
        Ok(Self {
            settings: *settings,
            verifier: *verifier,
            sources: Vec::with_capacity(MAX_KEYPOINTS / (LANES * BLOCKS)),
            results: vec![PairResult::zeroed(); capacity],
            scores: vec![0; capacity],
        })
    }

    fn run(
        &mut self,
        source: FrameView<'_, Cpu>,
        targets: &[FrameView<'_, Cpu>],
    ) -> Result<&[PairResult]> {
        self.run_near(source, targets, &[])
    }

    fn run_near(
        &mut self,
        source: FrameView<'_, Cpu>,
        targets: &[FrameView<'_, Cpu>],
        expected: &[Option<Rigid>],
    ) -> Result<&[PairResult]> {
        let Self { settings, verifier, sources, results, .. } = self;
        dots::interleave(descriptors(source.frame).iter(), sources);
        let pairs = results.iter_mut().zip(targets).enumerate();
        parallel::for_each(pairs, 1, |(index, (result, &target))| {
            let mut measure = |search: &NeighbourSearch, order: Option<&Strips>| {
                sort_matches(search, order, [source, target], settings, result);
                verify::cpu::measure(verifier, source, target, result);
                order.is_some_and(|strips| strips.have_held(&target.frame.found, result))
            };
            if let Some(Some(target_from_source)) = expected.get(index) {
                let keypoints = [source, target].map(|view| &view.frame.found[..]);
                let strips = Strips::new(&verifier.grids.full, keypoints, target_from_source);
                if measure(
                    &NeighbourSearch::within(&strips, source.frame, target.frame),
                    Some(&strips),
                ) {
                    return;
                }
            }
            measure(
                &NeighbourSearch::new::<true>(sources, descriptors(target.frame), |_| {
                    0..sources.len()
                }),
                None,
            );
        });
        Ok(&results[..targets.len()])
    }

    fn score_places(&mut self, source: &Frame<Cpu>, targets: &[&Frame<Cpu>]) -> Result<&[u32]> {
        let Self { settings, sources, scores, .. } = self;
        let queries = source.found.len().min(QUERY_KEYPOINTS);
        dots::interleave(source.descriptors[..queries].iter(), sources);
        parallel::for_each(scores.iter_mut().zip(targets), 2, |(scores, target)| {
            let search =
                NeighbourSearch::new::<false>(sources, descriptors(target), |_| 0..sources.len());
            *scores = (0..queries)
                .filter(|&query| search.of_source(query).passes_ratio_test(settings))
                .count() as u32;
        });
        Ok(&scores[..targets.len()])
    }
}

fn descriptors(frame: &Frame<Cpu>) -> &[Descriptor] {
    &frame.descriptors[..frame.found.len()]
}

/// The two nearest neighbours of each source descriptor and of each target descriptor.
struct NeighbourSearch {
    /// For each block of sources, the best keys and then the second best.
    sources: [[[u32; LANES]; 2]; MAX_KEYPOINTS / LANES],
    targets: [NearestTwo; MAX_KEYPOINTS],
}

impl NeighbourSearch {
    /// Its indices are places in the order of the `strips`.
    fn within(strips: &Strips, source: &Frame<Cpu>, target: &Frame<Cpu>) -> Self {
        let mut sources = Vec::new();
        dots::interleave(
            strips.sources.iter().map(|&at| &source.descriptors[usize::from(at)]),
            &mut sources,
        );
        let targets =
            Vec::from_iter(strips.targets.iter().map(|&at| target.descriptors[usize::from(at)]));
        Self::new::<true>(&sources, &targets, |places| {
            let near = strips.sources_near(&target.found, places);
            near.start / (LANES * BLOCKS)..near.end.div_ceil(LANES * BLOCKS)
        })
    }

    /// `near` gives the `sources` with which a few `targets` are compared. Padding has a dot product
    /// of 0, which is too far to match.
    fn new<const BOTH_WAYS: bool>(
        sources: &[[Block; BLOCKS]],
        targets: &[Descriptor],
        near: impl Fn(Range<usize>) -> Range<usize>,
    ) -> Self {
        let mut search = Self { sources: Zeroable::zeroed(), targets: Zeroable::zeroed() };
        on_simd!(simd => for (first, group) in (0..).step_by(TARGETS).zip(targets.chunks(TARGETS)) {
            let near = near(first..first + group.len());
            first_or!(let group: &[_; TARGETS] = group, [0; 128]);
            // A keyframe that is only being scored is rarely in the cache.
            targets.iter().skip(first + 4 * TARGETS).take(TARGETS).for_each(prefetch);
            search.compare::<_, BOTH_WAYS>(simd, &sources[near.clone()], group, [near.start, first]);
        });
        search
    }

    /// Ranking uses other execution units than multiplying, so interleaving the two makes it cheap.
    #[inline(always)]
    fn compare<S: Simd, const BOTH_WAYS: bool>(
        &mut self,
        simd: S,
        sources: &[[Block; BLOCKS]],
        targets: &[Descriptor; TARGETS],
        [first_group, first]: [usize; 2],
    ) {
        let mut of_targets = [LaneNearestTwo([u32x16::splat(simd, 0); 2]); TARGETS];
        let mut source_keys = INDEX_MASK - simd.iota(first_group * LANES * BLOCKS).cast_unsigned();
        for (blocks, kept) in
            sources.iter().zip(&mut self.sources.as_chunks_mut::<BLOCKS>().0[first_group..])
        {
            let tile = dots::multiply(simd, blocks, targets);
            for (block, kept) in kept.iter_mut().enumerate() {
                let mut of_sources = LaneNearestTwo([
                    u32x16::load_array(simd, kept[0]),
                    u32x16::load_array(simd, kept[1]),
                ]);
                for target in 0..TARGETS {
                    let dots = tile[target][block].cast_unsigned() << INDEX_BITS;
                    of_sources.insert(dots | key(0, (first + target) as u32));
                    if BOTH_WAYS {
                        of_targets[target].insert(dots | source_keys);
                    }
                }
                let [best, second] = of_sources.0;
                *kept = [best.to_array(), second.to_array()];
                source_keys -= LANES as u32;
            }
        }
        if BOTH_WAYS {
            for (nearest, ranking) in self.targets[first..].iter_mut().zip(of_targets) {
                *nearest = ranking.merged();
            }
        }
    }

    fn of_source(&self, index: usize) -> NearestTwo {
        let [best, second] = self.sources[index / LANES].each_ref().map(|keys| keys[index % LANES]);
        NearestTwo { best, second }
    }
}

/// A [`NearestTwo`] in each lane.
#[derive(Clone, Copy)]
struct LaneNearestTwo<S: Simd>([u32x16<S>; 2]);

impl<S: Simd> LaneNearestTwo<S> {
    #[inline(always)]
    fn insert(&mut self, keys: u32x16<S>) {
        let [best, second] = self.0;
        self.0 = [best.max(keys), second.max(best.min(keys))];
    }

    #[inline(always)]
    fn merged(self) -> NearestTwo {
        let [bests, seconds] = self.0;
        let best = bests.reduce_max();
        NearestTwo { best, second: bests.simd_eq(best).select(seconds, bests).reduce_max() }
    }
}

/// Lists the mutual matches that pass the ratio test: the unmasked ones first, and each kind nearest
/// first.
fn sort_matches(
    search: &NeighbourSearch,
    order: Option<&Strips>,
    [source, target]: [FrameView<'_, Cpu>; 2],
    settings: &MatchSettings,
    result: &mut PairResult,
) {
    let mut keys = [0; MAX_KEYPOINTS];
    let mut raw = 0;
    result.unmasked = 0;
    let keypoints = |index: usize, partner: usize| match order {
        Some(strips) => {
            Match { source: strips.sources[index], target: strips.targets[partner], inlier: 0 }
        }
        None => Match { source: index as u16, target: partner as u16, inlier: 0 },
    };
    for index in 0..order.map_or(source.frame.found.len(), |strips| strips.sources.len()) {
        let forward = search.of_source(index);
        let partner = index_of(forward.best);
        let backward = search.targets[partner];
        if forward.passes_ratio_test(settings)
            && backward.passes_ratio_test(settings)
            && index_of(backward.best) == index
        {
            let found = keypoints(index, partner);
            let odds = source.mask.keypoints[usize::from(found.source)]
                .max(target.mask.keypoints[usize::from(found.target)]);
            keys[raw] = backward.best | if odds <= 0 { UNMASKED_BIT } else { 0 };
            raw += usize::from(odds != IGNORED);
            result.unmasked += u32::from(odds <= 0);
        }
    }
    keys[..raw].sort_unstable_by_key(|&key| Reverse(key));
    result.raw = raw as u32;
    result.sorted = result.unmasked.min(settings.max_matches);
    for (slot, &key) in result.slots.iter_mut().zip(&keys[..raw]) {
        let partner = index_of(search.of_source(index_of(key)).best);
        *slot = keypoints(index_of(key), partner);
    }
}

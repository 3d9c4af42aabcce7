//! Matching on the CPU, with one thread for each pair.

use super::dots::{self, BLOCKS, SourceGroup, TARGETS, TargetGroup};
use super::size_order::SizeOrder;
use super::{
    INDEX_BITS, INDEX_MASK, Match, MatchPairs, MatchSettings, NearestTwo, PairResult,
    QUERY_KEYPOINTS, UNMASKED_BIT, index_of, key,
};
use crate::util::parallel;
use crate::vision::device::{Cpu, Result};
use crate::vision::frame::{
    Descriptor, Frame, FrameView, Grids, IGNORED, Keypoint, Layout, MAX_KEYPOINTS,
};
use crate::vision::simd::*;
use crate::vision::verify::{self, Verifier};
use bytemuck::Zeroable;
use fearless_simd::u32x16;
use std::cmp::Reverse;

/// Blur and noise change a keypoint's scale. So a search by size stands only if the first pair, which in
/// tracking is the one with the frame before, has this many inliers.
const AMPLE_INLIERS: u32 = 100;

pub(crate) struct CpuMatcher {
    settings: MatchSettings,
    verifier: Verifier,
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
            results: vec![PairResult::zeroed(); capacity],
            scores: vec![0; capacity],
        })
    }

    fn run(
        &mut self,
        source: FrameView<'_, Cpu>,
        targets: &[FrameView<'_, Cpu>],
    ) -> Result<&[PairResult]> {
        Ok(self.match_pairs(source, targets, |_| false))
    }

    fn run_by_size(
        &mut self,
        source: FrameView<'_, Cpu>,
        targets: &[FrameView<'_, Cpu>],
    ) -> Result<&[PairResult]> {
        let grids = self.verifier.grids;
        let by_size = self
            .match_pairs(source, targets, |target| both_have_depth(&grids, source.frame, target));
        if by_size.first().is_some_and(|first| first.rigid.inliers < AMPLE_INLIERS) {
            return self.run(source, targets);
        }
        Ok(&self.results[..targets.len()])
    }

    fn score_places(&mut self, source: &Frame<Cpu>, targets: &[&Frame<Cpu>]) -> Result<&[u32]> {
        let Self { settings, scores, .. } = self;
        let queries = &source.found[..source.found.len().min(QUERY_KEYPOINTS)];
        let sources = Sources::new(queries, &source.descriptors, false);
        parallel::for_each(scores.iter_mut().zip(targets), 2, |(score, target)| {
            let order = SizeOrder::new(&target.found, &target.descriptors, false);
            let search = NeighbourSearch::new::<false>(&sources, &order, &target.descriptors);
            *score = (0..queries.len())
                .filter(|&query| search.of_source(query).passes_ratio_test(settings))
                .count() as u32;
        });
        Ok(&scores[..targets.len()])
    }
}

impl CpuMatcher {
    fn match_pairs(
        &mut self,
        source: FrameView<'_, Cpu>,
        targets: &[FrameView<'_, Cpu>],
        is_by_size: impl Fn(&Frame<Cpu>) -> bool + Sync,
    ) -> &[PairResult] {
        let Self { settings, verifier, results, .. } = self;
        let sources = [false, true].map(|by_size| {
            let is_needed = targets.iter().any(|target| is_by_size(target.frame) == by_size);
            let keypoints = if is_needed { &source.frame.found[..] } else { &[] };
            Sources::new(keypoints, &source.frame.descriptors, by_size)
        });
        parallel::for_each(results.iter_mut().zip(targets), 1, |(result, &target)| {
            let by_size = is_by_size(target.frame);
            let (sources, order) = (
                &sources[usize::from(by_size)],
                SizeOrder::new(&target.frame.found, &target.frame.descriptors, by_size),
            );
            let search = NeighbourSearch::new::<true>(sources, &order, &target.frame.descriptors);
            sort_matches(&search, [&sources.order, &order], [source, target], settings, result);
            verify::cpu::measure(verifier, source, target, result);
        });
        &results[..targets.len()]
    }
}

fn both_have_depth(grids: &Grids, source: &Frame<Cpu>, target: &Frame<Cpu>) -> bool {
    source.exposure.has_depth(grids) && target.exposure.has_depth(grids)
}

/// The source's descriptors, interleaved in their order.
struct Sources {
    order: SizeOrder,
    groups: Vec<SourceGroup>,
}

impl Sources {
    fn new(keypoints: &[Keypoint], descriptors: &[Descriptor], by_size: bool) -> Self {
        let order = SizeOrder::new(keypoints, descriptors, by_size);
        let in_order = (0..order.len()).map(|place| &descriptors[order.keypoint(place)]);
        Self { groups: on_simd!(simd => dots::interleave(simd, in_order)), order }
    }
}

/// The two nearest neighbours of each source descriptor and of each target descriptor, by their places.
struct NeighbourSearch {
    /// For each block of sources, the best keys and then the second best.
    sources: [[[u32; LANES]; 2]; MAX_KEYPOINTS / LANES],
    targets: [NearestTwo; MAX_KEYPOINTS],
}

impl NeighbourSearch {
    /// Padding has a dot product of 0, which is too far to match.
    fn new<const BOTH_WAYS: bool>(
        sources: &Sources,
        order: &SizeOrder,
        targets: &[Descriptor],
    ) -> Self {
        let mut search = Self { sources: Zeroable::zeroed(), targets: Zeroable::zeroed() };
        let mut alike = 0..0;
        on_simd!(simd => for first in (0..order.len()).step_by(TARGETS) {
            let places = first..(first + TARGETS).min(order.len());
            let mut group = [&[0; 128]; TARGETS];
            for place in places.clone() {
                group[place - first] = &targets[order.keypoint(place)];
                // A keyframe is rarely in the cache.
                prefetch(&targets[order.keypoint((place + 2 * TARGETS).min(order.len() - 1))]);
            }
            // Whole blocks are compared, so some keypoints of other sizes take part too.
            sources.order.advance(&mut alike, order, places);
            let near = alike.start / (LANES * BLOCKS)..alike.end.div_ceil(LANES * BLOCKS);
            search.compare::<_, BOTH_WAYS>(simd, &sources.groups[near.clone()], TargetGroup::new(simd, group), [near.start, first]);
        });
        search
    }

    /// Ranking uses other execution units than multiplying, so interleaving the two makes it cheap.
    #[inline(always)]
    fn compare<S: Simd, const BOTH_WAYS: bool>(
        &mut self,
        simd: S,
        sources: &[SourceGroup],
        targets: TargetGroup<'_>,
        [first_group, first]: [usize; 2],
    ) {
        let mut of_targets = [LaneNearestTwo([u32x16::splat(simd, 0); 2]); TARGETS];
        let mut source_keys = INDEX_MASK - simd.iota(first_group * LANES * BLOCKS).cast_unsigned();
        for (group, kept) in
            sources.iter().zip(&mut self.sources.as_chunks_mut::<BLOCKS>().0[first_group..])
        {
            let tile = dots::multiply(simd, group, targets);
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
    [sources, targets]: [&SizeOrder; 2],
    [source, target]: [FrameView<'_, Cpu>; 2],
    settings: &MatchSettings,
    result: &mut PairResult,
) {
    let mut keys = [0; MAX_KEYPOINTS];
    let mut raw = 0;
    result.unmasked = 0;
    let keypoints = |index: usize, partner: usize| Match {
        source: sources.keypoint(index) as u16,
        target: targets.keypoint(partner) as u16,
        inlier: 0,
    };
    for index in 0..sources.len() {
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

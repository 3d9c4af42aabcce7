//! Matching on the CPU, with one thread for each pair.

use super::dots::{self, BLOCKS, Block, TARGETS};
use super::{
    INDEX_BITS, INDEX_MASK, Match, MatchPairs, MatchSettings, NearestTwo, PairResult,
    QUERY_KEYPOINTS, UNMASKED_BIT, index_of, key,
};
use crate::vision::device::{Cpu, Result};
use crate::vision::frame::{Descriptor, Frame, FrameView, IGNORED, Layout, MAX_KEYPOINTS};
use crate::vision::simd::*;
use crate::vision::verify::{self, Verifier};
use bytemuck::Zeroable;
use fearless_simd::u32x16;
use rayon::prelude::*;
use std::cmp::Reverse;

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
        let Self { settings, verifier, sources, results, .. } = self;
        dots::interleave(descriptors(source.frame), sources);
        results.par_iter_mut().zip(targets).for_each(|(result, &target)| {
            let search = NeighbourSearch::new::<true>(sources, descriptors(target.frame));
            sort_matches(&search, source, target, settings, result);
            verify::cpu::measure(verifier, source, target, result);
        });
        Ok(&results[..targets.len()])
    }

    fn score_places(&mut self, source: &Frame<Cpu>, targets: &[&Frame<Cpu>]) -> Result<&[u32]> {
        let Self { settings, sources, scores, .. } = self;
        let queries = source.found.len().min(QUERY_KEYPOINTS);
        dots::interleave(&source.descriptors[..queries], sources);
        scores.par_iter_mut().zip(targets).with_min_len(2).for_each(|(scores, target)| {
            let search = NeighbourSearch::new::<false>(sources, descriptors(target));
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
    /// Padding has a dot product of 0, which is too far to match.
    fn new<const BOTH_WAYS: bool>(sources: &[[Block; BLOCKS]], targets: &[Descriptor]) -> Self {
        let mut search = Self { sources: Zeroable::zeroed(), targets: Zeroable::zeroed() };
        on_simd!(simd => for (first, group) in (0..).step_by(TARGETS).zip(targets.chunks(TARGETS)) {
            first_or!(let group: &[_; TARGETS] = group, [0; 128]);
            // A keyframe that is only being scored is rarely in the cache.
            targets.iter().skip(first + 4 * TARGETS).take(TARGETS).for_each(prefetch);
            search.compare::<_, BOTH_WAYS>(simd, sources, group, first);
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
        first: usize,
    ) {
        let mut of_targets = [LaneNearestTwo([u32x16::splat(simd, 0); 2]); TARGETS];
        let mut source_keys = INDEX_MASK - simd.iota(0).cast_unsigned();
        for (blocks, kept) in sources.iter().zip(self.sources.as_chunks_mut::<BLOCKS>().0) {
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
    source: FrameView<'_, Cpu>,
    target: FrameView<'_, Cpu>,
    settings: &MatchSettings,
    result: &mut PairResult,
) {
    let mut keys = [0; MAX_KEYPOINTS];
    let mut raw = 0;
    result.unmasked = 0;
    for index in 0..source.frame.found.len() {
        let forward = search.of_source(index);
        let partner = index_of(forward.best);
        let backward = search.targets[partner];
        if forward.passes_ratio_test(settings)
            && backward.passes_ratio_test(settings)
            && index_of(backward.best) == index
        {
            let odds = source.mask.keypoints[index].max(target.mask.keypoints[partner]);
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
        *slot = Match { source: index_of(key) as u16, target: partner as u16, inlier: 0 };
    }
}

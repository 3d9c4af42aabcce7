//! Matching on the CPU, a pair to a thread.

use super::dots::{self, BLOCKS, Block, LANES, Multiply, TARGETS, Tile};
use super::{Match, MatchPairs, MatchSettings, Nearest, PairResult, VOTERS, index_of, key};
use crate::vision::device::{Cpu, Result, vectorised};
use crate::vision::frame::{Descriptor, Frame, Layout, MAX_KEYPOINTS, View};
use crate::vision::verify::{self, Verifier};
use bytemuck::Zeroable;
use rayon::prelude::*;
use std::cmp::Reverse;

const GROUP: usize = LANES * BLOCKS;

pub(crate) struct CpuMatcher {
    settings: MatchSettings,
    verifier: Verifier,
    multiply: Multiply,
    sources: Vec<[Block; BLOCKS]>,
    results: Vec<PairResult>,
    votes: Vec<u32>,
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
            multiply: dots::available()[0],
            sources: Vec::with_capacity(MAX_KEYPOINTS / GROUP),
            results: vec![PairResult::zeroed(); capacity],
            votes: vec![0; capacity],
        })
    }

    fn run(&mut self, source: View<'_, Cpu>, targets: &[View<'_, Cpu>]) -> Result<&[PairResult]> {
        let Self { settings, verifier, multiply, sources, results, .. } = self;
        dots::interleave(descriptors(source.frame), sources);
        results.par_iter_mut().zip(targets).for_each(|(result, &target)| {
            let mut search = Search::new();
            compare(*multiply, sources, descriptors(target.frame), true, &mut search);
            sort_matches(&search, source, target, settings, result);
            verify::cpu::measure(verifier, source, target, result);
        });
        Ok(&results[..targets.len()])
    }

    fn vote(&mut self, source: &Frame<Cpu>, targets: &[&Frame<Cpu>]) -> Result<&[u32]> {
        let Self { settings, multiply, sources, votes, .. } = self;
        let voters = source.found.len().min(VOTERS);
        dots::interleave(&source.descriptors[..voters], sources);
        votes.par_iter_mut().zip(targets).with_min_len(8).for_each(|(votes, target)| {
            let mut search = Search::new();
            compare(*multiply, sources, descriptors(target), false, &mut search);
            *votes = (0..voters)
                .filter(|&voter| search.of_source(voter).is_distinct(settings))
                .count() as u32;
        });
        Ok(&votes[..targets.len()])
    }
}

fn descriptors(frame: &Frame<Cpu>) -> &[Descriptor] {
    &frame.descriptors[..frame.found.len()]
}

/// The nearest two of each source and of each target.
struct Search {
    sources: [Lanes; MAX_KEYPOINTS / GROUP],
    targets: [Nearest; MAX_KEYPOINTS],
}

impl Search {
    fn new() -> Self {
        Self { sources: [Lanes::EMPTY; _], targets: [Nearest::default(); _] }
    }

    fn of_source(&self, index: usize) -> Nearest {
        let lanes = &self.sources[index / GROUP];
        Nearest { best: lanes.best[index % GROUP], second: lanes.second[index % GROUP] }
    }
}

/// A [`Nearest`] in each vector lane.
#[derive(Clone, Copy)]
struct Lanes {
    best: [u32; GROUP],
    second: [u32; GROUP],
}

impl Lanes {
    const EMPTY: Self = Self { best: [0; GROUP], second: [0; GROUP] };

    #[inline(always)]
    fn offer(&mut self, key_in: impl Fn(usize) -> u32) {
        for lane in 0..GROUP {
            let key = key_in(lane);
            self.second[lane] = self.second[lane].max(self.best[lane].min(key));
            self.best[lane] = self.best[lane].max(key);
        }
    }

    #[inline(always)]
    fn merged(&self) -> Nearest {
        let best = self.best.iter().fold(0, |most, &key| most.max(key));
        let others = (0..GROUP)
            .map(|lane| if self.best[lane] == best { self.second[lane] } else { self.best[lane] });
        Nearest { best, second: others.fold(0, u32::max) }
    }
}

vectorised! {
    /// Padding has a dot product of 0, which is too far to match.
    fn compare(multiply: Multiply, sources: &[[Block; BLOCKS]], targets: &[Descriptor], both_ways: bool, search: &mut Search) {
        let mut tiles: [Tile; MAX_KEYPOINTS / GROUP] = Zeroable::zeroed();
        let tiles = &mut tiles[..sources.len()];
        for (first, group) in (0..).step_by(TARGETS).zip(targets.chunks(TARGETS)) {
            let mut padded = [[0; 128]; TARGETS];
            padded[..group.len()].copy_from_slice(group);
            multiply(sources, &padded, tiles);
            for (tile, of_sources) in tiles.iter().zip(&mut search.sources) {
                for (target, dots) in (first..).zip(tile) {
                    of_sources.offer(|lane| key(dots.as_flattened()[lane], target));
                }
            }
            for row in (0..TARGETS).filter(|_| both_ways) {
                let mut of_target = Lanes::EMPTY;
                for (source, tile) in (0..).step_by(GROUP).zip(&*tiles) {
                    of_target.offer(|lane| key(tile[row].as_flattened()[lane], source + lane as u32));
                }
                search.targets[first as usize + row] = of_target.merged();
            }
        }
    }
}

fn sort_matches(
    search: &Search,
    source: View<'_, Cpu>,
    target: View<'_, Cpu>,
    settings: &MatchSettings,
    result: &mut PairResult,
) {
    let (mut keys, mut unmasked) = ([0; MAX_KEYPOINTS], 0);
    result.raw = 0;
    for index in 0..source.frame.found.len() {
        let forward = search.of_source(index);
        let partner = index_of(forward.best);
        let backward = search.targets[partner];
        if forward.is_distinct(settings)
            && backward.is_distinct(settings)
            && index_of(backward.best) == index
        {
            result.raw += 1;
            if source.mask.keypoints[index] <= 0 && target.mask.keypoints[partner] <= 0 {
                keys[unmasked] = backward.best;
                unmasked += 1;
            }
        }
    }
    keys[..unmasked].sort_unstable_by_key(|&key| Reverse(key));
    result.unmasked = unmasked as u32;
    result.sorted = result.unmasked.min(settings.max_matches);
    for (slot, &key) in result.slots.iter_mut().zip(&keys[..result.sorted as usize]) {
        let partner = index_of(search.of_source(index_of(key)).best);
        *slot = Match { source: index_of(key) as u16, target: partner as u16, inlier: 0 };
    }
}

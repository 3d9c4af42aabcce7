//! Matching on the GPU: descriptors go through the tensor cores, and all pairs share each launch.

use super::{MatchPairs, MatchSettings, Nearest, PairResult, VOTERS};
use crate::gpu::{DeviceArray, Gpu, Graphs, Kernel, Launch, Mirror, Pinned, Stream, args, fatbin};
use crate::vision::device::Result;
use crate::vision::frame::{Frame, Layout, View, ViewPtrs};
use crate::vision::verify::{Verifier, cuda::VerifyKernels};

/// As in `matching.cu`.
const ROWS_PER_WARP: usize = 64;
const NEAREST_WARPS: usize = 16;
const SORT_THREADS: usize = 1024;

/// The launch of `find_nearest` whose warps split the columns most while all its blocks run at once.
fn search(rows: usize, pairs: usize, ways: usize, multiprocessors: usize) -> Launch {
    let shape = |splits: usize, groups: usize| Launch {
        grid: [rows.div_ceil(groups * ROWS_PER_WARP), pairs, ways],
        block: [32 * splits, groups],
    };
    [1, 2, 4]
        .map(|groups| shape(NEAREST_WARPS / groups, groups))
        .into_iter()
        .find(|shape| shape.grid.iter().product::<usize>() <= multiprocessors)
        .unwrap_or(shape(1, rows.div_ceil(ROWS_PER_WARP).min(4)))
}

#[derive(PartialEq, Eq, Hash)]
enum Work {
    Match { pairs: usize },
    Vote { pairs: usize },
}

pub(crate) struct CudaMatcher {
    stream: Stream,
    graphs: Graphs<Work>,
    settings: MatchSettings,
    max_keypoints: usize,
    multiprocessors: usize,
    /// The source, then the targets.
    views: Mirror<ViewPtrs>,
    /// For each pair, those of its sources and then those of its targets.
    nearest: DeviceArray<Nearest>,
    results: Mirror<PairResult>,
    votes: Pinned<u32>,
    find_nearest: Kernel,
    sort_matches: Kernel,
    count_votes: Kernel,
    verify: VerifyKernels,
}

impl MatchPairs<Gpu> for CudaMatcher {
    fn new(
        gpu: &Gpu,
        layout: &Layout,
        capacity: usize,
        settings: &MatchSettings,
        verifier: &Verifier,
    ) -> Result<Self> {
        let kernel = |name| gpu.kernel(fatbin!("matching"), name);
        Ok(Self {
            stream: Stream::new(gpu)?,
            graphs: Graphs::new(),
            settings: *settings,
            max_keypoints: layout.max_keypoints,
            multiprocessors: gpu.multiprocessors(),
            views: Mirror::zeroed(gpu, 1 + capacity)?,
            nearest: DeviceArray::zeroed(gpu, capacity * 2 * layout.max_keypoints)?,
            results: Mirror::zeroed(gpu, capacity)?,
            votes: Pinned::zeroed(gpu, capacity)?,
            find_nearest: kernel("find_nearest")?,
            sort_matches: kernel("sort_matches")?,
            count_votes: kernel("count_votes")?,
            verify: VerifyKernels::new(gpu, verifier, capacity)?,
        })
    }

    fn run(&mut self, source: View<'_, Gpu>, targets: &[View<'_, Gpu>]) -> Result<&[PairResult]> {
        self.launch(source.into(), targets.iter().map(|&target| target.into()), |pairs| {
            Work::Match { pairs }
        })?;
        Ok(&self.results.host()[..targets.len()])
    }

    fn vote(&mut self, source: &Frame<Gpu>, targets: &[&Frame<Gpu>]) -> Result<&[u32]> {
        self.launch(source.into(), targets.iter().map(|&target| target.into()), |pairs| {
            Work::Vote { pairs }
        })?;
        Ok(&self.votes.host()[..targets.len()])
    }
}

impl CudaMatcher {
    fn launch(
        &mut self,
        source: ViewPtrs,
        targets: impl ExactSizeIterator<Item = ViewPtrs>,
        work: fn(usize) -> Work,
    ) -> Result<()> {
        let (stream, pairs) = (&self.stream, targets.len());
        if pairs == 0 {
            return Ok(());
        }
        for (slot, view) in
            self.views.host_mut()[..=pairs].iter_mut().zip([source].into_iter().chain(targets))
        {
            *slot = view;
        }
        let (views, nearest, stride) =
            (self.views.ptr(), self.nearest.ptr(), self.max_keypoints as i32);
        let (results, votes, settings) = (self.results.ptr(), self.votes.ptr(), self.settings);
        let search = |rows, ways| search(rows, pairs, ways, self.multiprocessors);
        Ok(self.graphs.run(stream, work(pairs), || {
            self.views.upload(stream, 1 + pairs)?;
            // SAFETY: the arguments are those in matching.cu. Our buffers hold `pairs` pairs, or the
            // slice above would have refused, and the views are renewed before each run.
            unsafe {
                if let Work::Vote { .. } = work(pairs) {
                    stream.launch(
                        &self.find_nearest,
                        search(VOTERS, 1),
                        args![views, stride, nearest],
                    )?;
                    return stream.launch(
                        &self.count_votes,
                        Launch::blocks(pairs, VOTERS),
                        args![settings, views, stride, nearest, votes],
                    );
                }
                stream.launch(
                    &self.find_nearest,
                    search(self.max_keypoints, 2),
                    args![views, stride, nearest],
                )?;
                stream.launch(
                    &self.sort_matches,
                    Launch::blocks(pairs, SORT_THREADS),
                    args![settings, views, stride, nearest, results],
                )?;
                self.verify.queue(stream, pairs, views, results)?;
            }
            self.results.download(stream, pairs)
        })?)
    }
}

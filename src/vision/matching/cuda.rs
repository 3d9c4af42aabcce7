//! Matching on the GPU: descriptors go through the tensor cores, and all pairs share each launch.

use super::{MatchPairs, MatchSettings, PairResult, QUERY_KEYPOINTS};
use crate::gpu::{DeviceArray, Gpu, Graphs, Kernel, Launch, Mirror, Pinned, Stream, args, fatbin};
use crate::vision::device::Result;
use crate::vision::frame::{Frame, FrameView, Layout, ViewPtrs};
use crate::vision::verify::{Verifier, cuda::VerifyKernels};
use bytemuck::{Pod, Zeroable};

// These equal the constants of `matching.cu`.
const ROWS_PER_WARP: usize = 64;
const NEAREST_WARPS: usize = 16;
const SORT_THREADS: usize = 512;

/// What the kernels read of the settings. Twin of `MatchParams` in `matching.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct MatchParams {
    max_distance: f32,
    max_ratio: f32,
    max_matches: u32,
}

const _: () = assert!(size_of::<MatchParams>() == 12);

impl From<&MatchSettings> for MatchParams {
    fn from(settings: &MatchSettings) -> Self {
        Self {
            max_distance: settings.max_distance,
            max_ratio: settings.max_ratio,
            max_matches: settings.max_matches,
        }
    }
}

/// Room for a `ForwardMatch` of `matching.cu`.
type ForwardMatch = u64;

/// The launch that finds the neighbours of `rows` descriptors. A block has `groups` groups of
/// warps, each with its own rows, and the `splits` warps of a group divide the columns among them.
fn search_launch(rows: usize, pairs: usize, [splits, groups]: [usize; 2]) -> Launch {
    Launch { grid: [rows.div_ceil(groups * ROWS_PER_WARP), pairs, 1], block: [32 * splits, groups] }
}

/// The `[splits, groups]` with the most splits for which all blocks can still run at once.
fn widest_block(rows: usize, pairs: usize, multiprocessors: usize) -> Option<[usize; 2]> {
    let fits = |block: &_| search_launch(rows, pairs, *block).grid[0] * pairs <= multiprocessors;
    [1, 2, 4].map(|groups| [NEAREST_WARPS / groups, groups]).into_iter().find(fits)
}

#[derive(PartialEq)]
enum Request {
    Match,
    Score,
}

pub(crate) struct CudaMatcher {
    stream: Stream,
    /// The graphs of matching, keyed by the number of pairs.
    graphs: Graphs<usize>,
    params: MatchParams,
    max_keypoints: usize,
    multiprocessors: usize,
    /// The source, then the targets.
    views: Mirror<ViewPtrs>,
    forward_matches: DeviceArray<ForwardMatch>,
    /// The number of each pair's forward matches.
    counts: DeviceArray<u32>,
    results: Mirror<PairResult>,
    scores: Pinned<u32>,
    match_forward: Kernel,
    match_backward: Kernel,
    sort_matches: Kernel,
    collect_scores: Kernel,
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
            params: settings.into(),
            max_keypoints: layout.max_keypoints,
            multiprocessors: gpu.multiprocessors(),
            views: Mirror::zeroed(gpu, 1 + capacity)?,
            forward_matches: DeviceArray::zeroed(gpu, capacity * layout.max_keypoints)?,
            counts: DeviceArray::zeroed(gpu, capacity)?,
            results: Mirror::zeroed(gpu, capacity)?,
            scores: Pinned::zeroed(gpu, capacity)?,
            match_forward: kernel("match_forward")?.early(),
            match_backward: kernel("match_backward")?.early(),
            sort_matches: kernel("sort_matches")?.early(),
            collect_scores: kernel("collect_scores")?.early(),
            verify: VerifyKernels::new(gpu, verifier, capacity)?,
        })
    }

    fn run(
        &mut self,
        source: FrameView<'_, Gpu>,
        targets: &[FrameView<'_, Gpu>],
    ) -> Result<&[PairResult]> {
        self.launch(source.into(), targets.iter().map(|&target| target.into()), Request::Match)?;
        Ok(&self.results.host()[..targets.len()])
    }

    fn score_places(&mut self, source: &Frame<Gpu>, targets: &[&Frame<Gpu>]) -> Result<&[u32]> {
        self.launch(source.into(), targets.iter().map(|&target| target.into()), Request::Score)?;
        Ok(&self.scores.host()[..targets.len()])
    }
}

impl CudaMatcher {
    fn launch(
        &mut self,
        source: ViewPtrs,
        targets: impl ExactSizeIterator<Item = ViewPtrs>,
        request: Request,
    ) -> Result<()> {
        let stream = &self.stream;
        let pairs = targets.len();
        if pairs == 0 {
            return Ok(());
        }
        for (slot, view) in
            self.views.host_mut()[..=pairs].iter_mut().zip([source].into_iter().chain(targets))
        {
            *slot = view;
        }
        let params = self.params;
        let views = self.views.ptr();
        let forward_matches = self.forward_matches.ptr();
        let counts = self.counts.ptr();
        let results = self.results.ptr();
        let stride = self.max_keypoints as i32;
        let is_scoring = request == Request::Score;
        let mut queue = || {
            let rows = if is_scoring { QUERY_KEYPOINTS } else { self.max_keypoints };
            let forwards = widest_block(rows, pairs, self.multiprocessors).unwrap_or([1, 4]);
            // Even between neighbouring frames, only about half of the keypoints match forwards.
            let backwards = widest_block(rows / 2, pairs, self.multiprocessors).unwrap_or([4, 1]);
            self.views.upload(stream, 1 + pairs)?;
            // SAFETY: the arguments are those in matching.cu. Our buffers hold `pairs` pairs, or
            // the slice above would have refused, and the views are renewed before each run.
            unsafe {
                stream.launch(
                    &self.match_forward,
                    search_launch(rows, pairs, forwards),
                    args![params, views, rows as i32, stride, forward_matches, counts],
                )?;
                if is_scoring {
                    let per_pair = Launch::items(pairs);
                    let scores = self.scores.ptr();
                    return stream.launch(
                        &self.collect_scores,
                        per_pair,
                        args![pairs as i32, counts, scores],
                    );
                }
                stream.launch(
                    &self.match_backward,
                    search_launch(rows, pairs, backwards),
                    args![params, views, stride, forward_matches, counts],
                )?;
                stream.launch(
                    &self.sort_matches,
                    Launch::blocks(pairs, SORT_THREADS),
                    args![params, views, stride, forward_matches, counts, results],
                )?;
                self.verify.queue(stream, pairs, views, results)?;
            }
            self.results.download(stream, pairs)
        };
        // Scoring has few launches and many batch sizes, so recording a graph for each would only
        // delay a frame.
        if is_scoring { queue() } else { self.graphs.start(stream, pairs, queue) }?;
        Ok(stream.wait()?)
    }
}

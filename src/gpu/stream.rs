//! CUDA streams, and CUDA graphs that replay a fixed sequence of launches and copies.

use super::context::Bound;
use super::error::check;
use super::raw_stream::{RawStream, URGENT};
use super::{Gpu, GpuError, Kernel, Launch};
use cust::sys;
use std::collections::hash_map::{Entry, HashMap};
use std::ffi::c_void;
use std::hash::Hash;
use std::ptr::null_mut;
use std::sync::Arc;

/// A graph's kernels keep the priorities of the streams that they were recorded on.
const USE_NODE_PRIORITY: u64 = 8;

/// A recorded sequence of launches and copies, with its pointers and arguments baked in.
pub(crate) struct Graph {
    executable: sys::CUgraphExec,
    gpu: Gpu,
}

// SAFETY: the handle belongs to the context, and one owner uses it at a time.
unsafe impl Send for Graph {}

impl Drop for Graph {
    fn drop(&mut self) {
        let _bound = self.gpu.bind();
        // SAFETY: the handle is ours, and the driver lets a launch in flight finish.
        unsafe { sys::cuGraphExecDestroy(self.executable) };
    }
}

/// A CUDA stream: its work runs in order, and concurrently with the work of other streams.
pub(crate) struct Stream {
    raw: Arc<RawStream>,
    gpu: Gpu,
}

/// A stream's handle, which this thread can use for as long as this lives.
pub(super) struct BoundStream {
    pub handle: sys::CUstream,
    _bound: Bound,
}

impl Stream {
    /// A new stream, unless `gpu` is [in order](Gpu::in_order).
    pub fn new(gpu: &Gpu) -> Result<Self, GpuError> {
        let raw = gpu.only_stream.clone().map_or_else(|| RawStream::new(gpu.context(), 0), Ok)?;
        Ok(Self { raw, gpu: gpu.clone() })
    }

    /// One whose kernels go before the waiting blocks of other streams, in a graph too.
    pub fn urgent(gpu: &Gpu) -> Result<Self, GpuError> {
        Ok(Self { raw: RawStream::new(gpu.context(), URGENT)?, gpu: gpu.clone() })
    }

    /// The one on which all threads clear and copy whole arrays, since making a stream takes longer.
    pub(super) fn for_memory(gpu: &Gpu) -> Self {
        Self { raw: gpu.memory_stream().clone(), gpu: gpu.clone() }
    }

    pub(super) fn bound(&self) -> BoundStream {
        BoundStream { handle: self.raw.inner.as_inner(), _bound: self.gpu.bind() }
    }

    /// Queues a kernel.
    ///
    /// # Safety
    /// `arguments` must match the kernel's parameters, and whatever it addresses must be large
    /// enough and live until [`Self::wait`]; in a graph, for as long as that is replayed.
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        shape: Launch,
        arguments: &mut [*mut c_void],
    ) -> Result<(), GpuError> {
        let [x, y, z] = shape.grid.map(|n| n as u32);
        let [width, height] = shape.block.map(|n| n as u32);
        if x == 0 || y == 0 || z == 0 {
            return Ok(());
        }
        let function = kernel.function;
        let bound = self.bound();
        let stream = bound.handle;
        let arguments = arguments.as_mut_ptr();
        if let Some(dependent) = kernel.dependent_launch {
            // SAFETY: the caller vouches for the arguments.
            return check(
                unsafe { dependent.launch(function, shape, stream, arguments) },
                kernel.name,
            );
        }
        // SAFETY: the caller vouches for the arguments, which the driver copies before returning.
        let status = unsafe {
            sys::cuLaunchKernel(
                function,
                x,
                y,
                z,
                width,
                height,
                1,
                0,
                stream,
                arguments,
                null_mut(),
            )
        };
        check(status, kernel.name)
    }

    /// Makes what is queued from now on wait for all that `other` has queued so far.
    ///
    /// In a recording this forks a branch, which the recorded stream must follow before its end.
    pub fn follow(&self, other: &Self) -> Result<(), GpuError> {
        const ACTION: &str = "joining two streams";
        let theirs = other.bound();
        let mut event = null_mut();
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the streams are ours, and the driver keeps an event until it has been reached.
        unsafe {
            check(sys::cuEventCreate(&mut event, flags), ACTION)?;
            let joined = check(sys::cuEventRecord(event, theirs.handle), ACTION).and_then(|()| {
                check(sys::cuStreamWaitEvent(self.bound().handle, event, 0), ACTION)
            });
            sys::cuEventDestroy_v2(event);
            joined
        }
    }

    /// Records what `queue` puts on this stream, without running it.
    pub fn record(&self, queue: impl FnOnce() -> Result<(), GpuError>) -> Result<Graph, GpuError> {
        const ACTION: &str = "recording a graph";
        let _bound = self.gpu.bind();
        // Thread-local, so that other workers may allocate and wait meanwhile.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is ours and is not being recorded.
        check(unsafe { sys::cuStreamBeginCapture_v2(self.bound().handle, mode) }, ACTION)?;
        let queued = queue();
        let (mut graph, mut executable) = (null_mut(), null_mut());
        // SAFETY: this thread began the recording.
        let ended =
            check(unsafe { sys::cuStreamEndCapture(self.bound().handle, &mut graph) }, ACTION);
        let built = queued.and(ended).and_then(|()| {
            // SAFETY: the recording succeeded, so `graph` is valid.
            let status = unsafe {
                sys::cuGraphInstantiateWithFlags(&mut executable, graph, USE_NODE_PRIORITY)
            };
            check(status, ACTION)
        });
        if !graph.is_null() {
            // SAFETY: the executable does not refer to the graph that it was made from.
            unsafe { sys::cuGraphDestroy(graph) };
        }
        built.map(|()| Graph { executable, gpu: self.gpu.clone() })
    }

    /// Queues a recorded sequence.
    pub fn replay(&self, graph: &Graph) -> Result<(), GpuError> {
        // SAFETY: each recorded launch vouched for its memory for as long as it is replayed.
        check(
            unsafe { sys::cuGraphLaunch(graph.executable, self.bound().handle) },
            "launching a graph",
        )
    }

    /// Waits until all queued work is done.
    pub fn wait(&self) -> Result<(), GpuError> {
        // SAFETY: the stream is ours.
        check(unsafe { sys::cuStreamSynchronize(self.bound().handle) }, "work on the GPU")
    }
}

/// A cache of graphs, keyed by whatever they bake in. Each is recorded on first use.
pub(crate) struct Graphs<K>(HashMap<K, Graph>);

impl<K: Hash + Eq> Graphs<K> {
    pub fn new() -> Self {
        Self(HashMap::new())
    }

    /// Runs the graph of `key` and waits for it. If there is none yet, it is recorded from `queue`.
    pub fn run(
        &mut self,
        stream: &Stream,
        key: K,
        queue: impl FnOnce() -> Result<(), GpuError>,
    ) -> Result<(), GpuError> {
        self.start(stream, key, queue)?;
        stream.wait()
    }

    /// Starts the graph as [`Self::run`] does, but does not wait for it.
    pub fn start(
        &mut self,
        stream: &Stream,
        key: K,
        queue: impl FnOnce() -> Result<(), GpuError>,
    ) -> Result<(), GpuError> {
        let graph = match self.0.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(stream.record(queue)?),
        };
        stream.replay(graph)
    }
}

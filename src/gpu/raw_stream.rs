//! The driver's stream, which needs only a context.

use super::context::Context;
use super::error::{GpuError, during};
use cust::stream::StreamFlags;
use std::mem::ManuallyDrop;
use std::sync::Arc;

/// The priority of a stream whose kernels go before the waiting blocks of others.
pub(super) const URGENT: i32 = -1;

/// What all handles to one stream share.
pub(super) struct RawStream {
    pub inner: ManuallyDrop<cust::stream::Stream>,
    context: Arc<Context>,
}

impl RawStream {
    pub fn new(context: &Arc<Context>, priority: i32) -> Result<Arc<Self>, GpuError> {
        let _bound = context.bind();
        let inner = cust::stream::Stream::new(StreamFlags::NON_BLOCKING, Some(priority));
        let inner = ManuallyDrop::new(inner.map_err(during("creating a stream"))?);
        Ok(Arc::new(Self { inner, context: context.clone() }))
    }
}

impl Drop for RawStream {
    fn drop(&mut self) {
        let _bound = self.context.bind();
        // SAFETY: the stream is not used again.
        unsafe { ManuallyDrop::drop(&mut self.inner) };
    }
}

//! A pool of reusable buffers, so that tracking a frame allocates no image.

use super::device::Result;
use parking_lot::Mutex;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// The idle buffers, as a stack: the one that came back last may still be in the cache.
type Idle<T> = Mutex<Vec<T>>;

/// Hands out buffers, and allocates one only if all are in use, such as by keyframes.
pub(crate) struct Pool<T> {
    idle: Arc<Idle<T>>,
    make: Box<dyn Fn() -> Result<T> + Send>,
}

impl<T> Pool<T> {
    pub fn new(ready: usize, make: impl Fn() -> Result<T> + Send + 'static) -> Result<Self> {
        let idle = (0..ready).map(|_| make()).collect::<Result<_>>()?;
        Ok(Self { idle: Arc::new(Mutex::new(idle)), make: Box::new(make) })
    }

    /// Allocates a buffer if none is idle, so that the next [`Self::take`] does not have to.
    pub fn top_up(&self) -> Result<()> {
        self.take().map(drop)
    }

    /// Takes a buffer, which still holds whatever its last user left in it.
    pub fn take(&self) -> Result<Pooled<T>> {
        let idle = self.idle.lock().pop();
        let value = idle.map_or_else(&self.make, Ok)?;
        Ok(Pooled { value: Some(value), home: self.idle.clone() })
    }
}

/// A buffer that returns to its pool when dropped.
pub(crate) struct Pooled<T> {
    value: Option<T>,
    home: Arc<Idle<T>>,
}

impl<T> Pooled<T> {
    /// Wraps a buffer that belongs to no pool, and is freed when dropped.
    pub fn unpooled(value: T) -> Self {
        Self { value: Some(value), home: Arc::default() }
    }
}

impl<T> Deref for Pooled<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("only drop takes the value")
    }
}

impl<T> DerefMut for Pooled<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("only drop takes the value")
    }
}

impl<T> Drop for Pooled<T> {
    fn drop(&mut self) {
        if let Some(value) = self.value.take() {
            self.home.lock().push(value);
        }
    }
}

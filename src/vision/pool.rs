//! Buffers that are used again, so that a frame allocates no image.

use super::device::Result;
use parking_lot::{Mutex, MutexGuard};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// The buffer that came back last is taken first, since it may still be in the cache.
struct Idle<T>(Mutex<Vec<T>>);

impl<T> Idle<T> {
    fn stack(&self) -> MutexGuard<'_, Vec<T>> {
        self.0.lock()
    }
}

/// Hands out buffers, and makes one only while all are held, as by keyframes.
pub(crate) struct Pool<T> {
    idle: Arc<Idle<T>>,
    make: Box<dyn Fn() -> Result<T> + Send>,
}

impl<T> Pool<T> {
    pub fn new(ready: usize, make: impl Fn() -> Result<T> + Send + 'static) -> Result<Self> {
        let idle = (0..ready).map(|_| make()).collect::<Result<_>>()?;
        Ok(Self { idle: Arc::new(Idle(Mutex::new(idle))), make: Box::new(make) })
    }

    /// Makes a buffer if none is idle, so that the next taker does not wait for that.
    pub fn top_up(&self) -> Result<()> {
        self.take().map(drop)
    }

    /// A buffer that still holds whatever its last user left.
    pub fn take(&self) -> Result<Pooled<T>> {
        let idle = self.idle.stack().pop();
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
    /// A buffer of no pool, which is freed when dropped.
    pub fn alone(value: T) -> Self {
        Self { value: Some(value), home: Arc::new(Idle(Mutex::default())) }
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
            self.home.stack().push(value);
        }
    }
}
